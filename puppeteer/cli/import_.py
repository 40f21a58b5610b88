from pathlib import Path

from puppeteer.schema import Section


class Settings(Section):
    table: Path
    """One row per call: CSV, TSV, JSON Lines or Parquet."""
    out: Path
    """The environment's folder."""
    grader: str | None = None
    """How answers are read and scored; by default, the one that fits the gold answers."""


def run(settings: Settings) -> None:
    from puppeteer.recording.importing import import_table

    print(import_table(settings.table, settings.out, settings.grader))
