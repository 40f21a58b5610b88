"""A router's network as ONNX, traced from the same `scores` that training and evaluation run.

torch's exporter would take five seconds to load and to trace these five kinds of operation.
"""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np

from puppeteer.extras import needs
from puppeteer.router import Router
from puppeteer.router.policy.network import scores
from puppeteer.router.policy.onnx_network import INPUTS, OPSET, OUTPUT

with needs("export", "exporting"):
    from onnx import TensorProto, checker, helper, numpy_helper


@dataclass(frozen=True)
class _Traced:
    """Stands for an array, and adds a node to the graph for each operation on it."""

    name: str
    graph: Any

    def apply(self, operation: str, *others: "_Traced", **attributes: int) -> "_Traced":
        result, inputs = f"{operation.lower()}_{len(self.graph.node)}", [one.name for one in (self, *others)]
        self.graph.node.append(helper.make_node(operation, inputs, [result], **attributes))  # type: ignore[arg-type]
        return _Traced(result, self.graph)

    def constant(self, name: str, array: np.ndarray) -> "_Traced":
        self.graph.initializer.append(numpy_helper.from_array(array, name))
        return _Traced(name, self.graph)

    def _axis(self, axis: int) -> "_Traced":
        return self.constant(f"axis_{len(self.graph.node)}", np.array([axis], np.int64))

    def __matmul__(self, other: "_Traced") -> "_Traced":
        return self.apply("MatMul", other)

    def __add__(self, other: "_Traced") -> "_Traced":
        return self.apply("Add", other)

    def __mul__(self, other: "_Traced") -> "_Traced":
        return self.apply("Mul", other)

    def __getitem__(self, index: tuple[slice | None, ...]) -> "_Traced":
        return self.apply("Unsqueeze", self._axis(index.index(None)))

    def sum(self, axis: int) -> "_Traced":
        return self.apply("ReduceSum", self._axis(axis), keepdims=0)


def to_onnx(router: Router) -> bytes:
    """It takes any number of decisions at once. Its metadata names each feature and action."""
    layout = router.layout
    shapes = [len(layout.context)], [len(layout.row), len(layout.actions)], [len(layout.actions)]
    *inputs, output = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["decisions", *shape])
        for name, shape in zip((*INPUTS, OUTPUT), shapes, strict=True)
    )
    graph = helper.make_graph([], "router", inputs, [output])
    context, rows = (_Traced(name, graph) for name in INPUTS)
    weights = {name: context.constant(name, array) for name, array in router.network.items()}
    scores(weights, context, rows, lambda values: values.apply("Relu"))
    graph.node[-1].output[0] = OUTPUT
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", OPSET)])
    helper.set_model_props(model, {name: json.dumps(names) for name, names in layout._asdict().items()})
    checker.check_model(model, full_check=True)
    return model.SerializeToString()
