"""Which workers answer which back ends, and how many of each a cluster of a given size gets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from puppeteer.graders.calls import MARKER
from puppeteer.models.cluster.worker_pool import Allocation, Resources
from puppeteer.models.keys import is_local
from puppeteer.models.spec import CallableModel, OpenAIModel, TransformersModel, VllmModel
from puppeteer.pool.backends import Terms
from puppeteer.pool.cluster_spec import ClusterSpec, Placement
from puppeteer.pool.environment import Environment
from puppeteer.pool.spec import EnvSpec
from puppeteer.tools.spec import McpSpec


@dataclass(frozen=True)
class Job:
    """What the workers of one pool do."""

    label: str
    backends: tuple[str, ...]
    placement: Placement | None = None  # of a model that has workers to itself
    prefers_gpu: bool = False

    @property
    def serial(self) -> bool:
        """Scoring runs on a process's main thread, as it does on the driver: math-verify's time limit needs that."""
        return self.backends == (MARKER,)


def spec_of(spec: EnvSpec, backend: str) -> object:
    if backend == MARKER:
        return spec.tasks
    return spec.tool(backend.removeprefix("tool:")) if backend.startswith("tool:") else spec.models[backend]


def at_loopback(spec: object) -> bool:
    """Whether its address means the driver's machine. On another node it would reach another server, or none."""
    if isinstance(spec, OpenAIModel):
        return any(map(is_local, spec.base_url))
    return isinstance(spec, McpSpec) and is_local(spec.url or "")


def jobs_for(env: Environment, cluster: ClusterSpec, terms: Mapping[str, Terms]) -> list[Job]:
    """A back end that is in no job stays on the driver."""
    jobs, shared = [], []
    for name in (name for name in terms if terms[name].label not in cluster.on_driver):
        spec = spec_of(env.spec, name)
        weights = isinstance(spec, TransformersModel | VllmModel)
        if weights or name in cluster.models:
            prefers_gpu = weights and getattr(spec, "device", None) != "cpu"
            jobs.append(Job(terms[name].label, (name,), cluster.models.get(name, Placement()), prefers_gpu))
        elif not isinstance(spec, CallableModel):  # a function may hold keys and state, so it moves only if asked
            shared.append(name)
    if shared:
        jobs.append(Job("models and tools", tuple(shared)))
    if env.spreads_scoring:
        jobs.append(Job("the grader", (MARKER,)))
    return jobs


def allocate(jobs: Sequence[Job], cluster: ClusterSpec, size: Resources, concurrency: int) -> dict[Job, Allocation]:
    """The workers of each job. Unless the user asks for more, none gets more than there can be calls in flight."""
    own = {job: job.placement for job in jobs if job.placement}
    gpus = {job: float(job.prefers_gpu and size.gpus > 0) if one.gpus is None else one.gpus for job, one in own.items()}
    spare = size.gpus - sum(gpus[job] * (one.replicas or 0) for job, one in own.items())
    per_replica_set = sum(gpus[job] for job, one in own.items() if not one.replicas)
    replicas = max(1, min(int(spare / per_replica_set + 1e-9), concurrency)) if per_replica_set else 1
    found = {
        job: Allocation(one.replicas or (replicas if gpus[job] else 1), one.cpus, gpus[job]) for job, one in own.items()
    }
    cpus = size.cpus - sum(pool.workers * pool.cpus for pool in found.values())
    workers = cluster.workers or max(1, min(int(cpus), concurrency))
    others = [job for job in jobs if job not in own]
    return found | {job: Allocation(workers, 1 / len(others), 0) for job in others}
