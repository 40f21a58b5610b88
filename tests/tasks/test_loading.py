import hashlib
import json
import tarfile
from typing import get_args

import pytest

import puppeteer
from puppeteer.router.errors import PuppeteerError
from puppeteer.tasks.formats import LAYOUTS
from puppeteer.tasks.loading import load_tasks
from puppeteer.tasks.spec import Format, TasksSpec
from puppeteer.tasks.task import split_of

JUDGE = {"grader": "judge", "judge": {"model": "m", "rubric": "It works."}}


def load(folder, content, **spec):
    """`content` is the text of a CSV file, or the rows of a JSON Lines file."""
    name = "t.csv" if isinstance(content, str) else "t.jsonl"
    text = content if isinstance(content, str) else "\n".join(map(json.dumps, content))
    (folder / name).write_text(text, encoding="utf-8")
    return load_tasks(TasksSpec.checked({"path": name, "grader": "number"} | spec, "env.yaml"), folder)


def test_the_split_is_the_hash_of_the_stripped_question():
    names = ["train"] * 6 + ["validation"] + ["test"] * 3
    for question in (f"What is {n}?" for n in range(50)):
        assert split_of(f" {question}\n") == names[int(hashlib.sha256(question.encode()).hexdigest(), 16) % 10]


def test_a_task_keeps_its_id_and_split_when_the_file_changes(tmp_path):
    rows = [{"question": f"What is {n}?", "gold": n} for n in range(30)]
    before, after = load(tmp_path, rows[:20]), load(tmp_path, rows[::-1])
    assert set(before) < set(after)
    assert all(task.split == split_of(task.question) for task in after)


def test_one_question_is_in_one_split(tmp_path):
    tasks = load(tmp_path, "task_id,question,gold,split\na,Why  not?,1,train\nb,Why not?,1,Test\nc,Who?,2,dev")
    assert [task.split for task in tasks] == ["test", "test", "validation"]


def test_copies_and_groups_share_a_split_and_other_tasks_keep_theirs(tmp_path):
    rows = [{"question": f"{start} is {n}?", "gold": n} for n in range(20) for start in ("What", "Please, what")]
    rows += [{"question": f"Turn {n}", "gold": n, "group": "chat"} for n in range(20)]
    rows += [{"question": f"Who is {n}?", "gold": n} for n in range(20)]
    tasks = load(tmp_path, rows)
    assert [task.split for task in tasks[:40:2]] == [task.split for task in tasks[1:40:2]]
    assert len({(task.split, task.group) for task in tasks[40:60]}) == 1
    assert all(task.split == split_of(task.question) for task in tasks[60:])


def test_a_repeated_row_is_one_task(tmp_path):
    assert len(load(tmp_path, "question,gold\nWhy?,1\nWhy?,1")) == 1


def test_a_higher_limit_extends_the_sample_so_paid_calls_are_kept(tmp_path):
    rows = [{"question": f"What is {n}?", "gold": n} for n in range(40)]
    few, more = load(tmp_path, rows, limit=5), load(tmp_path, rows, limit=15)
    assert (len(few), len(more)) == (5, 15)
    assert set(few) < set(more)
    assert [task.gold for task in few] != list("01234")


def test_options_context_and_aliases(tmp_path):
    row = {"question": "Which?", "gold": "B", "options": ["x", "y"], "context": "Notes.", "aliases": "A | C"}
    [task], [bare] = load(tmp_path, [row], grader="choice"), load(tmp_path, [row], grader="choice", context=False)
    assert (task.question, task.aliases) == ("Notes.\n\nWhich?\nA. x\nB. y", ("A", "C"))
    assert (bare.question, bare.split) == ("Which?\nA. x\nB. y", task.split)


def test_numbers_as_other_countries_write_them(tmp_path):
    tasks = load(tmp_path, "question;gold\na;12,5\nb;1.250,75\nc;1 250\nd;3")
    assert [task.gold for task in tasks] == ["12.5", "1250.75", "1250", "3"]


def test_a_judge_needs_no_gold(tmp_path):
    assert load(tmp_path, "question\nA poem?", **JUDGE)[0].gold == ""


@pytest.mark.parametrize(
    ("content", "spec", "message"),
    [
        ("question,gold\na,1\nb,", {}, "row 3: gold is empty"),
        ("question,gold\na,1\nb,many", {}, 'row 3: gold is "many"'),
        ("question;gold\na;1,250", {}, 'row 2: gold is "1,250", where the sign could mark thousands or decimals'),
        ("question,gold\na,1\na,2", {}, "row 3: row 2 has the same question"),
        ("task_id,question,gold\n1,a,1\n1,b,2", {}, "row 3: row 2 has the same question or task_id"),
        ([{"question": f"Q{n}", "gold": n, "group": n % 3} for n in range(100)], {}, "into 3 groups, too few"),
        ("question,gold,split\na,1,holdout", {}, 'row 2: split is "holdout"'),
        ("question,gold\na,1", {"columns": {"prompt": "question"}}, '"prompt" is not one of question'),
        ("question,gold\na,1", {"grader": "nmber"}, 'unknown grader "nmber"'),
        ("question,gold\na,1", {"grader": "judge"}, "go together"),
        ("question,gold\na,1", {"answers": "text"}, "remove `answers`"),
        ("instruction,answer\nWhy?,answer9", {"format": "openbookqa"}, "row 2 is not in the openbookqa format"),
    ],
)
def test_mistakes_are_named(tmp_path, content, spec, message):
    with pytest.raises(PuppeteerError, match=message):
        load(tmp_path, content, **spec)


PUBLISHED = {
    "commongen-hard": ("commongen_hard.jsonl", "coverage", 200),
    "gsm-hard": ("test.parquet", "number", 1319),
    "gsm8k": ("test.jsonl", "number", 1319),
    "halueval": ("qa_one-turn_data.json", "f1", 500),
    "humaneval": ("HumanEval.jsonl.gz", "code", 164),
    "mmlu-pro": ("validation.parquet", "choice", 70),
    "musique": ("musique_train.json", "f1", 100),
    "openbookqa": ("test.json", "choice", 500),
    "srdd": ("SRDD.csv", "judge", 20),
    "strategyqa": ("dev.json", "yes_no", 229),
    "truthfulqa": ("TruthfulQA.csv", "f1", 20),
}


@pytest.fixture(scope="module")
def published(shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("published")
    with tarfile.open(shared / "data/tasks.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def test_every_format_has_a_layout_and_a_test():
    assert set(get_args(Format)) == set(LAYOUTS) == {"table", *PUBLISHED}


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_files_load_whole(published, name):
    file, grader, count = PUBLISHED[name]
    spec = TasksSpec(path=file, format=name, **(JUDGE if grader == "judge" else {"grader": grader}))
    tasks = load_tasks(spec, published / name)
    assert len(tasks) == count
    if grader not in ("judge", "code"):
        assert all(puppeteer.grade(grader, task.gold, task.gold).score == 1 for task in tasks)
