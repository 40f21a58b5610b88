import json
import time

import polars as pl
import pytest

from puppeteer.pool.environment import load_environment
from puppeteer.recording.importing import OUTCOMES_FILE, import_calls, import_table
from puppeteer.recording.outcomes import read_outcomes
from puppeteer.recording.replay import read_recorded
from puppeteer.router.errors import PuppeteerError

HEADER = "question,agent,response,gold,cost\n"
CLEAN = f"{HEADER}Half of 5?,small,It is 2.,2.5,0.001\nHalf of 5?,large,It is 2.50.,2.5,1200.25\n"


@pytest.fixture
def run(tmp_path):
    """Import the text of a CSV file; gives the summary and the stored calls."""

    def run(text, out="env", **settings):
        (tmp_path / "calls.csv").write_text(text, encoding="utf-8")
        summary = import_table(tmp_path / "calls.csv", tmp_path / out, **settings)
        return summary, read_outcomes(tmp_path / out / OUTCOMES_FILE)

    return run


def logs(tasks, agents=("a", "b")):
    rows = [(f"What is {n}?", agent, f"It is {n}.", n, 0.5) for n in range(tasks) for agent in agents]
    return pl.DataFrame(rows, HEADER.strip().split(","), orient="row")


def recorded(summary):
    return read_recorded(load_environment(summary.folder))


def test_a_table_becomes_an_environment_that_replays(run):
    replayed = recorded(run(CLEAN, out="März, 2nd try")[0])
    assert replayed.steps.select("agent", "answer", "score", "cost").rows() == [
        (0, "2", 0, 0.001),
        (1, "2.5", 1, 1200.25),
    ]
    assert (replayed.extractor, replayed.calls, replayed.given_by) == ("number", (1, 1), ())


def test_a_spreadsheet_from_another_country_gives_the_same_calls(run):
    saved = (
        "\ufeffCalls in May;;;;\n\nPrompt;Model;RESPONSE;Gold;Cost\n"
        "Half of 5?; small ;It is 2.;2,5;0,001 €\n;;;;\nHalf of 5?;large;It is 2.50.;2,5;1.200,25\n"
    )
    assert run(saved, "other", columns={"question": "prompt", "agent": "model"})[1].equals(run(CLEAN)[1])


@pytest.mark.parametrize(
    ("golds", "grader"),
    [
        (["1", "-2.5", "$3", "1 250"], "number"),
        (["A", "(c)"], "choice"),
        (["Yes", "false"], "yes_no"),
        ([r"\frac{1}{2}", "3"], "math"),
        (["Paris", "1066"], "exact"),
        (["007", "042"], "exact"),
    ],
)
def test_the_grader_fits_the_gold_answers(run, golds, grader):
    summary, calls = run(
        HEADER + "".join(f"Q{at},a,{gold.replace(' ', '')},{gold},1\n" for at, gold in enumerate(golds))
    )
    assert (summary.grader, calls["score"].min()) == (grader, 1)


def test_given_answers_and_scores_stay_as_written(run):
    rows = "Q,a,NA,TRUE,1\nQ,b,None,0.5,1\nQ,c,007,no,1\nQ,d,,0,1\n"
    summary, calls = run(f"question,agent,answer,score,cost\n{rows}")
    assert calls.select("answer", "score").rows() == [("NA", 1), ("None", 0.5), ("007", 0), (None, 0)]
    assert recorded(summary).extractor is None


def test_a_score_stands_and_gold_fills_the_gaps(run):
    _, calls = run("question,agent,response,gold,score,cost\nQ,a,7,7,0.25,1\nQ,b,7,,,1\nQ,c,8,,,1\n")
    assert calls["score"].to_list() == [0.25, 1, 0]


