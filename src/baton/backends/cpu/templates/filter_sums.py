"""The gradient of a convolution's filters, as an implicit GEMM that sums over the pixels of every image.

The tile's rows are a filter's weights and its columns are filters, so both operands are read where they lie,
in the blocked layout. The pixels go by in chunks that stay in the cache while a task's tiles pass over them.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from baton import scalar
from baton.backends.compensation import carry
from baton.backends.cpu.operators import factors_in
from baton.backends.cpu.plans import panel_width
from baton.backends.cpu.target import CpuTarget
from baton.backends.cpu.templates.generic import nest
from baton.backends.cpu.templates.tiles import (
    MOST_PLAIN_STEPS,
    Product,
    band_of_tiles,
    describe_tile,
    tile_height,
)
from baton.backends.cpu.templates.vectors import VectorBuilder
from baton.backends.epilogues import Epilogue
from baton.backends.groups import Group
from baton.backends.typical import estimate
from baton.base.dtype import uint32
from baton.loops import LoopKind, Stmt
from baton.ops.windows import Window
from baton.scalar import Expr, Extent

_USUAL_ROWS = 144
"""With fewer rows in a task, fetching each chunk would be much of its time."""


def filter_sums(group: Group, target: CpuTarget) -> Stmt:
    """Each filter's gradient is a sum over all pixels, which register tiles take a chunk at a time."""
    b, (anchor,) = VectorBuilder(target), group.anchors
    (x, g), epilogue = (group.tensors[operand] for operand in anchor.args), Epilogue.of(group, anchor)
    window = Window.of(anchor.attrs["size"], anchor.attrs["strides"], None, anchor.attrs["dilation"])
    (batch, g_blocks, *outer, length, lanes), x_block = g.shape, int(x.shape[-1])
    taps, filters = int(scalar.volume(window.size)), anchor.attrs["filters"]
    width = panel_width(filters, anchor.dtype, target)
    panels, dot = math.ceil(filters / width), 2 if x.dtype is uint32 else 1
    blocks = _blocks_in_a_task(int(x.shape[1]), taps * x_block, panels, target)
    rows, lines = blocks * taps * x_block, scalar.volume([batch, *outer])
    chunk, height = _lines_in_a_chunk(lines, length), tile_height(rows, x_block, width, anchor.dtype, target)
    group.choices.append(describe_tile(height, width, anchor, target))

    def pixel(step: Sequence[Expr]) -> tuple[Expr, list[Expr]]:
        image, *line = scalar.unravel(number * chunk + step[0], [batch, *outer])
        return image, [*line, step[1]]

    def left(row: Expr, step: Sequence[Expr], part: int) -> Expr:
        (block, *tap, c), (image, at) = scalar.unravel(row, [blocks, *window.size, x_block]), pixel(step)
        return factors_in(x[image, band * blocks + block, *window.source(at, tap), c])[part]

    def right(step: Sequence[Expr], column: Expr, part: int) -> Expr:
        (image, at), f = pixel(step), panel * width + column
        return factors_in(g[image, scalar.minimum(f // lanes, g_blocks - 1), *at, f % lanes])[part]

    def finish(row: Expr, column: Expr, accumulator: Expr) -> None:
        b.add_to(totals[0, row, column], accumulator)
        carry(b, totals[0, row, column], totals[1, row, column])

    with b.grid([panels, x.shape[1] // blocks], ["panel", "band"], LoopKind.PARALLEL) as (panel, band):
        totals, axes = b.allocate("totals", [2, rows, width], anchor.dtype), [scalar.Var("i") for _ in "ijk"]
        nest(
            b, totals[axes], scalar.const(0, anchor.dtype), dict(zip(axes, totals.shape, strict=True)), False
        )
        with b.loop(scalar.ceildiv(lines, chunk), "chunk") as number:
            count = chunk if lines % chunk == 0 else scalar.minimum(chunk, lines - number * chunk)
            job = Product(
                rows, [count, length], width, anchor.dtype, left, right, finish, dot, is_costly=True
            )
            band_of_tiles(b, job, target, height, math.ceil(rows / height), 0)
        f, k = scalar.Var("f"), scalar.Var("k")
        block, c, tap = scalar.unravel(k, [blocks, x_block, taps])
        row, point = (block * taps + tap) * x_block + c, [panel * width + f, band * rows + k]
        value = epilogue.value(point, totals[1, row, f] + totals[0, row, f])
        columns = width if filters % width == 0 else scalar.minimum(width, filters - panel * width)
        nest(b, group.outputs[0][point], value, {f: columns, k: rows}, threaded=False)
    return b.finish()


def _blocks_in_a_task(blocks: int, rows_of_each: int, panels: int, target: CpuTarget) -> int:
    """Return a divisor of the blocks of channels that gives a task enough rows, and each core some tasks."""
    most = min(math.ceil(_USUAL_ROWS / rows_of_each), blocks * panels // target.cores)
    return next(n for n in range(max(most, 1), 0, -1) if blocks % n == 0)


def _lines_in_a_chunk(lines: Extent, length: Extent) -> int:
    """Chunks of one length make the tile's loops constant, so a divisor is best unless it is small."""
    most = max(MOST_PLAIN_STEPS // max(estimate(length), 1), 1)
    return next((n for n in range(most, most // 3, -1) if lines % n == 0), most)
