import copy
import json
import pickle
import random

import jsonschema
import pytest

from puppeteer.graders import grade
from puppeteer.router import PuppeteerError, Question
from puppeteer.router.answers.extraction import canonical, extract, signature
from puppeteer.router.answers.structured import fits
from puppeteer.router.messages import MAX_MESSAGES, MAX_TOOLS
from puppeteer.router.schemas import fits_schema
from puppeteer.tasks.loading import load_tasks
from puppeteer.tasks.spec import TasksSpec
from tests.conversations import AS_CITY, CITY, IMAGE, SECOND_TURN, WEATHER, tool_call, user


def test_a_plain_question_is_the_case_of_one_message():
    for question in (Question("Why?"), Question([user("Why?")], [], {"type": "text"}, "auto"), Question.of("Why?")):
        assert (question, question.stored(), question.is_plain) == ("Why?", "Why?", True)
        assert (question.messages, question.settings, question.needs) == ([user("Why?")], {}, frozenset())


def test_text_that_looks_like_a_conversation_stays_text():
    for text in (str(Question(SECOND_TURN, [WEATHER])), json.dumps(SECOND_TURN)):
        assert Question.of(text).messages == [user(text)]


def test_a_question_keeps_its_request_and_never_changes():
    messages = copy.deepcopy([*SECOND_TURN, user([{"type": "text", "text": "And here?"}, IMAGE])])
    question = Question(messages, [WEATHER], AS_CITY, "required")
    wanted = copy.deepcopy(messages)
    messages[1]["content"] = question.messages[0]["content"] = "changed"
    stored = json.loads(json.dumps(question.stored()))
    for same in (question, Question.of(stored), pickle.loads(pickle.dumps(question)), copy.deepcopy(question)):
        assert (same, same.messages, same.needs) == (question, wanted, {"tools", "schema", "images"})
        assert same.settings == {"tools": [WEATHER], "response_format": AS_CITY, "tool_choice": "required"}
    assert "AAAA" not in question
    with pytest.raises(AttributeError):
        question.needs = frozenset()


def nested(depth):
    return {"items": nested(depth - 1)} if depth else {}


def offering(parameters):
    return [{"type": "function", "function": {"name": "f", "parameters": parameters}}]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"messages": [user("?")] * (MAX_MESSAGES + 1)}, "limit is 4,096"),
        ({"tools": [WEATHER] * (MAX_TOOLS + 1)}, "limit is 256"),
        ({"tools": offering({"description": "x" * 100_000})}, r"tools\[0\] has .* limit is 100,000"),
        ({"tools": offering(nested(64))}, "more than 64 levels"),
        ({"tools": [{"type": "web_search"}]}, r"tools\[0\] must be"),
        ({"tools": offering({1, 2})}, "only JSON values"),
        ({"tools": [WEATHER], "tool_choice": {"function": {"name": "other"}}}, "tool_choice must be"),
        ({"response_format": "json"}, "response_format must be"),
        ({"messages": []}, "messages must be a list"),
        ({"messages": [user("?"), {"role": "robot"}]}, r"messages\[1\] needs a role"),
        ({"messages": [{"role": "tool", "content": "4"}]}, "tool_call_id"),
        ({"messages": [user([{"type": "video"}])]}, r"each part of messages\[0\].content"),
    ],
)
def test_bad_requests_are_refused_by_name(fields, cause):
    with pytest.raises(PuppeteerError, match=cause):
        Question(**{"messages": "?", **fields})


def test_tool_calls_agree_as_values():
    def answer(*calls):
        return extract("tool_calls", "Let me see.", calls)

    one = answer(tool_call("a.b", x=1, y=[2.0, "é"]), tool_call(city="Oslo"))
    assert one == answer(tool_call(call_id="other", city="Oslo"), tool_call("a_b", y=[2, "é"], x=1.0))
    assert one == canonical("tool_calls", one) == canonical("number", one)
    odd = answer({"function": {"name": "f", "arguments": "[]"}})
    assert canonical("tool_calls", odd) == odd
    others = [answer(tool_call(x=value)) for value in (1, "1", True, 1.5, [1, 2], [2, 1])]
    others += [answer(), answer(tool_call(x=1), tool_call(x=1))]
    assert len({signature(other, "tool_calls") for other in others} - {0}) == 8


def test_tool_calls_that_are_nearly_equal_disagree_in_a_pool_of_free_text():
    long = " ".join(f"word{number}" for number in range(100))
    first, second = (signature(extract("text", "", [tool_call(note=long, n=n)]), "text") for n in (1, 2))
    assert (first ^ second).bit_count() > 16


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ('{"b": 2.0, "a": [1e2]}', '{"a":[100],"b":2}'),
        ('<think>{"a": 0}</think>As in [1]:\n```json\n{"a": 1}\n```', '{"a":1}'),
        ('{"a": {"b": 1}, "c": "cut', None),
        ('{"a": NaN}', None),
        ("[" * 100_000, None),
        ("No.", None),
    ],
    ids=range(6),
)
def test_json_answers(reply, answer):
    assert extract("json", reply) == answer


