"""What `check` says of a pool that is cheaper to train live than to record."""

import math
from collections.abc import Callable

from puppeteer.pool.backends import backend_terms
from puppeteer.recording.branches import MOST_STEPS
from puppeteer.recording.estimate import Estimate
from puppeteer.training.live_plan import LivePlan, Stage


def live_outlook(
    plan: LivePlan, pilot: Estimate, whole: Estimate | None, argument: str, amount: Callable[[float], str]
) -> list[str]:
    """Nothing if it takes fewer steps to finish the `whole` recording, which is None if `record` would refuse it."""
    stages = plan.stages(pilot)
    total = Stage(*map(sum, zip(*stages.values(), strict=True)))
    if whole and whole.left * plan.steps_per_task <= total.steps:
        return []
    count = f"more than {MOST_STEPS:,}" if plan.steps_per_task == math.inf else f"{plan.steps_per_task:,}"
    lines = [
        f"This pool is deep: one task can have {count} different steps. Live training pays only for those it tries.",
        "With the default settings, and if every episode runs to its last step, it takes about:",
        *(
            f"  {name:<13} {stage.steps:>9,.0f} steps, which cost {amount(stage.cost)}"
            for name, stage in (stages | {"in all": total}).items()
        ),
    ]
    if not pilot.from_pilot:
        lines.append("Those costs are for replies that fill their max_tokens, which is usually several times too high.")
    lines += ["", f"Next: puppeteer train {argument} live=true"]
    if any(terms.paid for terms in backend_terms(plan.env).values()):
        lines.append("`train` asks before it spends; max_spend=X agrees beforehand, and caps it.")
    return lines
