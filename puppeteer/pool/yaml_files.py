"""Reading users' YAML files: plain data only, keys as they are written, and no key given twice."""

from pathlib import Path
from typing import Any

import yaml

from puppeteer.router.errors import PuppeteerError

MAX_BYTES = 2**20
MAX_VALUES = 100_000  # with aliases written out: ten lines of them can stand for a billion


class _Loader(yaml.SafeLoader):
    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """PyYAML would keep the last of two equal keys, and so drop an agent without a word."""
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise yaml.MarkedYAMLError(problem="a key must be a name", problem_mark=key.start_mark)
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
            seen.add(key.value)
            if key.value != "<<":
                key.tag = self.DEFAULT_SCALAR_TAG  # an agent called `no` or `4.10` is not False or 4.1
        return node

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
        raise PuppeteerError(f"{file}{line} is not valid YAML: {error.problem}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise PuppeteerError(f"{file} is not valid YAML in UTF-8: {error}") from error
    except RecursionError:
        raise PuppeteerError(f"{file} is nested too deeply to read") from None
