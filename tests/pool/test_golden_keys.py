"""The shipped demo's recording is found by these keys. A change that moves one orphans users' recordings too."""

import pytest

from puppeteer.models.types import Reply
from puppeteer.pool.agents import load_agents
from puppeteer.pool.environment import load_environment
from puppeteer.recording.replay import replay
from puppeteer.router import Step

PROGRAM = ("tool:python", "4682ae0777c7bf0ba318e34b06e41452")
KEYS = {
    "tiny-guess": [("tiny", "c96d30b1e071d8b53242b334e0f96900")],
    "tiny-program": [("tiny", "f3117df41830b1439f4c4b51baba79ed"), PROGRAM],
    "small-guess": [("small", "e8c605cd499392108dba6ae450d0429e")],
    "small-program": [("small", "6f844831812760e17fc71a6ff4a22aa3"), PROGRAM],
    "small-check": [("small", "faef9a9cbae25c138a246c971ebedbe8"), PROGRAM],
    "large-program": [("large", "7a73b880857406d8ed671e6bd0757f6e"), PROGRAM],
}


@pytest.mark.parametrize("name", KEYS)
def test_the_demos_calls_keep_their_keys(name):
    agent = next(agent for agent in load_agents(load_environment("demo")) if agent.name == name)
    read = [] if agent.spec.reads == "task" else [Step("x", "41", "41", 0)]
    calls = []

    def reply(backend, request):
        calls.append((backend, request.key.hex()))
        return Reply(" ```python\n6*7 − 0\n```")

    replay(agent.perform("What is 6 times 7?", read), reply)
    assert calls == KEYS[name]
