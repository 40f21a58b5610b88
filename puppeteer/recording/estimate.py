"""What the rest of a recording will cost, worked out without making a call."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import fmean, stdev

from scipy.special import stdtrit
from tqdm import tqdm

from puppeteer.graders import Grader
from puppeteer.graders.calls import Scoring
from puppeteer.models.tokens import likely_prompt_tokens, most_completion_tokens
from puppeteer.models.types import Reply, Request
from puppeteer.pool.agents import Agent
from puppeteer.pool.backends import Terms, backend_terms
from puppeteer.pool.environment import Environment
from puppeteer.pool.pipelines import fixed_policies, pipeline_agents
from puppeteer.recording.branches import Branch, count_steps
from puppeteer.recording.replay import replay
from puppeteer.recording.runner import advance_by
from puppeteer.recording.steps import StepSource, tasks_to_record
from puppeteer.recording.store import Store
from puppeteer.router import Call, Step
from puppeteer.router.messages import ToolCall, read_tool_calls
from puppeteer.router.workflows.pipeline.context import DEFAULT_CALL_TOKENS, Context
from puppeteer.router.workflows.pipeline.workflow import PipelineWorkflow
from puppeteer.router.workflows.protocol import Conditions
from puppeteer.tasks.task import Task

SMALLEST_PILOT = 10  # fully recorded tasks
SAMPLE = 50  # tasks whose calls are imagined, where there is no pilot
_SAMPLE_STEPS = 2000  # fewer tasks are imagined if they would have more steps than this
_PILOT_LOOKED_FOR = 200  # among so many tasks
_TOOL_TOKENS = 1000  # an imagined tool's output


@dataclass(frozen=True)
class Estimate:
    tasks: int
    covered: int  # tasks with every step recorded and scored
    unscored: int  # tasks that lack no call, but have a step on which the grader reached no verdict
    from_pilot: bool  # if not, every reply is taken to fill its max_tokens and to differ from all others
    calls: dict[str, float]  # still to make, by back end
    costs: dict[str, float]
    per_task: float = 0.0  # the cost of all the calls of a typical task
    margin: float = 0.0  # from a pilot: half the width of the 95% interval of `cost`
    spent: float = 0.0  # what the recorded calls cost, at today's prices

    @property
    def left(self) -> int:
        """The tasks that `record` still has calls to make for."""
        return self.tasks - self.covered - self.unscored

    @property
    def cost(self) -> float:
        return sum(self.costs.values())


@dataclass
class _Bill:
    """One task's distinct calls, as costs by key and back end."""

    store: Store
    terms: Mapping[str, Terms]
    imagine: bool
    stored: dict[str, dict[bytes, float]] = field(default_factory=lambda: defaultdict(dict))
    imagined: dict[str, dict[bytes, float]] = field(default_factory=lambda: defaultdict(dict))
    lacking: dict[str, set[bytes]] = field(default_factory=lambda: defaultdict(set))
    misses: int = 0
    unscored: bool = False

    def reply(self, backend: str, request: Request) -> Reply | None:
        if reply := self.store.get(request):
            self.stored[backend][request.key] = self.terms[backend].price.of(reply)
            return reply
        self.misses += 1
        self.lacking[backend].add(request.key)
        if not self.imagine:
            return None
        tokens = _TOOL_TOKENS if backend.startswith("tool:") else most_completion_tokens(request)
        reply = Reply(request.key.hex().ljust(4 * tokens, "."), likely_prompt_tokens(request), tokens)
        reply = replace(reply, tool_calls=_imagined_call(request))
        self.imagined[backend][request.key] = self.terms[backend].price.of(reply)
        return reply

    def score(self, scoring: Scoring) -> bool:
        """Add the grader's calls. False if they are all stored, and give no verdict."""
        misses = self.misses
        no_verdict = replay(scoring, self.reply) is None and self.misses == misses
        self.unscored |= no_verdict
        return not no_verdict


def _imagined_call(request: Request) -> tuple[ToolCall, ...]:
    """A model is taken to call a tool whenever it may, so that an agent's loop runs to its limit."""
    if "tools" not in request.sampling or request.sampling.get("tool_choice") == "none":
        return ()
    function = request.sampling["tools"][0]["function"]
    arguments = dict.fromkeys((function.get("parameters") or {}).get("required") or (), request.key.hex())
    return read_tool_calls([{"name": function["name"], "arguments": arguments}])


