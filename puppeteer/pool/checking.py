"""What `check` finds without a call: mistakes in all of an environment's files, and settings that waste money."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import aclosing, suppress
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from puppeteer.graders import load_grader
from puppeteer.models.keys import Variable, key_variables, read_key
from puppeteer.models.spec import LiveModel, Price
from puppeteer.models.types import Request
from puppeteer.pool.environment import Environment, find_environment, load_environment
from puppeteer.pool.mistakes import listing, read_sections, respelt
from puppeteer.pool.pipelines import load_prompts, pipeline_agents, rules_router
from puppeteer.pool.prompts import load_role
from puppeteer.pool.yaml_files import read_yaml
from puppeteer.router.callables import wait_for
from puppeteer.router.errors import PuppeteerError
from puppeteer.tasks.loading import load_tasks
from puppeteer.tools.python import PythonTool
from puppeteer.tools.spec import PythonSpec
from puppeteer.tools.tool import load_tool

Check = Callable[[Mapping[str, Any], Path], Iterable[str]]  # from the sections and their folder to mistakes
_Trial = tuple[str, Callable[[], object]]  # what to put before its error, and something to load


def checked_environment(env: str | Path, *others: Check) -> Environment:
    """Like `load_environment`, but the one error also has the mistakes in the tasks, the roles and the tools."""
    file = find_environment(env)
    written = read_yaml(file)
    sections, mistakes = read_sections(written)
    mistakes += _failures(_files(sections, file.parent))
    mistakes += [mistake for check in others for mistake in check(sections, file.parent)]
    if mistakes:
        found = [*mistakes, *_in_unread(written, sections, file.parent), *missing_keys(sections)]
        raise PuppeteerError(listing(file, found))
    loaded = load_environment(file)
    if loaded.spec.pipeline:
        pipeline_agents(rules_router(loaded).workflow, loaded)
    return loaded


def missing_keys(sections: Mapping[str, Any]) -> list[str]:
    """Of the models and tools in use."""
    agents = [agent for agent in sections.get("agents", {}).values() if agent]
    judge = getattr(sections.get("tasks") or sections.get("outcomes"), "judge_model", None)
    tools = {name for agent in agents for name in agent.all_tools}
    used = {"models": {judge, *(agent.model for agent in agents)}, "tools": tools}
    return _failures(
        ("", partial(read_key, variable, f"{section}.{name}"))
        for section, names in used.items()
        for name, spec in sections.get(section, {}).items()
        for variable in key_variables(spec)
        if name in names
    )


def sandbox_faults(env: Environment, backends: Iterable[str]) -> list[str]:
    """Run a program in the sandbox of each Python tool among these back ends, and in the code grader's."""

    async def run_one(name: str, spec: PythonSpec) -> None:
        async with aclosing(PythonTool(spec, env.folder, f"tools.{name}")) as tool:
            await tool.complete(Request("", ({"role": "user", "content": "1"},), {}))

    names = {backend.removeprefix("tool:") for backend in backends if backend.startswith("tool:")}
    tools = {name: env.spec.tool(name) for name in names | ({"python"} if env.tasks_spec.grader == "code" else set())}
    return _failures(
        ("", partial(wait_for, run_one(name, spec))) for name, spec in tools.items() if isinstance(spec, PythonSpec)
    )


def _in_unread(written: Any, sections: Mapping[str, Any], folder: Path) -> list[str]:
    """What can still be seen in entries that could not be read: a task file that is not there, and unset keys."""
    found = []
    with suppress(KeyError, TypeError, OSError):
        if sections["tasks"] is None and not (folder / Path(respelt(written)["tasks"]["path"]).expanduser()).is_file():
            found.append("tasks.path: there is no such file")
    for name in [name for name, model in sections.get("models", {}).items() if model is None]:
        with suppress(KeyError, TypeError, ValueError):
            variable = TypeAdapter(Variable).validate_python(respelt(written)["models"][name]["api_key_env"])
            found += _failures([("", partial(read_key, variable, f"models.{name}"))])
    return found


def _files(sections: Mapping[str, Any], folder: Path) -> Iterator[_Trial]:
    if tasks := sections.get("tasks"):
        yield "tasks: ", partial(load_tasks, tasks, folder)
        yield "tasks: ", partial(load_grader, tasks, folder, {tasks.judge_model: ""})
    for name, tool in sections.get("tools", {}).items():
        if tool:
            yield "", partial(load_tool, name, tool, folder, tasks.path if tasks else "")
    for name, agent in sections.get("agents", {}).items():
        if agent and agent.reads != "logged":
            yield f"agents.{name}: ", partial(load_role, folder, agent.role, agent.reads)
        if agent and agent.then:
            yield f"agents.{name}: ", partial(load_role, folder, agent.then, agent.reads, after_tool=True)
    if pipeline := sections.get("pipeline"):
        yield "", partial(load_prompts, folder, pipeline)


def _failures(trials: Iterable[_Trial]) -> list[str]:
    found = []
    for place, trial in trials:
        try:
            trial()
        except (PuppeteerError, OSError) as error:
            found.append(f"{place}{error}")
    return found


def cautions(env: Environment) -> Iterator[str]:
    """Settings that are legal, and seldom meant."""
    first: dict[str, str] = {}
    for name, agent in env.spec.agents.items():
        if name in env.spec.only_logged:
            continue
        twin = first.setdefault(agent.model_dump_json(exclude={"calls"}), name)
        if twin != name:
            yield f"agents.{name} makes the same calls as {twin}, so they always agree; use `calls: 2` for two samples"
        model = env.spec.models.get(agent.model or "")
        greedy = model is None or agent.temperature == 0 or (model.kind == "transformers" and not agent.temperature)
        if agent.calls > 1 and agent.reads == "task" and greedy:
            yield f"agents.{name} gives one reply {agent.calls} times; it needs a temperature above 0"
    for name, model in env.spec.models.items():
        if isinstance(model, LiveModel) and model.price == Price():
            yield f"models.{name} has no price, so the router takes it for free and max_spend does not limit it"
