"""An episode told call by call, for a reader: what was decided, who replied, and with what."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from puppeteer.estimators.cut_offs import capped_cost
from puppeteer.recording.replay import Recorded
from puppeteer.rollout.play import Outcomes
from puppeteer.router import Call
from puppeteer.router.answers.passages import without_thoughts
from puppeteer.router.workflows.pipeline.episode import PipelineEpisode
from puppeteer.router.workflows.pipeline.gate import Invalid, admit


@dataclass(frozen=True)
class ChoiceMade:
    """A choice of a pipeline's router."""

    kind: str
    action: str
    rule: str  # what the fixed rules would have done


@dataclass(frozen=True)
class Turn:
    agent: str
    text: str
    answer: str | None
    cost: float  # in the prices' unit
    score: float | None = None  # a pipeline's calls have none of their own
    path: int = 0
    role: str = ""
    decided: tuple[ChoiceMade, ...] = ()  # since the call before
    refused: str = ""  # why a pipeline's gate refused the reply, if it did
    cap: int = 0  # the call's cut-off in tokens, if it had one
    cut_off: bool = False  # whether the reply ran into it. The text is then the whole reply, which was never seen
    checked: int | None = None  # for a checker, the place among the turns of the draft that it read
    verdict: float | None = None


@dataclass(frozen=True)
class Account:
    turns: tuple[Turn, ...]
    returned: Turn | None
    decided: tuple[ChoiceMade, ...] = ()  # after the last call
    audit: str = ""
    missed: Turn | None = None  # the best recorded reply, if it scores more than the one returned


def pipeline_account(episode: PipelineEpisode) -> Account:
    def decided(before: int) -> tuple[ChoiceMade, ...]:
        return tuple(
            ChoiceMade(one.kind, action, one.rule) for one, action, steps in episode.choices if steps == before
        )

    calls = episode.calls
    turns = tuple(
        Turn(
            step.agent,
            step.text,
            step.answer,
            step.cost,
            role=call.role,
            decided=decided(number),
            refused=_refusal(call, step.text, calls[number + 1 :]),
        )
        for number, (call, step) in enumerate(zip(calls, episode.steps, strict=True))
    )
    end = episode.answered_by
    return Account(turns, Turn(end.agent, end.text, end.answer, 0) if end else None, decided(len(turns)), episode.audit)


def _refusal(call: Call, reply: str, later: Sequence[Call]) -> str:
    """A reply that fits its schema may still break a workflow's own rule, and is then shown to its author again."""
    if not call.schema:
        return ""
    try:
        admit(reply, call.schema)
    except Invalid as fault:
        return str(fault)
    said, again = without_thoughts(reply).strip(), (one for one in later if one.role == call.role)
    echoes = (text for one in again if one.agent == call.agent for who, text in one.prompt if who == "assistant")
    return "it broke a rule of the workflow, and was asked for again" if any(map(said.startswith, echoes)) else ""


def recorded_account(recorded: Recorded, agents: tuple[str, ...], outcomes: Outcomes, at: int, task: int) -> Account:
    """Of the pool's episode `at`, which was played on `task`."""
    rows = outcomes.rows[at]
    caps = np.zeros_like(rows) if outcomes.caps is None else outcomes.caps[at]
    made = [(int(rows[place]), place[0], int(caps[place])) for place in np.ndindex(rows.shape) if rows[place] >= 0]
    number = {(row, path): index for index, (row, path, _) in enumerate(made)}

    def turn(row: int, path: int = 0, cap: int = 0) -> Turn:
        step = recorded.steps.row(int(row), named=True)
        whole = Turn(agents[step["agent"]], step["text"] or "", step["answer"], step["cost"], step["score"], path)
        if step["agent"] in recorded.checkers:
            return replace(whole, score=None, checked=number.get((step["read"][-1], path)), verdict=step["verdict"])
        if not cap or step["output_price"] is None or step["output_tokens"] <= cap:
            return replace(whole, cap=cap)
        cost = float(capped_cost(step["cost"], step["output_tokens"], step["output_price"], cap))
        return replace(whole, cost=cost, cap=cap, cut_off=True)

    turns = tuple(turn(*call) for call in made)
    own = (recorded.steps["task"] == task).arg_true().to_numpy()
    best = turn(own[np.argmax(recorded.steps["score"].gather(own).to_numpy())])
    better = best.answer is not None and (best.score or 0) > outcomes.score[at]
    returned = outcomes.returned[at]
    return Account(turns, turn(returned) if returned >= 0 else None, missed=best if better else None)
