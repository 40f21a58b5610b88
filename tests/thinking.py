"""A made-up thinking model whose long replies are wrong, beside a plain one; and a drafter with a checker."""

import asyncio
import re
import zlib

from puppeteer import Router
from puppeteer.recording.record import record
from puppeteer.router.workflows.pool.cascade import Cascade
from scripts.loopback import completion
from tests.live_envs import make_env, served

LONG, SHORT = "What is 3003 + 3003?", "What is 3001 + 3001?"
PROMPT = 10  # tokens; like each output token of the thinker, one costs 0.001


def thought(n):
    """The thinker's tokens: every third question takes it 2,000, and the others from 50 to 89."""
    return 2000 if n % 3 == 0 else 50 + n % 40


def model(honours="all"):
    """A server's replies. It counts against max_tokens `all` tokens, only the `visible` ones, or `none`."""

    def reply(body):
        n = int(re.search(r"What is (\d+) \+", body["messages"][-1]["content"])[1])
        if body["model"] == "plain":
            text = f"Answer: {2 * n if n % 10 != 7 else 1}"
            return completion(text, {"prompt_tokens": PROMPT, "completion_tokens": 5})
        tokens, cap = thought(n), body.get("max_tokens") or 10**6
        if honours == "all" and tokens > cap:
            return completion("So far I have 77", {"prompt_tokens": PROMPT, "completion_tokens": cap}, "length")
        usage = {"prompt_tokens": PROMPT, "completion_tokens": tokens}
        if honours == "visible":
            usage = {"prompt_tokens": PROMPT, "completion_tokens": 5, "total_tokens": PROMPT + tokens}
        return completion(f"Answer: {2 * n + (tokens == 2000)}", None if honours == "uncounted" else usage)

    return reply


def thinking_env(folder, url, tasks=240, price=None, **sections):
    models = {
        "thinker": served(url, name="thinker", price=price or {"input": 1000, "output": 1000}),
        "plain": served(url, name="plain", price={"call": 1}),
    }
    return make_env(folder, models, {name: {"model": name} for name in models}, tasks, **sections)


def recorded(env):
    asyncio.run(record(env, max_spend=1e9))
    return env


def capped_cascade(replay):
    """Calls the thinker under its lowest cut-off, and the plain model if that gives no answer."""
    rule = Cascade((replay.pool.capped.start, 1), agree=1)
    return Router(replay.workflow.changed(cascades=((0.05, rule),)), weight_range=(0.007, 0.4))


def drafts_and_checks():
    """A server whose drafter is right half of the time, with no sign of which; its checker always knows."""
    asked = {}

    def reply(body):
        prompt = body["messages"][-1]["content"]
        n = int(re.search(r"What is (\d+) \+", prompt)[1])
        if body["model"] == "checker":
            return f"Verdict: {'correct' if f'I make it {2 * n}.' in prompt else 'incorrect'}"
        asked[n] = asked.get(n, 0) + 1
        luck = zlib.adler32(str(zlib.crc32(f"{n} {asked[n]}".encode())).encode())
        right = luck % 2 if n < 1000 else asked[n] % 4 == 2  # on a new question, the second draft is the right one
        return f"I make it {2 * n if right else 2 * n + 1 + luck % 97}."

    return reply


def checked_env(folder, url, tasks=160):
    models = {name: served(url, name=name, price={"call": cost}) for name, cost in (("drafter", 1), ("checker", 0.1))}
    agents = {
        "drafter": {"model": "drafter", "calls": 4, "temperature": 1},
        "checker": {"model": "checker", "role": "verifier", "reads": "latest", "gives": "verdict"},
    }
    return make_env(folder, models, agents, tasks)
