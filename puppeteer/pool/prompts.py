"""Roles: prompt files that list messages, with $question, $answer, $draft, $steps and $output filled in as text."""

import difflib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from string import Template
from typing import Annotated, Literal

from pydantic import Field

from puppeteer.pool.spec import suggestion
from puppeteer.pool.yaml_files import read_yaml
from puppeteer.router.errors import PuppeteerError
from puppeteer.router.messages import Message
from puppeteer.schema import Section

BUILT_IN = Path(__file__).with_name("roles")

# What a prompt may use, by what its agent reads.
PLACEHOLDERS = {"task": {"question"}, "latest": {"question", "answer", "draft"}, "steps": {"question", "steps"}}
_NEEDS = {"answer": "reads: latest", "draft": "reads: latest", "steps": "reads: steps", "output": "then"}
_KNOWN = {"question", *_NEEDS}

_Turn = Annotated[dict[Literal["system", "user", "assistant"], str], Field(min_length=1)]


class _RoleFile(Section):
    messages: Annotated[list[_Turn], Field(min_length=1)]
    answers: bool = True


@dataclass(frozen=True)
class Role:
    messages: tuple[tuple[str, Template], ...]
    answers: bool = True  # false for a plan or a summary, whose last number is no answer

    def render(self, values: Mapping[str, str]) -> tuple[Message, ...]:
        return tuple({"role": speaker, "content": text.safe_substitute(values)} for speaker, text in self.messages)


def load_role(folder: Path, name: str | None, reads: str, after_tool: bool = False) -> Role:
    """The environment's own file, or else the built-in one. With no name, the question is sent as it is."""
    if name is None:
        return Role((("user", Template("$question")),))
    places = [(BUILT_IN, "*.yaml"), (folder / "prompts", "*.yml"), (folder / "prompts", "*.yaml")]
    files = {file.stem: file for place, pattern in places for file in sorted(place.glob(pattern))}
    if name not in files:
        raise PuppeteerError(
            f'there is no role "{name}"; {suggestion(name, files)} (or write {folder / "prompts" / name}.yaml)'
        )
    written = read_yaml(files[name])
    try:
        spec = _RoleFile.checked(written if isinstance(written, dict) else {"messages": written}, files[name])
    except PuppeteerError as error:
        raise PuppeteerError(f"{error}; it must be a YAML list of messages such as `- user: $question`") from None
    messages = tuple((speaker, Template(text)) for turn in spec.messages for speaker, text in turn.items())
    used = {word for _, text in messages for word in text.get_identifiers()}
    for word in sorted(used - _KNOWN):  # any other word after a dollar sign may be a formula, and is sent as it is
        if close := difflib.get_close_matches(word.lower(), sorted(_KNOWN), 1, 0.8):
            raise PuppeteerError(f"{files[name]} uses ${word}; did you mean ${close[0]}? For a dollar sign, write $$")
    available = PLACEHOLDERS.get(reads, {"question"}) | ({"output"} if after_tool else set())
    if unavailable := (used & set(_NEEDS)) - available:
        word = min(unavailable)
        raise PuppeteerError(f'the role "{name}" uses ${word}, which needs `{_NEEDS[word]}` where its agent is defined')
    if not used & available:
        wanted = " or ".join(f"${word}" for word in sorted(available))
        raise PuppeteerError(f"{files[name]} would send the same prompt for every task; put {wanted} in it")
    return Role(messages, spec.answers)
