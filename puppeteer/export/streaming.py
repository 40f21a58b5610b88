"""Passing a reply on while it is being written. That is right only where no other reply could be chosen over it."""

import math
from collections import Counter
from collections.abc import Callable

import numpy as np

from puppeteer.models.types import Delta
from puppeteer.pool.agents import Agent
from puppeteer.router import Call, Episode
from puppeteer.router.answers.vocabulary import TAGS
from puppeteer.router.workflows.pool.episode import PoolEpisode


def is_certain(episode: Episode, call: Call, agent: Agent) -> bool:
    """Whether the reply to the call that an episode waits for will be the one shown, whatever it says."""
    if not agent.answers or agent.tool or agent.loop or call.max_tokens:
        return False
    if episode.question.response_format and not agent.constrained:
        return False  # its JSON may have to be taken out of a code fence
    if episode.unlike:
        return True
    if not isinstance(episode, PoolEpisode) or episode.conditions.decline or (episode.conditions.paths or 1) > 1:
        return False
    return not any(step.answer for step in episode.steps) and not _may_call_again(episode, call)


def _may_call_again(episode: PoolEpisode, call: Call) -> bool:
    pool, called = episode.pool, [earlier.agent for earlier in (*episode.calls, call)]
    if len(called) >= pool.max_calls:
        return False
    made = np.bincount(list(map(pool.index, called)), minlength=len(pool.agents))
    # An agent that is masked now stays so, unless it only waits for something to read.
    unmasked = np.isin(np.arange(len(made)), pool.option_agent[episode.observations[-1].mask[0, : len(pool.options)]])
    left = (unmasked | (pool.readers & pool.without(episode.conditions.unavailable))) & (made < pool.call_limits)
    if not episode.workflow.cascades:
        return bool(left.any())
    weight = math.log(episode.conditions.cost_weight + 1e-9)
    _, cascade = min(episode.workflow.cascades, key=lambda rule: abs(math.log(rule[0] + 1e-9) - weight))
    planned = Counter(pool.option_agent[list(cascade.order)].tolist())
    due = [agent for agent, calls in planned.items() if calls > made[agent]]
    return bool(left[[*due, *pool.option_agent[list(cascade.checkers)]]].any())


class Relay:
    """A `Listener` that passes on what a client is to see: no opening thought, and no space around the text."""

    def __init__(self, send: Callable[[Delta], None]) -> None:
        self._send = send
        self.started = False  # once it has, the reply cannot be replaced by another
        self.broken = False
        self.on_break: Callable[[], object] = lambda: None
        self._held, self._in_text = "", False

    def add(self, delta: Delta) -> None:
        if self.broken:
            return
        if delta.call is None:
            delta = Delta(self._visible(delta.text))
        if delta.text or delta.name:
            self.started = True
            self._send(delta)

    def fail(self) -> None:
        self._held = ""
        if self.started and not self.broken:
            self.broken = True
            self.on_break()

    def _visible(self, text: str) -> str:
        self._held += text
        while not self._in_text:
            self._held = self._held.lstrip()
            closing = next((end for start, end in TAGS["thoughts"] if self._held.startswith(start)), None)
            if closing and closing in self._held:
                self._held = self._held.partition(closing)[2]
            elif closing or any(start.startswith(self._held) for start, _ in TAGS["thoughts"]):
                return ""
            else:
                self._in_text = True
        shown = self._held.rstrip()
        self._held = self._held[len(shown) :]
        return shown
