"""Axes that an input names, so that they may not be known until the program runs.

The rank of the result is known all the same, and each of its extents is a choice among the operand's.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from baton import scalar
from baton.frontends.onnx.converters.common import provided, reshape, simplest
from baton.frontends.onnx.operation import Operation
from baton.graph import Node
from baton.scalar import Expr, Extent
from baton.tensor import axes_of


@dataclass(frozen=True)
class Axes:
    positions: tuple[Extent, ...]
    rank: int

    @staticmethod
    def of(given: Sequence[Extent], rank: int) -> Axes:
        """Negative axes count from the end."""
        known = iter(axes_of([axis for axis in given if isinstance(axis, int)], rank))
        positions = [next(known) if isinstance(a, int) else scalar.select(a < 0, a + rank, a) for a in given]
        return Axes(tuple(positions), rank)

    @property
    def known(self) -> tuple[int, ...] | None:
        integers = tuple([axis for axis in self.positions if isinstance(axis, int)])
        return integers if len(integers) == len(self.positions) else None

    def checking(self, x: Node) -> Node:
        """`x`, once it is sure that the axes are in range and distinct."""
        inside = scalar.in_range(self.positions, [self.rank] * len(self.positions))
        distinct = [~scalar.equal(a, b) for a, b in itertools.combinations(self.positions, 2)]
        complaint = f"the axes must be distinct, and from {-self.rank} to {self.rank - 1}"
        return provided(x, scalar.all_of([inside, *distinct]), complaint)

    def spread(self, values: Sequence[Extent], others: Sequence[Extent]) -> list[Extent]:
        """For every axis of the tensor, its entry of `values` if it is among these, or else of `others`."""
        found = list(others)
        for axis, (position, value) in itertools.product(
            range(self.rank), zip(self.positions, values, strict=True)
        ):
            found[axis] = _choose(scalar.equal(position, axis), value, found[axis])
        return found

    def replacing(self, shape: Sequence[Extent], extent: Extent) -> list[Extent]:
        return self.spread([extent] * len(self.positions), shape)

    def only(self, shape: Sequence[Extent]) -> list[Extent]:
        """`shape` with 1 on every other axis."""
        return self.spread([_pick(shape, axis) for axis in self.positions], [1] * self.rank)

    def without(self, shape: Sequence[Extent]) -> list[Extent]:
        return [_pick(shape, axis) for axis in self._others]

    def inserted(self, shape: Sequence[Extent]) -> list[Extent]:
        """A shape of the other axes, with 1 on these."""
        return Axes(self._others, self.rank).spread(shape, [1] * self.rank)

    @property
    def _others(self) -> tuple[Extent, ...]:
        # The k-th of them comes after every axis up to which there are no more than k.
        counts = list(itertools.accumulate(self.replacing([1] * self.rank, 0)))
        return tuple(
            [sum(_choose(n <= k, 1, 0) for n in counts) for k in range(self.rank - len(self.positions))]
        )


def around_axis(node: Operation, x: Node, axes: Axes) -> tuple[Node, int]:
    """`x` and the one axis in `axes`. If that is not known, it becomes the middle one of three."""
    if axes.known is not None:
        return x, axes.known[0]
    (position,), places = axes.positions, list(enumerate(x.shape))
    before = scalar.volume(_choose(position > axis, n, 1) for axis, n in places)
    after = scalar.volume(_choose(position < axis, n, 1) for axis, n in places)
    return reshape(axes.checking(x), node.bindings.settled([before, _pick(x.shape, position), after])), 1


def _choose(condition: Expr | bool, then: Extent, otherwise: Extent) -> Extent:
    return then if then == otherwise else simplest(scalar.select(condition, then, otherwise))


def _pick(values: Sequence[Extent], position: Extent) -> Extent:
    picked: Extent = values[-1] if values else 1
    for place, value in enumerate(values[:-1]):
        picked = _choose(scalar.equal(position, place), value, picked)
    return picked
