"""Where a run is reported, beside its folder."""

from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from puppeteer.schema import Section

Name = Annotated[str, Field(pattern=r"^[^/\\#?%:]{1,128}$")]


class Tracker(Section):
    kind: Literal["local", "wandb"] = "local"
    """Set by tracker=. The other settings here are for wandb."""
    project: Name = "puppeteer"
    """The W&B project."""
    entity: str | None = None
    """The W&B team; by default, that of your login."""
    group: str | None = None
    """Runs that W&B shows together. In a sweep, by default the seeds of one setting."""
    tags: tuple[Annotated[str, Field(min_length=1, max_length=64)], ...] = ()
    """Such as [pilot,small]."""
    offline: bool = False
    """Send nothing, and leave files for `wandb sync` in the run folder."""
    router: bool = True
    """Send the router as an artifact. A pipeline's holds its prompts."""
    episodes: Annotated[int, Field(ge=0, le=10_000)] = 0
    """Send this many test episodes, with the text of their questions and answers."""
    timeout: PositiveFloat = 60
    """Seconds to wait for W&B to answer, and for the uploads after training. Training itself never waits."""

    @model_validator(mode="after")
    def _in_use(self) -> Self:
        if self.kind == "local" and (changed := self.changed_fields()):
            raise ValueError(f"tracker.{changed[0]} has no effect without tracker=wandb")
        return self
