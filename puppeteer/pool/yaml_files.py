"""Reading users' YAML files: plain data only, keys as they are written, and no key given twice."""

import re
from pathlib import Path
from typing import Any

import yaml

from puppeteer.router.errors import PuppeteerError

MAX_BYTES = 2**20
MAX_VALUES = 100_000  # with aliases written out: ten lines of them can stand for a billion
_NAMES = {"name", "version", "model", "role", "then", "tool", "path", "folder"}  # keys whose 4.10 is not 4.1
_HINTS = {
    "'\\t'": "indent with spaces",
    "mapping values": "here and on the line above, indent with plain spaces, write a space after a key's colon, and "
    "put quotes around a text with a colon",
    "cannot start any token": "put quotes around the text",
    "<block end>": "indent the keys of an entry equally",
    "escape": "put a text with backslashes in single quotes",
}


class _Loader(yaml.SafeLoader):
    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """PyYAML would keep the last of two equal keys, and so drop an agent without a word."""
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise yaml.MarkedYAMLError(problem="a key must be a name", problem_mark=key.start_mark)
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
            seen.add(key.value)
            if key.value != "<<":
                key.tag = self.DEFAULT_SCALAR_TAG  # an agent called `no` or `4.10` is not False or 4.1
            if key.value in _NAMES and value.tag.endswith(":float"):
                value.tag = self.DEFAULT_SCALAR_TAG
        return node

    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        """As YAML 1.2 has it: 1e-3 is a number, 2024-08-06 and 1:30 are texts, and 0100 is not 64."""
        tag: str = super().resolve(kind, value, implicit)
        if kind is not yaml.ScalarNode or not implicit[0]:
            return tag
        if re.fullmatch(r"-?\d+(\.\d*)?[eE]-\d+", value):
            return "tag:yaml.org,2002:float"
        return self.DEFAULT_SCALAR_TAG if re.match(r"[-+]?0\d+$|\d+[-:]\d", value) else tag

    def construct_document(self, node: yaml.Node) -> Any:
        nodes = [node]
        for inner in nodes:
            if isinstance(inner, yaml.CollectionNode):
                nodes += [item[1] if isinstance(item, tuple) else item for item in inner.value]
            if len(nodes) > MAX_VALUES:
                raise yaml.MarkedYAMLError(problem=f"it holds more than {MAX_VALUES:,} values, or an alias of itself")
        return super().construct_document(node)


def read_yaml(file: Path) -> Any:
    if file.stat().st_size > MAX_BYTES:
        raise PuppeteerError(f"{file} is over the limit of 1 MiB; tasks belong in a file of their own")
    try:
        return yaml.load(file.read_bytes(), _Loader)
    except yaml.MarkedYAMLError as error:  # its own text quotes the line, which may hold a pasted key
        line = f" line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = next((f"; {hint}" for sign, hint in _HINTS.items() if sign in str(error.problem)), "")
        raise PuppeteerError(f"{file}{line} is not valid YAML: {error.problem}{hint}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise PuppeteerError(f"{file} is not valid YAML in UTF-8: {error}") from error
    except RecursionError:
        raise PuppeteerError(f"{file} is nested too deeply to read") from None
