"""Which split each row's task is in. A group of tasks is never in two, or the test split would leak into training."""

from dataclasses import replace

import polars as pl

from puppeteer.router.errors import PuppeteerError
from puppeteer.tasks.groups import in_slices, task_groups
from puppeteer.tasks.tables import Table, quoted
from puppeteer.tasks.task import SPLITS, split_of

_FEWEST_GROUPS, _MANY_TASKS = 10, 100
_OTHER_NAMES = {"training": "train", "val": "validation", "valid": "validation", "dev": "validation", "testing": "test"}


def wording(question: pl.Expr) -> pl.Expr:
    """What two questions share if they differ only in white space or in how their accents are encoded."""
    return question.str.normalize("NFC").str.replace_all(r"\s{2,}|[^\S ]", " ").str.strip_chars()


def with_splits(table: Table) -> tuple[Table, int]:
    """Add `split`, and `wording`, a number shared by equal questions. Also count the groups given two splits.

    Those go to the most held-out one, since someone may already have reported figures on it.
    """
    given = pl.col("split")
    given = given.str.strip_chars().str.to_lowercase().replace(_OTHER_NAMES)
    table.refuse(
        pl.col("question").is_not_null() & ~given.is_in(SPLITS),
        lambda row: f"split is {quoted(row['split'])}; write train, validation or test, or leave it empty",
    )
    cells = table.cells.with_columns(split=given.cast(pl.Enum(SPLITS)).to_physical())
    # Questions are grouped and joined by their hashes, as doing so by their texts would copy those.
    cells = cells.with_columns(pl.col("group").str.strip_chars(), asked=pl.col("question").hash())
    alike = cells.select("asked", "group", "split").with_row_index("at").group_by("asked", "group")
    asked = alike.agg(pl.col("at").min(), least=pl.col("split").min(), most=pl.col("split").max())
    asked = asked.with_columns(cells["question"].gather(asked["at"])).sort("question", nulls_last=True)
    worded = in_slices(asked, lambda some: some.select(wording=wording(pl.col("question")).hash()))
    asked = asked.with_columns(*worded, first=task_groups(asked["question"], asked["group"]))
    # The first spelling in sorted order decides, so the order of the rows does not.
    groups = asked.group_by("first").agg(pl.col("least").min(), pl.col("most").max())
    groups = groups.with_columns(asked["question"].gather(groups["first"]))
    if len(groups) < _FEWEST_GROUPS and asked["group"].count() >= _MANY_TASKS:
        raise PuppeteerError(
            f"{table.place}: the column group joins all tasks into {len(groups)} groups, too few to split; it is for "
            "tasks that give each other away, such as the turns of a conversation, so rename it if it holds topics"
        )
    questions = asked.drop_nulls("question").select("asked", "wording", "first")
    questions = questions.join(in_slices(groups.drop_nulls("question"), _decided), on="first").unique("asked")
    places = cells.select("asked").join(questions, on="asked", how="left", maintain_order="left")
    cells = cells.drop("asked", "split").with_columns(*places.select("wording", "split")).drop_nulls("question")
    return replace(table, cells=cells), groups.filter(pl.col("least") != pl.col("most")).height


def _decided(groups: pl.DataFrame) -> pl.DataFrame:
    splits = [split_of(text) if at is None else SPLITS[at] for text, at in groups.select("question", "most").rows()]
    return groups.select("first", split=pl.Series(splits, dtype=pl.String))
