"""The policy network of an exported router, run by onnxruntime."""

import os
from typing import Any

import numpy as np

from ..errors import PuppeteerError

INPUTS, OUTPUT = ("context", "rows"), "scores"
OPSET = 18


def session(model: bytes | str, threads: int) -> Any:
    """`model` is the graph or its path. With 0 `threads`, there is one for each core."""
    # Official builds report to their maker unless this is set before they load.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import onnxruntime
    except ImportError as error:
        raise PuppeteerError(
            "this router runs on onnxruntime: pip install onnxruntime, or if it has no encoder, load it with onnx=False"
        ) from error
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


class OnnxNetwork:
    """`network.scores` with its weights built in. Threads can share it."""

    def __init__(self, model: bytes) -> None:
        self.model = model
        self._session = session(model, threads=1)  # a decision is a few small products

    def __call__(self, context: np.ndarray, rows: np.ndarray) -> np.ndarray:
        arrays = (np.ascontiguousarray(array, np.float32) for array in (context, rows))
        return self._session.run([OUTPUT], dict(zip(INPUTS, arrays, strict=True)))[0]
