"""The register tile that every contraction runs on: a few rows by a few vectors of running totals.

Each step of the sum loads one panel row of vectors, broadcasts one element for each row of the tile, and
multiplies every pair. The epilogue takes the totals straight from the registers.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from baton import scalar
from baton.backends.cpu.target import CpuTarget
from baton.backends.cpu.templates.generic import SMALLEST_THREADED
from baton.base.dtype import DType
from baton.loops import Builder, LoopKind
from baton.scalar import Expr, Extent

_MOST_SCATTERED_ROWS = 8
"""Rows that are not a constant distance apart each need an address register."""

_TASKS_PER_CORE = 8


@dataclass(frozen=True)
class Contraction:
    """For each `item`, a product of [rows, *steps] by [*steps, columns], whose columns are in panels."""

    items: Sequence[Extent]
    rows: Extent
    steps: Sequence[Extent]
    columns: Extent
    width: int
    dtype: DType
    left: Callable[[Sequence[Expr], Expr, Sequence[Expr]], Expr]
    """(item, row, step)"""
    right: Callable[[Sequence[Expr], Expr, Sequence[Expr], Expr], Expr]
    """(item, panel, step, column in the panel)"""
    finish: Callable[[Sequence[Expr], Expr, Expr, Expr], None]
    """(item, row, column, total)"""
    even_rows: Extent
    """Rows are a constant distance apart within each run of this many."""
    row_elements: Extent
    """How many elements of the left operand each further row brings into the cache."""


def contract(b: Builder, job: Contraction, target: CpuTarget) -> None:
    height = tile_height(job, target)
    panels, tiles = scalar.ceildiv(job.columns, job.width), scalar.ceildiv(job.rows, height)
    band = _band(job, height, target)
    bands = scalar.ceildiv(tiles, band)
    work = scalar.volume([*job.items, job.rows, *job.steps, job.columns])
    is_small = isinstance(work, int) and work < 8 * SMALLEST_THREADED
    # Threads split the outer loop, so each reads its own share of the larger operand and all of the smaller.
    by_panel = _estimate(job.rows * job.row_elements) < _estimate(scalar.volume([*job.steps, job.columns]))
    order = [("panel", panels), ("band", bands)][:: 1 if by_panel else -1]
    names, extents = zip(*[("item", n) for n in job.items], *order, strict=True)
    with b.grid(extents, names, LoopKind.SERIAL if is_small else LoopKind.PARALLEL) as (*item, outer, inner):
        panel, number = (outer, inner) if by_panel else (inner, outer)
        first, whole = number * band, job.rows // height
        with b.loop(scalar.minimum(band, whole - first), "tile") as tile:
            _tile(b, job, target, item, panel, (first + tile) * height, height)
        with b.when((number + 1 >= bands) & scalar.as_expr(job.rows % height > 0)):
            _last_tile(b, job, target, item, panel, height)


def tile_height(job: Contraction, target: CpuTarget) -> int:
    vectors = job.width // target.lanes(job.dtype)
    most = min((target.registers - vectors - 1) // vectors, 14)
    if job.even_rows == job.rows and isinstance(job.rows, int):
        return math.ceil(job.rows / math.ceil(job.rows / most))
    if job.even_rows == job.rows or most <= _MOST_SCATTERED_ROWS:
        return min(most, _MOST_SCATTERED_ROWS)
    dividing = [height for height in range(7, most + 1) if job.even_rows % height == 0]
    return max(dividing, default=_MOST_SCATTERED_ROWS)


def _band(job: Contraction, height: int, target: CpuTarget) -> int:
    """How many tiles make a task: their rows stay in the cache while the panels go by."""
    fitting = target.l2_bytes // 4 // (_estimate(job.row_elements) * height * job.dtype.size)
    tiles = math.ceil(_estimate(job.rows) / height)
    others = _estimate(scalar.volume([*job.items, scalar.ceildiv(job.columns, job.width)]))
    bands = max(math.ceil(tiles / max(fitting, 1)), math.ceil(_TASKS_PER_CORE * target.cores / others))
    return math.ceil(tiles / bands)


def _estimate(extent: Extent) -> int:
    """A guess that only speed depends on."""
    return max(1, scalar.evaluate(extent, dict.fromkeys(scalar.variables(extent), 32)))


def _last_tile(
    b: Builder, job: Contraction, target: CpuTarget, item: Sequence[Expr], panel: Expr, height: int
) -> None:
    start, left_over = job.rows // height * height, job.rows % height
    if isinstance(left_over, int):
        _tile(b, job, target, item, panel, start, left_over)
        return
    # One row is what decoding a token takes, so it does not pay for a whole tile.
    with b.when(left_over <= 1):
        _tile(b, job, target, item, panel, start, 1)
    with b.otherwise():
        _tile(b, job, target, item, panel, start, height - 1, may_overhang=True)


def _tile(
    b: Builder,
    job: Contraction,
    target: CpuTarget,
    item: Sequence[Expr],
    panel: Expr,
    start: Extent,
    height: int,
    may_overhang: bool = False,
) -> None:
    lanes = target.lanes(job.dtype)
    shape = (height, job.width // lanes)
    totals = b.allocate("totals", (*shape, lanes), job.dtype)

    def each_total(body: Callable[[Expr, Expr, scalar.Load], None]) -> None:
        with (
            b.grid(shape, "rv", LoopKind.UNROLLED) as (r, v),
            b.loop(lanes, "lane", LoopKind.VECTORIZED) as lane,
        ):
            body(start + r, v * lanes + lane, totals[r, v, lane])

    def multiply(row: Expr, column: Expr, total: scalar.Load) -> None:
        row = scalar.minimum(row, job.rows - 1) if may_overhang else row
        b.add_to(
            total,
            job.left(item, row, step).cast(job.dtype) * job.right(item, panel, step, column).cast(job.dtype),
        )

    def finish(row: Expr, column: Expr, total: scalar.Load) -> None:
        column = panel * job.width + column
        with b.when(row < job.rows), b.when(column < job.columns):
            job.finish(item, row, column, total)

    each_total(lambda row, column, total: b.store(total, 0))
    with b.grid(job.steps, "k" * len(job.steps)) as step:
        each_total(multiply)
    each_total(finish)
