"""Axes that an input names, so that they may not be known until the program runs.

The rank of the result is known all the same. Its extents are picked from the operand's by a few operators
on small vectors, and then read.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from baton import graph, ops, scalar
from baton.base.dtype import int64
from baton.frontends.builders import flattened, provided, reshape
from baton.frontends.onnx.operation import Operation
from baton.graph import Node
from baton.ops.elementwise import as_dtype
from baton.ops.masks import positions
from baton.scalar import Extent
from baton.tensor import axes_of, require


@dataclass(frozen=True)
class LateAxes:
    """Axes of a tensor of some rank, in an int64 vector. Negative ones count from the end."""

    node: Operation
    given: Node
    rank: int

    def __len__(self) -> int:
        return int(self.given.shape[0])

    @property
    def mask(self) -> Node:
        """Whether each axis of the tensor is one of these."""
        places = positions(self.rank, 1)
        matches = [ops.equal(self.given, each) for each in (places, ops.subtract(places, self.rank))]
        return ops.reduce_max(ops.bitwise_or(*matches), axes=(1,))

    def checking(self, x: Node) -> Node:
        """`x`, once it is sure that the axes are in range and distinct."""
        (count,) = self.node.extents_in(ops.reduce_sum(as_dtype(self.mask, int64), axes=(0,)))
        message = f"the axes must be distinct, and from {-self.rank} to {self.rank - 1}"
        return provided(x, scalar.equal(count, len(self)), message)

    def spread(self, values: Node, others: Sequence[Extent]) -> Node:
        """For every axis of the tensor, its entry of `values` if it is one of these, or else of `others`."""
        places = ops.floor_mod(self.given, self.rank)  # It is for `checking` to complain of a wrong one.
        return ops.scatter_elements(self.node.known.tensor(others), places, values, axis=0)

    def without(self, shape: Sequence[Extent]) -> list[Extent]:
        return self.node.extents_in(ops.take(self.node.known.tensor(shape), self._others, axis=0))

    def inserted(self, shape: Sequence[Extent]) -> list[Extent]:
        """A shape of the other axes, with 1 on these."""
        others = LateAxes(self.node, self._others, self.rank)
        return self.node.extents_in(others.spread(self.node.known.tensor(shape), [1] * self.rank))

    def in_pairs(self, shape: Sequence[Extent]) -> list[Extent]:
        """Two extents for each: itself and 1, or on these axes 1 and itself."""
        column, mask = (reshape(x, (self.rank, 1)) for x in (self.node.known.tensor(shape), self.mask))
        pairs = ops.concatenate(ops.where(mask, 1, column), ops.where(mask, column, 1), axis=1)
        return self.node.extents_in(flattened(pairs))

    def around(self, x: Node) -> Node:
        """`x` with three axes, of which the only one of these is the middle."""
        offsets = ops.subtract(positions(self.rank), ops.floor_mod(self.given, self.rank))
        is_in_part = ops.equal(ops.sign(offsets), graph.constant([[-1], [0], [1]], int64))
        parts = ops.reduce_product(ops.where(is_in_part, self.node.known.tensor(x.shape), 1), axes=(1,))
        return reshape(self.checking(x), self.node.extents_in(parts))

    @property
    def _others(self) -> Node:
        return flattened(ops.first_nonzero(ops.bitwise_not(self.mask), count=self.rank - len(self)))


def axes_in(node: Operation, given: Node | None, rank: int) -> tuple[int, ...] | LateAxes:
    """The axes that a vector names, as positions if they are known. None names none."""
    if given is None:
        return ()
    elements = node.known.elements(given)
    if len(known := [axis for axis in elements if isinstance(axis, int)]) == len(elements):
        return axes_of(known, rank)
    require(len(elements) <= rank, f"a tensor of rank {rank} does not have {len(elements)} axes")
    return LateAxes(node, given, rank)
