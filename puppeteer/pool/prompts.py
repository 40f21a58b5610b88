"""Roles: prompt files that list messages, with $question, $answer, $draft and $steps filled in as plain text."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from string import Template

import yaml

from puppeteer.models.types import Message
from puppeteer.router.errors import PuppeteerError

# What a prompt may use, by what its agent reads.
PLACEHOLDERS = {"task": {"question"}, "latest": {"question", "answer", "draft"}, "steps": {"question", "steps"}}


@dataclass(frozen=True)
class Role:
    messages: tuple[tuple[str, Template], ...]

    def render(self, values: Mapping[str, str]) -> tuple[Message, ...]:
        return tuple({"role": speaker, "content": text.safe_substitute(values)} for speaker, text in self.messages)


def load_role(folder: Path, name: str | None, reads: str) -> Role:
    """With no name, the question is sent as it is."""
    if name is None:
        return Role((("user", Template("$question")),))
    file = folder / "prompts" / f"{name}.yaml"
    try:
        role = Role(
            tuple(
                (speaker, Template(str(text)))
                for message in yaml.safe_load(file.read_bytes())
                for speaker, text in message.items()
            )
        )
    except FileNotFoundError:
        raise PuppeteerError(f'the role "{name}" has no prompt file; write {file}') from None
    except (yaml.YAMLError, AttributeError, TypeError) as error:
        raise PuppeteerError(f"{file} must be a YAML list of messages such as `- user: $question`") from error
    used = {word for _, text in role.messages for word in text.get_identifiers()}
    if unavailable := used & set().union(*PLACEHOLDERS.values()) - PLACEHOLDERS[reads]:
        raise PuppeteerError(f"{file} uses ${min(unavailable)}, which an agent with `reads: {reads}` cannot see")
    return role
