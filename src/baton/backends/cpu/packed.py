"""Contractions on operands that are laid out for the register tile, and the pass that brings them in.

Weights are cut into panels of a few vectors' width, each stored in the order in which a tile reads it.
"""

from __future__ import annotations

import math

from baton import ops, scalar
from baton.backends.cpu.target import CpuTarget
from baton.base.dtype import DType
from baton.base.rewrite import RuleSet, rule
from baton.graph import Call, Constant, Function, Fusion, Node, Vocabulary
from baton.ops.windows import Padding, Window
from baton.scalar import Expr, Extent
from baton.tensor import Tensor, broadcast_indices, broadcast_shapes, compute, sum_over

op = Vocabulary("cpu.").op

_FEWEST_ROWS_PACKED = 4
"""Packing at run time copies the whole operand, which fewer rows than this would not repay."""


@op(fusion=Fusion.CONTRACTION)
def packed_matmul(a: Tensor, b: Tensor, *, columns: Extent, dtype: DType) -> Tensor:
    """`a` [..., m, k] times the first `columns` columns of `b`, which is [..., panels, k, width]."""
    (*a_batch, rows, depth), (*b_batch, _, _, width) = a.shape, b.shape
    batch, wide = broadcast_shapes(a_batch, b_batch), dtype.accumulator

    def element(*point: Expr) -> Expr:
        *item, i, j = point
        a_item, b_item = broadcast_indices(a_batch, batch, item), broadcast_indices(b_batch, batch, item)
        total = sum_over(
            depth, lambda k: a[*a_item, i, k].cast(wide) * b[*b_item, j // width, k, j % width].cast(wide)
        )
        return total.cast(dtype)

    return compute((*batch, rows, columns), element)


@op(fusion=Fusion.CONTRACTION)
def blocked_conv(
    x: Tensor, w: Tensor, *, filters: int, block: int, strides: tuple[int, ...], dilation: tuple[int, ...]
) -> Tensor:
    """A convolution of blocks, without padding. `w` is [groups, panels, runs, *window, run, width]."""
    (batch, _, *image, x_block), (groups, _, runs, *size, run, width) = x.shape, w.shape
    window, wide = Window.of(size, strides, None, dilation), x.dtype.accumulator

    def element(n: Expr, f_block: Expr, *rest: Expr) -> Expr:
        f = f_block * block + rest[-1]
        group, column = f // (filters // groups), f % (filters // groups)

        def product(*step: Expr) -> Expr:
            c = (group * runs + step[0]) * run + step[-1]
            value = x[n, c // x_block, *window.source(rest[:-1], step[1:-1]), c % x_block]
            return value.cast(wide) * w[group, column // width, *step, column % width].cast(wide)

        return sum_over((runs, *size, run), product).cast(x.dtype)

    return compute((batch, filters // block, *window.output_shape(image), block), element)


@op(fusion=Fusion.CONTRACTION)
def depthwise_conv(
    x: Tensor, w: Tensor, *, strides: tuple[int, ...], padding: Padding, dilation: tuple[int, ...]
) -> Tensor:
    """Each channel of the blocks `x` under its own filter. `w` is [1, blocks, *window, block]."""
    (batch, blocks, *image, block), size = x.shape, w.shape[2:-1]
    window, wide = Window.of(size, strides, padding, dilation), x.dtype.accumulator

    def element(n: Expr, c: Expr, *rest: Expr) -> Expr:
        def product(*tap: Expr) -> Expr:
            source = window.source(rest[:-1], tap)
            value = scalar.select(scalar.in_range(source, image), x[n, c, *source, rest[-1]], 0)
            return value.cast(wide) * w[0, c, *tap, rest[-1]].cast(wide)

        return sum_over(size, product).cast(x.dtype)

    return compute((batch, blocks, *window.output_shape(image), block), element)


def panel_width(columns: Extent, dtype: DType, target: CpuTarget) -> int:
    """The widest panel that wastes few columns on padding."""
    lanes, most = target.lanes(dtype.accumulator), 4 if target.registers >= 32 else 3
    if not isinstance(columns, int):
        return 2 * lanes
    needed = math.ceil(columns / lanes)
    # A narrower tile loads more for each multiplication, which costs about this much.
    return lanes * min(range(most, 0, -1), key=lambda v: math.ceil(needed / v) * v * (1 + 0.25 / v**2))


def channel_block(channels: int, dtype: DType, target: CpuTarget) -> int:
    """Channels that do not fill whole vectors stay together, as one block."""
    lanes = target.lanes(dtype.accumulator)
    return lanes if channels % lanes == 0 else channels


def in_panels(x: Node, axis: int, width: int) -> Node:
    """Split `axis` into [panels, width], with zeros to fill the last panel."""
    panels = scalar.ceildiv(x.shape[axis], width)
    padding = [(0, panels * width - n if i == axis else 0) for i, n in enumerate(x.shape)]
    padded = x if padding[axis] == (0, 0) else ops.pad(x, 0, padding=padding)
    return ops.reshape(padded, shape=(*x.shape[:axis], panels, width, *x.shape[axis + 1 :]))


@rule(ops.matmul, ops.integer_matmul)
def pack_matmul(call: Call, target: CpuTarget) -> Node | None:
    a, b = call.args
    rows = scalar.volume(a.shape[-2:-1] if b.rank > 2 else a.shape[:-1])
    if 0 in (*a.shape, *b.shape) or a.shape[-1] != b.shape[-2] or b.shape[-1] == 1:
        return None
    if not isinstance(b, Constant) and isinstance(rows, int) and rows < _FEWEST_ROWS_PACKED:
        return None
    last = b.rank - 1
    panels = in_panels(b, last, panel_width(b.shape[-1], call.dtype, target))
    packed = ops.transpose(panels, axes=(*range(last - 1), last, last - 1, last + 1))
    return packed_matmul(a, packed, columns=b.shape[-1], dtype=call.dtype)


@rule(ops.conv)
def pack_conv(call: Call, target: CpuTarget) -> Node | None:
    (x, w), groups = call.args, call.attrs["groups"]
    if (
        0 in (*x.shape, *w.shape)
        or not w.tensor_type.is_static
        or not isinstance(channels := x.shape[1], int)
    ):
        return None
    filters, depth, *size = map(int, w.shape)
    window = Window.of(size, call.attrs["strides"], call.attrs["padding"], call.attrs["dilation"])
    geometry = {"strides": window.strides, "dilation": window.dilation}
    x_block, block = (channel_block(n, x.dtype, target) for n in (channels, filters))
    if groups == channels == filters > 1:
        taps = ops.to_blocks(ops.reshape(w, shape=(1, filters, *size)), block=block)
        return ops.from_blocks(
            depthwise_conv(ops.to_blocks(x, block=block), taps, padding=window.padding, **geometry)
        )
    # A tile reads its input one element at a time, so a few channels may as well stay where they are.
    x_block = 1 if channels < target.lanes(x.dtype) and x.head is not ops.from_blocks else x_block
    blocks = ops.reshape(x, shape=(*x.shape, 1)) if x_block == 1 else ops.to_blocks(x, block=x_block)
    if set(window.padding) != {(0, 0)}:
        blocks = ops.pad(blocks, 0, padding=((0, 0), (0, 0), *window.padding, (0, 0)))
    run = math.gcd(depth, x_block)
    grouped = ops.reshape(w, shape=(groups, filters // groups, depth // run, run, *size))
    panels = in_panels(grouped, 1, panel_width(filters // groups, x.dtype, target))
    packed = ops.transpose(panels, axes=(0, 1, 3, *range(5, panels.rank), 4, 2))
    return ops.from_blocks(blocked_conv(blocks, packed, filters=filters, block=block, **geometry))


_PACK = RuleSet[Node, CpuTarget]([pack_matmul, pack_conv])


def pack_contractions(function: Function, target: CpuTarget) -> Function:
    return function.with_body(_PACK.rewrite(function.body, target))
