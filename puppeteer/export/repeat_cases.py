"""A program: load the export in the folder given, and repeat the cases on standard input, one to a line.

It prints a word for each: same, tie or different. It refuses the trainer's libraries, as a user's machine would.
"""

import json
import sys
from typing import Any

ABSENT = "puppeteer torch transformers peft stable_baselines3 sb3_contrib hydra gymnasium scipy polars pydantic"
TIE = 1e-4  # between the probabilities of the two best actions


def outcome(router: Any, case: dict[str, Any]) -> str:
    episode = router.start(case["question"], **case["conditions"])
    for agent, path, cap, said in case["replies"]:
        call = next((call for call in episode.next_calls() if (call.agent, call.path) == (agent, path)), None)
        if call is None or call.max_tokens != cap:
            break
        episode.observe(call, **said) if said else episode.fail(call)
    else:
        if not episode.next_calls() and episode.answer == case["answer"]:
            return "same"
    ranked = [sorted([0, *decision.probabilities.values()]) for decision in episode.explain()]
    return "tie" if any(chances[-1] - chances[-2] < TIE for chances in ranked) else "different"


def main(folder: str) -> None:
    sys.modules.update(dict.fromkeys(ABSENT.split()))  # type: ignore[arg-type]
    sys.path.insert(0, folder)
    from router import Router

    router = Router.load(folder)
    for line in sys.stdin:
        print(outcome(router, json.loads(line)))


if __name__ == "__main__":
    main(sys.argv[1])
