"""The parts of a group that `passes.attention` found, as templates need them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from baton import ops, scalar
from baton.backends.groups import Group
from baton.graph import Call
from baton.loops import Builder
from baton.ops.shape import matching_axes
from baton.scalar import Expr, Extent
from baton.tensor import axes_of, broadcast_indices


class Attention:
    """The two products of an attention group.

    `scores` multiplies the queries by the keys. Work on each of its rows, such as a softmax, makes weights,
    and `weighted_values` multiplies those by the values.
    """

    def __init__(self, group: Group) -> None:
        self.group = group
        self.scores, self.weighted_values = group.anchors
        *self.heads, self.rows, self.features = self.weighted_values.shape
        self.keys, self.depth = self.scores.shape[-1], self.scores.args[0].shape[-1]

    def head_of(self, head: Sequence[Expr], shape: Sequence[Extent]) -> list[Expr]:
        """Return a head's leading indices in a tensor of `shape`, which may merge or split the heads."""
        return _reshaped(head, self.heads, shape[:-2])

    def reader(self, product: Call, side: int, head: Sequence[Expr]) -> Callable[[Extent, Extent], Expr]:
        """Return a function that reads one head's matrix of an operand, through any fused rearrangement."""
        operand = product.args[side]
        item = broadcast_indices(operand.shape[:-2], product.shape[:-2], self.head_of(head, product.shape))
        element = self.group.element(operand)
        return lambda i, j: element.at([*item, i, j])

    def store(self, b: Builder, head: Sequence[Expr], row: Extent, feature: Expr, value: Expr) -> None:
        """Store one element of the result, through the transposes, reshapes and casts that end the group."""
        point: Sequence[Extent] = [*head, row, feature]
        value = value.cast(self.weighted_values.dtype)
        for call in self.group.members[self.group.members.index(self.weighted_values) + 1 :]:
            if call.op is ops.cast:
                value = value.cast(call.dtype)
            elif call.op is ops.transpose:
                point = [point[axis] for axis in axes_of(call.attrs["axes"], call.rank)]
            else:
                point = _reshaped(point, call.args[0].shape, call.shape)
        with b.when(scalar.all_of([row < self.rows, feature < self.features])):
            b.store(self.group.outputs[0][point], value)


def _reshaped(point: Sequence[Extent], old: Sequence[Extent], new: Sequence[Extent]) -> list[Expr]:
    return [
        i
        for ours, theirs in matching_axes(old, new)
        for i in scalar.unravel(scalar.ravel(point[ours], old[ours]), new[theirs])
    ]
