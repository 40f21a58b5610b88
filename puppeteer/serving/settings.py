"""The settings of the server."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from puppeteer.models.keys import Variable, is_local
from puppeteer.schema import Section


class ServeSettings(Section):
    router: Path
    """A router's folder, an export, or a run folder. With a pipeline's env, also rules, single or static."""
    env: str | None = None
    """The environment whose agents are called. Without it, the server only decides."""
    name: Annotated[
        tuple[Annotated[str, Field(min_length=1)], ...],
        BeforeValidator(lambda given: given if isinstance(given, list | tuple) else [given]),
    ] = ()
    """The model name that clients must ask for, or several, such as [gpt-4o,mine]. By default, any name is answered."""
    host: str = "127.0.0.1"
    """Any address but this machine's own needs api_key_env."""
    port: Annotated[int, Field(ge=0, le=65535)] = 8400
    """With 0, a free one is chosen and printed."""
    api_key_env: Variable | None = None
    """The environment variable that holds the key which clients must send."""
    cost_weight: NonNegativeFloat | None = None
    """For requests that give none. By default it is the weight that the router's report recommends."""
    budget: NonNegativeFloat | None = None
    """The most that one request may cost, in the prices' unit. A request can lower it, but not raise it."""
    deadline: PositiveFloat | None = None
    """For requests that give none: the seconds within which a call must be expected to end, or it is not made."""
    one_call: bool = False
    """For requests that do not say: a pool makes only the call of the best value, so its tokens can be streamed."""
    decline: bool = False
    """For requests that do not say: lets a pool's router give no answer where it expects none to be worth its cost."""
    max_spend: PositiveFloat | None = None
    """The most that all requests together may cost until the server stops. Paid models need it."""
    ignore: tuple[str, ...] = ()
    """Request fields to drop rather than refuse, such as [temperature,top_p]."""
    record: Path | None = None
    """A folder in which to keep questions and replies. A repeated call is then answered from it."""
    explore: Annotated[float, Field(ge=0, le=1)] = 0
    """The share of requests that go to every agent too, after the reply, for a fair sample. It needs record."""
    explore_spend: PositiveFloat | None = None
    """The most that exploring may cost until the server stops. It is a part of max_spend. Paid models need it."""
    concurrency: PositiveInt = 256
    """Requests that are answered at once."""
    queue: NonNegativeInt = 512
    """Further requests that may wait; the next gets 429."""
    max_bytes: PositiveInt = 2**20
    """The largest request body."""
    timeout: PositiveFloat = 600
    """Seconds for a request, its wait included."""
    drain: NonNegativeInt = 30
    """Seconds that requests get to finish after SIGTERM or Ctrl-C."""

    @property
    def names(self) -> tuple[str, ...]:
        """Those that the server lists."""
        return self.name or ("puppeteer",)

    @property
    def authority(self) -> str:
        """The host as it is written in an address."""
        return f"[{self.host}]" if ":" in self.host else self.host

    @model_validator(mode="after")
    def _guarded(self) -> Self:
        if not self.api_key_env and not is_local(f"//{self.authority}"):
            raise ValueError(
                f"host={self.host} would let others spend your money; put a key in an environment variable "
                "and name it in api_key_env"
            )
        if kept := {"messages", "tools", "tool_choice", "response_format"}.intersection(self.ignore):
            raise ValueError(f"{min(kept)} goes to the agents, as it decides the kind of reply; take it out of ignore")
        if self.explore and not (self.env and self.record):
            raise ValueError("explore needs env= for the agents, and record=FOLDER to keep what it finds")
        return self
