"""Task files."""

import json
from pathlib import Path

from puppeteer.tasks.spec import TasksSpec
from puppeteer.tasks.task import Task, split_of


def load_tasks(spec: TasksSpec, folder: Path) -> list[Task]:
    rows = map(json.loads, (folder / spec.path).read_text(encoding="utf-8").splitlines())
    return [Task(row["task_id"], row["question"].strip(), row["gold"], split_of(row["question"])) for row in rows]
