import re
import shlex
from pathlib import Path

import pytest

from puppeteer.cli.main import main
from puppeteer.cli.sweep.grid import folder_name, points_of
from puppeteer.router.errors import PuppeteerError


def swept(*arguments):
    return [" ".join(point.swept.values()) for point in points_of(arguments)]


@pytest.mark.parametrize(
    ("arguments", "runs"),
    [
        (["seed=0,1", "reward=linear,log"], ["linear 0", "linear 1", "log 0", "log 1"]),
        (["seed=range(3)"], ["0", "1", "2"]),
        (["seed=choice(4,4,5)"], ["4", "5"]),
        (["algorithm=glob(*)"], ["ppo", "maskable_ppo", "reinforce"]),
        (["eval.cost_weights=[0.1,0.2],[0.3]"], ["[0.1,0.2]", "[0.3]"]),
        (["eval.cost_weights=[0.1,0.2]", "out=a,b", "tracker=wandb", "tracker.group=c,d"], [""]),
        (["env=demo,'a,b',${é}"], ["demo", "a,b", "${é}"]),
    ],
)
def test_the_grammar(arguments, runs):
    assert swept(*arguments) == runs


def test_a_folder_with_a_comma_is_one_value(env):
    assert [point.settings.env for point in points_of([f"env={env.folder}"])] == [str(env.folder)]
    assert [point.settings.warm_start for point in points_of(["warm_start=null,old"])] == [None, Path("old")]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["seed=range(101)"], "101 runs, and the limit is 100"),
        (["seed=0,1", "paths=1,2", "launcher.max_runs=3"], "4 runs, and the limit is 3"),
        (["seed=shuffle(range(1000000000000))"], "over 1,000 runs"),
        (["seed=range(0,5,0)"], "seed=range"),
        (["seed=range(0)"], "no value at all"),
        (["algorithm.entropy=interval(0,1)"], "an interval"),
        (["max_spend=1,2"], "of the whole sweep"),
        (["seed=0,1", "seed=2"], "given twice"),
        (["seed=0,-1", "reward=log,lag", "sed=1"], "has 3 mistakes"),
        (["launcher.gpus=1"], "no effect without launcher=slurm"),
        (["launcher=slurm", "launcher.partition=a\nb"], "launcher.partition"),
    ],
)
def test_mistakes(arguments, message):
    with pytest.raises(PuppeteerError, match=message):
        points_of(arguments)


def test_a_launcher_needs_a_sweep_and_a_sweep_needs_train(capsys):
    assert main(["train", "launcher=slurm"]) == main(["check", "--multirun", "env=demo"]) == 1
    assert re.search("add -m.*only train can be swept", capsys.readouterr().err, re.S)


def test_folder_names_are_plain_and_distinct():
    values = ["a", "/x/a", "/y/a", "../a", "a b", "a_b", "é", "è", "z" * 300, "z" * 301]
    names = [folder_name({"env": value, "seed": "0"}) for value in values]
    assert names[0] == "env=a+seed=0"
    assert len(set(names)) == len(values)
    assert all(re.fullmatch(r"[\w=+.-]{1,120}", name) for name in names)


def test_the_commands_in_the_docs_are_valid():
    page = (Path(__file__).parents[2] / "docs" / "experiments.md").read_text("utf-8")
    commands = [shlex.split(line, comments=True) for line in re.findall(r"^puppeteer train (.*)", page, re.M)]
    assert [len(points_of([word for word in words if word != "-m"])) for words in commands] == [6, 6, 10, 1]
