import re
from copy import copy, deepcopy
from dataclasses import replace

import matplotlib
import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.text import Text

from puppeteer.cli.main import main
from puppeteer.evaluation.accounts import Account, ChoiceMade, Turn, pipeline_account, recorded_account
from puppeteer.evaluation.evaluate import evaluate, write_results
from puppeteer.evaluation.replay_testbed import ReplayTestbed
from puppeteer.evaluation.report import headline
from puppeteer.evaluation.report.curves import cost_quality_chart
from puppeteer.evaluation.report.drawing import styled
from puppeteer.evaluation.report.page import report
from puppeteer.evaluation.report.samples import SAMPLES, samples_of
from puppeteer.evaluation.results import verdict
from puppeteer.evaluation.settings import EvalSettings
from puppeteer.evaluation.summary import summary
from puppeteer.evaluation.text import aligned, excerpt, label
from puppeteer.evaluation.trial import run_trial
from puppeteer.pool.environment import load_environment
from puppeteer.pool.pipelines import rules_router
from puppeteer.recording.replay import STEP_SCHEMA, Recorded
from puppeteer.rollout.play import Outcomes
from tests import pools
from tests.evaluation.pages import MARKUP, NAMES, Page, pipeline_router, results_in

MOST_BYTES = 8e6
WEIGHTS = (0.01, 0.3)


@pytest.fixture(scope="module")
def bed(router, two_cheap):
    return ReplayTestbed(router, two_cheap)


@pytest.fixture(scope="module")
def trial(router, bed):
    return run_trial(router, bed, WEIGHTS)


@pytest.fixture(scope="module")
def results(trial, bed, two_cheap_env):
    return write_results(trial, bed, two_cheap_env, None, EvalSettings(cost_weights=WEIGHTS))


def test_a_runs_report_has_every_section_and_the_figures_of_its_results(odd_run):
    page, results = Page(odd_run), results_in(odd_run)
    assert page.ids() >= {"verdict", "saving", "curves", "worth", "usage", "flow", "checks", "training", "episodes"}
    assert " ".join(results["verdict"]["text"].split()) in page.text
    for policy in results["policies"].values():
        assert f"{policy['utility']['value']:.2f}" in page.text
    assert "path 2" in page.text
    assert not re.search(r"[a-z]\.[A-Z][a-z]", page.text.partition("How this was measured")[2].partition("Files")[0])


def test_text_stays_text_in_the_page_and_its_charts(odd_run):
    page = Page(odd_run)
    tags = [tag for tag, _ in page.tags]
    assert (tags.count("script"), "u" in tags) == (1, False)
    assert [name for _, attributes in page.tags for name in attributes if name in ("x", "onerror")] == []
    assert page.text.count(MARKUP) > 2 * SAMPLES
    assert "Router for <i>env" in page.text
    assert not re.search("[\0\x1b\u202e]", page.text)
    flow = page.charts()[3]
    assert [name for name in NAMES if label(name, 22) not in flow] == []


def test_the_page_refers_to_nothing_outside_it(odd_run):
    tags = Page(odd_run).tags
    links = [attributes[key] for _, attributes in tags for key in ("src", "href") if key in attributes]
    assert {link.split(":")[0] for link in links if not link.startswith("#")} == {"data"}
    assert {link[1:] for link in links if link.startswith("#")} <= Page(odd_run).ids()
    (policy,) = (one["content"] for _, one in tags if one.get("http-equiv") == "Content-Security-Policy")
    assert policy.startswith("default-src 'none';")


def test_eval_shows_no_training_curves_even_in_a_runs_folder_and_can_leave_out_all_text(odd_run, tmp_path):
    (tmp_path / "metrics.jsonl").write_bytes((odd_run / "metrics.jsonl").read_bytes())
    arguments = [f"router={odd_run}", f"env={odd_run.parent}/<i>env", f"out={tmp_path}", "eval.samples=false"]
    with matplotlib.rc_context({"text.usetex": True}):  # a user's own settings
        assert main(["eval", *arguments]) == 0
    page = Page(tmp_path)
    assert page.ids() & {"curves", "training", "episodes"} == {"curves"}
    assert not re.search("Which number|The answer is", page.text)


