"""Reruns docs/benchmarks.md, and prints its tables.

    python -m scripts.benchmark [STUDY ...] [--from DIR] [--work DIR] [--checkpoints DIR]

A study that has finished is kept in the work folder, so an interrupted run goes on. Delete that folder to start anew.
"""

import argparse
import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from puppeteer.router import Router
from puppeteer.router.files import write_text
from scripts import benchmark_speed
from scripts.studies import conditions, interfaces, modern, published, quality, scale
from scripts.studies.bench import POOLS, Bench, Row


def speed(bench: Bench) -> Iterator[Row]:
    for name, finalists in benchmark_speed.STOCK.items():
        yield {"pool": name} | benchmark_speed.measure(bench.replay(name), finalists)


STUDIES: dict[str, Callable[[Bench], Iterable[Row]]] = {
    study.__name__: study
    for study in (
        quality.quality,
        modern.modern,
        modern.loops,
        quality.subsets,
        quality.little_data,
        quality.recipes,
        published.routellm,
        conditions.conditions,
        conditions.targets,
        conditions.added_agent,
        scale.timing,
        scale.scale,
        interfaces.interfaces,
        speed,
    )
}


def markdown(rows: list[Row]) -> str:
    lines = [rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("studies", nargs="*", help=f"some of {', '.join(STUDIES)}; all by default")
    parser.add_argument("--from", dest="sources", type=Path, help="the sources' files; downloaded by default")
    parser.add_argument("--work", type=Path, default=Path("runs/benchmark"))
    parser.add_argument("--checkpoints", type=Path, help="also save the routers of seed 0 here")
    arguments = parser.parse_args()
    if unknown := set(arguments.studies) - set(STUDIES):
        parser.error(f"there is no study {unknown.pop()}; choose from {', '.join(STUDIES)}")
    bench = Bench(arguments.work, arguments.sources)
    for name in arguments.studies or STUDIES:
        kept = bench.work / f"{name}.json"
        if not kept.exists():
            write_text(kept, json.dumps(list(STUDIES[name](bench)), indent=1))
        print(f"## {name}\n\n{markdown(json.loads(kept.read_text()))}\n", flush=True)
    for name in ("demo", *POOLS) if arguments.checkpoints else ():
        Router.load(bench.run(name)).save(arguments.checkpoints / name)


if __name__ == "__main__":
    main()
