"""How compile time grows with the size of a model that has symbolic extents.

`python -m benchmarks.scaling` compiles each model at one size and at ten times that size, and prints the
ratio of the processor times. Name models to choose among them, or say `all`.
"""

import os
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

import baton

_END = 2**63 - 1
_CHANNELS = 8


class _Graph:
    """Collects the inputs, constants and nodes of an ONNX model."""

    def __init__(self) -> None:
        self._inputs: list[Any] = []
        self._constants: list[Any] = []
        self._nodes: list[Any] = []

    def input(self, *shape: int | str | None) -> str:
        self._inputs.append(helper.make_tensor_value_info(f"x{len(self._inputs)}", TensorProto.FLOAT, shape))
        return self._inputs[-1].name

    def node(self, op: str, *operands: Any, **attrs: Any) -> str:
        """Add a node and return the name of its output. An operand that is not a name is a constant."""
        names = [x if isinstance(x, str) else self._constant(x) for x in operands]
        self._nodes.append(helper.make_node(op, names, [f"y{len(self._nodes)}"], **attrs))
        return self._nodes[-1].output[0]

    def _constant(self, value: Any) -> str:
        self._constants.append(numpy_helper.from_array(np.asarray(value), f"c{len(self._constants)}"))
        return self._constants[-1].name

    def conv(self, x: str, channels: int = _CHANNELS, **attrs: Any) -> str:
        weights = np.random.default_rng(len(self._nodes)).normal(0, 0.2, (_CHANNELS, channels, 3))
        return self.node("Relu", self.node("Conv", x, weights.astype("float32"), **attrs))

    def length(self, x: str) -> str:
        return self.node("Shape", x, start=2)

    def model(self, result: str) -> ModelProto:
        output = helper.make_tensor_value_info(result, TensorProto.FLOAT, None)
        graph = helper.make_graph(self._nodes, "scaling", self._inputs, [output], self._constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=10)


def _chain(block: Callable[[_Graph, str], str]) -> Callable[[int], ModelProto]:
    """Models that apply `block` again and again to a signal of symbolic length."""

    def build(count: int) -> ModelProto:
        g = _Graph()
        x = g.input(1, _CHANNELS, "t")
        for _ in range(count):
            x = block(g, x)
        return g.model(x)

    return build


@_chain
def cropped_blocks(g: _Graph, x: str) -> str:
    return g.node("Add", g.conv(x), g.node("Slice", x, [1], [-1], [2]))


def ragged_concat(count: int) -> ModelProto:
    g = _Graph()
    return g.model(g.node("Concat", *(g.input(4, f"n{i}") for i in range(count)), axis=1))


def unnamed_sums(count: int) -> ModelProto:
    g = _Graph()
    total = g.input(None)
    for _ in range(count):
        total = g.node("Add", total, g.input(None))
    return g.model(total)


@_chain
def slices(g: _Graph, x: str) -> str:
    return g.node("Tanh", g.node("Slice", x, [1], [-1], [2]))


@_chain
def strided_slices(g: _Graph, x: str) -> str:
    doubled = g.node("Concat", x, g.node("Tanh", x), axis=2)
    return g.node("Slice", doubled, [1], [-2], [2], [2])


@_chain
def pads_and_crops(g: _Graph, x: str) -> str:
    padded = g.node("Pad", g.node("Slice", x, [2], [-1], [2]), [0, 0, 2, 0, 0, 2], mode="reflect")
    return g.conv(g.node("Slice", padded, [-1000], [_END], [2]))


@_chain
def pools(g: _Graph, x: str) -> str:
    pooled = g.node("MaxPool", x, kernel_shape=[4], strides=[3], ceil_mode=1)
    return g.node("ConvTranspose", pooled, np.full((_CHANNELS, _CHANNELS, 4), 0.05, "float32"), strides=[2])


@_chain
def convolutions(g: _Graph, x: str) -> str:
    return g.conv(x)


@_chain
def u_nets(g: _Graph, x: str) -> str:
    """One level of a U-Net, whose skip connection is cropped about its centre to fit."""
    low = g.conv(g.node("MaxPool", x, kernel_shape=[2], strides=[2]))
    up = g.node("ConvTranspose", low, np.full((_CHANNELS, _CHANNELS, 2), 0.1, "float32"), strides=[2])
    start = g.node("Div", g.node("Sub", g.length(x), g.length(up)), [2])
    skip = g.node("Slice", x, start, g.node("Add", start, g.length(up)), [2])
    return g.conv(g.node("Concat", skip, up, axis=1), 2 * _CHANNELS)


def ragged_split(count: int) -> ModelProto:
    """Cuts a signal into parts as long as the other inputs, and joins their products again."""
    g = _Graph()
    x, start, parts = g.input(1, _CHANNELS, "t"), [0], []
    for i in range(count):
        other = g.input(1, _CHANNELS, f"n{i}")
        end = g.node("Add", start, g.length(other))
        parts.append(g.node("Mul", g.node("Slice", x, start, end, [2]), other))
        start = end
    return g.model(g.node("Concat", *parts, axis=2))


MODELS: dict[str, tuple[Callable[[int], ModelProto], int]] = {
    "cropped_blocks": (cropped_blocks, 3),
    "ragged_concat": (ragged_concat, 100),
    "unnamed_sums": (unnamed_sums, 40),
    "slices": (slices, 12),
    "strided_slices": (strided_slices, 4),
    "pads_and_crops": (pads_and_crops, 3),
    "pools": (pools, 3),
    "convolutions": (convolutions, 3),
    "u_nets": (u_nets, 2),
    "ragged_split": (ragged_split, 10),
}
"""How to build each model, and the smaller of its two sizes."""

_USUAL = list(MODELS)[:3]


def _processor_time() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def seconds_to_compile(name: str, count: int) -> float:
    """A small model goes first, so that what a process pays only once does not flatter the ratio."""
    for model in (convolutions(1), MODELS[name][0](count)):
        with TemporaryDirectory() as cache:
            os.environ["BATON_CACHE_DIR"] = cache
            start = _processor_time()
            baton.compile(model)
    return _processor_time() - start


def report(names: list[str]) -> None:
    """Each compilation has a fresh process and an empty cache."""
    print(f"{'model':<16}{'size':>6}{'seconds':>9}{'size':>7}{'seconds':>9}{'ratio':>8}")
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for name in names:
            size = MODELS[name][1]
            few, many = pool.map(seconds_to_compile, [name] * 2, [size, 10 * size])
            print(f"{name:<16}{size:6}{few:9.2f}{10 * size:7}{many:9.2f}{many / few:7.1f}x", flush=True)


if __name__ == "__main__":
    chosen = list(MODELS) if sys.argv[1:] == ["all"] else sys.argv[1:] or _USUAL
    if unknown := set(chosen) - set(MODELS):
        sys.exit(f"there is no model {min(unknown)}; the models are {', '.join(MODELS)}")
    report(chosen)
