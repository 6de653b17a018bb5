"""Relax's activations, dropout and padding."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from baton import ops
from baton.base.dtype import Array, dtype_of, float16, float32
from baton.frontends.relax.ops.vocabulary import call, operator, reference_of
from baton.frontends.relay.ops.arguments import nearest
from baton.graph import Node, constant, f16, f32, i32, rejected, sample
from baton.ops.edge_values import edges
from baton.ops.elementwise import as_dtype, in_float64, wide_floats
from baton.tensor import require, require_one_of

_FLOATS = [
    sample(edges(float32)),
    sample(edges(float16)),
    sample(f32[2, "n"]),
    rejected(i32[3], match="kind float"),
]


@operator(
    "nn.relu", reference=reference_of("core.relu"), samples=[sample(edges(float32)), sample(i32[2, "n"])]
)
def relu(data: Node) -> Node:
    """Replace each negative element by 0."""
    return ops.relu(data)


@operator(
    "nn.leakyrelu",
    reference=reference_of("core.leaky_relu"),
    samples=[*_FLOATS, sample(f32[19], alpha=2.0)],
)
def leakyrelu(data: Node, alpha: float = 0.01) -> Node:
    """Multiply each negative element by `alpha`."""
    return ops.leaky_relu(data, alpha=alpha)


@operator("nn.gelu", reference=reference_of("core.gelu"), samples=_FLOATS)
def gelu(data: Node) -> Node:
    """Multiply each element by the normal distribution function of it."""
    return ops.gelu(data)


@operator(
    "nn.gelu_tanh", reference=functools.partial(reference_of("core.gelu"), approximate=True), samples=_FLOATS
)
def gelu_tanh(data: Node) -> Node:
    """Compute `gelu` with its estimate by `tanh`."""
    return ops.gelu(data, approximate=True)


@operator("nn.silu", reference=in_float64(lambda x: x / (1 + np.exp(-x))), samples=_FLOATS)
def silu(data: Node) -> Node:
    """Multiply each element by its sigmoid."""
    (wide,) = wide_floats(data)
    return as_dtype(ops.multiply(wide, ops.sigmoid(wide)), data.dtype)


_ROWS = [sample(f32["n", 19]), sample(f16[3, 2, 2], axis=0), rejected(f32[3], axis=1, match="no axis 1")]


@operator("nn.softmax", reference=reference_of("core.softmax"), samples=_ROWS)
def softmax(data: Node, axis: int = -1) -> Node:
    """Divide `exp(data)` by its sum along `axis`."""
    return ops.softmax(data, axis=axis)


@operator("nn.log_softmax", reference=reference_of("core.log_softmax"), samples=_ROWS)
def log_softmax(data: Node, axis: int = -1) -> Node:
    """Take the logarithm of `softmax`."""
    return ops.log_softmax(data, axis=axis)


@operator(
    "nn.dropout",
    reference=reference_of("nn.dropout"),
    samples=[sample(f32[2, "n"]), sample(f16[3], rate=0.9)],
)
def dropout(data: Node, rate: float = 0.5) -> Node:
    """Give `data` and a mask of ones. As in TVM, nothing is dropped at any rate."""
    return call("nn.dropout", data, rate=rate)


_PAD_MODES = {
    "constant": "constant",
    "reflect": "reflect",
    "replicate": "edge",
    "edge": "edge",
    "circular": "wrap",
}
"""The core's name for each of Relax's modes, which is also NumPy's."""


def _pad_reference(x: Array, *, pad_width: Any, pad_value: float, pad_mode: str) -> Array:
    pairs, value = np.reshape(pad_width, (-1, 2)).tolist(), nearest(pad_value, dtype_of(x.dtype))
    return np.asarray(reference_of("core.pad")(x, value, padding=pairs, mode=_PAD_MODES[pad_mode]))


@operator(
    "nn.pad",
    reference=_pad_reference,
    samples=[
        sample(f32["n", 3], pad_width=(1, 0, 2, 3)),
        sample(i32[2, 4], pad_width=(0, 1, -1, 2), pad_value=7),
        *(
            sample(f16[3, 4], pad_width=(2, 1, 0, 3), pad_mode=mode)
            for mode in ("reflect", "replicate", "circular")
        ),
        rejected(f32[2, 3], pad_width=(1, 1), match="needs 4 entries"),
        rejected(f32[3], pad_width=(1, 1), pad_mode="mirror", match="pad_mode must be"),
    ],
)
def pad(data: Node, pad_width: Any, pad_value: float = 0.0, pad_mode: str = "constant") -> Node:
    """Add elements before and after the first axis, then the second, and so on."""
    require_one_of("pad_mode", pad_mode, _PAD_MODES)
    count = 2 * data.rank
    require(
        len(pad_width) == count, f"pad_width needs {count} entries, two for each axis, not {len(pad_width)}"
    )
    pairs = list(zip(pad_width[::2], pad_width[1::2], strict=True))
    return ops.pad(data, constant(nearest(pad_value, data.dtype)), padding=pairs, mode=_PAD_MODES[pad_mode])
