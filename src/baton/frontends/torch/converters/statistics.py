"""Running extremes, modes, medians that skip NaN, and the positions of adaptive maxima."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from baton import ops, scalar
from baton.base.dtype import float64, int64
from baton.frontends.builders import flattened, reshape
from baton.frontends.control import iterated
from baton.frontends.formulas import Formula, exp, log1p, maximum, where
from baton.frontends.torch.converters.windows import batched
from baton.frontends.torch.operation import Operation, converts, filled, tensor, with_an_axis
from baton.graph import Node
from baton.ops.adaptive_pooling import bins_along
from baton.ops.elementwise import as_dtype
from baton.ops.masks import positions
from baton.scalar import Extent

Join = Callable[[Sequence[Node], Sequence[Node]], Sequence[Node]]
"""An associative function of the totals of two adjacent stretches, the earlier first."""


def _places(x: Node, axis: int) -> Node:
    return positions(x.shape[axis], x.rank - 1 - axis % x.rank)


def _scanned(call: Operation, parts: Sequence[Node], axis: int, join: Join) -> list[Node]:
    """Scan by doubling (Hillis and Steele): after step i, each total covers 2^(i + 1) elements."""
    extent = parts[0].shape[axis]

    def step(i: Node, *totals: Node) -> list[Node]:
        sources = ops.subtract(_places(totals[0], axis), ops.left_shift(1, i))
        earlier = [ops.take(x, ops.maximum(flattened(sources), 0), axis=axis) for x in totals]
        pairs = zip(totals, join(earlier, totals), strict=True)
        return [ops.where(ops.less(sources, 0), alone, joined) for alone, joined in pairs]

    if isinstance(extent, int):
        count: Node | int = max(extent - 1, 0).bit_length()
    else:
        is_needed = ops.less(ops.left_shift(1, positions(63)), tensor(extent, int64))
        count = ops.reduce_sum(as_dtype(is_needed, int64), axes=(0,))
    return iterated(call.context.bindings, count, parts, step, unrolled=16)


@converts("cummax", "cummin")
def running_extreme(call: Operation, x: Node, axis: int) -> list[Node]:
    """Of equal elements, and of NaNs, the last counts."""
    compare = ops.greater_equal if call.name == "cummax" else ops.less_equal

    def join(earlier: Sequence[Node], later: Sequence[Node]) -> list[Node]:
        is_later = ops.bitwise_or(compare(later[0], earlier[0]), ops.not_equal(later[0], later[0]))
        return [ops.where(is_later, b, a) for a, b in zip(earlier, later, strict=True)]

    x = with_an_axis(x)
    return _scanned(call, [x, filled(_places(x, axis), x.shape, int64)], axis, join)


@converts("logcumsumexp", "_logcumsumexp")
def logcumsumexp(call: Operation, x: Node, axis: int) -> Node:
    def join(earlier: Sequence[Node], later: Sequence[Node]) -> list[Node]:
        a, b = Formula(*earlier), Formula(*later)
        return [(maximum(a, b) + log1p(exp(where(a.eq(b), 0, -abs(a - b))))).node]

    return _scanned(call, [as_dtype(with_an_axis(x), float64)], axis, join)[0]


def _as_rows(x: Node, axis: int) -> Node:
    """Move `axis` to the end."""
    x = with_an_axis(x)
    return ops.transpose(x, axes=sorted(range(x.rank), key=lambda a: a == axis % x.rank))


def _ranked(rows: Node, order: Node, rank: Node) -> list[Node]:
    """Return the element of each row that has this `rank` in `order`, and its position."""
    place = ops.take_along(order, rank, axis=-1)
    return [ops.take_along(rows, place, axis=-1), place]


@converts("mode")
def mode(call: Operation, x: Node, axis: int, _keepdims: bool) -> list[Node]:
    """The least of the commonest values, at its last position. No NaN equals another."""
    order = ops.argsort(rows := _as_rows(x, axis), axis=-1)
    values = ops.take_along(rows, order, axis=-1)
    earlier_copies = ops.subtract(_places(rows, -1), ops.searchsorted(values, values))
    counts = ops.where(ops.equal(values, values), earlier_copies, 0)
    return _ranked(rows, order, ops.argmax(counts, axis=-1, keepdims=True))


@converts("nanmedian.dim")
def nanmedian(call: Operation, x: Node, axis: int, _keepdims: bool) -> list[Node]:
    rows = _as_rows(x, axis)
    count = ops.reduce_sum(as_dtype(ops.equal(rows, rows), int64), axes=(-1,), keepdims=True)
    return _ranked(rows, ops.argsort(rows, axis=-1), ops.divide(ops.subtract(count, 1), 2))


@converts("nanmedian.default")
def nanmedian_of_all(call: Operation, x: Node) -> Node:
    """A further NaN changes nothing, except that it gives an empty tensor its answer."""
    row = ops.pad(flattened(x), math.nan, padding=[(0, 1)]) if x.dtype.is_float else flattened(x)
    return nanmedian(call, row, 0, False)[0]  # type: ignore[no-any-return]


@converts("adaptive_max_pool2d.default", "adaptive_max_pool3d.default")
def adaptive_max_pool(call: Operation, x: Node, sizes: Sequence[Extent]) -> list[Node]:
    """A bin's position is that of its first maximum, or of its last NaN."""
    x = batched(x, len(sizes))
    greatest = ops.adaptive_max_pool(x, sizes=sizes)
    places = filled(reshape(positions(scalar.volume(x.shape[2:])), x.shape[2:]), x.shape, int64)
    for axis, size in enumerate(sizes, 2):
        members, places = (bins_along(y, axis, size)[0] for y in (x, places))
        x = ops.reduce_max(members, axes=(axis,))
        is_greatest = ops.equal(members, ops.unsqueeze(x, axes=(axis,)))
        first = ops.reduce_min(ops.where(is_greatest, places, int64.highest), axes=(axis,))
        last_nan = ops.reduce_max(ops.where(ops.equal(members, members), -1, places), axes=(axis,))
        places = ops.where(ops.equal(x, x), first, last_nan)
    return [greatest, places]
