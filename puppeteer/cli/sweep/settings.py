"""Where and how a sweep's runs are started."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, StrictBool, model_validator

from puppeteer.schema import Section

MOST_RUNS = 1000  # Slurm takes no longer job array by default

Line = Annotated[str, Field(pattern=r"^[^\n\r]*$")]  # of a batch script


class Launcher(Section):
    kind: Literal["local", "slurm"] = "local"
    """Set by launcher=. These settings are for a sweep, with -m."""
    jobs: PositiveInt = 1
    """Runs at once. Those that call models go one at a time, so that no call is paid for twice."""
    max_runs: Annotated[int, Field(ge=1, le=MOST_RUNS)] = 100
    """A sweep of more runs is refused."""
    partition: str | None = Field(default=None, pattern=r"^\S+$")
    """On Slurm: by default, the cluster's own."""
    minutes: PositiveInt = 240
    """On Slurm: the time limit of a run."""
    cpus: PositiveInt = 2
    """On Slurm: the cores for a run."""
    gpus: NonNegativeInt = 0
    """On Slurm: the GPUs for a run."""
    memory_gb: PositiveInt = 8
    """On Slurm: the memory for a run."""
    options: dict[Annotated[str, Field(pattern=r"^[a-z][a-z_-]*$")], StrictBool | Line] = Field(default={})
    """On Slurm: other options of sbatch, as in 'launcher.options={account:lab,constraint:h100}'."""
    setup: str | None = None
    """On Slurm: shell commands to run first, such as 'module load cuda'."""

    @model_validator(mode="after")
    def _in_use(self) -> Self:
        idle = [name for name in self.changed_fields() if name not in ("jobs", "max_runs")]
        if self.kind == "local" and idle:
            raise ValueError(f"launcher.{idle[0]} has no effect without launcher=slurm")
        return self
