"""An export's card: what the router is, what it was measured to do, and what made it."""

import re
import shlex
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from itertools import zip_longest
from pathlib import Path
from typing import Any

import jinja2

from puppeteer.export.checking import Agreement
from puppeteer.pool.environment import Environment
from puppeteer.router import Router
from puppeteer.router.errors import PuppeteerError

CARD = "CARD.md"


def card(
    router: Router,
    checked: Agreement,
    env: Environment | None,
    baseline: str | None,
    results: Mapping[str, Any] | None,
    test_tasks: int,
    test_figures: Sequence[tuple[float, ...]],
) -> str:
    settings = [*([f"env={env.name}"] if env else []), *([f"baseline={baseline}"] if baseline else [])]
    source = "RUN" if router.network else getattr(router.workflow, "style", "RUN")
    commands = [router.command, shlex.join(["puppeteer", "export", f"router={source}", "out=DIR", *settings])]
    curves = router.curve, router.curve_with_cut_offs
    templates = jinja2.Environment(
        undefined=jinja2.StrictUndefined, finalize=_as_text, trim_blocks=True, keep_trailing_newline=True
    )
    try:
        return templates.from_string(Path(__file__).with_name("card.md").read_text("utf-8")).render(
            router=router,
            pool=(pool := getattr(router.workflow, "pool", None)),
            agents=[_agent(router, name, env) for name in router.agents],
            cascades=[(weight, one.describe(pool)) for weight, one in router.workflow.cascades] if pool else (),
            commands=[_Code(" ".join(command.split())) for command in commands if command],
            checked=checked,
            results=results,
            simulated=(env and env.simulated) or (results and "simulation" in results and results["simulation"]),
            test_tasks=test_tasks,
            figures=test_figures or [(*plain, *capped[1:]) for plain, capped in zip_longest(*curves, fillvalue=())],
            version=version("puppeteer-rl"),
        )
    except jinja2.UndefinedError as error:
        raise PuppeteerError(f"the run's eval.json is not whole ({error}); evaluate again, or remove it") from error


class _Code(str):
    """One line of an indented block, where Markdown has no meaning."""


def _as_text(value: Any) -> str:
    """Names are the user's, so nothing in them may act as Markdown or HTML."""
    if isinstance(value, _Code):
        return value
    if isinstance(value, float):
        return f"{value:.4g}"
    return re.sub(r"([\\`*_\[\]<>|&~])", r"\\\1", " ".join(str(value).split()))


def _agent(router: Router, name: str, env: Environment | None) -> dict[str, Any]:
    """A model's own name and address are left out: either may be a path or a private host."""
    row: dict[str, Any] = {"name": name, "price": ""}
    if pool := getattr(router.workflow, "pool", None):
        index = pool.index(name)
        cost = float(router.workflow.estimates.mean_cost[index]) * pool.cost_unit
        row |= {"reads": pool.reads[index], "calls": pool.calls[index], "cost": cost}
        row["caps"] = [cap for agent, cap in pool.cut_offs if agent == index]
        row |= {"reads": "one draft, to check it", "calls": "one for each draft"} if index in pool.checkers else {}
    spec = env.spec.agents.get(name) if env else None
    if env and spec and spec.model and (price := env.spec.models[spec.model].price):
        parts = price.model_dump(exclude_defaults=True)
        row["price"] = ", ".join(f"{part} {value:g}" for part, value in parts.items()) or "free"
    return row
