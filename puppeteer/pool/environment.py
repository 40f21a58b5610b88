"""An environment folder: finding it, and reading its env.yaml."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from puppeteer.graders import Grader, load_grader
from puppeteer.graders.calls import offered
from puppeteer.models.spec import LiveModel, SimulatedModel
from puppeteer.pool.cluster_spec import GRADER_LABEL
from puppeteer.pool.mistakes import listing, read_sections
from puppeteer.pool.spec import EnvSpec
from puppeteer.pool.yaml_files import read_yaml
from puppeteer.router.errors import PuppeteerError
from puppeteer.shipped_files import shipped
from puppeteer.tasks.loading import load_tasks
from puppeteer.tasks.spec import TasksSpec
from puppeteer.tasks.task import Task

_SLOW_GRADERS = ("math", "function")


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

    @property
    def simulated(self) -> bool:
        """Whether all its calls are answered by simulations, at once and at no cost."""
        models = self.spec.models.values()
        plain = not self.spec.tools and self.spec.tasks is not None and self.spec.tasks.grader != "code"
        plain = plain and not any(agent.all_tools for agent in self.spec.agents.values())
        return plain and all(isinstance(model, SimulatedModel) for model in models)

    @property
    def makes_calls(self) -> bool:
        """False for imported logs in which no agent and no judge can be called."""
        return len(self.spec.only_logged) < len(self.spec.agents) or self.tasks_spec.judge is not None

    def with_agents(self, names: Collection[str]) -> "Environment":
        """The same environment with only some of its agents."""
        agents = {name: agent for name, agent in self.spec.agents.items() if name in names}
        return replace(self, spec=self.spec.model_copy(update={"agents": agents}))

    def tasks(self) -> list[Task]:
        if self.spec.outcomes:
            raise PuppeteerError(
                f"{self.folder} was imported from logs, and this needs a task file; add calls with `puppeteer record`, "
                "and train on the recording"
            )
        return load_tasks(self.tasks_spec, self.folder)

    def grader(self) -> Grader:
        names = {name: model.recorded_as for name, model in self.spec.models.items() if isinstance(model, LiveModel)}
        grader = load_grader(self.tasks_spec, self.folder, names, self.spec.tool("python"))
        return replace(grader, rule=partial(offered, grader.rule)) if self.spreads_scoring else grader

    @property
    def spreads_scoring(self) -> bool:
        """Whether a cluster computes scores. Those of the other graders are calls, or cost less than sending them."""
        cluster = self.spec.cluster
        return bool(cluster and GRADER_LABEL not in cluster.on_driver and self.tasks_spec.grader in _SLOW_GRADERS)

    @property
    def tasks_spec(self) -> TasksSpec:
        """For imported logs, it says how the replies of new calls are read and judged."""
        if logs := self.spec.outcomes:
            grader = "judge" if logs.judge else logs.gold_grader or "exact"
            return TasksSpec.model_construct(path=logs.path, grader=grader, judge=logs.judge, answers=logs.extractor)
        assert self.spec.tasks
        return self.spec.tasks


def find_environment(env: str | Path) -> Path:
    """`env` is a folder with env.yaml, that file itself, or the name of a shipped environment."""
    given = Path(env).expanduser()
    for file in (given / "env.yaml", given, shipped("envs") / given / "env.yaml"):
        if file.name == "env.yaml" and file.is_file():
            return file
    names = ", ".join(sorted(found.parent.name for found in shipped("envs").glob("*/env.yaml")))
    raise PuppeteerError(f"env={env}: there is no env.yaml in that folder; give a folder with one, or one of: {names}")


def load_environment(env: str | Path) -> Environment:
    file = find_environment(env)
    sections, mistakes = read_sections(read_yaml(file))
    if mistakes:
        raise PuppeteerError(listing(file, mistakes))
    return Environment(file.parent.resolve(), EnvSpec.checked(sections, file))
