"""Numbers in a table's cells, as spreadsheets in any country write them. An ambiguous one is an error, not a guess."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from puppeteer.router.answers.numerals import CURRENCIES
from puppeteer.tasks.tables import Table, quoted

# 1,234 and 1.234 are each a thousand in one country and one-and-a-bit in another.
_AMBIGUOUS = r"^-?[1-9]\d{0,2}[%s]\d{3}$"
_DECIMAL = {
    ",": r"^-?((\d+|[1-9]\d{0,2}([.\s]\d{3})+),\d+([eE][-+]?\d+)?|[1-9]\d{0,2}(\.\d{3}){2,})$",
    ".": r"^-?((\d*|[1-9]\d{0,2}([,\s]\d{3})+)\.\d+([eE][-+]?\d+)?|[1-9]\d{0,2}(,\d{3}){2,})$",
}
_GROUPED = r"^-?[1-9]\d{0,2}((,\d{3})+|([\s'’]\d{3})+)(\.\d+)?$"
# A spreadsheet writes true and false in its user's language.
_TRUE = "true t yes y pass correct wahr vrai verdadero verdadeiro vero waar prawda sant истина"
_FALSE = "false f no n fail incorrect falsch faux falso onwaar fałsz falskt ложь"
TRUTH = dict.fromkeys(_TRUE.split(), "1") | dict.fromkeys(_FALSE.split(), "0")


def _bare(name: str) -> pl.Expr:
    cell = pl.col(name).str.replace_all("−", "-", literal=True).str.replace(r"^[A-Z]{1,2}\$", "")  # US$, R$
    return cell.str.strip_chars(f"{CURRENCIES}% \t\r\n\u00a0\u202f")


def _shows(table: Table, names: Sequence[str], sign: str) -> bool:
    """Whether a cell of these columns is a number only if `sign` is the decimal one."""
    shows = [_bare(name).str.contains(_DECIMAL[sign]) & ~_bare(name).str.contains(_AMBIGUOUS % ".,") for name in names]
    return table.cells.select(pl.any_horizontal(shows).any()).item()


def has_decimal_commas(table: Table, names: Sequence[str]) -> bool:
    """Whether one of these columns, which hold only numbers, shows that the file's decimal sign is a comma."""
    return _shows(table, names, ",")


def _with_points(table: Table, name: str) -> Table:
    """With a point in each cell of the column that is a number with a decimal comma."""
    pointed = _bare(name).str.replace_all(r"[.\s]", "").str.replace(",", ".", literal=True)
    pointed = pl.when(pl.col(name).str.contains("%")).then(pointed + "%").otherwise(pointed)
    return table.having(pl.when(_bare(name).str.contains(_DECIMAL[","])).then(pointed).otherwise(name).alias(name))


def _refuse_ambiguous(table: Table, name: str, signs: str) -> None:
    table.refuse(
        _bare(name).str.contains(_AMBIGUOUS % signs),
        lambda row: (
            f"{name} is {quoted(row[name])}, where the sign could mark thousands or decimals; write it without a "
            "thousands sign, or with a fourth decimal"
        ),
    )


def _ungrouped(name: str) -> pl.Expr:
    return pl.when(_bare(name).str.contains(_GROUPED)).then(_bare(name).str.replace_all(r"[\s'’]", "")).otherwise(name)


def numeric_answers(table: Table, names: Sequence[str], decimal_commas: bool) -> Table:
    """Columns of answers that are to be read as numbers. Without signs of another country, 1,234 is a thousand.

    With them, only the answers themselves can show their decimal sign: pandas leaves a column of text as it is.
    """
    if decimal_commas or table.semicolons:
        table = _localised(table, names, names)
    return table.having(*(_ungrouped(name).alias(name) for name in names))


def numeric_replies(table: Table, decimal_commas: bool) -> Table:
    """A spreadsheet gives its decimal comma also to a reply that is only a number, and 2,5 would be read as 5."""
    if not (decimal_commas or (table.semicolons and _shows(table, ["gold"], ","))):
        return table
    words = table.cells.select(_bare("gold").str.contains(r"^-?[\d.,\s]+$").mean() < 0.5).item()
    return table if words else _localised(table, ["response"], ["gold", "response"])


def _localised(table: Table, names: Sequence[str], evidence: Sequence[str]) -> Table:
    commas, points = _shows(table, evidence, ","), _shows(table, evidence, ".")
    for name in names if commas or not points else ():
        _refuse_ambiguous(table, name, "." if commas and not points else ".,")
        table = _with_points(table, name)
    return table


def numbers(table: Table, name: str, decimal_commas: bool, fix: str, most: float = float("inf")) -> Table:
    """The column as numbers from 0 to `most`; an empty cell stays null. Where that is 1, 85% and true are numbers."""
    # Each distinct cell is read once, under the first row that has it.
    written = replace(
        table, cells=table.cells.select("row", name).drop_nulls().unique(name, keep="first", maintain_order=True)
    )
    _refuse_ambiguous(written, name, _unclear_signs(written, name, decimal_commas))
    currency = pl.col(name).str.extract(f"([A-Z]{{0,2}}[{CURRENCIES}])")
    written.refuse(
        currency != currency.drop_nulls().first(),
        lambda row: f"{name} is {quoted(row[name])}, but earlier rows have another currency; convert them to one",
    )
    text = (_with_points(written, name) if decimal_commas else written).cells
    text = text.select(_ungrouped(name).alias(name), percent=pl.col(name).str.contains("%"))
    cell = _bare(name).str.to_lowercase()
    cell = pl.when(cell.str.contains(_GROUPED)).then(cell.str.replace_all(",", "")).otherwise(cell)
    value = (cell.replace(TRUTH) if most == 1 else cell).cast(pl.Float64, strict=False)
    value = pl.when(~pl.col("percent")).then(value).when(most == 1).then((value / 100).round(12))
    values = text.select(pl.when(value.is_finite() & value.is_between(0, most)).then(value)).to_series()
    read = table.having(
        value=pl.col(name).replace_strict(written.cells[name], values, default=None, return_dtype=pl.Float64)
    )
    read.refuse(
        pl.col(name).is_not_null() & pl.col("value").is_null(), lambda row: f"{name} is {quoted(row[name])}; {fix}"
    )
    return table.having(read.cells["value"].alias(name))


def _unclear_signs(table: Table, name: str, decimal_commas: bool) -> str:
    """The signs that leave 1,234 or 1.234 open in this column."""
    if name.endswith("tokens"):  # whole, so that in an English file 1,234 can only be a thousand
        return ".," if decimal_commas or table.semicolons else "."
    if decimal_commas:
        return ".," if _shows(table, [name], ".") else "."
    return ".," if table.semicolons and not _shows(table, [name], ".") else ","
