"""Feedback, exploring, reloads and drift, and importing the traffic again."""

import asyncio
import json
import random
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from puppeteer import PuppeteerError, Router
from puppeteer.evaluation.curves import measured
from puppeteer.export import exploring, live
from puppeteer.pool.environment import load_environment
from puppeteer.recording.importing import import_table
from puppeteer.recording.outcomes import read_outcomes
from puppeteer.rollout.prices import Repriced
from puppeteer.router.workflows.pool.cascade import Cascade
from puppeteer.serving import drift
from scripts.loopback import Raw, completion
from tests.export.pool import DIFFERING, QUESTION, USAGE, by_model
from tests.export.test_server import CHAT, asked, client_of, code, metric, served
from tests.export.test_service_faults import files_limited_to
from tests.live_envs import served as model
from tests.live_envs import start, wait_until, write_env

FEEDBACK = "/v1/feedback"


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def only_dear(cascade):
    return cascade.with_workflow(cascades=((0.05, Cascade((2,))),))


def test_feedback_needs_a_recorded_response_and_outlasts_a_restart(cascade_folder, pool_env, tmp_path):
    with served(cascade_folder, pool_env) as client:
        unkept = client.post(CHAT, json=asked()).json()["id"]
        assert code(client.post(FEEDBACK, json={"id": unkept, "score": 1})) == (404, "not_recording")
    with served(cascade_folder, pool_env, record=tmp_path / "kept") as client:
        first = client.post(CHAT, json=asked()).json()["id"]
        second = client.post("/v1/responses", json={"model": "any", "input": QUESTION}).json()["id"]
    with served(cascade_folder, pool_env, record=tmp_path / "kept") as client:
        assert code(client.post(FEEDBACK, json={"id": unkept, "score": 1})) == (404, "response_not_found")
        for score in (2, "1", None):
            assert code(client.post(FEEDBACK, json={"id": first, "score": score})) == (400, "invalid_value")
        with files_limited_to(10):
            assert code(client.post(FEEDBACK, json={"id": first, "score": 0})) == (503, "not_kept")
        for given in ({"id": first, "score": 1}, {"id": second, "score": 0.5}):
            assert client.post(FEEDBACK, json=given).status_code == 200
        assert metric(client, "puppeteer_feedback_sum") == 1.5
    assert [line["score"] for line in lines(tmp_path / "kept" / "feedback.jsonl")] == [1, 0.5]


def test_exploring_pays_only_for_the_other_agents_and_stops_at_its_own_cap(cascade_folder, pool_env, models, tmp_path):
    with served(cascade_folder, pool_env, record=tmp_path, explore=1, explore_spend=2.1, cost_weight=0.4) as client:
        client.post(CHAT, json=asked("Not for dear.", unavailable=["dear"]))
        for number in range(1, 5):
            assert client.post(CHAT, json=asked(f"Box {number}?")).json()["puppeteer"]["cost"] == 0.02
            wait_until(lambda number=number: metric(client, "puppeteer_explored_total") == number)
        assert metric(client, "puppeteer_explored_total", outcome="skipped") == 2
        assert 2.04 <= metric(client, "puppeteer_explore_spent") <= 2.1
    assert [sum(body["model"] == name for body in models.bodies) for name in ("left", "dear")] == [5, 2]
    explored = lines(tmp_path / "explored.jsonl")
    assert [[call["agent"] for call in line["calls"]] for line in explored] == [list(DIFFERING)] * 2


@pytest.mark.parametrize(("settings", "words"), [({}, "record=FOLDER"), ({"record": "kept"}, "give explore_spend")])
def test_exploring_needs_a_folder_and_a_cap(cascade_folder, pool_env, tmp_path, monkeypatch, settings, words):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(PuppeteerError, match=words), served(cascade_folder, pool_env, explore=0.1, **settings):
        pass


