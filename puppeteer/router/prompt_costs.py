"""What a long prompt adds to a call's cost. A router's estimates cover only questions as long as those that it saw."""

from .messages import Question

CHARACTERS_PER_TOKEN = 4
IMAGE_TOKENS = 1000  # of an image or a file, whose real count only its provider knows
SHORTEST_CACHED = 1024  # tokens; providers cache no shorter prefix
_USUAL_CALL = 1400  # prompt tokens that cost as much as a usual call: 600, and 200 written at four times the price

# Of one prompt token, and of one that is cached.
PromptPrice = tuple[float, float]


def guessed_price(mean_cost: float) -> PromptPrice:
    return mean_cost / _USUAL_CALL, mean_cost / _USUAL_CALL


def prompt_cost(question: Question, price: PromptPrice, covered: float = 0, attachments: bool = True) -> float:
    """The cost of a conversation beyond `covered` characters, and of its images and files."""
    tokens = max(len(question) - covered, 0) / CHARACTERS_PER_TOKEN + IMAGE_TOKENS * question.attachments * attachments
    prefix = question.repeated / CHARACTERS_PER_TOKEN
    cached = min(prefix, tokens) if prefix >= SHORTEST_CACHED else 0
    return (tokens - cached) * price[0] + cached * price[1]
