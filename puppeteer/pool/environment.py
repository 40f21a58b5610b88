"""An environment folder: finding it, and reading its env.yaml."""

from dataclasses import dataclass
from pathlib import Path

import yaml

from puppeteer.graders import Grader, load_grader
from puppeteer.models.spec import LiveModel
from puppeteer.pool.spec import EnvSpec
from puppeteer.router.errors import PuppeteerError
from puppeteer.shipped_files import shipped
from puppeteer.tasks.loading import load_tasks
from puppeteer.tasks.spec import TasksSpec
from puppeteer.tasks.task import Task


@dataclass(frozen=True)
class Environment:
    folder: Path
    spec: EnvSpec

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def recording_path(self) -> Path:
        return self.folder / "recording.sqlite"

    def tasks(self) -> list[Task]:
        return load_tasks(self.tasks_spec, self.folder)

    def grader(self) -> Grader:
        names = {name: model.recorded_as for name, model in self.spec.models.items() if isinstance(model, LiveModel)}
        return load_grader(self.tasks_spec, self.folder, names)

    @property
    def tasks_spec(self) -> TasksSpec:
        if self.spec.tasks is None:
            raise PuppeteerError(f"{self.folder} was imported from logs, so its agents cannot be called")
        return self.spec.tasks


def load_environment(env: str | Path) -> Environment:
    """`env` is a folder with env.yaml, that file itself, or the name of a shipped environment."""
    given = Path(env).expanduser()
    for file in (given / "env.yaml", given, shipped("envs") / given / "env.yaml"):
        if file.name == "env.yaml" and file.is_file():
            break
    else:
        names = ", ".join(sorted(found.parent.name for found in shipped("envs").glob("*/env.yaml")))
        raise PuppeteerError(
            f"env={env}: there is no env.yaml in that folder; give a folder with one, or one of: {names}"
        )
    try:
        return Environment(file.parent.resolve(), EnvSpec.checked(yaml.safe_load(file.read_bytes()), file))
    except yaml.YAMLError as error:
        raise PuppeteerError(f"{file} is not valid YAML: {error}") from error
