"""The base class of every pipeline: VMAO, MAVEN, and a user's own."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from .context import Context, Work
from .final_answer import FinalAnswer

if TYPE_CHECKING:
    from .workflow import PipelineWorkflow


class Pipeline(ABC):
    """A workflow that is written as a generator. One instance runs one episode.

    `run` asks `self.context` for decisions and for calls, with `yield from`, and does no I/O of its own. Each decision
    names its legal actions and the one that the fixed rules take, so the pipeline works before any training.
    """

    # For each role of env.yaml, the prompts that its agents are called with.
    ROLES: ClassVar[Mapping[str, Sequence[str]]] = {}
    # For each prompt, its `user` text and any `system` text. $question and the values of a call are filled in.
    PROMPTS: ClassVar[Mapping[str, Mapping[str, str]]] = {}
    # The keys that env.yaml may set under `workflow`, with their defaults.
    SETTINGS: ClassVar[Mapping[str, Any]] = {}
    # The values of those settings among which the baseline `tuned rules` chooses.
    TUNABLE: ClassVar[Mapping[str, Sequence[Any]]] = {}
    # The kinds of decision that `context.decide` is asked for. The choice of an agent for a prompt need not be listed.
    DECISIONS: ClassVar[tuple[str, ...]] = ()
    # The actions of those decisions.
    ACTIONS: ClassVar[tuple[str, ...]] = ()
    # The names of the numbers that the policy is shown. Each should lie within about ±3.
    FACTS: ClassVar[tuple[str, ...]] = ()
    # The fixed policies that `run` can follow, by `self.workflow.style`. Each is a baseline.
    STYLES: ClassVar[tuple[str, ...]] = ("rules",)

    def __init__(self, context: Context) -> None:
        self.context, self.workflow, self.settings = context, context.workflow, context.workflow.settings
        self.stopped = ""  # why the episode ended, which an evaluation counts

    @abstractmethod
    def run(self) -> Work[FinalAnswer | None]:
        """The whole episode. It returns None if there is no answer."""

    def trail(self) -> Iterable[str]:
        """The lines of the audit trail, which tells a reader how the answer came about."""
        return ()

    @classmethod
    def alternatives(cls, workflow: "PipelineWorkflow") -> list[list[dict[str, Any]]]:
        """What `tuned rules` may change. Each inner list holds changes to the settings, of which it takes one."""
        return [[{name: value} for value in values] for name, values in cls.TUNABLE.items()]
