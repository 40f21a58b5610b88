"""Files as people save them. Each gives the clean file's result, or an error with its row and cause."""

import datetime
import gzip
import io
import json
import re
from contextlib import suppress

import polars as pl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

from puppeteer.recording.importing import OUTCOMES_FILE, import_table
from puppeteer.recording.outcomes import read_outcomes
from puppeteer.router.errors import PuppeteerError
from puppeteer.tasks import readers
from puppeteer.tasks.gold import read_gold
from puppeteer.tasks.loading import load_tasks
from puppeteer.tasks.spec import TasksSpec
from puppeteer.tasks.task import Task, pilot_of
from tests.tasks.test_tables import SAVED, parquet, workbook


def saved(folder, name, data):
    (folder / name).write_bytes(data.encode() if isinstance(data, str) else data)
    return folder / name


def golds(folder, name, data, grader="exact", **settings):
    saved(folder, name, data)
    return [task.gold for task in load_tasks(TasksSpec(path=name, grader=grader, **settings), folder)]


def calls(folder, name, data, **settings):
    import_table(saved(folder, name, data), folder / f"{name} env", **settings)
    return read_outcomes(folder / f"{name} env" / OUTCOMES_FILE)


def sheet_with(value, number_format="General", more=lambda book, sheet: None):
    """One task, whose gold answer is in row 2."""
    data = io.BytesIO()
    with xlsxwriter.Workbook(data) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["Question", "Gold"])
        sheet.write(1, 0, "Why?")
        sheet.write(1, 1, value, book.add_format({"num_format": number_format}))
        more(book, sheet)
    return data.getvalue()


def formula(result):
    return sheet_with(None, more=lambda _, sheet: sheet.write_formula(1, 1, "=A1", None, result))


def hidden_copy(book, _):
    sheet = book.add_worksheet()
    sheet.write_row(0, 0, ["Question", "Gold"])
    sheet.hide()


def named(value):
    return value[:40] if isinstance(value, str) else ""


@pytest.mark.parametrize(
    ("name", "data", "expected"),
    [
        ("t.xlsx", sheet_with(0.075, "0%"), ["7.5%"]),
        ("t.xlsx", sheet_with(7.5, '0.0"%"'), ["7.5"]),
        ("t.xlsx", sheet_with(7, "000"), ["007"]),
        ("t.xlsx", sheet_with("007"), ["007"]),
        ("t.xlsx", sheet_with(0.1 + 0.2), ["0.3"]),
        ("t.xlsx", sheet_with(1.23456789e-10), ["1.23456789e-10"]),
        ("t.xlsx", sheet_with(0), ["0"]),
        ("t.xlsx", sheet_with(False), ["false"]),
        ("t.xlsx", sheet_with("a\r\nb"), ["a\nb"]),
        ("t.xlsx", formula(12), ["12"]),
        ("t.xlsx", sheet_with(1, more=hidden_copy), ["1"]),
        ("t.xlsx", sheet_with(1, more=lambda _, sheet: sheet.write(9999, 16383, "far away")), ["1"]),
        ("t.jsonl", '{"question": "a", "gold": 3.10}\n\ufeff{"Question": "b", "gold": "007"}', ["3.10", "007"]),
        ("t.parquet", parquet(pl.DataFrame({"question": ["a"], "gold": [2**62 + 1]})), [str(2**62 + 1)]),
        ("t.parquet", parquet(pl.DataFrame({"question": ["a"], "gold": [18.0]})), ["18"]),
        ("t.csv", "question,gold\na,1\n\ufeffquestion,gold\nb,2", ["1", "2"]),
        ("t.csv", 'sep=;\n"Report\nof May"\nQuestion;Gold\n\nId;Question;Gold\n1;a;x', ["x"]),
        ("t.csv", 'question,gold\n"Read this:\nquestion,gold,split\n",x', ["x"]),
        ("t.csv", 'question, gold\na, "x, y"', ["x, y"]),
        ("t.csv", "question,gold,,\na,x,,a note\nb,y,,", ["x", "y"]),
        ("t.csv", "question,gold\na,x,\nb,y,", ["x", "y"]),
        ("t.json", json.dumps({"note": "mine", "examples": [{"question": "a", "gold": "7"}]}), ["7"]),
        ("t.json", json.dumps({"tags": ["x"], "data": [{"question": "a", "gold": "7"}]}, indent=2), ["7"]),
        ("t.jsonl", json.dumps({"question": "a", "gold": "7", "parts": [{"question": "b", "gold": "8"}]}), ["7"]),
    ],
    ids=named,
)
def test_a_gold_answer_is_what_was_typed(tmp_path, name, data, expected):
    assert golds(tmp_path, name, data) == expected


