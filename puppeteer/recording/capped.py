"""Calls under a cut-off. Such a call is a prefix of the uncapped one, so a reply under one cap tells of the others.

A reply is stored only under the cap that it was asked with. If those that ended early were stored as uncapped calls,
a recording would hold too few long replies, and would flatter its agents.
"""

from dataclasses import replace

from puppeteer.models.spec import Price
from puppeteer.models.tokens import most_completion_tokens
from puppeteer.models.types import Reply, Request
from puppeteer.recording.logged_steps import output_price
from puppeteer.recording.store import Store
from puppeteer.router import Step


def with_cap(request: Request, cap: int | None) -> Request:
    sampling = {name: value for name, value in request.sampling.items() if name != "max_tokens"}
    return replace(request, sampling=sampling | ({"max_tokens": cap} if cap else {}))


def under_other_caps(store: Store, request: Request) -> Reply | None:
    """The reply to a request, if one that is stored under its `other_caps` shows what it would be."""
    for other in request.other_caps:
        if (reply := store.get(with_cap(request, other))) is None:
            continue
        if reply.completion_tokens > (cap := most_completion_tokens(request)):
            if cap not in request.other_caps:  # it is not the policy's, so the start of the reply is wanted
                continue
            thoughts = min(reply.reasoning_tokens, cap)
            seconds = reply.seconds and reply.seconds * cap / reply.completion_tokens
            cut = replace(reply, text="", tool_calls=(), finish="length", seconds=seconds)
            return replace(cut, completion_tokens=cap, reasoning_tokens=thoughts)
        if reply.finish != "length" or reply.completion_tokens == cap:
            return reply
    return None


def cut_off(step: Step) -> Step:
    """A step that hit its cut-off. Its text is dropped, so that no client and no other agent is shown half a reply."""
    return replace(step, text="", answer=None, tool_calls=(), cut_off=True)


def as_if_capped(step: Step, cap: int | None, price: Price) -> Step:
    """What a whole step of one call would have been under a cap."""
    if not cap or (over := (step.output_tokens or 0) - cap) <= 0:
        return step
    return replace(
        cut_off(step), cost=step.cost - over * output_price(price), tokens=step.tokens - round(over), output_tokens=cap
    )
