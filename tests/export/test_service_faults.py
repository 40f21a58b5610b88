"""A service under tight budgets, clients that leave, rate limits, failing prompts and a full disk."""

import asyncio
import json
import resource
from contextlib import contextmanager

import pytest

from puppeteer.cli.main import main
from puppeteer.export import live
from scripts.loopback import HANG, Raw, error
from tests.export.pool import DIFFERING, QUESTION, by_model, functions
from tests.export.test_server import CHAT, asked, code, metric, sent, served
from tests.live_envs import served as model
from tests.live_envs import wait_until, write_env


def priced(folder, url, price):
    return write_env(
        folder, {n: model(url, name=n, price=price) for n in DIFFERING}, {n: {"model": n} for n in DIFFERING}
    )


def calls(response):
    return response.json()["puppeteer"]["calls"]


def test_a_budget_under_one_reservation_gives_the_librarys_episode(cascade, models, tmp_path):
    env = priced(tmp_path, models.url, {"output": 5000})  # a reply costs 0.02, and 2,048 tokens would cost 10
    in_library = cascade.run(QUESTION, functions(), budget=2)
    for settings in ({}, {"max_spend": 100}):
        episode = live.run(cascade, env, QUESTION, budget=2, **settings)
        assert [step.agent for step in episode.steps] == [step.agent for step in in_library.steps]
        assert episode.answer == "5555"
    assert [body["max_tokens"] for body in models.bodies[:3]] == [400, 396, 392]


def test_the_calls_of_clients_that_leave_count_at_their_real_cost(cascade_folder, models, tmp_path):
    models.latency = 0.3
    with served(cascade_folder, priced(tmp_path, models.url, {"output": 5000}), max_spend=1e6) as client:
        for number in range(1, 4):
            with sent(client, asked(f"Box {number}?")):
                wait_until(lambda number=number: models.requests == number)
        wait_until(lambda: metric(client, "puppeteer_spent") > 0.05)
        assert (models.requests, metric(client, "puppeteer_spent")) == (3, pytest.approx(0.06))


def test_a_free_call_is_broken_off_when_its_client_leaves(cascade_folder, models, tmp_path):
    models.reply = HANG
    with served(cascade_folder, priced(tmp_path, models.url, {})) as client:
        with sent(client, asked()):
            wait_until(lambda: models.in_flight == 1)
        wait_until(lambda: models.in_flight == 0)


def test_a_long_retry_after_fails_over_at_once_and_is_honoured(cascade_folder, pool_env, models):
    busy = Raw(429, headers={"retry-after": "200"})
    models.reply = by_model(left=busy)
    with served(cascade_folder, pool_env, timeout=20) as client:
        assert [calls(client.post(CHAT, json=asked())) for _ in range(3)] == [["right", "dear"]] * 3
        assert sum(body["model"] == "left" for body in models.bodies) == 1
        models.reply = busy
        refused = client.post(CHAT, json=asked())
        assert code(refused) == (429, "rate_limit_exceeded")
        assert 150 < int(refused.headers["retry-after"]) <= 200


def test_one_clients_failing_prompts_do_not_mark_a_model_down(cascade, pool_env, models):
    models.reply = lambda body: error(500, "no") if "poison" in str(body) else DIFFERING[body["model"]]

    async def ask():
        async with live.connect(cascade, pool_env, max_spend=100) as service:
            for _ in range(3):
                await asyncio.gather(*(service.ask(f"poison {n}") for n in range(15)), return_exceptions=True)
            return (await service.ask(QUESTION)).episode

    assert [step.agent for step in asyncio.run(ask()).steps] == ["left", "right", "dear"]


@contextmanager
def files_limited_to(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_full_disk_shows_in_health_and_loses_no_answer_and_no_record(cascade_folder, pool_env, models, tmp_path):
    kept, questions = tmp_path / "kept", [f"Box {number}? " + "so " * 30_000 for number in range(40)]
    with served(cascade_folder, pool_env, record=kept) as client:
        with files_limited_to(500_000):
            assert {client.post(CHAT, json=asked(question)).status_code for question in questions} == {200}
            assert client.get("/health").json()["status"] == "degraded"
        assert client.get("/health").json() == {"status": "ok"}
    assert [json.loads(line)["question"] for line in (kept / "episodes.jsonl").read_text().splitlines()] == questions
    with served(cascade_folder, pool_env, record=kept) as client:
        assert client.post(CHAT, json=asked(questions[-1])).status_code == 200
    assert models.requests == 3 * 40


@pytest.mark.parametrize("whole", [0, 1])
def test_half_a_line_left_by_a_kill_does_not_spoil_the_next(cascade, pool_env, tmp_path, whole):
    (log := tmp_path / "episodes.jsonl").write_text('{"answer": "1"}\n' * whole + '{"question": "' + "so " * 50_000)
    live.run(cascade, pool_env, QUESTION, max_spend=5, record=tmp_path)
    assert [json.loads(line)["answer"] for line in log.read_text().splitlines()] == ["1"] * whole + ["5555"]


def test_a_router_declines_only_where_the_user_lets_it(router, pool_env, tmp_path, capsys):
    bias = router.network["preference_bias"].copy()
    bias[router.layout.actions.index("no answer")] = 1000
    (reluctant := router.changed(network={**router.network, "preference_bias": bias})).save(
        saved := tmp_path / "router"
    )
    assert live.run(reluctant, pool_env, QUESTION, max_spend=9).answer
    assert not live.run(reluctant, pool_env, QUESTION, max_spend=9, decline=True).steps
    for default in (False, True):
        with served(saved, pool_env, decline=default) as client:
            statuses = [client.post(CHAT, json=asked(decline=choice)).status_code for choice in (None, False, True)]
        assert statuses == [400 if default else 200, 200, 400]
        main(["ask", f"router={saved}", f"env={pool_env}", "question=Which?", "max_spend=9", f"decline={default}"])
        assert ("turn decline off" in capsys.readouterr().out) == default
