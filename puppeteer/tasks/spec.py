"""The `tasks` section of env.yaml."""

from puppeteer.schema import Section


class TasksSpec(Section):
    path: str
    grader: str
