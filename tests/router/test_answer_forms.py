"""Answers in other languages and in the less usual forms. The replies are model-written and model-labelled."""

import re
from importlib.resources import files

import pytest

from puppeteer.router.answers.extraction import EXTRACTORS, canonical, extract, signature, tolerance
from puppeteer.router.answers.passages import visible, without_thoughts
from puppeteer.router.answers.vocabulary import LANGUAGES, TAGS

READINGS = {
    "number": {
        "気温は-3度です。": "-3",
        "答えはマイナス5度です": "-5",
        "答案是负3": "-3",
        "最低气温为零下8度": "-8",
        "答案为-0.5米": "-0.5",
        "余额是¥-20": "-20",
        "1億2000万円": "120000000",
        "答え：3.5万人": "35000",
        "合計は1万2千円です。": "12000",
        "答案是5千万": "50000000",
        "答案：2万3千500": "23500",
        "一共花了3万5000元。": "35000",
        "3만 5000원": "35000",
        "答え：1,200万円": "12000000",
        "答え：3万5,000円": "35000",
        "答案是5千克": "5",
        "答案：3千米": "3",
        "答案是3分之2": "0.666667",
        "残りは4分の1です。": "0.25",
        "答え：1と2分の1": "1.5",
        "100分の3": "0.03",
        "答案是十二。": "12",
        "答案：三万五千": "35000",
        "答え：二十一個": "21",
        "答案是四分之三": "0.75",
        "答案是百分之二十": "20",
        "答案是三点五": "3.5",
        "答案：一百零五": "105",
        "二〇二四": "2024",
        "答案是一。": "1",
        "我不知道，一点也不。": None,
        "<answer>１，２００円</answer>": "1200",
        "答え：１２．５％": "12.5",
        "5×4=20，100-20=80": "80",
        "答案是3，4是错的": "3",
        "答案是18或19": "18 or 19",
        "答えは18個か19個です": "18 or 19",
        "答え：3〜4": "3 or 4",
        "答案是2小时或120分钟": "2",
        "答えは5ではなく6です。": "6",
        "答：3天后她有42个。": "42",
        "答：5个书架一共有80本书。": "80",
        "答え：3人で合計1200円です。": "1200",
        "解答：\n先算3箱，每箱4个。\n所以有12个。": "12",
        "答えは45円で、5円安いです。": "45",
        '{"答案": "15", "步骤": 3}': "15",
        "答案是8。\n\n问题：小明有2个，又买了3个。\n答案是5。": "8",
        "#### 第1步\n得到 9": "9",
        "Answer: twelve": "12",
        "The answer is twenty-one.": "21",
        "Answer: two hundred and five": "205",
        "Answer: one": "1",
        "Answer: He is left with $125 - $100 = $25.": "25",
        "Answer: 42 books ÷ 2 books per shelf = 21 shelves.": "21",
        "Answer: 42 because 42 / 6 = 7": "42",
        "Answer: x = 5 and y = 3": "5",
        "Answer: After losing 20 kilograms, she weighs 51.": "51",
        "Answer: half a million": "500000",
        "Answer: two and a half": "2.5",
        "Answer: three-fourths": "0.75",
        "The answer is seven, since 3 + 4 make it.": "7",
        "The answer is that 3 boxes hold 36 eggs.": "36",
        "Answer: it could be 3 or maybe 4": "3 or 4",
        "She has twelve apples.": "12",
        "Answer: minus three": "-3",
        "Answer: three million": "3000000",
        "Answer: a hundred": "100",
        "Answer: two point five": "2.5",
        "No one can tell.": None,
        "I cannot tell the two apart.": None,
        "The answer is one of these: 7": "7",
        "It comes to $3.2M.": "3200000",
        "Answer: 40 thousand": "40000",
        "Answer: $1.5bn": "1500000000",
        "Answer: 300K": "300",
        "Answer: $5K": "5000",
        "Answer: 5 km": "5",
        "Answer: 5m": "5",
        "\\boxed{2.5 \\text{ million}}": "2500000",
        "It has **2.5** million people.": "2500000",
        "About 2.5 million live there.": "2500000",
        "Answer: 5 hundred-dollar bills": "5",
        "Answer: 2 million 500 thousand": "2500000",
        "Answer: -1.5 million": "-1500000",
        "Answer: 9.1×10⁻³¹": "0." + "0" * 30 + "91",
        "It covers 5 m².": "5",
        "She needs 2½ cups.": "2.5",
        "It is 1 250 000 in all": "1250000",
        "That is -1 1/2.": "-1.5",
        "Es kostet 1.250,50 Euro.": "1250.5",
        "So it is 3 \\times 10^{8} m/s": "300000000",
        "She needs 2 and 1/2 cups.": "2.5",
        "Answer: She has 42 apples after 3 days.": "42",
        "Answer: Tom pays $30 for 4 books.": "30",
        "Answer: The sum of 3 and 4 is 7.": "7",
        "Answer: He makes a profit of $60 selling 10 jars.": "60",
        "Answer: 42 when x is 3": "42",
        "Answer: In 2020 there were 15 schools.": "15",
        "Answer: On the 3rd day he ran 8 miles.": "8",
        "Answer: 5 shelves hold **80** books.": "80",
        "Answer: **42** apples in **6** boxes": "42",
        "Answer: 42 (that is **6** boxes)": "42",
        "Answer: For **4** parcels it is **56 kg**.": "56",
        "Answer: with 3 friends, each gets 14": "14",
        "Answer: if she buys 3, she pays 12": "12",
        "Answer: 3 days later she has 42": "42",
        "Answer: 4 parcels weigh a total of 56 kg": "56",
        "18\n\nQuestion: What is 2 + 3?\nAnswer: 5": "18",
        "Question: How many in a box?\nAnswer: 6\nQuestion: And in 7?\nAnswer: 42": "42",
        "We have 3 boxes.\nQuestion: how many in all?\nAnswer: 12": "12",
        "\\boxed{4}\n\nProblem: Add 1 and 2.\nSolution: \\boxed{3}": "4",
        "The answer is 8.\n\n**Question:** And 2 + 3?\nThe answer is 5.": "8",
        "The answer is 8.\n\nQuestion 2: And 2 + 3?\nThe answer is 5.": "8",
        "She has 12 left.\n\nQ: Mia has 2 hats and buys 3. How many?\nA: The answer is 5.": "12",
        "12<|im_end|>\n<|im_start|>user\nAnd 5?": "12",
        "<reasoning>The answer is 3? No.</reasoning>4": "4",
        "<reasoning>The answer is 3.</reasoning>": "3",
        "◁think▷8?◁/think▷9": "9",
        "<|channel|>analysis<|message|>It is 8": None,
        "7<|reserved_200016|>": "7",
        "La réponse est 12, en 3 étapes.": "12",
        "Die Antwort lautet 12 nach 3 Tagen.": "12",
    },
    "choice": {
        "【解析】A项错误。<eoe>\n【答案】 C <eoa>": "C",
        "【答案】: A <eoa>": "A",
        "【答案】 BD <eoa>": "B,D",
        "答案：A、C": "A,C",
        "答案是B，A、C、D错误。": "B",
        "故选B。": "B",
        "故选：D．": "D",
        "应该选择C项": "C",
        "答案为（B）": "B",
        "答案是选项C": "C",
        "**答案**：B": "B",
        "答案选A": "A",
        "不选A，选B。": "B",
        "A错误，B正确，C错误。": "B",
        "正确答案是 **B. 铜**": "B",
        "答案是B或C": "B or C",
        "B。因为铜导电。": "B",
        "B选项": "B",
        "答案不是A": None,
        "因此，最合适的是C。": "C",
        "正解は「B」です。": "B",
        "答えはAではなくBです。": "B",
        "Bが正解です。": "B",
        "Bです。": "B",
        "回答：D": "D",
        "正しいのはCです。": "C",
        "よって、Ｃ。": "C",
        "答えはAとCです": "A,C",
        "答えはAかCです": "A or C",
        "したがって、最も大きいのは(B)の木星です。": "B",
        "정답은 B입니다.": "B",
        "La respuesta correcta es la B.": "B",
        "Réponse : C": "C",
        "Правильный ответ — B": "B",
        "Die richtige Antwort ist C.": "C",
        "Risposta: A": "A",
        "Jawaban: D": "D",
        "A,C": "A,C",
        "C, A": "A,C",
        "AC": "A,C",
        "A and C": "A,C",
        '{"answer": ["A", "C"]}': "A,C",
        "The answers are A and C.": "A,C",
        "The answer is A, B or C": "A or B",
        "The answer is BAD": None,
        "Answer: A C": "A,C",
        "a,c": "A,C",
        "So the area is 12, which matches option C.": "C",
        "Thus the planet is **B) Venus**.": "B",
        "So it is not (B).": None,
        "So (B) is wrong.": None,
        "Thus, Bob finished (E) last.": "E",
        "Since ice is not dense, the result is (B) floats.": "B",
        "Option (A) is too big.\n\nThat leaves (C).": "C",
        "The options are:\n(A) one\n(B) two": None,
        "It is either (A) or (B).": None,
        "So we need P(A)": None,
        "Hence the result is (D). Hope this helps!": "D",
        "Therefore, (B) Venus is the second planet.": "B",
        "So the animal is (C) whale, not (A) shark.": "C",
        "Mercury is first.\n\n(B) Venus": "B",
        "So the word is (B) not guilty.": "B",
        "\\boxed{\\text{Answer: B}}": "B",
        "$\\text{The answer is } \\mathbf{C}$": "C",
        "B</s>": "B",
        "C<end_of_turn>": "C",
        "D<｜end▁of▁sentence｜>": "D",
    },
    "yes_no": {
        "はい、そうです。": "yes",
        "答えは「いいえ」です。": "no",
        "答案：否": "no",
        "答案是肯定的。": "yes",
        "不是，鲸鱼是哺乳动物。": "no",
        "对。": "yes",
        "不对": "no",
        "はい\u3000飛べます": "yes",
        "So it is **True**.\n\nLet me know if you need more.": "yes",
        "是否如此，我不知道。": None,
        "不知道": None,
        "对于这个问题，我不确定。": None,
        "所以这个说法是错误的。": "no",
        "したがって、この文は正しいです。": "yes",
        "はいかいいえ": "yes or no",
        "Nein, das stimmt nicht.": "no",
        "Ответ: да": "yes",
        "Ja Morant plays there.": None,
        "答案是是": "yes",
        "答案是否": "no",
        "So the expression evaluates to **False**.": "no",
        "True and False gives False.\nSo the result is False.": "no",
        "not True is False, so the result is True.": "yes",
        "I don't know whether it is true.": None,
        "Therefore, the statement is false because ice floats.": "no",
        "Yes. The opposite claim is false.": "yes",
        "So `not not True` is `True`.": "yes",
        "The value is \\(\\text{True}\\).": "yes",
        "So the claim is not true.": None,
        "Thus not (True and False) = True": "yes",
        "Therefore, the final result is:\n\n**False**": "no",
    },
    "exact": {
        "答えは「琵琶湖」です。": "琵琶湖",
        "答えは琵琶湖です。滋賀県にあります。": "琵琶湖",
        "答案是《红楼梦》。": "红楼梦",
        "夏目 漱石": "夏目漱石",
        "答え：『こころ』": "こころ",
        "答：上海": "上海",
        "<answer>（東京）</answer>": "東京",
        "答えは富士山だ。": "富士山",
        "ＡＢＣ": "abc",
        "18.0": "18",
        "3.10": "3.10",
        "Answer: Oslo</s>": "oslo",
        "<|im_start|>assistant\nOslo<|im_end|>": "oslo",
        "\\[ \\text{Answer: Oslo} \\]": "oslo",
        "Ответ: Москва": "москва",
        "정답은 서울입니다.": "서울",
        "### 答案\n上海": "上海",
        "**最终答案：** 上海": "上海",
    },
    "math": {
        "答えは7です。": "7",
        "答案是 $\\frac{1}{2}$。": "\\frac{1}{2}",
        "答え：x=3です": "x=3",
        "答え：2√3です。": "2\\sqrt{3}",
        "一共有12个。": "12",
        "答案：（1，2）": "(1,2)",
        "Answer: -2 1/2": "-\\frac{5}{2}",
        "Answer: 2½": "\\frac{5}{2}",
        "Answer: 2 1/2 cups": "2.5",
        "\\boxed{18.0}": "18",
        "\\boxed{0.50}": "0.5",
        "9.1×10⁻³¹": "9.1\\times10^{-31}",
        "$$\\text{Answer: } 27$$": "27",
        "$\\text{Answer: } 27$": "27",
        "\\[\\text{Final Answer:} \\quad x^2\\]": "x^2",
        "\\text{Answer}: 5": "5",
        "\\boxed{\\text{Answer: } 27}": "27",
        "\\[ \\text{答案：} 27 \\]": "27",
        "Answer: 2.5 million": "2500000",
    },
    "text": {
        "A poem.<|im_end|>\n": "A poem.",
        "Strike it with </s> in HTML.": "Strike it with </s> in HTML.",
    },
    "code": {
        "def f():\n    return 1\n```\nThis returns one.": "def f():\n    return 1",
        "    return 1\n```": "    return 1",
        "~~~python\ndef f():\n    return 1\n~~~": "def f():\n    return 1",
        "```python\ndef f():\n    return 1": "def f():\n    return 1",
        '```python\ndef f(s):\n    return s.strip("```")\n```': 'def f(s):\n    return s.strip("```")',
        "- ```python\n  def f():\n      return 1\n  ```": "def f():\n    return 1",
        "```python\nimport math\nimport os\nN = 2\n```\n```python\ndef f():\n    return math.pi * N\n```": (
            "import math\n\nN = 2\n\ndef f():\n    return math.pi * N"
        ),
        "```python\ndef f():\n    return 0\nx = f()\n```\nBetter:\n```python\ndef f():\n    x = 1\n    return x\n```": (
            "def f():\n    x = 1\n    return x"
        ),
        "```bash\npip install x\n```\n```python\ndef f():\n    return 1\n```": "def f():\n    return 1",
        "<answer>\n```python\ndef f():\n    return 1\n```\n</answer>": "def f():\n    return 1",
        "<answer> def f():\n    return 1</answer>": "def f():\n    return 1",
        "A helper:\n```python\ndef g():\n    return 1\n```\n```python\ndef f():\n    return g()\n```": (
            "def g():\n    return 1\n\ndef f():\n    return g()"
        ),
    },
}


