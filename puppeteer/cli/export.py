import json
from pathlib import Path
from typing import Literal

from puppeteer.router.errors import PuppeteerError
from puppeteer.schema import Section


class Settings(Section):
    router: Path
    """A router's folder, or the run folder that holds it. With a pipeline's env, also rules, single or static."""
    out: Path
    """A new or empty folder, or an earlier export."""
    env: str | None = None
    """Its prices go on the card. A pool's export is also checked and measured on its recorded test tasks."""
    baseline: Literal["cascade", "threshold", "one-shot", "single", "vote"] | None = None
    """In place of the learned policy, export this baseline of the evaluation, tuned as it is there. It needs env."""


def run(settings: Settings) -> None:
    from puppeteer.export.live import load_router
    from puppeteer.export.standalone import export
    from puppeteer.pool.environment import load_environment

    env = load_environment(settings.env) if settings.env else None
    router = load_router(settings.router, env)
    run_folder = settings.router.resolve().parent if settings.router.name == "router" else settings.router
    evaluation = run_folder / "eval.json"
    try:
        results = json.loads(evaluation.read_bytes()) if evaluation.is_file() else None
    except ValueError as error:
        raise PuppeteerError(f"{evaluation} is not JSON ({error}); evaluate again, or remove it") from error
    checked = export(router, settings.out, env, settings.baseline, results)
    print(f"Exported to {settings.out}; CARD.md there says how to use it.")
    print(f"On its own, it repeated {checked.episodes - checked.ties} of {checked.episodes} episodes exactly.")