def test_a_name_that_utf8_cannot_carry_is_still_written(trial, bed, two_cheap_env, tmp_path):
    env = replace(two_cheap_env, folder=tmp_path / "caf\udce9\x1b[2J")
    results = write_results(trial, bed, env, tmp_path, EvalSettings(cost_weights=WEIGHTS))
    assert results_in(tmp_path)["env"] == "caf��[2J"
    assert "caf��[2J" in Page(tmp_path).text
    assert "\ncaf��[2J" in summary(results)


@given(st.text(st.characters(), max_size=60), st.integers(4, 40))
def test_a_label_is_one_short_line_of_valid_text(name, width):
    short = label(name, width)
    assert len(short.encode().decode()) <= width
    assert len(short.splitlines()) <= 1


def test_cutting_keeps_both_ends():
    assert label("org/" + "x" * 50 + "-v2", 12) == "org/xx…xx-v2"
    assert label("通义千问通义千问", 12) == "通义千…千问"
    assert excerpt("Start" + "x" * 1000 + "Answer: 7", 30).endswith("984 characters left out …]\nxAnswer: 7")


@pytest.mark.parametrize(
    ("low", "high", "tasks", "title"),
    [
        (0.1, 2, 500, "Yes, ship it."),
        (-0.1, 2, 500, "Not yet. It has no proven lead over dear alone."),
        (0, 0, 500, "No need. It ties with dear alone."),
        (-2, -0.1, 500, "No. Use dear alone instead."),
        (1, 2, 8, "Not yet. There are too few test tasks."),
    ],
)
def test_only_a_proven_lead_with_real_models_is_a_yes(low, high, tasks, title):
    results = {"verdict": verdict("single:dear", {"value": (low + high) / 2, "low": low, "high": high}, tasks)}
    assert headline.answer(results).title == title
    assert headline.answer(results | {"simulation": True}).title == "Not on a simulation alone."


@pytest.mark.parametrize(
    ("saved", "lead", "words"),
    [
        (0.58, (-0.002, -0.02, 0.01), ["saves $580 on 1,000", "−0.2 points against dear (−2.0 to +1.0): no proven"]),
        (0.0025, (-0.03, -0.05, -0.01), ["saves $2.50 on 1,000", "(−5.0 to −1.0): worse."]),
        (-0.5, (0.03, 0.01, 0.05), ["costs $500 more on 1,000", "(+1.0 to +5.0): better."]),
        (0, (0, 0, 0), ["costs the same as dear"]),
    ],
)
def test_the_page_and_the_terminal_claim_no_more_than_the_intervals(results, saved, lead, words):
    results = deepcopy(results) | {"currency": "USD"}
    results["recommended"]["saved"]["value"] = saved
    results["recommended"]["quality_lead"] = dict(zip(("value", "low", "high"), lead, strict=True))
    assert words[0] in summary(results).splitlines()[0]
    for text in (summary(results), report(results, [], [])):
        assert [one for one in words if one not in text] == []


@pytest.mark.parametrize(
    ("facts", "words"),
    [
        ({"currency": "CHF"}, "instead of 1,000 CHF"),
        ({"currency": "€"}, "instead of €1,000"),
        ({}, "name it there, as in currency: USD"),
        ({"priced_by_size": True}, "Costs are not money"),
        ({"simulation": True, "currency": "USD"}, "costs are not money"),
    ],
)
def test_costs_name_their_currency_or_say_that_they_are_not_money(results, facts, words):
    assert words in summary(results | facts)


def test_a_router_that_is_a_simpler_policy_says_so_first(results):
    shipped = {"policy": "cascade", "text": "The router is the cascade, which did better in cross-validation."}
    tie = verdict("cascade", {"value": 0, "low": 0, "high": 0}, 500)
    simpler = results | {"shipped": shipped, "verdict": tie}
    first_screen = report(simpler, [], []).partition("</header>")[0]
    assert "Yes, as a simpler policy: cascade." in first_screen
    assert shipped["text"] in first_screen
    assert summary(simpler).splitlines()[1] == shipped["text"]
    assert shipped["text"] not in summary(results | {"shipped": shipped | {"policy": "network"}})


@pytest.mark.parametrize(("low", "title"), [(0.1, "Yes, though training has"), (-0.1, "Not yet. Training has")])
def test_the_untrained_network_is_never_advised_in_the_routers_place(low, title):
    unproven = verdict("untrained network", {"value": 1, "low": -1, "high": 3}, 500)
    results = {"verdict": unproven, "policies": {"cascade": {"router_lead": {"low": low}}}}
    assert headline.answer(results).title == f"{title} no proven gain."


