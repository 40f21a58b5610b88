"""A workflow as a router stores it, with its estimates, and the way back."""

from collections.abc import Mapping
from typing import Any

from ..errors import PuppeteerError
from ..policy.encoder import Encoder
from ..policy.estimates import Estimates
from ..policy.heads import Heads
from ..storage import Groups
from .protocol import Workflow


def contents_of(workflow: Workflow) -> tuple[dict[str, Any], Groups]:
    """The workflow's part of the manifest, and its arrays."""
    manifest, own = workflow.contents()
    groups = dict(own)
    if estimates := workflow.estimates:
        groups["estimates"] = estimates.arrays()
        if (heads := estimates.heads) and isinstance(heads.encoder, Encoder):
            manifest["encoder"] = {**heads.encoder.described(), "joint": heads.joint}
            groups["heads"] = {"question": heads.question, "reply": heads.reply}
    return manifest, groups


def restore_workflow(manifest: Mapping[str, Any], groups: Groups, trust_code: bool = False) -> Workflow:
    from .pipeline.workflow import PipelineWorkflow  # which may hold pools, and so needs this module
    from .pool.workflow import PoolWorkflow

    heads = None
    if found := manifest.get("encoder"):
        encoder = Encoder(manifest["folder"], found["name"], found["max_tokens"], found["sha256"])
        heads = Heads(encoder, found["joint"], **groups["heads"])
    estimates = Estimates(**groups["estimates"], heads=heads) if "estimates" in groups else None
    if manifest["workflow"] == "pipeline":
        return PipelineWorkflow.restored(manifest, groups, estimates, trust_code)
    if manifest["workflow"] in ("pool", "cascade") and estimates:
        return PoolWorkflow.restored(manifest, estimates)
    raise PuppeteerError(f'this is a router for "{manifest["workflow"]}", which this release lacks; upgrade')
