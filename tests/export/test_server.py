"""The server's guards, limits and life cycle, and its decision endpoint."""

import json
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from urllib.parse import urlsplit

import httpx2
import pytest
from prometheus_client.parser import text_string_to_metric_families

from puppeteer import PuppeteerError
from puppeteer.serving import answering, middleware
from puppeteer.serving.settings import ServeSettings
from scripts.loopback import HANG, error
from tests.export.pool import DIFFERING, QUESTION, by_model, serving
from tests.live_envs import start, wait_until

CHAT, JSON = "/v1/chat/completions", {"content-type": "application/json"}


def asked(question=QUESTION, **fields):
    return {"model": "puppeteer", "messages": [{"role": "user", "content": question}], **fields}


def client_of(url):
    return httpx2.Client(base_url=url.removesuffix("/v1"), trust_env=False, timeout=60)


@contextmanager
def served(*arguments, **settings):
    with serving(*arguments, **settings) as url, client_of(url) as client:
        yield client


@contextmanager
def sent(client, body, missing=0):
    """A request on a connection that closes when the block ends."""
    data = json.dumps(body).encode()
    head = f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    with socket.create_connection(("127.0.0.1", client.base_url.port), 60) as connection:
        connection.sendall(f"{head}Content-Length: {len(data) + missing}\r\n\r\n".encode() + data)
        yield connection


def code(response):
    return response.status_code, response.json()["error"]["code"]


def metric(client, name, **labels):
    samples = (s for family in text_string_to_metric_families(client.get("/metrics").text) for s in family.samples)
    return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())


@pytest.fixture(scope="module")
def deciding(cascade_folder):
    with served(cascade_folder, max_bytes=5000) as client:
        yield client


def test_a_client_makes_the_calls_and_sends_the_state_back(deciding):
    decided, called = deciding.post("/v1/decide", json={"question": QUESTION}).json(), []
    while not decided["done"]:
        (call,) = decided["calls"]
        called.append((call["agent"], call["messages"][0]["content"]))
        replies = [{"call": call["call"], "reply": DIFFERING[call["agent"]], "cost": 1}]
        decided = deciding.post("/v1/decide", json={"state": decided["state"], "replies": replies}).json()
    assert called == [(agent, QUESTION) for agent in DIFFERING]
    assert (decided["answer"], decided["answered_by"], decided["cost"]) == ("5555", "dear", 3)


def test_or_sends_all_the_replies_so_far(deciding):
    replies = [{"agent": "left", "reply": None}, {"agent": "right", "reply": "So.", "answer": "7"}]
    decided = deciding.post("/v1/decide", json={"question": "q", "replies": replies, "explain": True}).json()
    assert [call["agent"] for call in decided["calls"]] == ["dear"]
    assert decided["decisions"][-1]["masked"]["call left"] == "unavailable"


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({}, "give a question"),
        ({"state": {"format": 1}}, "not a state that"),
        ({"state": {}, "budget": 1}, "budget is part of the state"),
        ({"question": "q", "replys": []}, "replys: Extra inputs"),
        ({"question": "q", "replies": [{"reply": "7"}]}, "needs its `agent`"),
        ({"question": "q", "replies": [{"agent": "dear", "reply": "7"}]}, "did not ask for dear"),
        ({"question": "q", "replies": [{"call": 1, "reply": "7"}]}, "its calls are 0 (left)"),
        ({"question": "q", "replies": [{"call": 0, "reply": "7"}] * 2}, "does not wait for that reply"),
    ],
)
def test_a_wrong_decision_request_is_named(deciding, body, words):
    response = deciding.post("/v1/decide", json=body)
    assert response.status_code == 400
    assert words in response.json()["error"]["message"]


def test_bodies_that_are_not_plain_small_json_are_refused(deciding):
    for body in (b"{", b"[]", b'{"question": "q", "budget": NaN}', b'{"state": ' + b"[" * 4000, b'"\xff"'):
        assert code(deciding.post("/v1/decide", content=body, headers=JSON)) == (400, "invalid_value")
    assert code(deciding.post("/v1/decide", content=b'{"question": "q"}')) == (415, "unsupported_media_type")
    assert code(deciding.post("/v1/decide", json={"question": "q" * 5000})) == (413, "request_too_large")
    assert code(deciding.post("/v1/decide", content=iter([b" " * 3000] * 2), headers=JSON))[0] == 413
    assert code(deciding.post(CHAT, json=asked())) == (404, "no_agents")
    assert code(deciding.get("/v1/decide"))[0] == 405


def test_without_a_key_only_this_machines_names_are_answered(deciding):
    assert deciding.get("/v1/models", headers={"host": "localhost:1"}).status_code == 200
    for host in ("page.invalid", "["):
        assert code(deciding.get("/v1/models", headers={"host": host})) == (403, "unknown_host")


def test_another_address_needs_a_key():
    for host in ("server.invalid", ""):
        with pytest.raises(PuppeteerError, match="name it in api_key_env"):
            ServeSettings.checked({"router": "r", "host": host}, "serve")
    assert ServeSettings(router="r").host == "127.0.0.1"


def test_a_key_guards_all_but_health(cascade_folder, monkeypatch):
    with pytest.raises(PuppeteerError, match="SERVER_KEY is not set"), served(cascade_folder, api_key_env="SERVER_KEY"):
        pass
    monkeypatch.setenv("SERVER_KEY", "sesame")
    with served(cascade_folder, api_key_env="SERVER_KEY") as client:
        assert client.get("/health").json() == {"status": "ok"}
        for headers in ({}, {"authorization": "Bearer sesam"}, {"authorization": b"Bearer \xe9"}):
            assert code(client.get("/metrics", headers=headers)) == (401, "invalid_api_key")
        assert code(client.post("/v1/decide", json={"question": "q"}))[0] == 401
        assert client.get("/v1/models", headers={"authorization": "Bearer sesame"}).status_code == 200


