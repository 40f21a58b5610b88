import json
from pathlib import Path
from typing import Literal

from puppeteer.router.errors import PuppeteerError
from puppeteer.schema import Section


class Settings(Section):
    router: Path
    """A router's folder, or the run folder that holds it."""
    out: Path
    """A new or empty folder, or an earlier export."""
    env: str | None = None
    """A recorded environment: the card gets its prices, and the export is checked and measured on its test tasks."""
    baseline: Literal["cascade", "single", "vote"] | None = None
    """In place of the learned policy, export the tuned cascade, best single agent or majority vote. It needs env."""


def run(settings: Settings) -> None:
    from puppeteer.export.standalone import export
    from puppeteer.pool.environment import load_environment
    from puppeteer.router import BaseRouter

    router = BaseRouter.load(settings.router, onnx=False)
    env = load_environment(settings.env) if settings.env else None
    run_folder = settings.router.resolve().parent if settings.router.name == "router" else settings.router
    evaluation = run_folder / "eval.json"
    try:
        results = json.loads(evaluation.read_bytes()) if evaluation.is_file() else None
    except ValueError as error:
        raise PuppeteerError(f"{evaluation} is not JSON ({error}); evaluate again, or remove it") from error
    checked = export(router, settings.out, env, settings.baseline, results)
    print(f"Exported to {settings.out}; CARD.md there says how to use it.")
    print(f"On its own, it repeated {checked.episodes - checked.ties} of {checked.episodes} episodes exactly.")
