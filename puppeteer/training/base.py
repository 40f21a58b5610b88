"""Stock MaskablePPO on the router's network, with saving that needs no pickle. GroupPPO is built on it."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import gymnasium
import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from sb3_contrib import MaskablePPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.type_aliases import MaybeCallback
from stable_baselines3.common.utils import configure_logger
from stable_baselines3.common.vec_env import VecEnv
from threadpoolctl import ThreadpoolController

from puppeteer.estimators.encoders.devices import on_threads
from puppeteer.rollout.buffer import Rollout
from puppeteer.rollout.collector import ActionProbs, Collector
from puppeteer.rollout.gym.spaces import spaces_of
from puppeteer.router import Router
from puppeteer.router.errors import PuppeteerError
from puppeteer.router.files import replacing
from puppeteer.router.policy.network import Layout
from puppeteer.router.storage import Groups, pack, unpack
from puppeteer.training.hyperparameters import Algorithm
from puppeteer.training.policy import RowPolicy, RowScorer

if TYPE_CHECKING:
    from puppeteer.estimators.encoders.lora import FineTuner

FORMAT_VERSION = 2  # of a checkpoint


class RouterPPO(MaskablePPO):
    """It learns as stock MaskablePPO does, with a critic and GAE. A round is one rollout and its update.

    Args:
        env: What `make_vec_env` or `gymnasium.make("Puppeteer-v0")` gives. A model that only predicts takes a Layout.
        width: The units in each of the network's two hidden layers.
        settings: The command's `algorithm.*` settings, such as `learning_rate`.
    """

    policy: RowPolicy
    tuner: "FineTuner | None" = None  # of an encoder that is trained too; it shares the checkpoint
    rollout: Rollout | None = None

    def __init__(
        self,
        env: VecEnv | gymnasium.Env | Layout,
        width: int = 64,
        seed: int = 0,
        device: str = "cpu",
        verbose: int = 0,
        tensorboard_log: str | None = None,
        **settings: Any,
    ) -> None:
        self.algorithm = algorithm = Algorithm.checked(settings, type(self).__name__)
        self.round, self.lr_scale = 0, 1.0
        layout = env if isinstance(env, Layout) else getattr(env.unwrapped, "layout", None)
        if layout is None:
            raise PuppeteerError(f"{type(self).__name__} trains on puppeteer.make_vec_env(...), or on Puppeteer-v0")
        self.source = None if isinstance(env, Layout) else env.unwrapped.source  # type: ignore[union-attr]
        copies = env.num_envs if isinstance(env, VecEnv) else 1
        super().__init__(
            RowPolicy,
            None if isinstance(env, Layout) else env,  # type: ignore[arg-type]
            learning_rate=lambda remaining: algorithm.learning_rate * remaining,
            n_steps=algorithm.group_size,
            batch_size=max(copies * algorithm.group_size // algorithm.minibatches, 2),
            n_epochs=algorithm.epochs,
            gamma=1.0,
            clip_range=algorithm.clip_range,
            ent_coef=algorithm.entropy,
            policy_kwargs={
                "layout": layout,
                "width": width,
                "optimizer_class": torch.optim.AdamW,
                "optimizer_kwargs": {"eps": 1e-5, "weight_decay": algorithm.weight_decay, "fused": True},
            },
            tensorboard_log=tensorboard_log,
            verbose=verbose,
            seed=seed,
            device=device,
            _init_setup_model=False,
        )
        self.n_envs, (self.observation_space, self.action_space) = copies, spaces_of(layout)
        self._setup_model()
        if not verbose and not tensorboard_log:
            self.set_logger(Logger(None, []))  # SB3's own would leave a folder behind

    @property
    def network(self) -> RowScorer:
        return self.policy.mlp_extractor

    @property
    def collector(self) -> Collector:
        if self.source is None:
            raise PuppeteerError("this model has no environment; give one to load(path, env=...)")
        return self.source.collector

    def router(self) -> Router:
        """The network as it is now, as a router that can be saved, exported and served."""
        assert self.collector and self.source
        return self.source.router().changed(network=self.network.arrays())

    def frozen_policy(self) -> ActionProbs:
        """The policy as it is now, in numpy."""
        return Router(self.collector.workflow, self.network.arrays()).action_probs

    def tensor(self, array: Any) -> torch.Tensor:
        return torch.as_tensor(np.ascontiguousarray(array, np.float32), device=self.device)

    def train(self) -> None:
        super().train()
        self.round += 1

    def _update_current_progress_remaining(self, num_timesteps: int, total_timesteps: int) -> None:
        """As it was before the latest rollout, or the last update would have a learning rate of zero."""
        super()._update_current_progress_remaining(num_timesteps - self.n_envs * self.n_steps, total_timesteps)

    def begin_learning(
        self, total_timesteps: int | None, callback: MaybeCallback, reset: bool, name: str, progress_bar: bool
    ) -> BaseCallback:
        """What SB3 does before its first rollout, but for resetting the environment, which may cost calls."""
        if reset:
            self.round = self.num_timesteps = 0
        self._total_timesteps = self.num_timesteps + (total_timesteps or 0)
        if not self._custom_logger:
            self._logger = configure_logger(self.verbose, self.tensorboard_log, name, reset)
        return self._init_callback(callback, progress_bar and total_timesteps is not None)

    def save(self, path: str | Path, *_: Any, **__: Any) -> None:  # type: ignore[override]
        """Write the weights, the optimiser's state and the settings to one safetensors file, atomically."""
        header = {"format": FORMAT_VERSION, "round": self.round, "steps": self.num_timesteps}
        header |= {"layout": self.network.layout, "seed": self.seed, "algorithm": self.algorithm.model_dump()}  # type: ignore[dict-item]
        moments = self.policy.optimizer.state
        groups: dict[str, Any] = {"network": self.network.arrays(), **(self.tuner.snapshot() if self.tuner else {})}
        for name, weight in self._trained().items():
            if weight in moments:
                groups[f"moments of {name}"] = {key: value.cpu().numpy() for key, value in moments[weight].items()}
                if name not in groups["network"]:
                    groups.setdefault("critic", {})[name] = weight.detach().cpu().numpy()
        with replacing(Path(path)) as file:
            file.write(pack(groups, {"puppeteer": json.dumps(header)}))

    @classmethod
    def load(cls, path: str | Path, env: VecEnv | gymnasium.Env | None = None, **settings: Any) -> Self:  # type: ignore[override]
        """Read what `save` wrote, or a run's checkpoint. With `env`, the model can go on learning."""
        header, groups = _read(Path(path))
        if env is None and "layout" not in header:
            raise PuppeteerError(f"{path} does not name its inputs and actions; give the env= that it was trained on")
        stored = {
            "width": len(groups["network"]["hidden"]),
            "seed": header.get("seed", 0),
            **header.get("algorithm", {}),
        }
        model = cls(env or Layout(*map(tuple, header["layout"])), **stored | settings)
        model.restore(Path(path))
        return model

    def restore(self, path: Path) -> None:
        header, groups = _read(path)
        layout = Layout(*map(tuple, header.get("layout", self.network.layout)))
        if layout != self.network.layout or len(groups["network"]["input"]) != len(layout.context):
            raise PuppeteerError(f"{path} was trained with other inputs or actions than this environment has")
        self.round, self.num_timesteps = header["round"], header["steps"]
        if self.tuner:
            self.tuner.restore(groups)
        for name, weight in self._trained().items():
            if (array := groups["network"].get(name, groups.get("critic", {}).get(name))) is not None:
                weight.data.copy_(torch.tensor(array))
            for key, value in groups.get(f"moments of {name}", {}).items():
                self.policy.optimizer.state[weight][key] = torch.tensor(value, device=self.device)

    def _trained(self) -> dict[str, torch.nn.Parameter]:
        names = self.policy.named_parameters()
        return {name.removeprefix("mlp_extractor.weights.").replace(".", " "): weight for name, weight in names}


def checkpoint_layout(path: Path) -> Layout | None:
    """The inputs and actions of a checkpoint, if there is one and it names them."""
    names = _read(path)[0].get("layout") if path.exists() else None
    return Layout(*map(tuple, names)) if names else None


def _read(path: Path) -> tuple[Mapping[str, Any], Groups]:
    try:
        with safe_open(path, "numpy") as file:
            header = json.loads(file.metadata()["puppeteer"])
        if header["format"] > FORMAT_VERSION:
            raise PuppeteerError(f"{path} has format {header['format']}, newer than this release reads")
        return header, {"network": (groups := unpack(path.read_bytes()))["network"], **groups}
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise PuppeteerError(f"{path} is damaged ({error}); delete it to train from the start") from error


@contextmanager
def one_thread() -> Iterator[None]:
    """Matrices this small gain nothing from threads, and their sums would depend on the number of cores."""
    torch.set_flush_denormal(True)  # a decided policy has tiny probabilities, which are slow to compute with
    try:
        with on_threads(1), _thread_pools().limit(limits=1):
            yield
    finally:
        torch.set_flush_denormal(False)


_thread_pools = cache(ThreadpoolController)  # finding them takes longer than a round
