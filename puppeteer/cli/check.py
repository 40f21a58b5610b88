import logging
import math
import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING

from puppeteer.router.errors import PuppeteerError
from puppeteer.schema import Section

if TYPE_CHECKING:
    from puppeteer.pool.environment import Environment
    from puppeteer.recording.estimate import Estimate
    from puppeteer.recording.headroom import Headroom, Share

log = logging.getLogger(__name__)

SLOW_TO_READ = 10_000_000  # bytes of a recording
PILOT_TASKS = 100
FEW_TASKS = 30  # outside the test split
FEW_ANSWERS = 0.8


class Settings(Section):
    env: str
    """A folder with env.yaml, or a shipped name."""


def run(settings: Settings) -> None:
    from puppeteer.cli.check_live import live_outlook
    from puppeteer.pool.checking import cautions, checked_environment, missing_keys, sandbox_faults
    from puppeteer.pool.mistakes import listing
    from puppeteer.recording.estimate import estimate_recording
    from puppeteer.recording.headroom import measure_headroom
    from puppeteer.recording.outcomes import mistakes_in_logs
    from puppeteer.recording.replay import NothingRecorded, read_recorded
    from puppeteer.training.live_plan import LivePlan, is_deep, shallow
    from puppeteer.training.settings import Online

    env = checked_environment(settings.env, mistakes_in_logs)
    file, argument = env.folder / "env.yaml", shlex.quote(f"env={settings.env}")
    if env.recording_path.exists() and (size := env.recording_path.stat().st_size) > SLOW_TO_READ:
        log.info("Reading and scoring %.0f MB of recorded calls", size / 1e6)
    makes_calls = env.makes_calls and not env.simulated
    plan = LivePlan(env, Online()) if makes_calls and env.spec.tasks and is_deep(env) else None
    too_deep = plan is not None and plan.steps_per_task == math.inf
    estimate = estimate_recording(env) if makes_calls and not too_deep else None
    pilot = estimate_recording(plan.pilot) if plan else None
    live = live_outlook(plan, pilot, estimate, argument, _amount) if plan and pilot else []
    to_make = pilot if live else estimate if estimate and estimate.left else None
    try:
        headroom = None if env.spec.pipeline else measure_headroom(read_recorded(shallow(env) if too_deep else env))
    except NothingRecorded:
        if not env.makes_calls:
            raise
        headroom = None
    judged = headroom if headroom and headroom.tasks >= FEW_TASKS else None
    keys = missing_keys(dict(env.spec)) if to_make else []
    paragraphs = [
        [f"{file} is valid{', apart from its keys' if keys else ''}.", *(f"Note: {note}." for note in cautions(env))],
        list(_roles(env, argument)),
        list(_agents(env, headroom)) if headroom else [],
        list(_checkers(env, headroom)) if headroom and headroom.checkers else [],
        list(_judge(env)),
        list(_verdict(env, judged)) if judged else [],
        list(_passengers(env, judged)) if judged else [],
        list(_outlook(estimate)) if estimate and not live else [],
        live or list(_next(env, estimate, judged, argument)),
    ]
    print("\n\n".join("\n".join(lines) for lines in paragraphs if lines), flush=True)
    if faults := keys + (sandbox_faults(env, to_make.calls) if to_make else []):
        raise PuppeteerError(listing(file, faults))


def _roles(env: "Environment", argument: str) -> Iterator[str]:
    from puppeteer.pool.pipeline_spec import casting
    from puppeteer.pool.pipelines import pipeline_of

    if pipeline := env.spec.pipeline:
        roles = casting(pipeline, env.spec.agents, pipeline_of(env.folder, pipeline)[0].ROLES)
        yield f"The roles of {pipeline.kind}, each from its weakest agent to its strongest:"
        yield from (f"  {role:<12} {', '.join(names)}" for role, names in roles.items())
    if env.simulated:
        yield f"It is a simulation, and needs no recording. Next: puppeteer train {argument}"


