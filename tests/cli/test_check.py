import re
import shlex
from pathlib import Path

import pytest

from puppeteer.cli.main import main
from puppeteer.pool.environment import load_environment
from puppeteer.recording.importing import import_calls
from puppeteer.tasks.task import split_of
from scripts.loopback import Loopback
from tests import pools
from tests.live_envs import number_in, rightly, served, write_env

URL = "http://127.0.0.1/v1"


def test_every_mistake_is_found_in_one_go(tmp_path, capsys, monkeypatch):
    monkeypatch.delenv("NO_SUCH_KEY", raising=False)
    models = {
        "m": served(URL, api_key_env="NO_SUCH_KEY"),
        "typo": {"kind": "openai", "base_ulr": URL, "name": "n", "price": {}},
    }
    agents = {
        "a": {"model": "m", "role": "solvr"},
        "b": {"model": "tpyo"},
        "c": {"model": "typo", "temprature": 1},
        "d": {"model": "typo", "role": "critic"},
    }
    write_env(tmp_path, models, agents, tools={"notes": {"kind": "search", "folder": "gone"}})
    (tmp_path / "tasks.jsonl").unlink()
    assert main(["check", f"env={tmp_path}"]) == 1
    said = capsys.readouterr().err
    expected = ["base_url?", "solver?", "typo?", "temperature?", "reads: latest", "gone", "tasks.jsonl", "NO_SUCH_KEY"]
    assert [word for word in expected if word not in said] == []
    assert "has 8 mistakes" in said


def test_wasteful_settings_are_noted(tmp_path, capsys):
    write_env(
        tmp_path,
        served(URL),
        {"a": {"model": "m", "temperature": 0}, "b": {"model": "m", "temperature": 0, "calls": 2}},
    )
    assert main(["check", f"env={tmp_path}"]) == 0
    said = capsys.readouterr().out
    assert all(note in said for note in ("same calls as a", "one reply 2 times", "models.m has no price"))


@pytest.mark.parametrize(
    ("cheap_is_right", "verdict", "idle"),
    [
        (lambda n: n % 2, "has headroom over its best agent, b", "c"),
        (lambda n: True, "shows no useful headroom", "b, c"),
    ],
)
def test_a_pilot_shows_the_headroom_the_idle_agents_and_the_full_cost(tmp_path, capsys, cheap_is_right, verdict, idle):
    def reply(body):
        return rightly(body) if body["model"] != "a" or cheap_is_right(number_in(body)) else "Answer: -1"

    with Loopback(reply) as server:
        prices = {"a": 1, "b": 3, "c": 6}
        models = {name: served(server.url, name=name, price={"call": price}) for name, price in prices.items()}
        write_env(tmp_path, models, {name: {"model": name} for name in prices}, tasks=90)
        assert main(["record", f"env={tmp_path}", "limit=60", "max_spend=600"]) == 0
        assert main(["check", f"env={tmp_path}"]) == 0
    said = capsys.readouterr().out
    assert verdict in said
    assert f"none was right: {idle}." in said
    assert "the rest will cost about 300" in said
    assert server.requests == 180


def test_imported_logs_get_figures_but_a_few_tasks_get_no_verdict(tmp_path, capsys):
    rows = [f"What is {n} + {n}?,{agent},{2 * n},{2 * n},1" for n in range(12) for agent in ("small", "large")]
    (tmp_path / "calls.csv").write_text("\n".join(["question,agent,response,gold,cost", *rows]))
    assert main(["import", f"table={tmp_path / 'calls.csv'}", f"out={tmp_path / 'env'}"]) == 0
    capsys.readouterr()
    assert main(["check", f"env={tmp_path / 'env'}"]) == 0
    said = capsys.readouterr().out
    assert said.count("100.0%") == 2
    assert "too few to judge" in said
    assert "Next" not in said


def test_one_lucky_task_is_not_called_headroom(tmp_path, capsys):
    lucky = next(n for n in range(60) if split_of(f"What is {n} + {n}?") == "train")
    with Loopback(lambda b: rightly(b) if (b["model"] == "b") == (number_in(b) == lucky) else "-1") as server:
        models = {name: served(server.url, name=name) for name in "ab"}
        write_env(tmp_path, models, {name: {"model": name} for name in "ab"}, tasks=60)
        assert [main([verb, f"env={tmp_path}"]) for verb in ("record", "check")] == [0, 0]
    assert "may have headroom" in capsys.readouterr().out


HIDING = """
tasks: {path: tasks.csv, grader: numbr, colums: {gold: Answer}}
model:
  big: {kind: opnai, base_url: "http://127.0.0.1/v1", name: b, price: {input: much}, concurency: 4}
  small: {kind: openai, base_url: "http://127.0.0.1/v1", name: s, api_key_env: NO_SUCH_KEY}
agents:
  a: {model: bigg, role: solvr, temprature: 1, calls: many}
  b: {model: big, role: critic, reads: lates}
"""


