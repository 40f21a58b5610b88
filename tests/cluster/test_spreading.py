"""Everything but Ray itself, for which a stand-in runs the real workers in this process."""

import asyncio
import sys

import pytest

from puppeteer.models.cluster import worker_pool
from puppeteer.pool.cluster import backends
from puppeteer.pool.environment import load_environment
from puppeteer.recording.caller import MOST_LOSSES, Down, Outage, Rejected, SpendLimit
from puppeteer.recording.record import record
from puppeteer.recording.replay import read_recorded
from puppeteer.router.errors import PuppeteerError
from scripts.loopback import HANG, Loopback, Raw, error
from tests.clusters import KEY, StandIn, recorded_rows, reply, varied_pool
from tests.live_envs import call, make_env, many, request, served, stored_calls, with_caller, write_env


@pytest.fixture
def nodes(monkeypatch):
    nodes = StandIn(a=1, b=1)
    monkeypatch.setattr(backends, "connect", nodes.connect)
    monkeypatch.setattr(backends, "POLL_SECONDS", 0.01)
    monkeypatch.setattr(worker_pool, "RESTART_SECONDS", 0)
    yield nodes
    assert nodes.living() == []


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.002)


def shouting(messages):
    return messages[-1]["content"].upper()


def test_a_recording_equals_a_local_one_and_every_worker_had_a_part(tmp_path, nodes):
    with Loopback(reply) as server:
        local, spread = varied_pool(tmp_path / "local", server.url), varied_pool(tmp_path / "s", server.url, cluster={})
        assert asyncio.run(record(spread, max_spend=99)) == asyncio.run(record(local, max_spend=99))
    assert recorded_rows(spread) == recorded_rows(local)
    assert read_recorded(spread).steps.drop("seconds").equals(read_recorded(local).steps.drop("seconds"))
    assert {(one.node, one.serial) for one in nodes.processes if one.calls} == {
        (node, job) for node in "ab" for job in (False, True)
    }


@pytest.mark.parametrize(("answer", "score"), [("\\frac{8}{2}", 1), ("5", 0)])
def test_algebra_is_done_by_a_worker(tmp_path, nodes, answer, score):
    env = make_env(tmp_path, served("http://127.0.0.1/v1"), grading={"grader": "math"}, cluster={})
    assert with_caller(env, lambda caller: caller.run(env.grader().scoring(env.tasks()[2], answer))) == score
    assert [one.serial for one in nodes.processes if one.calls] == [True]
    assert stored_calls(env) == 0


def test_a_graders_failure_names_its_node(tmp_path, nodes):
    (tmp_path / "g.py").write_text("def f(question, answer, gold):\n    return 7")
    with Loopback() as server, pytest.raises(PuppeteerError, match=r"on the node [ab]: g\.py:f, .* returned"):
        grading = {"grader": "function", "function": "g.py:f"}
        asyncio.run(record(make_env(tmp_path, served(server.url), grading=grading, cluster={})))


def test_stored_calls_and_a_router_in_use_need_no_cluster(tmp_path, nodes):
    with Loopback() as server:
        call(make_env(tmp_path, served(server.url)))
        env = make_env(tmp_path, served(server.url), cluster={})
        assert call(env).text == call(env, request(sample=1), grading=False).text
    assert (server.requests, nodes.processes) == (2, [])


def test_limits_and_the_cap_are_over_all_workers(tmp_path, nodes):
    with Loopback(latency=0.02) as server:
        env = make_env(tmp_path, served(server.url, concurrency=3, price={"call": 1}), cluster={})
        results = with_caller(env, lambda caller: many(caller, 20), max_spend=11)
    assert (server.most_in_flight, server.requests, stored_calls(env)) == (3, 11, 11)
    assert sum(isinstance(result, SpendLimit) for result in results) == 9


def test_a_failure_keeps_its_kind_on_the_way_back(tmp_path, nodes):
    with Loopback() as server:
        server.script += [error(400, "context length"), Raw(200, "garbled"), Raw(429, headers={"retry-after": "9999"})]

        async def use(caller):
            return await many(caller, 2), caller.maybe_spent

        env = make_env(tmp_path, served(server.url, price={"call": 1}), cluster={})
        results, maybe_spent = with_caller(env, use, concurrency=1, max_spend=9)
    assert ([type(result) for result in results], maybe_spent) == ([Rejected, Down], 1)


def test_a_lost_nodes_calls_are_sent_again_without_using_an_attempt_and_count_as_maybe_billed(tmp_path, nodes):
    nodes.cpus = {"a": 1, "b": 8}  # more idle workers die with it than one call may lose

    async def use(caller):
        calls = many(caller, 3)
        await until(lambda: server.requests == 3)
        server.latency, lost = 0, sum(one.calls for one in nodes.living("b"))
        nodes.lose("b")
        return await calls, lost, caller.maybe_spent

    with Loopback(latency=0.3) as server:
        env = make_env(tmp_path, served(server.url, attempts=1, price={"call": 1}), cluster={})
        results, lost, maybe_spent = with_caller(env, use, max_spend=99)
    assert [result.text for result in results] == ["The answer is 4."] * 3
    assert 0 < lost == maybe_spent == server.requests - 3


