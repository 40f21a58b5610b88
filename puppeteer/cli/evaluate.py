import logging
from pathlib import Path

from pydantic import NonNegativeFloat, PositiveInt

from puppeteer.evaluation.settings import EvalSettings
from puppeteer.router.errors import PuppeteerError
from puppeteer.schema import Section

log = logging.getLogger(__name__)


class Settings(Section):
    router: Path
    """A router's folder, or the run folder that holds it. For a pipeline, also rules, single or static."""
    env: str
    """A folder with env.yaml, or a shipped name."""
    out: Path
    """Where eval.json, episodes.jsonl and report.html go."""
    eval: EvalSettings = EvalSettings()
    concurrency: PositiveInt = 64
    """For a pipeline, which makes the calls that its recording lacks: calls in flight, over all models."""
    max_spend: NonNegativeFloat | None = None
    """For a pipeline: the most that this run may spend. Without it, paid models start only if you confirm."""


def run(settings: Settings) -> None:
    held = (settings.out / "router").resolve()
    if (held / "router.json").exists() and settings.router.resolve() not in (held, settings.out.resolve()):
        # Its report would be lost, and its export would carry these figures.
        raise PuppeteerError(f"{settings.out} is the run folder of another router; give another out=")
    from puppeteer.evaluation.evaluate import evaluate
    from puppeteer.evaluation.summary import summary
    from puppeteer.pool.environment import load_environment
    from puppeteer.rollout.live import router_for

    env, calling = load_environment(settings.env), settings.model_dump(include={"concurrency", "max_spend"})
    results = evaluate(router_for(settings.router, env), env, settings.out, settings.eval, **calling)
    log.info("The report is in %s", settings.out / "report.html")
    print(summary(results))
