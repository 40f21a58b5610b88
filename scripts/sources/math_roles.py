"""Two models in five roles on four sets of word problems, from Faithful Chain-of-Thought."""

import math
import re
from collections.abc import Iterator

from puppeteer.router.answers.extraction import extract
from scripts.sources.source import Call, Read, Source, call, json_lines

SETS = ("GSM8K", "SVAMP", "MultiArith", "ASDiv")
MODELS = {"gpt-3.5-turbo": (1.5, 2.0), "gpt4": (30.0, 60.0)}
ROLES = ("standard", "COT", "LtM", "noNL", "NL+SL")
PROGRAM_ROLES = ("noNL", "NL+SL")
_NUMBER = r"-?\d[\d,]*(?:\.\d+)?"


def _number(value: object) -> str | None:
    try:
        return str(value) if math.isfinite(float(str(value))) else None
    except ValueError:
        return None


def _reference_answer(reply: str) -> str | None:
    found = re.findall(rf"answer is\W*?({_NUMBER})", reply) or re.findall(_NUMBER, reply)
    return found[-1].replace(",", "") if found else None


def _calls(read: Read, reference: bool) -> Iterator[Call]:
    for name in SETS:
        tasks = json_lines(read(f"data/{name}/test.jsonl"))
        prompts = {role: read(f"source/prompt/{name}/{role}_prompt.txt").decode() for role in ROLES}
        for agent in SOURCE.prices:
            role = agent.rpartition("_")[2]
            rows = {row["id"]: row for row in json_lines(read(f"output_dir/{name}/test/{agent}/predictions.jsonl"))}
            for task in tasks:
                gold = _number(str(task["answer"]).rpartition("####")[2].strip().replace(",", ""))
                if gold is None or task["id"] not in rows:
                    continue
                question, reply = task["question"], rows[task["id"]]["completion"]
                # The stored answer is sound only where it is a program's result.
                if role in PROGRAM_ROLES:
                    answer = _number(rows[task["id"]]["answer"])
                else:
                    answer = _reference_answer(reply) if reference else extract("number", reply)
                yield call(question, agent, prompts[role] + question, reply, answer=answer, gold=gold)


SOURCE = Source(
    "veronica320/Faithful-COT",
    "301784317c99cf348cfad92a1b3e8810900e095b",
    "number",
    {f"{model}_{role}": price for model, price in MODELS.items() for role in ROLES},
    _calls,
)
