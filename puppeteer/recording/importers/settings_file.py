"""The env.yaml of imported logs: writing it, and adding to one that the user may have edited."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import polars as pl
import yaml
from ruamel.yaml import YAML

from puppeteer.pool.spec import EnvSpec

Prices = Mapping[str, Mapping[str, float]]  # by agent, as `price` in env.yaml

OUTCOMES_FILE = "outcomes.parquet"
_HEADING = """\
# Made by `puppeteer import`. Edit prices and `calls`, or remove agents, as you like.
# A price is per million tokens, as in {input: 0.1, output: 0.4}; it applies to calls that were logged without a cost.
# To call a model, give it `kind: openai`, a `name` and a `base_url` in place of `kind: log`.
"""


def settings_for(
    agents: pl.DataFrame, prices: Prices, unpriced: list[str], extractor: str | None, given_by: list[str]
) -> dict[str, Any]:
    priced = {name: {"price": None} for name in unpriced} | {name: {"price": dict(prices[name])} for name in prices}
    return {
        "outcomes": {"path": OUTCOMES_FILE, "extractor": extractor, "given_by": given_by},
        "models": {name: {"kind": "log", **priced.get(name, {})} for name in agents["agent"]},
        "agents": {
            row["agent"]: {"model": row["agent"], "calls": row["calls"]}
            | ({"reads": "logged"} if row["reads"] else {})
            | ({} if row["approved"] is None else {"gives": "verdict"})
            for row in agents.rows(named=True)
        },
    }


def first_text(settings: Mapping[str, Any], comments: list[str]) -> str:
    text = yaml.safe_dump(settings, sort_keys=False, allow_unicode=True, default_flow_style=None, width=120)
    return _HEADING + "".join(f"# {comment}\n" for comment in comments if comment) + text


def updated_text(file: Path, spec: EnvSpec, settings: Mapping[str, Any], before: pl.DataFrame, prices: Prices) -> str:
    """The file with the new agents and the given prices. The user's comments, removals and `calls` stay.

    `before` holds the figures of the agents that were already imported.
    """
    editor, text = YAML(), file.read_text("utf-8-sig")
    editor.width = 120
    written, unchanged = editor.load(text), editor.load(text)
    usual = dict(before.select("agent", "calls").rows())
    for name, agent in settings["agents"].items():
        if name not in usual and name not in spec.agents:
            written["models"].setdefault(name, settings["models"][name])
            written["agents"][name] = agent
        elif name in spec.agents:
            if spec.agents[name].calls == usual.get(name) != agent["calls"]:
                written["agents"][name]["calls"] = agent["calls"]
            if agent.get("reads") and name in spec.only_logged:
                written["agents"][name]["reads"] = agent["reads"]
            if name in prices:
                written["models"][spec.agents[name].model]["price"] = dict(prices[name])
    outcomes = written["outcomes"]
    outcomes["extractor"] = settings["outcomes"]["extractor"]
    if given_by := [name for name in settings["outcomes"]["given_by"] if name not in usual]:
        outcomes["given_by"] = list(dict.fromkeys([*outcomes.get("given_by", ()), *given_by]))
    if written == unchanged:
        return text
    editor.dump(written, result := io.StringIO())
    return result.getvalue()
