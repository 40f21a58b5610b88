import time
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from puppeteer.router.answers.extraction import EXTRACTORS, canonical, extract, signature, tolerance
from puppeteer.router.errors import PuppeteerError

READINGS = {
    "number": {
        "42": "42",
        "3.5": "3.5",
        "The answer is 7.": "7",
        "So $1,250.": "1250",
        "18.00": "18",
        "1e+100": str(10**100),
        str(10**70): str(10**70),
        str(10**400): None,
        "7.000000000000001": "7",
        "It fell to −4.50 degrees": "-4.5",
        "Answer: -$5": "-5",
        "See pages 10-12": "12",
        "Answer: 2/8": "0.25",
        "Answer: 2 1/2 cups": "2.5",
        "Answer: 1/0": None,
        r"\boxed{-\dfrac{1}{4}} in 2 steps": "-0.25",
        r"\boxed{12{,}500}": "12500",
        r"Answer: 3 \times 10^{4}": "30000",
        "Answer: 1\u202f250": "1250",
        "The\u00a0answer\u00a0is\u00a06 after 2 days": "6",
        "\x1b[32m15\x1b[0m": "15",
        "It covers 5 m^2.": "5",
        "Answer: 3 + 4 = 7": "7",
        "The answer is:\n\\[\n42\n\\]\nafter 3 steps": "42",
        "The answer is 2. No, wait: the answer is 6.": "6",
        r"\boxed{3}. Wait, the answer is 4.": "4",
        r"\boxed{3}. I hope the answer is clear from step 2.": "3",
        "The answer is not 5, it is 6.": "6",
        "#### 1. Setup\nWe get 9": "9",
        "The answer is 4 or 5.": "4 or 5",
        "The answer is 4, 5 or 6": "4 or 5",
        "The answer is between 3 and 4.": "3 or 4",
        "The answer is 2 hours or 120 minutes.": "2",
        '{"answer": 5, "steps": 3}': "5",
        "{'answer': 5, 'steps': 3}": "5",
        '{"answer": null, "why": "3 boxes"}': None,
        "<answer></answer> in 3 steps": None,
        "<thinking>8?</thinking>9": "9",
        "<think>it is 8": None,
        "No idea.": None,
        "So she has **42** apples left after 3 days.": "42",
        "With **6** boxes, 6 * 7 = 42": "42",
        r"\boxed{6 \times 7 = 42}": "42",
        "Answer: 6 boxes × 7 apples = 42 apples": "42",
        r"\boxed {x_1 = 42} in 3 days": "42",
        "final_answer: 42\nsteps: 3": "42",
        "Answer: 42\nTo check the answer: 42 / 6 = 7": "42",
        "The answer is 42. The draft's answer is 40.": "42",
        "The draft's answer is 42, in 3 steps.": "42",
        "#### **Day 1**\n6 * 7\n#### 2) Sum\nShe has 42": "42",
        "#### 42\nThat took 3 steps.": "42",
        "The answer is $9 500.": "9500",
        "So -₹1,25,000": "-125000",
        "Answer: 1.250,50": "1250.5",
        "Answer: 2½": "2.5",
        r"\boxed{- \frac12}": "-0.5",
        r"\boxed{2\sqrt{3}}": None,
        r"\boxed{90^\circ}": "90",
        "Answer: 3-4": "3 or 4",
        "Answer: 3.5 to 1 decimal place": "3.5",
    },
    "choice": {
        "c": "C",
        "(c) Paris": "C",
        "D. Paris": "D",
        "The correct answer is **B) Paris**": "B",
        "Option B is correct.": "B",
        "I would pick E.": "E",
        '{"answer": "g"}': "G",
        r"\boxed{\text{H}}": "H",
        "The answer is I because of the sign.": "I",
        "The answer is A since it floats.": "A",
        "The answer is B, C is too large.": "B",
        "The answer is (B) and (G).": "B,G",
        "The answer is either A or C": "A or C",
        "Answer: A lot depends on the pressure": None,
        "The answer is a mystery": None,
        "Answer: I think so": None,
        "Answer: N/A": None,
        "A good question.": None,
        "The answer is Paris (B).": "B",
        "The answer here is most likely “B”": "B",
        "Answer:\n- B": "B",
        "B - Paris": "B",
        "Therefore, option B is the correct one.": "B",
        "Option A is correct. Option B is correct.": "A",
        "A. London is not.\nB. Paris is.\n\nSo B.": "B",
        "A. London\n\nWhy not the others:\nB. Paris is in France.": "A",
        "It is in France.\n\n**B**": "B",
    },
    "yes_no": {
        "Yes, it is.": "yes",
        "**False**": "no",
        "No lake is that deep, but the answer is yes": "yes",
        "It never freezes there, so no.": "no",
        "No doubt, yes.": "yes",
        "Yes and no.": "yes or no",
        "No one knows": None,
        "Nobody knows": None,
        "No mammal flies but the bat, so yes.": "yes",
        "No it does not": "no",
        "It floats.\n\n**Yes**, he could.": "yes",
        r"\boxed{\textbf{Yes}}": "yes",
    },
    "exact": {
        "Answer: **The  Hague**.": "hague",
        "Vitamin A": "vitamin a",
        "007": "007",
        "C++": "c++",
        " ": None,
        r"\boxed{\text{Paris}}": "paris",
        "Answer: ‘Paris’,\nThe answer is based on the text.": "paris",
    },
    "literal": {
        '{"answer": "[1, \'a B\']"}': "[1,aB]",
        '{"reasoning": "a "b" c",\n "answer": "$1,200"\n}': "1200",
        "007": "007",
        'Answer: ""': "''",
        "two\nlines": None,
    },
    "math": {
        r"So \boxed{\dfrac{1}{\sqrt{2}}}.": r"\frac{1}{\sqrt{2}}",
        r"The answer is $\left( 1, 2 \right)$.": "(1,2)",
        r"\boxed{50\%}": "50",
        "The answer is 1 or 2": "1 or 2",
        "We are left with 12 apples": "12",
        "I cannot.": None,
    },
    "text": {"<think>hm</think> A poem. ": "A poem.", "Here: <answer>A poem.</answer>": "A poem.", "<think>hm": None},
    "code": {
        "```python\ndef f():\n    return 1\n```\nUse:\n```python\nf()\n```": "def f():\n    return 1",
        "    return 1\n": "    return 1",
        "```\n```": None,
    },
}

