"""The examples and the settings on the pages about pools."""

import re
from pathlib import Path

import pytest
import yaml

from puppeteer.models import spec as models
from puppeteer.pool.checking import checked_environment
from puppeteer.pool.cluster_spec import ClusterSpec, Placement
from puppeteer.pool.pipeline_spec import MavenRoles, MavenSpec, RouterSpec, VmaoRoles, VmaoSpec
from puppeteer.pool.spec import AgentSpec, WorkflowSpec
from puppeteer.pool.starter import write_starter
from puppeteer.tasks.spec import TasksSpec
from puppeteer.tools import spec as tools
from scripts.loopback import Loopback

DOCS = Path(__file__).parents[2] / "docs"
PAGES = ("from-live-models.md", "env-yaml.md", "scaling.md")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.S)


def starter_with(folder, example, url="http://127.0.0.1/v1"):
    write_starter(folder, url, "m")
    (folder / "notes").mkdir()
    (folder / "notes" / "a.txt").write_text("A note.")
    if isinstance(changes := yaml.safe_load(example), list):
        (folder / "prompts" / "critic.yaml").write_text(example)
        changes = {}
    (folder / "env.yaml").write_text(yaml.safe_dump(yaml.safe_load((folder / "env.yaml").read_text()) | changes))
    return checked_environment(folder)


@pytest.mark.parametrize("example", [block for page in PAGES for block in blocks(page, "yaml")], ids=lambda _: "")
def test_a_yaml_example_is_valid(tmp_path, example):
    assert starter_with(tmp_path, example).spec.agents


def test_the_example_with_a_function_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    starter_with(tmp_path / "mine", blocks("from-live-models.md", "yaml")[-1])
    exec(blocks("from-live-models.md", "python")[0], names := {})
    assert names["summary"].covered == 60


def test_the_example_with_a_caller_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Loopback("Answer: 102") as server:
        starter_with(tmp_path / "mine", "{}", server.url)
        exec(blocks("recordings.md", "python")[0], names := {})
    assert names["step"].answer == "102"


def test_every_setting_is_in_the_reference():
    classes = [TasksSpec, AgentSpec, WorkflowSpec, models.Price, models.OpenAIModel, models.VllmModel]
    classes += [models.TransformersModel, tools.PythonSpec, tools.FilesSpec, tools.SearchSpec, tools.McpSpec]
    classes += [VmaoSpec, VmaoRoles, MavenSpec, MavenRoles, RouterSpec, models.SimulatedModel, ClusterSpec, Placement]
    page = (DOCS / "env-yaml.md").read_text("utf-8")
    assert [name for cls in classes for name in cls.model_fields if f"`{name}`" not in page] == []
