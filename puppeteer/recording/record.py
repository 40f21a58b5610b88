"""Filling a recording: every step of every task, to the workflow's depth."""

import asyncio
from collections.abc import Iterator, Sequence

from tqdm import tqdm

from puppeteer.pool.agents import Agent, Step, load_agents
from puppeteer.pool.backends import open_backends
from puppeteer.pool.environment import Environment
from puppeteer.pool.spec import WorkflowSpec
from puppeteer.recording.branches import Branch, open_branches
from puppeteer.recording.caller import Caller
from puppeteer.recording.store import Store
from puppeteer.tasks.loading import load_tasks
from puppeteer.tasks.task import Task


async def record(env: Environment, concurrency: int = 256) -> int:
    """Make the calls that the recording lacks, and return their number."""
    agents = load_agents(env)
    assert env.spec.tasks
    tasks = load_tasks(env.spec.tasks, env.folder)
    with Store(env.recording_path, writable=True) as store, tqdm(total=len(tasks), unit="task") as progress:
        async with open_backends(env) as backends:
            caller = Caller(store, backends, concurrency)

            async def work(queue: Iterator[Task]) -> None:
                for task in queue:
                    await _record_task(task, agents, env.spec.workflow, caller)
                    progress.update()

            queue = iter(tasks)
            await asyncio.gather(*(work(queue) for _ in range(concurrency)))
    return caller.calls_made


async def _record_task(task: Task, agents: Sequence[Agent], workflow: WorkflowSpec, caller: Caller) -> None:
    known: dict[Branch, Step] = {}
    while branches := open_branches([agent.spec for agent in agents], workflow, known):
        steps = [
            caller.run(agents[branch.agent].perform(task.question, [known[b] for b in branch.read], branch.sample))
            for branch in branches
        ]
        known.update(zip(branches, await asyncio.gather(*steps), strict=True))
