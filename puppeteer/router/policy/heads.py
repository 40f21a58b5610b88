"""What a transformer adds to a router's estimates: linear heads on its vectors correct the logits that words give."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .estimates import MAX_LOGIT

# From texts to [texts, width]: an `Encoder` in use, and the same model under torch in training.
Vectors = Callable[[Sequence[str]], np.ndarray]


@dataclass(frozen=True)
class Heads:
    """A head has a row for each of its inputs, one for the logit that it corrects, and a bias.

    One that cross-validation found useless is zero, and then its texts are not read.
    """

    encoder: Vectors
    joint: bool  # whether a reply is read after its question
    question: np.ndarray  # [width + 2, agents]
    reply: np.ndarray  # [2 × width + 2]; see reply_inputs

    def of_questions(self, questions: Sequence[str], logits: np.ndarray) -> np.ndarray:
        """[questions, agents]: each agent's logit of being right."""
        if not self.question.any():
            return logits
        return bounded(corrected(self.question, self.encoder(questions), logits))

    def of_replies(self, questions: Sequence[str], replies: Sequence[str], logits: np.ndarray) -> np.ndarray:
        """[replies]: the logit that each is right. Each has its own entry in `questions`."""
        if not self.reply.any():
            return logits
        vectors = self.encoder(self.texts(questions, replies)), self.encoder(questions)
        return bounded(corrected(self.reply, reply_inputs(*vectors), logits))

    def texts(self, questions: Sequence[str], replies: Sequence[str]) -> Sequence[str]:
        """What the encoder reads for each reply."""
        return list(map("{}\n\n{}".format, questions, replies)) if self.joint else replies


def reply_inputs(reply: Any, question: Any, join: Callable[..., Any] = np.hstack) -> Any:
    """The product tells how a reply suits its question. Like `corrected`, it serves numpy arrays and torch tensors."""
    return join([reply, reply * question])


def corrected(head: Any, inputs: Any, logits: Any) -> Any:
    return logits + inputs @ head[:-2] + logits * head[-2] + head[-1]


def bounded(logits: np.ndarray) -> np.ndarray:
    return logits.clip(-MAX_LOGIT, MAX_LOGIT).astype(np.float32)
