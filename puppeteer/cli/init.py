import shlex
from pathlib import Path
from typing import Literal

from puppeteer.models.keys import Address
from puppeteer.schema import Section


class Settings(Section):
    out: Path
    """The environment's folder."""
    base_url: Address = "http://127.0.0.1:8000/v1"
    """An OpenAI-compatible server."""
    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    """The name by which that server knows its model."""
    workflow: Literal["pool", "vmao", "maven"] = "pool"
    """A pool of agents, or one of the pipelines."""


def run(settings: Settings) -> None:
    from puppeteer.pool.starter import write_starter

    write_starter(settings.out, settings.base_url, settings.model, settings.workflow)
    print(f"Wrote env.yaml, example tasks and prompts/ to {settings.out}.")
    print(f"Edit them, then run: puppeteer check {shlex.quote(f'env={settings.out}')}")
