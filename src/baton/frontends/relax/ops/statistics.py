"""Relax's operators that fold or scan axes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from baton import ops
from baton.base.dtype import Array, dtype_of, float32
from baton.frontends.builders import flattened
from baton.frontends.relax.ops.vocabulary import call, operator, reference_of
from baton.graph import Node, Operator, between, f16, f32, i32, items, rejected, sample
from baton.graph.operator import find_operator
from baton.graph.samples import Sample
from baton.ops.edge_values import edges

_AXES = [
    sample(f32[2, "n", 3], axis=(2, 0), keepdims=True),
    sample(f32[2, 3]),
    sample(between(f16[3, 4], 1, 9), axis=-1),
    sample(f32[2, 3], axis=()),
    rejected(f32[2], axis=1, match="no axis 1"),
]
_INTEGERS = sample(i32[4, 3], axis=0)


def _reduction(name: str, what: str, samples: list[Sample]) -> Operator:
    @operator(
        name,
        reference=reference_of(name),
        samples=samples,
        doc=f"Take the {what} over `axis`: one axis, several, none, or by default all.",
    )
    def reduce(x: Node, axis: Any = None, keepdims: bool = False) -> Node:
        return call(name, x, axis=axis, keepdims=keepdims)

    return reduce


@operator(
    "variance",
    reference=lambda x, **attrs: reference_of("mean_variance")(x, **attrs)[1],
    samples=[*_AXES, _INTEGERS],
)
def variance(x: Node, axis: Any = None, keepdims: bool = False) -> Node:
    """Take the mean square distance from the mean over `axis`. It divides by n, and not by n - 1."""
    return items(call("mean_variance", x, axis=axis, keepdims=keepdims))[1]


def _position(core: Operator, find: Callable[..., Array], best: str) -> Operator:
    def reference(x: Array, *, axis: int | None, keepdims: bool) -> Array:
        return np.asarray(
            find(x.astype(dtype_of(x.dtype).accumulator.numpy), axis, keepdims=keepdims), np.int64
        )

    @operator(
        core.short_name,
        reference=reference,
        samples=[
            sample(f32[3, "n"], axis=-1),
            sample(f32[2, 3], keepdims=True),
            sample(between(i32[9, 2], 0, 2), axis=0, keepdims=True),
            sample(edges(float32)[::-1]),
            rejected(f32[2, 0], axis=1, match="empty"),
        ],
        doc=f"Find the int64 position of the first {best} element along `axis`, or in the flattened tensor.",
    )
    def position(x: Node, axis: int | None = None, keepdims: bool = False) -> Node:
        if axis is not None:
            return core(x, axis=axis, keepdims=keepdims)
        return ops.reshape(core(flattened(x), axis=0), shape=(1,) * (x.rank if keepdims else 0))

    return position


def _scan(name: str) -> Operator:
    """Define a scan that means what Relay's of the same name does."""
    relay = find_operator(name)

    @operator(name, reference=reference_of(name), samples=relay.samples, doc=relay.definition.__doc__)
    def scan(data: Node, axis: int | None = None, dtype: str | None = None, exclusive: bool = False) -> Node:
        return relay(data, axis=axis, dtype=dtype, exclusive=exclusive)

    return scan


cumsum, cumprod = _scan("cumsum"), _scan("cumprod")
argmax, argmin = _position(ops.argmax, np.argmax, "greatest"), _position(ops.argmin, np.argmin, "least")
std = _reduction("std", "square root of the variance", _AXES)

_FOLDS = {"sum": "sum", "prod": "product", "max": "greatest", "min": "least", "mean": "mean"}
for _name, _what in _FOLDS.items():
    _reduction(_name, _what, [*_AXES, _INTEGERS])