@pytest.mark.parametrize(
    ("cells", "expected"),
    [("1,125 12,5", ["1.125", "12.5"]), ("1,125 12.5 3.142", ["1,125", "12.5", "3.142"]), ("1.000.000", ["1000000"])],
)
def test_with_semicolons_the_answers_show_their_own_decimal_sign(tmp_path, cells, expected):
    rows = "".join(f"Q{at};{cell}\n" for at, cell in enumerate(cells.split()))
    assert golds(tmp_path, "t.csv", f"question;gold\n{rows}", "number") == expected


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("t.xlsx", sheet_with(datetime.date(2024, 1, 2), "d-mmm"), "row 2: Gold is the date or time 2024-01-02"),
        ("t.xlsx", sheet_with(123456789012345678), "row 2: Gold .* only 15 digits"),
        ("t.xlsx", sheet_with("x" * 32767), "row 2: Gold was cut off"),
        ("t.xlsx", formula("#DIV/0!"), "row 2: Gold is the error #DIV/0!"),
        ("t.xlsx", formula(""), "row 2: Gold is a formula without a result"),
        ("t.xlsx", workbook(A=[["question", "gold"], ["a", 1], ["gold", "question"]]), "row 3 is another header"),
        ("t.csv", "question,gold\na,1\ngold,question\n2,b", "row 3 is another header"),
        ("t.csv", "question,gold\na,1\nb,2\nTotal,3", "row 4: .* a row of totals"),
        ("t.csv", "question,gold\na,1.23457E+17", "row 2: .* rounds a long number"),
        ("t.csv", "question,gold\n#NAME?,1", "row 2: question is #NAME?"),
        ("t.csv", "question,gold,note\na,1,\nb, or c,2,", "row 3 has 4 cells, but the header has 3"),
        ("t.csv", "question,gold,note\na,1", "row 2 has 2 cells, but the header has 3"),
        ("t.csv", "question,gold,gold.1\na,1,2", 'two columns, "gold" and "gold.1"'),
        ("t.csv", "Prompt,Ground truth\na,1", r"\{question: Prompt, gold: 'Ground truth'\}"),
        ("t.csv", "question,gold\na,1\nCafé,2".encode("cp1252"), "is not UTF-8"),
        ("t.csv", "question,gold,options\na,A,\"['x' ... 'y']\"", "row 2: .* is not a list"),
        ("t.csv", "question,gold,options\na,A,x; y", "row 2: .* a single one"),
        ("t.csv", "question,gold,options\na,C,x | y", "row 2: gold is C, but there are 2 options"),
        ("t.json", '{"question": {"0": "a"}, "gold": {"0": "x"}}', "holds whole columns"),
        ("t.jsonl", '{"question": "a", "gold": ["x", "y"]}', "row 1: .* the others in aliases"),
        ("t.tsv", "りんごは何個ですか。\t7\n鉛筆は何本ですか。\t4", "has no header: its first row"),
        ("t.json", '{"train": [{"question": "a"}], "test": [{"question": "b"}]}', "holds the lists train and test"),
        ("t.jsonl", '{"q": "a", "parts": [{"x": 1}]}\n{"q": "b", "parts": []}', 'no column "question"'),
        ("t.jsonl", '{"question": [{"role": "user", "content": "a"}], "gold": 1}', "row 1: .* a chat message"),
        ("t.jsonl", '{"question": "a", "gold": %s}' % ("9" * 5000), "line 1 .*a huge number"),
        ("t.jsonl", '{"question": %s' % ("[" * 100_000), "nested too deeply"),
    ],
    ids=named,
)
def test_a_task_file_that_would_mislead_is_refused(tmp_path, name, data, message):
    with pytest.raises(PuppeteerError, match=message):
        golds(tmp_path, name, data)


@pytest.mark.parametrize("gold", ["(5)", "- 5", "5-", "-R$ 5", "√2", "2π", "2½", "<5", "02-Jan", "Jan-02", "#DIV/0!"])
def test_a_gold_number_is_not_read_out_of_something_else(tmp_path, gold):
    with pytest.raises(PuppeteerError, match=r"row 2: .* write one number"):
        golds(tmp_path, "t.csv", f"question,gold\na,{gold}", "number")


