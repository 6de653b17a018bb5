"""How fast this machine can multiply and add, and how much of that a model asks for."""

import math
from pathlib import Path
from statistics import median

import onnx

from baton.backends.cpu.target import CpuTarget
from baton.debug.explain.roofs import Probe


class Peak:
    def __init__(self, target: str, threads: int) -> None:
        self._probe = Probe.of_arithmetic(CpuTarget.parse(target, threads))

    def measure(self, seconds: float) -> float:
        """In operations a second, with a multiply-add as two."""
        return self._probe.rate(seconds, median)


def operations(path: Path) -> int:
    """Those of the model's products and convolutions, done directly. 0 where extents are symbolic."""
    model = onnx.load(path)
    shapes = {weight.name: list(weight.dims) for weight in model.graph.initializer}
    graph = onnx.shape_inference.infer_shapes(model).graph
    for value in (*graph.input, *graph.value_info, *graph.output):
        shapes[value.name] = [extent.dim_value for extent in value.type.tensor_type.shape.dim]

    def depth(node: onnx.NodeProto) -> int:
        left, right = (shapes.get(name) or [0] for name in node.input[:2])
        return math.prod(right[1:]) if node.op_type == "Conv" else left[-1]

    products = [node for node in graph.node if node.op_type in ("Conv", "MatMul", "Gemm")]
    return sum(2 * math.prod(shapes.get(node.output[0], [0])) * depth(node) for node in products)
