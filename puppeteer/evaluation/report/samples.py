"""The episodes that the report shows. Their number and their text are bounded, and so the size of the page is."""

from collections import Counter
from collections.abc import Iterator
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
_QUESTION, _REPLY, _REPLIES, _AUDIT = 3000, 4000, 20_000, 12_000

Key = tuple[float, int]  # the weight, and the place in the trial's tasks


@dataclass(frozen=True)
class Sample:
    task_id: str
    question: str
    weight: float
    score: float
    cost: float  # in the prices' unit
    failed: bool
    account: Account
    calls: int  # with those that the account leaves out
    rival: tuple[float, float]  # the best baseline's score and cost on this task


def samples_of(trial: Trial, source: Testbed, results: dict[str, Any]) -> list[Sample]:
    """Failures and successes in turn, as many of each as there is room for, and each on a task of its own."""
    weights, pool = results["cost_weights"], source.pool
    scores = np.array([trial.at(LEARNED, weight).score[: source.watched] for weight in weights])
    # Where scores are 0 or 1, these are the wrong answers.
    failed = (scores < results["policies"][LEARNED]["quality"]["value"] - 1e-9) | (scores == 0)
    agent_of, shown = agents_of(source), set()

    def varied(among: np.ndarray) -> Iterator[Key]:
        """In random order, but with an episode of each route before a second of any."""
        drawn = np.random.default_rng(0).permutation(np.argwhere(among))[:_CANDIDATES].tolist()
        met: Counter[bytes] = Counter()
        repeats: dict[Key, int] = {}
        for index, at in drawn:
            route = agent_of[trial.at(LEARNED, weights[index]).rows[at]].tobytes()
            repeats[weights[index], at] = met[route]
            met[route] += 1
        for weight, at in sorted(repeats, key=lambda key: repeats[key]):
            if at not in shown:
                shown.add(at)
                yield weight, at

    def sample(weight: float, at: int) -> Sample:
        own, rival, task = trial.at(LEARNED, weight), trial.at(results["verdict"]["against"], weight), trial.tasks[at]
        account = source.account(weight, own, at, int(task)) or Account((), None)
        asked = source.recorded.tasks.row(int(task), named=True)
        return Sample(
            asked["task_id"],
            excerpt(asked["question"], _QUESTION),
            weight,
            own.score[at],
            own.cost[at] * pool.cost_unit,
            bool(failed[weights.index(weight), at]),
            _shortened(account),
            len(account.turns),
            (rival.score[at], rival.cost[at] * pool.cost_unit),
        )

    in_turn = (key for pair in zip_longest(varied(~failed), varied(failed)) for key in pair if key)
    return [sample(*key) for key in islice(in_turn, SAMPLES)]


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
