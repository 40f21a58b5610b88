"""An episode of the pool workflow: one path or several, each calling agents until it stops with an answer."""

import math
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, Self, cast

import numpy as np

from ...answers.checks import read_verdict
from ...answers.extraction import canonical, extract, unfitting
from ...answers.structured import answer_fits
from ...episode import Call, Episode, Step
from ...errors import PuppeteerError
from ...policy.encoder import in_background
from ...policy.network import Observation
from ..protocol import Choose, Conditions
from .masks import barred, legal
from .paths import branch, winner
from .pool import Pool
from .state import State, logged_reads, start, step_bits, was_read
from .transition import Results, advance

if TYPE_CHECKING:
    from .workflow import PoolWorkflow


@dataclass
class _Node:
    """A state that never changes once it is read, with what has been worked out from it."""

    state: State
    obs: Observation | None = None
    choice: np.ndarray | None = None  # [1]: the router's action, if `work_out` has found it
    after: dict[tuple[int, Step], "_Node"] = field(default_factory=dict)
    # Of a start: each agent's logit from the question's words. Until they are read, `state.cost` holds price factors.
    by_words: np.ndarray | None = None

    def copy(self) -> "_Node":
        return _Node(State.joined([self.state]))


@dataclass
class _Path:
    node: _Node
    steps: list[Step] = field(default_factory=list)  # the replies, without the verdicts
    action: int | None = None  # decided, and not yet carried out; a stop stays here
    call: Call | None = None  # that carries it out
    seconds: float = 0.0  # that its calls have taken

    @property
    def state(self) -> State:
        return self.node.state


class Move(NamedTuple):
    """A step that is about to be taken from a node; with no step, the node itself."""

    episode: "PoolEpisode"
    node: _Node
    step: Step | None
    option: int = 0
    seconds: float = 0.0  # that the path had taken before it


