"""An episode told call by call, for a reader: what was decided, who replied, and with what."""

from dataclasses import dataclass

import numpy as np

from puppeteer.recording.replay import Recorded
from puppeteer.rollout.play import Outcomes
from puppeteer.router.workflows.pipeline.episode import PipelineEpisode


@dataclass(frozen=True)
class Turn:
    agent: str
    text: str
    answer: str | None
    cost: float  # in the prices' unit
    score: float | None = None  # a pipeline's calls have none of their own
    path: int = 0
    role: str = ""
    decided: tuple[str, ...] = ()  # what a pipeline's router chose since the call before


@dataclass(frozen=True)
class Account:
    turns: tuple[Turn, ...]
    returned: Turn | None
    decided: tuple[str, ...] = ()  # after the last call
    audit: str = ""
    missed: Turn | None = None  # the best recorded reply, if it scores more than the one returned


def pipeline_account(episode: PipelineEpisode) -> Account:
    def decided(before: int) -> tuple[str, ...]:
        return tuple(action for _, action, steps in episode.choices if steps == before)

    turns = tuple(
        Turn(step.agent, step.text, step.answer, step.cost, role=call.role, decided=decided(number))
        for number, (call, step) in enumerate(zip(episode.calls, episode.steps, strict=True))
    )
    end = episode.answered_by
    return Account(turns, Turn(end.agent, end.text, end.answer, 0) if end else None, decided(len(turns)), episode.audit)


def recorded_account(recorded: Recorded, agents: tuple[str, ...], outcomes: Outcomes, at: int, task: int) -> Account:
    """Of the pool's episode `at`, which was played on `task`."""

    def turn(row: int, path: int = 0) -> Turn:
        step = recorded.steps.row(int(row), named=True)
        return Turn(agents[step["agent"]], step["text"] or "", step["answer"], step["cost"], step["score"], path)

    turns = tuple(turn(row, path) for path, rows in enumerate(outcomes.rows[at]) for row in rows if row >= 0)
    own = (recorded.steps["task"] == task).arg_true().to_numpy()
    best = turn(own[np.argmax(recorded.steps["score"].gather(own).to_numpy())])
    better = best.answer is not None and (best.score or 0) > outcomes.score[at]
    returned = outcomes.returned[at]
    return Account(turns, turn(returned) if returned >= 0 else None, missed=best if better else None)
