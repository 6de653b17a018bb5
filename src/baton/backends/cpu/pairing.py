"""Winograd's inner product, for CPUs whose vector adders would sit idle beside their multipliers.

    a0 b0 + a1 b1  =  (a0 + b1) (a1 + b0)  -  a0 a1  -  b0 b1

The last two terms belong to a row or a column alone, so two products cost one multiplication and two
additions. A third, plain, product then keeps both kinds of unit equally busy: three products take the time of
two. Adding a's to b's rounds well only if they are alike in size, so both are scaled first, by powers of two.

Every output of a row then errs by about the same amount, which is harmless if each has enough terms of the
usual size. A row that cannot promise that, because a few of its elements dwarf the rest or one is not finite,
is multiplied as written.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from baton import ops, scalar
from baton.backends.cpu.operators import PAIRED, op
from baton.base.dtype import Array, float32, float64, uint64
from baton.graph import Constant, Fusion, Node, constant, f32, items, sample
from baton.graph.deferred import derived
from baton.scalar import Expr, Op
from baton.tensor import Tensor, compute, sum_over

_SMALLEST_NORMAL = 2.0**-126
_SMALLEST_SCALE = 2.0**-40
_USUAL = (1.0, 0.25)
"""Two usual sizes of a row's elements.

Sparse rows have enough of the first; rows with outliers, the second.
"""

_LEAST_TERM = 2.0**-6
"""A weight is negligible if its product with a usual element is less. One in 80 is, with the first size."""

_FAIR_TERMS = 2.0**-11
"""The least mean term that an output needs. Pairing errs by under 5e-8 a step, which is 1e-4 of this."""

_MOST_NEEDED = 0.15
"""The most of a row that may have to be of the usual size. Beyond it, rows after a ReLU would fall short."""

_LARGEST_PAIRS = 256
"""The limit on the mean square of `a0 a1`. Those products are in the running sum, and so in its error."""

_PLAIN_SIZES = (2.0**60, 2.0**100)
"""A plain row is scaled only to bring it between these, so that its small elements do not underflow."""

_SEED_OF_SIGNS = 0x5EED_0F51
"""It is not a seed that people use, since an input with these very signs would round worse."""


class Rows(NamedTuple):
    """The results of `balanced_rows`."""

    balanced: Node
    sums_of_pairs: Node
    scales: Node
    is_plain: Node


@dataclass(frozen=True)
class Paired:
    """A matrix as `steps[k] * weights[k, j] * columns[j]`, with weights of about 1."""

    steps: Array
    columns: Array
    is_read: Array
    is_used: Array
    """Which rows, and which columns, are not all zero."""
    pair_sums: Array
    """For each column, the sum of the products of its paired weights."""
    needed: Array
    """How many of a row's elements must be of each usual size for every column to have its fair terms."""

    @staticmethod
    def of(matrix: Array) -> Paired | None:
        """Balance a matrix, or return None if it is too sparse or uneven for ordinary rows to be paired."""
        with np.errstate(all="ignore"):
            sizes = _root_mean_square(matrix, "kj,kj->k")
            # Signs at random keep the sum of `a0 a1` small, even where the a's are all positive.
            signs = np.random.default_rng(_SEED_OF_SIGNS).choice(np.array([-1, 1], np.float32), len(matrix))
            steps = signs * _power_of_two(np.maximum(sizes / sizes.max(), _SMALLEST_SCALE))
            weights = matrix / steps[:, None]
            sizes_of_columns = _root_mean_square(weights, "kj,kj->j")
            # Their squares may have vanished in float32.
            tiny = sizes_of_columns < _SMALLEST_SCALE
            sizes_of_columns[tiny] = np.sqrt(np.square(weights[:, tiny], dtype=np.float64).mean(axis=0))
            columns = _power_of_two(sizes_of_columns)
            weights /= columns
        if not (np.isfinite(sizes_of_columns).all() and _SMALLEST_SCALE < sizes.max() < 1 / _SMALLEST_SCALE):
            return None
        # A row or a column of zeros contributes exactly nothing.
        is_read, is_used = np.asarray(matrix.any(axis=1)), sizes_of_columns > 0
        magnitudes, unread = np.abs(weights), np.count_nonzero(~is_read)
        negligible = [
            (magnitudes < _LEAST_TERM / size).sum(axis=0, dtype=np.int32)[is_used].max() for size in _USUAL
        ]
        # At worst, a row's usual elements meet all of a column's negligible weights, and then the next least.
        needed = np.array(negligible) - unread + len(matrix) * _FAIR_TERMS / _LEAST_TERM
        if needed[0] > _MOST_NEEDED * (len(matrix) - unread):
            return None
        firsts, seconds = weights[::PAIRED], weights[1::PAIRED]
        pair_sums = np.einsum("kj,kj->j", firsts[: len(seconds)], seconds, dtype=np.float64)
        return Paired(steps, columns, is_read, is_used, *(x.astype(np.float32) for x in (pair_sums, needed)))

    def rows(self, x: Node) -> Rows:
        """Balance the rows of `x`."""
        operands = self.steps * self.is_read, _starts_of_pairs(len(self.steps)), self.needed
        return Rows(*items(balanced_rows(x, *map(constant, operands))))

    def panels(self, matrix: Constant, width: int) -> Constant:
        """Return the balanced weights as [panels, steps, 3 * width], filled out with zeros."""
        depth, columns = map(int, matrix.shape)
        shape = -(-columns // width), -(-depth // PAIRED), PAIRED * width

        def packed(elements: Array) -> Array:
            panels = np.zeros((shape[0], shape[1] * PAIRED, width), np.float32)
            for panel, start in zip(panels, range(0, columns, width), strict=True):
                part = slice(start, start + width)
                panel[:depth, : columns - start] = (
                    elements[:, part] / self.steps[:, None] / self.columns[part]
                )
            return panels.reshape(shape)

        return derived(f32[shape], packed, matrix)

    def corrected(self, product: Node, rows: Rows, trailing: int = 0) -> Node:
        """Return the true product. `trailing` axes follow that of the columns, as in a convolution."""
        of_rows, row_scales, is_plain = (
            ops.reshape(x, shape=x.shape[:-1]) if trailing else x for x in rows[1:]
        )
        of_columns, scales = (
            constant(x.reshape(-1, *[1] * trailing)) for x in (self.pair_sums, self.columns * self.is_used)
        )
        balanced = ops.where(is_plain, product, ops.subtract(ops.subtract(product, of_rows), of_columns))
        return ops.multiply(ops.multiply(balanced, scales), row_scales)


_STARTS = np.array([1, 0, 0, 1, 0, 0], np.float32)


@op(fusion=Fusion.REDUCTION, samples=[sample(f32[3, 6], f32[6], _STARTS, np.array([3, 5], np.float32))])
def balanced_rows(x: Tensor, steps: Tensor, starts: Tensor, needed: Tensor) -> tuple[Tensor, ...]:
    """Divide each row of `x * steps` by a power of two, so that its elements are of about 1.

    The results are those rows, and for each: the sum of the products of the neighbours that `starts` marks,
    the power of two, and whether it must be multiplied as written, for want of `needed` usual elements.
    Zeros follow each row. They fill its last step, and keep long rows out of each other's cache sets.
    """
    (*rows, depth), (length,) = x.shape, starts.shape
    weighted = compute(x.shape, lambda *at: x[at] * steps[at[-1]])

    def for_each_row(value: Callable[..., Expr]) -> Tensor:
        return compute((*rows, 1), lambda *at: value(*at[:-1]))

    def root_mean_square(*row: Expr) -> Expr:
        # In float64, where no square overflows or vanishes.
        return scalar.apply(Op.SQRT, sum_over(depth, lambda k: _squared(weighted[*row, k])) / int(depth))

    sizes = for_each_row(root_mean_square)
    units = for_each_row(lambda *row: _power_of_two_below(sizes[*row, 0]))

    def has_too_few(row: Sequence[Expr], level: int) -> Expr:
        inverse = 1 / units[*row, 0]
        # Smaller elements count as fractions.
        total = sum_over(depth, lambda k: scalar.minimum(abs(weighted[*row, k]) * inverse, _USUAL[level]))
        return total < needed[level] * _USUAL[level]

    def is_uneven(*row: Expr) -> Expr:
        inverse = 1 / units[*row, 0]

        def squared_pair(k: Expr) -> Expr:
            product = (weighted[*row, k] * inverse) * (weighted[*row, k + 1] * inverse)
            return starts[k] * product * product

        is_tame = (sum_over(depth - 1, squared_pair) <= _LARGEST_PAIRS * int(depth)) & (
            sizes[*row, 0] < math.inf
        )
        return scalar.all_of(has_too_few(row, level) for level in range(len(_USUAL))) | ~is_tame

    # A row of zeros is paired, with the scale 0.
    is_plain = for_each_row(lambda *row: is_uneven(*row) & ~(sizes[*row, 0] <= 0))

    def scale(*row: Expr) -> Expr:
        most, least = (scalar.maximum(units[*row, 0] * (1 / size), _SMALLEST_NORMAL) for size in _PLAIN_SIZES)
        raised = scalar.maximum(scalar.minimum(most, 1), least)
        return scalar.select(is_plain[*row, 0], raised, scalar.select(sizes[*row, 0] > 0, units[*row, 0], 0))

    scales = for_each_row(scale)

    def element(*at: Expr) -> Expr:
        inverse = 1 / scalar.maximum(scales[*at[:-1], 0], _SMALLEST_NORMAL)
        return scalar.select(at[-1] < depth, weighted[at], 0) * inverse

    balanced = compute((*rows, length + 16), element)

    def pairs(*row: Expr) -> Expr:
        return sum_over(length, lambda k: starts[k] * balanced[*row, k] * balanced[*row, k + 1])

    return balanced, for_each_row(pairs), scales, is_plain


def _power_of_two_below(size: Expr) -> Expr:
    """Round a float64 down to a power of two that is a normal float32, as its inverse is."""
    bounded = scalar.select(
        size > _SMALLEST_NORMAL, scalar.minimum(size, 1 / _SMALLEST_NORMAL), _SMALLEST_NORMAL
    )
    return scalar.bitcast(scalar.bitcast(bounded, uint64) >> 52 << 52, float64).cast(float32)


def _squared(x: Expr) -> Expr:
    return x.cast(float64) * x.cast(float64)


def _starts_of_pairs(depth: int) -> Array:
    return np.array(np.arange(depth + -depth % 16) % PAIRED == 0, np.float32)


def _root_mean_square(matrix: Array, subscripts: str) -> Array:
    sums: Array = np.einsum(subscripts, matrix, matrix)
    return np.sqrt(sums / (matrix.size // sums.size))


def _power_of_two(sizes: Array) -> Array:
    """Round each size to the nearest power of two, and 0 to 1."""
    return np.ldexp(np.float32(1), np.frexp(sizes * np.float32(0.5**0.5))[1])
