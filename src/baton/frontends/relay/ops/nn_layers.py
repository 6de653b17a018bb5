"""The activations of `relay.nn`, and its other layers that keep the shape."""

from __future__ import annotations

import numpy as np

from baton import ops
from baton.base import numerics
from baton.base.dtype import Array
from baton.frontends.relay.ops.nn_operands import vectors_along_axis
from baton.frontends.relay.ops.vocabulary import composite
from baton.graph import Node, Operator, constant, f16, f32, i32, rejected, sample
from baton.ops.elementwise import in_float64
from baton.tensor import axis_of, require_shape


def along(x: Node, axis: int, vector: Node, role: str) -> Node:
    """Shape a vector to broadcast along `axis` of `x`."""
    axis = axis_of(axis, x.rank)
    require_shape(vector, [x.shape[axis]], role)
    shape = (x.shape[axis],) + (1,) * (x.rank - 1 - axis)
    return vector if vector.shape == shape else ops.reshape(vector, shape=shape)


def along_reference(x: Array, axis: int, vector: Array) -> Array:
    return vector.reshape(len(vector), *[1] * (x.ndim - 1 - axis % x.ndim))


def filled(like: Node, value: float) -> Node:
    return ops.broadcast_to(constant(value, like.dtype), shape=like.shape)


@composite(
    name="nn.bias_add",
    reference=lambda x, bias, axis: x + along_reference(x, axis, bias),
    infer=vectors_along_axis,
    samples=[
        sample(f32["n", 3, 2, 4], f32[3]),
        sample(i32[2, 3, 4], i32[4], axis=-1),
        rejected(f32[2, 3], f32[1], match="bias has shape"),
        rejected(f32[3], f32[3], match="no axis 1"),
    ],
)
def bias_add(data: Node, bias: Node, *, axis: int = 1) -> Node:
    """Add the vector `bias` along `axis`."""
    return ops.add(data, along(data, axis, bias, "bias"))


@composite(
    name="nn.relu",
    reference=lambda x: numerics.maximum(x, np.zeros_like(x)),
    samples=[sample(f32[2, "n"]), sample(i32[5])],
)
def relu(data: Node) -> Node:
    """`maximum(data, 0)`."""
    return ops.relu(data)


@composite(
    defaults_in_text={"alpha": 0.25},
    name="nn.leaky_relu",
    reference=in_float64(lambda x, alpha: np.where(x < 0, alpha * x, x)),
    samples=[sample(f32[2, "n"]), sample(f16[5], alpha=2)],
)
def leaky_relu(data: Node, *, alpha: float = 0.01) -> Node:
    """`alpha * data` where `data` is negative, and `data` elsewhere."""
    return ops.leaky_relu(data, alpha=float(alpha))


@composite(
    name="nn.prelu",
    reference=lambda x, alpha, axis: np.where(x < 0, x * along_reference(x, axis, alpha), x),
    infer=vectors_along_axis,
    samples=[
        sample(f32[2, 3, 4], f32[3]),
        sample(f16["n", 4], f16[4], axis=-1),
        rejected(f32[2, 3], f32[2], match="alpha has shape"),
    ],
)
def prelu(data: Node, alpha: Node, *, axis: int = 1) -> Node:
    """`leaky_relu` with a vector of slopes along `axis`."""
    return ops.prelu(data, along(data, axis, alpha, "alpha"))


def _define_softmax(name: str, core: Operator, doc: str) -> None:
    def definition(data: Node, *, axis: int = -1) -> Node:
        return core(data, axis=axis)

    definition.__doc__ = doc
    samples = [sample(f32["n", 5]), sample(f16[2, 3, 2], axis=1), rejected(i32[3], match="kind float")]
    composite(name=name, reference=core.reference, samples=samples)(definition)


_define_softmax("nn.softmax", ops.softmax, "`exp(data)` divided by its sum along `axis`.")
_define_softmax("nn.fast_softmax", ops.softmax, "The same as `nn.softmax`.")
_define_softmax("nn.log_softmax", ops.log_softmax, "The logarithm of `nn.softmax`.")


@composite(
    name="nn.dropout",
    reference=lambda x, rate: (x, np.ones_like(x)),
    samples=[sample(f32[2, "n"]), sample(f16[3], rate=0.9)],
)
def dropout(data: Node, *, rate: float = 0.5) -> tuple[Node, Node]:
    """`data` and a mask of ones: inference drops nothing."""
    return data, filled(data, 1)
