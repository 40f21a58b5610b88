"""The files in tool_logs/ were written by the real tools. Those of OpenAI's Batch API follow its documentation."""

import gzip
import json
import shutil
from pathlib import Path

import pytest

from puppeteer.pool.environment import load_environment
from puppeteer.recording.importing import OUTCOMES_FILE, import_table
from puppeteer.recording.outcomes import read_outcomes
from puppeteer.recording.replay import read_recorded
from puppeteer.router.errors import PuppeteerError

LOGS = Path(__file__).with_name("tool_logs")
PAYLOADS = [json.loads(line) for line in gzip.decompress((LOGS / "litellm.jsonl.gz").read_bytes()).splitlines()]


@pytest.fixture
def run(tmp_path):
    def run(path, **settings):
        summary = import_table(path, tmp_path / "env", **settings)
        return summary, read_outcomes(tmp_path / "env" / OUTCOMES_FILE)

    return run


def write(path, *lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


def test_inspects_logs_give_scored_samples_at_list_prices(run):
    summary, calls = run(LOGS / "inspect")
    assert summary.agents.select("agent", "tasks", "calls").rows() == [("gpt-4o-mini", 3, 2), ("gpt-4o", 2, 2)]
    wrong = calls.filter(score=0).select("question", "agent", "answer", "gold")
    assert wrong.rows() == [("What is 2 + 2?", "gpt-4o-mini", "5", "4")] * 2
    assert "neither right nor wrong: 2 failed." in str(summary)
    steps = read_recorded(load_environment(summary.folder)).steps
    assert steps.select("cost", "output_price").row(0) == pytest.approx(((10 * 0.15 + 4 * 0.6) / 1e6, 0.6 / 1e6))


def test_lm_evals_samples_count_once_with_estimated_tokens(run):
    calls = run(LOGS / "lm-eval")[1]
    assert calls.select("question", "agent", "answer", "score", "estimated_tokens").rows() == [
        (f"What is {n} + {n}?", "gpt-4o-mini", answer, score, True)
        for n, answer, score in [(1, "2", 1), (2, "5", 0), (3, "6", 1)]
    ]


def test_litellms_payloads_keep_their_tools_and_wait_for_labels(run):
    summary, calls = run(LOGS / "litellm.jsonl.gz")
    assert (calls.height, calls["score"].count()) == (6, 0)
    assert calls["cost"][0] == pytest.approx((10 * 0.15 + 4 * 0.6) / 1e6)
    with_tools = calls.row(-1, named=True)
    assert json.loads(with_tools["tools"])[0]["function"]["name"] == "add"
    assert json.loads(with_tools["tool_calls"])[0]["function"] == {"name": "add", "arguments": '{"a": 1}'}
    assert (with_tools["question"], with_tools["split"]) == calls.select("question", "split").row(0)
    assert with_tools["task_id"] != calls["task_id"][0]
    with pytest.raises(PuppeteerError, match=r"none with a score .*; import scores or gold answers"):
        read_recorded(load_environment(summary.folder))
    calls = run(LOGS / "inspect" / "*.eval")[1]
    assert calls["score"].head(6).to_list() == [1, 0, 1, 1, 1, None]


def test_all_tools_together_and_twice_is_once(run):
    calls = run(LOGS)[1]
    assert (calls.height, calls["task_id"].n_unique()) == (19, 4)
    for again in (LOGS, LOGS / "lm-eval", LOGS / "litellm.jsonl.gz"):
        summary, after = run(again)
        assert after.equals(calls)
        assert "nothing was changed" in str(summary)


def test_a_call_that_is_no_whole_reply_is_no_answer(run, tmp_path):
    first = PAYLOADS[0]
    cut = first["response"] | {"choices": [{"finish_reason": "length", "message": {"content": "First, 2"}}]}
    changes = [
        {},
        {"response": cut, "prompt_tokens": 0, "completion_tokens": 0, "response_cost": 0},
        {"cache_hit": True},
        {"call_type": "aembedding"},
        {"messages": [{"role": "user", "content": "redacted-by-litellm"}]},
        {"messages": [{"role": "user", "content": [{"type": "input_audio"}]}]},
    ]
    lines = [first | {"litellm_call_id": f"call {at}"} | change for at, change in enumerate(changes)]
    summary, calls = run(write(tmp_path / "a.jsonl", *lines, lines[0]), grader="number", agent="mini")
    assert calls.select("agent", "answer", "estimated_tokens").rows() == [("mini", "2", False), ("mini", None, True)]
    assert all(word in str(summary) for word in ("cache", "not chat", "redacted", "cannot take", "1 rows repeat"))


def test_a_damaged_record_is_named(run, tmp_path):
    with pytest.raises(PuppeteerError, match=r"a\.jsonl row 2 is not as LiteLLM writes it"):
        run(write(tmp_path / "a.jsonl", PAYLOADS[0], PAYLOADS[1] | {"response": None}))
    (tmp_path / "b.eval").write_bytes((LOGS / "inspect/gpt-4o-mini.eval").read_bytes()[:5000])
    with pytest.raises(PuppeteerError, match=r"b\.eval is damaged"):
        run(tmp_path / "b.eval")
    with pytest.raises(PuppeteerError, match="has calls of 2 models; leave out agent=one"):
        run(LOGS / "inspect", agent="one")


def batch(folder, model, question):
    body = {"model": model, "messages": [{"role": "user", "content": question}]}
    requests = [{"custom_id": name, "method": "POST", "url": "/v1/chat/completions", "body": body} for name in "ab"]
    response = {"status_code": 200, "body": PAYLOADS[0]["response"] | {"model": f"{model}-2024-08-06"}}
    done = {"id": f"batch_req_{model}", "custom_id": "a", "response": response, "error": None}
    failed = {"id": "batch_req_2", "custom_id": "b", "response": None, "error": {"code": "batch_expired"}}
    return write(folder / f"{model}-in.jsonl", *requests), write(folder / f"{model}-out.jsonl", failed, done)


def test_a_batchs_results_are_joined_to_its_requests(run, tmp_path):
    _, output = batch(tmp_path / "b/1", "gpt-4o", "One?")
    batch(tmp_path / "b/1", "gpt-4o-mini", "Two?")
    batch(tmp_path / "b/2", "gpt-4o", "Three?")
    summary, calls = run(tmp_path / "b")
    assert sorted(calls.select("question", "agent", "completion_tokens").rows()) == [
        ("One?", "gpt-4o", 4),
        ("Three?", "gpt-4o", 4),
        ("Two?", "gpt-4o-mini", 4),
    ]
    assert "3 failed" in str(summary)
    with pytest.raises(PuppeteerError, match='row 2: no input file has the custom_id "a"'):
        run(output)
    shutil.copy(tmp_path / "b/2/gpt-4o-in.jsonl", tmp_path / "b/1/other.jsonl")
    with pytest.raises(PuppeteerError, match='different requests have the custom_id "a"'):
        run(tmp_path / "b")