def test_agents_whose_answers_are_not_in_their_replies_are_listed(run):
    summary, calls = run("question,agent,response,answer,gold,cost\nQ,talker,So 6.,6,6,1\nQ,coder,2 * 3,6.0,6,1\n")
    assert calls.select("answer", "score").rows() == [("6", 1), ("6", 1)]
    assert recorded(summary).given_by == ("coder",)


@pytest.mark.parametrize(
    ("reply", "extractor"),
    [("'So I get ' || gold", "number"), ("agent || ' wrote a poem in 4 verses'", "text")],
)
def test_with_scores_alone_the_extractor_must_explain_them(tmp_path, reply, extractor):
    wrong = pl.col("agent") == "c"
    calls = logs(40, "abc").with_columns(gold=(pl.col("gold") + wrong).cast(pl.String), score=~wrong)
    calls = calls.with_columns(response=pl.sql_expr(reply)).drop("gold")
    assert import_calls(calls, tmp_path).extractor == extractor


def test_a_question_never_straddles_splits(run):
    rows = '1,Café now?,a,1,1,1,train\n2,"Cafe\u0301\n now?",a,1,1,1,test\n3,Other?,a,1,1,1,val\n,Other?,b,1,1,1,\n'
    summary, calls = run(f"task_id,{HEADER.strip()},split\n{rows}")
    assert calls.select("task_id", "split").rows() == [("1", "test"), ("2", "test"), *[("3", "validation")] * 2]
    assert "1 questions or groups had two splits" in str(summary)


def test_repeats_are_samples(tmp_path):
    summary = import_calls(logs(20, "aaab"), tmp_path)
    replayed = recorded(summary)
    assert replayed.calls == (3, 1)
    assert replayed.steps.filter(task=0).select("agent", "sample").rows() == [(0, 0), (0, 1), (0, 2), (1, 0)]


def test_sample_numbers_order_the_calls_and_expose_a_doubled_row(run):
    summary, calls = run(f"{HEADER.strip()},sample\nQ,a,5,1,1,10\nQ,a,1,1,1,2\nQ,a,1,1,1,2\n")
    assert sorted(calls.select("sample", "answer").rows()) == [(0, "1"), (1, "5")]
    assert "1 rows repeat a call" in str(summary)


def test_a_stray_repeat_is_kept_but_does_not_cost_the_coverage(tmp_path):
    summary = import_calls(pl.concat([logs(20), logs(1, "a")]), tmp_path)
    assert (recorded(summary).calls, sum(summary.covered.values())) == ((1, 1), 20)
    assert read_outcomes(tmp_path / OUTCOMES_FILE).height == 41
    assert "raise `calls`" in str(summary)


def test_sparse_logs_report_their_coverage(tmp_path):
    summary = import_calls(pl.concat([logs(40, "a"), logs(10, "b")]), tmp_path)
    assert summary.agents["tasks"].to_list() == [40, 10]
    assert recorded(summary).tasks["covered"].sum() == 10
    assert "25.0%" in str(summary)
    assert "Fully covered: 10 of 40 tasks" in str(summary)


TOKENS = 'question,agent,response,gold,prompt_tokens,completion tokens,cost\nQ,a,1,1,"2,000",500,\nQ,b,1,1,,,3\n'


def test_tokens_are_priced_in_env_yaml(run):
    summary, _ = run(TOKENS, prices={"a": {"input": 1, "output": 4}})
    assert recorded(summary).steps["cost"].to_list() == pytest.approx([0.004, 3])


def test_tokens_without_a_price_are_never_free(run):
    summary, _ = run(TOKENS)
    assert "Before training, give a price" in str(summary)
    with pytest.raises(PuppeteerError, match="price"):
        recorded(summary)


