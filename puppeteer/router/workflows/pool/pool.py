"""A pool as its router knows it: the agents, their limits, and the actions that follow from those.

Actions are numbered. First come the calls: one for each agent, then the calls with a cut-off, then each checker's calls
for the leading answer and for its rival. Then come the stops: with the answer of each reply, and last with none.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ...answers.extraction import signature, tolerance
from ...answers.key_words import key_signature
from ...answers.structured import CALLS_START
from ...errors import PuppeteerError
from ...prompt_costs import PromptPrice
from ...storage import added, stored_fields

LATEST, LEADER, RIVAL = TARGETS = range(3)  # the drafts that a checker can be sent
_TARGET_NAMES = ("", " on the leading answer", " on its rival")
CONVERSATIONS = "conversations"

# What an imported agent reads: so many replies by any of some agents, for each of some such groups.
Inputs = tuple[tuple[tuple[int, ...], int], ...]


class Option(NamedTuple):
    """One way to call an agent."""

    agent: int
    max_tokens: int | None = None
    target: int = LATEST


@dataclass(frozen=True)
class Pool:
    agents: tuple[str, ...]
    reads: tuple[str, ...]  # task, latest, steps or logged
    calls: tuple[int, ...]  # per episode
    max_steps: int = 6  # calls per episode, of all agents
    last_k: int = 5
    depth: int = 1  # of a chain of agents that read one another
    cost_unit: float = 1.0  # in the prices' unit
    extractor: str | None = None
    given_by: tuple[str, ...] = ()  # agents whose answers the extractor cannot read from the reply
    paths: int = 1  # in parallel; see paths.py
    cut_offs: tuple[tuple[int, int], ...] = added(())  # an agent, and a cap on the tokens of its reply
    checkers: tuple[int, ...] = added(())  # the agents that give a verdict on a draft, and no answer
    # For each agent that reads as it was logged: the agent, its inputs, and how often it can be sent the same ones.
    logged: tuple[tuple[int, Inputs, int], ...] = added(())
    key_words: bool = added(False)  # whether free texts agree by their key words, and not as wholes
    # What its training tasks needed, of `messages.NEEDS`; and CONVERSATIONS, if any was more than a plain question.
    seen: tuple[str, ...] = added(())
    # These have an entry for each agent, or are empty.
    lacks: tuple[tuple[str, ...], ...] = added(())  # what a question may need that it cannot take
    prompt_prices: tuple[PromptPrice | None, ...] = added(())  # in the prices' unit
    seconds: tuple[float, ...] = added(())  # its mean latency

    def stored(self) -> dict[str, Any]:
        return stored_fields(self)

    def index(self, agent: str) -> int:
        if agent not in self.agents:
            raise PuppeteerError(f'the router knows no agent "{agent}"; its agents are {", ".join(self.agents)}')
        return self.agents.index(agent)

    def signature(self, answer: str | None, question: str) -> int:
        """64 bits by which `agree` compares answers; 0 stands for no answer."""
        if self.key_words and not (answer or "").startswith(CALLS_START):
            return key_signature(answer, question)
        return signature(answer, self.extractor)

    def without(self, unavailable: Iterable[str]) -> np.ndarray:
        """[agents]: which are available."""
        available = np.ones(len(self.agents), bool)
        for agent in [unavailable] if isinstance(unavailable, str) else unavailable:
            available[self.index(agent)] = False
        return available

    def able(self, needs: frozenset[str]) -> np.ndarray:
        """[agents]: which can take a question with these needs."""
        return np.array([needs.isdisjoint(lacks) for lacks in self.lacks or [()] * len(self.agents)])

    @cached_property
    def latency(self) -> np.ndarray:
        """[agents]: the seconds that a call is expected to take; 0 where that is not known."""
        return np.array(self.seconds or [0.0] * len(self.agents))

    @cached_property
    def checks_fit(self) -> bool:
        """Whether its questions may have tools or a schema, which a reply may fail to fit."""
        return "tools" in self.seen or "schema" in self.seen

    @cached_property
    def steps(self) -> int:
        """The most replies that an episode can hold. Verdicts are not among them."""
        return min(self.max_steps, sum(self.calls[agent] for agent in self.answerers))

    @cached_property
    def max_calls(self) -> int:
        return min(self.max_steps, self.steps * (1 + len(self.checkers)))

    @cached_property
    def options(self) -> tuple[Option, ...]:
        plain = map(Option, range(len(self.agents)))
        checks = (Option(agent, None, target) for target in (LEADER, RIVAL) for agent in self.checkers)
        return (*plain, *(Option(*cut_off) for cut_off in self.cut_offs), *checks)

    @cached_property
    def actions(self) -> tuple[str, ...]:
        calls = (f"call {self.option_name(option)}" for option in range(len(self.options)))
        return (*calls, *(f"answer of step {step + 1}" for step in range(self.steps)), "no answer")

    def option_name(self, option: int) -> str:
        agent, cap, target = self.options[option]
        return self.agents[agent] + (f" for up to {cap} tokens" if cap else _TARGET_NAMES[target])

    @cached_property
    def option_agent(self) -> np.ndarray:
        return np.array([option.agent for option in self.options], np.intp)

    @cached_property
    def option_cap(self) -> np.ndarray:
        return np.array([option.max_tokens or np.inf for option in self.options])

    @cached_property
    def capped(self) -> slice:
        """The options that have a cut-off."""
        return slice(len(self.agents), len(self.agents) + len(self.cut_offs))

    @cached_property
    def checks(self) -> np.ndarray:
        """[TARGETS × checkers]: the options that call a checker."""
        return np.array([*self.checkers, *range(self.capped.stop, len(self.options))], np.intp)

    @cached_property
    def option_check(self) -> np.ndarray:
        """[options]: the place of each in `checks`, or -1."""
        places = np.full(len(self.options), -1)
        places[self.checks] = np.arange(len(self.checks))
        return places

    @cached_property
    def checkable(self) -> np.ndarray:
        """[agents + 1, checkers]: whose drafts each checker reads. The last row stands for no reply."""
        known = {agent: inputs[0][0] for agent, inputs, _ in self.logged}
        rows = range(len(self.agents) + 1)
        return np.array(
            [[row in known.get(checker, self.answerers) for checker in self.checkers] for row in rows], bool
        )

    @cached_property
    def answerers(self) -> tuple[int, ...]:
        return tuple(agent for agent in range(len(self.agents)) if agent not in self.checkers)

    @cached_property
    def call_limits(self) -> np.ndarray:
        """[agents]. A checker can read every draft once."""
        return np.array([self.steps if agent in self.checkers else calls for agent, calls in enumerate(self.calls)])

    @cached_property
    def readers(self) -> np.ndarray:
        return np.array(self.reads) != "task"

    @cached_property
    def reads_latest(self) -> np.ndarray:
        return np.array(self.reads) == "latest"

    @cached_property
    def revisers(self) -> tuple[int, ...]:
        """The agents that read earlier replies and give one of their own."""
        return tuple(agent for agent in self.answerers if self.readers[agent])

    @cached_property
    def tolerance(self) -> int:
        return tolerance(self.extractor)