def test_a_call_that_kills_every_worker_is_given_up(tmp_path, nodes):
    async def use(caller):
        calls = many(caller, 1)
        for sent in range(1, MOST_LOSSES + 1):
            await until(lambda sent=sent: server.requests == sent)
            next(one for one in nodes.living() if one.calls).kill()
        return await calls

    with Loopback(HANG) as server:
        (result,) = with_caller(make_env(tmp_path, served(server.url), cluster={}), use)
    assert (type(result), server.requests) == (Outage, MOST_LOSSES)


def test_a_node_that_joins_is_put_to_work_unless_it_is_unfit(tmp_path, nodes, caplog):
    async def use(caller):
        await caller.call("m", request("first"))
        nodes.answers["old", "code"] = "another digest"
        nodes.cpus |= {"c": 1, "old": 1}
        await until(lambda: "node old cannot work" in caplog.text and any(len(p.asked) > 1 for p in nodes.living("c")))
        await caller.call("m", request("second"))
        return await many(caller, 9)

    with Loopback() as server:
        assert all(result.text for result in with_caller(make_env(tmp_path, served(server.url), cluster={}), use))
    assert {one.node for one in nodes.processes if one.calls} == {"a", "b", "c"}


def test_an_unfit_node_stops_a_run_before_it_pays(tmp_path, nodes):
    nodes.answers["b", "code"] = "another digest"
    with Loopback() as server, pytest.raises(PuppeteerError, match="node b cannot work: it has another version"):
        asyncio.run(record(make_env(tmp_path, served(server.url), cluster={})))
    assert server.requests == 0


def test_a_cluster_without_room_stops_the_run(tmp_path, nodes):
    nodes.cpus = {}
    summary = asyncio.run(record(make_env(tmp_path, served("http://127.0.0.1/v1"), cluster={"wait": 0.05})))
    assert "no worker for models and tools for 0.05 s. Each needs 1 CPU and 0 GPU" in summary.stopped


def test_a_loopback_address_is_never_called_from_another_machine(tmp_path, nodes):
    nodes.cpus = {"far": 1}
    with Loopback() as server:
        assert call(make_env(tmp_path, served(server.url), cluster={})).text
    assert [one.calls for one in nodes.processes] == [0]


@pytest.mark.parametrize("send_keys", [False, True])
def test_a_key_travels_only_if_asked_and_then_alone(tmp_path, nodes, monkeypatch, send_keys):
    monkeypatch.setenv("MY_KEY", KEY)
    with Loopback(key=KEY) as server:
        assert call(make_env(tmp_path, served(server.url, api_key_env="MY_KEY"), cluster={"send_keys": send_keys})).text
    carriers = {method for one in nodes.processes for method, sent in one.asked if KEY.encode() in sent}
    assert carriers == ({"take_keys"} if send_keys else set())


@pytest.mark.parametrize(("cluster", "sent"), [({}, 0), ({"models": {"m": {}}}, 1)])
def test_a_function_stays_on_the_driver_unless_it_is_named(tmp_path, nodes, cluster, sent):
    env = make_env(tmp_path, {"kind": "callable", "name": "m", "price": {}}, cluster=cluster)
    assert call(env, request("hello"), callables={"m": shouting}).text == "HELLO"
    assert sum(one.calls for one in nodes.processes) == sent


def test_without_ray_the_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "puppeteer.models.cluster.ray_nodes", None)
    monkeypatch.delattr("puppeteer.models.cluster.ray_nodes", raising=False)
    with pytest.raises(PuppeteerError, match="needs the `ray` extra: pip install 'ray>="):
        call(make_env(tmp_path, served("http://127.0.0.1/v1"), cluster={}))


@pytest.mark.parametrize(
    ("cluster", "message"),
    [
        ({"adress": "auto"}, "cluster.adress: unknown key; did you mean address"),
        ({"address": "ray://head:10001"}, "cluster.address: give auto, or the head's host and port"),
        ({"address": "local"}, "cluster.address: give auto"),
        ({"models": {"n": {}}}, 'cluster.models: there is no model "n"'),
        ({"models": {"m": {"gpu": 1}}}, "cluster.models.m.gpu: unknown key; did you mean gpus"),
        ({"models": {"m": {"gpus": 1.5}}}, "cluster.models.m.gpus: give a whole number"),
        ({"models": {"m": {}}, "on_driver": ["models.m"]}, "m is in on_driver too"),
        ({"on_driver": ["python"]}, "did you mean tools.python"),
        ({"files": ["../secrets"]}, "cluster.files: name files or folders inside"),
        ({"files": [".env"]}, "no hidden ones"),
    ],
)
def test_a_mistake_in_the_section_is_explained(tmp_path, cluster, message):
    with pytest.raises(PuppeteerError, match=message):
        load_environment(write_env(tmp_path, served("http://127.0.0.1/v1"), cluster=cluster))
