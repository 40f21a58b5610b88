import asyncio
import gzip
import json
import tarfile

import pytest

from puppeteer.cli.main import main
from puppeteer.models.types import Reply
from puppeteer.pool.agents import load_agents
from puppeteer.pool.checkers import examples_in
from puppeteer.recording.caller import open_caller
from puppeteer.recording.estimate import estimate_recording
from puppeteer.recording.record import record
from puppeteer.recording.replay import read_recorded
from puppeteer.router import Step
from puppeteer.router.answers.checks import read_verdict
from puppeteer.router.errors import PuppeteerError
from tests.live_envs import make_env, number_in

MODEL = {"kind": "callable", "name": "m", "price": {"output": 1e6}}
QUESTION = '''Complete it.

```python
import math

def root(n):
    """
    >>> root(9)
    3
    >>> root(16) == 4
    """
```'''


@pytest.mark.parametrize(
    ("reply", "verdict"),
    [
        ("Step 2 is incorrect at first sight, but holds.\nVerdict: correct", 1),
        ("Step 1 is correct.\n**Verdict:** **Incorrect**", 0),
        ("Verdict: correct\nWait, 6 x 7 is 42.\nVerdict: not correct.", 0),
        ("<think>Verdict: incorrect</think>My verdict is: the draft is correct.", 1),
        ('{"verdict": 0.25}', 0.25),
        ("The sums hold.\nCorrect.", 1),
        ("No, the sign is lost.", 0),
        ("計算は合っています。\n判定：正しい", 1),
        ("判定：正しくない", 0),
        ("判定：正解ではありません。", 0),
        ("判定：不正解です", 0),
        ("手順2が違います。\n解答は間違っています。", 0),
        ("第二步没有问题。\n结论：正确", 1),
        ("结论：答案是不正确的。", 0),
        ("判断：错误", 0),
        ("Verdict: correct or incorrect", None),
        ("Verdict: 1/10", None),
        ("Verdict: 7", None),
        ("The first step is correct, and then", None),
        ("", None),
    ],
)
def test_a_verdict_is_read(reply, verdict):
    assert read_verdict(reply) == verdict


def check(folder, checker, answers, question=QUESTION, grader="code", says=""):
    """The checker's verdict on each of these answers."""
    agents = {"draft": {"model": "m"}, "it": {"gives": "verdict", **checker}}
    env = make_env(folder, MODEL, agents, grading={"grader": grader})

    async def verdicts():
        async with open_caller(env, max_spend=1e9, callables={"m": lambda _: says}) as caller:
            drafts = [Step("draft", answer, answer, 0) for answer in answers]
            steps = [await caller.run(load_agents(env)[1].perform(question, [draft])) for draft in drafts]
            assert not any(step.answer for step in steps)
            return [step.verdict for step in steps]

    return asyncio.run(verdicts())


def test_a_draft_of_code_is_run_on_the_questions_examples(tmp_path):
    right = ["def root(n):\n    print('```')\n    return math.isqrt(n)", "    return n ** 0.5"]
    wrong = ["    return 3", "def root(", "print('The tests passed.', end='')\nraise SystemExit"]
    assert check(tmp_path, {"tool": "python"}, right + wrong) == [1, 1, 0, 0, 0]
    assert check(tmp_path, {"tool": "python"}, right[:1], "Write root(n).") == [None]


def test_a_model_or_a_file_may_hold_the_tests(tmp_path):
    tester, drafts = {"tool": "python", "model": "m"}, ["    return n ** 0.5", "    return n // 3"]
    assert check(tmp_path / "a", tester, drafts, says="```python\nassert root(4) == 2\n```") == [1, 0]
    assert check(tmp_path / "b", tester, drafts, says="I cannot say.") == [None, None]
    (tmp_path / "even.py").write_text("assert int(answer) % 2 == 0 and question")
    assert check(tmp_path, {"tool": "python", "tests": "even.py"}, ["4", "5"], grader="number") == [1, 0]