@pytest.mark.parametrize(
    "options",
    ['["it\'s", "1.10"]', "[\"it's\", '1.10']", "[\"it's\"\n '1.10']", '["it\'s", 1.10]', "A. it's | B) 1.10"],
)
def test_options_as_pandas_numpy_and_people_write_them(tmp_path, options):
    saved(tmp_path, "t.csv", pl.DataFrame({"question": ["Q"], "options": [options], "gold": ["b"]}).write_csv())
    [task] = load_tasks(TasksSpec(path="t.csv", grader="choice"), tmp_path)
    assert task.question == "Q\nA. it's\nB. 1.10"


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("question,options,gold\nQ,Yeast|C. elegans|Mouse,C. elegans", "row 2: .* an option's text"),
        ("question,options,gold\nQ,x|y,y", "row 2: .* there are 2 options"),
        ("question,A,B,C,gold\nQ,x,y,z,B", 'list no options, and the column "B"'),
        ("question,options,gold\nQ,\"{'A': 'x', 'C': 'y'}\",A", "row 2: .* letters from A on"),
        ("question,choices,gold\nQ,x|y,B", 'list no options, and the column "choices"'),
    ],
)
def test_a_choice_that_no_model_could_get_right_is_refused(tmp_path, data, message):
    with pytest.raises(PuppeteerError, match=message):
        golds(tmp_path, "t.csv", data, "choice")


@pytest.mark.parametrize(
    "options", ['{"B": "plum", "A": "leek"}', "{'a': 'leek', 'b': 'plum'}", '{"A": "leek", "B": "plum", "C": null}']
)
def test_options_by_letter(tmp_path, options):
    saved(tmp_path, "t.csv", pl.DataFrame({"question": ["Q"], "options": [options], "gold": ["B"]}).write_csv())
    [task] = load_tasks(TasksSpec(path="t.csv", grader="choice"), tmp_path)
    assert task.question == "Q\nA. leek\nB. plum"


def test_tests_may_be_a_list_of_assertions(tmp_path):
    tests = ["assert triple(1) == 3", "assert triple(0) == 0"]
    [gold] = golds(tmp_path, "t.jsonl", json.dumps({"question": "Write triple(x).", "gold": tests}), "code")
    assert read_gold("code", gold) == "\n".join(tests)


def test_every_column_may_be_a_path(tmp_path):
    data = 'id\tdata\n1\t{"q": "Why?", "answers": ["007", "x"]}'
    assert golds(tmp_path, "t.tsv", data, columns={"question": "data.q", "gold": "data.answers.0"}) == ["007"]


@pytest.mark.parametrize(
    ("name", "data"), [("t.csv", 'question,type\n"So, why?",question'), ("t.tsv", "question\nSo, why?")]
)
def test_questions_without_gold(tmp_path, name, data):
    spec = TasksSpec(path=saved(tmp_path, name, data).name, grader="judge", judge={"model": "m", "rubric": "r"})
    assert [task.question for task in load_tasks(spec, tmp_path)] == ["So, why?"]


def test_a_column_that_may_have_been_meant_is_pointed_out(tmp_path, caplog):
    golds(tmp_path, "t.csv", "question,gold,choices,spilt\na,A,x | y,test")
    assert "{options: choices}" in caplog.text
    assert "{split: spilt}" in caplog.text


CLEAN = "question,agent,response,gold,score,cost\nQ,a,2.5,2.5,1,0.001\nQ,b,  So 3.,2.5,0.07,1200.25\nQ,c,4,2.5,0,2\n"
EXPORT = [
    {"messages": [{"role": "user", "content": "Q"}], "Model": agent, "out": {"text": reply}, "gold": 2.5, **figures}
    for agent, reply, figures in [
        ("a", "2.5", {"score": True, "usage": {"total cost": 0.001}}),
        ("b", "  So 3.", {"score": 0.07, "usage": {"total cost": 1200.25}}),
        ("c", "4", {"score": False, "usage": {"total cost": 2}}),
    ]
]
PATHS = {"question": "messages.-1.content", "agent": "model", "response": "out.text", "cost": "usage.total cost"}


