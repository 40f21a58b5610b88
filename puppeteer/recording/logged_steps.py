"""The imported calls that an environment's agents can replay, with their costs."""

from collections.abc import Mapping

import polars as pl

from puppeteer.models.spec import Price
from puppeteer.pool.environment import Environment
from puppeteer.recording.outcomes import levels, rows_read
from puppeteer.router.errors import PuppeteerError

# Policies are compared on tasks that hold every call they could make, so a few stray repeats must not count.
_TASKS_WITH_SAMPLE = 0.9
_ROUNDING = 1.001  # logs round their costs


def usual_calls(calls: pl.DataFrame) -> dict[str, int]:
    """By agent: the number of calls that nearly all of its tasks have. Samples must count from 0, without gaps."""
    tasks = calls.group_by("agent", "sample").len()
    return dict(tasks.group_by("agent").agg((pl.col("len") >= _TASKS_WITH_SAMPLE * pl.col("len").max()).sum()).rows())


def place() -> pl.Expr:
    """A call's place among those of its task and agent that are left, from 0."""
    return pl.col("sample").rank("ordinal").over("task_id", "agent") - 1


def replayable(calls: pl.DataFrame, most: Mapping[str, int]) -> pl.DataFrame:
    return within(calls.drop_nulls("score"), most)


def within(calls: pl.DataFrame, most: Mapping[str, int]) -> pl.DataFrame:
    """The first `most[agent]` calls on each task, less those that read one that is left out. Adds `level`."""
    calls = calls.filter(place() < pl.col("agent").replace_strict(most, default=0, return_dtype=pl.Int64))
    return calls.with_columns(level=levels(rows_read(calls))).drop_nulls("level")


def covered_tasks(calls: pl.DataFrame, most: Mapping[str, int]) -> pl.Series:
    """The ids of the tasks that hold all of each agent's `most` calls, or the usual number if it reads others."""
    readers = calls.filter(pl.col("reads").list.len() > 0)["agent"].unique().to_list()
    of_readers = calls.select("agent", "task_id", "sample").filter(pl.col("agent").is_in(readers))
    needed = dict(most) | usual_calls(of_readers.with_columns(sample=place()))
    counts = calls.group_by("task_id", "agent").len()
    enough = counts.filter(pl.col("len") >= pl.col("agent").replace_strict(needed, return_dtype=pl.Int64))
    return enough.group_by("task_id").len().filter(pl.col("len") == len(most))["task_id"]


def priced(env: Environment, calls: pl.DataFrame) -> pl.DataFrame:
    """With every call's `cost` and `output_price`, and `agent_index` for its agent's place in env.yaml."""
    file, parts = env.folder / "env.yaml", []
    for index, (name, agent) in enumerate(env.spec.agents.items()):
        model = env.spec.models.get(agent.model or "")
        rows, price = calls.filter(agent=name), model.price if model else None
        if price is None and rows["cost"].has_nulls():
            raise PuppeteerError(
                f"{file}: the calls of {name} have tokens but no cost; "
                f"give models.{agent.model} a price such as {{input: 0.1, output: 0.4}}, per million tokens"
            )
        parts.append(_at_price(rows, price).with_columns(agent_index=index))
    return pl.concat(parts)


def _at_price(rows: pl.DataFrame, price: Price | None) -> pl.DataFrame:
    if price is None:
        return rows.with_columns(output_price=pl.lit(None, pl.Float64))
    tokens = pl.col("completion_tokens")
    cost = pl.col("cost").fill_null(price.of_tokens(pl.col("prompt_tokens"), tokens))
    # A logged cost below that of the output alone was not billed at this price.
    known = ~pl.col("estimated_tokens") & (tokens * output_price(price) <= cost * _ROUNDING)
    return rows.with_columns(cost=cost, output_price=pl.when(known).then(output_price(price)))


def output_price(price: Price) -> float:
    """What one more output token adds to a call's cost."""
    return (price.output + price.parameters) / 1e6
