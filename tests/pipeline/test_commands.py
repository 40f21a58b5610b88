"""The commands on a pipeline whose models are on a loopback server."""

import json
import sqlite3
from contextlib import closing

import gymnasium
import polars as pl
import pytest

from puppeteer import PuppeteerError, Router
from puppeteer.cli.main import main
from puppeteer.pool.checking import checked_environment
from puppeteer.pool.environment import load_environment
from puppeteer.pool.pipeline_spec import MavenSpec
from puppeteer.pool.pipelines import load_prompts
from scripts.loopback import Loopback, completion, error
from tests.live_envs import served
from tests.pipelines import MAVEN, VMAO, environment, with_search

SHORT = ["online.pilot=3", "online.rounds=2", "online.groups=2", "online.group_size=2", "online.test_tasks=4"]
SHORT += ["eval.tuning_tasks=1", "conditions.min_weight=0.2", "eval.cost_weights=[0.3]"]


def scripted(kind):
    def reply(body):
        wanted = body["response_format"]["json_schema"]
        sources = wanted["schema"]["properties"].get("sources")
        cited = {"sources": sources["items"]["enum"]} if sources else {}
        return json.dumps({"vmao": VMAO, "maven": MAVEN}[kind][wanted["name"]] | cited)

    return reply


def on(server, folder, kind, model=None, **settings):
    prices = {"weak": 0.001, "strong": 0.01}
    models = {name: served(server.url, name=name, price={"call": p}, **model or {}) for name, p in prices.items()}
    return environment(folder, kind, models=models, tasks=20, **settings)


@pytest.fixture
def cli(capsys):
    return lambda *arguments: (main(list(map(str, arguments))), "".join(capsys.readouterr()))


@pytest.mark.parametrize("kind", ["vmao", "maven"])
def test_record_train_eval_and_ask_pay_for_each_call_once(tmp_path, cli, kind):
    with Loopback(scripted(kind)) as server:
        env = f"env={on(server, tmp_path / 'env', kind, extra=with_search(tmp_path / 'env')).folder}"
        assert "0 of 20 tasks are fully recorded" in cli("check", env)[1]
        for command in (["record"], ["train", f"out={tmp_path}/run"], ["eval", "router=rules", f"out={tmp_path}/e"]):
            assert "Nothing was spent; to allow it, add max_spend=" in cli(*command, env)[1]
        assert server.requests == 0

        assert "20 of 20 tasks are fully recorded" in cli("record", env, "max_spend=100")[1]
        assert "20 of 20 tasks are fully recorded" in cli("check", env)[1]
        status, shown = cli("train", env, f"out={tmp_path}/run", "max_spend=100", *SHORT)
        assert (status, "gate failures" in shown, "simulation" in shown) == (0, True, False)
        paid, first = server.requests, (tmp_path / "run" / "episodes.jsonl").read_text()
        assert cli("train", env, f"out={tmp_path}/run", "max_spend=0", *SHORT)[0] == 0
        assert (server.requests, (tmp_path / "run" / "episodes.jsonl").read_text()) == (paid, first)

        assert cli("eval", f"router={tmp_path}/run", env, f"out={tmp_path}/e", "max_spend=100", *SHORT[-3::2])[0] == 0
        status, shown = cli("ask", "router=rules", env, "question=What is 2 + 2? \x1b[2J", "budget=5")
        assert (status, shown.endswith("Answer: 4\n"), "\x1b" in shown) == (0, True, False)
        assert {"vmao": "searcher: found 4 (sources: sums.txt)", "maven": "Sums commute [supported]"}[kind] in shown
    with closing(sqlite3.connect(load_environment(tmp_path / "env").recording_path)) as db:  # a tool uses no tokens
        assert db.execute("SELECT count(*) FROM calls WHERE prompt_tokens").fetchone() == (server.requests,)
    episodes = pl.read_ndjson(tmp_path / "e" / "episodes.jsonl")
    assert set(episodes["policy"]) == {
        "learned",
        "rules",
        "tuned rules",
        "tuned actions",
        "untrained network",
        "single",
        "static",
    }
    price = {"weak": 0.001, "searcher": 0.001, "strong": 0.01, "notes": 0}
    assert episodes["cost"].to_list() == pytest.approx([sum(map(price.get, calls)) for calls in episodes["calls"]])
    assert Router.load(tmp_path / "run").curve


def test_an_outage_leaves_its_task_out_and_is_not_a_wrong_answer(tmp_path, cli):
    with Loopback(
        lambda body: error(400, "context length") if "is 1" in str(body) else scripted("maven")(body)
    ) as server:
        env = on(server, tmp_path / "env", "maven")
        arguments = [f"env={env.folder}", "max_spend=100"]
        assert cli("eval", "router=rules", f"out={tmp_path}", "eval.tuning_tasks=0", *arguments)[0] == 0
        assert "tasks that lack a step: 11" in cli("record", *arguments)[1]
    test = [task for task in env.tasks() if task.split == "test"]
    lost = sum("is 1" in task.question for task in test)
    tasks = json.loads((tmp_path / "eval.json").read_text())["tasks"]
    assert (tasks["compared"], tasks["left_out"]["without a reply or a score"]) == (len(test) - lost, lost)
    assert lost > 0


