"""Writing a router as a folder that runs on its own. Nothing reaches `out` until the copy has passed its check."""

import json
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

import puppeteer.router
from puppeteer.evaluation.replay_testbed import held_out
from puppeteer.evaluation.settings import EvalSettings
from puppeteer.export import cases
from puppeteer.export.baseline import Baseline, baseline_router
from puppeteer.export.card import CARD, card
from puppeteer.export.checking import EPISODES_PER_TIE, Agreement, agreement
from puppeteer.export.installing import check_free, install
from puppeteer.extras import needs
from puppeteer.pool.environment import Environment
from puppeteer.recording.replay import read_recorded
from puppeteer.rollout.play import play_policy
from puppeteer.rollout.prepare import replay_for, replay_for_baselines
from puppeteer.rollout.replay import Replay
from puppeteer.router import Router
from puppeteer.router.errors import PuppeteerError
from puppeteer.router.policy.encoder import FILES as ENCODER_FILES
from puppeteer.router.policy.network import Observation
from puppeteer.router.policy.onnx_network import OnnxNetwork
from puppeteer.router.storage import NETWORK
from puppeteer.router.workflows.pipeline.registry import BUNDLED
from puppeteer.training.shareable import command_without_paths, is_path

VECTORS = "vectors.json"
REPEATED_TASKS = 1000
REQUIREMENTS = ("numpy>=2.1", "safetensors>=0.5", "onnxruntime>=1.20", "tokenizers>=0.21")


@dataclass(frozen=True)
class Tested:
    """A router's episodes on the test tasks of a recording."""

    tasks: int
    figures: list[tuple[float, ...]]  # cost weight, quality and cost; then those two with cut-offs, if it has any
    cases: list[cases.Case]


def export(
    router: Router,
    out: Path,
    env: Environment | None = None,
    baseline: Baseline | None = None,
    results: Mapping[str, Any] | None = None,
) -> Agreement:
    """With `env`, the card has its prices, and a pool's export is also checked and measured on its test tasks.

    `baseline` is tuned on `env` and exported in the router's place. `results` is the router's eval.json, for the card.
    """
    check_free(out)
    tested = Tested(0, [], [])
    if env and router.workflow.kind == "pool":
        replay = (replay_for_baselines if baseline else replay_for)(router, env, read_recorded(env))
        router = baseline_router(router, replay, baseline) if baseline else router
        tested = on_test_tasks(router, replay)
    elif baseline:
        raise PuppeteerError(f"baseline={baseline} needs a pool's router, and env=, the environment to tune it on")
    source = router.changed(onnx=None)
    encoder = source.encoder
    shipped = _without_folders(source).changed(
        trained_on=np.zeros(0, np.uint64), command=command_without_paths(router.command)
    )
    made_up, views = cases.made_up(source)
    with _naming_disk_errors(out), tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "export"
        runtime = Path(puppeteer.router.__file__).parent
        shutil.copytree(runtime, folder / "router", ignore=shutil.ignore_patterns("__pycache__", ".*"))
        if own_code := getattr(source.workflow, "source", ""):
            (folder / "router" / BUNDLED.relative_to(runtime)).write_bytes(own_code.encode())
        if source.network:
            with needs("export", "exporting"):
                from puppeteer.export.onnx_graph import to_onnx
            shipped = shipped.changed(onnx=OnnxNetwork(to_onnx(source)))
            (folder / VECTORS).write_text(json.dumps(_vectors(source, shipped, views)) + "\n")
        shipped.save(folder)
        needed = REQUIREMENTS[: 2 + bool(source.network) + bool(encoder)]
        (folder / "requirements.txt").write_text("\n".join(needed) + "\n")
        # A question's episodes follow one another, so that an encoder still remembers their texts.
        checked = agreement(folder, made_up + sorted(tested.cases, key=lambda case: str(case["question"])))
        if not checked.holds:
            raise PuppeteerError(
                f"nothing was exported: the copy decided otherwise than the router in {checked.different} of "
                f"{checked.episodes} episodes, and in {checked.ties} more at a tie (1 in {EPISODES_PER_TIE} may)"
            )
        text = card(shipped, checked, env, baseline, results, tested.tasks, tested.figures)
        (folder / CARD).write_text(text, "utf-8")
        install(folder, out, stale=(NETWORK, VECTORS, *ENCODER_FILES))
    return checked


def on_test_tasks(router: Router, replay: Replay, most: int | None = REPEATED_TASKS) -> Tested:
    """Played as an evaluation plays them: in one batch, and with numpy.

    The first `most` tasks become cases, at every cost weight.
    """
    router, tasks = router.changed(onnx=None), held_out(replay, router.trained_on)[1]
    tested = Tested(len(tasks), [], [])
    weights = np.unique(np.clip(EvalSettings().cost_weights, *router.weight_range)).tolist()
    for weight in weights:
        figures = [weight]
        for cut_offs in (False, True)[: 1 + bool(replay.pool.cut_offs)]:
            outcomes = play_policy(replay, router.workflow, router.policy, tasks, weight, cut_offs=cut_offs)
            figures += [outcomes.score.mean(), outcomes.cost.mean() * router.workflow.cost_unit]
            tested.cases.extend(cases.evaluated(replay, tasks, weight, outcomes, most, cut_offs))
        tested.figures.append(tuple(figures))
    return tested


@contextmanager
def _naming_disk_errors(out: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise PuppeteerError(
            f"cannot write the export to {out}: {str(error)[:300]}. Make room there and in {tempfile.gettempdir()}, "
            "and run again"
        ) from error


def _without_folders(router: Router) -> Router:
    """A pipeline knows its models' names only to tell them apart, and a local model's name may be its path."""
    if router.workflow.kind == "pool":
        return router
    infos = dict(router.workflow.info)
    models = [info.model for info in infos.values()]
    for name, info in infos.items():
        if is_path(info.model):
            infos[name] = replace(info, model=f"local model {models.index(info.model) + 1}")
    return router.with_workflow(info=infos)


def _vectors(source: Router, shipped: Router, views: Sequence[Observation]) -> dict[str, Any]:
    """Inputs from made-up episodes, with the outputs of the trained network."""
    seen = Observation(*map(np.concatenate, zip(*views, strict=True)))
    scores, tolerance = source.logits(seen), 1e-4
    if not np.allclose(shipped.logits(seen), scores, rtol=tolerance, atol=tolerance):
        raise PuppeteerError("nothing was exported: the ONNX network's scores differ from the router's")
    arrays = {**seen._asdict(), "scores": scores, "action": source.choose(seen)}
    return {"names": source.layout._asdict(), "tolerance": tolerance} | {key: arrays[key].tolist() for key in arrays}
