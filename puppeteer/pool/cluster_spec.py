"""The `cluster` section of env.yaml. It says where calls run, so none of it is in a call's key."""

import re
from pathlib import PurePosixPath

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, field_validator

from puppeteer.schema import Section

GRADER_LABEL = "tasks.grader"


class Placement(Section):
    """The workers that one model has to itself."""

    replicas: PositiveInt | None = None  # by default its share of the cluster's GPUs, or else one
    gpus: NonNegativeFloat | None = None  # of each; by default one, for weights on a cluster that has GPUs
    cpus: NonNegativeFloat = 0  # set aside for each

    @field_validator("gpus", "cpus")
    @classmethod
    def _as_ray_counts(cls, amount: float | None) -> float | None:
        if amount and amount > 1 and amount % 1:
            raise ValueError("give a whole number, or a fraction of one")
        return amount


class ClusterSpec(Section):
    address: str = "auto"  # the head's HOST:PORT, or auto for the cluster that this machine is in
    workers: PositiveInt | None = None  # by default one for each CPU, as nodes join
    models: dict[str, Placement] = Field(default_factory=dict)
    on_driver: tuple[str, ...] = ()  # what is not spread, such as models.small, tools.notes or tasks.grader
    files: tuple[str, ...] = ()  # files and folders that commands or the grader read, to copy to the workers
    send_keys: bool = False  # if not, each node reads keys from its own variables
    wait: PositiveFloat = 120  # seconds without a worker, after which a run stops

    @field_validator("address")
    @classmethod
    def _of_a_head(cls, address: str) -> str:
        found = re.fullmatch(r"(?:[\w.-]+|\[[0-9a-fA-F:]+\]):(\d{4,5})", address)
        if address != "auto" and not (found and 1024 <= int(found[1]) < 2**16):
            raise ValueError("give auto, or the head's host and port as `ray start` prints them, such as head:6379")
        return address

    @field_validator("files")
    @classmethod
    def _inside(cls, files: tuple[str, ...]) -> tuple[str, ...]:
        for path in map(PurePosixPath, files):
            if path.is_absolute() or not path.parts or any(part.startswith(".") for part in path.parts):
                raise ValueError("name files or folders inside the environment's folder, and no hidden ones")
        return files
