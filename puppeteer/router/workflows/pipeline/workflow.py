"""A pipeline as a workflow: its class, with the agents, prompts and settings that an environment gave it."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, lru_cache
from string import Template
from typing import Any, ClassVar, Self

from ...errors import PuppeteerError
from ...messages import Question
from ...policy.estimates import Estimates
from ...policy.network import Layout
from ...prompt_costs import prompt_cost
from ...router import Router
from ...storage import Groups
from ..loading import contents_of, restore_workflow
from ..protocol import Candidate, Choose, Conditions
from .context import DEFAULT_CALL_TOKENS
from .definition import Pipeline
from .episode import PipelineEpisode
from .features import QuestionReading, layout, read_question
from .registry import pipeline_class

_POOL = "pool "  # the arrays of the nth pool's router are in groups named "pool n: ..."
# The fields that are plain data, with their keys in a manifest.
_STORED = {
    "kind": "kind",
    "roles": "cast",
    "prompts": "prompts",
    "settings": "settings",
    "extractor": "extractor",
    "style": "style",
    "cost_unit": "cost_unit",
    "mean_tokens": "usual",
    "pool_weights": "pools",
}


@dataclass(frozen=True)
class AgentInfo:
    """An agent, a tool or a pool's router, as a pipeline sees it. Prices are in the prices' unit."""

    model: str = ""  # a verifier is independent of the agents with another
    per_token: float = 0.0
    per_call: float = 0.0
    max_tokens: int = 0
    tool: str = ""  # the tool that it can look things up with


@dataclass(frozen=True, eq=False)
class PipelineWorkflow:
    stored_as: ClassVar[str] = "pipeline"
    seen: ClassVar[tuple[str, ...]] = ()  # its prompts carry only text

    kind: str  # vmao, maven, or the name of a class in `source`
    info: Mapping[str, AgentInfo]
    roles: Mapping[str, tuple[str, ...]]  # for each prompt, who may be called, from the weakest to the strongest
    prompts: Mapping[str, Mapping[str, str]]  # the text of each prompt, by speaker
    settings: Mapping[str, Any]  # the limits and thresholds of `workflow` in env.yaml
    extractor: str
    style: str = "rules"  # the fixed policy that its decisions are marked with: one of the class's STYLES
    cost_unit: float = 1.0  # one mean episode of the rules, in the prices' unit
    mean_tokens: Mapping[str, float] = field(default_factory=dict)  # of a call, by prompt
    pools: Mapping[str, Router] = field(default_factory=dict)  # the routers that serve as agents
    pool_weights: Mapping[str, float] = field(default_factory=dict)  # their cost weights
    source: str = ""  # the text of a user's file
    estimates: Estimates | None = None  # fitted on a pilot of the rules

    @cached_property
    def pipeline(self) -> type[Pipeline]:
        return pipeline_class(self.kind, self.source)

    @cached_property
    def agents(self) -> tuple[str, ...]:
        return tuple(name for name in self.info if name not in self.pools)

    @cached_property
    def layout(self) -> Layout:
        chosen = tuple(name for name in self.info if any(name in names for names in self.roles.values()))
        return layout(self.pipeline, chosen, tuple(self.roles), self.estimates is not None)

    @cached_property
    def positions(self) -> tuple[dict[str, int], dict[str, int]]:
        """The index of each context feature, and of each action."""
        context, actions = ({name: at for at, name in enumerate(names)} for names in self.layout[::2])
        return context, actions

    @cached_property
    def templates(self) -> dict[str, tuple[tuple[str, Template], ...]]:
        return {
            role: tuple((speaker, Template(text)) for speaker, text in turns.items())
            for role, turns in self.prompts.items()
        }

    @cached_property
    def read_question(self) -> Callable[[str], QuestionReading]:
        """Episodes on one question read it once."""
        return lru_cache(4096)(lambda question: read_question(self.estimates, question))

    def candidates(self, question: Question, conditions: Conditions) -> list[Candidate]:
        """A role lists its agents from the weakest to the strongest. The role with the most of them decides."""
        ranked = dict.fromkeys(name for names in sorted(self.roles.values(), key=len)[::-1] for name in names[::-1])
        models = {name: self.info[name] for name in ranked if self.info[name].model}
        costs = {
            name: info.per_call + info.per_token * DEFAULT_CALL_TOKENS + prompt_cost(question, (info.per_token,) * 2)
            for name, info in models.items()
        }
        return [Candidate(name, cost * conditions.price_factors.get(name, 1.0)) for name, cost in costs.items()]

    def start(self, question: str, conditions: Conditions, choose: Choose | None) -> PipelineEpisode:
        if conditions.paths:
            raise PuppeteerError("paths= is for a pool; a pipeline runs its own calls in parallel")
        for name in (*conditions.unavailable, *conditions.price_factors):
            if name not in self.info:
                raise PuppeteerError(f'the router knows no agent "{name}"; its agents are {", ".join(self.info)}')
        return PipelineEpisode(self, question, conditions, choose)

    def fixed(self, style: str = "rules", **settings: Any) -> Self:
        """The same pipeline under other fixed rules."""
        if style not in self.pipeline.STYLES:
            raise PuppeteerError(f'unknown fixed policy "{style}"; choose from {", ".join(self.pipeline.STYLES)}')
        return replace(self, style=style, settings={**self.settings, **settings}, estimates=None)

    def changed(self, **fields: Any) -> Self:
        return replace(self, **fields)

    def contents(self) -> tuple[dict[str, Any], Groups]:
        own = {key: getattr(self, name) for name, key in _STORED.items()}
        own["seats"] = {name: asdict(info) for name, info in self.info.items()}
        pools: dict[str, Any] = {}
        groups: dict[str, Any] = {}
        for number, (name, router) in enumerate(self.pools.items()):
            manifest, arrays = contents_of(router.workflow)
            pools[name] = {"workflow": router.workflow.stored_as, "weight_range": router.weight_range, **manifest}
            groups |= {f"{_POOL}{number}: {key}": v for key, v in {**arrays, "network": router.network}.items()}
        return {"pipeline": own, "pools": pools} | ({"source": self.source} if self.source else {}), groups

    @classmethod
    def restored(cls, manifest: Mapping[str, Any], groups: Groups, estimates: Estimates | None, trusted: bool) -> Self:
        own, source, pools = manifest["pipeline"], manifest.get("source", ""), {}
        pipeline_class(own["kind"], source, trusted)
        for number, (name, inner) in enumerate(manifest["pools"].items()):
            prefix = f"{_POOL}{number}: "
            arrays = {key.removeprefix(prefix): group for key, group in groups.items() if key.startswith(prefix)}
            pools[name] = Router(restore_workflow(inner, arrays), arrays.get("network", {}), inner["weight_range"])
        info = {name: AgentInfo(**fields) for name, fields in own["seats"].items()}
        plain = {name: own[key] for name, key in _STORED.items()}
        return cls(**plain, info=info, pools=pools, source=source, estimates=estimates)
