"""The environment that `init` writes."""

import json
from collections.abc import Mapping
from pathlib import Path
from string import Template

from puppeteer.pool.pipelines import PIPELINE_PROMPTS
from puppeteer.pool.prompts import BUILT_IN
from puppeteer.router.errors import PuppeteerError
from puppeteer.router.files import write_text
from puppeteer.shipped_files import shipped

EXAMPLE_TASKS = 60
_OWN_SETTINGS = {
    "vmao": "max_iterations: 3\n  independent: false  # remove this once there is a second model to verify with",
    "maven": "max_rounds: 3",
}


def write_starter(folder: Path, base_url: str, model: str, workflow: str = "pool") -> None:
    """A user's own tasks.jsonl and prompts are kept."""
    refuse_existing(folder)
    examples = (shipped("envs") / "demo" / "tasks.jsonl").read_text("utf-8").splitlines(keepends=True)
    template = Path(__file__).with_name("starter.yaml" if workflow == "pool" else "pipeline_starter.yaml")
    values = {"base_url": json.dumps(base_url), "model": json.dumps(model, ensure_ascii=False), "kind": workflow}
    files = {
        **built_in_prompts(workflow),
        "tasks.jsonl": "".join(examples[:EXAMPLE_TASKS]),
        "env.yaml": Template(template.read_text("utf-8")).substitute(values, own=_OWN_SETTINGS.get(workflow, "")),
    }
    write_missing(folder, files)


def refuse_existing(folder: Path) -> None:
    if (folder / "env.yaml").exists():
        raise PuppeteerError(f"{folder / 'env.yaml'} exists already; edit it, or give another `out`")


def built_in_prompts(workflow: str) -> dict[str, str]:
    """By their paths in an environment. They are copied there, so that no upgrade changes a call's key."""
    prompts = BUILT_IN.glob("*.yaml") if workflow == "pool" else [PIPELINE_PROMPTS / f"{workflow}.yaml"]
    return {f"prompts/{role.name}": role.read_text("utf-8") for role in prompts}


def write_missing(folder: Path, files: Mapping[str, str]) -> None:
    for name, text in files.items():
        if not (folder / name).exists():
            write_text(folder / name, text)
