from collections.abc import Sequence

from puppeteer.cli.sweep.settings import Launcher
from puppeteer.router.errors import PuppeteerError
from puppeteer.training.settings import TrainSettings


class Settings(TrainSettings):
    launcher: Launcher = Launcher()

    def of_run(self) -> TrainSettings:
        return TrainSettings(**{key: value for key, value in self if key != "launcher"})


def run(settings: Settings) -> None:
    if settings.launcher.changed_fields():
        raise PuppeteerError("a launcher starts the runs of a sweep; add -m, even for a single run")
    from puppeteer.evaluation.summary import summary
    from puppeteer.training.api import train

    trained = train(**dict(settings.of_run()))
    print(summary(trained.results, trained.folder, settings.env))


def run_many(arguments: Sequence[str]) -> None:
    from puppeteer.cli.sweep.running import run_sweep

    run_sweep(arguments)