def estimate_recording(env: Environment, limit: int | None = None) -> Estimate:
    """For a pilot of `limit` tasks, or for all."""
    source, tasks, terms = StepSource(env), tasks_to_record(env, limit), backend_terms(env)
    fill: Callable[[_Bill, Task], _Bill] = partial(_fill, source)
    if env.spec.pipeline:
        policies, sample_size = fixed_policies(env), SAMPLE
        fill = partial(_fill_pipeline, policies, pipeline_agents(policies[0], env), source.grader)
    else:
        steps = count_steps(source.specs, env.spec.workflow)
        sample_size = min(SAMPLE, max(1, _SAMPLE_STEPS // max(steps, 1)))
    begun = env.recording_path.exists() or env.spec.outcomes is not None
    with Store(env.recording_path if env.recording_path.exists() else None) as store:
        store.check_origins(terms.values())
        looked_up = tqdm(
            tasks if begun else [], "Reading the recording", unit="task", delay=2, leave=False, disable=None
        )
        bills = [fill(_Bill(store, terms, imagine=False), task) for task in looked_up]
        pilot = [bill for bill in bills if not bill.misses]
        rest = [task for task, bill in zip(tasks, bills, strict=True) if bill.misses] if begun else tasks
        # Tasks whose calls were all in imported logs say nothing of what a new call costs.
        typical = [bill.stored for bill in pilot if bill.stored or not env.spec.outcomes]
        priced = {backend for task in typical for backend in task}
        unpriced = env.spec.outcomes and any(bill.lacking.keys() - priced for bill in bills)
        from_pilot = (len(typical) >= SMALLEST_PILOT and not unpriced) or not rest
        if not from_pilot:
            sample = rest[:: -(-len(rest) // sample_size)]
            typical = [fill(_Bill(store, terms, imagine=True), task).imagined for task in sample]
    calls, costs = {}, {}
    for backend in terms if rest else ():
        if mean_calls := fmean(len(task[backend]) for task in typical):
            made = sum(len(bill.stored[backend]) for bill in bills if bill.misses and from_pilot)
            certain = sum(len(bill.lacking[backend]) for bill in bills)
            calls[backend] = max(certain, mean_calls * len(rest) - made)
            costs[backend] = fmean(sum(task[backend].values()) for task in typical) / mean_calls * calls[backend]
    totals = [sum(sum(paid.values()) for paid in task.values()) for task in typical]
    margin = cost_margin(totals, len(rest), sum(costs.values())) if from_pilot and rest else 0.0
    spent = sum({key: cost for bill in bills for paid in bill.stored.values() for key, cost in paid.items()}.values())
    unscored, per_task = sum(bill.unscored for bill in pilot), fmean(totals or [0])
    return Estimate(len(tasks), len(pilot) - unscored, unscored, from_pilot, calls, costs, per_task, margin, spent)


def cost_margin(totals: Sequence[float], rest: int, cost: float) -> float:
    """Half of Student's 95% prediction interval for `cost`, that of `rest` more tasks like those with these totals."""
    spread = stdev(totals) / fmean(totals) if any(totals) else 0.0
    return float(cost * stdtrit(len(totals) - 1, 0.975) * spread * (1 / len(totals) + 1 / rest) ** 0.5)


def episode_cost(env: Environment) -> float:
    """About what an episode of a pipeline's rules costs: a little less than all that `record` pays for a task."""
    return estimate_recording(env, _PILOT_LOOKED_FOR).per_task


def _fill_pipeline(
    policies: Sequence[PipelineWorkflow], agents: Mapping[str, Agent], grader: Grader, bill: _Bill, task: Task
) -> _Bill:
    if bill.imagine:  # an imagined reply would pass no gate, so each role is taken to be called twice
        context = Context(policies[0], task.question)
        for sample, role in enumerate(2 * list(context.workflow.roles)):
            prompt = (("user", task.question.ljust(4 * round(DEFAULT_CALL_TOKENS), ".")),)
            if agent := agents.get(context.default_agent(role)):
                replay(agent.reply_to(Call(agent.name, task.question, sample=sample, prompt=prompt)), bill.reply)
        return bill
    for policy in policies:
        episode = policy.start(task.question, Conditions(0.0), None)
        if advance_by(lambda call: replay(agents[call.agent].reply_to(call), bill.reply), episode):
            bill.score(grader.scoring(task, episode.answer))
    return bill


def _fill(source: StepSource, bill: _Bill, task: Task) -> _Bill:
    def take(task: Task, branch: Branch, read: Sequence[Step]) -> Step | None:
        agent, misses = source.agents.get(branch.agent), bill.misses
        # It makes no call, and the user's code must not meet an imagined answer.
        if agent and agent.function and bill.imagine:
            return Step(agent.name, "", None, 0.0)
        step = replay(source.perform(task, branch, read), bill.reply)
        if step and agent and bill.misses > misses and agent.answers:
            step = replace(step, answer=step.text if agent.extractor in ("text", "code") else step.text[:32])
        if step and source.grader.makes_calls and not bill.score(source.scoring(task, branch, step.answer)):
            return None  # `record` does not go on from this step
        return step

    source.walk(task, take)
    for _, scoring in source.audits(task):
        replay(scoring, bill.reply)
    return bill
