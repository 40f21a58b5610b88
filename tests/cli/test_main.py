import shlex
import subprocess
import sys
import tomllib
from unittest.mock import Mock

import pytest

from puppeteer.cli import ask, train
from puppeteer.cli.fields import fields_of
from puppeteer.cli.main import VERBS, command_of, main
from puppeteer.cli.settings import parse
from puppeteer.router.errors import PuppeteerError
from puppeteer.training.api import command
from scripts.settings_page import PAGE, page


def test_help_imports_nothing_heavy():
    program = (
        "import sys; from puppeteer.cli.main import main\n"
        "for verb in ([], ['init'], ['check'], ['record'], ['train']): main([*verb, '--help'])\n"
        "print({'torch', 'openai', 'polars', 'hydra', 'scipy'} & set(sys.modules))"
    )
    said = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert "max_spend=" in said
    assert said.endswith("set()\n")


def test_an_error_is_one_line_unless_a_traceback_is_asked_for(capsys, monkeypatch):
    assert main(["recrod"]) == 1
    assert capsys.readouterr().err.startswith('error: unknown verb "recrod"')
    monkeypatch.setenv("PUPPETEER_TRACEBACK", "1")
    with pytest.raises(PuppeteerError):
        main(["recrod"])
    monkeypatch.delenv("PUPPETEER_TRACEBACK")
    with pytest.raises(PuppeteerError):
        main(["recrod", "--traceback"])


@pytest.mark.parametrize(
    ("error", "start"),
    [
        (KeyError("x"), "error: unexpected KeyError: 'x'\n"),
        (ValueError("long\n" * 10_000), "error: unexpected ValueError: long long"),
        (ExceptionGroup("two tasks", [PuppeteerError("no key"), KeyError()]), "error: no key\n"),
        (PermissionError(13, "Permission denied", "runs"), "error: runs: Permission denied\n"),
        (MemoryError(), "error: out of memory"),
    ],
)
def test_any_error_is_short(capsys, monkeypatch, error, start):
    monkeypatch.setattr("puppeteer.cli.check.run", Mock(side_effect=error))
    assert main(["check", "env=demo"]) == 1
    said = capsys.readouterr().err
    assert said.startswith(start)
    assert len(said) < 400
    assert ("--traceback" in said) == ("unexpected" in start)


def test_the_version_is_the_packages(capsys):
    assert main(["--version"]) == 0
    project = tomllib.loads((PAGE.parents[1] / "pyproject.toml").read_text())["project"]
    assert capsys.readouterr().out == f"puppeteer {project['version']}\n"


def test_all_mistakes_are_reported_in_one_go(capsys):
    mistakes = {
        "sed=1": "did you mean seed?",
        "stray": "write key=value",
        "reward=lag": "choose one of linear, log",
        "eval.cost_weights=[1": "cannot read eval.cost_weights=[1",
        "paths=1,2": "add -m",
        "folds=${nowhere}": "cannot read folds=",
        "seed=-1": "seed: Input should be greater",
        "tracker.project=mine": "no effect without tracker=wandb",
    }
    assert main(["train", *mistakes]) == 1
    said = capsys.readouterr().err
    assert said.startswith("error: puppeteer train has 8 mistakes:")
    assert [hint for hint in mistakes.values() if hint not in said] == []


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["train", "out="], "out= is empty"),
        (["train", "-m", "seed=0,1", "out="], "out= is empty"),
        (["train", f"out={__file__}"], "is a file; give a folder"),
        (["train", "eval.cost_weights=0.01,0.1"], "write 'eval.cost_weights=[0.01,0.1]'"),
        (["ask", "router=r", "env=e", "question=What", "now?"], "in quotes if the value has spaces"),
        (["eval", "router=r", "env=e"], "out= is missing. Where eval.json"),
    ],
)
def test_a_slip_is_named_and_nothing_is_written(tmp_path, monkeypatch, capsys, arguments, words):
    monkeypatch.chdir(tmp_path)
    assert main(arguments) == 1
    assert words in capsys.readouterr().err
    assert not any(tmp_path.iterdir())


def test_help_may_be_asked_for_as_a_verb(capsys):
    assert main(["help", "eval"]) == 0
    assert "eval.samples=true" in capsys.readouterr().out


@pytest.mark.parametrize(
    "text", ["a, b = [c]", "${oc.env:HOME}", "range(3)", "'é' ~ \\", "-m", "007", "???", "~no one"]
)
def test_text_arrives_as_typed(text):
    asked = parse("ask", ask.Settings, [f"question={text}", f"router={text}", f"env={text}"])
    assert (asked.question, str(asked.router), asked.env) == (text, text, text)
    assert parse("train", train.Settings, ["tracker=wandb", f"tracker.group={text}"]).tracker.group == text


def test_a_routers_command_makes_the_same_run_and_names_no_path(tmp_path):
    given = ["algorithm=reinforce", "reward=log", "live=true", "seed=3"]
    settings = parse("train", train.Settings, given).of_run()
    again = parse("train", train.Settings, shlex.split(command(settings))[2:]).of_run()
    assert again == settings
    assert "/" not in command(settings.model_copy(update={"warm_start": tmp_path, "env": str(tmp_path)}))


def test_the_page_of_settings_is_current():
    assert PAGE.read_text("utf-8") == page(), "run `python -m scripts.settings_page`"


def test_every_setting_has_its_help():
    assert [key for verb in VERBS for key, field in fields_of(command_of(verb).Settings) if not field.description] == []
