"""Three drafts of each question, with their self-criticism and a round of debate, from Multi-Agent Peer Review."""

import json
import re
from collections.abc import Iterator
from typing import Any

from puppeteer.graders.scores import SCORES
from puppeteer.router.answers.extraction import extract
from puppeteer.tasks.gold import read_gold
from scripts.sources.source import Call, Read, Source, call, reads

# By set: its size, which is in the files' names, and its grader.
SETS = {
    "AQuA": (254, "choice"),
    "AddSub": (395, "number"),
    "Colored_Objects": (250, "choice"),
    "MultiArith": (500, "number"),
    "Penguins": (146, "choice"),
    "SVAMP": (500, "number"),
    "SingleEq": (500, "number"),
}


def _turn(task: dict[str, Any], grader: str, agent: str, sample: int, turn: int, read: list[dict[str, Any]]) -> Call:
    chat = [message["content"] for message in task["agent_contexts"][sample]]
    answer, gold = extract(grader, chat[turn]), read_gold(grader, str(task["answer"]))
    if not answer and grader == "choice":  # the prompt asks for (X), which many replies put in mid-sentence
        answer = next(reversed(re.findall(r"\(([A-R])\)", chat[turn])), None)
    score = float(SCORES[grader](answer, gold)) if answer and gold else 0.0
    prompt = "".join(chat[:turn])
    return call(task["question"], agent, prompt, chat[turn], sample=sample, reads=read, answer=answer, score=score)


def _calls(read: Read, reference: bool) -> Iterator[Call]:
    for name, (size, grader) in SETS.items():
        alone, together = (
            json.loads(read(f"result/{name}/{name}_{kind}_{size}_1113.json")) for kind in ("self_correction", "debate")
        )
        for task, debated in zip(alone, together, strict=True):
            drafts = range(len(task["agent_contexts"]))
            for at in drafts:
                yield _turn(task, grader, "draft", at, 1, [])
                yield _turn(task, grader, "critic", at, 3, reads("draft", at))
                yield _turn(task, grader, "reviser", at, 5, reads("draft", at) + reads("critic", at))
                yield _turn(debated, grader, "debater", at, 3, reads("draft", *drafts))


SOURCE = Source(
    "HITsz-TMG/Multi-agent-peer-review",
    "a470948dca41cf1c8ce2035c595e6a32126e8ade",
    "math",
    dict.fromkeys(("draft", "critic", "reviser", "debater"), (1.5, 2.0)),
    _calls,
)