def test_it_does_not_start_on_a_taken_port_or_without_a_cap(deciding, cascade_folder, pool_env):
    for settings, words in (
        ({"port": deciding.base_url.port}, "cannot listen on"),
        ({"max_spend": None}, "give max_spend"),
        ({"cost_weight": 5}, "trained for"),
    ):
        with pytest.raises(PuppeteerError, match=words), served(cascade_folder, pool_env, **settings):
            pass


def test_caps_on_money_hold(cascade_folder, pool_env, models):
    with served(cascade_folder, pool_env, budget=0.5, max_spend=0.06) as client:
        assert client.post(CHAT, json=asked(budget=9)).json()["puppeteer"]["calls"] == ["left", "right"]
        refused = client.post(CHAT, json=asked())  # it could pay for left alone, which would be a worse answer
        assert (*code(refused), refused.headers["x-should-retry"]) == (429, "insufficient_quota", "false")
    assert models.requests == 3


def test_metrics_count_the_work_and_hold_no_text_of_a_client(cascade_folder, pool_env, models):
    models.reply = by_model(left=error(500, "down"))
    with served(cascade_folder, pool_env) as client:
        usage = client.post(CHAT, json=asked()).json()["usage"]
        client.get("/secret")
        assert metric(client, "puppeteer_requests_total", path=CHAT, status="200") == 1
        assert metric(client, "puppeteer_requests_total", path="other", status="404") == 1
        assert metric(client, "puppeteer_calls_total", model="left", outcome="failed") == 1
        assert metric(client, "puppeteer_answers_total", agent="dear") == 1
        assert metric(client, "puppeteer_tokens_total") == usage["total_tokens"]
        assert metric(client, "puppeteer_spent") == pytest.approx(1.02)
        assert "secret" not in client.get("/metrics").text


@pytest.mark.parametrize("stream", [False, True])
def test_a_full_queue_refuses_and_clients_that_leave_free_it(cascade_folder, pool_env, models, monkeypatch, stream):
    monkeypatch.setattr(answering, "KEEP_ALIVE_SECONDS", 0.01)
    models.script.append(HANG)
    with served(cascade_folder, pool_env, concurrency=1, queue=1) as client:
        with sent(client, asked("first", stream=stream)) as first:
            wait_until(lambda: models.in_flight == 1)
            if stream:
                assert b"200 OK" in first.recv(4096)
            with sent(client, asked("second")):
                wait_until(lambda: metric(client, "puppeteer_requests_held") == 2)
                assert code(client.post(CHAT, json=asked())) == (429, "queue_full")
            wait_until(lambda: metric(client, "puppeteer_requests_held") == 1)
        wait_until(lambda: metric(client, "puppeteer_requests_held") == 0)
        assert client.post(CHAT, json=asked("third", cost_weight=0.4)).status_code == 200
    assert [body["messages"][0]["content"] for body in models.bodies] == ["first", "third"]


def test_a_client_that_leaves_does_not_break_off_a_call_that_another_shares(cascade_folder, pool_env, models):
    models.script.append(HANG)
    with served(cascade_folder, pool_env) as client, sent(client, asked()):
        with sent(client, asked()):
            wait_until(lambda: metric(client, "puppeteer_requests_held") == 2 and models.in_flight)
        wait_until(lambda: metric(client, "puppeteer_requests_total", status="499") == 1)
        assert (models.requests, models.in_flight, metric(client, "puppeteer_spent")) == (1, 1, 0)


def test_slow_models_and_slow_clients_time_out(cascade_folder, pool_env, models, monkeypatch):
    models.reply = HANG
    with served(cascade_folder, pool_env, timeout=0.2) as client:
        assert code(client.post(CHAT, json=asked())) == (504, "timeout")
        monkeypatch.setattr(middleware, "BODY_SECONDS", 0.01)
        with sent(client, asked(), missing=1) as connection:
            assert connection.recv(4096).startswith(b"HTTP/1.1 408")


def refuses_connections(url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", urlsplit(url).port)) != 0


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_the_command_drains_on_a_signal_and_closes_its_recording(cascade_folder, pool_env, models, tmp_path, stop):
    models.latency = 0.5
    settings = [f"router={cascade_folder}", f"env={pool_env}", "port=0", "max_spend=9", f"record={tmp_path / 'kept'}"]
    with start("serve", *settings) as server, ThreadPoolExecutor(1) as thread:
        try:
            url = server.stdout.readline().split()[-1]
            response = thread.submit(client_of(url).post, CHAT, json=asked())
            wait_until(lambda: models.requests)
            server.send_signal(stop)
            wait_until(lambda: refuses_connections(url))
            assert response.result().json()["puppeteer"]["answer"] == "5555"
            assert (server.wait(60), server.stdout.read()) == (0, "")
        finally:
            server.kill()
    assert sorted(file.name for file in (tmp_path / "kept").iterdir()) == ["episodes.jsonl", "recording.sqlite"]


@pytest.mark.slow
def test_a_request_that_outlasts_the_drain_gets_an_error(cascade_folder, pool_env, models):
    models.reply = HANG
    settings = [f"router={cascade_folder}", f"env={pool_env}", "port=0", "max_spend=9", "drain=1"]
    with start("serve", *settings) as server, ThreadPoolExecutor(1) as thread:
        try:
            response = thread.submit(client_of(server.stdout.readline().split()[-1]).post, CHAT, json=asked())
            wait_until(lambda: models.requests)
            server.terminate()
            assert code(response.result()) == (503, "shutting_down")
            assert server.wait(60) == 0
            assert "Traceback" not in server.stdout.read()
        finally:
            server.kill()
