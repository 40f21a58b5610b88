"""The `workflow` section of env.yaml for a pipeline: who plays which role, the hard limits, and the rules' thresholds.

Each list of agents runs from the weakest to the strongest.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    field_validator,
    model_validator,
)

from puppeteer.schema import Section

Share = Annotated[float, Field(ge=0, le=1)]
Names = Annotated[
    tuple[str, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value), Field(min_length=1)
]


class RouterSpec(Section):
    path: str  # a router trained on a pool, from the environment's folder; its agents must be in `agents`
    cost_weight: NonNegativeFloat | None = None  # the router's default if not given


class _Pipeline(Section):
    routers: dict[str, RouterSpec] = Field(default_factory=dict)
    max_tokens: PositiveInt = 1_000_000  # per question, over all calls
    repairs: Annotated[int, Field(ge=0, le=5)] = 2  # further calls for a message that fails the gate
    max_characters: Annotated[int, Field(ge=20, le=50_000)] = 8000  # of one text in a message
    max_items: Annotated[int, Field(ge=1, le=20)] = 6  # of one list of steps, claims or gaps

    def settings(self) -> dict[str, Any]:
        return self.model_dump(exclude={"kind", "routers", "roles"})


class VmaoRoles(Section):
    planner: Names | None = None
    gathering: Names | None = None
    analysis: Names | None = None
    output: Names | None = None
    verifier: Names | None = None
    replanner: Names | None = None
    synthesiser: Names | None = None


class VmaoSpec(_Pipeline):
    kind: Literal["vmao"]
    roles: VmaoRoles = VmaoRoles()
    max_nodes: Annotated[int, Field(ge=2, le=64)] = 16
    max_iterations: Annotated[int, Field(ge=1, le=10)] = 3
    parallel: Annotated[int, Field(ge=1, le=64)] = 3
    independent: bool = True  # whether a verifier must have another model than the executor
    hierarchy_characters: PositiveInt = 15_000
    hierarchy_results: Annotated[int, Field(ge=2)] = 10
    coverage: Share = 0.8
    confidence: Share = 0.75
    confident_coverage: Share = 0.5
    least_gain: Share = 0.05
    below_strongest: NonNegativeInt = 1  # the rules' agent in each list; 1 leaves a stronger one to escalate to
    verifier_below_strongest: NonNegativeInt = 0


class MavenRoles(Section):
    router: Names | None = None
    fast: Names | None = None
    proposer: Names | None = None
    planner: Names | None = None
    synthesiser: Names | None = None
    skeptic: Names | None = None
    responder: Names | None = None
    researcher: Names | None = None
    judge: Names | None = None


class MavenSpec(_Pipeline):
    kind: Literal["maven"]
    roles: MavenRoles = MavenRoles()
    max_rounds: Annotated[int, Field(ge=1, le=10)] = 3
    proposers: Annotated[int, Field(ge=1, le=5)] = 3  # fast ones: the rules' number, and the most for any policy
    lenses: Annotated[int, Field(ge=1, le=3)] = 3  # the rules' number, of general, critical and data-centred
    fast_complexity: Annotated[int, Field(ge=0, le=5)] = 2
    below_strongest: NonNegativeInt = 0


class OwnSpec(_Pipeline):
    """A user's pipeline. Its further keys are the SETTINGS of its class, and are checked when that is loaded."""

    model_config = ConfigDict(extra="allow")

    kind: str  # a file, from the environment's folder, and a class in it
    roles: dict[str, Names] = Field(default_factory=dict)
    below_strongest: NonNegativeInt = 0

    @field_validator("kind")
    @classmethod
    def _names_a_class(cls, kind: str) -> str:
        if not re.fullmatch(r".+\.py:\w+", kind):
            raise ValueError('name a file and a class in it, as in "debate.py:Debate"')
        return kind


class Declarations(Section):
    """What the class of a user's pipeline must declare, in the shapes that a router can store."""

    ROLES: Annotated[dict[str, Annotated[Sequence[str], Field(min_length=1)]], Field(min_length=1)]
    PROMPTS: dict[str, Annotated[dict[Literal["system", "user"], str], Field(min_length=1)]]
    SETTINGS: dict[str, JsonValue]
    TUNABLE: dict[str, Sequence[bool | int | float | str | None]]
    DECISIONS: Sequence[str]
    ACTIONS: Sequence[str]
    FACTS: Sequence[str]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for name in sorted({name for names in self.ROLES.values() for name in names} - self.PROMPTS.keys()):
            raise ValueError(f"ROLES names the prompt {name}; add it to PROMPTS")
        for name in sorted(self.TUNABLE.keys() - self.SETTINGS.keys()):
            raise ValueError(f"TUNABLE names {name}; give it a default in SETTINGS")
        for name in sorted(self.SETTINGS.keys() & {*OwnSpec.model_fields, "actions"}):
            raise ValueError(f"SETTINGS has {name}, which every pipeline has already; choose another name")
        return self


BuiltInSpec = Annotated[VmaoSpec | MavenSpec, Field(discriminator="kind")]
PipelineSpec = VmaoSpec | MavenSpec | OwnSpec

EXECUTORS = ("gathering", "analysis", "output", "fast")  # where a pool's router can serve
SEARCHERS = ("gathering", "researcher")  # which are given to agents with a tool, if there are any


def casting(spec: PipelineSpec, agents: Mapping[str, Any], more: Iterable[str] = ()) -> dict[str, tuple[str, ...]]:
    """Who plays each role, and each of `more`. One left open goes to the agents with no `role` of their own."""
    free = [name for name, agent in agents.items() if agent and agent.model and not agent.role]
    with_tool = tuple(name for name in free if agents[name].tool)
    plain = tuple(name for name in free if not agents[name].tool) or with_tool
    given = dict.fromkeys(more) | dict(spec.roles)
    return {role: names or (with_tool if role in SEARCHERS else ()) or plain for role, names in given.items()}
