"""What the operators' gradients share. Each gradient itself is beside its operator.

A gradient takes `g`, the gradient of the result, then the result `y`, the operands and the attributes.
Their extents are numbers or symbols, never `ANY`. It may need an operator of a later module, which it finds
in `ops` when it is called.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from baton import ops, scalar
from baton.base.dtype import DType, bool_, int64
from baton.graph import Node, constant
from baton.scalar import Extent

Gradient = Callable[..., Sequence[Node | None]]


def no_gradient(g: Node, y: Node, *operands: Node, **attrs: Any) -> list[None]:
    """For an operator whose result is constant wherever it is continuous."""
    return [None] * len(operands)


def zeros_like(x: Node, dtype: DType | None = None) -> Node:
    return ops.broadcast_to(constant(0, dtype or x.dtype), shape=x.shape)


def shaped_like(g: Node, x: Node) -> Node:
    """`g` with the extents of `x`, which may be the same ones written in another way."""
    return _reshaped(g, x.shape)


def numbered(shape: Sequence[Extent]) -> Node:
    """The tensor in which each element is its own row-major position."""
    return ops.reshape(ops.iota(extent=scalar.volume(shape), dtype=int64), shape=shape)


def sum_to(g: Node, shape: Sequence[Extent]) -> Node:
    """The transpose of a broadcast from `shape`."""
    split: list[Extent] = []
    summed: list[int] = []
    for full, extent in zip(g.shape, [*[1] * (g.rank - len(shape)), *shape], strict=True):
        copies = 1 if full == extent else scalar.as_extent(scalar.select(scalar.equal(extent, 1), full, 1))
        # A symbol may turn out to be 1 or not. Either way the axis is its copies times itself.
        if copies != 1:
            summed.append(len(split))
            split.append(copies)
        if copies == 1 or extent != 1:
            split.append(extent)
    g = _reshaped(g, split)
    return _reshaped(ops.reduce_sum(g, axes=summed) if summed else g, shape)


def _reshaped(x: Node, shape: Sequence[Extent]) -> Node:
    return x if x.shape == tuple(shape) else ops.reshape(x, shape=shape)


def broadcasting(gradient: Gradient) -> Gradient:
    """Complete a `gradient` that takes no account of its operands' being broadcast."""

    def summed(g: Node, y: Node, *operands: Node) -> list[Node | None]:
        parts = zip(gradient(g, y, *operands), operands, strict=True)
        return [part and sum_to(part, x.shape) for part, x in parts]

    return summed


def moved_back(g: Node, x: Node, move: Callable[[Node], Node]) -> Node:
    """The transpose of any `move` that only copies elements. Moving their numbers shows where each went."""
    sources = ops.unsqueeze(move(numbered(x.shape)), axes=(-1,))
    flat = ops.reshape(zeros_like(x), shape=(scalar.volume(x.shape),))
    return ops.reshape(ops.scatter_nd(flat, sources, g, reduction="add"), shape=x.shape)


def sum_of_filling(g: Node, x: Node, fill: Callable[[Node, Node], Node]) -> Node:
    """The gradient of the 0-d `value` in `fill(x, value)`."""
    is_filled = fill(zeros_like(x, bool_), constant(True))
    return ops.reduce_sum(ops.where(is_filled, g, 0), axes=range(g.rank))
