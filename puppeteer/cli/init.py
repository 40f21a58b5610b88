import re
import shlex
from pathlib import Path
from typing import Literal, Self

from pydantic import PositiveFloat, model_validator

from puppeteer.models.keys import Address
from puppeteer.router.errors import PuppeteerError
from puppeteer.schema import Section

STARTER_MODEL, SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct", "Qwen/Qwen2.5-3B-Instruct"
_FOR_RECIPES = ("tasks", "size", "large_base_url", "large_model", "large_size")


class Settings(Section):
    out: Path | None = None
    """The environment's folder. For a recipe, its name by default."""
    base_url: Address = "http://127.0.0.1:8000/v1"
    """An OpenAI-compatible server. For a recipe, that of the small model."""
    model: str | None = None
    """The name by which that server knows its model. By default HuggingFaceTB/SmolLM2-135M-Instruct, or for a recipe
    Qwen/Qwen2.5-3B-Instruct."""
    workflow: Literal["pool", "vmao", "maven"] = "pool"
    """A pool of agents, or one of the pipelines."""
    recipe: Literal["gsm-hard", "mmlu-pro", "srdd", "commongen-hard", "vmao-musique", "maven-strategyqa"] | None = None
    """A paper's experiment: gsm-hard, mmlu-pro, srdd, commongen-hard, vmao-musique or maven-strategyqa."""
    tasks: Path | None = None
    """For a recipe: the benchmark's file, as it is published."""
    size: PositiveFloat | None = None
    """For a recipe: the small model's parameters in billions, which set its price. By default, what its name says."""
    large_base_url: Address = "http://127.0.0.1:8001/v1"
    """For a recipe: the server of the large model."""
    large_model: str = "Qwen/Qwen2.5-14B-Instruct"
    """For a recipe: the name by which that server knows it."""
    large_size: PositiveFloat | None = None
    """For a recipe: its parameters in billions. By default, what its name says."""

    @model_validator(mode="after")
    def _one_kind_of_environment(self) -> Self:
        if self.recipe and not self.tasks:
            raise ValueError(f"recipe={self.recipe} needs tasks=FILE, the benchmark's own file")
        if self.recipe and self.workflow != "pool":
            raise ValueError("a recipe has its own workflow; leave out workflow=")
        if not self.recipe and (idle := [name for name in self.changed_fields() if name in _FOR_RECIPES]):
            raise ValueError(f"{idle[0]}= is a setting of recipes; add recipe=NAME, or leave it out")
        if not self.recipe and not self.out:
            raise ValueError("out= is missing; give the environment's folder")
        return self


def run(settings: Settings) -> None:
    from puppeteer.pool.recipes import Served, write_recipe
    from puppeteer.pool.starter import write_starter

    out = settings.out or Path(str(settings.recipe))
    if settings.recipe and settings.tasks:
        name, large_name = settings.model or SMALL_MODEL, settings.large_model
        small = Served(settings.base_url, name, settings.size or _size_in(name, "size"))
        large = Served(settings.large_base_url, large_name, settings.large_size or _size_in(large_name, "large_size"))
        count = write_recipe(out, settings.recipe, settings.tasks, small, large)
        print(f"Wrote env.yaml, {count:,} tasks and prompts/ to {out}.")
    else:
        write_starter(out, settings.base_url, settings.model or STARTER_MODEL, settings.workflow)
        print(f"Wrote env.yaml, example tasks and prompts/ to {out}.")
    print(f"Edit them, then run: puppeteer check {shlex.quote(f'env={out}')}")


def _size_in(name: str, setting: str) -> float:
    """In billions, from a name such as Llama-3.1-8B or SmolLM2-135M."""
    found = re.search(r"(?:^|[-_/:])(\d+(?:\.\d+)?)([bm])(?![a-z0-9])", name.lower())
    if not found:
        raise PuppeteerError(f'"{name}" does not say how large it is; add {setting}=N, in billions of parameters')
    return float(found[1]) / (1000 if found[2] == "m" else 1)