class PoolEpisode(Episode):
    workflow: "PoolWorkflow"

    def __init__(self, workflow: "PoolWorkflow", question: str, conditions: Conditions, choose: Choose | None) -> None:
        super().__init__(workflow, question, conditions)
        pool, paths = workflow.pool, conditions.paths or 1
        self.pool, self.estimates, self._choose = pool, workflow.estimates, choose
        factors = np.ones((1, len(pool.options)))
        for agent, factor in conditions.price_factors.items():
            factors[0, pool.option_agent == pool.index(agent)] = factor
        budget = math.inf if conditions.budget is None else conditions.budget / pool.cost_unit / paths
        self.text = workflow.text_of(self.question)
        available, weight = pool.without(conditions.unavailable), conditions.cost_weight
        if self.question.needs or conditions.deadline is not None:
            available &= pool.able(self.question.needs) & _in_time(pool, conditions, 0.0)
        cut_offs = conditions.cut_offs if isinstance(conditions.cut_offs, bool) else ~pool.without(conditions.cut_offs)
        unread = np.zeros_like(factors), factors
        self._root = _Node(start(pool, *unread, weight, budget, available, conditions.decline, cut_offs))
        self._paths = [_Path(self._root) for _ in range(paths)]

    def twin(self, choose: Choose) -> Self:
        """A state that both episodes reach is worked out once."""
        twin = copy(self)
        Episode.__init__(twin, self.workflow, self.question, self.conditions)
        twin._choose, twin._paths = choose, [_Path(self._root) for _ in self._paths]
        return twin

    async def read_ahead(self, step: Step | None = None) -> None:
        if heads := self.estimates.heads:
            if self._root.by_words is None:
                await in_background(heads.of_questions, [self.text], np.zeros(len(self.pool.agents)))
            if step and step.answer:
                await in_background(heads.of_replies, [self.text], [step.written], np.zeros(1))

    def move(self, call: Call | None = None, step: Step | None = None) -> Move:
        """For `work_out`: the start, or a call's reply."""
        path = call and self._paths[call.path]
        return Move(self, path.node, step, path.action or 0, path.seconds) if path else Move(self, self._root, step)

    def next_calls(self) -> list[Call]:
        if self._root.by_words is None:
            _read_questions([self])
        if len(self._paths) > 1 and all(path.action is None and not path.steps for path in self._paths):
            branch(self.pool, legal(self.pool, self._paths[0].state), len(self._paths), self._decide)
        for index, path in enumerate(self._paths):
            if path.action is None:
                self._decide(index)
        return [path.call for path in self._paths if path.call]

    def _decide(self, index: int, mask: np.ndarray | None = None) -> np.ndarray:
        pool, path = self.pool, self._paths[index]
        state, taken = path.state, len(path.steps)
        needs, conditions, seconds = self.question.needs, self.conditions, path.seconds
        obs = path.node.obs = path.node.obs or self.workflow.observe(state)
        obs, action = (obs, path.node.choice) if mask is None else (obs._replace(mask=mask), None)
        action = self._act(state, obs) if action is None else action

        def why(masked: int) -> str:  # without `self`, or a finished episode would wait for the garbage collector
            agents = len(pool.options)
            if masked < agents:
                unable, late = ~pool.able(needs), ~_in_time(pool, conditions, seconds)
                own = {"cannot take the question": unable, "past the deadline": late}
                reasons = {reason: where[pool.option_agent] for reason, where in own.items()} | barred(pool, state)
                reasons["unavailable"] = reasons["unavailable"] & ~(unable | late)[pool.option_agent]
                held = [reason for reason, where in reasons.items() if np.broadcast_to(where, (1, agents))[0, masked]]
                return ", ".join(held) or "taken by another path"
            if masked == len(pool.actions) - 1:
                return "declining is off"
            if masked - agents >= taken:
                return "no such step yet"
            if state.slot[0, masked - agents] == masked - agents:
                return "does not fit the tools or the format"
            return "same as an earlier answer" if path.steps[masked - agents].answer else "the step gave no answer"

        self._note(obs, int(action[0]), why, index)
        path.action = int(action[0])
        path.call = self._call_of(index)
        return action

    def _act(self, state: State, obs: Observation) -> np.ndarray:
        return self._choose(obs) if self._choose else self.workflow.act(None, state, obs.mask)

    def _apply(self, call: Call, step: Step | None) -> None:
        path = self._paths[call.path]
        option, path.action, path.call = path.action or 0, None, None
        if step is None:
            for other in self._paths:
                other.node = other.node.copy()
                other.state.available[0, self.pool.index(call.agent)] = False
            return
        if (option, step) not in path.node.after:
            path.node.after[option, step] = _Node(_observed([Move(self, path.node, step, option, path.seconds)]))
        path.node = path.node.after[option, step]
        path.seconds += _seconds(self.pool, step)
        path.steps += [step] if self.pool.option_check[option] < 0 else []

    def _returned(self) -> Step | None:
        steps = [
            [*path.steps, None][min((path.action or 0) - len(self.pool.options), len(path.steps))]
            for path in self._paths
        ]
        if len(steps) == 1:
            return steps[0]
        signatures = [self.signature_of(step) if step else 0 for step in steps]
        return steps[winner(self.pool, np.array([signatures], np.uint64))[0]]

    def signature_of(self, step: Step) -> int:
        signed = self.pool.signature(step.answer, self.text)
        return (
            unfitting(signed)
            if self.pool.checks_fit and not answer_fits(self.question, step.text, step.answer)
            else signed
        )

    def _estimate(self, call: Call) -> float:
        return float((path := self._paths[call.path]).state.cost[0, path.action]) * self.pool.cost_unit

    def _call_of(self, index: int) -> Call | None:
        pool, path = self.pool, self._paths[index]
        if path.action is None or path.action >= len(pool.options):
            return None
        (agent, cap, _), state, sample = pool.options[path.action], path.state, 0
        if (check := pool.option_check[path.action]) >= 0:
            read = state.target[0, [check]]
        elif pool.reads[agent] == "logged":
            bits, samples = logged_reads(pool, state, agent)
            read, sample = np.flatnonzero(bits & step_bits(pool)), samples[0]
        elif pool.readers[agent]:
            read = np.flatnonzero(was_read(pool, state, pool.reads_latest[[agent]]))
        else:
            read, sample = np.zeros(0, int), state.made[0, agent]
        steps = tuple(path.steps[step] for step in read)
        return Call(pool.agents[agent], self.question, steps, int(sample), index, max_tokens=cap)

    def _asked(self, agent: str | Call) -> tuple[int, Call]:
        self.pool.index(agent.agent if isinstance(agent, Call) else agent)  # names the agents, after a misspelling
        return super()._asked(agent)

    def _verdict(self, call: Call, reply: str) -> float | None:
        if self.pool.index(call.agent) not in self.pool.checkers:
            return None
        return read_verdict(reply)

    def _read(self, call: Call, reply: str, answer: str | None) -> str | None:
        if self.pool.index(call.agent) in self.pool.checkers:
            return None
        return answer_in(self.pool, call.agent, reply, answer)


