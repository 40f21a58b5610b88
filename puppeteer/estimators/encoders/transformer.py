"""A transformer on its device, reading many texts in batches of similar length."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from puppeteer.estimators.encoders.cache import cache_folder, encoded_once
from puppeteer.estimators.encoders.devices import chosen_device, free_bytes, has_bf16, memory_for, on_threads
from puppeteer.estimators.encoders.loading import identity, load
from puppeteer.estimators.encoders.settings import EncoderSettings
from puppeteer.router.errors import PuppeteerError
from puppeteer.router.policy.encoder import Tokenizer

FORMAT_VERSION = 1  # of what is cached: raise it when a text's vector changes

_CPU_TOKENS, _MOST_TOKENS = 2048, 65536  # in a batch: a CPU's caches hold the first, and the second fills any card
_BYTES = 128  # of activations, for a token, a layer and a unit of the model's width; on the safe side
_BATCHES = 16  # of full-length texts, between two transfers from the device
_FILL = 0.8  # no text in a batch is shorter than this share of the longest
_GPU_PADDING = 2048  # but on a GPU, this many tokens of padding cost less than launching one more batch
# Not cuDNN's, which builds a plan for each new shape: here nearly every batch has its own.
_ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class Pooled(torch.nn.Module):
    """A text's vector: the last hidden state of a causal model, or else the mean of them all, at length 1."""

    def __init__(self, model: Any, causal: bool) -> None:
        super().__init__()
        self.model, self.causal = model, causal

    def forward(self, tokens: torch.Tensor, lengths: torch.Tensor | None = None) -> torch.Tensor:
        """`lengths` is given only if some texts are padded, on the right."""
        real = None if lengths is None else torch.arange(tokens.shape[1], device=tokens.device) < lengths[:, None]
        # A causal model never looks at what follows, and without a mask it can use the fastest attention kernels.
        mask = None if self.causal or real is None else real.long()
        states = self.model(input_ids=tokens, attention_mask=mask).last_hidden_state
        if not self.causal:
            vectors = (states if real is None else states * real[:, :, None]).float().sum(1)
        elif lengths is None:
            vectors = states[:, -1]
        else:
            vectors = states[torch.arange(len(tokens), device=tokens.device), lengths - 1]
        return torch.nn.functional.normalize(vectors.float(), dim=1)


