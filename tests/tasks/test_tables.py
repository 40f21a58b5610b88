import csv
import gzip
import io
import json

import polars as pl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

from puppeteer.router.errors import PuppeteerError
from puppeteer.tasks import readers
from puppeteer.tasks.tables import read_table

NAMES = ("question", "gold")
ROWS = [('Café; "why",\n\nnot?', "NA"), ("Who?", "None"), ("Agent?", "007"), ("Blank?", None), ("Null?", "null")]
RECORDS = [dict(zip(NAMES, row, strict=True)) for row in ROWS]


def delimited(header=NAMES, rows=ROWS, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([header, *rows])
    return text.getvalue().encode()


def workbook(**sheets):
    data = io.BytesIO()
    with xlsxwriter.Workbook(data) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for at, row in enumerate(rows):
                sheet.write_row(at, 0, row)
    return data.getvalue()


def parquet(frame):
    data = io.BytesIO()
    frame.write_parquet(data)
    return data.getvalue()


def read(folder, name, data, **settings):
    (folder / name).write_bytes(data)
    return read_table(folder / name, NAMES, **settings).cells


SAVED = {
    "plain.csv": delimited(lineterminator="\n"),
    "bom and case, [1].CSV": b"\xef\xbb\xbf" + delimited(("Question", " GOLD ")),
    "semicolons.csv": delimited(delimiter=";"),
    "titled.csv": b"Export of May\r\n,\r\n\r\n" + delimited() + b"\r\n,\r\n",
    "more columns.csv": delimited(("row", *NAMES, ""), [(at, *row, "") for at, row in enumerate(ROWS)]),
    "tabs.tsv": delimited(delimiter="\t"),
    "packed.csv.gz": gzip.compress(delimited(), mtime=0),
    "lines.jsonl": "\n\n".join(map(json.dumps, RECORDS)).encode(),
    "list.json": json.dumps(RECORDS, indent=2).encode(),
    "table.parquet": parquet(pl.DataFrame(RECORDS)),
    "book.xlsx": workbook(Notes=[["About this export"]], Data=[["Export of May"], [], NAMES, *ROWS]),
}


@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_gives_the_same_cells(tmp_path, name):
    assert read(tmp_path, name, SAVED[name]).select(NAMES).rows() == ROWS


@given(st.lists(st.tuples(*[st.text('ab,;\t"\n é', min_size=1).map("x{}x".format)] * 2), min_size=1))
def test_any_cells_survive_a_csv(tmp_path_factory, rows):
    assert read(tmp_path_factory.getbasetemp(), "any.csv", delimited(rows=rows)).select(NAMES).rows() == rows


def test_typed_cells_keep_their_digits(tmp_path):
    lines = b'{"question": "a", "gold": 12345678901234567890123}\n{"question": "\\ud83d", "gold": NaN}'
    assert read(tmp_path, "t.jsonl", lines).select(NAMES).rows() == [("a", "12345678901234567890123"), ("?", None)]
    cells = read(tmp_path, "t.xlsx", workbook(Data=[NAMES, ("a", 18), ("b", 0.00000025), ("c", True)]))
    assert (cells["gold"][0], float(cells["gold"][1]), cells["gold"][2]) == ("18", 0.00000025, "true")


def test_rows_are_numbered_as_a_spreadsheet_shows_them(tmp_path):
    assert read(tmp_path, "t.csv", SAVED["titled.csv"])["row"].to_list() == [5, 6, 7, 8, 9]
    assert read(tmp_path, "t.xlsx", SAVED["book.xlsx"])["row"].to_list() == [4, 5, 6, 7, 8]


def test_a_mapped_column_is_not_also_read_under_its_own_name(tmp_path):
    columns = {"question": "The Prompt", "gold": "answer"}
    cells = read(tmp_path, "t.csv", b"the prompt,answer\nWhy?,7", optional=["answer"], columns=columns)
    assert cells.to_dicts() == [{"row": 2, "question": "Why?", "gold": "7"}]


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("t.csv", b"questions,gold\na,1", r'no column "question".*\{question: questions\}'),
        ("t.csv", b"question,gold,Gold\na,1,2", 'two columns, "gold" and "Gold"'),
        ("t.csv", b"question,gold\na,1\nb, or c,2", "row 3 has 3 cells, but the header has 2"),
        ("t.csv", b'question,gold\na,1\n"b,2\nc,3', "row 3: unexpected end of data"),
        ("t.csv", b"question,gold\n", "no rows of data"),
        ("t.csv", b"", "no rows of data"),
        ("t.csv", "question,gold\nCafé,1".encode("cp1252"), "not UTF-8"),
        ("t.csv.gz", gzip.compress(delimited(), mtime=0)[:-12], "damaged"),
        ("t.jsonl", b'{"question": "a", "gold": 1}\n{"question": ', "line 2 is not valid JSON"),
        ("t.jsonl", b'{"question": "a", "gold": 1}\n7', "row 2 is not an object"),
        ("t.parquet", b"question,gold\na,1", "damaged"),
        ("t.xlsx", b"question,gold\na,1", "damaged"),
        ("t.xlsx", workbook(May=[NAMES, *ROWS], June=[NAMES, *ROWS]), "May and June each hold a table"),
        ("t.pkl", b"", r"name a \.csv"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, name, data, message):
    with pytest.raises(PuppeteerError, match=message):
        read(tmp_path, name, data)


@pytest.mark.parametrize("name", ["plain.csv", "lines.jsonl", "table.parquet"])
def test_the_limit_on_rows(tmp_path, monkeypatch, name):
    monkeypatch.setattr(readers, "MAX_ROWS", 4)
    with pytest.raises(PuppeteerError, match="over the limit of 4 rows"):
        read(tmp_path, name, SAVED[name])


def test_the_limit_on_size_holds_once_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr(readers, "MAX_BYTES", 10_000)
    data = b"question,gold\n" + b"a,1\n" * 5000
    with pytest.raises(PuppeteerError, match="over the limit"):
        read(tmp_path, "t.csv", data)
    monkeypatch.setattr(readers, "MAX_AT_ONCE", 10_000)
    for name, packed in {"t.csv.gz": gzip.compress(data), "t.xlsx": SAVED["book.xlsx"]}.items():
        with pytest.raises(PuppeteerError, match=r"over the limit .* once unpacked"):
            read(tmp_path, name, packed)
