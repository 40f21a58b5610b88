from pathlib import Path

from pydantic import NonNegativeFloat, PositiveInt

from puppeteer.evaluation.settings import EvalSettings
from puppeteer.schema import Section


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
    from puppeteer.evaluation.evaluate import evaluate
    from puppeteer.evaluation.summary import summary

    given = dict(settings)
    print(summary(evaluate(given.pop("router"), **given), settings.router, settings.env))
