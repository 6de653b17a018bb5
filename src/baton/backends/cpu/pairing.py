"""Winograd's inner product, for CPUs whose vector adders would sit idle beside their multipliers.

    a0 b0 + a1 b1  =  (a0 + b1) (a1 + b0)  -  a0 a1  -  b0 b1

The last two terms belong to a row or a column alone, so two products cost one multiplication and two
additions. A third, plain, product then keeps both kinds of unit equally busy: three products take the time of
two. Adding a's to b's rounds well only if they are alike in size, so both are scaled first, by powers of two.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from baton import ops
from baton.backends.cpu.packed import PAIRED, balanced_rows
from baton.base.dtype import Array
from baton.graph import GetItem, Node, constant

_SMALLEST_SCALE = 2.0**-40
_NEGLIGIBLE = 2.0**-6
"""Of a balanced weight. One in 80 of a normal distribution is below it."""

_MOST_NEGLIGIBLE = 0.15
_SAMPLED = 1 << 14

_SEED_OF_SIGNS = 0x5EED_0F51
"""Not one that people use: an input with these very signs would round worse."""


@dataclass(frozen=True)
class Paired:
    """A matrix as `steps[k] * weights[k, j] * columns[j]`, with weights of about 1."""

    steps: Array
    weights: Array
    columns: Array

    @staticmethod
    def of(matrix: Array) -> Paired | None:
        """None for a sparse or uneven matrix. Errors are in proportion to a typical output of each row,
        which is fair only if every output depends on most inputs."""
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
        k, j = np.random.default_rng(0).integers(matrix.shape, size=(_SAMPLED, 2)).T
        is_dead = (sizes[k] < _SMALLEST_SCALE * sizes.max()) | (sizes_of_columns[j] == 0)
        if np.mean((np.abs(weights[k, j]) < _NEGLIGIBLE) & ~is_dead) > _MOST_NEGLIGIBLE:
            return None
        # A row or a column of zeros contributes exactly nothing.
        return Paired(steps * matrix.any(axis=1), weights, columns * (sizes_of_columns > 0))

    def rows(self, x: Node) -> list[Node]:
        """What `balanced_rows` makes of `x`."""
        whole = balanced_rows(x, constant(self.steps), constant(_starts_of_pairs(len(self.steps))))
        return [GetItem(whole, i) for i in range(3)]

    def panels(self, width: int) -> Array:
        """[panels, steps, 3 * width], filled out with zeros."""
        depth, columns = self.weights.shape
        panels = np.zeros((-(-columns // width), depth + -depth % PAIRED, width), np.float32)
        for panel, start in zip(panels, range(0, columns, width), strict=True):
            panel[:depth, : columns - start] = self.weights[:, start : start + width]
        return panels.reshape(len(panels), -1, PAIRED * width)

    def corrected(self, product: Node, of_rows: Node, row_scales: Node, trailing: int = 0) -> Node:
        """The true product. `trailing` axes follow that of the columns."""
        firsts, seconds = self.weights[::PAIRED], self.weights[1::PAIRED]
        of_columns = np.einsum("kj,kj->j", firsts[: len(seconds)], seconds)
        of_columns, scales = (constant(x.reshape(-1, *[1] * trailing)) for x in (of_columns, self.columns))
        balanced = ops.subtract(ops.subtract(product, of_rows), of_columns)
        return ops.multiply(ops.multiply(balanced, scales), row_scales)


def _starts_of_pairs(depth: int) -> Array:
    return np.array(np.arange(depth + -depth % 16) % PAIRED == 0, np.float32)


def _root_mean_square(matrix: Array, subscripts: str) -> Array:
    sums: Array = np.einsum(subscripts, matrix, matrix)
    return np.sqrt(sums / (matrix.size // sums.size))


def _power_of_two(sizes: Array) -> Array:
    """The nearest, or 1 for 0."""
    return np.ldexp(np.float32(1), np.frexp(sizes * np.float32(0.5**0.5))[1])
