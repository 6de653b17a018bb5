"""How fast this machine can multiply and add, and how much of that a model asks for."""

import math
import time
from pathlib import Path
from statistics import median

import numpy as np
import onnx

from baton import kernels
from baton.backends.cpu.target import CpuTarget
from baton.base.dtype import float32
from baton.loops import Builder, Kernel, LoopKind
from baton.scalar import Buffer

_CHAINS, _STEPS, _TASKS = 12, 20_000, 64


class Peak:
    """Independent chains of multiply-adds that never leave the registers."""

    def __init__(self, target: str, threads: int) -> None:
        lanes, b = CpuTarget.parse(target, threads).lanes(float32), Builder()
        values = Buffer("values", [_TASKS, _CHAINS, lanes], float32)

        def each_total(body) -> None:
            with (
                b.loop(_CHAINS, "c", LoopKind.UNROLLED) as c,
                b.loop(lanes, "l", LoopKind.VECTORIZED) as lane,
            ):
                body(c, lane)

        with b.loop(_TASKS, "task", LoopKind.PARALLEL) as task:
            totals = b.allocate("totals", values.shape[1:], float32)
            each_total(lambda *at: b.store(totals[at], values[task, *at]))
            with b.loop(_STEPS, "step"):
                each_total(lambda c, lane: b.add_to(totals[c, lane], values[task, 0, lane] * 0.75))
            each_total(lambda *at: b.store(values[task, *at], totals[at]))
        self._kernel = kernels.compile(Kernel("peak", (values,), b.finish()), target, threads)
        self._values = np.zeros(values.shape, np.float32)

    def measure(self, seconds: float) -> float:
        """In operations a second, with a multiply-add as two."""
        times, end = [], time.perf_counter() + seconds
        while (start := time.perf_counter()) < end:
            self._values.fill(1)
            self._kernel(self._values)
            times.append(time.perf_counter() - start)
        return 2 * _STEPS * self._values.size / median(times)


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
