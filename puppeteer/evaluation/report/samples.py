"""The episodes that the report shows. Their number and their text are bounded, and so the size of the page is."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import islice, zip_longest
from typing import Any

import numpy as np

from puppeteer.evaluation.accounts import Account, Turn
from puppeteer.evaluation.text import excerpt
from puppeteer.evaluation.trial import LEARNED, Testbed, Trial, agents_of

SAMPLES = 20
_CANDIDATES = 500  # of the failures, and of the others
_TURNS = 100  # of an episode
# In characters. An episode's replies share theirs.
_QUESTION, _GOLD, _REPLY, _REPLIES, _AUDIT = 3000, 1000, 4000, 20_000, 12_000


@dataclass(frozen=True)
class Sample:
    task_id: str
    question: str
    gold: str  # the expected answer, if it is known
    score: float
    cost: float  # in the prices' unit
    failed: bool
    account: Account
    calls: int  # with those that the account leaves out
    rival: tuple[float, float]  # the best baseline's score and cost on this task


def samples_of(trial: Trial, source: Testbed, results: dict[str, Any], gold: Mapping[str, str]) -> list[Sample]:
    """At the recommended weight: failures and successes in turn, as many of each as there is room for."""
    weight, unit, agent_of = trial.choice.weight, source.pool.cost_unit, agents_of(source)
    own, rival = trial.at(LEARNED, weight), trial.at(results["verdict"]["against"], weight)
    scores = own.score[: source.watched if trial.folds is None else None]
    failed = (scores < own.score.mean() - 1e-9) | (scores == 0)  # where scores are 0 or 1, the wrong answers

    def varied(among: np.ndarray) -> list[int]:
        """In random order, but with an episode of each route before a second of any."""
        met: Counter[bytes] = Counter()
        repeats: dict[int, int] = {}
        for at in np.random.default_rng(0).permutation(np.flatnonzero(among))[:_CANDIDATES].tolist():
            route = agent_of[own.rows[at]].tobytes()
            repeats[at] = met[route]
            met[route] += 1
        return sorted(repeats, key=lambda at: repeats[at])

    def sample(at: int) -> Sample:
        task = int(trial.tasks[at])
        account = source.account(weight, own, at, task) or Account((), None)
        asked = source.recorded.tasks.row(task, named=True)
        return Sample(
            asked["task_id"],
            excerpt(asked["question"], _QUESTION),
            excerpt(gold.get(asked["task_id"], ""), _GOLD),
            own.score[at],
            own.cost[at] * unit,
            bool(failed[at]),
            _shortened(account),
            len(account.turns),
            (rival.score[at], rival.cost[at] * unit),
        )

    in_turn = (at for pair in zip_longest(varied(~failed), varied(failed)) for at in pair if at is not None)
    return list(map(sample, islice(in_turn, SAMPLES)))


def _shortened(account: Account) -> Account:
    turns = account.turns[:_TURNS]

    def short(turn: Turn, room: int = _REPLY) -> Turn:
        return replace(turn, text=excerpt(turn.text, room))

    return replace(
        account,
        turns=tuple(short(turn, min(_REPLY, _REPLIES // len(turns))) for turn in turns),
        returned=account.returned and short(account.returned),
        audit=excerpt(account.audit, _AUDIT),
    )
