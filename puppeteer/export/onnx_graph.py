"""A router's network as ONNX, traced from the same `scores` that training and evaluation run."""

import json
import logging
import warnings
from dataclasses import asdict
from typing import Any

import torch

from puppeteer.export.extras import needs
from puppeteer.router import BaseRouter
from puppeteer.router.network import scores
from puppeteer.router.onnx_network import INPUTS, OUTPUT

with needs("export"):
    import onnx
    import onnxscript  # noqa: F401  # torch.onnx needs it, and would say so less clearly

OPSET = 18


class _Scores(torch.nn.Module):
    def __init__(self, router: BaseRouter) -> None:
        super().__init__()
        for name, array in router.network.items():
            self.register_buffer(name, torch.tensor(array))

    def forward(self, context: torch.Tensor, rows: torch.Tensor) -> Any:
        return scores(dict(self.named_buffers()), context, rows, torch.relu)


def to_onnx(router: BaseRouter) -> bytes:
    """It takes any number of decisions at once. Its metadata names each feature and action."""
    layout, decisions = router.layout, torch.export.Dim("decisions")
    example = torch.zeros(2, len(layout.context)), torch.zeros(2, len(layout.row), len(layout.actions))
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it lists the torchvision operators that it lacks
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            _Scores(router).eval(),
            example,
            input_names=INPUTS,
            output_names=[OUTPUT],
            dynamic_shapes=({0: decisions}, {0: decisions}),
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    graph = model.graph
    # The exporter attaches stack traces, which hold this machine's paths.
    parts: list[Any] = [model, graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer]
    for part in parts:
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    onnx.helper.set_model_props(model, {name: json.dumps(names) for name, names in asdict(layout).items()})
    onnx.checker.check_model(model, full_check=True)
    return model.SerializeToString()
