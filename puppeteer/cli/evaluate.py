from pathlib import Path

from puppeteer.evaluation.settings import EvalSettings
from puppeteer.schema import Section


class Settings(Section):
    router: Path
    """A router's folder, or the run folder that holds it."""
    env: str
    """A folder with env.yaml, or a shipped name."""
    out: Path
    """Where eval.json, episodes.jsonl and report.html go."""
    eval: EvalSettings = EvalSettings()


def run(settings: Settings) -> None:
    from puppeteer.evaluation.evaluate import evaluate
    from puppeteer.evaluation.summary import summary
    from puppeteer.pool.environment import load_environment
    from puppeteer.router import Router

    print(summary(evaluate(Router.load(settings.router), load_environment(settings.env), settings.out, settings.eval)))
