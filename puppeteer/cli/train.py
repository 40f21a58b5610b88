import shlex
from collections.abc import Sequence
from pathlib import Path

from puppeteer.cli.fields import written
from puppeteer.cli.sweep.settings import Launcher
from puppeteer.router.errors import PuppeteerError
from puppeteer.training.settings import TrainSettings
from puppeteer.training.shareable import without_paths


class Settings(TrainSettings):
    launcher: Launcher = Launcher()

    def of_run(self) -> TrainSettings:
        return TrainSettings(**{key: value for key, value in self if key != "launcher"})


def run(settings: Settings) -> None:
    if settings.launcher.changed_fields():
        raise PuppeteerError("a launcher starts the runs of a sweep; add -m, even for a single run")
    from puppeteer.evaluation.summary import summary
    from puppeteer.training.run import train

    print(summary(train(own := settings.of_run(), command(own))))


def run_many(arguments: Sequence[str]) -> None:
    from puppeteer.cli.sweep.running import run_sweep

    run_sweep(arguments)


def command(settings: TrainSettings) -> str:
    """The command that makes this router, with folders cut to their names: routers are shared, and paths private."""

    def changed(values: dict[str, object], defaults: dict[str, object], prefix: str = "") -> list[str]:
        found = []
        for key, value in values.items():
            if isinstance(value, dict) and isinstance(inner := defaults.get(key), dict):
                found += changed(value, inner, f"{prefix}{key}.")
            elif value != defaults.get(key):
                found.append(f"{prefix}{key}={written(without_paths(value))}")
        return found

    changes = changed(settings.identity(), TrainSettings().identity())
    return shlex.join(["puppeteer", "train", f"env={env_name(settings)}", *changes])


def env_name(settings: TrainSettings) -> str:
    return Path(settings.env.removesuffix("env.yaml")).resolve().name
