import shutil

import pytest

from puppeteer.pool.agents import load_agents
from puppeteer.pool.environment import load_environment
from puppeteer.router.errors import PuppeteerError
from puppeteer.tools.search import passages
from tests.live_envs import make_env, served, with_caller


@pytest.fixture
def folder(tmp_path):
    notes = tmp_path / "env" / "notes"
    (notes / "sub").mkdir(parents=True)
    (notes / "rivers.txt").write_text("The Danube ends in the Black Sea.\n\nThe Rhine ends in the North Sea.")
    (notes / "sub" / "peaks.md").write_text("富士山は日本の山です。\n\nEtna is on Sicily.", "utf-8")
    (notes / "image.bin").write_bytes(b"\0Rhine")
    for private in (tmp_path / "env" / "outside.txt", notes / ".env"):
        private.write_text("private")
    (notes / "link.txt").symlink_to(tmp_path / "env" / "outside.txt")
    return tmp_path / "env"


def with_tool(folder, kind, **settings):
    tools = {"notes": {"kind": kind, "folder": "notes", **settings}}
    return make_env(folder, served("http://127.0.0.1/v1"), {"it": {"tool": "notes"}}, tools=tools)


def use(env, text):
    return with_caller(env, lambda caller: caller.run(load_agents(env)[0].perform(text))).text.removeprefix("Output: ")


def test_a_file_is_read_up_to_its_limit(folder):
    assert use(with_tool(folder, "files", max_characters=3), "`./sub/peaks.md`") == "富士山"
    assert use(with_tool(folder, "files"), "image.bin") == "image.bin is not a text file."


@pytest.mark.parametrize(
    "name", ["../outside.txt", "{folder}/outside.txt", "sub/../../outside.txt", "link.txt", ".env"]
)
def test_only_the_folders_own_files_are_read(folder, name):
    assert use(with_tool(folder, "files"), name.format(folder=folder)).startswith("There is no such file.")


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ('where does the "RHINE" end? (sea* OR', "[rivers.txt] The Rhine ends in the North Sea."),
        ("富士山", "[sub/peaks.md] 富士山は日本の山です。"),
        ("private", "No passage matches."),
        ("?!", "No passage matches."),
    ],
)
def test_search_gives_the_best_passage_with_its_source(folder, query, found):
    assert use(with_tool(folder, "search", top_k=1), query) == found


@pytest.mark.parametrize(("notes", "tasks"), [(".", "tasks.jsonl"), ("..", "tasks.jsonl"), ("notes", "notes/a.csv")])
def test_a_folder_with_the_gold_answers_is_refused(folder, notes, tasks):
    tools = {"notes": {"kind": "files", "folder": notes}}
    env = make_env(
        folder, served("http://127.0.0.1/v1"), {"it": {"tool": "notes"}}, tools=tools, grading={"path": tasks}
    )
    with pytest.raises(PuppeteerError, match="could read the gold answers"):
        load_agents(env)


def test_search_tells_unspaced_words_with_the_same_characters_apart(folder):
    (folder / "notes/cities.txt").write_text("東の京の都\n\n京都には古い寺が多い\n\nＪＲの駅", "utf-8")
    assert use(with_tool(folder, "search", top_k=1), "京都") == "[cities.txt] 京都には古い寺が多い"
    assert use(with_tool(folder, "search", top_k=1), "jr") == "[cities.txt] ＪＲの駅"


def test_long_paragraphs_are_cut_without_losing_a_word():
    assert list(passages("a b c\nd e\n \nf", 2)) == ["a b", "c\nd", "e", "f"]


def test_a_recording_survives_a_move_of_the_folder_but_not_an_edit(folder, tmp_path):
    def key(env):
        return load_agents(env)[0].tool.request("Etna").key

    before = key(with_tool(folder, "search"))
    moved = load_environment(shutil.move(folder, tmp_path / "moved"))
    assert key(moved) == before
    (moved.folder / "notes" / "rivers.txt").write_text("Etna has no river.")
    assert key(moved) != before
