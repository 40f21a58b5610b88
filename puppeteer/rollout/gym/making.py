"""What `gymnasium.make("Puppeteer-v0", env=...)` calls: the workflow in env.yaml decides the class."""

from pathlib import Path
from typing import Any

from puppeteer.pool.environment import load_environment
from puppeteer.rollout.gym.pipeline_env import PipelineEnv
from puppeteer.rollout.gym.pool_env import PoolEnv
from puppeteer.rollout.replay import Replay


def make(env: str | Path | Replay = "demo", **settings: Any) -> PoolEnv | PipelineEnv:
    if not isinstance(env, Replay) and load_environment(env).spec.pipeline:
        return PipelineEnv(env, **settings)
    return PoolEnv(env, **settings)
