"""What the policy observes of a pipeline's decision: counts, scores, costs and estimates, and never any text.

Stored routers hold weights for these, so a change here is a change of the router format.
"""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ...errors import PuppeteerError
from ...policy.estimates import Estimates
from ...policy.network import Layout, Observation

if TYPE_CHECKING:
    from .context import Choice, Context
    from .definition import Pipeline

_OVERALL = ("log weight", "weight", "spent", "tight budget", "tokens used", "question length", "invalid replies")
_FROM_TEXT = ("question ease", "question expense")
# The leader is the rules' action. An untrained network leans towards it, so training starts from the rules.
_ROW = ("leader", "call", "rank", "cost", "log cost", "charge")


class QuestionReading(NamedTuple):
    """What the estimates make of a question."""

    by_words: np.ndarray  # [1]: the logit that the rules answer it rightly, from its words alone
    facts: dict[str, float]  # how much easier and dearer it looks than the mean training task


def read_question(estimates: Estimates | None, question: str) -> QuestionReading:
    if estimates is None:
        return QuestionReading(np.zeros(1), {})
    by_words, cost = estimates.of_questions([question])
    prior = estimates.heads.of_questions([question], by_words) if estimates.heads else by_words
    values = prior[0, 0] - estimates.skill[0], np.log((cost[0, 0] + 1e-6) / (estimates.mean_cost[0] + 1e-6))
    return QuestionReading(by_words[0], dict(zip(_FROM_TEXT, map(float, values), strict=True)))


def layout(pipeline: "type[Pipeline]", agents: tuple[str, ...], prompts: tuple[str, ...], reads_text: bool) -> Layout:
    decisions = (f"deciding {name}" for name in dict.fromkeys((*pipeline.DECISIONS, *prompts)))
    context = (*_OVERALL, *decisions, *pipeline.FACTS, *(_FROM_TEXT if reads_text else ()))
    return Layout(context, _ROW, (*(f"call {name}" for name in agents), "skip", *pipeline.ACTIONS))


def observe(context: "Context", weight: float, choice: "Choice") -> Observation:
    """A batch of one."""
    workflow, unit = context.workflow, context.workflow.cost_unit
    place, column = workflow.positions
    values = [0.0] * len(place)
    values[: len(_OVERALL)] = (
        math.log(weight + 1e-6) * 0.8 + 2.4,
        min(4 * weight, 8),
        math.log1p(2 * max(context.spent, 0) / unit),
        1 / (1 + 2 * max(context.budget - context.spent, 0) / unit),
        min(context.tokens / workflow.settings["max_tokens"], 2),
        math.log1p(len(context.question)) - 4.5,
        math.log1p(context.invalid),
    )
    rows, mask = np.zeros((1, len(_ROW), len(column)), np.float32), np.zeros((1, len(column)), bool)
    try:
        values[place[f"deciding {choice.kind}"]] = 2
        for facts in (workflow.read_question(context.question).facts, context.facts, choice.facts):
            for name, value in facts.items():
                values[place[name]] = value
        for action, (cost, rank) in choice.options.items():
            mask[0, column[action]] = True
            if rank:
                share = min(cost / unit, 2)
                charge = min(16 * weight * share, 8)
                rows[0, 1:, column[action]] = 1, 2 * rank - 1, 4 * share, math.log1p(100 * share) / 2, charge
    except KeyError as missing:
        name = missing.args[0].removeprefix("deciding ")
        raise PuppeteerError(f'{workflow.kind} uses "{name}"; list it in its DECISIONS, ACTIONS or FACTS') from None
    rows[0, 0, column[choice.rule]] = 1
    return Observation(np.array([values], np.float32), rows, mask)


def rules_action(observation: Observation) -> np.ndarray:
    """[decisions]: the action of the fixed policy."""
    return observation.rows[:, 0].argmax(1)