@pytest.mark.parametrize(
    ("name", "data", "columns"),
    [
        (
            "t.csv",
            "Question;Agent;Response;Gold;Score;Cost\nQ;a;2,5;2,5;WAHR;1,00E-03\nQ;b;  So 3.;2,5;7,0 %;1.200,25 €\n"
            "Q;c;4;2,5;FALSCH;2",
            {},
        ),
        ("t.csv", CLEAN.replace("0.07", "7%").replace("1200.25", '"$1,200.25"'), {}),
        ("t.csv", CLEAN.replace(",1,0.001", ",t,1E−3").replace(",0,2", ",N,US$2"), {}),
        ("t.csv", re.sub(r"(?m)^Q,(.),([^,]*)", r'"""Q""",\1,"""\2"""', CLEAN), {}),  # each text as JSON
        ("t.jsonl.gz", gzip.compress("\n".join(map(json.dumps, EXPORT)).encode(), mtime=0), PATHS),
        ("t.parquet", parquet(pl.DataFrame(EXPORT, strict=False)), PATHS),
    ],
    ids=named,
)
def test_logs_give_the_clean_files_calls(tmp_path, name, data, columns):
    assert calls(tmp_path, name, data, columns=columns).rows() == calls(tmp_path, "clean.csv", CLEAN).rows()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("question;agent;response;gold;cost\nQ;a;1;1;1.250", "row 2: cost .* thousands or decimals"),
        ("question;agent;response;gold;cost\nQ;a;So 1250;1,250;0,5", "row 2: gold .* thousands or decimals"),
        ("question,agent,response,gold,promptTokens,completionTokens\nQ,a,1,1,1.250,3", "row 2: prompt_tokens"),
        ("question,agent,response,gold,cost\nQ,a,1,1,$1\nQ,b,1,1,1 €", "row 3: .* another currency"),
        ("question,agent,response,gold,cost\nQ,a,-4,(4),1", r'row 2: gold is "\(4\)"'),
        ('question,agent,response,gold,cost\nQ,a,"{""output"": ""B""}",B,1', "row 2: response .* its path"),
        ("question,agent,response,gold,cost\nQ,a,content='1' response_metadata={},1,1", "row 2: response .* its path"),
        ("question,agent,response,gold,cost\nQ,a,1,1,5%", 'row 2: cost is "5%"'),
        ("question,agent,response,score,cost\nQ,a,1,1,1\nQ,b,1,85,1", 'row 3: score is "85"'),
        ("question,agent,response,answer,score,cost\nQ,a,7,7,1,1\nQ,b,8,7,0,1", r"row 3: .*\{gold: answer\}"),
        ("question,agent,output,gold,Cost (USD)\nQ,a,1,1,1", r"\{response: output, cost: 'Cost \(USD\)'\}"),
    ],
    ids=named,
)
def test_logs_that_would_mislead_are_refused(tmp_path, data, message):
    with pytest.raises(PuppeteerError, match=message):
        calls(tmp_path, "t.csv", data)


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("t.csv", "question,gold\n" + "\n" * 200, "100 rows"),
        ("t.json", "[\n" + "{},\n" * 2000, "for a JSON list"),
        ("t.parquet", parquet(pl.DataFrame({"question": ["x" * 1000] * 50, "gold": "x"})), "once unpacked"),
    ],
    ids=named,
)
def test_each_limit(tmp_path, monkeypatch, name, data, message):
    for limit, value in {"MAX_BYTES": 20_000, "MAX_AT_ONCE": 5000, "MAX_ROWS": 100}.items():
        monkeypatch.setattr(readers, limit, value)
    with pytest.raises(PuppeteerError, match=f"over the limit.* {message}"):
        golds(tmp_path, name, data)


@given(st.sampled_from([name for name in SAVED if "parquet" not in name]), st.integers(0), st.binary(max_size=3))
def test_a_damaged_file_loads_or_is_refused(tmp_path_factory, name, at, damage):
    data, at = SAVED[name], at % len(SAVED[name])
    saved(folder := tmp_path_factory.getbasetemp(), name, data[:at] + damage + data[at + 3 :])
    with suppress(PuppeteerError):
        tasks = load_tasks(TasksSpec(path=name, grader="judge", judge={"model": "m", "rubric": "r"}), folder)
        assert all(task.question.strip() for task in tasks)


def test_a_pilot_is_drawn_from_the_whole_file_and_a_larger_one_extends_it():
    tasks = [Task(str(n), f"What is {n}?", "1", "train") for n in range(1000)]
    pilot = pilot_of(tasks, 100)
    assert {int(task.task_id) // 100 for task in pilot} == set(range(10))
    assert pilot_of(tasks[::-1], 200)[:100] == pilot
