"""Dividing a card's memory among the models on it. Left alone, each vLLM server asks for nine tenths of it."""

import os
from argparse import ArgumentError, ArgumentParser, Namespace
from collections.abc import Mapping
from pathlib import Path

from puppeteer.models.spec import TransformersModel, VllmModel
from puppeteer.router.errors import PuppeteerError

USABLE = 0.9  # of a card's memory, as in vLLM's own default
_OVERHEAD = 1.0  # what a server takes beside its weights, in billions of parameters

OnCards = VllmModel | TransformersModel


def with_memory_shares(models: Mapping[str, OnCards]) -> dict[str, OnCards]:
    """The same models, where each vLLM server on a shared card is told its share, unless `args` already does.

    Shares follow `price.parameters` if all on the card have it, and are otherwise equal.
    """
    cards = {name: _cards(spec) for name, spec in models.items()}
    given = {name: _options(spec).share for name, spec in models.items() if isinstance(spec, VllmModel)}

    def share(name: str, card: str) -> float:
        sharing = [other for other in models if card in cards[other]]
        left = USABLE - sum(given.get(other) or 0 for other in sharing)
        if left < 0.01:
            raise PuppeteerError(
                f"models.{name}: the other models on its card take all of the memory; lower their "
                "--gpu-memory-utilization, or give it another card with `env: {CUDA_VISIBLE_DEVICES: N}`"
            )
        sizes = {other: models[other].price.parameters / len(cards[other]) for other in sharing if not given.get(other)}
        weights = {other: size + _OVERHEAD if all(sizes.values()) else 1 for other, size in sizes.items()}
        return left * weights[name] / sum(weights.values())

    shared = dict(models)
    for name, spec in models.items():
        if isinstance(spec, VllmModel) and not given[name]:
            shared[name] = with_memory(spec, min((share(name, card) for card in cards[name]), default=USABLE))
    return shared


def with_memory(spec: VllmModel, share: float) -> VllmModel:
    """Only vLLM itself knows the option, so another `command` is left as it is."""
    if share >= USABLE or _options(spec).share or "vllm" not in (Path(part).name for part in spec.command):
        return spec
    return spec.model_copy(update={"args": (*spec.args, "--gpu-memory-utilization", f"{share:.3f}")})


def _options(spec: VllmModel) -> Namespace:
    parser = ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--gpu-memory-utilization", "--gpu_memory_utilization", dest="share", type=float)
    parser.add_argument("--tensor-parallel-size", "--tensor_parallel_size", "-tp", dest="cards", type=int, default=1)
    try:
        return parser.parse_known_args([*spec.command, *spec.args])[0]
    except ArgumentError as error:
        raise PuppeteerError(f"the `args` of the model {spec.name}: {error}") from error


def _cards(spec: OnCards) -> list[str]:
    own = spec.env if isinstance(spec, VllmModel) else {}
    listed = {**os.environ, **own}.get("CUDA_VISIBLE_DEVICES")
    if isinstance(spec, VllmModel):
        places = range(_options(spec).cards)
    else:
        first = int(spec.device.partition(":")[2] or 0)
        places = range(0) if spec.device in ("cpu", "mps") else range(first, first + 1)
    if listed is None:
        return [str(place) for place in places]
    return [card for place, card in enumerate(listed.replace(",", " ").split()) if place in places]
