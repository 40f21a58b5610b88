"""What a worker is sent: the settings of its back ends and the files that they read. Never the tasks, and no key."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from puppeteer.models.function import Function
from puppeteer.models.gpu_memory import USABLE, with_memory
from puppeteer.models.spec import TransformersModel, VllmModel
from puppeteer.pool.cluster.plan import Job, spec_of
from puppeteer.pool.cluster_spec import ClusterSpec
from puppeteer.pool.environment import Environment
from puppeteer.pool.spec import EnvSpec
from puppeteer.router.errors import PuppeteerError
from puppeteer.tools.folder import list_folder
from puppeteer.tools.spec import FilesSpec, SearchSpec

MAX_BYTES = 2**30  # every worker holds a copy
_PACKAGE = Path(__file__).parents[2]
_RUN_ON_WORKERS = ("graders", "models", "pool/cluster", "router/answers", "simulations", "tools")


@dataclass(frozen=True)
class Payload:
    spec: EnvSpec  # with paths as they are in the worker's folder
    files: dict[str, tuple[bytes, int]]  # the content and mode of each, by its path there
    folders: tuple[str, ...]  # of weights, which are too large to send, so the node must have them
    callables: dict[str, Function]

    def unpack(self, folder: Path) -> Environment:
        for weights in self.folders:
            if not Path(weights).is_dir():
                raise PuppeteerError(f"there is no folder {weights}; put the weights at that path on every node")
        for name, (content, mode) in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
            (folder / name).chmod(mode)
        return Environment(folder, self.spec)


def pack(env: Environment, cluster: ClusterSpec, job: Job, callables: Mapping[str, Function]) -> Payload:
    models: dict[str, Any] = dict(env.spec.models)
    tools, folders, paths = dict(env.spec.tools), [], _listed(env, cluster)
    for index, name in enumerate(job.backends):
        spec = spec_of(env.spec, name)
        if isinstance(spec, FilesSpec | SearchSpec):  # its folder may lie outside the environment's
            tool, there = name.removeprefix("tool:"), f".tools/{index}"
            found = list_folder(env.folder / spec.folder, f"tools.{tool}").files
            paths |= {f"{there}/{file}": path for file, path in found.items()}
            tools[tool] = spec.model_copy(update={"folder": there})
        elif isinstance(spec, TransformersModel | VllmModel):
            if (env.folder / spec.name).is_dir():
                folders.append(str(env.folder / spec.name))
                spec = spec.model_copy(update={"name": folders[-1]})
            if isinstance(spec, VllmModel) and job.placement and 0 < (share := job.placement.gpus or 0) < 1:
                spec = with_memory(spec, USABLE * share)
            models[name] = _on_given_cards(spec)
    if job.serial and env.tasks_spec.function:
        file = env.tasks_spec.function.rpartition(":")[0]
        inside = (env.folder / file).resolve().relative_to(env.folder.resolve()).as_posix()
        paths[inside] = env.folder / file
        tasks = env.tasks_spec.model_copy(update={"function": inside + env.tasks_spec.function.removeprefix(file)})
    else:
        tasks = env.tasks_spec
    if (size := sum(path.stat().st_size for path in paths.values())) > MAX_BYTES:
        raise PuppeteerError(
            f"the workers of {job.label} would each be sent {size / 2**30:.1f} GiB of files, and the most is "
            f"{MAX_BYTES / 2**30:g}; shorten cluster.files, or name the tool in cluster.on_driver"
        )
    return Payload(
        env.spec.model_copy(update={"tasks": tasks, "models": models, "tools": tools, "cluster": None}),
        {name: (path.read_bytes(), path.stat().st_mode & 0o700) for name, path in paths.items()},
        tuple(folders),
        {name: callables[name] for name in job.backends if name in callables},
    )


def _listed(env: Environment, cluster: ClusterSpec) -> dict[str, Path]:
    paths: dict[str, Path] = {}
    for name in cluster.files:
        path = env.folder / name
        if not path.exists():
            raise PuppeteerError(f"cluster.files: there is no {name} in {env.folder}")
        if path.is_dir():
            paths |= {f"{name}/{file}": inner for file, inner in list_folder(path, "cluster.files").files.items()}
        else:
            paths[name] = path
    return paths


def _on_given_cards(spec: TransformersModel | VllmModel) -> TransformersModel | VllmModel:
    """Ray gives each worker its cards. One that env.yaml picked for a single machine may be another worker's."""
    if isinstance(spec, TransformersModel):
        return spec.model_copy(update={"device": spec.device.partition(":")[0]})
    return spec.model_copy(update={"env": {k: v for k, v in spec.env.items() if k != "CUDA_VISIBLE_DEVICES"}})


@cache
def code_digest() -> str:
    """Of the code that decides a reply or a score. A version number would not tell two checkouts apart."""
    digest = hashlib.sha256()
    for package in _RUN_ON_WORKERS:
        folder = _PACKAGE / package
        for file in sorted([*folder.rglob("*.py"), *folder.rglob("*.toml")]):
            digest.update(file.read_text(encoding="utf-8").encode())
    return digest.hexdigest()
