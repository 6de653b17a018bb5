"""Running totals along an axis. Floats run in float64, so that a long scan loses no digits."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from baton.base import numerics
from baton.base.dtype import Array, DType, dtype_of, float32, float64, int32
from baton.graph import Node, boolean, f16, f32, f64, rejected, sample, u8
from baton.ops.binary import add, multiply
from baton.ops.core import op
from baton.ops.edge_values import edges
from baton.ops.elementwise import NUMBERS
from baton.tensor import Tensor, axis_of, require_shape, same_dtype
from baton.tensor.script import allocate, cast, grid, output, parallel_grid, script

Step = Callable[..., Any]
"""From the total so far and an element of each operand, the next total."""


def _running_dtype(dtype: DType) -> DType:
    return float64 if dtype.is_float else dtype


@script
def _run(
    step: Step, start: int, operands: Sequence[Tensor], axis: int, exclusive: bool, reverse: bool
) -> Any:
    """The axes after `axis` run innermost, so that memory is read in order."""
    shape, dtype = operands[0].shape, operands[0].dtype
    y, is_compensated = output(shape, dtype), step is operator.add and dtype is float64
    for outer in parallel_grid(shape[:axis]):
        totals = allocate(shape[axis + 1 :], _running_dtype(dtype))
        lost = allocate(totals.shape if is_compensated else (), totals.dtype)
        for inner in grid(totals.shape):
            totals[inner] = start
            if is_compensated:
                lost[inner] = 0
        for i in range(shape[axis]):
            for inner in grid(totals.shape):
                point = (*outer, shape[axis] - 1 - i if reverse else i, *inner)
                before, items = totals[inner], [cast(x[point], totals.dtype) for x in operands]
                totals[inner] = after = step(before, *items)
                if is_compensated:
                    # Knuth's two-sum. It is NaN once the total is not finite, and then nothing has been lost.
                    added, earlier = after - before, lost[inner]
                    error = (before - (after - added)) + (items[0] - added)
                    lost[inner] = earlier + error if abs(error) < math.inf else earlier
                    before, after = before + earlier, after + lost[inner]
                y[point] = before if exclusive else after
    return y


def _scan(step: Step, start: int, *operands: Tensor, axis: int, exclusive: bool, reverse: bool) -> Tensor:
    same_dtype(*operands, kinds=NUMBERS)
    y: Tensor = _run(step, start, operands, axis_of(axis, operands[0].rank), exclusive, reverse)
    return y


def cumulative_reference(fold: np.ufunc) -> Callable[..., Array]:
    def reference(x: Array, *, axis: int, exclusive: bool, reverse: bool) -> Array:
        wide, direction = _running_dtype(dtype_of(x.dtype)).numpy, -1 if reverse else 1
        if fold is np.add and x.dtype == np.float64:
            wide = numerics.summing_type(x.dtype, x.shape[axis])
        rows = np.insert(np.moveaxis(x, axis, 0)[::direction].astype(wide), 0, fold.identity, 0)
        totals = fold.accumulate(rows, 0, wide)
        return np.moveaxis((totals[:-1] if exclusive else totals[1:])[::direction], 0, axis).astype(x.dtype)

    return reference


_SAMPLES = [
    sample(f32[2, 19], axis=-1),
    sample(f32[4, 3], axis=0, exclusive=True),
    sample(f64["n", "m", 2], axis=1, reverse=True),
    sample(edges(float32)[::-1], axis=0),
    sample(edges(float32), axis=0, exclusive=True, reverse=True),
    sample(edges(int32), axis=0),
    sample(u8[2, 9], axis=1),
    sample(f16[3, 0], axis=1),
    rejected(boolean[3], axis=0, match="not bool"),
    rejected(f32[()], axis=0, match="no axis 0"),
]


@op(
    reference=cumulative_reference(np.add),
    gradient=lambda g, y, x, reverse, **attrs: [cumulative_sum(g, reverse=not reverse, **attrs)],
    samples=[*_SAMPLES, sample(np.ones(2100, np.float16), axis=0)],
)
def cumulative_sum(x: Tensor, *, axis: int, exclusive: bool = False, reverse: bool = False) -> Tensor:
    """Return the sum of each element and those before it, or in `reverse` after it.

    `exclusive` leaves it out.
    """
    return _scan(operator.add, 0, x, axis=axis, exclusive=exclusive, reverse=reverse)


def _product_gradient(g: Node, y: Node, x: Node, *, axis: int, exclusive: bool, reverse: bool) -> list[Node]:
    """Dividing the products by `x` would be shorter, but wrong at a zero."""
    if exclusive:
        return [multiply(y, linear_recurrence(x, g, axis=axis, reverse=not reverse))]
    later = linear_recurrence(x, multiply(x, g), axis=axis, reverse=not reverse)
    return [multiply(cumulative_product(x, axis=axis, exclusive=True, reverse=reverse), add(g, later))]


@op(reference=cumulative_reference(np.multiply), gradient=_product_gradient, samples=_SAMPLES)
def cumulative_product(x: Tensor, *, axis: int, exclusive: bool = False, reverse: bool = False) -> Tensor:
    """Return the product of each element and those before, or in `reverse` after.

    `exclusive` leaves it out.
    """
    return _scan(operator.mul, 1, x, axis=axis, exclusive=exclusive, reverse=reverse)


def _recurrence_reference(a: Array, b: Array, *, axis: int, reverse: bool) -> Array:
    y = np.zeros(a.shape, _running_dtype(dtype_of(a.dtype)).numpy)
    states, factors, terms = (np.moveaxis(x, axis, 0)[:: -1 if reverse else 1] for x in (y, a, b))
    for i in range(len(states) - 1):
        states[i + 1] = factors[i] * states[i] + terms[i]
    return y.astype(a.dtype)


def _recurrence_gradient(g: Node, y: Node, a: Node, b: Node, *, axis: int, reverse: bool) -> list[Node]:
    backwards = linear_recurrence(a, g, axis=axis, reverse=not reverse)
    return [multiply(backwards, y), backwards]


@op(
    reference=_recurrence_reference,
    gradient=_recurrence_gradient,
    samples=[
        sample(f32[2, 9], f32[2, 9], axis=-1),
        sample(f16["n", 3], f16["n", 3], axis=0, reverse=True),
        sample(u8[0], u8[0], axis=0),
        rejected(f32[3], f32[1], axis=0, match="b has shape"),
    ],
)
def linear_recurrence(a: Tensor, b: Tensor, *, axis: int, reverse: bool = False) -> Tensor:
    """`y[0] = 0` and `y[i + 1] = a[i] * y[i] + b[i]` along `axis`, or in `reverse` from its end."""
    require_shape(b, a.shape, "b")
    return _scan(lambda y, a, b: a * y + b, 0, a, b, axis=axis, exclusive=True, reverse=reverse)
