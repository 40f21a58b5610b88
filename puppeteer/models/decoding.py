"""Batched decoding with a transformers model: a shared prefix is read once, and finished rows leave the batch."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from jinja2 import TemplateError
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache
from transformers.generation import TopPLogitsWarper

from puppeteer.models.failures import Rejected
from puppeteer.models.tokens import most_completion_tokens
from puppeteer.models.types import Reply, Request
from puppeteer.router.errors import PuppeteerError


class OneDnnLinear(torch.nn.Module):
    """A linear layer on oneDNN, which is up to twice as fast as the default at decoding's batch sizes."""

    def __init__(self, layer: torch.nn.Linear) -> None:
        super().__init__()
        self.packed = layer.weight.detach().to_mkldnn()
        self.bias = layer.bias

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = torch.nn.functional.linear(x.contiguous().to_mkldnn(), self.packed).to_dense()
        return y if self.bias is None else y + self.bias


class Decoder:
    """One loaded model. Not thread-safe."""

    def __init__(self, name: str, device: str) -> None:
        if device == "auto":
            device = "cuda" if torch.cuda.is_available() else "cpu"
        self.name, self.device = name, torch.device(device)
        on_cpu = self.device.type == "cpu"
        try:
            self.tokenizer: Any = AutoTokenizer.from_pretrained(name)
            self.model: Any = AutoModelForCausalLM.from_pretrained(
                name, dtype=torch.float32 if on_cpu else "auto", use_safetensors=True, use_kernels=False
            )
            self.model.to(self.device).eval()
        except (OSError, ValueError, RuntimeError, AssertionError) as error:  # the last: torch built without CUDA
            raise PuppeteerError(f"cannot load the model {name} on {device}: {error}") from error
        if on_cpu and torch.backends.mkldnn.is_available():
            for parent in list(self.model.modules()):
                for attribute, layer in list(parent.named_children()):
                    if type(layer) is torch.nn.Linear:
                        setattr(parent, attribute, OneDnnLinear(layer))
        ends = self.model.generation_config.eos_token_id
        self.ends = {self.tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])}
        self._prefix: tuple[list[int], DynamicCache] = ([], DynamicCache(config=self.model.config))

    def encode(self, request: Request) -> list[int]:
        """The prompt's tokens. A prompt that leaves no room for its reply is refused, never shortened."""
        try:
            tokens = self.tokenizer.apply_chat_template(
                list(request.messages), add_generation_prompt=True, return_dict=False
            )
        except (ValueError, TemplateError) as error:
            raise PuppeteerError(
                f"{self.name} cannot take these messages ({error}); use an instruction-tuned model, or edit the role"
            ) from error
        wanted = len(tokens) + most_completion_tokens(request)
        limit = getattr(self.model.config, "max_position_embeddings", wanted)
        if wanted > limit:
            raise Rejected(
                f"{self.name} holds {limit} tokens, but a prompt and its max_tokens need {wanted}; "
                "shorten the prompt or lower max_tokens"
            )
        return list(tokens)

    @torch.inference_mode()
    def generate(self, requests: Sequence[Request], prompts: Sequence[list[int]]) -> list[Reply]:
        """Answer requests that share their sampling settings."""
        try:
            return self._generate(requests, prompts)
        except torch.OutOfMemoryError as error:
            raise PuppeteerError(
                f"{self.name} ran out of memory on {len(prompts)} prompts; lower batch_size"
            ) from error

    def _generate(self, requests: Sequence[Request], prompts: Sequence[list[int]]) -> list[Reply]:
        sampling = requests[0].sampling
        cache, shared = self._read_prefix(prompts)
        width = max(map(len, prompts))
        # Padding goes between the prefix and the rest, so that every row ends in the last column.
        tokens = torch.tensor([[0] * (width - len(p)) + p[shared:] for p in prompts], device=self.device)
        seen = torch.tensor(
            [[1] * shared + [0] * (width - len(p)) + [1] * (len(p) - shared) for p in prompts], device=self.device
        )
        # A generator per call keeps a sample independent of the batch that it happens to be in.
        generators = [torch.Generator().manual_seed(int.from_bytes(r.key[:7])) for r in requests]
        written: list[list[int]] = [[] for _ in requests]
        replies: dict[int, Reply] = {}
        rows = list(range(len(requests)))
        while rows:
            positions = (seen.cumsum(1) - 1).clamp(min=0)[:, -tokens.shape[1] :]
            logits = self.model(
                input_ids=tokens, attention_mask=seen, position_ids=positions, cache=cache, logits_to_keep=1
            ).logits[:, -1]
            picked = _pick(logits, sampling, [generators[row] for row in rows])
            for row, token in zip(rows, picked, strict=True):
                written[row].append(token)
                if reply := self._finished(written[row], len(prompts[row]), requests[row]):
                    replies[row] = reply
            keep = torch.tensor([i for i, row in enumerate(rows) if row not in replies], dtype=torch.long)
            if len(keep) < len(rows):
                cache.batch_select_indices(keep.to(self.device))
            rows = [rows[i] for i in keep]
            tokens = torch.tensor(picked)[keep, None].to(self.device)
            seen = torch.nn.functional.pad(seen[keep], (0, 1), value=1)
        return [replies[row] for row in range(len(requests))]

    def _read_prefix(self, prompts: Sequence[list[int]]) -> tuple[DynamicCache, int]:
        """A cache, one row per prompt, of the tokens that all prompts start with; and their number."""
        cache = DynamicCache(config=self.model.config)
        first, last = min(prompts), max(prompts)
        shared = 0
        while shared < min(map(len, prompts)) - 1 and first[shared] == last[shared]:
            shared += 1
        if shared == 0 or any(cache.is_sliding):  # padding in the middle would shift a sliding window
            return cache, 0
        known, known_cache = self._prefix
        if not known or first[: len(known)] != known or len(known) > shared:
            known, known_cache = first[:shared], cache
            self.model(input_ids=torch.tensor([known], device=self.device), cache=cache, logits_to_keep=1)
            self._prefix = known, known_cache
        cache = copy.deepcopy(known_cache)
        cache.batch_repeat_interleave(len(prompts))
        return cache, len(known)

    def _finished(self, written: list[int], prompt_tokens: int, request: Request) -> Reply | None:
        sampling = request.sampling
        ended = written[-1] in self.ends
        full = len(written) >= most_completion_tokens(request)
        if not (ended or full or sampling.get("stop")):
            return None
        text = self.tokenizer.decode(written, skip_special_tokens=True)
        cuts = [text.index(stop) for stop in sampling.get("stop", ()) if stop in text]
        if not (ended or full or cuts):
            return None
        return Reply(
            text[: min(cuts, default=len(text))],
            prompt_tokens,
            len(written),
            finish="stop" if ended or cuts else "length",
        )


def _pick(logits: Any, sampling: dict[str, Any], generators: list[torch.Generator]) -> list[int]:
    if not sampling.get("temperature"):
        return logits.argmax(-1).tolist()
    logits = TopPLogitsWarper(sampling.get("top_p", 1.0))(logits, logits.float() / sampling["temperature"])
    chances = logits.softmax(-1).cpu()
    return [int(torch.multinomial(row, 1, generator=g)) for row, g in zip(chances, generators, strict=True)]
