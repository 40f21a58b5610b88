import asyncio
import logging
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic import Field, NonNegativeFloat, PositiveFloat

from puppeteer.evaluation.text import printable
from puppeteer.router.errors import PuppeteerError
from puppeteer.router.workflows.pool.paths import MAX_PATHS
from puppeteer.schema import Section
from puppeteer.shipped_files import shipped

if TYPE_CHECKING:
    from puppeteer.pool.environment import Environment
    from puppeteer.rollout.prices import Repriced
    from puppeteer.router import Episode

log = logging.getLogger(__name__)


class Settings(Section):
    router: Path
    """A router's folder, or the run folder that holds it. For a pipeline, also rules, single or static."""
    env: str
    """The environment whose agents are called."""
    question: str
    """Taken as typed."""
    cost_weight: NonNegativeFloat | None = None
    """The quality that one cost unit is worth. By default it is the weight that the router's report recommends."""
    spend: NonNegativeFloat | None = None
    """In place of cost_weight: the mean spend per question to aim at, in the prices' unit."""
    quality: Annotated[float, Field(ge=0, le=1)] | None = None
    """In place of cost_weight: the quality to aim at, from 0 to 1."""
    budget: NonNegativeFloat | None = None
    """The most that this question may cost, in the prices' unit."""
    max_spend: PositiveFloat | None = None
    """The most that may be paid for new calls. Without it or a budget, paid models start only if you confirm."""
    unavailable: tuple[str, ...] = ()
    """Agents not to call, such as [large,judge]."""
    paths: Annotated[int, Field(ge=1, le=MAX_PATHS)] | None = None
    """Parallel paths; by default, as many as in training."""
    decline: bool = False
    """Lets a pool's router give no answer where it expects none to be worth its cost."""
    cut_offs: bool = True
    """Lets the router cap the tokens of a call, where it was trained to and the model's server honours that."""


def run(settings: Settings) -> None:
    from puppeteer.pool.environment import load_environment
    from puppeteer.recording.caller import Store, agreed_limit, open_caller
    from puppeteer.rollout.cut_offs import CutOffs
    from puppeteer.rollout.live import agents_for, answer, router_for
    from puppeteer.rollout.prices import follow_prices

    env = load_environment(settings.env)
    router = router_for(settings.router, env)
    agents, weight = agents_for(router, env), settings.cost_weight
    if not settings.question.strip():
        raise PuppeteerError("the question is empty")
    repriced, is_shipped = follow_prices(router, env), env.folder.parent == shipped("envs").resolve()
    cut_offs = CutOffs(router, env, None if is_shipped else env.folder)
    capped = settings.cut_offs and cut_offs.agents()
    if settings.spend is not None or settings.quality is not None:
        if weight is not None:
            raise PuppeteerError("give only one of cost_weight, spend and quality")
        capped = capped is True  # the router was measured with all of its cut-offs, and with none
        weight = router.weight_for(spend=settings.spend, quality=settings.quality, cut_offs=capped)
        if repriced.factors:
            log.warning("spend and quality are aimed at by figures from training, when prices were different")
    episode, estimate = _begin(repriced, env, settings, weight, capped)
    max_spend = agreed_limit(env, settings.max_spend or settings.budget, estimate)

    async def ask() -> float:
        store = Store() if is_shipped else None  # a shipped recording stays as it is
        async with open_caller(env, max_spend=max_spend, store=store, grading=False, interactive=True) as caller:
            only_cap = settings.max_spend is None and settings.budget is not None
            await answer(episode, agents, caller, settings.budget, budget_is_max_spend=only_cap, cut_offs=cut_offs)
        return caller.spent

    spent = asyncio.run(ask())
    print(_account(episode, spent, env.simulated))


def _begin(
    repriced: "Repriced", env: "Environment", settings: Settings, weight: float | None, cut_offs: bool | list[str]
) -> tuple["Episode", Callable[[], float]]:
    """The episode, and a generous estimate of its cost."""
    from puppeteer.recording.estimate import episode_cost

    router = repriced.router
    conditions = {
        "cost_weight": weight,
        "budget": settings.budget,
        "unavailable": settings.unavailable,
        "decline": settings.decline,
        "cut_offs": cut_offs,
    }
    if router.workflow.kind == "pool":
        costs = router.workflow.estimates.mean_cost * [repriced.factors.get(agent, 1) for agent in router.agents]
        estimate = float(costs.sum()) * router.workflow.cost_unit * (settings.paths or router.workflow.pool.paths)
        return repriced.start(settings.question, paths=settings.paths, **conditions), lambda: estimate
    if settings.paths:
        raise PuppeteerError("paths= is for a pool; a pipeline runs its own calls in parallel")
    return repriced.start(settings.question, **conditions), lambda: 2 * episode_cost(env)


def _account(episode: "Episode", spent: float, simulated: bool) -> str:
    from puppeteer.rollout.live import why_no_call
    from puppeteer.router.workflows.pipeline.episode import PipelineEpisode

    lines, chosen = [], episode.answered_by
    if isinstance(episode, PipelineEpisode):
        counts = f"{len(episode.steps)} calls used {episode.tokens:,} tokens"
        lines += [episode.audit, "", f"{counts}, and {episode.context.invalid} replies failed the gate."]
    else:
        for number, step in enumerate(episode.steps, 1):
            verdict = "" if step.verdict is None else f", verdict {step.verdict:g}"
            text = f"(cut off after {step.output_tokens:.0f} tokens)" if step.cut_off else step.text.strip()
            lines += [f"{number}. {step.agent} (cost {step.cost:.3g}{verdict})", textwrap.indent(text, "   ")]
        lines.append("")
    paid = "in a simulation, with no language model" if simulated else f"of which {spent:.3g} was paid now"
    lines.append(f"The calls cost {episode.cost:.3g}, {paid}.")
    if chosen and isinstance(episode, PipelineEpisode):
        lines += ["", chosen.text]
    elif chosen:
        lines.append(f"Answer, from {chosen.agent}: {chosen.answer}")
    elif episode.steps:
        lines.append("No answer: no reply held one that the router would return.")
    else:
        lines.append(f"No answer: {why_no_call(episode)}.")
    return printable("\n".join(lines))
