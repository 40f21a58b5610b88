"""The settings of training. Importing them loads no torch."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from puppeteer.estimators.encoders.settings import MACHINE_SETTINGS
from puppeteer.evaluation.settings import EvalSettings
from puppeteer.rollout.collector import Schedule
from puppeteer.rollout.conditions import ConditionRanges
from puppeteer.rollout.reward import Reward
from puppeteer.router.workflows.pool.paths import MAX_PATHS
from puppeteer.schema import Section
from puppeteer.training.hyperparameters import Algorithm, PolicySettings
from puppeteer.training.tracker_settings import Tracker


class Online(Schedule, rounds=50, groups=32, group_size=4):
    pilot: PositiveInt = 200
    """With live=true: the training tasks that are recorded in full first, with a quarter as many for validation.
    For a pipeline: those that the rules run on first."""
    test_tasks: PositiveInt = 500
    """The test tasks that are recorded in full, to compare the router with the baselines."""
    pace: PositiveFloat = 0.25
    """The learning rate and entropy bonus of the first live round, as a share of the algorithm's."""

    @model_validator(mode="after")
    def _comparable(self) -> Self:
        if self.group_size < 2:
            raise ValueError("a group of one has nothing to be compared with; raise group_size")
        return self

    @property
    def validation_pilot(self) -> int:
        return self.pilot // 4


class Simulated(Online, rounds=120, groups=24, group_size=8):
    """In place of `online`, for a pipeline whose models are all simulated: their episodes are free."""

    test_tasks: PositiveInt = 1000
    """The test tasks on which the router is compared with the baselines."""
    epochs: PositiveInt = 4
    """Passes over a round's episodes, in place of algorithm.epochs."""
    pace: PositiveFloat = 1.5
    """The learning rate and entropy bonus of the first round, as a share of the algorithm's."""


class Training(Section):
    """What the trainer needs, beside a replay."""

    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """The same seed on the same kind of CPU gives the same router."""
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = "auto"
    """Where the policy is trained: cpu, cuda or cuda:N. auto puts an encoder on a GPU, and the network on the CPU."""
    warm_start: Path | None = None
    """A router to start from, such as one from before an agent was added."""
    policy: PolicySettings = PolicySettings()
    reward: Reward = Reward()
    conditions: ConditionRanges = ConditionRanges()
    algorithm: Algorithm = Algorithm()


class _Place(Section):
    env: str = "demo"
    """A folder with env.yaml, or a shipped name."""
    out: Path | None = None
    """The run folder; by default runs/NAME, or runs/NAME-SEED. Run again to resume."""


class TrainSettings(Training, _Place):
    eval: EvalSettings = EvalSettings()
    folds: Annotated[int, Field(ge=2, le=20)] | None = None
    """For a small set: measure by cross-validation over all tasks, and train the router that is kept on all of them."""
    paths: Annotated[int, Field(ge=1, le=MAX_PATHS)] = 1
    """Parallel paths in an episode. They start with different agents and vote, and all their calls count."""
    live: bool = False
    """Call the agents while training, in place of recording every call first. A pipeline always does."""
    concurrency: PositiveInt = 64
    """When live: calls in flight, over all models."""
    max_spend: NonNegativeFloat | None = None
    """When live: the most that this run may spend. Without it, paid models start only if you confirm."""
    online: Online = Online()
    simulation: Simulated = Simulated()
    tracker: Tracker = Tracker()

    @model_validator(mode="after")
    def _one_way_to_measure(self) -> Self:
        if self.live and self.folds:
            raise ValueError("folds= needs every task recorded, so run `puppeteer record` and leave out live=true")
        if self.algorithm.kind == "maskable_ppo" and (
            self.live or self.paths > 1 or self.policy.finetune in ("ppo", "both")
        ):
            raise ValueError("algorithm=maskable_ppo steps Puppeteer-v0, which has no live=, paths= or finetune=ppo")
        return self

    @model_validator(mode="after")
    def _train_for_what_is_evaluated(self) -> Self:
        """Where the range of weights is the default one, it grows to hold `eval.cost_weights`."""
        if self.conditions.weight_range == ConditionRanges().weight_range:
            weights = [*self.conditions.weight_range, *filter(None, self.eval.cost_weights)]
            wider = self.conditions.model_copy(update={"min_weight": min(weights), "max_weight": max(weights)})
            object.__setattr__(self, "conditions", wider)
        return self

    def folder(self, name: str) -> Path:
        return self.out or Path("runs") / (f"{name}-{self.seed}" if self.seed else name)

    def identity(self) -> dict[str, Any]:
        """The settings that make this a run of its own. The others may change when it is resumed."""
        free = {"env", "out", "device", "eval", "concurrency", "max_spend", "tracker"}
        return self.model_dump(mode="json", exclude=dict.fromkeys(free, True) | {"policy": MACHINE_SETTINGS})
