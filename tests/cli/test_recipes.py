import json
import re
import zlib

import pytest

import puppeteer
from puppeteer.cli.main import main
from puppeteer.pool.checking import checked_environment
from scripts.loopback import Loopback
from tests.recipes import POOLS, PUBLISHED, published_file, task_file, write


@pytest.mark.parametrize("recipe", PUBLISHED)
def test_a_recipe_passes_check_and_a_pool_is_steered_to_live_training(tmp_path, capsys, recipe):
    folder = write(tmp_path / "env", recipe, task_file(tmp_path, recipe))
    assert main(["check", f"env={folder}"]) == 0
    shown = capsys.readouterr().out
    assert "40 tasks" in shown
    assert (f"Next: puppeteer train env={folder} live=true" in shown) == (recipe in POOLS)
    assert bool(re.search(r"in all +[\d,]+ steps, which cost [1-9]", shown)) == (recipe in POOLS)


@pytest.mark.parametrize(("recipe", "count"), list(zip(PUBLISHED, [1319, 70, 20, 200, 100, 229], strict=True)))
def test_the_published_files_are_taken_as_they_are(tmp_path, shared, recipe, count):
    file = published_file(shared, recipe, tmp_path)
    assert len(checked_environment(write(tmp_path / "env", recipe, file)).tasks()) == count


def test_the_folder_and_the_prices_follow_from_the_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = ["model=org/Tiny2.5-135M-it", 'large_model=org/Llama-3.1-8B: "$x"']
    assert main(["init", "recipe=gsm-hard", f"tasks={task_file(tmp_path, 'gsm-hard').name}", *names]) == 0
    models = checked_environment("gsm-hard").spec.models
    assert [model.price.parameters for model in models.values()] == [0.135, 8]
    assert models["large"].name == 'org/Llama-3.1-8B: "$x"'


def test_the_web_and_arxiv_agents_are_off_until_their_servers_are_named(tmp_path):
    folder = write(tmp_path / "env", "mmlu-pro", task_file(tmp_path, "mmlu-pro"))
    before = checked_environment(folder).spec
    file = folder / "env.yaml"
    file.write_text(re.sub(r"^( *)# ( *(?:tools|web|website|arxiv):)", r"\1\2", file.read_text(), flags=re.M))
    after = checked_environment(folder).spec
    assert not before.tools
    assert set(after.tools) == set(after.agents) - set(before.agents) == {"web", "website", "arxiv"}


def test_musiques_paragraphs_are_searched_and_not_shown(tmp_path):
    env = checked_environment(write(tmp_path / "env", "vmao-musique", task_file(tmp_path, "vmao-musique")))
    assert (env.folder / "paragraphs" / "tower 7.txt").read_text() == "Ada built tower 7."
    assert env.tasks()[7].question == "Who built tower 7?"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["recipe=srdd"], "needs tasks=FILE"),
        (["tasks=FILE"], "tasks= is a setting of recipes"),
        (["recipe=srdd", "tasks=FILE"], "description"),
        (["recipe=gsm-hard", "tasks=FILE.gone"], "FILE.gone"),
        (["recipe=gsm-hard", "tasks=FILE", "workflow=vmao"], "leave out workflow="),
        (["recipe=gsm-hard", "tasks=FILE", "large_model=Mixtral-8x7B"], "add large_size=N"),
        (["recipe=gsm-hard", "tasks=FILE", "model=a-1b", "large_model=a-1b"], "needs two models"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(tmp_path, capsys, arguments, message):
    file = str(task_file(tmp_path, "gsm-hard"))
    assert main(["init", f"out={tmp_path / 'env'}", *(one.replace("FILE", file) for one in arguments)]) == 1
    assert message.replace("FILE.", f"{file}.") in capsys.readouterr().err
    assert not (tmp_path / "env").exists()


def test_other_tasks_in_the_folder_are_kept(tmp_path, capsys):
    file = task_file(tmp_path, "srdd")
    (tmp_path / "tasks.csv").write_text("mine")
    assert main(["init", f"out={tmp_path}", "recipe=srdd", f"tasks={file}"]) == 1
    assert "with other tasks" in capsys.readouterr().err
    assert (tmp_path / "tasks.csv").read_text() == "mine"


def scripted(body):
    system, luck = body["messages"][0]["content"], zlib.crc32(json.dumps(body).encode())
    if "rubric" in system:
        return f"Score: {luck % 11}"
    if "Python" in system:
        return f"```python\ndef f():\n    return {luck % 2}\nprint(1 // f())\n```"
    return f"<answer>{'A dog has a ball.' if 'paragraph' in system else 'A' if luck % 2 else 'B'}</answer>"


@pytest.mark.parametrize("recipe", ["mmlu-pro", "srdd", "commongen-hard"])
@pytest.mark.slow
def test_a_whole_pool_trains_live_to_a_report(tmp_path, recipe):
    with Loopback(scripted) as server:
        folder = write(tmp_path / "env", recipe, task_file(tmp_path, recipe), server.url)
        online = {"pilot": 2, "test_tasks": 1, "rounds": 1, "groups": 2}
        algorithm = {"rounds": 1, "groups": 8, "imitation": 0}
        run = puppeteer.train(folder, tmp_path / "run", live=True, max_spend=100, online=online, algorithm=algorithm)
    assert (run.folder / "report.html").exists()
    assert len({json.dumps(body) for body in server.bodies}) == server.requests  # each is paid for once
    assert max(body["messages"][-1]["content"].count("\n[") for body in server.bodies) == 3
