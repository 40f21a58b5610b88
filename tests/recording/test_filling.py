"""Adding calls and scores to imported logs."""

import asyncio
import json
import re
import shlex
import subprocess
import sys
from collections import Counter
from pathlib import Path

import polars as pl
import pytest
import yaml
from openai import OpenAI

import puppeteer
from puppeteer.cli.main import main
from puppeteer.pool.environment import load_environment
from puppeteer.recording.estimate import estimate_recording
from puppeteer.recording.importing import import_calls
from puppeteer.recording.judge_agreement import judge_agreement
from puppeteer.recording.record import record
from puppeteer.recording.replay import read_recorded
from puppeteer.rollout.prices import follow_prices
from puppeteer.router import Router
from puppeteer.router.errors import PuppeteerError
from scripts.loopback import Loopback
from tests.live_envs import served

GUIDE = Path(__file__).parents[2] / "docs" / "from-logs.md"
FEW_ROUNDS = ["algorithm.rounds=2", "algorithm.groups=32", "algorithm.imitation=10"]
JUDGE = {"model": "judge", "rubric": "It is right."}


def reply(body):
    """Task n asks for n + n. The small model is wrong on every third, and the judge is always right."""
    text = body["messages"][-1]["content"]
    n = int(re.search(r"What is (\d+)", text)[1])
    if "<submission>" in text:
        return f"Score: {10 * (str(2 * n) in re.findall(r'[0-9]+', text.partition('<submission>')[2]))}"
    return f"It is {2 * n + (body['model'] == 'small' and n % 3 == 0)}."


def call(n, agent="large", wrong=False, **more):
    return {"question": f"What is {n} + {n}?", "agent": agent, "response": f"It is {2 * n + wrong}.", "cost": 1} | more


def logs(folder, rows, url=None, judge=JUDGE, agents=None, callable_=("large", "small")):
    """Import the rows, and with `url` make models callable."""
    import_calls(pl.DataFrame(rows, infer_schema_length=None), folder, "number")
    if url:
        spec = yaml.safe_load((folder / "env.yaml").read_text())
        spec["outcomes"]["judge"] = judge
        spec["models"] |= {name: served(url, name=name, price={"call": 0.1}) for name in (*callable_, "judge")}
        spec["agents"] |= {name: {"model": name} for name in callable_} | (agents or {})
        (folder / "env.yaml").write_text(yaml.safe_dump(spec, sort_keys=False))
    return load_environment(folder)


def fill(env, limit=None, max_spend=1000):
    return asyncio.run(record(env, 4, max_spend, limit))


def calls_to(server):
    return Counter(body["model"] for body in server.bodies)


def scores(recorded, agent):
    steps = recorded.steps.filter(agent=agent)
    asked = recorded.tasks["question"].gather(steps["task"])
    return {int(question.split()[2]): score for question, score in zip(asked, steps["score"], strict=True)}


@pytest.fixture
def server():
    with Loopback(reply) as running:
        yield running


def test_only_what_is_missing_is_paid_for_and_only_once(tmp_path, server):
    env = logs(tmp_path, [call(n) for n in range(90)], server.url)
    with pytest.raises(PuppeteerError, match=r"no scored calls.*puppeteer record"):
        read_recorded(env)
    assert estimate_recording(env, 30).calls == {"small": 30, "judge": 180}  # at most: three attempts on each reply
    assert fill(env, 30).covered == 30
    recorded = read_recorded(env)
    small = scores(recorded, 1)
    assert small == {n: float(n % 3 > 0) for n in scores(recorded, 0)}
    assert calls_to(server) == {"small": 30, "judge": 30 + sum(n % 3 == 0 for n in small)}
    assert recorded.tasks["covered"].to_list() == [True] * 30
    assert dict(recorded.steps.select("agent", "cost").unique().rows()) == {0: 1, 1: 0.1}
    assert fill(env, 30).calls_made == 0
    assert estimate_recording(env).calls["small"] == 60
    fill(env, 40)
    assert calls_to(server)["small"] == 40


