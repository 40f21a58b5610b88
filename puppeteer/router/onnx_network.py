"""The policy network of an exported router, run by onnxruntime."""

import os

import numpy as np

from .errors import PuppeteerError

INPUTS, OUTPUT = ("context", "rows"), "scores"


class OnnxNetwork:
    """`network.scores` with its weights built in. Threads can share it."""

    def __init__(self, model: bytes) -> None:
        # Official builds report to their maker unless this is set before they load.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        try:
            import onnxruntime
        except ImportError as error:
            raise PuppeteerError(
                "an exported router scores with onnxruntime: pip install onnxruntime, or load it with onnx=False"
            ) from error
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        # A decision is a few small products: a thread pool would only spin.
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        self.model = model
        self._session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])

    def __call__(self, context: np.ndarray, rows: np.ndarray) -> np.ndarray:
        arrays = (np.ascontiguousarray(array, np.float32) for array in (context, rows))
        return self._session.run([OUTPUT], dict(zip(INPUTS, arrays, strict=True)))[0]
