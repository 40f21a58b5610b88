import re

import pytest

from puppeteer.pool.pipelines import rules_router
from tests.pipelines import DOWN, Run, environment, node, plan, rules, variant, verdict, with_search

ONE = plan(node("a"))


@pytest.fixture(scope="module")
def router(tmp_path_factory):
    return rules(tmp_path_factory.mktemp("vmao"), "vmao")


def retry(coverage, confidence=50):
    return verdict(coverage, confidence, "retry")


@pytest.mark.parametrize(
    ("verdicts", "iterations", "stopped"),
    [
        ([retry(80)], 1, "enough coverage"),
        ([retry(79), retry(90)], 2, "enough coverage"),
        ([retry(50, 75)], 1, "high confidence"),
        ([retry(49, 99), retry(60, 74), retry(60, 75)], 3, "high confidence"),
        ([retry(30), retry(34)], 2, "diminishing returns"),
        ([retry(30), retry(35), retry(45)], 3, "iteration limit"),
        ([verdict(10)], 1, "nothing more to do"),
    ],
)
def test_each_stop_condition_holds_from_its_threshold(router, verdicts, iterations, stopped):
    run = Run(router, plan=ONE, verify=verdicts)
    assert (run.roles.count("gathering"), run.stopped, run.answer) == (iterations, stopped, "4")


def test_the_token_limit_stops_the_iterations_and_leaves_room_for_the_synthesis(router):
    run = Run(variant(router, max_tokens=4500), tokens=1000, plan=ONE, verify=retry(10))
    assert (run.roles, run.stopped) == (["plan", "gathering", "verify", "synthesise"], "token limit")


def test_the_thresholds_are_settings(tmp_path):
    run = Run(rules(tmp_path, "vmao", coverage=0.3), plan=ONE, verify=retry(30))
    assert run.stopped == "enough coverage"


def test_ready_nodes_run_three_at_once_by_priority(router):
    nodes = [node(name, priority=rank) for name, rank in zip("abcd", (1, 9, 5, 7), strict=True)]
    run = Run(router, plan=plan(*nodes, node("e", "b", priority=10), node("f", "a", "e", priority=10)))
    asked = [
        "".join(re.findall(r"Question: Part (\w)", "".join(call.messages[-1]["content"] for call in batch)))
        for batch in run.batches
    ]
    assert list(filter(None, asked)) == ["bdc", "ea", "f"]


def test_the_answers_of_dependencies_lead_the_prompt_only_if_the_plan_says_so(router):
    nodes = plan(node("a"), node("b", "a", tier="analysis"), node("c", "a", tier="output", context=False))
    run = Run(router, plan=nodes, gathering={"answer": "costs $question ${gaps}", "confidence": 1})
    assert run.prompts("analysis")[0].startswith("Part a?\ncosts $question ${gaps}\n")
    assert "costs" not in run.prompts("output")[0]


def test_the_verifier_has_another_model_than_the_executor(router):
    assert Run(router).agents("verify") == ["strong", "strong"]
    assert Run(variant(router, below_strongest=0)).agents("verify") == ["fair", "fair"]
    assert Run(variant(router, below_strongest=0, independent=False)).agents("verify") == ["strong", "strong"]


def test_a_retry_is_told_the_gaps_and_is_merged_with_the_first_attempt(router):
    answers = [{"answer": word, "confidence": 50} for word in ("first", "second")]
    told = verdict(10, advice="retry", missing=["the units"], contradictions=["the sign"])
    run = Run(variant(router, max_nodes=1), plan=ONE, gathering=answers, verify=[told, verdict()])
    assert run.agents("gathering") == ["fair", "fair"]
    assert "- the units\n- the sign" in run.prompts("gathering")[1]
    assert "Attempt 1: first\nAttempt 2: second" in run.prompts("merge")[0]
    assert "merged 4" in run.prompts("verify")[1]
    assert all(word in run.audit for word in ("fair: first", "fair: second", "missing: the units", "merged: merged 4"))


def test_no_attempt_is_lost_when_the_merge_fails(router):
    answers = [{"answer": word, "confidence": 50} for word in ("first", "second")]
    run = Run(router, plan=ONE, gathering=answers, verify=[retry(10), verdict()], merge="no")
    assert "Attempt 1: first\nAttempt 2: second" in run.prompts("synthesise")[0]


def test_escalation_goes_to_a_stronger_agent_and_is_flagged_when_there_is_none(router):
    run = Run(router, plan=ONE, verify=[verdict(0, advice="escalate"), verdict(20, advice="escalate")])
    assert run.agents("gathering") == ["fair", "strong"]
    assert "Unresolved: Part a?" in run.episode.answered_by.text
    mended = Run(router, plan=ONE, verify=[verdict(0, advice="escalate"), verdict()])
    assert "Unresolved" not in mended.episode.answered_by.text