def test_own_scores_win_over_the_judge_and_check_compares_the_two(tmp_path, server, capsys):
    own = {1: 0, 2: 1, 4: 1, 5: 1}
    env = logs(tmp_path, [call(n, score=own.get(n), call_id=f"c{n}") for n in range(12)], server.url)
    fill(env)
    assert scores(read_recorded(env), 0) == dict.fromkeys(range(12), 1) | own
    assert scores(read_recorded(env), 1)[1] == 0  # the same answer
    found = judge_agreement(env)
    assert (found.replies, found.agrees.value, found.own, found.judges) == (4, 0.75, 0.75, 1)
    assert main(["check", f"env={tmp_path}"]) == 0
    printed = capsys.readouterr().out
    assert "agrees with your own scores on 75%" in printed
    assert "not shown to do better" in printed
    env = logs(tmp_path, [call(7, score=0, call_id="c7")])
    assert scores(read_recorded(env), 0)[7] == 0
    assert fill(env).calls_made == 0


def test_gold_answers_score_a_new_agent_and_complete_logs_stay_in_training(tmp_path, server):
    env = logs(tmp_path, [call(n, gold=2 * n) for n in range(40)], server.url, judge=None)
    fill(env, 10)
    recorded = read_recorded(env)
    assert calls_to(server) == {"small": 10}
    assert (len(scores(recorded, 0)), recorded.tasks["covered"].sum()) == (40, 10)
    assert all(score == (n % 3 > 0) for n, score in scores(recorded, 1).items())


def test_a_gold_text_is_the_judges_reference(tmp_path, server):
    for tasks, grader in ((range(3), "judge"), (range(6), None)):
        rows = [call(n, gold=f"The sum is {2 * n}.", score=1 if n == 0 else None) for n in tasks]
        assert import_calls(pl.DataFrame(rows), tmp_path, grader).grader is None
    assert read_recorded(load_environment(tmp_path)).steps.height == 1
    spec = yaml.safe_load((tmp_path / "env.yaml").read_text())
    spec["outcomes"]["judge"], spec["models"]["judge"] = JUDGE, served(server.url, name="judge")
    (tmp_path / "env.yaml").write_text(yaml.safe_dump(spec))
    assert fill(load_environment(tmp_path)).covered == 6
    assert ["<reference>\nThe sum is" in body["messages"][-1]["content"] for body in server.bodies] == [True] * 6


def escalated(tasks):
    """The logs of a rule that calls the large model only where the small one is wrong."""
    rows = [call(n, "small", n % 3 == 0) for n in range(tasks)] + [call(n) for n in range(0, tasks, 3)]
    return [row | {"gold": 2 * int(row["question"].split()[2]), "routed": True} for row in rows]


def test_routed_tasks_count_only_once_they_are_drawn(tmp_path, server):
    explored = [call(n, agent, gold=2 * n) for n in range(1000, 1005) for agent in ("small", "large")]
    imported = import_calls(pl.DataFrame(escalated(90) + explored, infer_schema_length=None), tmp_path, "number")
    assert sum(imported.covered.values()) == len(read_recorded(load_environment(tmp_path)).tasks) == 5
    env = logs(tmp_path, explored, server.url, judge=None)
    assert fill(env, 5).calls_made == 0
    fill(env, 35)
    small = scores(read_recorded(env), 0)
    assert len(small) == 35
    assert calls_to(server) == {"large": sum(n % 3 > 0 for n in small if n < 1000)}


def test_a_run_that_max_spend_stops_leaves_the_sample_of_a_lower_limit(tmp_path, server):
    stopped, limited = (logs(tmp_path / name, escalated(90), server.url, judge=None) for name in "ab")
    assert "max_spend" in fill(stopped, max_spend=2).stopped
    tasks = read_recorded(stopped).tasks
    assert 10 < len(tasks) < 50
    fill(limited, len(tasks))
    assert read_recorded(limited).tasks.equals(tasks)


