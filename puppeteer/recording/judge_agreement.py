"""How well the judge of imported logs agrees with the user's own scores, on replies that both have scored."""

from dataclasses import dataclass

import numpy as np

from puppeteer.pool.environment import Environment
from puppeteer.recording.headroom import Share, share
from puppeteer.recording.logged_tasks import logged_tasks, read_logs
from puppeteer.recording.replay import replay
from puppeteer.recording.steps import StepSource
from puppeteer.recording.store import Store


@dataclass(frozen=True)
class JudgeAgreement:
    replies: int
    agrees: Share  # of the replies, those that both score at least 0.5, or both below it
    by_chance: float  # that share for a judge that approves as often, but at random
    own: float  # the mean scores
    judges: float


def judge_agreement(env: Environment) -> JudgeAgreement | None:
    """None if no reply has both scores. It makes no call."""
    if not (env.spec.outcomes and env.spec.outcomes.judge and env.recording_path.exists()):
        return None
    source = StepSource(env)
    with Store(env.recording_path) as store:
        audits = (audit for task in logged_tasks(env, read_logs(env), store.drawn()) for audit in source.audits(task))
        pairs = [(own, replay(scoring, lambda _, request: store.get(request))) for own, scoring in audits]
    scores = np.array([pair for pair in pairs if pair[1] is not None]).T  # [2, replies]
    if not scores.size:
        return None
    own, judges = scores >= 0.5
    by_chance = own.mean() * judges.mean() + (1 - own.mean()) * (1 - judges.mean())
    return JudgeAgreement(len(own), share((own == judges).mean(), len(own)), float(by_chance), *scores.mean(1).tolist())
