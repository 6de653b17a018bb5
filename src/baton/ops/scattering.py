"""Writing a copy of a tensor at positions that another holds. Negative positions count from the end.

Updates are applied in row-major order, so with the reduction "update" the last one to a place remains.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from baton import scalar
from baton.base import numerics
from baton.base.accuracy import Accuracy
from baton.base.dtype import Array, DType, dtype_of, float32, float64, int64
from baton.graph import Call, Node, Operator, between, boolean, f16, f32, i8, i32, i64, rejected, sample, u8
from baton.loops import Builder, LoopKind
from baton.ops.binary import divide, equal, multiply, subtract
from baton.ops.core import op
from baton.ops.edge_values import edge_pairs
from baton.ops.elementwise import ANYTHING, NUMBERS, as_dtype, where
from baton.ops.gradients import Gradient, numbered, shaped_like, zeros_like
from baton.ops.indexing import gather_nd, take_along
from baton.scalar import Extent
from baton.tensor import Tensor, axis_of, elementwise, require_one_of, require_shape, same_dtype
from baton.tensor.compute import updated

# How each reduction joins an old element and an update: as an expression, and in NumPy.
_REDUCTIONS: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "update": (lambda _, new: new, lambda _, new: new),
    "add": (operator.add, np.add),
    "mul": (operator.mul, np.multiply),
    "min": (scalar.minimum, numerics.minimum),
    "max": (scalar.maximum, numerics.maximum),
}

_MOST_IN_FLOAT32 = 128


def _scatter(
    x: Tensor, updates: Tensor, gathered: Any, apart: int, meeting: Extent, reduction: str
) -> Tensor:
    """`gathered` is the opposite operation, whose definition has the checked place of each update."""
    require_one_of("reduction", reduction, _REDUCTIONS)
    same_dtype(x, updates, kinds=NUMBERS if reduction in ("add", "mul") else ANYTHING)
    require_shape(updates, gathered.shape, "updates")
    wide = joining_dtype(x.dtype, reduction, meeting)

    def write(b: Builder, y: Tensor) -> None:
        # Updates that differ in the first `apart` axes never meet.
        with (
            b.grid(updates.shape[:apart], kind=LoopKind.PARALLEL) as outer,
            b.grid(updates.shape[apart:]) as inner,
        ):
            place = y[gathered.definition.at((*outer, *inner)).indices]
            b.store(place, _REDUCTIONS[reduction][0](place, updates[*outer, *inner].cast(wide)))

    y = updated(x, write, wide)
    return y if wide is x.dtype else elementwise(lambda element: element.cast(x.dtype), y)


def joining_dtype(dtype: DType, reduction: str, meeting: Extent) -> DType:
    """Return the dtype in which updates join the result, if as many as `meeting` may go to one place.

    A float16 sum would stop growing at 2048, and a long float32 one would lose digits.
    """
    if (
        reduction == "add"
        and dtype.is_float
        and not (isinstance(meeting, int) and meeting <= _MOST_IN_FLOAT32)
    ):
        return float64
    return dtype.accumulator if reduction in ("add", "mul") else dtype


def _accuracy(*, reduction: str, **_: Any) -> Accuracy:
    return {"add": Accuracy.NORMWISE, "mul": Accuracy.RELATIVE}.get(reduction, Accuracy.EXACT)


def _scatter_reference(gather: Any) -> Callable[..., Array]:
    """Gathering each element's own number shows where the updates go."""

    def reference(x: Array, indices: Array, updates: Array, *, reduction: str, **attrs: Any) -> Array:
        places = gather.reference(np.arange(x.size).reshape(x.shape), indices, **attrs).ravel()
        wide = joining_dtype(dtype_of(x.dtype), reduction, updates.size).numpy
        y, updates, join = x.flatten().astype(wide), updates.astype(wide), _REDUCTIONS[reduction][1]
        if isinstance(join, np.ufunc):
            join.at(y, places, updates.ravel())
        else:
            for place, update in zip(places, updates.flat, strict=True):
                y[place] = join(y[place], update)
        return y.reshape(x.shape).astype(x.dtype)

    return reference


