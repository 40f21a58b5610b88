import pytest

from puppeteer.cli.main import main
from puppeteer.tasks.task import split_of
from scripts.loopback import Loopback
from tests.live_envs import number_in, rightly, served, write_env

URL = "http://127.0.0.1/v1"


def test_every_mistake_is_found_in_one_go(tmp_path, capsys, monkeypatch):
    monkeypatch.delenv("NO_SUCH_KEY", raising=False)
    models = {
        "m": served(URL, api_key_env="NO_SUCH_KEY"),
        "typo": {"kind": "openai", "base_ulr": URL, "name": "n", "price": {}},
    }
    agents = {
        "a": {"model": "m", "role": "solvr"},
        "b": {"model": "tpyo"},
        "c": {"model": "typo", "temprature": 1},
        "d": {"model": "typo", "role": "critic"},
    }
    write_env(tmp_path, models, agents, tools={"notes": {"kind": "search", "folder": "gone"}})
    (tmp_path / "tasks.jsonl").unlink()
    assert main(["check", f"env={tmp_path}"]) == 1
    said = capsys.readouterr().err
    expected = ["base_url?", "solver?", "typo?", "temperature?", "reads: latest", "gone", "tasks.jsonl", "NO_SUCH_KEY"]
    assert [word for word in expected if word not in said] == []
    assert "has 8 mistakes" in said


def test_wasteful_settings_are_noted(tmp_path, capsys):
    write_env(
        tmp_path,
        served(URL),
        {"a": {"model": "m", "temperature": 0}, "b": {"model": "m", "temperature": 0, "calls": 2}},
    )
    assert main(["check", f"env={tmp_path}"]) == 0
    said = capsys.readouterr().out
    assert all(note in said for note in ("same calls as a", "one reply 2 times", "models.m has no price"))


@pytest.mark.parametrize(
    ("cheap_is_right", "verdict", "idle"),
    [(lambda n: n % 2, "has headroom over its best agent, b", "c"), (lambda n: True, "no useful headroom", "b, c")],
)
def test_a_pilot_shows_the_headroom_the_idle_agents_and_the_full_cost(tmp_path, capsys, cheap_is_right, verdict, idle):
    def reply(body):
        return rightly(body) if body["model"] != "a" or cheap_is_right(number_in(body)) else "Answer: -1"

    with Loopback(reply) as server:
        prices = {"a": 1, "b": 3, "c": 6}
        models = {name: served(server.url, name=name, price={"call": price}) for name, price in prices.items()}
        write_env(tmp_path, models, {name: {"model": name} for name in prices}, tasks=90)
        assert main(["record", f"env={tmp_path}", "limit=60", "max_spend=600"]) == 0
        assert main(["check", f"env={tmp_path}"]) == 0
    said = capsys.readouterr().out
    assert verdict in said
    assert f"none was right: {idle}." in said
    assert "the rest will cost about 300" in said
    assert server.requests == 180


def test_imported_logs_get_figures_but_a_few_tasks_get_no_verdict(tmp_path, capsys):
    rows = [f"What is {n} + {n}?,{agent},{2 * n},{2 * n},1" for n in range(12) for agent in ("small", "large")]
    (tmp_path / "calls.csv").write_text("\n".join(["question,agent,response,gold,cost", *rows]))
    assert main(["import", f"table={tmp_path / 'calls.csv'}", f"out={tmp_path / 'env'}"]) == 0
    capsys.readouterr()
    assert main(["check", f"env={tmp_path / 'env'}"]) == 0
    said = capsys.readouterr().out
    assert said.count("100.0%") == 2
    assert "too few to judge" in said
    assert "Next" not in said


def test_one_lucky_task_is_not_called_headroom(tmp_path, capsys):
    lucky = next(n for n in range(60) if split_of(f"What is {n} + {n}?") == "train")
    with Loopback(lambda b: rightly(b) if (b["model"] == "b") == (number_in(b) == lucky) else "-1") as server:
        models = {name: served(server.url, name=name) for name in "ab"}
        write_env(tmp_path, models, {name: {"model": name} for name in "ab"}, tasks=60)
        assert [main([verb, f"env={tmp_path}"]) for verb in ("record", "check")] == [0, 0]
    assert "may have headroom" in capsys.readouterr().out
