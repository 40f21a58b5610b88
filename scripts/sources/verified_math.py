"""Sixteen drafts of each MATH problem and six verdicts on each draft, from Multi-Agent Verification."""

import io
import json
from collections.abc import Iterator
from zipfile import ZipFile

from scripts.sources.source import CHARACTERS_PER_TOKEN, Call, Read, Source, call, reads

_FLASH, _MINI = (0.075, 0.3), (0.15, 0.6)
# By agent: its name in the source's files, and its price.
VERIFIERS = {
    "mini-units": ("gpt-4o-mini-2024-07-18_units_steps", _MINI),
    "mini-summary": ("gpt-4o-mini-2024-07-18_general_summarize", _MINI),
    "mini-edge": ("gpt-4o-mini-2024-07-18_general_edge", _MINI),
    "mini-mistakes": ("gpt-4o-mini-2024-07-18_general_mistakes", _MINI),
    "mini-domain": ("gpt-4o-mini-2024-07-18_general_domain", _MINI),
    "flash-edge": ("gemini-1.5-flash-001_general_edge", _FLASH),
}
_INSTRUCTIONS = 600  # characters that a verifier is assumed to read beside the problem and the draft


def _calls(read: Read, reference: bool) -> Iterator[Call]:
    with ZipFile(io.BytesIO(read("runs/example_math_gemini-1.5-flash.zip"))) as archive:
        problems = [json.loads(archive.read(name)) for name in sorted(archive.namelist()) if name.endswith(".json")]
    # Only a verifier's yes or no was stored. It is assumed to write as much as the mean draft.
    lengths = [len(draft) for problem in problems for draft in problem["solutions"]]
    written = sum(lengths) / len(lengths) / CHARACTERS_PER_TOKEN
    for problem in problems:
        question, gold = problem["problem"], problem["correct_answer"]
        for sample, draft in enumerate(problem["solutions"]):
            yield call(question, "draft", question, draft, sample=sample, gold=gold)
            approvals = problem["all_solution_vera_approvals"][sample]
            prompt = question + draft + " " * _INSTRUCTIONS
            for agent, (name, _) in VERIFIERS.items():
                checked = {"sample": sample, "reads": reads("draft", sample), "verdict": float(approvals[name])}
                yield call(question, agent, prompt, "", completion_tokens=written, **checked)


SOURCE = Source(
    "Shalev-Lifshitz/MultiAgentVerification",
    "f1205c4315e13ebffc69b1f60963f71876da2294",
    "math",
    {"draft": _FLASH} | {agent: price for agent, (_, price) in VERIFIERS.items()},
    _calls,
)
