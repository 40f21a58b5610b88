import polars as pl
import pytest

from puppeteer.tasks.groups import task_groups


def groups(questions, values=None):
    return task_groups(pl.Series(questions), values and pl.Series(values, dtype=pl.String)).to_list()


@pytest.mark.parametrize(
    "copies",
    [
        ["What is 2 + 3?", "what is 2+3", "WHAT IS 2 + 3!", "Please, what is 2 + 3?", "So what exactly is 2 + 3 ?"],
        ["What's a well-known “fact”?", "Whats a well known fact.", "What’s a well-known fact, please?"],
        ["Is it up-to-date?", "Is it up to date?"],
        ["Où est la clé ?", "ou\u0300 est la cle\u0301", "Où est donc la clé, s’il vous plaît ?"],
        ["りんごは３個ですか。", "りんごは3個ですか?", "えーと、りんごは3個ですか。教えてください。"],
        ["1加1是多少？", "请问1加1是多少呢", "1 加 1 是多少?"],
        ["Сколько будет 7 × 8?", "Скажи, пожалуйста, сколько будет 7×8"],
        [
            "Paljonko on 7 + 8?",
            "Anteeksi, paljonko on 7 + 8?",
            "Paljonko on 7 + 8? Kiitos paljon!",
        ],  # not listed
    ],
)
def test_copies_share_a_group(copies):
    assert groups(["Another question?", *copies]) == [0] + [1] * len(copies)


def test_a_number_sign_or_operator_makes_another_question():
    sums = "23|2 3|2.3|2,3|2:3|.23|-23|2³|2+3|2-3|2*3|2**3|2/3|2×3|2<3|2>3|2=3|2!=3|23%|23!|$23|(2+3)*4|2+3*4|x-y|xy"
    questions = [f"What is {text}?" for text in sums.split("|")] + ["三加一", "四加一", "?", "!", "Hello", "Thanks"]
    questions += ["What is x?", "What is -x?"]
    questions += ["In France, what is the capital?", "In Spain, what is the capital?"]
    assert groups(questions) == list(range(len(questions)))


def test_group_values_and_copies_link_up():
    questions = ["Who?", "Why?", "When?", "why", "Where?", "How?"]
    assert groups(questions, [None, "a", "b", "b", None, "a"]) == [0, 1, 1, 1, 4, 1]
