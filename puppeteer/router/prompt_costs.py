"""What a long prompt adds to a call's cost. A router's estimates cover only questions as long as those that it saw."""

from collections.abc import Mapping

from .messages import Question

CHARACTERS_PER_TOKEN = 4
IMAGE_TOKENS = 1000  # of an image or a file, whose real count only its provider knows
SHORTEST_CACHED = 1024  # tokens; providers cache no shorter prefix
_USUAL_CALL = 1400  # prompt tokens that cost as much as a usual call: 600, and 200 written at four times the price


def prompt_cost(question: Question, covered: int, price: Mapping[str, float] | None, mean_cost: float) -> float:
    """The cost of the prompt beyond `covered` characters, in the prices' unit.

    `price` has the fields of a model's price in env.yaml. Without it, one is guessed from the agent's `mean_cost`.
    """
    tokens = max(len(question) - covered, 0) / CHARACTERS_PER_TOKEN + IMAGE_TOKENS * question.attachments
    if price is None:
        return tokens * mean_cost / _USUAL_CALL
    prefix, full = question.repeated / CHARACTERS_PER_TOKEN, price.get("input", 0)
    cached = min(prefix, tokens) if prefix >= SHORTEST_CACHED else 0
    return ((tokens - cached) * full + cached * price.get("cached", full) + tokens * price.get("parameters", 0)) / 1e6