def _range(share: "Share", digits: int = 0, unit: str = "") -> str:
    value, low, high = (f"{100 * figure:.{digits}f}" for figure in share)
    return f"{value}{unit} ({low} to {high})"


def _agents(env: "Environment", headroom: "Headroom") -> Iterator[str]:
    names = list(env.spec.agents)
    width = max(map(len, [*names, "agent"]))
    yield f"On {headroom.tasks:,} recorded tasks outside the test split, with 95% intervals:"
    yield f"  {'agent':<{width}}  {'score':>22}  answered  cost per call  beats all cheaper on"
    for agent, own in headroom.agents.items():
        figures = f"{_range(own.score, 1, '%'):>22}  {own.answered:>8.0%}  {own.cost:>13.3g}  {own.adds:>14,} tasks"
        yield f"  {names[agent]:<{width}}  {figures}"
    if headroom.tasks < FEW_TASKS:
        yield f"Those are too few to judge the pool by; that takes about {PILOT_TASKS} tasks."


def _checkers(env: "Environment", headroom: "Headroom") -> Iterator[str]:
    checkers = {list(env.spec.agents)[agent]: own for agent, own in headroom.checkers.items()}
    width = max(map(len, [*checkers, "checker"]))
    yield f"  {'checker':<{width}}  approves right drafts  approves wrong drafts  gave a verdict  cost per call"
    for name, own in checkers.items():
        approves = "  ".join(f"{_range(share, 1, '%'):>21}" for share in (own.on_right, own.on_wrong))
        yield f"  {name:<{width}}  {approves}  {own.decided:>14.0%}  {own.cost:>13.3g}"
    if mute := [name for name, own in checkers.items() if own.decided < FEW_ANSWERS]:
        yield f"Often without a verdict; look at max_tokens, the prompt or the tests: {', '.join(mute)}."
    if blind := [name for name, own in checkers.items() if not own.tells_apart and name not in mute]:
        yield f"Not yet shown to tell right drafts from wrong ones: {', '.join(blind)}."


def _judge(env: "Environment") -> Iterator[str]:
    from puppeteer.recording.judge_agreement import judge_agreement

    if not (found := judge_agreement(env)):
        return
    yield (
        f"The judge agrees with your own scores on {_range(found.agrees, unit='%')} of {found.replies:,} replies. "
        f"Its mean score on them is {found.judges:.2f}, and yours is {found.own:.2f}."
    )
    if found.agrees.low <= found.by_chance:
        yield (
            f"A judge that guessed would agree on {found.by_chance:.0%}, so this one is not shown to do better. "
            "Score more replies, or change its rubric or its model."
        )


def _verdict(env: "Environment", headroom: "Headroom") -> Iterator[str]:
    names = list(env.spec.agents)
    best = names[headroom.best]
    if not any(own.score.value for own in headroom.agents.values()):
        yield "No agent got any task right. Look at the gold answers, the grader and the prompts before you go on."
        return
    yield f"The pool {headroom.verdict} headroom over its best agent, {best}."
    yield (
        f"A perfect choice would gain {_range(headroom.gain, 1, ' points')}, "
        f"or match it for {_range(headroom.saving, unit='% less')}."
    )
    if headroom.verdict == "shows no useful":
        yield f"Use {best} alone, or add an agent that is much cheaper or makes other mistakes."
    else:
        yield "That is a ceiling, and counts lucky answers; a trained router gets part of it."
    if headroom.rival is not None:
        yield f"{names[headroom.rival]} costs less than {best}, and is not yet shown to be less accurate."
    if headroom.verdict == "may have":
        yield "More tasks would tell."


