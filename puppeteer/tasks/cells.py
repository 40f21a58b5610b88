"""Numbers in a table's cells, as spreadsheets in any country write them. An ambiguous one is an error, not a guess."""

from collections.abc import Sequence

import polars as pl

from puppeteer.tasks.tables import Table, quoted

# 1,234 and 1.234 are each a thousand in one country and one-and-a-bit in another.
_AMBIGUOUS = r"^-?[1-9]\d{0,2}%s\d{3}$"
_DECIMAL_COMMA = r"^-?(\d+|[1-9]\d{0,2}([.\s]\d{3})+),\d+([eE][-+]?\d+)?$"
_GROUPED = r"^-?[1-9]\d{0,2}((,\d{3})+|(\s\d{3})+)(\.\d+)?$"
_TRUTH = {"true": "1", "yes": "1", "false": "0", "no": "0"}


def _bare(name: str) -> pl.Expr:
    return pl.col(name).str.strip_chars().str.strip_chars("$€£¥ \u00a0")


def has_decimal_commas(table: Table, names: Sequence[str]) -> bool:
    """Whether one of these columns, which hold only numbers, shows that the file's decimal sign is a comma."""
    shows = [_bare(name).str.contains(_DECIMAL_COMMA) & ~_bare(name).str.contains(_AMBIGUOUS % ",") for name in names]
    return table.cells.select(pl.any_horizontal(shows).any()).item()


def with_points(name: str) -> pl.Expr:
    """The column, with each cell that is a number with a decimal comma written with a point."""
    pointed = _bare(name).str.replace_all(r"[.\s]", "").str.replace(",", ".", literal=True)
    return pl.when(_bare(name).str.contains(_DECIMAL_COMMA)).then(pointed).otherwise(pl.col(name)).alias(name)


def refuse_ambiguous(table: Table, name: str, signs: str) -> None:
    table.refuse(
        _bare(name).str.contains(_AMBIGUOUS % f"[{signs}]"),
        lambda row: (
            f"{name} is {quoted(row[name])}, where the sign could mark thousands or decimals; write it without a "
            "thousands sign, or with a fourth decimal"
        ),
    )


def numeric_answers(table: Table, names: Sequence[str], decimal_commas: bool) -> Table:
    """Columns of answers that are to be read as numbers. Without signs of another country, 1,234 is a thousand."""
    for name in names:
        if decimal_commas or table.semicolons:
            refuse_ambiguous(table, name, "." if decimal_commas else ".,")
            table = table.having(with_points(name))
        joined = _bare(name).str.replace_all(r"\s", "")
        table = table.having(pl.when(_bare(name).str.contains(_GROUPED)).then(joined).otherwise(name).alias(name))
    return table


def numbers(table: Table, name: str, decimal_commas: bool, fix: str, most: float = float("inf")) -> Table:
    """The column as numbers from 0 to `most`; an empty cell stays null."""
    counts = name.endswith("tokens")  # whole, so that 1,234 can only be a thousand
    if decimal_commas or (counts and table.semicolons):
        refuse_ambiguous(table, name, ".," if counts else ".")
    elif not counts:
        refuse_ambiguous(table, name, ",")
    text = table.cells.select(with_points(name) if decimal_commas else name).select(_bare(name).str.to_lowercase())
    cell = pl.col(name).replace(_TRUTH) if most == 1 else pl.col(name)
    plain = pl.when(cell.str.contains(_GROUPED)).then(cell.str.replace_all(r"[,\s]", "")).otherwise(cell)
    values = text.select(plain.cast(pl.Float64, strict=False)).to_series()
    fits = (pl.col("value").is_finite() & pl.col("value").is_between(0, most)).fill_null(False)
    table.having(value=values).refuse(
        pl.col(name).is_not_null() & ~fits, lambda row: f"{name} is {quoted(row[name])}; {fix}"
    )
    return table.having(values.alias(name))
