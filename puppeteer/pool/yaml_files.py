"""Reading users' YAML files: plain data only, and no key given twice."""

from pathlib import Path
from typing import Any

import yaml

from puppeteer.router.errors import PuppeteerError


class _Loader(yaml.SafeLoader):
    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """PyYAML would keep the last of two equal keys, and so drop an agent without a word."""
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return node


def read_yaml(file: Path) -> Any:
    try:
        return yaml.load(file.read_bytes(), _Loader)
    except yaml.MarkedYAMLError as error:  # its own text quotes the line, which may hold a pasted key
        line = f" line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise PuppeteerError(f"{file}{line} is not valid YAML: {error.problem}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise PuppeteerError(f"{file} is not valid YAML in UTF-8: {error}") from error
