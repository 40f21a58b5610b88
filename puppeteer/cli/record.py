import asyncio
from typing import TYPE_CHECKING

from pydantic import NonNegativeFloat, PositiveInt

from puppeteer.router.errors import PuppeteerError
from puppeteer.schema import Section

if TYPE_CHECKING:
    from puppeteer.recording.record import Summary


class Settings(Section):
    env: str
    """A folder with env.yaml, or a shipped name."""
    concurrency: PositiveInt = 64
    """Calls in flight, over all models."""
    max_spend: NonNegativeFloat | None = None
    """The most that this run may spend, in the prices' unit. Without it, paid models start only if you confirm."""
    limit: PositiveInt | None = None
    """Record only so many tasks, drawn at random: a pilot for `check`, or a sample of imported logs."""
    allow_unreadable: bool = False
    """Go on even if most replies hold no answer."""


def run(settings: Settings) -> None:
    from puppeteer.pool.environment import load_environment
    from puppeteer.recording.estimate import estimate_recording
    from puppeteer.recording.record import record
    from puppeteer.recording.spending import agreed_limit

    env = load_environment(settings.env)
    max_spend = agreed_limit(env, settings.max_spend, lambda: estimate_recording(env, settings.limit).cost)
    summary = asyncio.run(record(env, settings.concurrency, max_spend, settings.limit, None, settings.allow_unreadable))
    print(_account(summary))
    if summary.stopped:
        raise PuppeteerError(summary.stopped)
    if summary.missing:
        examples = "".join(f"\n  task {task}: {why}" for task, why in list(summary.missing.items())[:3])
        raise PuppeteerError(
            f"tasks that lack a step: {len(summary.missing):,}. Run again to retry, or train without them{examples}"
        )


def _account(summary: "Summary") -> str:
    lines = [f"{summary.calls_made:,} new calls cost {summary.spent:.4g}."]
    if not summary.stopped:
        lines.append(f"{summary.covered:,} of {summary.tasks:,} tasks are fully recorded.")
    if summary.unscored:
        lines.append(f"{summary.unscored:,} answers have no score, as the judge gave none; their steps are left out.")
    if summary.maybe_spent:
        lines.append(f"Attempts without a reply or without usage may have cost up to {summary.maybe_spent:.3g} more.")
    if summary.calls_estimated:
        lines.append(f"{summary.calls_estimated:,} replies came without token counts, so theirs are estimated.")
    return "\n".join(lines)
