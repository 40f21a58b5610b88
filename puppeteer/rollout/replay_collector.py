"""The fast collector: it plays whole groups of episodes through a recorded pool, as arrays."""

from dataclasses import dataclass, field, replace

import numpy as np

from puppeteer.rollout.buffer import Rollout, Trajectories
from puppeteer.rollout.collector import ActionProbs, Schedule, generator
from puppeteer.rollout.conditions import ConditionRanges
from puppeteer.rollout.play import play, play_policy
from puppeteer.rollout.replay import Replay, ReplayState
from puppeteer.rollout.reward import Reward
from puppeteer.router.policy.network import joined
from puppeteer.router.workflows.pool.workflow import PoolWorkflow
from puppeteer.router.workflows.protocol import Choose


@dataclass(frozen=True)
class ReplayCollector:
    replay: Replay
    reward: Reward = field(default_factory=Reward)
    conditions: ConditionRanges = field(default_factory=ConditionRanges)

    @property
    def workflow(self) -> PoolWorkflow:
        return self.replay.workflow

    def collect(self, policy: ActionProbs, schedule: Schedule, seed: int, rounds: range) -> Rollout | None:
        rng = generator(seed, rounds[0], 0)
        return self.sample(policy, rng.choice(self.replay.training_tasks, schedule.groups), schedule.group_size, rng)

    def validate(self, choose: Choose | None, weight: float) -> tuple[float, float] | None:
        if not len(tasks := self.replay.tasks("validation", covered=True)):
            return None
        return play_policy(self.replay, self.workflow, choose, tasks, weight).means()

    def sample(self, policy: ActionProbs, tasks: np.ndarray, size: int, rng: np.random.Generator) -> Rollout | None:
        """Play a group of `size` episodes on each of these tasks, under conditions drawn for that group."""
        start = self.conditions.start(self.replay, tasks, rng)
        return (self._as_trees if self.replay.pool.paths == 1 else self._with_paths)(policy, start, size, rng)

    def _as_trees(self, policy: ActionProbs, state: ReplayState, size: int, rng: np.random.Generator) -> Rollout:
        replay, reward = self.replay, self.reward
        calls, episodes = len(replay.pool.options), len(state) * size
        visits, charged, parent = np.full(len(state), size), np.zeros(len(state)), np.arange(len(state))
        levels, states, score, cost, decisions = [], [], 0.0, 0.0, 0
        while len(state):
            states.append(state)
            obs, offered = replay.observe(state)
            probs = policy(obs)
            counts = rng.multinomial(visits, probs)
            returns = np.zeros(counts.shape)

            stopped, action = np.nonzero(counts[:, calls:])
            action += calls
            returned = replay.returned(state, stopped, action)
            returns[stopped, action] = charged[stopped] + reward.of_stop(replay.training_score[returned])
            score += replay.score[returned] @ counts[stopped, action]

            going, call = np.nonzero(counts[:, :calls])
            levels.append((obs, probs, counts, returns, parent, going, call))
            parent, decisions = decisions + going, decisions + len(state)
            state, visits = state.take(going), counts[going, call]
            paid = replay.call(state, call, offered[going, call])
            charged = charged[going] + reward.of_call(state.weight, paid, state.step + state.checks)
            cost += paid @ visits

        values = np.zeros(0)  # of the decisions one level down
        for _, _, counts, returns, _, going, call in reversed(levels):
            returns[going, call] = values
            values = np.einsum("da,da->d", counts, returns) / counts.sum(1)
        observations, *columns = list(zip(*levels, strict=True))[:5]
        probs, counts, returns, parent = map(np.concatenate, columns)
        means = float(score / episodes), float(cost / episodes)
        return Rollout(joined(observations), probs, counts, returns, parent, episodes, *means, states)

    def _with_paths(
        self, policy: ActionProbs, state: ReplayState, size: int, rng: np.random.Generator
    ) -> Rollout | None:
        """Each path is credited with the score of the vote, and with the costs of all paths."""
        replay, pool = self.replay, self.replay.pool
        start = state.take(np.arange(len(state) * size) // size)
        start.origin = np.arange(len(start))
        made, states = Trajectories(policy, rng.random((len(start), pool.paths * (pool.max_calls + 1)))), []

        def act(running: ReplayState, mask: np.ndarray) -> np.ndarray:
            states.append(running)
            return made.choose(replay.workflow.observe(running)._replace(mask=mask), running.origin)

        outcomes = play(replay, act, start, pool.paths)
        assert outcomes.caps is not None
        prices = start.price[start.origin[:, None, None], replay.agent[outcomes.rows]]
        paid = replay.cost_of(outcomes.rows, np.where(outcomes.caps, outcomes.caps, np.inf)) * prices
        charges = self.reward.of_call(start.weight[:, None, None], paid, np.arange(pool.max_calls) + 1).sum((1, 2))
        returns = self.reward.of_stop(replay.training_score[outcomes.returned]) + charges
        rollout = made.rollout(*(total.reshape(-1, size) for total in (returns, outcomes.score, outcomes.cost)))
        return rollout and replace(rollout, states=[ReplayState.joined(states).take(rollout.states)])
