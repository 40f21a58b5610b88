import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from puppeteer.router.policy.text import question_shape, read_replies, read_words


def codes(text):
    return set(read_words([text]).code.tolist())


@given(st.text(st.characters(max_codepoint=127), max_size=200))
def test_words_are_those_that_a_regular_expression_finds(text):
    found = [word[:8] for word in re.findall(r"[a-z0-9]+", text.lower().replace(",", ""))]
    words = read_words([text])
    assert (words.written[0], len(words.code)) == (len(found), len(set(found)))
    assert (words.code & 1).sum() == sum(word[0].isdigit() for word in set(found))


@given(st.lists(st.text(max_size=40), min_size=1, max_size=6))
def test_a_text_reads_the_same_in_any_batch(texts):
    words = read_words(texts)
    assert [set(words.code[words.text == index].tolist()) for index in range(len(texts))] == list(map(codes, texts))
    assert np.isfinite(question_shape(texts, words)).all()


def test_case_and_thousands_separators_do_not_matter():
    assert codes("Total: 1,250!") == codes("1250 total")


def test_text_without_spaces_still_has_words():
    assert len(codes("東京は日本の首都です") & codes("日本の首都はどこ")) >= 3


def test_stored_routers_keep_their_buckets():
    assert read_words(["router 42 首都"]).bucket.tolist() == [4186, 20969, 28111, 31240]


def test_a_reply_that_leaves_out_a_given_number_shows_it():
    replies, questions = ["3 + 4 = 7", "3 + 4 + 5 = 12"], ["unused", "Add 3, 4 and 5."]
    words, own, shape = read_replies(replies, ["7", "12"], questions, np.array([1, 1]))
    assert shape[:, 0] == pytest.approx([1 / 4, 0])
    assert set(words.code[own].tolist()) == codes("7 12")


def test_a_reply_that_arrives_at_its_option_shows_it():
    replies, question = (
        ["12 * 100 = 1200 metres, so (B)", "I get 900, nearest to (B)"],
        "How far?\nA. 5 m\nB. 1,200 metres",
    )
    *_, shape = read_replies(replies, ["B", "B"], [question], np.array([0, 0]))
    assert shape[:, -4:].tolist() == [[1, 1, 1, 1], [0, 0, 1, 0]]
