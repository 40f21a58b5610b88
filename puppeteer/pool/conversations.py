"""Fitting a role's prompt around a conversation, so that an agent gets the turns as turns, with their images."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from puppeteer.pool.prompts import Role
from puppeteer.router.messages import Conversation, Message, Question, text_of

_FORMAT_PROMPT = "Reply with only a JSON value, and no code fence. It must fit this JSON Schema:\n"


def in_conversation(role: Role, values: Mapping[str, str], question: Question, reads: bool) -> Conversation:
    """The role's $question is the user's last message, and the other turns keep their places around it.

    For an agent that `reads` earlier replies, its own prompt comes last, after any tool results.
    """
    turns = question.messages
    at = max((index for index, turn in enumerate(turns) if turn["role"] == "user"), default=len(turns))
    asked = turns[at : at + 1]
    prompt = role.render({**values, "question": "".join(map(_words, asked))})
    if reads and turns[at + 1 :]:
        return with_history(prompt, turns)
    return (*with_history(_attach(prompt, asked), turns[:at]), *turns[at + 1 :])


def as_transcript(role: Role, values: Mapping[str, str], question: Question) -> Conversation:
    """For an agent that only reads the request, as a checker does: $question is all of it, with its tools as text."""
    return _attach(role.render({**values, "question": question}), question.messages)


def with_history(prompt: Sequence[Message], history: Sequence[Message]) -> Conversation:
    """Earlier turns go before the prompt's last question, after any examples.

    System messages become one, as many chat templates demand. The agent's own comes last, since it sets the format.
    """
    system = "\n\n".join(text_of(message) for message in (*history, *prompt) if message["role"] == "system")
    earlier, own = ([message for message in part if message["role"] != "system"] for part in (history, prompt))
    asked = _last_question(own)
    return (*([Message(role="system", content=system)] if system else []), *own[:asked], *earlier, *own[asked:])


def with_format(messages: Conversation, response_format: Mapping[str, Any]) -> Conversation:
    """For a model that cannot be made to decode to a schema, and so is asked to."""
    schema = response_format.get("json_schema", {}).get("schema", {"type": "object"})
    return with_history([Message(role="system", content=_FORMAT_PROMPT + json.dumps(schema))], messages)


def _attach(prompt: Conversation, turns: Sequence[Message]) -> Conversation:
    """The prompt, with the images and files of these turns in its last question."""
    parts = [part for turn in turns if isinstance(turn["content"], list) for part in turn["content"]]
    if not (attached := [part for part in parts if part["type"] != "text"]):
        return prompt
    at = _last_question(prompt)
    content = [{"type": "text", "text": prompt[at]["content"]}, *attached]
    return (*prompt[:at], Message(role=prompt[at]["role"], content=content), *prompt[at + 1 :])


def _words(turn: Message) -> str:
    content = turn["content"]
    return content if isinstance(content, str) else "\n".join(part["text"] for part in content if "text" in part)


def _last_question(messages: Sequence[Message]) -> int:
    return max((index for index, message in enumerate(messages) if message["role"] == "user"), default=0)
