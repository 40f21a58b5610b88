"""The ways a call can fail. A back end classifies each failure once, and the caller alone retries.

A plain PuppeteerError from a back end is fatal: every further call would fail in the same way.
"""

from puppeteer.router.errors import PuppeteerError


class Outage(PuppeteerError):
    """A call got no reply. That is not a wrong answer: nothing is stored, and other calls may still succeed."""


class Rejected(Outage):
    """The model will not take this prompt, however often it is sent: it is too long, say."""


class Down(Outage):
    """Call after call has used up its attempts on this model, with no reply in between. A long run should stop."""


class Unsupported(PuppeteerError):
    """The model will not take a setting or a schema of the request."""


class SpendLimit(PuppeteerError):
    """A call was not made, because it could have taken the run past `max_spend`."""


class OverBudget(PuppeteerError):
    """A call was not made, because it could have taken one question past its budget."""


class Transient(Exception):
    """One attempt failed, and the next may not."""

    def __init__(self, cause: str, *, wait: float | None = None, maybe_billed: bool = False) -> None:
        super().__init__(cause)
        self.wait = wait  # seconds that the server asked for
        self.maybe_billed = maybe_billed  # the server may have done the work, although no reply came


class Lost(Transient):
    """The cluster's worker that had the call died. That says nothing of the model, so it uses up no attempt."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause, maybe_billed=True)
