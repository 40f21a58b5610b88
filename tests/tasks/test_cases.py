"""Task files and logs in shapes that public data sets use."""

import pytest

import puppeteer
from puppeteer.pool.environment import load_environment
from puppeteer.recording.importing import import_table


@pytest.mark.parametrize(
    ("name", "right", "wrong"),
    [
        ("options_by_letter", "B", "A"),
        ("several_letters", "The answer is C and A.", "The answer is A, B and C."),
        ("wrapped_list", "It is 7.", "It is 8."),
    ],
)
def test_a_task_file_loads_and_grades(shared, name, right, wrong):
    env = load_environment(shared / "cases/files" / name)
    [task] = env.tasks()
    assert [puppeteer.grade(env.tasks_spec.grader, reply, task.gold).score for reply in (right, wrong)] == [1, 0]


def test_chinese_replies_are_read(shared, tmp_path):
    assert import_table(shared / "cases/files/chinese_replies.jsonl", tmp_path).agents["accuracy"].to_list() == [1, 1]
