"""Random operators."""

from __future__ import annotations

from baton import graph, ops
from baton.base.dtype import DType, bool_, float64
from baton.frontends.builders import as_float
from baton.frontends.onnx.operation import Operation
from baton.frontends.onnx.registry import converts
from baton.frontends.onnx.tensors import element_type
from baton.graph import Node
from baton.ops.elementwise import as_dtype
from baton.scalar import Extent
from baton.tensor import dims


@converts("RandomUniform", "RandomUniformLike")
def random_uniform(node: Operation) -> Node:
    low, high, dtype = node.attrs["low"], node.attrs["high"], _dtype(node)
    unit = ops.random_uniform(_key(node), shape=_shape(node), dtype=dtype)
    return ops.add(ops.multiply(unit, high - low), low)


@converts("RandomNormal", "RandomNormalLike")
def random_normal(node: Operation) -> Node:
    unit = ops.random_normal(_key(node), shape=_shape(node), dtype=_dtype(node))
    return ops.add(ops.multiply(unit, node.attrs["scale"]), node.attrs["mean"])


@converts("Bernoulli")
def bernoulli(node: Operation) -> Node:
    chance = as_float(node[0])
    draws = ops.random_uniform(_key(node), shape=chance.shape, dtype=chance.dtype)
    return as_dtype(ops.less(draws, chance), _dtype(node))


@converts("Multinomial")
def multinomial(node: Operation) -> Node:
    """The input has the logarithms of the classes' weights."""
    batch, classes = dims(node[0], rank=2)
    bounds = ops.cumulative_sum(ops.softmax(as_dtype(node[0], float64), axis=1), axis=1)
    total = ops.slice_(bounds, starts=(0, classes - 1), sizes=(batch, 1), steps=(1, 1))
    draws = ops.random_uniform(_key(node), shape=(batch, node.attrs["sample_size"]), dtype=float64)
    return as_dtype(ops.searchsorted(bounds, ops.multiply(draws, total), right=True), _dtype(node))


@converts("Dropout")
def dropout(node: Operation) -> list[Node]:
    x, training = node[0], node.constant(2)
    if node.optional(2) is None or (training is not None and not training.any()):
        kept = graph.constant(1, x.dtype if node.version < 10 else bool_)
        return [x, ops.broadcast_to(kept, shape=x.shape)]
    wide = as_float(x)
    ratio = as_dtype(node.scalar(1), wide.dtype) if node.optional(1) else graph.constant(0.5, wide.dtype)
    ratio = ops.where(node.scalar(2), ratio, 0)
    mask = ops.greater_equal(ops.random_uniform(_key(node), shape=x.shape, dtype=wide.dtype), ratio)
    scale = ops.divide(as_dtype(mask, wide.dtype), ops.subtract(1, ratio))
    return [as_dtype(ops.multiply(wide, scale), x.dtype), mask]


def _key(node: Operation) -> Node:
    keys, seed = node.bindings.random_keys, node.attrs["seed"]
    return keys.new() if seed is None else keys.seeded(float(seed))


def _shape(node: Operation) -> tuple[Extent, ...]:
    return node[0].shape if node.inputs else tuple(node.attrs["shape"])


def _dtype(node: Operation) -> DType:
    given = node.attrs["dtype"]
    return node[0].dtype if given is None else element_type(given, f"the result of {node.operator}")