def test_latency_is_shown_where_it_is_known(results):
    assert "Latency" not in report(results, [], [])
    timed = deepcopy(results)
    timed["recommended"]["latency"] = {"median": 1.5, "p95": 12}
    timed["policies"]["cascade"]["latency"] = {"median": 2.5, "p95": 30}
    assert "1.5 s at the median and 12.0 s at the 95th" in summary(timed)
    assert all(words in report(timed, [], []) for words in ("1.5\u00a0s at the median", "95%: 30.0\u00a0s"))


def test_an_episode_shows_cut_offs_and_verdicts_as_the_router_met_them():
    steps = [
        {"agent": 0, "text": "long", "answer": "1", "score": 1, "cost": 5, "output_tokens": 400, "output_price": 0.01},
        {"agent": 0, "text": "short", "answer": "2", "score": 0, "cost": 2},
        {"agent": 1, "text": "No.", "score": 0, "cost": 1, "verdict": 0, "read": [1]},
    ]
    recorded = Recorded(None, pl.DataFrame([one | {"task": 0} for one in steps], STEP_SCHEMA), (2, 1), None, (), (1,))
    played = Outcomes(np.array([[[0, 1, 2]]]), np.array([1]), np.zeros(1), np.array([5]), np.array([[[100, 0, 0]]]))
    cut, draft, check = recorded_account(recorded, ("draft", "check"), played, 0, 0).turns
    assert (cut.cut_off, cut.cap, cut.cost, draft.cut_off) == (True, 100, 2, False)
    assert (check.checked, check.verdict, check.score) == (1, 0, None)


def test_the_terminal_writes_figures_as_the_page_does(results):
    results = deepcopy(results)
    results["policies"]["learned"]["saving"] = {"value": 50, "low": 0, "high": 1e6}
    results["policies"]["cascade"]["router_lead"] = {"value": -1e-4, "low": -1e-3, "high": 0}
    assert "50.0× (none, free)" in summary(results)
    assert "+0.00 (+0.00, +0.00)" in summary(results)


def test_a_tables_columns_line_up_beside_wide_letters():
    assert aligned([("通义", "1"), ("abc", "22")]) == ["通义   1", "abc   22"]


def test_samples_are_real_episodes_and_half_are_failures(router, bed, two_cheap_env, tmp_path):
    trial = run_trial(router, bed, [0.4])
    trial.outcomes["learned"] = trial.outcomes["random"]  # it takes many routes, and fails often
    results = write_results(trial, bed, two_cheap_env, tmp_path, EvalSettings(cost_weights=(0.4,)))
    episodes, samples = pl.read_ndjson(tmp_path / "episodes.jsonl"), samples_of(trial, bed, results, {})
    assert len({sample.task_id for sample in samples}) == SAMPLES == 2 * sum(sample.failed for sample in samples)
    for sample in samples:
        line = episodes.filter(policy="learned", task_id=sample.task_id).row(0, named=True)
        account = sample.account
        assert ([turn.agent for turn in account.turns], account.returned.answer) == (line["calls"], line["answer"])
        assert sample.question.endswith(f"box {sample.task_id[1:]}?")
        assert sample.failed == (line["score"] == 0) == (account.missed is not None)
        assert (f"Expected: {account.missed.answer}" if sample.failed else "") in Page(tmp_path).text


def test_the_longest_episodes_of_the_bulkiest_text_keep_the_page_under_its_limit(trial, bed, results):
    huge = '"' * 1_000_000  # each is escaped as five bytes
    turn = Turn(huge[:1000], huge, huge[:1000], 1.0, 0.0, role="verify", decided=(ChoiceMade(*[huge[:1000]] * 2, "x"),))
    account = Account((turn,) * 512, turn, audit=huge, missed=turn)
    source = copy(bed)
    source.account = lambda *_: account
    source.recorded = replace(source.recorded, tasks=source.recorded.tasks.with_columns(question=pl.lit(huge[:9000])))
    page = report(results, [], samples_of(trial, source, results, {}))
    assert "412 more calls are left out" in page
    assert len(page.encode()) < MOST_BYTES


