"""Matrix products and convolutions as register tiles, with their groups' epilogues."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from baton import scalar
from baton.backends.cpu.target import CpuTarget
from baton.backends.cpu.templates.tiles import Contraction, contract
from baton.backends.groups import Group
from baton.loops import Builder, Stmt
from baton.ops.windows import Window
from baton.scalar import Expr, Load
from baton.tensor import Compute, Tensor, broadcast_indices

Epilogue = Callable[[Sequence[Expr], Expr], None]
"""Given the anchor's value at a point, store the group's result there."""


def operands_and_epilogue(group: Group, b: Builder) -> tuple[list[Tensor], Epilogue] | None:
    """None unless the anchor reads only inputs, and the rest of the group only its element at one point."""
    assert group.anchor is not None
    anchor, operands = group.tensors[group.anchor], [group.tensors[x] for x in group.anchor.args]
    stored, result = group.stored(anchor), group.outputs[0]
    definition = stored[result]
    if set(stored) != {anchor, result} or not set(operands) <= set(group.inputs):
        return None
    assert isinstance(definition, Compute)

    def store(point: Sequence[Expr], total: Expr) -> None:
        total = total.cast(anchor.dtype)
        value = definition.at(point) if result is not anchor else total
        b.store(
            result[point],
            scalar.transform(value, lambda e: total if isinstance(e, Load) and e.buffer is anchor else e),
        )

    return operands, store


def matmul(group: Group, target: CpuTarget) -> Stmt | None:
    b = Builder()
    if (parts := operands_and_epilogue(group, b)) is None or group.anchor is None:
        return None
    (x, w), store = parts
    *batch, height, columns = group.outputs[0].shape
    # Where one matrix serves the whole batch, the batch is just more rows.
    items, rows = ((), (*batch, height)) if scalar.volume(w.shape[:-3]) == 1 else (batch, (height,))

    def left(item: Sequence[Expr], row: Expr, step: Sequence[Expr]) -> Expr:
        *leading, i = *item, *scalar.unravel(row, rows)
        return x[*broadcast_indices(x.shape[:-2], batch, leading), i, *step]

    def right(item: Sequence[Expr], panel: Expr, step: Sequence[Expr], column: Expr) -> Expr:
        leading = broadcast_indices(w.shape[:-3], batch, item) if items else [0] * (w.rank - 3)
        return w[*leading, panel, *step, column]

    job = Contraction(
        items=items,
        rows=scalar.volume(rows),
        steps=x.shape[-1:],
        columns=columns,
        width=int(w.shape[-1]),
        dtype=group.anchor.dtype.accumulator,
        left=left,
        right=right,
        finish=lambda item, row, column, total: store((*item, *scalar.unravel(row, rows), column), total),
        even_rows=scalar.volume(rows),
        row_elements=x.shape[-1],
    )
    contract(b, job, target)
    return b.finish()


def conv(group: Group, target: CpuTarget) -> Stmt | None:
    """The rows are output pixels, and the columns filters."""
    b = Builder()
    if (parts := operands_and_epilogue(group, b)) is None or group.anchor is None:
        return None
    ((x, w), store), attrs = parts, group.anchor.attrs
    (batch, _, *output, block), (groups, _, runs, *size, run, width) = group.outputs[0].shape, w.shape
    window, columns = Window.of(size, attrs["strides"], None, attrs["dilation"]), attrs["filters"] // groups

    def left(item: Sequence[Expr], row: Expr, step: Sequence[Expr]) -> Expr:
        c, source = (
            (item[1] * runs + step[0]) * run + step[-1],
            window.source(scalar.unravel(row, output), step[1:-1]),
        )
        return x[item[0], c // x.shape[-1], *source, c % x.shape[-1]]

    def finish(item: Sequence[Expr], row: Expr, column: Expr, total: Expr) -> None:
        f = item[1] * columns + column
        store((item[0], f // block, *scalar.unravel(row, output), f % block), total)

    job = Contraction(
        items=(batch, groups),
        rows=scalar.volume(output),
        steps=w.shape[2:-1],
        columns=columns,
        width=int(width),
        dtype=x.dtype.accumulator,
        left=left,
        right=lambda item, panel, step, column: w[item[1], panel, *step, column],
        finish=finish,
        even_rows=scalar.volume(output) if x.shape[2:-1] == tuple(output) else output[-1],
        row_elements=scalar.volume([runs, run, *map(min, window.strides, map(int, size))]),
    )
    contract(b, job, target)
    return b.finish()
