"""The settings of a transformer policy's encoder. Importing them loads no torch."""

from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from puppeteer.schema import Section

# These change how the work is done, so a run can be resumed with others.
MACHINE_SETTINGS = {"precision", "batch_tokens", "compile"}


class EncoderSettings(Section):
    encoder: Annotated[str, Field(min_length=1)] = "sentence-transformers/all-MiniLM-L6-v2"
    """With policy=transformer: a Hugging Face encoder or causal model with safetensors weights, by name or folder."""
    max_tokens: Annotated[int, Field(ge=8, le=32768)] = 128
    """Of a longer text, the encoder reads the start and the end."""
    joint: bool | None = None
    """Whether the encoder reads each reply after its question, or alone. By default, after it when fine-tuning."""
    finetune: Literal["none", "right", "ppo", "both"] = "none"
    """Train LoRA weights: to predict whether a reply is right, in PPO's last rounds, or one after the other."""
    lora_rank: Annotated[int, Field(ge=1, le=256)] = 8
    """The rank of the LoRA weights, which every linear layer gets."""
    lora_rate: PositiveFloat = 3e-4
    """Their learning rate."""
    right_epochs: PositiveInt = 2
    """With finetune=right: passes over the training tasks."""
    right_folds: Annotated[int, Field(ge=2, le=10)] = 3
    """With finetune=right: further fine-tunings, each without a part of the tasks, to give PPO unbiased estimates."""
    ppo_rounds: PositiveInt = 50
    """With finetune=ppo: how many of algorithm.rounds, at the end, also train the encoder."""
    ppo_groups: PositiveInt = 32
    """Tasks in each of those rounds."""
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    """For the training tasks; auto is bf16 on a GPU that has it. Held-out tasks are read in fp32, as in use."""
    batch_tokens: PositiveInt | None = None
    """Tokens that the encoder reads at once. By default, as many as the device's memory suits."""
    compile: bool = False
    """Run the frozen encoder through torch.compile; scripts/benchmark_gpu.py shows whether that pays."""

    @property
    def reads_jointly(self) -> bool:
        return self.finetune != "none" if self.joint is None else self.joint
