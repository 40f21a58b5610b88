"""The `simulation` back end: seeded stand-ins for models, which play the roles of vmao-sim and maven-sim.

No language model is involved. A reply is a function of its request, so a simulation needs no recording.
"""

import json
import math

from puppeteer.models.spec import SimulatedModel
from puppeteer.models.tokens import likely_prompt_tokens, most_completion_tokens
from puppeteer.models.types import Reply, Request
from puppeteer.router.errors import PuppeteerError
from puppeteer.simulations import maven, vmao
from puppeteer.simulations.dice import Turn, chance

_WORLDS = {"vmao": vmao.ROLES, "maven": maven.ROLES}


class Simulation:
    """It reads the prompts of the shipped simulations: a role as the system message, and fields between `--` lines."""

    def __init__(self, spec: SimulatedModel) -> None:
        self.spec = spec

    def reply(self, request: Request) -> Reply:
        spec, messages = self.spec, request.messages
        role = _WORLDS[spec.world].get(messages[0]["content"])
        if role is None or len(messages) < 2:
            raise PuppeteerError(f"{spec.name} is a simulation, and plays only the prompts/ of {spec.world}-sim")
        play, tokens = role
        question, *fields = messages[1]["content"].split("\n--")
        turn = Turn(f"{spec.seed} {question}", spec.name, spec.skill, f"{messages} {request.sample}")
        written = json.dumps(play(turn, *fields))
        if turn.luck("malformed") < 0.12 * chance(-1 - spec.skill):
            written = written[: len(written) // 2]
        # Harder questions take more words.
        tokens *= math.exp(0.1 * turn.difficulty + 0.4 * (turn.luck("length") - 0.5))
        return Reply(written, likely_prompt_tokens(request), min(round(tokens), most_completion_tokens(request)))

    async def complete(self, request: Request) -> Reply:
        return self.reply(request)

    async def aclose(self) -> None:
        pass
