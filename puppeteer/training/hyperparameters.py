"""The settings of the network and of PPO. One set of defaults serves every pool."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from puppeteer.estimators.encoders.settings import EncoderSettings
from puppeteer.rollout.collector import Schedule

IMITATION = 200  # updates, where they are made by default


class PolicySettings(EncoderSettings):
    kind: Literal["light", "transformer"] = "light"
    """What reads the text: word counts alone, or a transformer beside them. policy=transformer sets this."""
    width: Annotated[int, Field(ge=4, le=4096)] = 64
    """Units in each of the network's two hidden layers."""
    cut_offs: bool = True
    """For a pool: whether the policy may cap a call's tokens, where the recording shows that a cap can pay."""
    reads_text: bool = True
    """For a pipeline: whether the policy is given estimates from the text, which are fitted on the pilot."""

    @model_validator(mode="after")
    def _nothing_idle(self) -> Self:
        changed = [name for name in self.changed_fields() if name in EncoderSettings.model_fields]
        if self.kind == "light" and changed:
            raise ValueError(f"{changed[0]} is a setting of the transformer policy; add policy=transformer")
        idle = {"none": ("lora_", "right_", "ppo_"), "right": ("ppo_",), "ppo": ("right_",), "both": ()}
        if name := next((name for name in changed if name.startswith(idle[self.finetune])), None):
            raise ValueError(f"{name} has no effect with finetune={self.finetune}; set policy.finetune")
        return self


class Algorithm(Schedule):
    kind: Literal["ppo", "maskable_ppo"] = "ppo"
    """Our PPO over groups of episodes, or stock MaskablePPO with a critic. algorithm=maskable_ppo sets this."""
    baseline: Literal["group", "none"] = "group"
    """What an action's return is compared with: the other episodes of its group, or nothing."""
    imitation: NonNegativeInt | None = None
    """Updates that imitate the tuned cascade, before the first round. By default there are none, or 200 if the pool has
    checkers, for which the untrained network has no rule."""
    epochs: PositiveInt = 2
    """Passes over a round's episodes."""
    minibatches: PositiveInt = 2
    """Updates in a pass."""
    learning_rate: PositiveFloat = 2e-3
    """At the start; it falls linearly to zero. It is lowered, by up to 5×, if each task is drawn over 80 times."""
    entropy: NonNegativeFloat = 0.01
    """The bonus for exploring, at the start; it falls linearly to zero."""
    clip_range: PositiveFloat = 0.2
    """How far an update may change the probability of an action."""
    weight_decay: NonNegativeFloat = 0.3
    """Pulls the network towards simple rules."""
    fallback: bool = True
    """Ship a simpler policy in the network's place, where cross-validation on the training tasks favours it."""

    @model_validator(mode="after")
    def _comparable(self) -> Self:
        if self.baseline == "group" and self.group_size < 2:
            raise ValueError("a group of one has nothing to be compared with; raise group_size, or set baseline=none")
        return self
