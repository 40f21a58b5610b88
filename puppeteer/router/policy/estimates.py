"""What a router expects from text: how each agent will do on a question, and whether a reply is right.

Each estimate is a linear model per agent, over the text's shape and a few scores of its words. The policy sees only
these few numbers: given the words themselves, it would learn the training tasks by heart.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from .text import Words, question_shape, read_replies, read_words

if TYPE_CHECKING:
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
        words, own, shape = read_replies(replies, answers, questions, asked)
        manner = words.per_text(self.reply_words[words.bucket, 2] * own)
        inputs = reply_inputs(shape, priors, _scores(words, self.reply_words[:, :2]), manner)
        return self.from_reply_inputs(inputs, agents)

    def from_reply_inputs(self, inputs: np.ndarray, agents: np.ndarray) -> np.ndarray:
        return linear(inputs.clip(*self.reply_range), self.right[agents]).clip(-MAX_LOGIT, MAX_LOGIT)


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
    return 1 / (1 + np.exp(-logits))


def _scores(words: Words, table: np.ndarray) -> np.ndarray:
    weighted = table[words.bucket, 1:].T * words.unit_lengths(table[:, 0])
    return np.array([words.per_text(column) for column in weighted]).T
