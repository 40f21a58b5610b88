"""What every router does, whatever its workflow. A router never changes, so threads can share it."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

import numpy as np

from .callables import AgentFunction, check_agents, finish, wait_for
from .episode import STATE_VERSION, BaseEpisode
from .errors import PuppeteerError
from .policy.network import Layout, View, best_action, probabilities, scores
from .policy.onnx_network import OnnxNetwork
from .storage import Groups, pack, read_router, write_router

DEFAULT_WEIGHT = 0.05
# By the `workflow` in a manifest: the module of this package, and the class in it.
WORKFLOWS = {
    "pool": ("workflows.pool.router", "Router"),
    "pipeline": ("workflows.pipeline.router", "PipelineRouter"),
    "cascade": ("workflows.pool.cascade", "CascadeRouter"),
}

E = TypeVar("E", bound=BaseEpisode)


def router_class(workflow: str) -> Any:
    module, name = WORKFLOWS[workflow]
    return getattr(import_module(f".{module}", __package__), name)


class BaseRouter(ABC):
    """A workflow's router is a frozen dataclass with these fields and the abstract methods, listed in WORKFLOWS."""

    workflow: ClassVar[str]
    network: Mapping[str, np.ndarray]  # empty for a fixed rule
    weight_range: tuple[float, float]  # of the cost weights that it was trained for
    # Rows of cost weight, quality and mean spend in the prices' unit, on tasks that it was not trained on.
    curve: tuple[tuple[float, float, float], ...]
    trained_on: np.ndarray  # hashes of the training questions, by which an evaluation can tell that it would be a leak
    command: str  # that made it
    onnx: OnnxNetwork | None  # of an exported router, which scores through it

    @property
    @abstractmethod
    def agents(self) -> tuple[str, ...]:
        """Every name that a call may have."""

    @property
    @abstractmethod
    def layout(self) -> Layout: ...

    @abstractmethod
    def start(
        self,
        question: str,
        cost_weight: float | None = None,
        budget: float | None = None,
        unavailable: Iterable[str] = (),
    ) -> BaseEpisode:
        """Begin an episode, and return it through `_started`. A workflow may add further conditions."""

    @abstractmethod
    def _contents(self) -> tuple[dict[str, Any], Groups]:
        """The workflow's own part of the manifest and of the arrays."""

    @classmethod
    @abstractmethod
    def _restored(cls, manifest: Mapping[str, Any], groups: Groups, **common: Any) -> Self:
        """From `_contents`, with tuples for lists. `common` holds the fields above."""

    def _started(self, episode: E, **conditions: Any) -> E:
        """`conditions` are the arguments with which `start` gives this episode again, as plain JSON values."""
        episode.origin = {"router": self.fingerprint, "conditions": conditions}
        episode.chances = self.chances if self.network else None
        return episode

    def resume(self, state: Mapping[str, Any] | str | bytes) -> BaseEpisode:
        """Go on from `episode.state()`, or from its JSON text, in any process."""
        try:
            saved = json.loads(state) if isinstance(state, str | bytes) else state
            if saved["format"] != STATE_VERSION:
                raise PuppeteerError(f"the episode's state has format {saved['format']!r}, not {STATE_VERSION}")
            if saved["router"] != self.fingerprint:
                raise PuppeteerError(
                    "the episode was started by another router; resume it with that one, or start anew"
                )
            episode = self.start(saved["question"], **saved["conditions"])
            episode.replay(saved["events"])
        except (ValueError, KeyError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
            raise PuppeteerError(f"this is not a state that episode.state() gave: {error!r}") from error
        return episode

    async def arun(self, question: str, agents: Mapping[str, AgentFunction], **conditions: Any) -> BaseEpisode:
        """A whole episode over a function for each agent; see callables.py. `conditions` are those of `start`."""
        episode = self.start(question, **conditions)
        check_agents(self.agents, agents, episode.condition("unavailable") or ())
        await finish(episode, agents)
        return episode

    def run(self, question: str, agents: Mapping[str, AgentFunction], **conditions: Any) -> BaseEpisode:
        """`arun`, for code that is not async."""
        return wait_for(self.arun(question, agents, **conditions))

    @cached_property
    def fingerprint(self) -> str:
        """Of all that its decisions depend on. An export has the fingerprint of its source."""
        manifest, groups = self._contents()
        described = json.dumps([self.workflow, manifest], sort_keys=True).encode()
        return hashlib.sha256(described + pack({**groups, "network": self.network})).hexdigest()[:16]

    def logits(self, seen: View) -> np.ndarray:
        """[decisions, actions], before masking."""
        return self.onnx(seen.context, seen.rows) if self.onnx else scores(self.network, seen.context, seen.rows)

    def chances(self, seen: View) -> np.ndarray:
        return probabilities(self.logits(seen), seen.mask)

    def choose(self, seen: View) -> np.ndarray:
        return best_action(self.logits(seen), seen.mask)

    def checked_weight(self, weight: float | None) -> float:
        """Below the trained range, quality comes first as far as the router knows how. Above it, it would overspend."""
        low, high = self.weight_range
        if weight is None:
            return min(max(DEFAULT_WEIGHT, low), high)
        if not isinstance(weight, int | float | np.number) or not 0 <= weight <= high * (1 + 1e-6):
            raise PuppeteerError(
                f"the cost weight is {weight!r}, but this router was trained for {low:g} to {high:g}; "
                "choose one in that range, or train with a higher conditions.max_weight"
            )
        return max(float(weight), low)

    def weight_for(self, *, spend: float | None = None, quality: float | None = None) -> float:
        """The cost weight that gave this mean spend, in the prices' unit, or this quality, on the validation tasks."""
        if (spend is None) == (quality is None):
            raise PuppeteerError("give either spend or quality")
        if not self.curve:
            raise PuppeteerError("this router was trained without validation tasks, so give it a cost weight")
        weights, qualities, spends = np.array(self.curve).T
        measured, target = (spends, spend) if quality is None else (qualities, quality)
        # Both should fall as the weight rises; this evens out the noise that says otherwise.
        falling = (np.minimum.accumulate(measured) + np.maximum.accumulate(measured[::-1])[::-1]) / 2
        if spend is not None and not spend >= falling[-1]:
            raise PuppeteerError(f"the least that this router spends is {falling[-1]:.3g} a question; use a budget")
        if quality is not None and not quality <= falling[0]:
            raise PuppeteerError(f"the best quality that this router reaches is {falling[0]:.3f}, on a scale of 0 to 1")
        return float(np.exp(np.interp(-(target or 0), -falling, np.log(weights))).clip(*self.weight_range))

    def changed(self, **fields: Any) -> Self:
        return replace(self, **fields)  # type: ignore[type-var]

    def save(self, folder: str | Path) -> None:
        own, groups = self._contents()
        common = {"weight_range": self.weight_range, "curve": self.curve, "command": self.command}
        groups = {**groups, "network": self.network, "tasks": {"trained_on": self.trained_on}}
        model = self.onnx.model if self.onnx else None
        write_router(Path(folder), {"workflow": self.workflow, **own, **common}, groups, model)

    @classmethod
    def load(cls, folder: str | Path, onnx: bool = True) -> Self:
        """`folder` is a router of any workflow, an export, or a run folder; the manifest decides the class.

        Without `onnx`, an export scores with numpy, like its source.
        """

        def frozen(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: frozen(item) for key, item in value.items()}
            return tuple(map(frozen, value)) if isinstance(value, list) else value

        written, groups, model = read_router(Path(folder).expanduser())
        manifest = frozen(written)
        if manifest["workflow"] not in WORKFLOWS:
            raise PuppeteerError(
                f'{folder} is a router for "{manifest["workflow"]}", which this release lacks; upgrade'
            )
        return router_class(manifest["workflow"])._restored(
            manifest,
            groups,
            network=groups.get("network", {}),
            trained_on=groups["tasks"]["trained_on"],
            onnx=OnnxNetwork(model) if model and onnx else None,
            **{key: manifest[key] for key in ("weight_range", "curve", "command")},
        )