def _scatter_gradient(
    scatter: Callable[..., Node], gather: Callable[[Node], Node], reduction: str, *values: Node
) -> tuple[Node, Node]:
    """For `x` and the updates, given `scatter(x, updates, reduction)` and its opposite."""
    g, y, x, updates = values
    match reduction:
        case "add":
            return g, gather(g)
        case "update":
            numbers = numbered(updates.shape)
            is_last = equal(gather(scatter(zeros_like(x, int64), numbers, "update")), numbers)
            return scatter(g, zeros_like(updates), "update"), where(is_last, gather(g), 0)
        case "mul":
            # The product of the other updates is the whole over this one, with the zeros kept apart.
            def of_others(terms: Node) -> Node:
                return subtract(gather(scatter(zeros_like(x, terms.dtype), terms, "add")), terms)

            is_zero = equal(updates, 0)
            factors, zeros = where(is_zero, 1, updates), of_others(as_dtype(is_zero, int64))
            others = divide(gather(scatter(multiply(g, x), factors, "mul")), factors)
            # A lone zero stays a factor, for the second derivative.
            lone = where(equal(zeros, 1), of_others(where(is_zero, updates, 0)), 0)
            return scatter(g, updates, "mul"), multiply(others, where(equal(zeros, 0), 1, lone))
    x_wins, update_wins = equal(x, y), equal(updates, gather(y))
    share = divide(g, scatter(as_dtype(x_wins, g.dtype), as_dtype(update_wins, g.dtype), "add"))
    return where(x_wins, share, 0), where(update_wins, gather(share), 0)


def _gradient_of(gather: Operator) -> Gradient:
    def gradient(
        g: Node, y: Call, x: Node, indices: Node, updates: Node, *, reduction: str, **attrs: Any
    ) -> list[Node | None]:
        def scatter(into: Node, values: Node, how: str) -> Node:
            return y.op(into, indices, values, reduction=how, **attrs)

        def gathered(source: Node) -> Node:
            return shaped_like(gather(source, indices, **attrs), updates)

        of_x, of_updates = _scatter_gradient(scatter, gathered, reduction, g, y, x, updates)
        return [of_x, None, of_updates]

    return gradient


@op(
    accuracy=_accuracy,
    updates_in_place=True,
    reference=_scatter_reference(take_along),
    gradient=_gradient_of(take_along),
    samples=[
        *(sample(f32[2, 4], between(i64[2, 7], -4, 4), f32[2, 7], axis=-1, reduction=r) for r in _REDUCTIONS),
        sample(edge_pairs(float32)[0], np.arange(100), edge_pairs(float32)[1], axis=0, reduction="max"),
        sample(i32[3, 4], between(i8[5, 2], -3, 3), i32[5, 2], axis=0, reduction="add"),
        sample(f16["n", "m"], between(u8["n", 3], 0, 5), f16["n", 3], axis=1),
        sample(np.full(1, 2048, "f2"), np.zeros(4, "i1"), np.ones(4, "f2"), axis=0, reduction="add"),
        sample(boolean[3, 2], i64[0, 2], boolean[0, 2], axis=0),
        rejected(f32[3], i64[2], f32[3], axis=0, match="updates has shape"),
        rejected(f32[3], i64[2], f32[2], axis=0, reduction="mean", match="reduction must be"),
        rejected(boolean[3], i64[2], boolean[2], axis=0, reduction="add", match="not bool"),
    ],
)
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int, reduction: str = "update"
) -> Tensor:
    """Put `updates` where `take_along` would read. They "update", "add", "mul", or take "min" or "max"."""
    gathered = take_along.definition(x, indices, axis=axis)
    axis = axis_of(axis, x.rank)
    return _scatter(x, updates, gathered, axis, indices.shape[axis], reduction)


@op(
    accuracy=_accuracy,
    updates_in_place=True,
    reference=_scatter_reference(gather_nd),
    gradient=_gradient_of(gather_nd),
    samples=[
        *(sample(f32[3, 2, 3], between(i64[6, 2], -2, 2), f32[6, 3], reduction=r) for r in _REDUCTIONS),
        sample(i32[3, 4], between(i32[2, 5, 2], -3, 3), i32[2, 5], reduction="min"),
        sample(f16["n", "m"], between(i64["n", 3, 1], -5, 5), f16["n", 3], batch_dims=1, reduction="add"),
        sample(boolean[2, 3], np.array([1, -1]), boolean[()]),
        sample(f32[3, 0], np.array([[7]]), f32[1, 0]),
        rejected(f32[3, 2], i64[4, 1], f32[4], match="updates has shape"),
        rejected(f32[3, 2], i64[4, 3], f32[4], match="1 to 2 coordinates"),
    ],
)
def scatter_nd(
    x: Tensor, indices: Tensor, updates: Tensor, *, batch_dims: int = 0, reduction: str = "update"
) -> Tensor:
    """Put `updates` where `gather_nd` would read. They "update", "add", "mul", or take "min" or "max"."""
    gathered = gather_nd.definition(x, indices, batch_dims=batch_dims)
    return _scatter(x, updates, gathered, batch_dims, scalar.volume(indices.shape[batch_dims:-1]), reduction)
