"""Fine-tuning: LoRA weights on a transformer, and the step that trains them together with its heads."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import torch

from puppeteer.estimators.encoders.loading import peft
from puppeteer.estimators.encoders.transformer import Transformer
from puppeteer.router.policy.heads import Heads, corrected, reply_inputs
from puppeteer.router.storage import Groups

_HEAD_RATE = 100  # a step may move a logit by about this many times the learning rate


@contextmanager
def with_lora(transformer: Transformer, seed: int) -> Iterator[None]:
    """Fresh weights, which change nothing until they are trained. Afterwards the transformer is as it was."""
    rank, pooled = transformer.settings.lora_rank, transformer.pooled
    config = peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear")
    # peft draws the weights on the CPU, so a seed gives the same ones on any device.
    with torch.random.fork_rng([]), warnings.catch_warnings(action="ignore"):
        torch.default_generator.manual_seed(seed)
        adapted = peft.get_peft_model(pooled.model, config).eval()
    transformer.frozen = False
    try:
        yield
    finally:
        pooled.model, transformer.frozen = adapted.unload(), True


@dataclass(frozen=True)
class Texts:
    """Some questions and replies to them, with the logits that the heads correct."""

    questions: Sequence[str]
    prior: np.ndarray  # [questions, agents]
    replies: Sequence[str]
    asked: np.ndarray  # [replies]: indexes `questions`
    evidence: np.ndarray  # [replies]


class FineTuner:
    """Call `read`, work out a loss from what it returns, and give that to `step`.

    The texts are read twice: all at once for the loss, and then in batches for the gradient. Memory so depends on
    the batch alone, though a loss may tie any number of texts together.
    """

    def __init__(self, transformer: Transformer, heads: Heads, sample: Texts) -> None:
        self.transformer, self._start, rate = transformer, heads, transformer.settings.lora_rate
        self._lora = {name: weight for name, weight in transformer.pooled.named_parameters() if weight.requires_grad}
        # The heads learn on centred and scaled inputs, as some models give all texts nearly the same vector.
        self._scales, self._moves = {}, {}
        for name, inputs in zip(("question", "reply"), self._inputs(sample), strict=True):
            inputs = inputs.detach()
            mean = inputs.sum(0) / max(len(inputs), 1)
            self._scales[f"{name} mean"] = mean
            self._scales[f"{name} spread"] = (inputs - mean).norm() / max(len(inputs), 1) ** 0.5 + 1e-2
            self._moves[name] = torch.zeros(getattr(heads, name)[1:].shape, requires_grad=True)
        self._rates = rate, rate * _HEAD_RATE / transformer.width**0.5
        groups = [{"params": list(weights.values())} for weights in (self._lora, self._moves)]
        self._optimizer = torch.optim.Adam(groups)

    def heads(self) -> Heads:
        question, reply = (self._head(name).detach().numpy() for name in self._moves)
        return replace(self._start, question=question, reply=reply)

    def read(self, texts: Texts) -> tuple[torch.Tensor, torch.Tensor]:
        """The corrected prior and evidence, on the CPU."""
        parts = zip(self._moves, self._inputs(texts), (texts.prior, texts.evidence), strict=True)
        prior, evidence = (corrected(self._head(name), inputs, torch.tensor(logits)) for name, inputs, logits in parts)
        return prior, evidence

    def step(self, loss: torch.Tensor, pace: float) -> None:
        transformer = self.transformer
        self._optimizer.zero_grad()
        loss.backward()
        assert self._vectors.grad is not None
        used = np.flatnonzero(self._vectors.grad.any(1).numpy())
        slopes = self._vectors.grad.numpy()[used]
        transformer.backward([self._texts[index] for index in used], slopes)
        torch.nn.utils.clip_grad_norm_(self._lora.values(), 1.0)
        for group, rate in zip(self._optimizer.param_groups, self._rates, strict=True):
            group["lr"] = pace * rate
        self._optimizer.step()

    def snapshot(self, moments: bool = True) -> Groups:
        weights = self._lora | self._moves
        groups = {"fine-tuned": weights | self._scales}
        for name, weight in weights.items():
            for key, moment in self._optimizer.state.get(weight, {}).items() if moments else ():
                groups.setdefault(f"fine-tuned {key}", {})[name] = moment
        return {group: {name: t.detach().cpu().numpy().copy() for name, t in groups[group].items()} for group in groups}

    @torch.no_grad()
    def restore(self, snapshot: Groups) -> None:
        for name, tensor in (self._lora | self._moves | self._scales).items():
            tensor.copy_(torch.tensor(snapshot["fine-tuned"][name]))
            for key in ("step", "exp_avg", "exp_avg_sq") if name in snapshot.get("fine-tuned step", ()) else ():
                device = "cpu" if key == "step" else tensor.device  # where Adam keeps its count
                self._optimizer.state[tensor][key] = torch.tensor(snapshot[f"fine-tuned {key}"][name], device=device)

    def _inputs(self, texts: Texts) -> tuple[torch.Tensor, torch.Tensor]:
        replies = self._start.texts([texts.questions[index] for index in texts.asked], texts.replies)
        places: dict[str, int] = {}
        place = torch.tensor([places.setdefault(text, len(places)) for text in (*texts.questions, *replies)])
        self._texts = list(places)
        self._vectors = torch.from_numpy(self.transformer.vectors(self._texts)).requires_grad_()
        # Unlike indexing, index_select adds up its gradient in a fixed order.
        questions, read = self._vectors.index_select(0, place).split([len(texts.questions), len(replies)])
        return questions, reply_inputs(read, questions.index_select(0, torch.tensor(texts.asked)), torch.hstack)

    def _head(self, name: str) -> torch.Tensor:
        move = self._moves[name]
        slopes = move[:-1] / self._scales[f"{name} spread"]
        bias = move[-1] - self._scales[f"{name} mean"] @ slopes
        return torch.tensor(getattr(self._start, name)) + torch.cat([slopes, 0 * bias[None], bias[None]])
