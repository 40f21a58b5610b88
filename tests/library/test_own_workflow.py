"""The debate of docs/library.md, as it is written there, against a model on a loopback server."""

import json
import re
import shlex
import shutil
import subprocess
import sys

import httpx2
import pytest
import yaml

from puppeteer import PuppeteerError, Router
from puppeteer.cli.main import main
from puppeteer.export import cases, standalone
from puppeteer.pool.checking import checked_environment
from puppeteer.pool.environment import load_environment
from puppeteer.pool.pipelines import rules_router
from scripts.loopback import Loopback
from tests import pools
from tests.export.pool import serving
from tests.live_envs import served, write_env
from tests.pool.test_docs import blocks

DEBATE = blocks("library.md", "python")[-1]
WORKFLOW = yaml.safe_load(blocks("library.md", "yaml")[0])["workflow"]
COMMANDS = {words[1]: words[1:] for words in map(shlex.split, blocks("library.md", "sh")[0].splitlines())}
BRIEF = ["eval.tuning_tasks=4", "eval.cost_weights=[0.3]"]
SHORT = ["online.pilot=24", "online.rounds=2", "online.groups=4", "conditions.min_weight=0.2", *BRIEF]
QUESTION = "What is 500 + 500?"
STANDALONE = """
import sys
sys.modules["puppeteer"] = None  # so that importing it fails
from router import Router
router = Router.load(".")
print(router.run("What is 2 + 2?", dict.fromkeys(router.agents, lambda call: "Answer: 4")).answer)
"""


def write_debate(folder, url="http://127.0.0.1/v1", source=DEBATE, **workflow):
    models = {name: served(url, name=name, price={"call": price}) for name, price in (("small", 1e-4), ("large", 1e-3))}
    write_env(folder, models, {name: {"model": name} for name in models}, 60, workflow=WORKFLOW | workflow)
    (folder / "debate.py").write_text(source)
    return folder


def rules_of(folder, **changes):
    return rules_router(load_environment(write_debate(folder, **changes)))