def test_logged_readers_stay_and_a_new_checker_reads_logged_drafts(tmp_path, server):
    rows = [call(n, "draft", True, gold=2 * n) for n in range(6)]
    rows += [call(n, "mend", reads='[["draft", 0]]') for n in range(6)]
    server.reply = lambda body: "Verdict: correct" if "Draft:" in body["messages"][-1]["content"] else reply(body)
    env = logs(tmp_path, rows, server.url, None, {"check": {"model": "small", "gives": "verdict"}}, ["small"])
    assert fill(env).covered == 6
    steps = read_recorded(env).steps
    read = steps.select("agent", source=pl.col("agent").gather(pl.col("read").list.first()))
    assert Counter(read.rows()) == dict.fromkeys([(0, None), (2, None), (1, 0), (3, 0), (3, 1), (3, 2)], 6)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"url": None}, "none of its models can be called"),
        ({"judge": None}, "nothing could score a new reply"),
        ({"judge": JUDGE | {"model": "jduge"}}, "outcomes.judge: there is no model"),
    ],
)
def test_nothing_is_paid_for_that_could_not_be_used(tmp_path, server, settings, message):
    with pytest.raises(PuppeteerError, match=message):
        fill(logs(tmp_path, [call(n) for n in range(5)], **{"url": server.url} | settings))
    assert not server.requests


def test_an_older_router_is_evaluated_on_a_pool_that_has_grown(tmp_path, server):
    rows = [call(n, agent, agent == "old" and n % 2, gold=2 * n) for n in range(80) for agent in ("large", "old")]
    logs(folder := tmp_path / "env", rows)
    assert main(["train", f"env={folder}", f"out={tmp_path / 'run'}", *FEW_ROUNDS]) == 0
    before = puppeteer.evaluate(tmp_path / "run", folder)
    fill(logs(folder, rows, server.url, None, callable_=["small"]), 10)
    after = puppeteer.evaluate(tmp_path / "run", folder)
    assert after["tasks"] == before["tasks"]
    assert after["policies"]["learned"]["quality"]["value"] == before["policies"]["learned"]["quality"]["value"]
    assert main(["ask", f"router={tmp_path / 'run'}", f"env={folder}", "question=What is 1 + 1?", "max_spend=1"]) == 1


def test_the_guide_goes_from_logs_without_labels_to_a_served_answer(tmp_path, server, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("calls.jsonl").write_text("".join(json.dumps(call(n, cost=0.001)) + "\n" for n in range(80)))
    guide = GUIDE.read_text("utf-8").replace("http://127.0.0.1:8000/v1", server.url)
    first, check, recording, train, serve = map(shlex.split, re.findall(r"^puppeteer (.*)", guide, re.M))
    assert main(first) == 0
    edited = re.search(r"```yaml\n(.*?)```", guide, re.S)[1]
    assert load_environment("mine").spec.outcomes.extractor == yaml.safe_load(edited)["outcomes"]["extractor"]
    Path("mine/env.yaml").write_text(edited)
    assert [main(words) for words in (check, recording, train + FEW_ROUNDS)] == [0, 0, 0]
    assert calls_to(server)["small"] == 80
    assert all("<submission>" in str(body) for body in server.bodies if body["model"] == "large")
    capsys.readouterr()
    assert main(["ask", "router=runs/mine", "env=mine", "question=What is 101 + 101?", "max_spend=1"]) == 0
    assert "202" in capsys.readouterr().out
    Path("mine/env.yaml").write_text(edited.replace("{input: 0.1, output: 0.4}", "{input: 0.2, output: 0.8}"))
    assert follow_prices(Router.load("runs/mine"), load_environment("mine")).factors == {"small": pytest.approx(2)}
    assert main(["export", "router=runs/mine", "env=mine", "out=shipped"]) == 0
    command = [sys.executable, "-m", "puppeteer", *serve, "port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as router:
        try:
            with OpenAI(base_url=router.stdout.readline().split()[-1], api_key="unused") as client:
                messages = [{"role": "user", "content": "What is 100 + 100?"}]
                answered = client.chat.completions.create(model="puppeteer", messages=messages)
        finally:
            router.terminate()
    assert answered.choices[0].message.content == "It is 200."
    assert main(["import", "table=traffic", "out=mine"]) == 0
    assert len(read_recorded(load_environment("mine")).tasks) == 80  # the router chose that task's calls
    assert main(recording) == 0
    assert read_recorded(load_environment("mine")).tasks["covered"].sum() == 81
