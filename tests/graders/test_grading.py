import json
import sys

import pytest

import puppeteer
from puppeteer.graders import Grade, load_grader
from puppeteer.router.errors import PuppeteerError
from puppeteer.tasks.spec import TasksSpec
from puppeteer.tasks.task import Task


def score_without_calls(folder, task, answer, **spec):
    with pytest.raises(StopIteration) as done:
        next(load_grader(TasksSpec(path="tasks.csv", **spec), folder, {}).scoring(task, answer))
    return done.value.value


def test_the_listed_cases(shared):
    cases = [json.loads(line) for line in (shared / "cases/answers.jsonl").read_bytes().splitlines()]
    grades = [puppeteer.grade(case["grader"], case["response"], case["gold"]) for case in cases]
    assert [(grade.score, grade.answer is None) for grade in grades] == [(c["score"], c["no_answer"]) for c in cases]


def test_a_grade_has_the_answer_and_the_score():
    assert puppeteer.grade("number", "So $1,250.", "1250") == Grade(answer="1250", score=1.0)
    assert puppeteer.grade("number", "No idea", 0) == Grade(answer=None, score=0.0)


@pytest.mark.parametrize(
    ("grader", "reply", "gold", "score"),
    [
        ("number", "1/3", "0.3333", 1),
        ("number", "0.33", "1/3", 0),
        ("number", "100004.5", "100000", 0),
        ("number", "9007199254740993", "9007199254740992", 0),
        ("number", "-12", "-12.0", 1),
        ("number", "Answer: 1.5 or 2.5", "1.5", 0),
        ("choice", "b", "(B)", 1),
        ("yes_no", "Yes.", "1", 1),
        ("yes_no", "Yes.", "False", 0),
        ("exact", "007", "7", 0),
        ("exact", "Zu\u0308rich", "ZÜRICH", 1),
        ("literal", "[1, 2]", "[1,2]", 1),
        ("literal", "abc", "ABC", 0),
        ("math", r"\boxed{x^2+2x+1}", "(x+1)^2", 1),
        ("math", r"\boxed{\{1,2\}}", r"\{2,1\}", 1),
        ("math", r"\boxed{0.0000001}", "0.0000002", 0),
        ("math", "The answer is 1 or 2", "2", 0),
        ("f1", "Answer: the red barn door", "red door", 0.8),  # precision 2/3, recall 1
        ("math", r"\boxed{9.1 \times 10^{-31}}", r"1.67 \times 10^{-27}", 0),
        ("math", "9.1×10⁻³¹", "9.1e-31", 1),
        ("math", r"\boxed{0}", r"1.6 \times 10^{-19}", 0),
        ("math", r"\boxed{(1.1 \times 10^{-9}, 2)}", r"(3.1 \times 10^{-9}, 2)", 0),
        ("math", r"\boxed{10^{-20}x}", "10^{-21}x", 0),
        ("math", r"\boxed{\frac{1}{10^{20}}}", "10^{-20}", 1),
        ("math", r"\boxed{\sin^2 x + \cos^2 x - 1}", "0", 1),
        ("math", r"\boxed{6.02 \times 10^{23}}", "602" + "0" * 21, 1),
        ("math", "Answer: 2 1/2", "2.5", 1),
        ("choice", "The answers are C and A.", "A,C", 1),
        ("choice", "A", "A,C", 0),
        ("f1", "北京大学", "南京大学", 0.75),
        ("coverage", "AIが本を読んだ。", "AI、読む、書く、本", 0.75),
        ("coverage", "小猫在厨房里。", "猫，厨房，牛奶，狗", 0.5),
        ("f1", "blue", "red door", 0),
        ("coverage", "The children ran and caught two dogs.", "child, run, catch, dog_N, cat", 0.8),
        ("coverage", "A catalogue of ice creams", '["cat", "ice cream"]', 0.5),
    ],
)
def test_scores(grader, reply, gold, score):
    assert puppeteer.grade(grader, reply, gold).score == pytest.approx(score)


@pytest.mark.parametrize(
    ("grader", "gold", "message"),
    [
        ("number", "12,5", 'gold is "12,5", which the number grader cannot use'),
        ("number", "3 to 4", "write one number"),
        ("choice", "Paris", "write an option's letter"),
        ("exact", " ", "write an answer"),
        ("judge", "x", "needs an environment"),
        ("nmber", "1", 'unknown grader "nmber"'),
    ],
)
def test_what_cannot_be_graded_is_an_error_even_with_no_answer(grader, gold, message):
    with pytest.raises(PuppeteerError, match=message):
        puppeteer.grade(grader, "", gold)


def test_the_best_alias_counts(tmp_path):
    task = Task("t", "Where?", "New York City", "train", aliases=("NYC",))
    assert [score_without_calls(tmp_path, task, answer, grader="f1") for answer in ("nyc", "la", None)] == [1, 0, 0]


def test_a_missing_math_library_is_reported_before_any_call(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "math_verify", None)
    with pytest.raises(PuppeteerError, match="`math` extra"):
        load_grader(TasksSpec(path="t.csv", grader="math"), tmp_path, {})


@pytest.mark.slow
def test_a_formula_too_large_to_work_out_is_wrong_and_does_not_hang():
    assert puppeteer.grade("math", r"\boxed{9^{9^{9^9}}}", "1").score == 0


def own_score(folder, source, function="own.py:score"):
    (folder / "own.py").write_text(source)
    return score_without_calls(folder, Task("t1", "Q?", "abcd", "train"), "a", grader="function", function=function)


def test_a_users_function_scores(tmp_path):
    assert own_score(tmp_path, "def score(gold, answer, question):\n    return len(answer) / len(gold)") == 0.25


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def score(question, answer, gold): return 7", 'task "t1".* returned "7"'),
        ("def score(question, answer, gold): return float('nan')", 'returned "nan"'),
        ("def score(question, answer, gold): pass", 'returned "None"'),
        ("def score(question, answer, gold): return int(answer)", "raised ValueError"),
        ("def score(answer): return 1", r"must define score\(question, answer, gold\)"),
        ("def other(): pass", "must define score"),
        ("def score(", "SyntaxError"),
    ],
)
def test_a_faulty_function_is_an_error_and_never_a_score(tmp_path, source, message):
    with pytest.raises(PuppeteerError, match=message):
        own_score(tmp_path, source)


def test_a_function_outside_the_environment_is_not_run(tmp_path):
    (tmp_path / "env").mkdir()
    (tmp_path / "outside.py").write_text("def score(question, answer, gold): return 1")
    with pytest.raises(PuppeteerError, match=r"there is no \.\./outside\.py inside"):
        own_score(tmp_path / "env", "", function="../outside.py:score")
