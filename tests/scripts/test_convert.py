import json
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from puppeteer.pool.environment import load_environment
from puppeteer.recording.replay import read_recorded
from scripts.convert import SOURCES, convert, main
from scripts.sources import math_roles, tool_calls


def write(path, *lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(line if isinstance(line, str) else json.dumps(line) for line in lines))


@pytest.fixture
def checkout(tmp_path):
    """Made-up files in the layout of math-roles, where a mirror of GitHub would have them."""
    source = SOURCES["math-roles"]
    folder = tmp_path / "mirror" / source.repository / source.commit
    for name in math_roles.SETS:
        golds = {"In all sets?": "work\n#### 1,006", f"{name}?": "1006", f"{name} list?": [1, 2], "Skipped?": "1"}
        tasks = [{"id": at, "question": question, "answer": gold} for at, (question, gold) in enumerate(golds.items())]
        write(folder / f"data/{name}/test.jsonl", *tasks)
        for role in math_roles.ROLES:
            write(folder / f"source/prompt/{name}/{role}_prompt.txt", "p" * 28)
        for agent in source.prices:
            row = {"answer": "[invalid]" if "noNL" in agent else 1006.0, "completion": "It is 1,006."}
            ids = range(3 if agent == "gpt4_COT" else 4)
            write(folder / f"output_dir/{name}/test/{agent}/predictions.jsonl", *(row | {"id": at} for at in ids))
    return folder


@pytest.fixture
def mirror(checkout, tmp_path):
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "mirror")
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_conversion_by_hand(checkout, tmp_path):
    summary = convert("math-roles", tmp_path / "env", checkout)
    recorded = read_recorded(load_environment(tmp_path / "env"))
    assert recorded.tasks["question"].to_list() == ["In all sets?", *(f"{name}?" for name in math_roles.SETS)]
    assert summary.agents["accuracy"].to_list() == [1, 1, 1, 0, 1] * 2
    assert recorded.steps["cost"][0] == pytest.approx((40 / 4 * 1.5 + 12 / 4 * 2) / 1e6)


def test_a_download_gives_the_same_environment(checkout, mirror, tmp_path, capsys):
    main(["math-roles", "--out", str(tmp_path / "env"), "--from", str(checkout)])
    main(["math-roles", "--out", str(tmp_path / "env"), "--host", mirror])
    assert "already imported there" in capsys.readouterr().out


def test_a_missing_file_is_named(checkout, mirror, tmp_path):
    (checkout / "data/SVAMP/test.jsonl").unlink()
    for where, message in [(["--from", str(checkout)], "is missing"), (["--host", mirror], ".*404")]:
        with pytest.raises(SystemExit, match=rf"SVAMP/test\.jsonl {message}"):
            main(["math-roles", "--out", str(tmp_path / "env"), *where])
    assert not (tmp_path / "env").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "archive", "reference", "tasks", "accuracies"),
    [
        ("math-roles", "faithful-cot", False, 4859, [70.1, 87.8, 84.3, 81.3, 81.8, 82.1, 94.6, 95.3, 94.8, 95.8]),
        ("mmlu-pro", "mmlu-pro", True, 11826, [41.5, 41.7, 43.4, 41.8, 62.6, 49.2, 63.7, 70.1]),
        ("mixed", "zeroeval", False, 2840, [69.5, 59.4, 56.4, 74.4, 78.8, 60.8, 72.2, 78.2, 83.5, 84.0]),
        ("routellm-gsm8k", "routellm", False, 1307, [63.7, 85.8]),
        ("facts", "pricing-reversal", False, 4310, [71.8, 65.0, 48.2, 32.5, 17.8]),
        ("reasoning", "pricing-reversal", False, 378, [92.3, 88.1, 88.1, 87.6, 79.1, 57.4, 82.3]),
        ("verified-math", "mav", False, 300, [57.6, *[0] * 6]),
        ("debate", "peer-review", False, 2531, [83.1, 73.6, 75.4, 83.9]),
    ],
)
def test_the_real_sources_give_the_known_accuracies(shared, tmp_path, name, archive, reference, tasks, accuracies):
    with tarfile.open(shared / f"data/{archive}.tar.xz") as files:
        files.extractall(tmp_path / "source", filter="data")
    summary = convert(name, tmp_path / "env", tmp_path / "source", reference)
    assert sum(summary.covered.values()) == tasks
    assert (100 * summary.agents["accuracy"]).to_list() == pytest.approx(accuracies, abs=1)


def test_tool_calls_come_from_two_repositories_with_their_tools(mirror, tmp_path):
    source = SOURCES["tool-calls"]
    ((top, other),) = source.elsewhere.items()
    data, outputs = tmp_path.joinpath("mirror", *other, top), tmp_path / "mirror" / source.repository / source.commit
    for name in tool_calls.SETS:
        file, function = f"gorilla_openfunctions_v1_test_{name}", {"name": f"{name}.run", "parameters": {}}
        write(
            data / f"data/{file}.json", *({"id": name + text, "question": text, "function": function} for text in "AB")
        )
        for folder, _ in tool_calls.MODELS.values():
            used = {"input_token_count": 9, "output_token_count": 3, "latency": 0.5}
            results = [used | {"result": [{f"{name}_run": '{"x": 1}'}]}, used | {"result": "No."}]
            write(outputs / f"2024-08-11/result/{folder}/{file}_result.json", *results)
            write(outputs / f"2024-08-11/score/{folder}/{name}_score.json", {"accuracy": 0.5}, {"id": 2})
    convert("tool-calls", tmp_path / "out", host=mirror)
    recorded = read_recorded(load_environment(tmp_path / "out"))
    assert len(set(recorded.requests.values())) == 2 * len(tool_calls.SETS)
    assert recorded.tasks["group"].n_unique() == 2
    assert recorded.requests[0].tools[0]["function"]["name"] == "simple.run"
    assert recorded.steps.filter(agent=0).select("text", "answer", "score", "seconds").rows()[:2] == [
        ('simple_run({"x": 1})', '[{"arguments":{"x":1},"name":"simple_run"}]', 1, 0.5),
        ("No.", "[]", 0, 0.5),
    ]