def standalone_answer(folder):
    return subprocess.check_output([sys.executable, "-B", "-c", STANDALONE], cwd=folder, text=True).strip()


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The working folder after the page's `train`, and the server of the models."""
    models = {"small": pools.fallible(0.5), "large": pools.fallible(0.7)}
    with (
        Loopback(lambda body: models[body["model"]](body["messages"])) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.chdir(folder := tmp_path_factory.mktemp("debate"))
        patch.setattr(cases, "MADE_UP", 20)
        write_debate(folder / "mine", server.url)
        assert main(COMMANDS["train"] + SHORT) == 0
        yield folder, server


def test_it_is_trained_and_evaluated_and_pays_once(trained):
    folder, server = trained
    paid = server.requests
    assert main(COMMANDS["eval"] + BRIEF) == 0
    first, again = (json.loads((folder / "runs" / run / "eval.json").read_text()) for run in ("debate", "again"))
    assert set(first["policies"]) == {"learned", "rules", "tuned rules", "tuned actions", "untrained network"}
    assert (first["policies"]["learned"]["utility"], server.requests) == (again["policies"]["learned"]["utility"], paid)
    assert "open by " in (folder / "runs" / "debate" / "report.html").read_text()


def test_its_policy_is_shown_the_evidence_in_a_reply(trained):
    router = Router.load("runs/debate")
    episode = router.run(QUESTION, dict.fromkeys(router.agents, lambda call: "Answer: 1000"))
    assert any(obs.context[0, router.layout.context.index("evidence")] for obs in episode.observations)


def test_check_record_and_ask(trained, capsys):
    assert main(["check", "env=mine"]) == main(["record", "env=mine", "max_spend=1", "limit=5"]) == 0
    assert main(COMMANDS["ask"]) == 0
    shown = capsys.readouterr().out
    assert re.search(r"debater +small, large\n", shown)
    assert "open by large" in shown


def test_its_export_runs_without_puppeteer(trained):
    assert main(COMMANDS["export"]) == 0
    assert standalone_answer("shipped") == "4"


def test_it_is_served(trained):
    asked = {"model": "puppeteer", "messages": [{"role": "user", "content": QUESTION}]}
    with serving("runs/debate", "mine") as url, httpx2.Client(base_url=url, trust_env=False) as client:
        reply = client.post("chat/completions", json=asked).json()
    assert reply["choices"][0]["message"]["content"].count(f"Answer: {reply['puppeteer']['answer']}") == 1
    assert repr(reply["puppeteer"]["answer"]) in reply["puppeteer"]["audit"]


def test_the_rules_debate_in_parallel_and_then_ask_the_judge(tmp_path):
    router, batches, answers = rules_of(tmp_path), [], iter("12345")
    episode = router.start(QUESTION)
    while calls := episode.next_calls():
        batches.append([call.role for call in calls])
        for call in calls:
            episode.observe(call, f"Answer: {next(answers)}")
        episode = router.resume(episode.state())
    assert (batches, episode.answer) == ([["open", "open"], ["rebut", "rebut"], ["judge"]], "5")
    assert episode.calls[2].messages[-1]["content"].endswith("You said:\nAnswer: 1\n\nThe others said:\n[1] Answer: 2")


@pytest.mark.parametrize(
    ("statement", "name"),
    [("import puppeteer.router", "puppeteer.router"), ("from puppeteer import router", "router")],
)
def test_an_export_follows_each_way_to_import_the_package(tmp_path, monkeypatch, statement, name):
    monkeypatch.setattr(cases, "MADE_UP", 2)
    names = f"{statement}\nFinalAnswer, Pipeline, together = {name}.FinalAnswer, {name}.Pipeline, {name}.together"
    standalone.export(rules_of(tmp_path / "env", source=re.sub("from puppeteer.*", names, DEBATE)), tmp_path / "out")
    assert standalone_answer(tmp_path / "out") == "4"


def test_loading_a_router_runs_no_code_that_is_not_trusted(tmp_path, capsys):
    mark, rules = tmp_path / "ran", rules_of(tmp_path / "env")
    marking = f"{DEBATE}\nopen({str(mark)!r}, 'w').close()\n"
    rules.with_workflow(source=marking).save(tmp_path / "router")
    with pytest.raises(PuppeteerError, match="would run that code"):
        Router.load(tmp_path / "router")
    for command in (["export"], ["export", f"env={tmp_path}/env"], ["eval", f"env={tmp_path}/env"]):
        assert main([*command, f"router={tmp_path}/router", f"out={tmp_path}/out"]) == 1
        assert "would run that code" in capsys.readouterr().err
    assert not mark.exists()
    assert Router.load(tmp_path / "router", trust_code=True).agents == rules.agents
    assert mark.exists()


def test_an_export_trusts_only_the_file_that_it_was_made_with(tmp_path, monkeypatch):
    monkeypatch.setattr(cases, "MADE_UP", 2)
    rules = rules_of(tmp_path / "env")
    standalone.export(rules, tmp_path / "out")
    rules.with_workflow(source=f"{DEBATE}\nprint('ran')\n").save(tmp_path / "other")
    shutil.copytree(tmp_path / "other", tmp_path / "out", dirs_exist_ok=True)
    done = subprocess.run([sys.executable, "-c", STANDALONE], cwd=tmp_path / "out", capture_output=True, text=True)
    assert (done.stdout, "would run that code" in done.stderr) == ("", True)


@pytest.mark.parametrize(
    ("workflow", "message"),
    [
        ({"kind": "debat.py:Debate"}, r"cannot read .*debat\.py"),
        ({"kind": "debate.py"}, r"workflow\.kind: .*debate\.py:Debate"),
        ({"kind": "debate.py:Debat"}, "has no class Debat that inherits"),
        ({"max_round": 1}, "max_round: Debate has no such key; did you mean max_rounds"),
        ({"max_rounds": "two"}, "max_rounds: give a value such as 2"),
        ({"roles": {"jugde": "large"}}, "did you mean judge"),
    ],
)
def test_a_mistake_in_env_yaml_is_named(tmp_path, workflow, message):
    with pytest.raises(PuppeteerError, match=message):
        checked_environment(write_debate(tmp_path, **workflow))


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("class Debate(Pipeline):", "class Debate(Pipeline)", r"SyntaxError.*debate\.py, line 8"),
        ("from collections", "from colections", r"debate\.py, line 1, cannot be loaded: ModuleNotFoundError"),
        ("def run(", "def start(", "Debate needs a method `run`"),
        ('("next",)', '("next")', r"Debate.*\s*DECISIONS"),
        ('"judge": ["judge"]', '"judge": "judge"', r"Debate.*\s*ROLES\.judge"),
        ('"judge": ["judge"]', '"judge": ["verdict"]', "the prompt verdict; add it to PROMPTS"),
        ('"user": "$question"}', '"usr": "$question"}', r"PROMPTS\.open"),
        ('TUNABLE = {"debaters"', 'TUNABLE = {"speakers"', "TUNABLE names speakers"),
        ("SETTINGS = {", 'SETTINGS = {"repairs": 1, ', "SETTINGS has repairs"),
        ('speak("open")', 'speak("opening")', 'the prompt "opening", but its ROLES list only open, rebut, judge'),
        ('"round": number', '"turn": number', 'uses "turn"; list it in'),
        ("yield from together(self.speak", "yield together(self.speak", "write `yield from`"),
        ("yield from self.context.write", "yield self.context.write", "write `yield from`"),
        ("yield from context.decide", "yield context.decide", "write `yield from`"),
        ('decide("next", actions,', 'decide("next", {"stop": "no"},', 'masks every action of "next"'),
        ("return FinalAnswer(", "return (", "returned a tuple; return a FinalAnswer"),
    ],
)
def test_a_mistake_in_the_file_is_named(tmp_path, right, wrong, message):
    assert right in DEBATE
    with pytest.raises(PuppeteerError, match=message):
        router = rules_of(tmp_path, source=DEBATE.replace(right, wrong))
        router.run(QUESTION, dict.fromkeys(router.agents, lambda call: "Answer: 4"))
