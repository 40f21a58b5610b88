"""The settings of an evaluation."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field, NonNegativeFloat, NonNegativeInt

from puppeteer.router.errors import PuppeteerError
from puppeteer.schema import Section

CURVE_WEIGHTS = (0.007, 0.01, 0.015, 0.02, 0.03, 0.05, 0.07, 0.1, 0.15, 0.2, 0.3, 0.4)
LOW_WEIGHTS = (0.0001, 0.0002, 0.0005, 0.001, 0.002, 0.005)  # for pools whose best episodes are long
HIGH_WEIGHTS = (0.7, 1.0, 1.5)  # for those whose cheap agents are nearly the best


def curve_weights(low: float, high: float) -> list[float]:
    return sorted(
        {low, high, *(weight for weight in (*LOW_WEIGHTS, *CURVE_WEIGHTS, *HIGH_WEIGHTS) if low < weight < high)}
    )


class EvalSettings(Section):
    cost_weights: Annotated[
        tuple[NonNegativeFloat, ...],
        Field(min_length=1, max_length=64),
        AfterValidator(lambda weights: tuple(dict.fromkeys(weights))),
    ] = (0.01, 0.03, 0.1, 0.3)
    """Utility is the mean over these, and episodes.jsonl holds the episodes at each and at the recommended weight."""
    decline: bool = False
    """Whether a pool's router may give no answer where none is worth its cost. Set it as the router will be used."""
    samples: bool = True
    """Whether report.html shows sample episodes. Without them, it holds no question and no reply."""
    tuning_tasks: NonNegativeInt | None = None
    """For a pipeline: the validation tasks that its fixed policies are tuned on; 50, or 300 in a simulation."""
    baselines: tuple[Literal["single", "static"], ...] = ("single", "static")
    """For a pipeline: the fixed policies to pay for beside its rules."""

    def all_weights(self, trained: tuple[float, float]) -> list[float]:
        """With those of the cost-quality curve."""
        if max(self.cost_weights) > trained[1]:
            raise PuppeteerError(
                f"eval.cost_weights has {max(self.cost_weights):g}, but the router's range ends at {trained[1]:g}; "
                "choose lower weights, or train with a higher conditions.max_weight"
            )
        return sorted({*self.cost_weights, *curve_weights(*trained)})