def test_the_graders():
    gold = '[{"name": "weather", "arguments": {"city": "Oslo"}}]'
    assert [grade("tool_calls", "", gold, [tool_call(city=city)]).score for city in ("Oslo", "Rome")] == [1, 0]
    assert [grade("tool_calls", "No need.", wanted).score for wanted in ("[]", gold)] == [1, 0]
    assert [grade("json", '{"a": 1, "b": 2}', wanted).score for wanted in ('{"b":2,"a":1}', '{"a":1}')] == [1, 0]
    with pytest.raises(PuppeteerError, match="or \\[\\] for no call"):
        grade("tool_calls", "", "weather(Oslo)")


def test_whether_a_reply_fits():
    tools, good = Question("?", [WEATHER]), [tool_call(city="Oslo")]
    broken = {"id": "1", "type": "function", "function": {"name": "weather", "arguments": '{"city'}}
    assert fits(tools, "", good)
    assert fits(tools, "No tool is needed.")
    for bad in (tool_call("time", city="Oslo"), tool_call(city=3), tool_call(), broken):
        assert not fits(tools, "", [*good, bad])
    assert fits("An agent may bring tools that the router was not told of.", "", good)
    assert not fits(Question("?", [WEATHER], None, "required"), "No.")
    assert not fits(Question("?", [WEATHER], None, "none"), "", good)
    formatted = Question("?", None, AS_CITY)
    replies = ['{"city": "Oslo"}', '<think>…</think>{"city": ""}', '{"town": "Oslo"}', '```{"city": "Oslo"}```']
    assert [fits(formatted, reply) for reply in replies] == [True, True, False, False]


def test_a_signature_in_a_languages_own_types_takes_source_text():
    schema = {"type": "dict", "properties": {"sizes": {"type": "tuple"}}, "required": ["sizes"]}
    values = [{"sizes": [1]}, {"sizes": "new int[]{1}"}, {"sizes": 1}, {}]
    assert [fits_schema(value, schema) for value in values] == [True, True, False, False]
    assert not fits_schema(values[1], schema | {"type": "object"})


def random_value(rng, depth=2):
    kind = rng.randrange(4 if depth else 2)
    if kind < 2:
        return rng.choice([None, True, False, 0, 1, 3, 1.5, "", "ab"])
    items = [random_value(rng, depth - 1) for _ in range(rng.randrange(3))]
    return items if kind == 2 else dict(zip("ab", items, strict=False))


def random_schema(rng, depth=2):
    types = ["string", "integer", "number", "boolean", "null", "array", "object"]
    options = {"type": rng.sample(types, 3), "enum": [1, "ab", None, False], "required": ["a"], "minimum": 1}
    options |= {"exclusiveMaximum": 3, "maxLength": 1, "minItems": 1, "$ref": "#/$defs/whole", "const": True}
    if depth:
        one, other = random_schema(rng, depth - 1), random_schema(rng, depth - 1)
        options |= {"properties": {"a": one}, "additionalProperties": rng.choice([False, other]), "items": one}
        options |= {"prefixItems": [other], "anyOf": [one, other], "allOf": [one]}
    return dict(rng.sample(list(options.items()), 2))


def test_the_check_agrees_with_the_jsonschema_library():
    rng, results = random.Random(0), []
    for _ in range(3000):
        schema, value = random_schema(rng) | {"$defs": {"whole": {"type": "integer"}}}, random_value(rng)
        results.append(fits_schema(value, schema))
        assert results[-1] == jsonschema.Draft202012Validator(schema).is_valid(value), (value, schema)
    assert 0.2 < sum(results) / len(results) < 0.8


def test_references_are_never_fetched_and_work_is_bounded(tmp_path):
    (tmp_path / "city.json").write_text(json.dumps(CITY))
    assert fits_schema(3, {"$ref": (tmp_path / "city.json").as_uri()})
    assert fits_schema(3, {"$ref": "#"})
    doubling = {str(level): {"allOf": [{"$ref": f"#/$defs/{level + 1}"}] * 2} for level in range(60)}
    assert fits_schema(3, {"$defs": doubling, "$ref": "#/$defs/0"})
    assert fits_schema("a" * 50 + "!", {"pattern": "^(a+)+$", "type": 7, "enum": 3, "minLength": "x"})


def tasks_of(folder, rows):
    (folder / "tasks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return load_tasks(TasksSpec(path="tasks.jsonl", grader="tool_calls"), folder)


def test_task_files_hold_conversations(tmp_path):
    rows = [
        {"messages": SECOND_TURN[:2], "tools": [WEATHER], "gold": [tool_call(city="Oslo")]},
        {"messages": SECOND_TURN, "tools": [WEATHER], "tool_choice": "none", "gold": []},
    ]
    first, second = tasks_of(tmp_path, rows)
    assert (first.question.messages, first.question.tools) == (SECOND_TURN[:2], [WEATHER])
    assert (second.question.messages, second.question.tool_choice) == (SECOND_TURN, "none")
    rows = [{"question": "Is it warm in Oslo?", "gold": [], **more} for more in ({}, {"response_format": AS_CITY})]
    plain, formatted = tasks_of(tmp_path, rows)
    assert (formatted.question.messages, formatted.question.response_format) == ([user(plain.question)], AS_CITY)
    tasks = (first, second, plain, formatted)
    assert (len({task.task_id for task in tasks}), len({task.split for task in tasks})) == (4, 1)


def test_a_bad_request_in_a_task_file_names_its_row(tmp_path):
    with pytest.raises(PuppeteerError, match=r'row 2: tools is "weather"; write it as JSON'):
        tasks_of(tmp_path, [{"question": "A?", "gold": []}, {"question": "B?", "tools": "weather", "gold": []}])
