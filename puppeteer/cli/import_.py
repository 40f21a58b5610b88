from pathlib import Path

from pydantic import Field

from puppeteer.schema import Section


class Settings(Section):
    table: Path
    """A file, folder or pattern: tables with a row per call, or logs of Inspect, lm-eval, LiteLLM or OpenAI Batch."""
    out: Path
    """The environment's folder. One that exists is added to."""
    grader: str | None = None
    """How answers are read and scored; by default, the one that fits the gold answers."""
    agent: str | None = None
    """The agent that made every call, for a log without an agent column."""
    columns: dict[str, str] = Field({})
    """The file's names for our columns, as in 'columns={question:prompt,agent:model}'."""
    prices: dict[str, dict[str, float]] = Field({})
    """Per million tokens, for logs without costs, as in 'prices={small:{input:0.1,output:0.4}}'; or edit env.yaml."""


def run(settings: Settings) -> None:
    from puppeteer.recording.importing import import_table

    print(import_table(settings.table, **settings.model_dump(exclude={"table"})))
