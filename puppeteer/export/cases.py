"""Episodes as the trained policy plays them, which an export must then repeat."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from puppeteer.rollout.play import Outcomes
from puppeteer.rollout.replay import Replay
from puppeteer.router import Router
from puppeteer.router.answers.checks import read_verdict
from puppeteer.router.answers.extraction import extract
from puppeteer.router.messages import Question
from puppeteer.router.policy.network import Observation

# `question`, the `conditions` of `start`, the `answer`, and `replies`: each an agent, a path, the call's cut-off,
# and the arguments of `observe`, or None for a failure.
Case = dict[str, Any]

MADE_UP = 500  # episodes
VECTORS = 32  # decisions, at least
_WORDS = "sum prime train apples list function why how many which cell law cost 3 12 250 step so then".split()  # noqa: SIM905


def made_up(router: Router) -> tuple[list[Case], list[Observation]]:
    """Episodes on random words, under varied conditions and with failures; and what the policy saw in the first."""
    rng, cases = np.random.default_rng(0), []
    views: list[Observation] = []

    def words() -> str:
        return " ".join(rng.choice(_WORDS, rng.integers(3, 80)))

    def keep(seen: Observation) -> np.ndarray:
        views.append(seen)
        return seen.mask

    spent = 0.0
    for number in range(MADE_UP):
        conditions: dict[str, Any] = {
            "cost_weight": float(np.exp(rng.uniform(*np.log(np.maximum(router.weight_range, 1e-6))))),
            "budget": rng.uniform(0, 2 * spent / number) if number % 4 == 3 else None,
            "unavailable": [agent for agent in router.agents if rng.random() < 0.1],
            "cut_offs": number % 3 > 0,
        }
        conditions["cost_weight"] = min(conditions["cost_weight"], router.weight_range[1])
        episode, replies = router.start(words(), **conditions), []
        while calls := episode.next_calls():
            answer = str(rng.choice(["1", "2", "3", ""], p=[0.5, 0.25, 0.15, 0.1]))
            schema = calls[0].schema if rng.random() > 0.1 else None  # a pipeline's gate must see bad replies too
            reply = json.dumps(_fitting(schema, rng)) if schema else f"{words()} {answer}"
            said: Any = {"reply": reply, "answer": answer} if rng.random() > 0.05 else None
            if said and router.workflow.kind == "pool":
                cap = calls[0].max_tokens
                said |= {"output_tokens": min(int(rng.integers(1, 2 * (cap or 500))), cap or 10**6)}
                said |= {"answer": ""} if said["output_tokens"] == cap else {}
                said |= {"verdict": float(rng.choice([0, 0.7, 1]))} if router.workflow.pool.checkers else {}
            replies.append((calls[0].agent, calls[0].path, calls[0].max_tokens, said))
            episode.observe(calls[0], **said) if said else episode.fail(calls[0])
        spent += episode.cost
        cases.append(_case(episode.question, conditions, replies, episode.answer))
        if len(views) < VECTORS:
            episode.action_probs = keep
            episode.explain()
    return cases, views


def _fitting(schema: Mapping[str, Any], rng: np.random.Generator) -> Any:
    """A random value of a pipeline's message schema. Lists are often empty, which keeps plans free of cycles."""
    match schema["type"]:
        case "object":
            return {name: _fitting(field, rng) for name, field in schema["properties"].items()}
        case "array":
            count = min(schema["minItems"] + int(rng.choice([0, 0, 1])), schema["maxItems"])
            return [_fitting(schema["items"], rng) for _ in range(count)]
        case "integer":
            return int(rng.integers(schema["minimum"], schema["maximum"] + 1))
        case "boolean":
            return bool(rng.integers(2))
    return str(rng.choice(schema.get("enum", ["A. 1", "B. 2", "C. 3"])))


def evaluated(
    replay: Replay,
    tasks: np.ndarray,
    weight: float,
    outcomes: Outcomes,
    most: int | None = None,
    cut_offs: bool = False,
) -> Iterator[Case]:
    """The first `most` episodes of an evaluation, with the recorded replies."""
    pool, steps = replay.pool, replay.recorded.steps

    def reply(path: int, row: int, cap: int | None) -> tuple[str, int, int | None, dict[str, Any]]:
        agent, text, cost, answer = (steps.item(row, column) for column in ("agent", "text", "cost", "answer"))
        name, said, tokens = pool.agents[agent], {"reply": text, "cost": cost}, replay.tokens[row]
        if cap and tokens > cap:
            cost = float(replay.cost_of(np.array(row), np.array(cap))) * pool.cost_unit
            return name, path, cap, {"reply": "", "cost": cost, "output_tokens": cap}
        # The export reads the reply itself, unless its caller would have to, as for one that ran out of tokens.
        if agent in pool.checkers:
            said |= {} if read_verdict(text) == replay.verdict[row] else {"verdict": float(replay.verdict[row])}
        elif not pool.extractor or name in pool.given_by or tokens == cap or extract(pool.extractor, text) != answer:
            said["answer"] = answer or ""
        if not np.isnan(tokens) and answer:
            said["output_tokens"] = float(tokens)  # an estimated count need not be whole
        return name, path, cap, said

    assert outcomes.caps is not None
    # The replay has no cut-offs for an agent whose tokens this recording lacks.
    capped = np.array(pool.agents)[replay.start(tasks[:1], weight, cut_offs=cut_offs).may_cut[0]].tolist()
    conditions = {"cost_weight": weight, "cut_offs": capped}
    columns = (column[:most].tolist() for column in (tasks, outcomes.rows, outcomes.caps, outcomes.returned))
    for task, paths, caps, returned in zip(*columns, strict=True):
        made = [(path, *call) for path, rows in enumerate(paths) for call in zip(rows, caps[path], strict=True)]
        replies = [reply(path, row, cap or None) for path, row, cap in made if row >= 0]
        answer = steps.item(returned, "answer") if returned >= 0 else None
        yield _case(replay.recorded.questions(np.array([task]))[0], conditions, replies, answer)


def _case(question: str, conditions: dict[str, Any], replies: Sequence[Any], answer: str | None) -> Case:
    return {"question": Question.of(question).stored(), "conditions": conditions, "replies": replies, "answer": answer}
