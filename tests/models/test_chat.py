import json
import time
from contextlib import suppress
from email.utils import formatdate

import pytest
from hypothesis import given
from hypothesis import strategies as st

from puppeteer.models.chat import read_response
from puppeteer.models.failures import Transient
from puppeteer.models.spec import OpenAIModel, Price
from puppeteer.router.errors import PuppeteerError
from tests.live_envs import request, served

ANYTHING = st.none() | st.integers() | st.floats() | st.text(max_size=5) | st.just([{"type": "text"}]) | st.just({})


def fields(*names, **given):
    return st.fixed_dictionaries({}, optional=dict.fromkeys(names, ANYTHING) | given)


@given(
    message=fields("content", "reasoning", "refusal"),
    usage=fields("prompt_tokens", "completion_tokens", "total_tokens", prompt_tokens_details=fields("cached_tokens")),
    reason=ANYTHING,
)
def test_any_body_is_a_failure_or_a_reply_that_is_not_free(message, usage, reason):
    body = json.dumps({"choices": [{"message": message, "finish_reason": reason}], "usage": usage}).encode()
    with suppress(Transient, PuppeteerError):
        reply = read_response(request(), 200, {}, body, "m", None)
        assert isinstance(reply.text, str)
        assert 0 <= reply.cached_tokens <= reply.prompt_tokens
        assert reply.prompt_tokens > 0
        assert reply.completion_tokens > 0 or (reply.finish, reply.text) == ("error", "")


def test_retry_after_is_read_as_seconds_or_as_a_date():
    def wait(value):
        with pytest.raises(Transient) as raised:
            read_response(request(), 429, {"retry-after": value}, b"", "m", None)
        return raised.value.wait

    assert [wait(value) for value in ("7", "soon", "1.2.3", formatdate(0, usegmt=True))] == [7, None, None, 0]
    assert 3000 < wait(formatdate(time.time() + 3600, usegmt=True)) <= 3600


def test_the_ceiling_covers_a_token_for_every_byte_and_a_full_reply():
    price = Price(input=1, cached=5, output=2)
    assert price.most(request("語" * 500, max_tokens=70)) >= price.of_tokens(1500, 70, 1500)
    price = Price(input=1, cache_write=5)
    assert price.most(request("語" * 500)) >= price.of_tokens(1500, 0, written=1500)


@pytest.mark.parametrize(
    ("url", "settings", "paid"),
    [
        ("http://localhost/v1", {"price": {"parameters": 7}, "api_key_env": "KEY"}, False),
        ("http://localhost/v1", {"price": {"output": 1}}, True),
        ("https://api.example.com/v1", {"api_key_env": "KEY"}, True),
    ],
)
def test_a_model_is_paid_if_it_has_a_price_in_money_or_a_key_for_another_machine(url, settings, paid):
    assert OpenAIModel(**served(url, **settings)).paid == paid