def test_a_gap_adds_a_sub_question_that_can_build_on_the_old_ones(router):
    run = Run(router, plan=ONE, verify=[verdict(60, missing=["the year"]), verdict()])
    assert run.roles == ["plan", "gathering", "verify", "extend", "gathering", "verify", "synthesise"]
    assert "the year" in run.prompts("extend")[0]
    assert run.prompts("gathering")[1].startswith("Part a?\nfound 4")


def test_an_extension_cannot_replace_a_node(router):
    run = Run(router, plan=ONE, extend=ONE, verify=verdict(60, missing=["the year"]))
    assert "the id a is used twice" in run.prompts("extend")[1]
    assert (run.roles.count("gathering"), run.answer) == (1, "4")


@pytest.mark.parametrize(
    ("bad", "fault"),
    [
        (plan(node("a", "b"), node("b", "a")), "form a cycle"),
        (plan(node("a", "a")), "form a cycle: a → a"),
        (plan(node("a", "z")), "a depends on z, which is the id of no sub-question"),
        (plan(node("a"), node("a")), "used twice"),
        (plan(*(node(f"n{n}") for n in range(17))), "a list of 1 to 16 items"),
        (plan(), "a list of 1 to 16 items"),
        (plan(node("a", tier="oracle")), "sub_questions[0].agent_type must be one of"),
        (plan(node("a", priority=11)), "from 1 to 10"),
        ("First, add.", "no JSON object"),
    ],
)
def test_a_bad_plan_is_sent_back_and_then_done_without(router, bad, fault):
    repaired = Run(router, plan=[bad, ONE])
    assert fault in repaired.prompts("plan")[1]
    assert list(repaired.episode.pipeline.plan) == ["a"]
    dropped = Run(router, plan=bad)
    assert (dropped.roles, dropped.answer) == (["plan"] * 3 + ["gathering", "verify"], "4")
    assert "Dropped at the gate: plan by fair" in dropped.audit


@pytest.mark.parametrize("role", ["plan", "extend", "gathering", "analysis", "verify", "merge", "synthesise"])
def test_a_role_that_only_writes_nonsense_does_not_end_the_run(router, role):
    script = {
        "verify": [verdict(10, advice="retry", missing=["more"]), verdict(10), verdict()],
        "extend": plan(node("c")),
    }
    run = Run(router, **script | {role: '{"NONSENSE": 1}'})
    assert run.answer == "4"
    assert run.episode.context.invalid == run.roles.count(role) > 0
    assert not any("NONSENSE" in str(call.messages) for call in run.calls if call.role != role)


def test_with_no_valid_result_there_is_no_answer(router):
    run = Run(router, gathering="?", analysis="?")
    assert (run.answer, "synthesise" in run.roles) == (None, False)


@pytest.mark.parametrize(
    ("nodes", "length", "summaries"), [(9, 10, 0), (10, 10, 2), (2, 7492, 0), (2, 7493, 2), (6, 7000, 4)]
)
def test_synthesis_is_hierarchical_from_ten_results_or_past_15000_characters(router, nodes, length, summaries):
    found = {"answer": "x" * length, "confidence": 1}  # a result also holds its question, of 7 characters, and a break
    tiers = [node(chr(97 + n), tier=("gathering", "analysis")[n % 2]) for n in range(nodes)]
    run = Run(router, plan=plan(*tiers), gathering=found, analysis=found)
    assert run.roles.count("summarise") == summaries
    assert ("in short" in run.prompts("synthesise")[0]) == bool(summaries)


def test_sources_are_kept_through_dependencies_and_summaries_and_cannot_be_invented(tmp_path):
    router = rules_router(environment(tmp_path, "vmao", extra=with_search(tmp_path), hierarchy_results=2))
    cited = [{"answer": "4", "confidence": 9, "sources": [label]} for label in ("made-up.txt", "sums.txt")]
    final = {"reasoning": "So.", "answer": "4", "cites": ["b"]}
    run = Run(router, look_up="[sums.txt] 2 + 2 is 4.\n\n[other.txt] No.", gathering=cited, synthesise=final)
    assert (run.agents("look up"), run.prompts("look up")) == (["notes"], ["Part a?"])
    assert "must be one of: sums.txt, other.txt" in run.prompts("gathering")[1]
    assert "[sums.txt] 2 + 2 is 4." in run.prompts("verify")[0]
    assert "[b] in short\nSources: sums.txt" in run.prompts("synthesise")[0]
    assert run.episode.answered_by.text == "So.\n\nSources of [b]: sums.txt\n\nAnswer: 4"


def test_an_agent_that_is_down_is_replaced(router):
    run = Run(router, plan=lambda call: DOWN if call.agent == "fair" else ONE)
    assert run.agents("plan") == ["fair", "strong"]
    assert ([call.agent for call in run.calls].count("fair"), run.answer) == (1, "4")


def test_the_baselines_neither_plan_nor_verify(router):
    assert Run(variant(router, "single")).roles == ["gathering"]
    assert Run(variant(router, "static")).roles == ["gathering", "analysis", "synthesise"]
