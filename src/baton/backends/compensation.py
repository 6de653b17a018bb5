"""Keep the error of a long sum from growing with its length, by Kahan's compensated summation.

The terms are added to a small total, which every so often is moved into a large one. What the large one
cannot take in without rounding stays in the small one, so nothing is lost.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from baton import scalar
from baton.base.dtype import DType
from baton.loops import Builder
from baton.scalar import Expr, Extent, Load, Reduce, reducers


def needs_compensation(dtype: DType, additions: Extent, most: int) -> bool:
    """Return whether a total of floats may have more than `most` additions, one after another."""
    return dtype.is_float and not (isinstance(additions, int) and additions <= most)


def is_long_sum(fold: Reduce, additions: Extent, most: int) -> bool:
    """Return whether a reduction is a sum of floats that is long enough to need compensation."""
    is_sum = fold.reducer.name == "sum" and reducers.is_standard(fold.reducer)
    return is_sum and needs_compensation(fold.dtype, additions, most)


def carry(b: Builder, small: Load, large: Load) -> None:
    """Move as much of `small` into `large` as it can hold."""
    with b.scope():
        total = b.let("total", large + small)
        left_over = b.let("left_over", small - (total - large))
        # Once the total is infinite, this would be a NaN that the plain sum does not have.
        b.store(small, scalar.select(abs(left_over) < math.inf, left_over, 0))
        b.store(large, total)


def compensated_sum(b: Builder, fold: Reduce, most: int) -> Expr:
    """Emit a sum whose running total is carried after every `most` terms, and give its result."""
    total, carried = (b.variable(name, *fold.reducer.identity) for name in ("sum", "carried"))
    runs = Runs(list(map(scalar.as_extent, fold.extents)), most, lambda: carry(b, total, carried))
    with runs.loops(b) as point:
        b.add_to(total, scalar.substitute(fold.values[0], dict(zip(fold.axes, point, strict=True))))
    b.add_to(total, carried)
    return total


@dataclass(frozen=True)
class Runs:
    """The loops of a sum, cut into runs of at most `most` terms with a call of `between` between each two."""

    extents: Sequence[Extent]
    most: int
    between: Callable[[], None] | None
    """What to emit between two runs. With None, the loops are not cut."""

    @contextmanager
    def loops(self, b: Builder, outer: Sequence[Expr] = (), count: int | None = None) -> Iterator[list[Expr]]:
        """Open the loops inside the point `outer`, or the first `count` of them, and yield their point."""
        point = list(outer)
        with ExitStack() as stack:
            for extent in self.extents[len(point) :][:count]:
                if self.between and len(point) == self._cut_axis:
                    point.append(stack.enter_context(self._cut_loop(b, point, self.between)))
                else:
                    point.append(stack.enter_context(b.loop(extent, "k")))
            yield point

    @property
    def _cut_axis(self) -> int:
        """The innermost loop that, together with those inside it, may have too many terms."""
        volumes = [scalar.volume(self.extents[axis:]) for axis in range(len(self.extents))]
        return max((i for i, n in enumerate(volumes) if not isinstance(n, int) or n > self.most), default=0)

    @contextmanager
    def _cut_loop(self, b: Builder, outer: Sequence[Expr], between: Callable[[], None]) -> Iterator[Expr]:
        extent, *inner = self.extents[len(outer) :]
        length = self.most // max(int(scalar.volume(inner)), 1)
        if isinstance(extent, int) and extent:  # Runs of one length make the loop's bound a constant.
            length = math.ceil(extent / math.ceil(extent / length))
        # There is a run even of an empty loop, since the caller may add terms beside it.
        with b.loop(scalar.maximum(scalar.ceildiv(extent, length), 1), "run") as run:
            with b.when(sum(outer, run) > 0):
                between()
            with b.loop(scalar.minimum(length, extent - run * length), "k") as k:
                yield run * length + k
