"""The decision-only endpoint. It keeps nothing: the client makes the calls, and sends the episode's state back."""

from dataclasses import asdict
from typing import Annotated, Any

from pydantic import BaseModel, Field, NonNegativeFloat, NonNegativeInt

from puppeteer.rollout.prices import Repriced
from puppeteer.router.errors import PuppeteerError
from puppeteer.router.messages import question_in
from puppeteer.router.reports import report_all
from puppeteer.serving.chat import Conditions
from puppeteer.serving.settings import ServeSettings

_OF_A_CALL = ("agent", "messages", "sample", "role", "schema", "max_tokens", "settings")
_OF_A_REQUEST = ("messages", "tools", "tool_choice", "response_format")


class _Report(BaseModel, strict=True, extra="forbid", allow_inf_nan=False):
    agent: str | None = None
    call: NonNegativeInt | None = None
    reply: str | None  # null for a failure
    cost: NonNegativeFloat | None = None
    answer: str | None = None
    tool_calls: list[Any] | None = None
    seconds: NonNegativeFloat | None = None
    output_tokens: NonNegativeInt | None = None
    verdict: Annotated[float, Field(ge=0, le=1)] | None = None


class DecideRequest(Conditions, extra="forbid"):
    question: str | None = None
    # In place of the question, or beside it, as in OpenAI's chat requests. The router checks their shapes.
    messages: list[Any] | None = None
    tools: list[Any] | None = None
    tool_choice: str | dict[str, Any] | None = None
    response_format: dict[str, Any] | None = None
    cut_offs: bool | Annotated[list[str], Field(fail_fast=True)] | None = None  # that the client will honour
    state: dict[str, Any] | None = None
    replies: Annotated[list[_Report], Field(fail_fast=True)] = Field(default_factory=list)
    explain: bool = False


def decide(repriced: Repriced, request: DecideRequest, settings: ServeSettings) -> dict[str, Any]:
    if request.state is not None:
        fixed = "question", "cut_offs", *_OF_A_REQUEST, *Conditions.model_fields
        if given := [name for name in fixed if getattr(request, name) is not None]:
            raise PuppeteerError(f"{given[0]} is part of the state, and cannot change; leave one of the two out")
        episode = repriced.router.resume(request.state)
    elif request.question is not None or request.messages is not None:
        question = question_in({name: getattr(request, name) for name in ("question", *_OF_A_REQUEST)})
        episode = repriced.start(question, **request.within(settings), cut_offs=request.cut_offs or False)
    else:
        raise PuppeteerError("give a question, or the state of the last response")
    report_all(episode, (report.model_dump() for report in request.replies))
    calls = episode.next_calls()
    chosen = None if calls else episode.answered_by
    return {
        "done": not calls,
        "calls": [
            {"call": place} | {key: getattr(call, key) for key in _OF_A_CALL} for place, call in enumerate(calls)
        ],
        "answer": chosen and chosen.answer,
        "answered_by": chosen and chosen.agent,
        "reply": chosen and chosen.text,
        "tool_calls": list(chosen.tool_calls) if chosen else [],
        "cost": episode.cost,
        "state": episode.state(),
        **({"decisions": list(map(asdict, episode.explain()))} if request.explain else {}),
    }