def test_a_run_resumes_after_outages_in_its_pilot_and_refuses_other_agents_before_it_pays(tmp_path, cli):
    """The outage hides the one task that the rules get right, so at first there is nothing to fit estimates on."""
    down = ["What is 2 +"]

    def reply(body):  # no two calls use the same tokens, so the pilot's means depend on which tasks it has
        if any(question in str(body) for question in down):
            return error(400, "context length")
        return completion(scripted("maven")(body), {"prompt_tokens": server.requests, "completion_tokens": 1})

    with Loopback(reply) as server:
        folder = on(server, tmp_path / "env", "maven").folder
        command = ["train", f"env={folder}", f"out={tmp_path}/run", "max_spend=100", *SHORT]
        assert cli(*command)[0] == 0
        down.clear()
        status, shown = cli(*command)
        assert status == 0, shown
        paid, file = server.requests, folder / "env.yaml"
        file.write_text(file.read_text().replace("name: weak", "name: other"))
        assert ("holds a different run" in cli(*command)[1], server.requests) == (True, paid)


def test_a_server_that_refuses_schemas_is_run_with_repairs(tmp_path, cli):
    with Loopback(error(400, "response_format is not supported")) as server:
        ask = ["ask", "router=single", f"env={tmp_path}", "question=Q", "budget=1"]
        on(server, tmp_path, "maven")
        assert "set `constrained: false`" in cli(*ask)[1]
        on(server, tmp_path, "maven", {"constrained": False})
        server.script += ["One.", json.dumps(MAVEN["fast"])]
        shown = cli(*ask)[1]
    assert "response_format" not in server.bodies[-1]
    assert "1 replies failed the gate.\nThe calls cost 0.02," in shown


@pytest.mark.parametrize(
    ("rubric", "words"), [("vmao", "Source quality."), ("JCD", "causal depth"), ("Be kind", "kind")]
)
def test_the_judge_grades_a_whole_report_by_a_rubric(tmp_path, rubric, words):
    def reply(body):
        return scripted("vmao")(body) if "response_format" in body else "Score: 7"

    with Loopback(reply) as server:
        judged = {"grader": "judge", "judge": {"model": "strong", "rubric": rubric}}
        folder = on(server, tmp_path, "vmao", grader=judged, extra=with_search(tmp_path)).folder
        with gymnasium.make("Puppeteer-v0", env=folder, pilot=1, max_spend=1) as env:
            done, info = False, env.reset(seed=0)[1]
            while not done:
                *_, done, _, info = env.step(info["rules_action"])
    system, user = (turn["content"] for turn in server.bodies[-1]["messages"])
    assert (info["score"], words in system, "Sources of [a]: sums.txt" in user) == (0.7, True, True)


@pytest.mark.parametrize("kind", ["vmao", "maven"])
def test_init_writes_a_pipeline_that_passes_check(tmp_path, cli, kind):
    assert cli("init", f"out={tmp_path}", f"workflow={kind}")[0] == 0
    status, shown = cli("check", f"env={tmp_path}")
    assert (status, f"The roles of {kind}" in shown) == (0, True)


@pytest.mark.parametrize(
    ("kind", "settings", "mistake"),
    [
        ("vmoa", {}, "unknown kind; did you mean vmao?"),
        ("vmao", {"max_round": 2}, "workflow.max_round: unknown key"),
        ("vmao", {"coverage": 80}, "workflow.coverage: Input should be less than or equal to 1"),
        ("maven", {"roles": {"jugde": "weak"}}, "did you mean judge?"),
        ("maven", {"roles": {"judge": "stong"}}, 'roles.judge: there is no agent "stong"; did you mean strong?'),
        ("maven", {"roles": {"judge": ["weak", "weak"]}}, "names an agent twice"),
        ("vmao", {"roles": {"verifier": "fair"}}, "none has another model than fair"),
        ("maven", {"roles": {"judge": "r"}, "routers": {"r": {"path": "r"}}}, "r is a router"),
        ("maven", {"roles": {"fast": "r"}, "routers": {"r": {"path": "r"}}}, "there is no router in"),
        ("vmao", {"extra": {"agents": {"coder": {"model": "weak", "tool": "python"}}}}, "of kind search or mcp"),
    ],
)
def test_a_mistake_in_env_yaml_is_named(tmp_path, kind, settings, mistake):
    with pytest.raises(PuppeteerError) as raised:
        checked_environment(environment(tmp_path, kind, **settings).folder)
    assert mistake in str(raised.value)


@pytest.mark.parametrize(
    ("written", "mistake"),
    [
        ("jugde: {user: x}", "did you mean judge"),
        ("fast: {user: $gold}", r"cannot use \$gold"),
        ("fast: {system: x}", "must have `user`"),
        ("[1]", "must give each role"),
    ],
)
def test_a_mistake_in_the_prompts_is_named(tmp_path, written, mistake):
    (tmp_path / "prompts").mkdir()
    (tmp_path / "prompts" / "maven.yaml").write_text(written)
    with pytest.raises(PuppeteerError, match=mistake):
        load_prompts(tmp_path, MavenSpec(kind="maven"))
