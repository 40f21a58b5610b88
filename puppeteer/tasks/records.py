"""A file in any of the formats as a frame: `row`, and the wanted columns, each named `_key`."""

import gzip
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import IO, NamedTuple

import polars as pl

from puppeteer.router.errors import PuppeteerError
from puppeteer.tasks import limits
from puppeteer.tasks.grids import Source, delimited
from puppeteer.tasks.headers import Wanted
from puppeteer.tasks.json_rows import json_rows

_BATCH = 10_000


class Records(NamedTuple):
    header: list[str]
    frame: pl.DataFrame
    semicolons: bool = False


def read_records(wanted: Wanted) -> Records:
    path, name = wanted.path, wanted.path.name.lower()
    suffix, packed = Path(name.removesuffix(".gz")).suffix, name.endswith(".gz")
    limits.check_size(path, path.stat().st_size, limits.MAX_BYTES)
    if name.endswith(".parquet"):
        return _parquet(wanted)
    if name.endswith(".xlsx"):
        from puppeteer.tasks.workbooks import workbook

        with workbook(wanted) as source:
            return _collected(source)
    if suffix not in (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson"):
        raise PuppeteerError(f"{path}: name a .csv, .tsv, .jsonl or .json file (or its .gz), a .parquet or an .xlsx")
    if packed:
        with gzip.open(path) as unpacked:  # seeking keeps nothing in memory, and stops at the end
            limits.check_size(path, unpacked.seek(limits.MAX_BYTES + 1), limits.MAX_BYTES, "once unpacked")
    with (gzip.open if packed else open)(path, "rt", encoding="utf-8-sig", errors="surrogateescape") as file:
        return _collected((json_rows if "json" in suffix else delimited)(_lines(path, file), wanted))


def _lines(path: Path, file: IO[str]) -> Iterator[str]:
    number, most = 0, limits.MAX_AT_ONCE
    while line := file.readline(most + 1):
        number += 1
        if len(line) > most:
            limits.check_size(path, len(line), most, "for a line")
        try:
            line.encode()  # a byte that is not UTF-8 fails here, where its line is known
        except UnicodeError:
            raise PuppeteerError(
                f'{path} line {number} is not UTF-8 text; save the file again as UTF-8 ("CSV UTF-8" in Excel)'
            ) from None
        yield line


def _collected(source: Source) -> Records:
    schema = pl.Schema({f"_{key}": pl.String for key in source.keys} | {"row": pl.UInt32})
    parts = [pl.DataFrame(schema=schema)]
    while batch := list(islice(source.rows, _BATCH)):
        parts.append(pl.DataFrame(list(zip(*batch, strict=True)), schema, orient="col"))
    return Records(list(source.header), pl.concat(parts), source.semicolons)


def _parquet(wanted: Wanted) -> Records:
    table = pl.scan_parquet(wanted.path, glob=False)
    header = table.collect_schema().names()
    limits.check_rows(wanted.path, table.select(pl.len()).collect().item())
    table = table.select(pl.nth(at).alias(f"_{key}") for key, at in wanted.positions(header).items())
    sizes = table.select(pl.col(pl.String).str.len_bytes().cast(pl.Int64).sum()).collect(engine="streaming")
    limits.check_size(wanted.path, sum(int(column.sum()) for column in sizes), limits.MAX_BYTES, "once unpacked")
    return Records(header, table.with_row_index("row", 1).collect())
