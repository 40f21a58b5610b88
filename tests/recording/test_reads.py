import polars as pl
import pytest
import yaml

from puppeteer.pool.environment import load_environment
from puppeteer.recording.importing import import_calls, import_table
from puppeteer.recording.replay import read_recorded
from puppeteer.router.errors import PuppeteerError

PRICES = {"draft": {"input": 1e6, "output": 2e6}}


def row(agent, sample, reads=None, **others):
    call = {"question": "6 x 7?", "agent": agent, "sample": sample, "response": "42", "gold": "42", "cost": 1}
    return call | {"reads": reads} | others


def calls():
    """The drafts' numbers have gaps, and readers come before what they read."""
    return [
        row("check", 0, '[["draft", 7]]', verdict="0.25", response="Hardly."),
        row("check", 1, '[["draft", 3]]', verdict="true", response="Yes."),
        row("revise", 0, '[["draft", 7], ["check", 0]]'),
        row("draft", 7, response="48", seconds=1.5),
        row("draft", 3, "[]"),
    ]


@pytest.fixture
def run(tmp_path):
    def run(rows, **settings):
        import_calls(pl.DataFrame(rows, infer_schema_length=None), tmp_path / "env", **settings)
        return read_recorded(load_environment(tmp_path / "env"))

    return run


def edit(folder, change):
    settings = yaml.safe_load((folder / "env.yaml").read_text())
    change(settings["agents"])
    (folder / "env.yaml").write_text(yaml.safe_dump(settings, sort_keys=False))
    return read_recorded(load_environment(folder))


def test_steps_point_at_the_rows_that_they_read(run, tmp_path):
    recorded = run(calls())
    assert recorded.steps.select("agent", "sample", "read", "answer", "score", "verdict", "seconds").rows() == [
        (2, 0, [], "42", 1, None, None),
        (2, 1, [], "48", 0, None, 1.5),
        (0, 0, [1], None, 0, 0.25, None),
        (0, 1, [0], None, 0, 1, None),
        (1, 0, [1, 2], "42", 1, None, None),
    ]
    assert (recorded.calls, recorded.checkers, recorded.given_by) == ((2, 1, 2), (0,), ())
    agents = load_environment(tmp_path / "env").spec.agents.values()
    assert [(a.reads, a.gives) for a in agents] == [("logged", "verdict"), ("logged", "answer"), ("task", "answer")]


@pytest.mark.parametrize("reads", [[["draft", "0"]], [{"agent": "draft", "sample": 0}]])
def test_reads_may_be_lists_and_samples_may_be_left_out(tmp_path, reads):
    rows = pl.DataFrame([row("draft", 0), row("check", 0, reads, verdict=1)]).drop("sample")
    rows.write_parquet(tmp_path / "calls.parquet")
    import_table(tmp_path / "calls.parquet", tmp_path / "env")
    assert read_recorded(load_environment(tmp_path / "env")).steps["read"].to_list() == [[], [0]]


@pytest.mark.parametrize(
    ("at", "change", "message"),
    [
        (0, {"reads": '[["draft", 1]]'}, 'row 1: reads names sample 1 of "draft", but this task has no such call'),
        (0, {"reads": '["draft", 7]'}, r"row 1: reads is .* give \[agent, sample\] pairs"),
        (0, {"reads": '[["draft", 0.5]]'}, "row 1: reads is"),
        (0, {"reads": "draft"}, "row 1: reads is"),
        (3, {"reads": '[["revise", 0]]'}, "row 1: .* a circle of calls"),
        (2, {"reads": '[["revise", 0]]'}, "row 3: .* waits for itself"),
        (4, {"sample": 7}, "row 1: .* has 2 such calls"),
        (0, {"verdict": "7"}, 'row 1: verdict is "7"; give a number from 0 to 1'),
        (0, {"reads": None}, "row 1: a verdict is about one call, but reads names none"),
        (0, {"reads": '[["draft", 7], ["draft", 3]]'}, "row 1: .* reads names 2"),
        (0, {"reads": '[["check", 1]]'}, "row 1: this verdict is about another verdict"),
        (0, {"score": 1}, "row 1: a row with a verdict has no answer and no score"),
        (1, {"verdict": None}, 'row 2: verdict is empty, but "check" gives one in row 1'),
        (3, {"seconds": -1}, 'row 4: seconds is "-1"'),
    ],
)
def test_mistakes_are_named_with_their_row(run, tmp_path, at, change, message):
    rows = calls()
    rows[at] |= change
    with pytest.raises(PuppeteerError, match=message):
        run(rows)
    assert not (tmp_path / "env").exists()


def test_leaving_out_a_draft_leaves_out_all_that_followed_from_it(run, tmp_path):
    run([*calls(), row("revise", 1, '[["draft", 3]]')])
    recorded = edit(tmp_path / "env", lambda agents: agents["draft"].update(calls=1))
    assert recorded.steps.select("agent", "sample", "read").rows() == [(2, 0, []), (0, 0, [0]), (1, 0, [0])]
    assert recorded.calls == (1, 1, 1)
    with pytest.raises(PuppeteerError, match="none by the agent check, or none whose drafts"):
        edit(tmp_path / "env", lambda agents: agents.pop("draft"))


def test_a_task_is_covered_with_the_usual_number_of_calls(run):
    checks = [2, 0, *[1] * 18]
    rows = [row("draft", 0, question=f"{n}?") for n in range(20)]
    rows += [
        row("check", at, '[["draft", 0]]', question=f"{n}?", verdict=1) for n in range(20) for at in range(checks[n])
    ]
    recorded = run(rows)
    assert recorded.calls == (1, 2)
    assert recorded.tasks["covered"].to_list() == [True, False, *[True] * 18]


@pytest.mark.parametrize("label", [{}, {"gold": None}])
def test_a_planner_needs_no_answer(run, label):
    plans = [row("plan", 0, question=f"{n}?", response="Multiply them.", **label) for n in range(12)]
    score = {"score": 1} if label else {}
    solved = [row("solve", 0, '[["plan", 0]]', question=f"{n}?", **label, **score) for n in range(12)]
    steps = run(plans + solved).steps
    assert steps.select("answer", "score").rows() == [(None, 0), ("42", 1)] * 12


def test_estimated_tokens_cover_what_a_call_read(run):
    rows = [row("draft", 0, response="42" + " " * 38, cost=None), row("revise", 0, '[["draft", 0]]', cost=None)]
    steps = run(rows, prices={"draft": {"input": 1e6}, "revise": {"input": 1e6}}).steps
    assert steps["cost"][1] - steps["cost"][0] == 10
    assert steps["output_price"].is_null().all()


@pytest.mark.parametrize(
    ("cost", "prices", "expected"),
    [(None, PRICES, (23, 2)), (30, PRICES, (30, 2)), (5, PRICES, (5, None)), (30, {}, (30, None))],
)
def test_an_output_price_needs_tokens_and_a_price_that_fits_the_cost(run, cost, prices, expected):
    steps = run([row("draft", 0, cost=cost, prompt_tokens=3, completion_tokens=10)], prices=prices).steps
    assert steps.select("output_tokens", "cost", "output_price").row(0) == (10, *expected)