class Transformer:
    """Its weights stay in fp32, and bf16 is by autocast, so one copy serves training, fine-tuning and evaluation."""

    def __init__(self, settings: EncoderSettings, device: str = "auto") -> None:
        self.settings, self.device = settings, torch.device(chosen_device(device, encoder=True))
        # Training holds the network to one thread, which is no way to run a transformer.
        self._threads = torch.get_num_threads()
        with memory_for(f"loading {settings.encoder}", "choose a smaller policy.encoder, or another device"):
            model, definition = load(settings.encoder)
            self.tokenizer = Tokenizer(definition, settings.max_tokens)
            self.identity = identity(model, FORMAT_VERSION, definition, settings.max_tokens)
            self.width, causal = self._probe(model)
            self.pooled = Pooled(model, causal).eval().to(self.device)
        self._free = free_bytes(self.device)
        if self.device.type == "cuda":
            torch.set_float32_matmul_precision(
                "highest"
            )  # some containers default to TF32, which no router would match
        self.bf16 = has_bf16(self.device) if settings.precision == "auto" else settings.precision == "bf16"
        self.frozen = True  # false while it has LoRA weights
        self._compiled = torch.compile(self.pooled, dynamic=True) if settings.compile else self.pooled

    def vectors(self, texts: Sequence[str], exact: bool = False) -> np.ndarray:
        """[texts, width], through the cache while it is frozen. `exact` is in fp32."""
        name = f"vectors-{'bf16' if self.bf16 and not exact else 'fp32'}.sqlite"
        path = cache_folder(self.identity) / name if self.frozen else None
        return encoded_once(partial(self.encode, exact=exact), self.width, texts, path)

    def encode(self, texts: Sequence[str], exact: bool = False) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Indices of some of the texts with their vectors, until all are done."""
        size = max(_BATCHES * self.batch_tokens() // self.settings.max_tokens, 1)
        order = np.argsort([-len(text) for text in texts], stable=True)  # the longest first, to fail early
        chunks = [order[start : start + size] for start in range(0, len(order), size)]
        with ThreadPoolExecutor(1) as thread:

            def tokenised(number: int) -> Any:
                return thread.submit(self.tokenizer, [texts[i] for chunk in chunks[number:][:1] for i in chunk])

            ahead = tokenised(0)
            for number, chunk in enumerate(chunks):
                tokens, ahead = ahead.result(), tokenised(number + 1)
                with torch.no_grad(), self._working():
                    done = list(self.batches(tokens, exact))
                    vectors = torch.cat([part for _, part in done]).cpu().numpy()
                if not np.isfinite(vectors).all():
                    raise PuppeteerError(
                        f"{self.settings.encoder} gave a vector that is not finite; "
                        "try policy.precision=fp32, or a lower policy.lora_rate"
                    )
                yield chunk[np.concatenate([at for at, _ in done])], vectors

    def backward(self, texts: Sequence[str], slopes: np.ndarray) -> None:
        """Add to the LoRA weights' gradient, given a loss's `slopes` [texts, width] by the texts' vectors."""
        with torch.enable_grad(), self._working():
            for at, vectors in self.batches(self.tokenizer(texts)):
                vectors.backward(self.tensor(slopes[at]))

    def tensor(self, array: np.ndarray) -> torch.Tensor:
        """On the device, without waiting for what it is working on."""
        tensor = torch.from_numpy(np.ascontiguousarray(array))
        return (tensor.pin_memory() if self.device.type == "cuda" else tensor).to(self.device, non_blocking=True)

    def batch_tokens(self) -> int:
        if self.settings.batch_tokens or self._free is None:
            return self.settings.batch_tokens or _CPU_TOKENS
        room, layers = 0.7 * self._free, 2
        if not self.frozen and torch.is_grad_enabled():
            # A backward pass keeps every layer's activations, and the bf16 copies that autocast makes of the weights.
            room -= self.bf16 * sum(weight.nbytes for weight in self.pooled.parameters()) / 2
            layers = getattr(self.pooled.model.config, "num_hidden_layers", 32)
        return int(np.clip(room / (_BYTES * self.width * layers), self.settings.max_tokens, _MOST_TOKENS))

    def batches(self, tokens: Sequence[list[int]], exact: bool = False) -> Iterator[tuple[np.ndarray, torch.Tensor]]:
        """Indices of tokenised texts, with their vectors on the device."""
        lengths, most = np.array(list(map(len, tokens))), self.batch_tokens()
        run, left = self._compiled if self.frozen and not exact else self.pooled, np.argsort(-lengths, stable=True)
        spare = 0 if self._free is None else _GPU_PADDING
        while len(left):
            longest = lengths[left[0]]
            at = left[: max(most // longest, 1)]
            at = at[(lengths[at] >= _FILL * longest) | (np.cumsum(longest - lengths[at]) <= spare)]
            padded = np.zeros((len(at), longest), np.int64)
            for row, index in zip(padded, at, strict=True):
                row[: lengths[index]] = tokens[index]
            precision = torch.autocast(self.device.type, torch.bfloat16) if self.bf16 and not exact else nullcontext()
            with precision, sdpa_kernel(_ATTENTION):
                vectors = run(self.tensor(padded), None if lengths[at[-1]] == longest else self.tensor(lengths[at]))
            yield at, vectors
            left = left[len(at) :]

    @contextmanager
    def _working(self) -> Iterator[None]:
        most = self.batch_tokens()
        fix = f"policy.batch_tokens={most // 2}" if most > self.settings.max_tokens else "a lower policy.max_tokens"
        with on_threads(self._threads), memory_for(f"encoding {most} tokens at once", f"run again with {fix}"):
            yield

    @torch.no_grad()
    def _probe(self, model: Any) -> tuple[int, bool]:
        """The width, and whether the model is causal. On the CPU, where an index past its limits is a plain error."""
        settings, tokens = self.settings, torch.tensor([[5, 6, 7, 8], [5, 6, 9, 10]])
        try:
            states = model(input_ids=tokens).last_hidden_state
        except (ValueError, TypeError, AttributeError, IndexError, RuntimeError) as error:
            raise PuppeteerError(f"policy.encoder={settings.encoder} cannot read plain text: {error}") from error
        # Some models keep their first positions for padding.
        limit = getattr(model.config, "max_position_embeddings", None) or np.inf
        limit -= getattr(getattr(model, "embeddings", None), "padding_idx", -1) + 1
        if 0 < limit < settings.max_tokens:
            raise PuppeteerError(f"{settings.encoder} reads at most {limit} tokens; set policy.max_tokens={limit}")
        # Not equality: two rows of a batch may be rounded differently, as in a mixture of experts.
        return states.shape[2], bool((states[0, :2] - states[1, :2]).norm() < 1e-4 * states[0, :2].norm())
