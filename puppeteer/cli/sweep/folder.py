"""A sweep's folder: its plan, in sweep.json, and how each run ended, in that run's outcome.json."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from puppeteer.router.errors import PuppeteerError
from puppeteer.router.files import write_text

FORMAT_VERSION = 1
PLAN, OUTCOME, LOG = "sweep.json", "outcome.json", "train.log"
SUMMARY_TEXT, SUMMARY_JSON = "summary.txt", "summary.json"


@dataclass(frozen=True)
class Run:
    name: str  # of its folder
    swept: dict[str, str]
    settings: dict[str, Any]  # of TrainSettings
    data: str  # a digest of its environment

    @property
    def setting(self) -> str:
        """What it shares with the runs that differ from it in their seed alone."""
        return " ".join(f"{key}={value}" for key, value in self.swept.items() if key != "seed")

    @property
    def asked(self) -> dict[str, Any]:
        """A finished run is not started again while these stay the same."""
        free = ("out", "max_spend", "concurrency")
        return {key: value for key, value in self.settings.items() if key not in free} | {"data": self.data}


@dataclass(frozen=True)
class Plan:
    runs: list[Run]
    pending: list[int]  # the runs to start, by their place in `runs`


def write_plan(out: Path, plan: Plan) -> None:
    """Each pending run gets a folder, without the outcome of an earlier attempt."""
    for index in plan.pending:
        (folder := out / plan.runs[index].name).mkdir(exist_ok=True)
        (folder / OUTCOME).unlink(missing_ok=True)
    _write(out / PLAN, asdict(plan))


def read_plan(out: Path) -> Plan:
    plan = _read(out / PLAN)
    return Plan([Run(**run) for run in plan["runs"]], plan["pending"])


def check_free(out: Path) -> None:
    """Refuse a folder with files that a sweep would overwrite, or be mistaken for."""
    if (out / PLAN).exists():
        _read(out / PLAN)
    elif taken := [name for name in ("config.yaml", SUMMARY_TEXT, SUMMARY_JSON) if (out / name).exists()]:
        raise PuppeteerError(f"{out} holds {taken[0]}, which is not from a sweep; give another out=")


def write_outcome(out: Path, run: Run, state: str, **facts: Any) -> None:
    """`state` is done, stopped (at max_spend) or failed."""
    _write(out / run.name / OUTCOME, {"state": state, **facts, "asked": run.asked})


def read_outcome(out: Path, run: Run) -> dict[str, Any]:
    file = out / run.name / OUTCOME
    outcome = _read(file) if file.exists() else {}
    lost = outcome.get("state") == "done" and not (out / run.name / "router").is_dir()
    return {"state": "unfinished"} if outcome.pop("asked", None) != run.asked or lost else outcome


def _write(file: Path, contents: dict[str, Any]) -> None:
    write_text(file, json.dumps({"format": FORMAT_VERSION, **contents}, indent=1) + "\n")


def _read(file: Path) -> dict[str, Any]:
    try:
        contents = json.loads(file.read_bytes())
        if contents.pop("format") > FORMAT_VERSION:
            raise PuppeteerError(f"{file} has a newer format than this release reads; upgrade Puppeteer")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise PuppeteerError(f"{file} is damaged, or not from a sweep; move it away, or give another out=") from error
    return contents
