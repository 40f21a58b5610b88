import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING

from puppeteer.router.errors import PuppeteerError
from puppeteer.schema import Section

if TYPE_CHECKING:
    from puppeteer.pool.environment import Environment
    from puppeteer.recording.estimate import Estimate
    from puppeteer.recording.headroom import Headroom

PILOT_TASKS = 100
FEW_TASKS = 30
# With less than both of these even in hindsight, a router has nothing to learn.
LEAST_GAIN, LEAST_SAVING = 0.02, 0.1


class Settings(Section):
    env: str
    """A folder with env.yaml, or a shipped name."""


def run(settings: Settings) -> None:
    from puppeteer.pool.checking import cautions, checked_environment, missing_keys
    from puppeteer.recording.estimate import estimate_recording
    from puppeteer.recording.headroom import measure_headroom
    from puppeteer.recording.replay import read_recorded

    env = checked_environment(settings.env)
    recorded = (env.spec.outcomes or env.recording_path.exists()) and not env.spec.pipeline
    headroom = measure_headroom(read_recorded(env)) if recorded else None
    estimate = estimate_recording(env) if env.spec.tasks and not env.simulated else None
    paragraphs = [
        [f"{env.folder / 'env.yaml'} is valid.", *(f"Note: {caution}." for caution in cautions(env))],
        list(_roles(env, settings.env)),
        list(_agents(env, headroom)) if headroom else [],
        list(_verdict(env, headroom)) if headroom else [],
        list(_outlook(estimate, settings.env)) if estimate else [],
    ]
    print("\n\n".join("\n".join(lines) for lines in paragraphs if lines))
    if estimate and estimate.covered < estimate.tasks and (keys := missing_keys(dict(env.spec))):
        raise PuppeteerError("\n  ".join(keys))


def _roles(env: "Environment", name: str) -> Iterator[str]:
    from puppeteer.pool.pipeline_spec import casting

    if pipeline := env.spec.pipeline:
        yield f"The roles of {pipeline.kind}, each from its weakest agent to its strongest:"
        yield from (f"  {role:<12} {', '.join(names)}" for role, names in casting(pipeline, env.spec.agents).items())
    if env.simulated:
        yield f"It is a simulation, and needs no recording. Next: puppeteer train {shlex.quote(f'env={name}')}"


def _agents(env: "Environment", headroom: "Headroom") -> Iterator[str]:
    names = list(env.spec.agents)
    width = max(map(len, [*names, "agent"]))
    yield f"On {headroom.tasks:,} recorded tasks outside the test split:"
    yield f"  {'agent':<{width}}    score  answered  cost per call  beats all cheaper on"
    for agent, own in headroom.agents.items():
        figures = f"{own.score:>7.1%}  {own.answered:>8.0%}  {own.cost:>13.3g}  {own.adds:>14,} tasks"
        yield f"  {names[agent]:<{width}}  {figures}"


def _verdict(env: "Environment", headroom: "Headroom") -> Iterator[str]:
    from puppeteer.pool.agents import load_agents

    if headroom.tasks < FEW_TASKS:
        yield f"Those are too few to judge the pool by; record about {PILOT_TASKS}."
        return
    names = list(env.spec.agents)
    worthwhile = headroom.gain >= LEAST_GAIN or headroom.saving >= LEAST_SAVING
    clear = headroom.gain > headroom.gain_margin or headroom.saving >= LEAST_SAVING
    has = "has no useful" if not worthwhile else "has" if clear else "may have"
    yield (
        f"The pool {has} headroom over its best agent, {names[headroom.best]}: "
        f"a perfect choice would gain {100 * headroom.gain:.1f} ± {100 * headroom.gain_margin:.1f} points, "
        f"or match it for {max(0, headroom.saving):.0%} less."
    )
    if worthwhile:
        yield "That is a ceiling, and counts lucky guesses; a trained router gets part of it."
    else:
        yield f"Use {names[headroom.best]} alone, or add an agent that is much cheaper or makes other mistakes."
    # A planner or a search never answers; what it adds shows in the agents that read it.
    needed = {names[headroom.best], *(a.name for a in (load_agents(env) if env.spec.tasks else ()) if not a.answers)}
    if idle := [names[a] for a, own in headroom.agents.items() if not own.adds and names[a] not in needed]:
        yield f"Adding nothing here, as a cheaper agent always did as well or none was right: {', '.join(idle)}."


def _outlook(estimate: "Estimate", env: str) -> Iterator[str]:
    yield f"{estimate.covered:,} of {estimate.tasks:,} tasks are fully recorded."
    argument = shlex.quote(f"env={env}")
    if estimate.covered == estimate.tasks:
        yield f"Next: puppeteer train {argument}"
        return
    if estimate.from_pilot:
        yield f"Going by those, the rest will cost about {estimate.cost:.3g}:"
    else:
        yield f"If every reply fills its max_tokens, the rest will cost about {estimate.cost:.3g}:"
    for backend, calls in estimate.calls.items():
        yield f"  {backend}: {calls:,.0f} calls, {estimate.costs[backend]:.3g}"
    if estimate.from_pilot or estimate.tasks <= PILOT_TASKS:
        yield f"Next: puppeteer record {argument}"
    else:
        yield f"Next, a pilot to check again: puppeteer record {argument} limit={PILOT_TASKS}"
