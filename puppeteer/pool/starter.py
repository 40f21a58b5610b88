"""The environment that `init` writes."""

import json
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
    """A user's own tasks.jsonl and prompts are kept. Roles are copied, so that no upgrade changes a call's key."""
    if (folder / "env.yaml").exists():
        raise PuppeteerError(f"{folder / 'env.yaml'} exists already; edit it, or give another `out`")
    examples = (shipped("envs") / "demo" / "tasks.jsonl").read_text("utf-8").splitlines(keepends=True)
    pool = workflow == "pool"
    template = Template(
        Path(__file__).with_name("starter.yaml" if pool else "pipeline_starter.yaml").read_text("utf-8")
    )
    prompts = BUILT_IN.glob("*.yaml") if pool else [PIPELINE_PROMPTS / f"{workflow}.yaml"]
    values = {"base_url": json.dumps(base_url), "model": json.dumps(model, ensure_ascii=False), "kind": workflow}
    files = {
        **{f"prompts/{role.name}": role.read_text("utf-8") for role in prompts},
        "tasks.jsonl": "".join(examples[:EXAMPLE_TASKS]),
        "env.yaml": template.substitute(values, own=_OWN_SETTINGS.get(workflow, "")),
    }
    for name, text in files.items():
        if not (folder / name).exists():
            write_text(folder / name, text)
