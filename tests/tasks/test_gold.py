import pytest

from puppeteer.tasks.gold import read_gold


@pytest.mark.parametrize(
    ("gold", "read"),
    [("3万5000", "35000"), ("4分の3", "0.75"), ("十二", "12"), ("12個", "12"), ("3から4", None), ("三或四", None)],
)
def test_a_gold_number_in_japanese_or_chinese_must_be_one_number(gold, read):
    assert read_gold("number", gold) == read