def test_one_models_log_gets_its_name_and_estimated_tokens(tmp_path):
    lines = [{"doc": {"question": f"What is {n} plus 2?"}, "target": "2", "resps": [["It is 2."]]} for n in range(3)]
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, lines)))
    columns = {"question": "doc.question", "gold": "target", "response": "resps.0.0"}
    prices = {"m": {"input": 1, "output": 10}}
    summary = import_table(tmp_path / "log.jsonl", tmp_path / "env", None, prices, columns, agent="m")
    calls = read_outcomes(tmp_path / "env" / OUTCOMES_FILE)
    assert calls.select("agent", "score", "estimated_tokens").rows() == [("m", 1, True)] * 3
    assert recorded(summary).steps["cost"].to_list() == pytest.approx([(5 + 10 * 2) / 1e6] * 3)
    for text in (str(summary), (tmp_path / "env/env.yaml").read_text()):
        assert 'tokens of 3 calls by "m" are estimated' in text


def test_logged_tokens_are_not_estimated(run):
    _, calls = run(f"{TOKENS}R,a,12345,1,70,,\n")
    counts = calls.select("prompt_tokens", "completion_tokens", "estimated_tokens").rows()
    assert counts == [(2000, 500, False), (None, None, False), (70, 2, True)]


def test_a_group_shares_a_split_and_its_tasks_stay_apart(tmp_path):
    tasks = recorded(import_calls(logs(60).with_columns(group=pl.col("gold") // 3), tmp_path)).tasks
    assert tasks["group"].to_list() == [n - n % 3 for n in range(60)]
    assert (tasks["split"].n_unique(), tasks.n_unique(["group", "split"])) == (3, 20)


def test_logs_of_format_1_open_with_their_splits(tmp_path):
    import_calls(logs(2), tmp_path)
    stored = read_outcomes(tmp_path / OUTCOMES_FILE).drop("group", "estimated_tokens")
    stored = stored.with_columns(
        question=pl.Series(["Why?", "Why?", "why", "why"]), split=pl.Series(["train", "train", "test", "test"])
    )
    stored.write_parquet(tmp_path / OUTCOMES_FILE, metadata={"puppeteer_format": "1"})
    replayed = read_recorded(load_environment(tmp_path))
    assert (replayed.tasks.select("split", "group").rows(), replayed.steps.height) == ([("train", 0), ("test", 0)], 4)


def test_odd_agent_names_survive_env_yaml(tmp_path):
    names = ["no", "1.10", "org/m: v2 #1", "${x}", "é"]
    assert list(load_environment(import_calls(logs(2, names), tmp_path).folder).spec.agents) == names


def test_importing_again_keeps_the_users_edits(run, tmp_path):
    run(TOKENS)
    file = tmp_path / "env/env.yaml"
    edited = file.read_text().replace("price: null", "price: {input: 2}")
    file.write_text(edited)
    summary, _ = run(TOKENS)
    assert file.read_text() == edited
    assert "nothing was changed" in str(summary)
    assert "give a price" not in str(summary)


@pytest.mark.parametrize("name", ["env.yaml", OUTCOMES_FILE])
def test_a_users_own_file_is_not_overwritten(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(PuppeteerError, match=r"already holds|env\.yaml: it must have"):
        import_calls(logs(2), tmp_path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


def test_an_interrupted_import_is_finished(tmp_path):
    import_calls(logs(2), tmp_path)
    (tmp_path / "env.yaml").unlink()
    assert recorded(import_calls(logs(2), tmp_path)).steps.height == 4


SCORED = "question,agent,response,score,cost\n"


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        (f"{CLEAN}Q,small,1,1,n/a", {}, 'calls.csv row 4: cost is "n/a"; give a number, or token counts and a price'),
        (f"{CLEAN}Q,small,1,1,-1", {}, 'row 4: cost is "-1"'),
        (f"{CLEAN}Q,small,1,1,inf", {}, 'row 4: cost is "inf"'),
        (f"{CLEAN}Q,small,1,1,", {}, "row 4: cost is empty"),
        (f'{CLEAN}Q,small,1,1,"1,250"', {}, "row 4: .* thousands or decimals"),
        (f"{CLEAN}Q,,1,1,1", {}, "row 4: agent is empty"),
        (f"{CLEAN}Q,Small,1,1,1", {}, 'row 4: the agent "Small" is "small" in an earlier row'),
        (f"{CLEAN}Q,small,1,1,1\nR,small,1,1,1\nS,small,1,n/a,1", {}, 'row 6: gold is "n/a"'),
        (f"{CLEAN}Half of 5?,small,1,3,1", {}, 'row 4: gold is "3", but row 2 gives the same task another'),
        (f"task_id,{HEADER}1,Q,a,1,1,1\n1,R,b,1,1,1", {}, 'row 3: task_id "1" has another question in row 2'),
        (f"{SCORED}Q,a,1,7,1", {}, 'row 2: score is "7"; give a number from 0 to 1'),
        (f"{SCORED}Q,a,1,1,1\nQ,b,Paris,1,1", {"grader": "number"}, "row 3: score is 1, but .* no number answer"),
        (f"{HEADER}Q,a,It is in Paris.,Paris,1", {}, "by the exact grader every call is wrong"),
        (CLEAN, {"grader": "choice"}, "no response holds a choice answer"),
        (CLEAN, {"grader": "function"}, "row 2: score is empty, and the function grader cannot run on logs"),
        (CLEAN, {"grader": "nmber"}, 'unknown grader "nmber"'),
        (CLEAN, {"prices": {"smal": {"input": 1}}}, 'no agent is called "smal"'),
        (CLEAN, {"prices": {"small": {"input": -1}}}, "greater than or equal to 0"),
        ("question,agent,answer\nQ,a,1", {}, 'needs a column "cost".*cost: YOUR_COLUMN'),
        ("question,model,response,gold\nQ,a,1,1", {}, r"unless agent=NAME .*\{agent: model\}"),
        (CLEAN, {"agent": "small"}, "leave out agent=small"),
        (f"{SCORED}Q,a,So 7.,1,1\nQ,a,So 7.,false,1", {}, "row 3: score is 0, but row 2 gives 1 to the same reply"),
        ("question,agent,response,answer,score,cost\nQ,a,So 7.,?,0,1\nQ,a,So 7.,7,1,1", {}, "keep one filter"),
        (f"{HEADER}Q,a,1,1,1\nQ,b,Dunno,1,1\nQ,c,Hm,1,1", {}, 'row 3: no number answer .* most replies, .* "Dunno"'),
        (HEADER + "".join(f"{n},a,1,1,1\n{n},b,1,1,1\n{n},c,Hm,1,1\n" for n in range(10)), {}, 'most replies.* "c"'),
        (HEADER + "".join(f"Q,call{n},1,1,1\n" for n in range(257)), {}, "257 agents, over the limit of 256"),
    ],
    ids=lambda value: value[-40:] if isinstance(value, str) else "",
)
def test_a_mistake_is_named_and_nothing_is_written(run, tmp_path, text, settings, message):
    with pytest.raises(PuppeteerError, match=message):
        run(text, **settings)
    assert not (tmp_path / "env").exists()


def test_a_newer_format_is_refused(tmp_path):
    logs(1).write_parquet(tmp_path / OUTCOMES_FILE, metadata={"puppeteer_format": "99"})
    with pytest.raises(PuppeteerError, match="upgrade"):
        read_outcomes(tmp_path / OUTCOMES_FILE)


@pytest.mark.slow
def test_time_is_linear_up_to_a_million_rows(tmp_path):
    seconds = []
    for tasks in (10_000, 100_000):
        logs(tasks, "abcdefghij").write_csv(tmp_path / "calls.csv")
        start = time.process_time()
        summary = import_table(tmp_path / "calls.csv", tmp_path / str(tasks))
        seconds.append(time.process_time() - start)
        assert sum(summary.covered.values()) == tasks
    assert seconds[1] < 25 * seconds[0]
