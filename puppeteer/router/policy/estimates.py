"""What a router expects from text: how each agent will do on a question, and whether a reply is right.

Each estimate is a linear model per agent, over the text's shape and a few scores of its words. The policy sees only
these few numbers: given the words themselves, it would learn the training tasks by heart.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from .arrays import like, namespace, stacked, where
from .call_shapes import call_shape
from .text import Words, question_shape, read_replies, read_words

if TYPE_CHECKING:
    from ..workflows.pool.pool import Pool
    from .heads import Heads

MAX_LOGIT = 6.0


@dataclass(frozen=True)
class Estimates:
    """Logits are of the chance of being right, and costs are in cost units. A linear model's last entry is its bias."""

    skill: np.ndarray  # [agents]: the logit over all training tasks
    mean_cost: np.ndarray  # [agents]
    question_words: np.ndarray  # [buckets, 3 + agents]: rarity; then weights for ease, for cost, and for each agent
    question_range: np.ndarray  # [2, inputs]: inputs are clipped to what training saw
    success: np.ndarray  # [agents, inputs + 1]
    cost: np.ndarray  # [agents, inputs + 1]: the log of the cost over its mean
    reply_words: np.ndarray  # [buckets, 3]: rarity; then weights for the topic and for the manner
    reply_range: np.ndarray
    right: np.ndarray  # [agents, inputs + 1]
    belief: np.ndarray  # [answer features]; see belief.py
    heads: "Heads | None" = None  # of a transformer policy; they correct what the methods below give
    # A router has these only if its pool has a use for them.
    cut_offs: np.ndarray | None = None  # [2, cut-offs, inputs]: the share of right answers kept, and of the cost
    tokens: np.ndarray | None = None  # [agents, inputs + 1]: a correction from a reply's tokens, and their usual log
    verdicts: Any = None  # [3, checkers]: the weight of an approval, that of an objection, and the checkers' overlap
    reads_calls: np.ndarray | None = None  # an empty array, which says that a reply's shape has `call_shape` too

    @property
    def longest_question(self) -> float:
        """The characters of the longest in training."""
        return float(np.expm1(self.question_range[1, 0]))

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: array for name, array in vars(self).items() if isinstance(array, np.ndarray)}

    def of_questions(self, questions: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Each agent's logit and expected cost: [questions, agents] both."""
        words = read_words(questions)
        return self.from_question_inputs(
            question_inputs(question_shape(questions, words), _scores(words, self.question_words))
        )

    def from_question_inputs(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        inputs = inputs.clip(*self.question_range)
        prior = linear(inputs, self.success).clip(-MAX_LOGIT, MAX_LOGIT)
        return prior, self.mean_cost * np.exp(linear(inputs, self.cost))

    def of_replies(
        self,
        replies: Sequence[str],
        answers: Sequence[str],
        agents: np.ndarray,
        priors: np.ndarray,
        questions: Sequence[str],
        asked: np.ndarray,
    ) -> np.ndarray:
        """[replies]: the logit that each is right, given its agent's prior. `asked` indexes `questions`."""
        words, own, shape = self.read_replies(replies, answers, questions, asked)
        manner = words.per_text(self.reply_words[words.bucket, 2] * own)
        inputs = reply_inputs(shape, priors, _scores(words, self.reply_words[:, :2]), manner)
        return self.from_reply_inputs(inputs, agents)

    def read_replies(
        self, replies: Sequence[str], answers: Sequence[str], questions: Sequence[str], asked: np.ndarray
    ) -> tuple[Words, np.ndarray, np.ndarray]:
        words, own, shape = read_replies(replies, answers, questions, asked)
        if self.reads_calls is not None:
            shape = np.hstack([shape, call_shape([questions[index] for index in asked], replies, answers)])
        return words, own, shape

    def from_reply_inputs(self, inputs: np.ndarray, agents: np.ndarray) -> np.ndarray:
        return linear(inputs.clip(*self.reply_range), self.right[agents]).clip(-MAX_LOGIT, MAX_LOGIT)

    def of_options(self, pool: "Pool", prior: np.ndarray, cost: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From each agent's logit and cost to those of each way to call it: [questions, options] both."""
        if len(pool.options) == len(pool.agents):
            return prior, cost
        prior, cost = prior[:, pool.option_agent], cost[:, pool.option_agent]
        if self.cut_offs is not None and pool.cut_offs:
            agent, capped = pool.option_agent[pool.capped], pool.capped
            xp, whole, full_cost = namespace(prior), prior[:, agent], cost[:, agent]
            inputs = cut_off_inputs(
                whole - like(prior, self.skill[agent]), full_cost / like(cost, self.mean_cost[agent])
            )
            kept, paid = sigmoid(xp.einsum("qci,mci->mqc", inputs, like(prior, self.cut_offs)))
            chance = sigmoid(whole) * kept
            prior[:, capped] = xp.log(chance / (1 - chance) + 1e-9).clip(-MAX_LOGIT, MAX_LOGIT)
            cost[:, capped] = full_cost * paid
        return prior, cost

    def with_tokens(self, evidence: np.ndarray, agents: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        """[replies]: the logits of `of_replies`, corrected where it is known how many tokens a reply took."""
        if self.tokens is None:
            return evidence
        model = self.tokens[agents]
        change = (token_inputs(evidence, tokens, model[:, -1]) * like(evidence, model[:, :-1])).sum(1)
        return like(evidence, where(np.isnan(tokens), evidence, (evidence + change).clip(-MAX_LOGIT, MAX_LOGIT)))

    def support(self, verdicts: np.ndarray) -> Any:
        """From [..., checkers] to [...]: what its verdicts add to the logit of a draft. None without checkers."""
        if self.verdicts is None:
            return None
        return np.einsum("...kc,kc->...", verdict_inputs(verdicts, self.verdicts[2, 0]), self.verdicts[:2])


def cut_off_inputs(easier: np.ndarray, dearer: np.ndarray) -> np.ndarray:
    """A question's logit less the agent's skill, and its cost over the agent's mean, along a new last axis."""
    xp = namespace(easier)
    return xp.stack([easier, xp.log(dearer + 1e-3), xp.ones_like(easier)], -1)


def token_inputs(evidence: np.ndarray, tokens: np.ndarray, usual: np.ndarray | float) -> np.ndarray:
    return stacked(evidence, [evidence, (np.log1p(tokens) - usual).clip(-4, 4), np.ones(len(evidence))]).T


def verdict_inputs(verdicts: np.ndarray, overlap: float) -> np.ndarray:
    """[..., 2, checkers]: approvals and objections. Each counts for less as a draft gets more, since they overlap."""
    given = ~np.isnan(verdicts)
    share = given / (1 + overlap * np.maximum(given.sum(-1, dtype=np.float32, keepdims=True) - 1, 0))
    approval = share * np.fmax(verdicts + 1, 0) / 2
    return np.stack([approval, share - approval], -2)


def question_inputs(shape: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """[questions, agents, inputs]: what is common to all agents, then the agent's own word score."""
    common = np.column_stack([shape, scores[:, :2]])
    own = scores[:, 2:, None]
    return np.concatenate([np.repeat(common[:, None], own.shape[1], 1), own], 2, dtype=np.float32)


def reply_inputs(shape: np.ndarray, priors: np.ndarray, *scores: np.ndarray) -> np.ndarray:
    """[replies, inputs]. A long reply to an easy question is a sign of its own."""
    return np.column_stack([shape, priors, priors * shape[:, 1], *scores])


def linear(inputs: np.ndarray, model: np.ndarray) -> np.ndarray:
    return np.einsum("...i,...i->...", inputs.astype(np.float32), model[..., :-1]) + model[..., -1]


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return 1 / (1 + namespace(logits).exp(-logits))


def _scores(words: Words, table: np.ndarray) -> np.ndarray:
    weighted = table[words.bucket, 1:].T * words.unit_lengths(table[:, 0])
    return np.array([words.per_text(column) for column in weighted]).T