def test_traffic_is_imported_once_with_its_feedback_and_its_fair_sample(cascade, models, tmp_path, monkeypatch):
    monkeypatch.setattr(exploring.random, "random", iter([0.0, 0.9, 0.9, 0.9]).__next__)
    specs = {name: model(models.url, name=name, price={"call": 1}) for name in DIFFERING}
    agents = {name: {"model": name} for name in specs} | {
        "critic": {"model": "dear", "role": "critic", "reads": "latest"}
    }
    env, kept, out = write_env(tmp_path / "env", specs, agents), tmp_path / "kept", tmp_path / "out"

    async def traffic():
        async with live.connect(cascade, env, max_spend=99, record=kept, explore=0.5, explore_spend=9) as service:
            for question, score in (("Drawn?", 1), ("Drawn?", 0), ("Passed over?", 1), ("Unscored?", None)):
                answered = await service.ask(question, cost_weight=0.4)
                for given in () if score is None else (0.3, score):
                    await service.journal.add_feedback(answered.id, given)

    asyncio.run(traffic())
    with (kept / "episodes.jsonl").open("a") as file:
        file.write(json.dumps({"time": 1, "history": [], "format": 1}) + '\n{"log": 2, "id": "half a li')
    imported = import_table(kept, out)
    calls = read_outcomes(out / "outcomes.parquet")
    assert (imported.extractor, "1 requests were logged by release" in imported.notes[0]) == ("number", True)
    scored = calls.drop_nulls("score").select("question", "agent", "score")
    assert scored.rows() == [("Drawn?", "left", 0.5), ("Passed over?", "left", 1.0)]
    assert sorted(calls.group_by("question").len().rows()) == [("Drawn?", 6), ("Passed over?", 1), ("Unscored?", 1)]
    assert [read["agent"] for (read,) in calls.filter(agent="critic").sort("reads")["reads"]] == sorted(DIFFERING)
    assert calls.filter("routed")["question"].to_list() == ["Passed over?", "Unscored?"]
    assert "already imported" in " ".join(import_table(kept, out).notes)


def test_a_reload_keeps_the_cap_follows_prices_and_refuses_another_model(cascade, pool_env):
    def edited(**fields):
        spec = yaml.safe_load((pool_env / "env.yaml").read_text())
        spec["models"]["dear"] |= fields
        (pool_env / "env.yaml").write_text(yaml.safe_dump(spec, sort_keys=False))
        return load_environment(pool_env)

    async def reload():
        async with live.connect(cascade, pool_env, max_spend=5) as old:
            await old.ask(QUESTION)
            new = await old.reloaded(only_dear(cascade), edited(price={"call": 3}))
            with pytest.raises(PuppeteerError, match=r"more than the price of models\.dear"):
                await new.reloaded(cascade, edited(name="other", price={"call": 0.5}))
            answered = await new.ask(QUESTION)
            assert (answered.usage.cost, answered.episode.cost, answered.version != old.version) == (3, 3, True)
            with pytest.raises(PuppeteerError, match="max_spend=5"):
                await new.ask(QUESTION)

    asyncio.run(reload())


@pytest.mark.slow
def test_sighup_loses_no_request_and_a_kill_no_feedback(cascade, pool_env, models, tmp_path):
    cascade.save(folder := tmp_path / "router")
    models.latency, new = 0.02, only_dear(cascade)
    settings = [f"router={folder}", f"env={pool_env}", "port=0", "max_spend=1e9", f"record={tmp_path / 'kept'}"]
    with start("serve", *settings) as server, ThreadPoolExecutor(8) as threads:
        try:
            client = client_of(server.stdout.readline().split()[-1])

            def until_new(number):
                seen = []
                while not seen or seen[-1]["puppeteer"]["version"] != new.fingerprint:
                    seen.append(client.post(CHAT, json=asked(f"{number} {len(seen)}?")).raise_for_status().json())
                return seen

            running = [threads.submit(until_new, number) for number in range(8)]
            wait_until(lambda: models.requests > 8)
            (folder / "weights.safetensors").write_bytes(b"damaged")
            server.send_signal(signal.SIGHUP)
            wait_until(lambda: metric(client, "puppeteer_reloads_total", outcome="refused"))
            assert metric(client, "puppeteer_router", version=cascade.fingerprint) == 1
            new.save(folder)
            server.send_signal(signal.SIGHUP)
            replies = [reply for one in running for reply in one.result(60)]
            calls = {(reply["puppeteer"]["version"], len(reply["puppeteer"]["calls"])) for reply in replies}
            assert calls == {(cascade.fingerprint, 3), (new.fingerprint, 1)}
            scores = [{"id": reply["id"], "score": 1} for reply in replies]
            assert {one.status_code for one in threads.map(lambda s: client.post(FEEDBACK, json=s), scores)} == {200}
        finally:
            server.kill()
    import_table(tmp_path / "kept", tmp_path / "out")
    assert read_outcomes(tmp_path / "out" / "outcomes.parquet")["score"].sum() == len(replies)


