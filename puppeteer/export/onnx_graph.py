"""A router's network as ONNX, traced from the same `scores` that training and evaluation run."""

import json
from dataclasses import asdict
from typing import Any

import torch

from puppeteer.extras import needs
from puppeteer.router import BaseRouter
from puppeteer.router.network import scores
from puppeteer.router.onnx_network import INPUTS, OUTPUT

with needs("export", "exporting"):
    import onnx
    import onnxscript  # noqa: F401  # torch.onnx needs it, and would say so less clearly

    from puppeteer.encoders.tracing import traced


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
    model = traced(_Scores(router), example, INPUTS, OUTPUT, {0: decisions}).model_proto
    onnx.helper.set_model_props(model, {name: json.dumps(names) for name, names in asdict(layout).items()})
    onnx.checker.check_model(model, full_check=True)
    return model.SerializeToString()
