import numpy as np
import pytest

from puppeteer.router.answers.key_words import key_signature, keys_agree

ENGLISH, JAPANESE, CHINESE = (
    "Who wrote the novel Kokoro?",
    "小説『こころ』を書いたのは誰ですか？",
    "小说《呐喊》的作者是谁？",
)


@pytest.mark.parametrize(
    ("question", "first", "second", "same"),
    [
        (ENGLISH, "The novel Kokoro was written by **Natsume Sōseki**.", "It is by Soseki.", True),
        (ENGLISH, "Kokoro was written by Natsume Soseki.", "Kokoro was written by Mori Ogai.", False),
        ("How many live there?", "About **12,400** people live there.", "12400", True),
        ("How many live there?", "About **12,400** people live there.", "About **12,500** people live there.", False),
        (JAPANESE, "『こころ』を書いたのは**夏目漱石**です。", "**漱石**が書きました。", True),
        (JAPANESE, "『こころ』を書いたのは夏目漱石です。", "夏目漱石です。", True),
        (JAPANESE, "『こころ』の作者は夏目漱石です。", "『こころ』の作者は森鴎外です。", False),
        (JAPANESE, "それは明治時代の有名な作家、夏目漱石です。", "それは明治時代の有名な作家、森鴎外です。", False),
        (CHINESE, "《呐喊》的作者是**鲁迅**。", "鲁迅。", True),
        (CHINESE, "《呐喊》的作者是鲁迅。", "《呐喊》的作者是老舍。", False),
        (CHINESE, "这本书是中国现代作家鲁迅写的。", "这本书是中国现代作家老舍写的。", False),
        ("どの大学ですか？", "東京大学です。", "京都大学です。", False),
        ("誰ですか？", "答えはニュートンです。", "答えはワシントンです。", False),
        ("題名は？", "答えはこころです。", "答えはそれからです。", False),
        (ENGLISH, "", "", False),
    ],
)
def test_short_answers_agree_by_their_new_words(question, first, second, same):
    one, other = (np.array([key_signature(text, question)], np.uint64) for text in (first, second))
    assert keys_agree(one, other)[0] == keys_agree(other, one)[0] == same
