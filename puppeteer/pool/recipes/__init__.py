"""The papers' experiments, as environments that `init recipe=NAME` writes.

NAME.yaml is a recipe's env.yaml, and the folder NAME holds the roles in which it differs from the built-in ones.
"""

import json
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from string import Template

import yaml

from puppeteer.pool.starter import built_in_prompts, refuse_existing, write_missing
from puppeteer.router.errors import PuppeteerError
from puppeteer.router.files import replacing
from puppeteer.tasks.formats import items
from puppeteer.tasks.loading import load_tasks
from puppeteer.tasks.spec import TasksSpec
from puppeteer.tasks.tables import read_table

_HERE = Path(__file__).parent
_SOLVING = {"python": "role: programmer, tool: python", "max_tokens": "1024"}
_RUNNING = {"python": "role: runner, reads: latest, tool: python, then: mender", "max_tokens": "1024"}
_POOLS = {
    "gsm-hard": _SOLVING,
    "mmlu-pro": _SOLVING,
    "srdd": _RUNNING | {"max_tokens": "3072"},
    "commongen-hard": _RUNNING,
}


@dataclass(frozen=True)
class Served:
    """A model on an OpenAI-compatible server."""

    url: str
    name: str
    size: float  # in billions of parameters


def write_recipe(folder: Path, recipe: str, tasks: Path, small: Served, large: Served) -> int:
    """Return the number of tasks. Nothing is written unless their file is the benchmark's."""
    refuse_existing(folder)
    if small.name == large.name:
        raise PuppeteerError(f'model= and large_model= are both "{small.name}"; a recipe needs two models')
    copy = folder / f"tasks{''.join(tasks.suffixes[-2:] if tasks.suffix == '.gz' else [tasks.suffix])}"
    text = _env_yaml(recipe, copy.name, {"small": small, "large": large})
    sections = yaml.safe_load(text)
    count = len(load_tasks(TasksSpec(**sections["tasks"] | {"path": str(tasks)}), Path()))
    content = tasks.read_bytes()
    if copy.exists() and copy.read_bytes() != content:
        raise PuppeteerError(f"{copy} exists already, with other tasks; move it, or give another `out`")

    files = built_in_prompts(sections["workflow"].get("kind", "pool"))
    if recipe in _POOLS:
        roles = [_HERE / "browser.yaml", *(_HERE / recipe).glob("*.yaml")]
        files |= {f"prompts/{role.name}": role.read_text("utf-8") for role in roles}
    if sections["tasks"]["format"] == "musique":
        files |= _paragraphs(tasks)
    with replacing(copy) as file:
        file.write(content)
    write_missing(folder, files | {"env.yaml": text})
    return count


def _env_yaml(recipe: str, tasks: str, models: dict[str, Served]) -> str:
    def filled(name: str, values: dict[str, str]) -> str:
        return Template((_HERE / f"{name}.yaml").read_text("utf-8")).substitute(values)

    served = {
        f"{key}_{field}": json.dumps(value, ensure_ascii=False)
        for key, model in models.items()
        for field, value in vars(model).items()
    }
    pool = filled("pool", _POOLS[recipe]).rstrip() if recipe in _POOLS else ""
    return filled(recipe, {"tasks": json.dumps(tasks), "models": filled("models", served), "pool": pool})


def _paragraphs(tasks: Path) -> dict[str, str]:
    """The paragraphs of all MuSiQue's questions, in a file for each title, which is what an answer then cites."""
    pages: dict[str, dict[str, None]] = defaultdict(dict)
    for cell in read_table(tasks, ["paragraphs"], [], {}).cells["paragraphs"]:
        for paragraph in items(cell):
            title = re.sub(r"\W+", " ", paragraph["title"]).lower()[:40].strip() or "untitled"
            pages[title][paragraph["paragraph_text"]] = None
    return {f"paragraphs/{title}.txt": "\n\n".join(texts) for title, texts in pages.items()}
