"""The recipes on a few model-written tasks, in the layouts of the benchmarks' own files."""

import json
import tarfile

import polars as pl
import yaml

from puppeteer.cli.main import main

POOLS = ("gsm-hard", "mmlu-pro", "srdd", "commongen-hard")
PUBLISHED = {
    "gsm-hard": "gsm-hard/test.parquet",
    "mmlu-pro": "mmlu-pro/validation.parquet",
    "srdd": "srdd/SRDD.csv",
    "commongen-hard": "commongen-hard/commongen_hard.jsonl",
    "vmao-musique": "musique/musique_train.json",
    "maven-strategyqa": "strategyqa/dev.json",
}
_ROWS = {
    "gsm-hard": lambda n: {"input": f"What is {n} + {n}?", "target": 2.0 * n},
    "mmlu-pro": lambda n: {"question": f"What is {n} + {n}?", "options": [str(2 * n), "none"], "answer": "A"},
    "srdd": lambda n: {"Name": f"Tool {n}", "Description": f"A tool that counts to {n}."},
    "commongen-hard": lambda n: {"concepts": ["dog", "ball", "park", f"gate{n}"]},
    "vmao-musique": lambda n: {
        "question": f"Who built tower {n}?",
        "answer": "Ada",
        "paragraphs": [{"title": f"../Tower {n}", "paragraph_text": f"Ada built tower {n}."}],
    },
    "maven-strategyqa": lambda n: {"question": f"Is {n} even?", "answer": n % 2 == 0},
}


def task_file(folder, recipe, count=40):
    file = folder / PUBLISHED[recipe].partition("/")[2]
    rows = [_ROWS[recipe](n) for n in range(count)]
    if file.suffix == ".json":
        file.write_text(json.dumps(rows))
    else:
        getattr(pl.DataFrame(rows), f"write_{file.suffix[1:].replace('jsonl', 'ndjson')}")(file)
    return file


def published_file(shared, recipe, folder):
    with tarfile.open(shared / "data" / "tasks.tar.xz") as archive:
        member = next(one for one in archive if one.name.endswith(PUBLISHED[recipe]))
        (file := folder / PUBLISHED[recipe].partition("/")[2]).write_bytes(archive.extractfile(member).read())
    return file


def write(folder, recipe, tasks, url="http://127.0.0.1:9/v1", *settings):
    given = [f"out={folder}", f"recipe={recipe}", f"tasks={tasks}", f"base_url={url}", f"large_base_url={url}"]
    assert main(["init", *given, *settings]) == 0
    return folder


def edit(folder, change):
    spec = yaml.safe_load((folder / "env.yaml").read_text())
    change(spec)
    (folder / "env.yaml").write_text(yaml.safe_dump(spec, sort_keys=False))
