"""All that a router knows of its pipeline. It is plain data, and is saved in the router's manifest."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from string import Template
from typing import Any, Self

from ...errors import PuppeteerError

STYLES = ("rules", "single", "static")
USUAL_TOKENS = 800.0  # of a call in a role that no pilot has measured


@dataclass(frozen=True)
class Seat:
    """An agent, a tool or a pool's router, as a pipeline sees it. Prices are in the prices' unit."""

    model: str = ""  # a verifier is independent of the agents with another
    per_token: float = 0.0
    per_call: float = 0.0
    max_tokens: int = 0
    tool: str = ""  # the seat that it can look things up with


@dataclass(frozen=True, eq=False)
class Pipeline:
    kind: str  # vmao or maven
    seats: Mapping[str, Seat]
    cast: Mapping[str, tuple[str, ...]]  # who may play each role, from the weakest to the strongest
    prompts: Mapping[str, Mapping[str, str]]  # by role, then by speaker
    settings: Mapping[str, Any]  # the limits and thresholds of `workflow` in env.yaml
    extractor: str
    style: str = "rules"  # the fixed policy that its decisions are marked with: one of STYLES
    cost_unit: float = 1.0  # one mean episode of the rules, in the prices' unit
    usual: Mapping[str, float] = field(default_factory=dict)  # the mean tokens of a call, by role
    pools: Mapping[str, float] = field(default_factory=dict)  # the seats that are routers, with their cost weights

    @cached_property
    def agents(self) -> tuple[str, ...]:
        """Every name that a call may have."""
        return tuple(name for name in self.seats if name not in self.pools)

    @cached_property
    def players(self) -> tuple[str, ...]:
        """Every seat that a policy can pick."""
        return tuple(name for name in self.seats if any(name in names for names in self.cast.values()))

    @cached_property
    def templates(self) -> dict[str, tuple[tuple[str, Template], ...]]:
        return {
            role: tuple((speaker, Template(text)) for speaker, text in turns.items())
            for role, turns in self.prompts.items()
        }

    def known(self, name: str) -> str:
        if name not in self.seats:
            raise PuppeteerError(f'the router knows no agent "{name}"; its agents are {", ".join(self.seats)}')
        return name

    def variant(self, style: str = "rules", **settings: Any) -> Self:
        """The same pipeline under other fixed rules."""
        if style not in STYLES:
            raise PuppeteerError(f'unknown fixed policy "{style}"; choose from {", ".join(STYLES)}')
        return replace(self, style=style, settings={**self.settings, **settings})
