"""An agent that calls tools of env.yaml natively.

Each turn and each tool call is a request of its own, so it is recorded, billed and replayed like any other.
"""

import json
from collections.abc import Generator, Mapping
from dataclasses import dataclass, field, replace

from puppeteer.models.spec import Price
from puppeteer.models.tokens import most_completion_tokens, most_prompt_tokens
from puppeteer.models.types import Reply, Request
from puppeteer.router.messages import Message, ToolCall, tool_name
from puppeteer.tools.tool import Tool

MAX_CALLS_PER_TURN = 8


@dataclass
class Turns:
    """All that one step of an agent has received so far."""

    replies: list[Reply] = field(default_factory=list)  # of the model
    results: list[tuple[Tool, Reply]] = field(default_factory=list)

    def use(self, tool: Tool, text: str) -> Generator[tuple[str, Request], Reply, Reply]:
        self.results.append((tool, result := (yield from tool.use(text))))
        return result

    def cost(self, price: Price) -> float:
        """`price` is the model's."""
        return sum([*map(price.of, self.replies), *(tool.price.of(result) for tool, result in self.results)], 0.0)

    @property
    def tokens(self) -> int:
        return sum(reply.tokens for reply in self.replies)

    @property
    def output_tokens(self) -> int | None:
        return sum(reply.completion_tokens for reply in self.replies) or None

    @property
    def seconds(self) -> float | None:
        """Of the calls that were timed."""
        replies = [*self.replies, *(result for _, result in self.results)]
        timed = [reply.seconds for reply in replies if reply.seconds is not None]
        return sum(timed) if timed else None


@dataclass(frozen=True)
class ToolLoop:
    tools: Mapping[str, Tool]  # by their names in env.yaml
    max_turns: int
    max_tokens: int  # of all turns after the first, prompts included

    def run(self, model: str, request: Request, turns: Turns) -> Generator[tuple[str, Request], Reply, None]:
        """Ask until a reply calls no tool. On the last turn the model must answer; if it does not, it has failed."""
        offered = {tool_name(name): tool for name, tool in self.tools.items()}
        definitions = [tool.definition(name) for name, tool in offered.items()]
        messages, left = request.messages, self.max_tokens
        for turn in range(1, self.max_turns + 1):
            asked = replace(request, messages=messages, sampling=request.sampling | {"tools": definitions})
            most = most_prompt_tokens(asked) + most_completion_tokens(asked)
            if turn > 1 and most > left:
                break
            is_last = turn == self.max_turns or (turn > 1 and 2 * most > left)
            reply = yield model, _closing(asked) if is_last else _open(asked)
            turns.replies.append(reply)
            left -= reply.tokens if turn > 1 else 0
            if not reply.tool_calls or reply.finish != "stop" or is_last:
                break
            messages += (Message(role="assistant", content=reply.text, tool_calls=list(reply.tool_calls)),)
            for number, call in enumerate(reply.tool_calls):
                result = f"Only {MAX_CALLS_PER_TURN} calls are run in one turn."
                if number < MAX_CALLS_PER_TURN:
                    result = yield from _result(call, offered, turns)
                messages += (Message(role="tool", content=result, tool_call_id=call["id"]),)
        if (last := turns.replies[-1]).tool_calls:  # these are the agent's own, so they must not reach a client
            turns.replies[-1] = replace(last, tool_calls=(), finish="error" if last.finish == "stop" else last.finish)


def _open(request: Request) -> Request:
    """A server that decodes to a schema could never write a tool call, so a format waits for the last turn."""
    sampling = {name: value for name, value in request.sampling.items() if name != "response_format"}
    return replace(request, sampling=sampling, wire={})


def _closing(request: Request) -> Request:
    return replace(request, sampling=request.sampling | {"tool_choice": "none"})


def _result(call: ToolCall, offered: Mapping[str, Tool], turns: Turns) -> Generator[tuple[str, Request], Reply, str]:
    """What the model is told. A call that cannot be run gets the reason, so that the model can correct it."""
    if (tool := offered.get(call["function"]["name"])) is None:
        return f"There is no such tool. The tools are: {', '.join(offered)}."
    try:
        text = json.loads(call["function"]["arguments"], strict=False)[tool.argument]
    except (ValueError, KeyError, TypeError, RecursionError):
        text = None
    if not isinstance(text, str):
        return f'The arguments must be JSON such as {{"{tool.argument}": "..."}}.'
    return (yield from turns.use(tool, text)).text or "(no output)"
