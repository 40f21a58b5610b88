"""Reporting replies that come as data, from another process or from a graph's state."""

from collections.abc import Iterable, Mapping
from typing import Any

from .episode import Episode
from .errors import PuppeteerError

_DETAILS = ("cost", "answer", "tool_calls", "seconds", "output_tokens", "verdict")


def report_all(episode: Episode, reports: Iterable[Mapping[str, Any]]) -> None:
    """Each report has `reply` (None for a failure), and may have the other arguments of `observe`.

    It names its `call`, by its place in `next_calls` as they are now; or else its `agent`, whose next call it answers.
    """
    calls, reported = dict(enumerate(episode.next_calls())), set()
    for report in reports:
        call = report.get("agent")
        if (place := report.get("call")) is not None:
            if place not in calls or place in reported or call not in (None, calls[place].agent):
                raise PuppeteerError(
                    f"the episode does not wait for that reply to call {place}; its calls are "
                    + (", ".join(f"{index} ({asked.agent})" for index, asked in calls.items()) or "over")
                )
            reported.add(place)
            if (call := calls[place]) not in episode.next_calls():
                continue  # an earlier report has made this call needless
        if call is None:
            raise PuppeteerError("each reply needs its `agent`, or the number of its `call`")
        if report["reply"] is None and not report.get("tool_calls"):
            episode.fail(call)
        else:
            episode.observe(call, report["reply"], **{name: report.get(name) for name in _DETAILS})
