"""ReplayState as the trained policy plays them, which an export must then repeat."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from puppeteer.rollout.play import Outcomes
from puppeteer.rollout.replay import Replay
from puppeteer.router import Router
from puppeteer.router.answers.extraction import extract
from puppeteer.router.policy.network import Observation

# `question`, the `conditions` of `start`, the `answer`, and `replies`: each an agent, a path, and the arguments of
# `observe`, or None for a failure.
Case = dict[str, Any]

MADE_UP = 500  # episodes
VECTORS = 32  # decisions, at least
_WORDS = "sum prime train apples list function why how many which cell law cost 3 12 250 step so then".split()  # noqa: SIM905


def made_up(router: Router) -> tuple[list[Case], list[Observation]]:
    """ReplayState on random words, under varied conditions and with failures; and what the policy saw in the first."""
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
        }
        conditions["cost_weight"] = min(conditions["cost_weight"], router.weight_range[1])
        episode, replies = router.start(words(), **conditions), []
        while calls := episode.next_calls():
            answer = str(rng.choice(["1", "2", "3", ""], p=[0.5, 0.25, 0.15, 0.1]))
            schema = calls[0].schema if rng.random() > 0.1 else None  # a pipeline's gate must see bad replies too
            reply = json.dumps(_fitting(schema, rng)) if schema else f"{words()} {answer}"
            said: Any = {"reply": reply, "answer": answer} if rng.random() > 0.05 else None
            replies.append((calls[0].agent, calls[0].path, said))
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
    replay: Replay, tasks: np.ndarray, weight: float, outcomes: Outcomes, most: int | None = None
) -> Iterator[Case]:
    """The first `most` episodes of an evaluation, with the recorded replies."""
    pool, steps = replay.pool, replay.recorded.steps

    def reply(path: int, row: int) -> tuple[str, int, dict[str, Any]]:
        agent, text, cost, answer = (steps.item(row, column) for column in ("agent", "text", "cost", "answer"))
        name, said = pool.agents[agent], {"reply": text, "cost": cost}
        # The export reads the answer itself, unless its caller would have to give it, as for a cut-off reply.
        if not pool.extractor or name in pool.given_by or extract(pool.extractor, text) != answer:
            said["answer"] = answer or ""
        return name, path, said

    columns = (column[:most].tolist() for column in (tasks, outcomes.rows, outcomes.returned))
    for task, paths, returned in zip(*columns, strict=True):
        replies = [reply(path, row) for path, rows in enumerate(paths) for row in rows if row >= 0]
        answer = steps.item(returned, "answer") if returned >= 0 else None
        yield _case(replay.recorded.tasks.item(task, "question"), {"cost_weight": weight}, replies, answer)


def _case(question: str, conditions: dict[str, Any], replies: Sequence[Any], answer: str | None) -> Case:
    return {"question": question, "conditions": conditions, "replies": replies, "answer": answer}
