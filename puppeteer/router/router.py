"""A router is a workflow and the weights of its policy. It never changes, so threads can share it."""

import hashlib
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from statistics import NormalDist
from typing import Any, Generic, Self, TypeVar, cast

import numpy as np

from .callables import AgentFunction, check_agents, finish, wait_for
from .episode import STATE_VERSION, Episode, amount
from .errors import PuppeteerError
from .messages import Asked, question_in
from .policy.encoder import Encoder
from .policy.network import Layout, Observation, best_action, probabilities, scores
from .policy.onnx_network import OnnxNetwork
from .storage import pack, read_router, write_router
from .workflows.direct import DirectEpisode
from .workflows.loading import contents_of, restore_workflow
from .workflows.protocol import Choose, Conditions, Workflow

DEFAULT_WEIGHT = 0.05  # of a router that has no recommended weight

W = TypeVar("W", bound=Workflow)


@dataclass(frozen=True, eq=False)
class Router(Generic[W]):
    """Decides which agent runs next, and when to stop. It makes no call itself."""

    workflow: W = field(repr=False)
    network: Mapping[str, np.ndarray] = field(default_factory=dict, repr=False)  # empty for a fixed policy
    weight_range: tuple[float, float] = (0.0, 1e6)  # of the cost weights that it was trained for
    recommended_weight: float | None = None  # chosen in training, and used wherever no cost weight is given
    # Rows of cost weight, quality and mean spend in the prices' unit, on tasks that it was not trained on.
    curve: tuple[tuple[float, float, float], ...] = field(default=(), repr=False)
    curve_with_cut_offs: tuple[tuple[float, float, float], ...] = field(default=(), repr=False)  # if it has any
    curve_tasks: int = 0  # how many tasks the curves were measured on
    # Rows of cost weight, an `expectations.Signal` and its `Spread`, on the same tasks.
    expected: tuple[tuple[Any, ...], ...] = field(default=(), repr=False)
    expected_with_cut_offs: tuple[tuple[Any, ...], ...] = field(default=(), repr=False)
    # Hashes of the training questions, by which an evaluation can tell that a task would be a leak.
    trained_on: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64), repr=False)
    command: str = ""  # that made it
    # For each agent, the fields of its price in training, and the mean prompt_tokens and completion_tokens of a call.
    prices: Mapping[str, Mapping[str, float]] = field(default_factory=dict, repr=False)
    onnx: OnnxNetwork | None = field(default=None, repr=False)  # of an exported router, which scores through it

    @property
    def agents(self) -> tuple[str, ...]:
        """Every name that a call may have."""
        return self.workflow.agents

    @property
    def layout(self) -> Layout:
        return self.workflow.layout

    @property
    def encoder(self) -> Encoder | None:
        """The transformer that reads text, if the router has one."""
        estimates = self.workflow.estimates
        return cast(Encoder, estimates.heads.encoder) if estimates and estimates.heads else None

    @property
    def policy(self) -> Choose | None:
        """The network's greedy policy, or None where the router follows its workflow's fixed policy."""
        return self.choose if self.network else None

    def start(
        self,
        question: Asked | None = None,
        cost_weight: float | None = None,
        budget: float | None = None,
        unavailable: Iterable[str] = (),
        price_factors: Mapping[str, float] | None = None,
        paths: int | None = None,
        decline: bool = False,
        cut_offs: bool | Iterable[str] = False,
        *,
        deadline: float | None = None,
        messages: Sequence[Mapping[str, Any]] | None = None,
        tools: Sequence[Mapping[str, Any]] | None = None,
        response_format: Mapping[str, Any] | None = None,
        tool_choice: str | Mapping[str, Any] | None = None,
    ) -> Episode:
        """Begin an episode.

        Args:
            question: The task, as the agents are to get it: text, a list of messages, or a `Question`.
            cost_weight: The quality, from 0 to 1, that one cost unit is worth. By default it is the recommended weight.
            budget: In the prices' unit. No agent is called whose estimated cost is above what is left.
            unavailable: Agents not to call.
            price_factors: Agents' prices, as multiples of those in training.
            paths: The number of parallel paths in a pool. By default it is as in training.
            decline: Whether a pool's router may give no answer where it expects none to be worth its cost.
            cut_offs: Whether you will honour a call's `max_tokens`, or the agents for which you will. Only then does
                the router set it.
            deadline: In seconds. No agent is called whose mean latency is above what is left.
            messages: A conversation in OpenAI's shape, in place of `question`.
            tools: The functions that a reply may call. Like the next two, it is as in OpenAI's chat requests.
            response_format: The JSON that a reply must be.
            tool_choice: Whether a reply must call a tool, and which.
        """
        settings = {"tools": tools, "response_format": response_format, "tool_choice": tool_choice}
        asked = question_in({"question": question, "messages": messages, **settings})
        conditions = Conditions(
            self.checked_weight(cost_weight),
            None if budget is None or budget == math.inf else amount("the budget", budget),
            [unavailable] if isinstance(unavailable, str) else list(unavailable),
            {agent: amount(f"the price factor of {agent}", factor) for agent, factor in (price_factors or {}).items()},
            paths,
            bool(decline),
            cut_offs if isinstance(cut_offs, bool) else [cut_offs] if isinstance(cut_offs, str) else list(cut_offs),
            None if deadline is None or deadline == math.inf else amount("the deadline", deadline),
        )
        episode = self.workflow.start(asked, conditions, self.policy)
        if asked.needs.difference(self.workflow.seen):  # the workflow has checked the conditions
            episode = DirectEpisode(self.workflow, asked, episode.conditions)
        episode.router = self.fingerprint
        episode.action_probs = self.action_probs if self.network else None
        return episode

    def resume(self, state: Mapping[str, Any] | str | bytes) -> Episode:
        """Go on from `episode.state()`, or from its JSON text, in any process."""
        try:
            saved = json.loads(state) if isinstance(state, str | bytes) else state
            if saved["format"] not in range(1, STATE_VERSION + 1):
                raise PuppeteerError(
                    f"the episode's state has format {saved['format']!r}, and this release reads up to {STATE_VERSION}"
                )
            if saved["router"] != self.fingerprint:
                raise PuppeteerError(
                    "the episode was started by another router; resume it with that one, or start anew"
                )
            # An episode of format 1 was always free to decline.
            episode = self.start(saved["question"], **{"decline": saved["format"] == 1, **saved["conditions"]})
            episode.replay(saved["events"])
        except (ValueError, KeyError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
            raise PuppeteerError(f"this is not a state that episode.state() gave: {error!r}") from error
        return episode

    async def arun(self, question: Asked, agents: Mapping[str, AgentFunction], **conditions: Any) -> Episode:
        """Run a whole episode over a function for each agent. `conditions` are the other arguments of `start`."""
        episode = self.start(question, **conditions)
        check_agents(self.agents, agents, episode.conditions.unavailable)
        await finish(episode, agents)
        return episode

    def run(self, question: Asked, agents: Mapping[str, AgentFunction], **conditions: Any) -> Episode:
        """The same as `arun`, for code that is not async."""
        return wait_for(self.arun(question, agents, **conditions))

    @cached_property
    def fingerprint(self) -> str:
        """A hash of all that its decisions depend on. An export has the fingerprint of its source."""
        manifest, groups = contents_of(self.workflow)
        described = json.dumps([self.workflow.stored_as, manifest], sort_keys=True).encode()
        return hashlib.sha256(described + pack({**groups, "network": self.network})).hexdigest()[:16]

    def logits(self, observation: Observation) -> np.ndarray:
        """[decisions, actions], before masking."""
        context, rows, _ = observation
        return self.onnx(context, rows) if self.onnx else scores(self.network, context, rows)

    def action_probs(self, observation: Observation) -> np.ndarray:
        return probabilities(self.logits(observation), observation.mask)

    def choose(self, observation: Observation) -> np.ndarray:
        return best_action(self.logits(observation), observation.mask)

    def checked_weight(self, weight: float | None) -> float:
        """A weight below the trained range counts as the lowest. One above it is refused, as it would overspend."""
        low, high = self.weight_range
        if weight is None:
            return min(max(DEFAULT_WEIGHT if self.recommended_weight is None else self.recommended_weight, low), high)
        if not isinstance(weight, int | float | np.number) or not 0 <= weight <= high * (1 + 1e-6):
            raise PuppeteerError(
                f"the cost weight is {weight!r}, but this router was trained for {low:g} to {high:g}; "
                "choose one in that range, or train with a higher conditions.max_weight"
            )
        return max(float(weight), low)

    def weight_for(
        self,
        *,
        spend: float | None = None,
        quality: float | None = None,
        cut_offs: bool = False,
        confidence: float = 0.9,
    ) -> float:
        """The cost weight for a target, from the router's results on the validation tasks.

        Args:
            spend: The mean spend per question to aim at, in the prices' unit.
            quality: The mean quality to reach on new questions, from 0 to 1. It is refused if the validation tasks
                are too few to promise it.
            cut_offs: As it will be given to `start`.
            confidence: The chance with which that quality is to be reached.
        """
        if (spend is None) == (quality is None):
            raise PuppeteerError("give either spend or quality")
        if not self.curve:
            raise PuppeteerError("this router was trained without validation tasks, so give it a cost weight")
        if not 0.5 <= confidence < 1:
            raise PuppeteerError(f"confidence must be from 0.5 to under 1, not {confidence!r}")
        weights, seen, spends = np.array((cut_offs and self.curve_with_cut_offs) or self.curve).T
        # A released router does not say how many tasks it was measured on; by default, they are a sixth of its own.
        tasks = self.curve_tasks or len(self.trained_on) / 6 or 100
        # The quality on the new questions is uncertain too. They are taken to be at least as many.
        variance = 2 * (seen * (1 - seen) + 1 / tasks) / tasks
        qualities = seen - NormalDist().inv_cdf(confidence) * np.sqrt(variance)
        measured, target = (spends, spend) if quality is None else (qualities, quality)
        # Both should fall as the weight rises; this evens out the noise that says otherwise.
        falling = (np.minimum.accumulate(measured) + np.maximum.accumulate(measured[::-1])[::-1]) / 2
        if spend is not None and not spend >= falling[-1]:
            raise PuppeteerError(f"the least that this router spends is {falling[-1]:.3g} a question; use a budget")
        if quality is not None and not quality <= falling[0]:
            raise PuppeteerError(
                f"the data cannot promise a quality of {quality:g}: the best quality that this router reaches is "
                f"{seen.max():.3f} on its validation tasks, which promises {falling[0]:.3f} on new ones. "
                "Ask for less, validate on more tasks, or give cost_weight=0 for the best that it can do"
            )
        return float(np.exp(np.interp(-(target or 0), -falling, np.log(weights))).clip(*self.weight_range))

    def changed(self, **fields: Any) -> Self:
        return replace(self, **fields)

    def with_workflow(self, **fields: Any) -> Self:
        """The same router, with these fields of its workflow changed."""
        return replace(self, workflow=self.workflow.changed(**fields))

    def save(self, folder: str | Path) -> None:
        if self.encoder:
            self.encoder.copy_to(Path(folder))
        own, groups = contents_of(self.workflow)
        manifest = {"workflow": self.workflow.stored_as, **own, **{name: getattr(self, name) for name in _STORED}}
        groups = {**groups, "network": self.network, "tasks": {"trained_on": self.trained_on}}
        write_router(Path(folder), manifest, groups, self.onnx.model if self.onnx else None)

    @classmethod
    def load(cls, folder: str | Path, onnx: bool = True, trust_code: bool = False) -> "Router":
        """Read a router's folder, an export, or a run folder.

        Args:
            onnx: Whether an export scores with its ONNX network. Otherwise it uses numpy, like its source.
            trust_code: Whether to run the copy of a user's own workflow file that such a router holds. It is not needed
                in an export's own package, or once this process has run the same file from an environment.
        """
        written, groups, model = read_router(Path(folder).expanduser())
        manifest = _with_tuples(written)
        return Router(
            restore_workflow(manifest, groups, trust_code),
            groups.get("network", {}),
            trained_on=groups["tasks"]["trained_on"],
            onnx=OnnxNetwork(model) if model and onnx else None,
            **{name: manifest[name] for name in _STORED if name in manifest},
        )


_STORED = (
    "weight_range",
    "recommended_weight",
    "curve",
    "curve_with_cut_offs",
    "curve_tasks",
    "expected",
    "expected_with_cut_offs",
    "command",
    "prices",
)


def _with_tuples(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_tuples(item) for key, item in value.items()}
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value
