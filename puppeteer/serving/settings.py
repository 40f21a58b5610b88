"""The settings of the server."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from puppeteer.models.keys import Variable, is_local
from puppeteer.schema import Section


class ServeSettings(Section):
    router: Path
    """A router's folder, an export, or a run folder. With a pipeline's env, also rules, single or static."""
    env: str | None = None
    """The environment whose agents are called. Without it, the server only decides."""
    name: Annotated[str, Field(min_length=1)] = "puppeteer"
    """The model name that clients ask for."""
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
    decline: bool = False
    """For requests that do not say: lets a pool's router give no answer where it expects none to be worth its cost."""
    max_spend: PositiveFloat | None = None
    """The most that all requests together may cost until the server stops. Paid models need it."""
    ignore: tuple[str, ...] = ()
    """Request fields to drop rather than refuse, such as [temperature,top_p]."""
    record: Path | None = None
    """A folder in which to keep questions and replies. A repeated call is then answered from it."""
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
        return self