def _passengers(env: "Environment", headroom: "Headroom") -> Iterator[str]:
    """The agents that may not be worth recording."""
    from puppeteer.recording.headroom import share
    from puppeteer.recording.steps import StepSource

    names = list(env.spec.agents)
    # A planner or a search never answers; what it adds shows in the agents that read it.
    helpers = {
        agent.name for agent in (StepSource(env).agents.values() if env.makes_calls else ()) if not agent.answers
    }
    agents = {names[agent]: own for agent, own in headroom.agents.items() if names[agent] not in helpers}
    others = {name: own for name, own in agents.items() if name != names[headroom.best]}
    if idle := [name for name, own in others.items() if own.idle]:
        yield f"Adding nothing here, as a cheaper agent always did as well or none was right: {', '.join(idle)}."
        yield (
            f"  Each may still be the cheapest right one on up to {share(0, headroom.tasks).high:.1%} of all tasks, "
            "and its agreement may inform a router."
        )
    if guessing := [name for name, own in others.items() if own.guesses]:
        yield f"Not shown to beat guessing, and left out of the headroom: {', '.join(guessing)}."
    behind = {name: names[own.behind] for name, own in others.items() if own.behind is not None and not own.idle}
    for leader in dict.fromkeys(behind.values()):
        yield f"Less accurate than {leader}, and no cheaper: {', '.join(n for n in behind if behind[n] == leader)}."
    if mute := [
        name for name, own in agents.items() if own.answered < FEW_ANSWERS and name not in env.spec.only_logged
    ]:
        yield f"Often without an answer; raise max_tokens or edit the prompt before you record more: {', '.join(mute)}."


def _amount(cost: float) -> str:
    return f"{cost:,.0f}" if cost >= 100 else f"{cost:.3g}"


def _outlook(estimate: "Estimate") -> Iterator[str]:
    yield f"{estimate.covered:,} of {estimate.tasks:,} tasks are fully recorded."
    if estimate.unscored:
        yield f"{estimate.unscored:,} more have an answer that the grader gave no score; recording again will not help."
    if not estimate.left:
        return
    if estimate.from_pilot:
        low, high = max(0, estimate.cost - estimate.margin), estimate.cost + estimate.margin
        within = f" ({_amount(low)} to {_amount(high)})" if _amount(low) != _amount(high) else ""
        yield f"Going by their token counts, the rest will cost about {_amount(estimate.cost)}{within}:"
    else:
        yield f"If every reply fills its max_tokens, the rest will cost about {_amount(estimate.cost)}:"
    for backend, calls in estimate.calls.items():
        yield f"  {backend}: {calls:,.0f} calls, {_amount(estimate.costs[backend])}"
    if estimate.spent:
        total = _amount(estimate.spent + estimate.cost)
        yield f"The recorded calls cost {_amount(estimate.spent)} and are used again, which makes {total} in all."


def _next(env: "Environment", estimate: "Estimate | None", judged: "Headroom | None", argument: str) -> Iterator[str]:
    from puppeteer.pool.backends import backend_terms
    from puppeteer.recording.estimate import estimate_recording

    if estimate is None or not estimate.left:
        if estimate or judged:
            yield f"Next: puppeteer train {argument}"
        return
    if estimate.tasks - estimate.left < PILOT_TASKS < estimate.tasks and not judged:
        cost = _amount(estimate_recording(env, PILOT_TASKS).cost)
        about = "about" if estimate.from_pilot else "up to about"
        yield f"Next, a pilot of {PILOT_TASKS} tasks, for {about} {cost}. The full recording uses its calls again."
        yield f"  puppeteer record {argument} limit={PILOT_TASKS}"
        yield f"  puppeteer check {argument}"
    elif judged and judged.verdict == "shows no useful":
        yield f"Next, change the pool and repeat the pilot: puppeteer record {argument} limit={PILOT_TASKS}"
    elif judged and env.spec.outcomes:
        yield f"Next: puppeteer train {argument}"
        yield f"A larger sample trains a better router: puppeteer record {argument} limit=N"
    else:
        yield f"Next: puppeteer record {argument}"
    if any(terms.paid for terms in backend_terms(env).values()):
        yield "`record` asks before it spends; max_spend=X agrees beforehand, and caps it."
