"""Write the environments in which SmolLM2 plays VMAO on MuSiQue, and MAVEN on StrategyQA.

    python -m scripts.small_pipelines TASK_FILES OUT

TASK_FILES holds musique/ and strategyqa/. The 360M model is expected on port 8360 and the 135M one on 8135.
"""

import json
import re
import shutil
import sys
from pathlib import Path
from typing import Any

import yaml

SIZES = {"tiny": 135, "small": 360}

# With no example, the 360M model has nearly every sub-question depend on itself.
PLAN = """Split the question into two simple sub-questions. Reply with JSON on one line.
Example: Where was the author of Emma born?
{"sub_questions": [{"id": "1", "question": "Who wrote Emma?", "agent_type": "gathering", "dependencies": [], \
"priority": 5, "context_from_deps": false, "verification_criteria": "a name"}, {"id": "2", "question": \
"Where was that author born?", "agent_type": "gathering", "dependencies": ["1"], "priority": 5, \
"context_from_deps": true, "verification_criteria": "a place"}]}"""


def environment(tasks: dict[str, Any], workflow: dict[str, Any], max_tokens: int, temperature: float) -> dict[str, Any]:
    models = {
        name: {
            "kind": "openai",
            "base_url": f"http://127.0.0.1:{8000 + size}/v1",
            "name": f"SmolLM2-{size}M-Instruct-q8_0",
            "price": {"parameters": size / 1000},
        }
        for name, size in SIZES.items()
    }
    agents = {name: {"model": name, "max_tokens": max_tokens, "temperature": temperature} for name in SIZES}
    return {"tasks": tasks, "models": models, "agents": agents, "workflow": workflow}


def vmao(data: Path, out: Path) -> dict[str, Any]:
    """The search covers the paragraphs of all the questions, a file for each title."""
    shutil.copyfile(data / "musique" / "musique_train.json", out / "tasks.json")
    pages: dict[str, list[str]] = {}
    for paragraph in json.loads((data / "musique" / "musique_train_corpus.json").read_bytes()):
        pages.setdefault(re.sub(r"\W+", " ", paragraph["title"]).strip()[:40], []).append(paragraph["text"])
    (out / "paragraphs").mkdir(exist_ok=True)
    for title, texts in pages.items():
        (out / "paragraphs" / title).write_text("\n\n".join(texts), "utf-8")
    (out / "prompts").mkdir(exist_ok=True)
    (out / "prompts" / "vmao.yaml").write_text(yaml.safe_dump({"plan": {"system": PLAN, "user": "$question"}}))
    tasks = {"path": "tasks.json", "format": "musique", "grader": "f1", "context": False}
    limits = {"max_nodes": 3, "max_characters": 90, "max_items": 1, "repairs": 1, "below_strongest": 0}
    spec = environment(tasks, {"kind": "vmao", **limits}, 400, 0.2)
    spec["tools"] = {"search": {"kind": "search", "folder": "paragraphs", "top_k": 2, "passage_words": 60}}
    spec["agents"] |= {f"{name}-search": agent | {"tool": "search"} for name, agent in spec["agents"].items()}
    return spec


def maven(data: Path, out: Path) -> dict[str, Any]:
    shutil.copyfile(data / "strategyqa" / "dev.json", out / "tasks.json")
    tasks = {"path": "tasks.json", "format": "strategyqa", "grader": "yes_no", "context": False}
    limits = {"max_rounds": 2, "max_characters": 90, "max_items": 2, "repairs": 1}
    return environment(tasks, {"kind": "maven", "roles": {"skeptic": "tiny", "responder": "tiny"}, **limits}, 200, 0.4)


if __name__ == "__main__":
    for name, write in {"vmao-musique": vmao, "maven-strategyqa": maven}.items():
        folder = Path(sys.argv[2]) / name
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "env.yaml").write_text(yaml.safe_dump(write(Path(sys.argv[1]), folder), sort_keys=False))
