"""What one step of an agent is: the calls that it makes, and the answer and cost that come of them.

`Agent.perform` does no I/O. It yields requests and is sent their replies, so a live run and a replay share it.
"""

from collections.abc import Generator, Sequence
from dataclasses import dataclass

from puppeteer.models.types import Reply, Request
from puppeteer.pool.environment import Environment
from puppeteer.pool.prompts import Role, load_role
from puppeteer.pool.spec import AgentSpec, LogModel, Price
from puppeteer.router.answers import extract, visible
from puppeteer.router.errors import PuppeteerError
from puppeteer.tools.python import program_in


@dataclass(frozen=True)
class Step:
    agent: str
    text: str  # the reply, then its tool's output if there is one
    answer: str | None
    cost: float


# A request goes out with who answers it: a key of `models` in env.yaml, or `tool:<name>`.
Performance = Generator[tuple[str, Request], Reply, Step]


@dataclass(frozen=True)
class Agent:
    name: str
    spec: AgentSpec
    model_name: str
    price: Price
    role: Role
    extractor: str

    def perform(self, question: str, read: Sequence[Step] = (), sample: int = 0) -> Performance:
        values = {"question": question, "steps": "\n\n".join(f"[{step.agent}]\n{step.text}" for step in read)}
        if read:
            values |= {"answer": read[-1].answer or "", "draft": read[-1].text}
        reply = yield self.spec.model, Request(self.model_name, self.role.render(values), self.spec.sampling(), sample)
        text, result = reply.text, reply
        if self.spec.tool and reply.finish == "stop":
            tool = f"tool:{self.spec.tool}"
            result = yield tool, Request(tool, ({"role": "user", "content": program_in(visible(reply.text))},))
            text = f"{text}\nOutput: {result.text}"
        # The last number of a cut-off reply or of a traceback is not an answer.
        answer = extract(self.extractor, result.text) if result.finish == "stop" else None
        return Step(self.name, text, answer, self.price.of(reply))


def load_agents(env: Environment) -> list[Agent]:
    agents = []
    for name, spec in env.spec.agents.items():
        model = env.spec.models[spec.model]
        if isinstance(model, LogModel) or env.spec.tasks is None:
            raise PuppeteerError(f"{env.folder} was imported from logs, so its agents cannot be called")
        role = load_role(env.folder, spec.role, spec.reads)
        agents.append(Agent(name, spec, model.name, model.price, role, env.spec.tasks.grader))
    return agents
