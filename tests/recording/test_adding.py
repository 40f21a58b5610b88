import json

import polars as pl
import pytest

from puppeteer.pool.environment import load_environment
from puppeteer.recording.importing import OUTCOMES_FILE, import_calls, import_table
from puppeteer.recording.outcomes import read_outcomes
from puppeteer.recording.replay import read_recorded
from puppeteer.router.errors import PuppeteerError


def row(agent="a", response="42", **others):
    return {"question": "6 x 7?", "agent": agent, "response": response, "cost": 1} | others


@pytest.fixture
def add(tmp_path):
    def add(*rows, **settings):
        import_calls(pl.DataFrame(rows, infer_schema_length=None), tmp_path / "env", **settings)
        return read_outcomes(tmp_path / "env" / OUTCOMES_FILE)

    return add


def test_a_log_that_grew_adds_only_its_new_calls(add):
    first = [row(gold=42), row(gold=42)]
    assert add(*first).equals(add(*first))
    calls = add(row(response="48"), *first, row())
    assert calls.select("sample", "answer", "score").rows() == [(0, "42", 1), (1, "42", 1), (2, "48", 0), (3, "42", 1)]
    assert add(row(call_id="x")).height == add(row(call_id="x")).height == 5


def test_a_later_score_or_gold_answer_labels_stored_calls(add, tmp_path):
    unlabelled = [row(response="It is 48."), row(response="It is 42."), row("b", "So 42.")]
    assert add(*unlabelled)["score"].count() == 0
    assert add(unlabelled[1] | {"score": 0.5}, unlabelled[2] | {"score": 1})["score"].to_list() == [None, 0.5, 1]
    steps = read_recorded(load_environment(tmp_path / "env")).steps
    assert steps.select("agent", "sample", "score").rows() == [(0, 0, 0.5), (1, 0, 1)]
    add(row(question="1 + 1?", response="It is 2.", score=1))
    assert add(*unlabelled)["score"].to_list() == [None, 0.5, 1, 1]


def test_new_calls_keep_to_the_stored_tasks_and_splits(add):
    add(row(gold=42, task_id="t", split="validation"))
    calls = add(row("b", question=" 6  x 7?"), row("b", question="Please, 6 x 7?"))
    assert calls["split"].to_list() == ["validation"] * 3
    assert (calls["task_id"] == "t").to_list() == [True, True, False]
    with pytest.raises(PuppeteerError, match='row 1: task_id "t" has another question in the environment'):
        add(row(question="Other?", task_id="t"))
    with pytest.raises(PuppeteerError, match='the agent "A" is "a" in an earlier row'):
        add(row("A"))
    with pytest.raises(PuppeteerError, match="answers are read as number; leave out grader=exact"):
        add(row(), grader="exact")


def test_added_readers_follow_their_drafts(add):
    def checked(response):
        return row(response=response, gold=42), row("check", "Fine.", reads='[["a", 0]]', verdict=1)

    add(*checked("42"))
    calls = add(*checked("48"))
    assert [[read["sample"] for read in reads] for reads in calls["reads"]] == [[], [0], [], [1]]
    assert add(*checked("48")).equals(calls)
    with pytest.raises(PuppeteerError, match='"check" would give both verdicts and answers'):
        add(row("check"))


def test_the_users_edits_stay(add, tmp_path):
    add(row(gold=42), row("b"))
    file = tmp_path / "env/env.yaml"
    file.write_text(file.read_text().replace("  b: {model: b, calls: 1}\n", "") + "workflow: {max_steps: 2}  # Mine\n")
    add(row(response="48"), row("b", "48"), row("c"), prices={"a": {"output": 3}})
    spec = load_environment(file).spec
    assert {name: agent.calls for name, agent in spec.agents.items()} == {"a": 2, "c": 1}
    assert (spec.models["a"].price.output, spec.workflow.max_steps) == (3, 2)
    assert "# Mine" in file.read_text()


def test_a_list_price_is_not_given_to_costs_in_another_unit(add, tmp_path):
    tokens = {"prompt_tokens": 1_000_000, "completion_tokens": 0, "gold": 42}
    add(row("gpt-4o", cost=250, **tokens), row("gpt-4o-mini", cost=0.15, **tokens))
    models = load_environment(tmp_path / "env").spec.models
    assert (models["gpt-4o"].price, models["gpt-4o-mini"].price.output) == (None, 0.6)


def test_other_tools_or_another_history_make_another_task(tmp_path):
    asked, tool = {"role": "user", "content": "6 x 7?"}, {"type": "function", "function": {"name": "multiply"}}
    requests = [
        {"messages": [asked]},
        {"question": "6 x 7?"},
        {"messages": [asked], "tools": [tool]},
        {"question": "6 x 7?", "tools": [tool]},
        {"messages": [{"role": "system", "content": "Be brief."}, asked]},
    ]
    for at, request in enumerate(requests):
        (tmp_path / f"{at}.jsonl").write_text(json.dumps({"agent": f"a{at}", "response": "42", "gold": 42} | request))
    import_table(tmp_path / "*.jsonl", tmp_path / "env")
    calls = read_outcomes(tmp_path / "env" / OUTCOMES_FILE)
    assert [calls["task_id"].index_of(name) for name in calls["task_id"]] == [0, 0, 2, 2, 4]
    assert calls["question"].unique().to_list() == ["6 x 7?"]
    assert json.loads(calls["messages"][4]) == requests[4]["messages"]
    (tmp_path / "5.jsonl").write_text(json.dumps({"agent": "a", "response": "42", "messages": "Hello"}))
    with pytest.raises(PuppeteerError, match=r"^row 1 of .*5\.jsonl: messages is"):
        import_table(tmp_path / "*.jsonl", tmp_path / "env")


def test_tool_calls_are_a_replys_answer(add):
    made = [json.dumps([{"function": {"name": "add", "arguments": text}}]) for text in ('{"a": 1}', '{"a":1}', "{}")]
    answers = add(*(row(f"a{at}", None, tool_calls=calls, score=at < 2) for at, calls in enumerate(made)))["answer"]
    assert answers[0] == answers[1] != answers[2]