@pytest.mark.parametrize(
    ("kind", "reply", "answer"), [(kind, *pair) for kind, pairs in READINGS.items() for pair in pairs.items()]
)
def test_reading(kind, reply, answer):
    assert extract(kind, reply) == answer


@pytest.mark.parametrize("language", LANGUAGES)
def test_every_listed_marker_and_verdict_is_read(language):
    words = LANGUAGES[language]
    for noun in (*words["answer"], *words.get("solution", ())):
        assert extract("number", f"{noun.capitalize()}: 7\n3 + 4") == "7", noun
    for verb in words.get("is", ()):
        assert extract("choice", f"{words['answer'][0]} {verb} B") == "B", verb
    for verdict in ("yes", "no"):
        assert {extract("yes_no", word) for word in words.get(verdict, ())} <= {verdict}


def test_every_list_is_explained_at_the_top_of_its_file():
    text = files("puppeteer.router.answers").joinpath("languages.toml").read_text("utf-8")
    explained = ", ".join(re.findall(r"(?m)^# ([a-z_, ]+?)  +[A-Z]", text)).split(", ")
    assert {key for words in LANGUAGES.values() for key in words} == set(explained)


@pytest.mark.parametrize(("opening", "closing"), TAGS["thoughts"])
def test_thoughts_are_never_read(opening, closing):
    assert without_thoughts(f"{opening}Answer: 8{closing}9") == without_thoughts(f"Answer: 8{closing}9") == "9"
    assert {extract(kind, f"{opening}Answer: 8") for kind in EXTRACTORS} == {None}