@pytest.mark.parametrize("agents", [1, 12, pytest.param(50, marks=pytest.mark.slow)])
def test_pools_of_any_size_with_nothing_to_pay_and_few_tasks(tmp_path, agents):
    env = pools.imported(tmp_path, pools.logs({f"agent-{n}": (0, 0.9) for n in range(agents)}, 20))
    router = pools.trained(pools.replay_of(env), algorithm={"rounds": 1, "imitation": 0})
    results, page = evaluate(router, env, tmp_path, eval=EvalSettings(cost_weights=(0.1,))), Page(tmp_path)
    assert (results["warnings"], page.text.count("not judged")) == ([], 2)
    assert "too few test tasks" in page.text
    assert all(f"agent-{n} alone" in page.text for n in range(agents))
    assert (f"{agents - 7} other agents" in page.charts()[3]) == (agents > 1)


@pytest.mark.parametrize(("name", "trail"), [("vmao", "Stopped after iteration"), ("maven", "judge by large:")])
def test_a_simulated_pipeline_is_labelled_and_shows_its_audit_trails(tmp_path, monkeypatch, name, trail):
    env = load_environment(f"{name}-sim")
    tasks = env.tasks()[-6:]
    monkeypatch.setattr(type(env), "tasks", lambda _: [replace(task, split="test") for task in tasks])
    evaluate(pipeline_router(env, True), env, tmp_path, eval=EvalSettings(cost_weights=(0.1,)))
    text = Page(tmp_path).text
    assert text.count(f"{name.upper()} audit trail") == 6
    assert all(
        words in text for words in (trail, ", the router chose ", "Not on a simulation alone", "questions, simulated")
    )
    assert "The rules would choose" not in text


def test_a_pipelines_episodes_mark_departures_and_the_expected_answer(tmp_path, monkeypatch):
    env = load_environment("maven-sim")
    tasks = [replace(task, split="test") for task in env.tasks()[-20:]]
    monkeypatch.setattr(type(env), "tasks", lambda _: tasks)
    results = evaluate(pipeline_router(env, False), env, tmp_path, eval={"cost_weights": [0.1], "baselines": []})
    text, gold = Page(tmp_path).text, {task.task_id: task.gold for task in tasks}
    failures = pl.read_ndjson(tmp_path / "episodes.jsonl").filter(policy="learned", score=0)["task_id"]
    assert sorted(re.findall(r"Expected: (\w)", text)) == sorted(gold[task] for task in failures) != []
    assert "The rules would choose call large" in text
    assert results["recommended"]["without"]["agents"]["small"]["saved"]["high"] < 0


def test_a_reply_that_the_gate_refused_is_labelled(trial, bed, results):
    episode = rules_router(load_environment("maven-sim")).start("Which?")
    episode.observe(episode.next_calls()[0], "This is no JSON.")
    while calls := episode.next_calls():
        episode.fail(calls[0])
    account, source = pipeline_account(episode), copy(bed)
    source.account = lambda *_: account
    assert (len(account.turns), episode.context.invalid) == (1, 1)
    assert report(results, [], samples_of(trial, source, results, {})).count("refused by the gate") == SAMPLES


@pytest.mark.slow
def test_the_report_stays_under_8_mb_on_100_000_test_tasks(router, tmp_path):
    calls = pools.logs(pools.TWO_CHEAP, 101_000, question=lambda n: f"Which number is in crate {n}?")
    split = pl.Series(np.where(np.arange(len(calls)) < 3000, "train", "test"))
    env = pools.imported(tmp_path, calls.with_columns(split=split))
    assert evaluate(router, env, tmp_path, eval=EvalSettings())["tasks"]["compared"] == 100_000
    assert (tmp_path / "report.html").stat().st_size < MOST_BYTES / 10


def test_no_label_of_a_chart_is_struck_through(results):
    with styled():
        axes = cost_quality_chart(results, close=True)
        lines = [axes.transData.transform_path(one.get_path()) for one in axes.lines if one.get_linestyle() != "None"]
        boxes = {text.get_text(): Text.get_window_extent(text) for text in axes.texts}
    assert {"dear", f"{results['recommended']['cost_weight']:g}, recommended"} <= set(boxes)
    assert [words for words, box in boxes.items() if any(line.intersects_bbox(box, False) for line in lines)] == []