def work_out(moves: Sequence[Move]) -> None:
    """Do in one batch what these episodes of one router would each do next: read a reply, and decide."""
    if unread := [move.episode for move in moves if move.episode._root.by_words is None]:
        _read_questions(unread)
    nodes = [move.node for move in moves if not move.step]
    states = [node.state for node in nodes]
    if replies := [move for move in moves if move.step]:
        states.append(after := _observed(replies))
        for index, (_, node, step, option, _) in enumerate(replies):
            nodes.append(node.after.setdefault((option, cast(Step, step)), _Node(after.only(index))))
    first, state = moves[0].episode, State.joined(states)
    actions = first._act(state, obs := first.workflow.observe(state))
    for index, node in enumerate(nodes):
        node.obs, node.choice = (
            Observation(*[array[index : index + 1] for array in obs]),
            actions[index : index + 1],
        )


def _read_questions(episodes: Sequence[PoolEpisode]) -> None:
    estimates, questions = episodes[0].estimates, [episode.text for episode in episodes]
    by_words, costs = estimates.of_questions(questions)
    priors = estimates.heads.of_questions(questions, by_words) if estimates.heads else by_words
    for episode, plain, prior, cost in zip(
        episodes, by_words, *estimates.of_options(episodes[0].pool, priors, costs), strict=True
    ):
        root = episode._root
        if root.by_words is None:  # twins share it
            root.by_words, root.state.prior[0] = plain, prior
            if not episode.question.is_plain:
                cost = cost + episode.workflow.prompt_costs(episode.question)[episode.pool.option_agent]
            root.state.cost *= cost


def _observed(moves: Sequence[Move]) -> State:
    pool, estimates = moves[0].episode.pool, moves[0].episode.estimates
    steps = [cast(Step, move.step) for move in moves]
    state, evidence = State.joined(move.node.state for move in moves), np.zeros(len(moves))
    option = np.array([move.option for move in moves])
    agent = pool.option_agent[option]
    if read := [index for index, step in enumerate(steps) if step.answer]:
        questions = [moves[index].episode.text for index in read]
        texts, answers = [steps[index].written for index in read], [steps[index].answer or "" for index in read]
        prior = np.array([moves[index].episode._root.by_words for index in read])[np.arange(len(read)), agent[read]]
        logits = estimates.of_replies(texts, answers, agent[read], prior, questions, np.arange(len(read)))
        evidence[read] = estimates.heads.of_replies(questions, texts, logits) if estimates.heads else logits
    tokens = np.array([np.nan if step.output_tokens is None else step.output_tokens for step in steps])
    results = Results(
        option,
        np.array([step.cost / pool.cost_unit for step in steps]),
        np.array(
            [move.episode.signature_of(step) for step, move in zip(steps, moves, strict=True)],
            np.uint64,
        ),
        estimates.with_tokens(evidence, agent, np.where(state.may_cut.any(1), tokens, np.nan)),  # as in a replay
        np.array([step.cut_off and not step.answer for step in steps]) & (pool.option_cap[option] < np.inf),
        np.array([0.5 if step.verdict is None else step.verdict for step in steps]),
    )
    advance(pool, estimates, state, results)
    for index, (move, step) in enumerate(zip(moves, steps, strict=True)):
        if move.episode.conditions.deadline is not None:
            state.available[index] &= _in_time(pool, move.episode.conditions, move.seconds + _seconds(pool, step))
    return state


def _seconds(pool: Pool, step: Step) -> float:
    return float(pool.latency[pool.index(step.agent)]) if step.seconds is None else step.seconds


def _in_time(pool: Pool, conditions: Conditions, seconds: float) -> np.ndarray:
    """[agents]: whose call is expected to end by the deadline, once so many seconds have passed."""
    return seconds + pool.latency <= (math.inf if conditions.deadline is None else conditions.deadline)


def answer_in(pool: Pool, agent: str, reply: str, answer: str | None) -> str | None:
    if answer is not None:
        return canonical(pool.extractor, str(answer))
    if pool.extractor is None:
        raise PuppeteerError('this router has no answer extractor; pass answer= to observe(), "" if there is none')
    if agent in pool.given_by:
        raise PuppeteerError(
            f"the answer of {agent} cannot be read from its reply, as when it is a program's output; "
            'pass answer= to observe(), "" if there is none'
        )
    return extract(pool.extractor, reply)
