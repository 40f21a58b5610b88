"""What a router needs of its workflow, and the conditions under which an episode runs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self

import numpy as np

from ..messages import Question
from ..policy.estimates import Estimates
from ..policy.network import Layout, Observation
from ..storage import Groups

if TYPE_CHECKING:
    from ..episode import Episode

# A policy: from a batch of observations to one action for each.
Choose = Callable[[Observation], np.ndarray]


@dataclass(frozen=True)
class Conditions:
    """The arguments of `Router.start` beside the question, once they have been checked."""

    cost_weight: float
    budget: float | None = None  # in the prices' unit
    unavailable: Sequence[str] = ()
    price_factors: Mapping[str, float] = field(default_factory=dict)
    paths: int | None = None
    decline: bool = False
    cut_offs: bool | Sequence[str] = False
    deadline: float | None = None  # in seconds


class Candidate(NamedTuple):
    """An agent that can answer a request by itself."""

    agent: str
    cost: float  # the estimate, in the prices' unit
    seconds: float = 0.0
    lacks: frozenset[str] = frozenset()  # what it cannot take, of `messages.NEEDS`


class Workflow(Protocol):
    """The rules of an episode: its actions, what the policy observes, and its fixed policies.

    A workflow is immutable and does no I/O. It is deterministic, so the same replies in the same order lead to the same
    calls. A pool is one, and so is every pipeline.
    """

    @property
    def kind(self) -> str:
        """pool, vmao, maven, or the name of a user's class. A warm start needs a router of the same kind."""

    @property
    def stored_as(self) -> str:
        """The name under which a manifest holds it."""

    @property
    def agents(self) -> tuple[str, ...]:
        """Every name that a call may have."""

    @property
    def layout(self) -> Layout: ...

    @property
    def cost_unit(self) -> float:
        """The cost that the cost weight applies to, in the prices' unit."""

    @property
    def estimates(self) -> Estimates | None:
        """The models that read text for the policy, once they have been fitted."""

    @property
    def seen(self) -> tuple[str, ...]:
        """What its training tasks needed, of `messages.NEEDS`. A question that needs more is answered directly."""

    def candidates(self, question: Question, conditions: Conditions) -> list[Candidate]:
        """The agents that could answer a question directly, the most accurate first."""

    def start(self, question: str, conditions: Conditions, choose: Choose | None) -> "Episode":
        """Begin an episode. Without `choose`, it follows the workflow's fixed policy."""

    def changed(self, **fields: Any) -> Self: ...

    def contents(self) -> tuple[dict[str, Any], Groups]:
        """Its part of a router's manifest, and its arrays. The estimates are stored beside these."""
