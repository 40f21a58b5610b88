import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from puppeteer.router.workflows.maven.blackboard import schemas
from puppeteer.router.workflows.pipeline.gate import (
    FLAG,
    PERCENT,
    Invalid,
    admit,
    for_decoding,
    listing,
    one_of,
    record,
    text,
)
from puppeteer.router.workflows.pipeline.workflow import PipelineWorkflow
from puppeteer.router.workflows.vmao.plan import Node, batches, check_plan, plan_schema, verdict_schema
from tests.pipelines import MAVEN, VMAO, node, plan

SCHEMA = record(word=text(5), share=PERCENT, flag=FLAG, picks=listing(one_of(["ACCEPT"]), 1))
GOOD = {"word": "a", "share": 5, "flag": True, "picks": ["ACCEPT"]}
PIPELINE = PipelineWorkflow("vmao", {}, {}, {}, {"max_characters": 50, "max_items": 3, "max_nodes": 8}, "text")
MESSAGES = [(VMAO["plan"], plan_schema(PIPELINE, 8)), (VMAO["verify"], verdict_schema(PIPELINE))]
MESSAGES += [(MAVEN[role], schema) for role, schema in schemas(PIPELINE).items()]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=80),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=8,
)


@pytest.mark.parametrize(
    "wrapping", ["%s", "```json\n%s\n```", "Sure {see below}: %s Done.", '<think>{"word": 1}</think>%s', '{"a": 1} %s']
)
def test_what_surrounds_the_object_does_no_harm(wrapping):
    assert admit(wrapping % json.dumps(GOOD), SCHEMA) == GOOD


def test_harmless_slips_are_mended_and_unknown_keys_dropped():
    written = {"word": 12, "share": 5.0, "flag": True, "picks": [" accept"], "more": [[[1]]]}
    assert admit(json.dumps(written), SCHEMA) == GOOD | {"word": "12"}
    assert admit(json.dumps(GOOD | {"word": "\ud83d"}), SCHEMA)["word"] == "?"


@pytest.mark.parametrize(
    ("reply", "fault"),
    [
        ("", "no JSON object"),
        (json.dumps(GOOD)[:-3], "broken or cut off"),
        ('{"outer": ' + json.dumps(GOOD), "broken or cut off"),
        ('{"word": ' + "[" * 100_000, "broken or cut off"),
        ('{"share": ' + "9" * 9000 + "}", "broken or cut off"),
        ("{" * 200_001, "longer than"),
        ('{"word": "a"}', "share is missing"),
        *((json.dumps(GOOD | {"share": bad}), "share must be") for bad in (101, -1, 0.5, True, "5", float("nan"))),
        *((json.dumps(GOOD | {"word": bad}), "word must be") for bad in ("", " ", "abcdef", None, ["a"])),
        (json.dumps(GOOD | {"flag": 1}), "flag must be"),
        (json.dumps(GOOD | {"picks": ["ACCEPT"] * 2}), "picks must be a list of 0 to 1"),
        (json.dumps(GOOD | {"picks": [{}]}), r"picks\[0\] must be one of"),
    ],
    ids=lambda value: value[:20],
)
def test_a_malformed_message_is_refused_with_its_fault(reply, fault):
    with pytest.raises(Invalid, match=fault):
        admit(reply, SCHEMA)


def test_a_server_is_sent_no_limits_and_every_field():
    sent = for_decoding(record(maximum=text(90), long=listing(text(8000), 2)))["properties"]
    assert sent == {"maximum": {"type": "string"}, "long": {"type": "array", "items": {"type": "string"}}}


def mutated(value, data):
    if not isinstance(value, dict | list) or not value or data.draw(st.integers(0, 5)) == 0:
        return data.draw(VALUES)
    key = data.draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    value = value.copy()
    value[key] = mutated(value[key], data)
    return value


@given(st.sampled_from(MESSAGES), st.data())
def test_a_damaged_message_is_refused_or_comes_out_small_and_stable(example, data):
    message, schema = example
    written = json.dumps(mutated(message, data))
    cut = data.draw(st.integers(0, len(written)))
    for reply in (written, written[:cut] + data.draw(st.text('{}[]",:\\1 ', max_size=3)) + written[cut:]):
        with suppress(Invalid):
            admitted = admit(reply, schema)
            assert len(json.dumps(admitted, allow_nan=False, ensure_ascii=False).encode()) < 4000
            assert list(admitted) == list(schema["properties"])
            assert admit(json.dumps(admitted), schema) == admitted


@given(st.lists(st.lists(st.integers(0, 6), max_size=2), min_size=1, max_size=6), st.integers(1, 3))
def test_a_plan_passes_exactly_if_it_can_be_run_in_order(needs, width):
    nodes = [node(str(name), *map(str, after)) for name, after in enumerate(needs)]
    reachable = set()
    for _ in needs:
        reachable |= {name for name, after in enumerate(needs) if reachable >= set(after)}
    if len(reachable) < len(needs):
        with pytest.raises(Invalid):
            check_plan({}, plan(*nodes))
        return
    check_plan({}, plan(*nodes))
    graph, done = {fields["id"]: Node(**fields) for fields in nodes}, []
    for batch in batches(graph, list(graph.values()), width):
        assert len(batch) <= width
        assert all(set(one.dependencies) <= set(done) for one in batch)
        done += [one.id for one in batch]
    assert sorted(done) == list(graph)
