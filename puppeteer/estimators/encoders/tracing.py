"""From a torch module to an ONNX program that says nothing of the machine that made it."""

import logging
import warnings
from collections.abc import Sequence
from typing import Any

import torch

from puppeteer.extras import needs
from puppeteer.router.policy.onnx_network import OPSET

with needs("encoder", "policy=transformer"):
    import onnx_ir.passes.common


def traced(
    module: torch.nn.Module, example: tuple[torch.Tensor, ...], inputs: Sequence[str], output: str, free: dict[int, Any]
) -> Any:
    """`free` has the axes of every input whose size may vary."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it lists the torchvision operators that it lacks
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module.eval(),
            example,
            input_names=inputs,
            output_names=[output],
            dynamic_shapes=(free,) * len(example),
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    # The exporter attaches stack traces, which hold this machine's paths.
    onnx_ir.passes.common.ClearMetadataAndDocStringPass()(program.model)
    graph = program.model.graph
    outputs = (value for node in graph.all_nodes() for value in node.outputs)
    for value in (*graph.inputs, *graph.initializers.values(), *outputs):
        value.metadata_props.clear()
    return program
