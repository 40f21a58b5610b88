"""How the report writes numbers and the names of policies."""

from collections.abc import Iterable
from itertools import groupby

import numpy as np

from puppeteer.evaluation.trial import LEARNED, RULES, UNCUT, UNTRAINED

SINGLE = "single:"
PER = 1000  # spends are for this many tasks, as one task's is often a fraction of a cent
FREE = 1e5  # a saving this large stands for a policy that pays nothing


def amount(value: float) -> str:
    """To three digits, or whole, with no exponent."""
    if value >= 100:
        return f"{value:,.0f}"
    return np.format_float_positional(float(value), 3, fractional=False, trim="-")


def spend(cost: float) -> str:
    return amount(PER * cost)


def percent(share: float, digits: int = 1) -> str:
    return f"{share:.{digits}%}"


def signed(value: float) -> str:
    return f"{value:+z.2f}".replace("-", "−")


def points(difference: float) -> str:
    """A difference in quality."""
    return f"{100 * difference:+z.1f}".replace("-", "−")


def seconds(latency: float) -> str:
    return f"{latency:,.{2 if latency < 1 else 1 if latency < 100 else 0}f}\u00a0s"


def times(saving: float) -> str:
    """A saving of 0 stands for a policy that never reaches the quality."""
    return "free" if saving >= FREE else f"{saving:,.1f}×" if saving >= 0.05 else "none"


def runs(calls: Iterable[str]) -> list[tuple[str, int]]:
    """Each agent of a route, with the number of its calls in a row."""
    return [(agent, len([*repeats])) for agent, repeats in groupby(calls)]


def policy_name(name: str) -> str:
    if name.startswith(SINGLE):
        return f"{name.removeprefix(SINGLE)} alone"
    return {
        LEARNED: "the router",
        UNCUT: "the router, no cut-offs",
        UNTRAINED: "the untrained network",
        RULES: "the rules",
    }.get(name, name)