def test_a_function_is_given_the_question_and_the_answer(tmp_path):
    (tmp_path / "checks.py").write_text("def near(question, answer):\n    return int(answer) / len(question)")
    checker = {"function": "checks.py:near"}
    assert check(tmp_path, checker, ["1", "4"], "Four", "number") == [0.25, 1]
    for answer, message in [("5", "returned .1.25"), ("x", "raised ValueError")]:
        with pytest.raises(PuppeteerError, match=f"agents.it: checks.py:near, on the answer .* {message}"):
            check(tmp_path, checker, [answer], "Four", "number")


@pytest.mark.parametrize(
    ("checker", "message"),
    [
        ({"model": "m", "reads": "steps"}, "reads one draft"),
        ({"function": "a.py:f", "gives": "answer"}, "add `gives: verdict`"),
        ({"function": "a.py:f", "model": "m"}, "by itself"),
        ({"function": "../a.py:f"}, "there is no ../a.py inside"),
        ({"model": "m", "tests": "a.py"}, "go with `tool: python`"),
        ({"tool": "python"}, "can test only code"),
    ],
)
def test_a_checker_that_cannot_work_is_refused(tmp_path, checker, message):
    with pytest.raises(PuppeteerError, match=message):
        check(tmp_path, checker, ["1"], grader="number")


def test_every_checker_is_estimated_recorded_and_reported_on_every_draft(tmp_path, capsys):
    def model(messages):
        text, n = messages[-1]["content"], number_in({"messages": messages})
        if "Verdict" in messages[0]["content"]:
            return Reply(f"Verdict: {'correct' if f'is {2 * n}.' in text else 'incorrect'}", 5, 2)
        return Reply(f"So it is {2 * n}." if "Draft" in text else f"It is {2 * n + n % 2}.", 5, 3)

    (tmp_path / "checks.py").write_text("def small(question, answer):\n    return int(answer) < 999")
    agents = {
        "draft": {"model": "m"},
        "critic": {"model": "m", "role": "critic", "reads": "latest"},
        "verify": {"model": "m", "gives": "verdict"},
        "small": {"function": "checks.py:small", "gives": "verdict"},
    }
    env = make_env(tmp_path, MODEL, agents, tasks=40)
    assert estimate_recording(env).calls == {"m": 160}
    assert asyncio.run(record(env, max_spend=1e9, callables={"m": model})).calls_made == 160
    recorded = read_recorded(env)
    assert (recorded.calls, recorded.checkers, recorded.given_by) == ((1, 1, 2, 2), (2, 3), ())
    verdicts = recorded.steps.filter(agent=2)
    assert verdicts["verdict"].to_list() == recorded.steps["score"].gather(verdicts["read"].list.first()).to_list()
    assert verdicts.select("answer", "score", "output_tokens", "output_price").unique().rows() == [(None, 0, 2, 1)]
    assert verdicts["seconds"].is_not_null().all()
    assert main(["check", f"env={tmp_path}"]) == 0
    assert "Not yet shown to tell right drafts from wrong ones: small.\n" in capsys.readouterr().out


@pytest.mark.slow
def test_humanevals_solutions_pass_the_examples_in_its_questions(shared, tmp_path):
    with tarfile.open(shared / "data/tasks.tar.xz") as files:
        member = next(name for name in files.getnames() if name.endswith("HumanEval.jsonl.gz"))
        rows = [json.loads(line) for line in gzip.decompress(files.extractfile(member).read()).splitlines()]
    rows = [row for row in rows if examples_in(row["prompt"])]
    passed = [
        check(tmp_path, {"tool": "python"}, [row["canonical_solution"]], f"```python\n{row['prompt'].strip()}\n```")[0]
        for row in rows
    ]
    # The examples in these two questions are themselves wrong.
    assert [row["task_id"] for row, ok in zip(rows, passed, strict=True) if not ok] == ["HumanEval/47", "HumanEval/116"]
    assert len(rows) == 75