def test_a_new_name_for_a_model_is_logged_once(cascade_folder, pool_env, models, caplog):
    with served(cascade_folder, pool_env, cost_weight=0.4) as client:
        for name in ("left-01", "left-01", "left-02", "left-01", "left-02"):
            models.reply = Raw(body=completion("It is 4.", USAGE).body | {"model": name})
            client.post(CHAT, json=asked())
        assert metric(client, "puppeteer_upstream_model", model="left") == 2
    assert caplog.text.count("now reports") == caplog.text.count("now reports the model left-02, after left-01") == 1


def replayed(router, replay, task, weight, wrong=None):
    """An episode on a recorded task. The agent `wrong` gives an answer of its own."""
    episode = router.start(replay.recorded.tasks["question"][int(task)], weight)
    while agent := episode.next_agent():
        step = replay.recorded.steps.row(replay.first[task, replay.pool.index(agent), 0], named=True)
        episode.observe(agent, step["text"], step["cost"], "-1" if agent == wrong else step["answer"] or "")
    return episode


def test_what_is_expected_is_what_a_server_sees_on_the_same_tasks(cascade, two_cheap, tmp_path):
    measured(cascade, two_cheap).save(tmp_path)
    watch = drift.Drift(Repriced(router := Router.load(tmp_path), {}))
    for task in two_cheap.tasks("validation", covered=True):
        watch.add(replayed(router, two_cheap, task, 0.05))
    assert {("cost", ""), ("calls", ""), ("belief", ""), ("agreement", "left")} <= watch.compared.keys()
    assert watch.observed == pytest.approx(watch.expected, rel=1e-4)


@pytest.mark.parametrize("trained", [True, False], ids=["from training", "from the first requests"])
def test_drift_is_flagged_with_its_agent_and_ends(cascade, two_cheap, trained, monkeypatch, caplog):
    monkeypatch.setattr(drift, "FIRST_REQUESTS", 100)
    router = measured(cascade, two_cheap) if trained else cascade
    watch, tasks, luck = (
        drift.Drift(Repriced(router, {})),
        two_cheap.tasks("validation", covered=True),
        random.Random(0),
    )
    usual, broken = ([replayed(router, two_cheap, task, 0.04, wrong) for task in tasks] for wrong in (None, "left"))
    for episodes, count in ((usual, 3000), (broken, 100), (usual, 1000)):
        assert ("Drift" in caplog.text) == (count == 1000)
        for episode in luck.choices(episodes, k=count):
            watch.add(episode)
        assert (("agreement", "left") in watch.alarms, bool(watch.alarms)) == (episodes is broken,) * 2
    assert 'the signal "agreement" of left has moved below' in caplog.text


def test_the_metrics_set_requests_against_what_was_expected(cascade, two_cheap, pool_env, models, tmp_path):
    measured(cascade, two_cheap).save(tmp_path / "router")
    models.reply = by_model()  # whose agents never agree
    with served(tmp_path / "router", pool_env) as client:
        for _ in range(40):
            client.post(CHAT, json=asked())
        seen, expected = (
            metric(client, f"puppeteer_{name}_total", signal="calls") for name in ("observed", "expected")
        )
        assert (seen, 80 < expected < 110, metric(client, "puppeteer_drift", signal="calls")) == (120, True, 1)