def test_one_mistake_does_not_hide_the_next(tmp_path, capsys, monkeypatch):
    monkeypatch.delenv("NO_SUCH_KEY", raising=False)
    (tmp_path / "env.yaml").write_text(HIDING)
    (tmp_path / "tasks.csv").write_text("question,answer\nOne?,1\nTwo?,two\n")
    assert main(["check", f"env={tmp_path}"]) == 1
    said = capsys.readouterr().err
    meant = ["models", "number", "columns", "openai", "concurrency", "big", "solver", "temperature", "latest"]
    assert sorted(re.findall(r"did you mean (\w+)\?", said)) == sorted(meant)
    others = ["big.price.input:", "small.price: it is missing", "a.calls:", 'row 3: gold is "two"', "NO_SUCH_KEY"]
    assert [text for text in others if text not in said] == []
    assert f"has {len(meant) + len(others)} mistakes" in said


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "workflow: {kind: vmao, routers: {mine: {pth: x}}}",
            "workflow.routers.mine.pth: unknown key; did you mean path?",
        ),
        ("tasks: {path: gone.csv}", "tasks.path: there is no such file"),
        ("agents: {no: {model: 7, calls: 0}}", "agents.no.calls"),
        ("tasks: " + "[" * 5000, "nested too deeply"),
        ("a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)), "100,000 values"),
        ("#" * 2**21, "limit of 1 MiB"),
    ],
    ids=lambda text: text[:20],
)
def test_an_odd_env_yaml_gets_a_message(tmp_path, capsys, text, message):
    (tmp_path / "env.yaml").write_text(text)
    assert main(["check", f"env={tmp_path}"]) == 1
    assert message in capsys.readouterr().err


def test_every_price_that_logs_lack_is_named(tmp_path, capsys):
    calls = pools.logs(pools.TWO_CHEAP, 5).rename({"cost": "prompt_tokens"}).with_columns(completion_tokens=9)
    import_calls(calls, tmp_path)
    assert main(["check", f"env={tmp_path}"]) == 1
    assert re.findall(r"models\.(\w+): .*give a price", capsys.readouterr().err) == list(pools.TWO_CHEAP)


def test_a_pool_that_is_never_right_is_not_judged(tmp_path, capsys):
    pools.imported(tmp_path, pools.logs({"a": (1, 0), "b": (2, 0)}, 60))
    assert main(["check", f"env={tmp_path}"]) == 0
    said = capsys.readouterr().out
    assert "No agent got any task right" in said
    assert "headroom" not in said


def test_the_page_shows_what_a_pilot_prints(tmp_path, capsys, monkeypatch):
    def reply(body):
        n = number_in(body)
        right = {"small": n % 10 < 6, "large": n % 10 > 1, "old": n % 10 in (4, 5, 6)}[body["model"]]
        return "Let me see. " * (n % 40) + (rightly(body) if right else "Answer: -1")

    page = (Path(__file__).parents[2] / "docs/from-live-models.md").read_text("utf-8")
    monkeypatch.chdir(tmp_path)
    with Loopback(reply) as server:
        prices = {"small": 0.5, "large": 10, "old": 30}
        models = {name: served(server.url, name=name, price={"output": price}) for name, price in prices.items()}
        write_env(Path("mine"), models, {name: {"model": name, "max_tokens": 300} for name in prices}, tasks=1000)
        for command in re.search(r"```sh\n(puppeteer check.*?)```", page, re.S)[1].splitlines():
            assert main(shlex.split(command, comments=True)[1:]) == 0
    said = capsys.readouterr().out
    assert server.requests == 300
    [shown] = re.findall(r"```text\n(.*?)```", page, re.S)
    words, printed = (" ".join(re.findall("[A-Za-z]{2,}", text)) for text in (shown, said))
    assert words in printed


TYPED = """\
tasks: {path: tasks.csv, grader: number}
models:
  m:
    kind: openai
    base_url: http://127.0.0.1/v1
    name: n
    price: {input: 0.1, output: 0.4}
agents:
  a: {model: m, role: solver}
"""


def typed(folder, text):
    (folder / "env.yaml").write_text(text)
    (folder / "tasks.csv").write_text("question,gold\nOne?,1\n")
    return folder


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("0.1", "0,1", "a comma ends a value"),
        ("input: ", "input:", "a space after the colon"),
        ("    kind", "\tkind", "indent with spaces"),
        ("kind", "type", "did you mean kind?"),
        ("openai", "OpenAI", "did you mean openai?"),
        ("openai", "ollama", "did you mean openai?"),
        ("name", "model", "did you mean name?"),
        ("agents", "AGENTS", "did you mean agents?"),
        ("{input: 0.1, output: 0.4}", "0.1", "with keys from input, output"),
    ],
)
def test_a_slip_is_one_mistake_with_its_fix(tmp_path, capsys, right, wrong, message):
    assert main(["check", f"env={typed(tmp_path, TYPED.replace(right, wrong))}"]) == 1
    said = capsys.readouterr().err
    assert message in said
    assert "mistakes" not in said


@pytest.mark.parametrize("version", ["1.10", "2024-08-06", "010"])
def test_values_are_what_was_typed(tmp_path, version):
    text = TYPED.replace("name: n", f"name: n\n    version: {version}")
    spec = load_environment(typed(tmp_path, text.replace("solver", "solver, max_tokens: 0100, extra: {p: 1e-3}"))).spec
    assert (spec.models["m"].version, spec.agents["a"].max_tokens, spec.agents["a"].extra) == (
        version,
        100,
        {"p": 0.001},
    )


def test_a_misspelt_placeholder_is_found_in_a_yml_role(tmp_path, capsys):
    (typed(tmp_path, TYPED) / "prompts").mkdir()
    (tmp_path / "prompts" / "solver.yml").write_text("- user: Find $x$ in $question. Again, $Question")
    assert main(["check", f"env={tmp_path}"]) == 1
    assert "uses $Question; did you mean $question?" in capsys.readouterr().err
