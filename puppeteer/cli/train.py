import shlex
from pathlib import Path

from puppeteer.training.settings import TrainSettings as Settings


def run(settings: Settings) -> None:
    from puppeteer.evaluation.summary import summary
    from puppeteer.training.run import train

    print(summary(train(settings, command(settings))))


def command(settings: Settings) -> str:
    """The command that makes this router, with folders cut to their names: routers are shared, and paths private."""

    def changed(values: dict[str, object], defaults: dict[str, object], prefix: str = "") -> list[str]:
        found = []
        for key, value in values.items():
            if isinstance(value, dict) and isinstance(inner := defaults[key], dict):
                found += changed(value, inner, f"{key}.")
            elif value != defaults[key]:
                found.append(f"{prefix}{key}={Path(str(value)).name if key == 'warm_start' else value}")
        return found

    name = Path(settings.env.removesuffix("env.yaml")).resolve().name
    return shlex.join(["puppeteer", "train", f"env={name}", *changed(settings.identity(), Settings().identity())])