PIECES = [
    *(
        "answer is ",
        "Answer: ",
        "####",
        '"answer": ',
        "<answer>",
        "</answer>",
        "<think>",
        "</think>",
        "```",
        "\\boxed{",
    ),
    *("\\frac{1}", "10^", " or ", "between ", "yes", "\\ud83d", *'{}[]()$"*/,.-−%=e0129AIb \n\u00a0'),
]
replies = st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=25).map("".join)


@pytest.mark.parametrize(
    ("kind", "reply", "answer"), [(kind, *pair) for kind, pairs in READINGS.items() for pair in pairs.items()]
)
def test_reading(kind, reply, answer):
    assert extract(kind, reply) == answer


@pytest.mark.parametrize("kind", EXTRACTORS)
@given(reply=replies)
def test_any_reply_gives_none_or_text_that_can_be_stored(kind, reply):
    answer = extract(kind, reply)
    assert answer is None or (answer.strip() and answer.encode().decode() == answer)
    assert (signature(answer, kind) == 0) == (answer is None)


@pytest.mark.parametrize("kind", ["number", "choice", "yes_no"])
@given(reply=replies)
def test_an_extracted_answer_is_already_canonical(kind, reply):
    answer = extract(kind, reply)
    assert canonical(kind, answer or "") == answer


@pytest.mark.parametrize("kind", EXTRACTORS)
@given(thought=replies)
def test_thoughts_never_change_the_answer(kind, thought):
    assert extract(kind, f"<think>{thought}</think>Answer: B 7") == extract(kind, "Answer: B 7")


@given(
    value=st.decimals(-(10**12), 10**12, places=2),
    style=st.sampled_from(["{:f}", "{:,f}", "The answer is {:,f} after 3 days.", "2 steps give \\boxed{{{:f}}}"]),
)
def test_a_number_is_read_back_however_it_is_written(value, style):
    assert Decimal(extract("number", style.format(value))) == value


@pytest.mark.parametrize(
    "unit",
    [
        "1",
        "1,",
        "1+",
        " ",
        "answer is ",
        "\\boxed{",
        '"answer": [',
        "$",
        "\\(",
        "*",
        "```",
        "**1",
        "1 a + ",
        "#### abc",
        "1.000",
    ],
)
def test_a_megabyte_of_anything_is_read_quickly(unit):
    reply = "Answer: " + unit * (2**20 // len(unit))
    for kind in ("number", "choice", "yes_no", "exact", "literal", "math", "text", "code"):
        start = time.process_time()
        extract(kind, reply)
        assert time.process_time() - start < 5, kind  # a quadratic match would take hours


def test_canonical_keeps_what_it_cannot_read():
    assert canonical("number", "$7.0") == "7"
    assert canonical("number", "4 or 5") == "4 or 5"
    assert canonical("number", "NA") == "NA"
    assert canonical(None, " 007 ") == "007"
    assert canonical("number", "") is None


def test_similar_texts_agree_and_others_do_not():
    first = "The dog ran across the wide field to catch the red ball that the child had thrown high in the air"
    other = "Interest rates were left unchanged on Tuesday because the bank expects prices to rise more slowly"

    def distance(text):
        return (signature(first, "text") ^ signature(text, "text")).bit_count()

    assert distance(first.replace("air", "sky")) <= tolerance("text") < distance(other)
    assert tolerance("number") == 0


def test_an_unknown_kind_is_named():
    with pytest.raises(PuppeteerError, match='unknown answer kind "nmber"'):
        extract("nmber", "1")