def test_tools_are_sent_a_reply_as_it_was_written():
    assert visible("print('価格：３円')") == "print('価格：３円')"


@pytest.mark.parametrize("kind", [None, *(kind for kind in EXTRACTORS if kind not in ("code", "tool_calls"))])
def test_pandas_spelling_of_a_whole_number_is_the_same_answer(kind):
    assert [canonical(kind, answer) for answer in ("18.0", "-3.00", "0.0")] == ["18", "-3", "0"]


@pytest.mark.parametrize("kind", [None, "number", "math"])
def test_equal_values_have_one_spelling_and_one_signature(kind):
    for answer, others in {
        "1250": ("1,250", "1.25e3", "+1250"),
        "0.5": (".5", "0.50", "5e-01"),
        "0": ("-0.0",),
    }.items():
        assert {canonical(kind, other) for other in others} == {answer}
        assert {signature(other, kind) for other in others} == {signature(answer, kind)}


def test_without_an_extractor_no_digit_is_lost():
    answers = ["007", "3.14159265", "12345678901234567890", "1,25", "1/2", "1.2.0"]
    assert [canonical(None, answer) for answer in answers] == answers
    assert canonical(None, str(0.1 + 0.2)) == "0.3"


def agree(kind, *replies):
    first, second = (signature(extract(kind, reply), kind) for reply in replies)
    return (first ^ second).bit_count() <= tolerance(kind)


def test_unspaced_phrases_agree_by_their_words_and_not_by_shared_characters():
    assert agree("phrase", "答えは「夏目 漱石」です。", "夏目漱石")
    assert agree("phrase", "２００８年", "2008 年")
    others = [
        ("北京大学", "南京大学"),
        ("東京都", "京都"),
        ("上海", "海上"),
        ("1945年", "1946年"),
        ("東京駅", "京都駅"),
    ]
    assert not any(agree("phrase", *pair) for pair in others)


def test_similar_japanese_texts_agree_and_others_do_not():
    first = "犬は広い野原を走り抜けて、子どもが空高く投げた赤いボールを追いかけました。"
    assert agree("text", first, first.replace("赤い", "青い"))
    assert not agree("text", first, "銀行は物価の上昇が緩やかになると見て、火曜日に金利を据え置きました。")
