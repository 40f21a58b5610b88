"""Write the tasks of vmao-sim and maven-sim: `python -m scripts.simulated_tasks`. They are the same each time."""

import csv
from collections.abc import Callable, Iterator

from puppeteer.shipped_files import shipped
from puppeteer.simulations import maven, vmao

SIZES = {"train": 2000, "validation": 300, "test": 1000}
GOLD: dict[str, Callable[[str], str]] = {"vmao": lambda task: vmao.stated(vmao.truth(task)), "maven": maven.truth}


def rows(world: str, seed: int = 0) -> Iterator[list[str]]:
    yield ["task_id", "question", "gold", "split"]
    for number, split in enumerate(split for split, size in SIZES.items() for _ in range(size)):
        question = f"Simulated task {number:04}"
        yield [f"t{number:04}", question, GOLD[world](f"{seed} {question}"), split]


if __name__ == "__main__":
    for world in GOLD:
        with (shipped("envs") / f"{world}-sim" / "tasks.csv").open("w", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows(rows(world))
