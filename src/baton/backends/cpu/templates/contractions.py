"""Matrix products and convolutions as register tiles, with their groups' epilogues."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from baton import scalar
from baton.backends.choices import Choice
from baton.backends.cpu.operators import PAIRED, blocked_conv
from baton.backends.cpu.plans import PACKING_IN_ROWS
from baton.backends.cpu.target import CpuTarget
from baton.backends.cpu.templates.generic import SMALLEST_THREADED
from baton.backends.cpu.templates.panels import Panels
from baton.backends.cpu.templates.tiles import CACHE_LINE, Product, band_of_tiles, describe_tile, tile_height
from baton.backends.cpu.templates.vectors import VectorBuilder
from baton.backends.epilogues import Epilogue
from baton.backends.groups import Group
from baton.backends.typical import estimate
from baton.graph import Call
from baton.loops import Builder, LoopKind, Stmt
from baton.ops.windows import Window
from baton.scalar import Expr, Extent, Load
from baton.tensor import broadcast_indices

TASKS_PER_CORE = 8

_MOST_FOLLOWED_BLOCKS = 4
"""Each block of channels is a stream of its own, and the hardware fetches ahead in only a few."""


def matmul(group: Group, target: CpuTarget) -> Stmt:
    """A matrix product runs on a register tile, against weights packed into panels."""
    b, (anchor,) = VectorBuilder(target), group.anchors
    x, w, *marks = (group.tensors[operand] for operand in anchor.args)
    epilogue, dot, panels = Epilogue.of(group, anchor), anchor.attrs["dot"], Panels(group, anchor, w.rank - 2)
    (*batch, height, columns), width = anchor.shape, panels.width
    # Where one matrix serves the whole batch, the batch is just more rows.
    items, rows = ((), (*batch, height)) if scalar.volume(w.shape[:-3]) == 1 else (batch, (height,))

    def product(place: Sequence[Expr], panel: Expr) -> Product:
        item = place[1:]
        name = [*(broadcast_indices(w.shape[:-3], batch, item) if items else [0] * (w.rank - 3)), panel]

        def left(row: Expr, step: Sequence[Expr], part: int) -> Expr:
            *leading, i = *item, *scalar.unravel(row, rows)
            return x[*broadcast_indices(x.shape[:-2], batch, leading), i, step[0] * dot + part]

        def finish(row: Expr, column: Expr, accumulator: Expr) -> None:
            with b.when(panel * width + column < columns):
                epilogue.store(b, (*item, *scalar.unravel(row, rows), panel * width + column), accumulator)

        return Product(
            rows=scalar.volume(rows),
            steps=[w.shape[-2]],
            width=width,
            dtype=anchor.dtype.accumulator,
            left=left,
            right=partial(panels.read, name),
            finish=finish,
            dot=dot,
            is_plain=(lambda row: marks[0][*item, *scalar.unravel(row, rows), 0]) if marks else None,
            is_costly=epilogue.is_costly,
            following=panels.following(name),
            pack=partial(panels.pack, b, name) if panels.are_packed_by_tasks else None,
        )

    row_bytes = x.shape[-1] * x.dtype.size
    _parallelize(b, group, target, (1, *items), w.shape[-3], product, scalar.volume(rows), row_bytes)
    return b.finish()


def conv(group: Group, target: CpuTarget) -> Stmt:
    """A direct convolution runs on a register tile: its rows are pixels, and its columns filters."""
    b, (anchor,) = VectorBuilder(target), group.anchors
    (x, w, *_), epilogue = anchor.args, Epilogue.of(group, anchor)
    (batch, _, *output, _), (groups, panels, runs, *size, run, _) = anchor.shape, w.shape

    def product(item: Sequence[Expr], panel: Expr) -> Product:
        job = conv_product(
            b, group, anchor, item, panel, lambda point, accumulator: epilogue.store(b, point, accumulator)
        )
        return replace(job, is_costly=epilogue.is_costly)

    even_rows = scalar.volume(output) if x.shape[2:-1] == tuple(output) else output[-1]
    fresh = [runs, run, anchor.attrs["dot"], x.dtype.size, *map(min, anchor.attrs["strides"], map(int, size))]
    _parallelize(b, group, target, (batch, groups), panels, product, even_rows, scalar.volume(fresh))
    return b.finish()


def conv_product(
    b: VectorBuilder,
    group: Group,
    conv: Call,
    item: Sequence[Extent],
    panel: Expr,
    store: Callable[[Sequence[Expr], Expr], None],
) -> Product:
    """Describe one image and one group of a convolution as an implicit GEMM.

    The rows are output pixels, and the columns filters.
    """
    x, w, *marks = (group.tensors[operand] for operand in conv.args)
    attrs, (image, which) = conv.attrs, map(scalar.as_expr, item)
    (_, _, *output, block), (groups, _, runs, *size, steps, _), dot = conv.shape, w.shape, attrs["dot"]
    window, columns = Window.of(size, attrs["strides"], None, attrs["dilation"]), attrs["filters"] // groups
    panels = Panels(group, conv, leading=2)
    width = panels.width

    def left(row: Extent, step: Sequence[Extent], part: int) -> Load:
        c = ((which * runs + step[0]) * steps + step[-1]) * dot + part
        pixel = window.source(scalar.unravel(row, output), step[1:-1])
        return x[image, c // x.shape[-1], *pixel, c % x.shape[-1]]

    def lines(first: Extent, height: int, run: Expr) -> list[Load]:
        apart = max(CACHE_LINE // (window.strides[-1] * int(x.shape[-1]) * x.dtype.size), 1)
        rows = range(0, height, apart) if int(runs) > _MOST_FOLLOWED_BLOCKS else ()
        return [left(first + r, [run, *[0] * len(size), 0], 0) for r in rows]

    def finish(row: Expr, column: Expr, accumulator: Expr) -> None:
        f = which * columns + panel * width + column
        with b.when(panel * width + column < columns):
            store((image, f // block, *scalar.unravel(row, output), f % block), accumulator)

    return Product(
        rows=scalar.volume(output),
        steps=w.shape[2:-1],
        width=width,
        dtype=conv.dtype.accumulator,
        left=left,
        right=partial(panels.read, [which, panel]),
        finish=finish,
        dot=dot,
        is_plain=(lambda row: marks[0][image, 0, *scalar.unravel(row, output), 0]) if marks else None,
        following=panels.following([which, panel]),
        pack=partial(panels.pack, b, [which, panel]) if panels.are_packed_by_tasks else None,
        lines=lines,
        may_be_short=estimate(scalar.volume(output)) <= 2,
    )


def _parallelize(
    b: Builder,
    group: Group,
    target: CpuTarget,
    items: Sequence[Extent],
    panels: Extent,
    product: Callable[[Sequence[Expr], Expr], Product],
    even_rows: Extent,
    row_bytes: Extent,
) -> None:
    """Share a product among threads.

    A task is a band of rows against a panel. The first of `items` counts the images, which share their
    panels. `row_bytes` is what each further row adds to the cache.
    """
    item, panel, number = [scalar.Var("item") for _ in items], scalar.Var("panel"), scalar.Var("band")
    (anchor,) = group.anchors
    job, attrs = product(item, panel), anchor.attrs
    height = attrs["height"] or tile_height(job.rows, even_rows, job.width, job.dtype, target, job.dot)
    if job.dot == PAIRED and not attrs["height"] and anchor.op is blocked_conv and isinstance(job.rows, int):
        # A network has many different convolutions, and a last, shorter tile would double the code of each.
        height = next((n for n in range(height, 6, -1) if job.rows % n == 0), height)
    group.choices.append(describe_tile(height, job.width, anchor, target))
    tiles, others = scalar.ceildiv(job.rows, height), scalar.volume([*items, panels])
    work = scalar.volume([*items, job.rows, *job.steps, panels, job.width])
    is_threaded = not (isinstance(work, int) and work < 8 * SMALLEST_THREADED)
    kind = LoopKind.PARALLEL if is_threaded else LoopKind.SERIAL
    if job.pack:
        why = "The operand is not a constant, so packing it beforehand would be a pass through memory."
        group.choices.append(Choice("Outer loop", "over panels, each packed by the task that reads it", why))
        count = estimate(scalar.volume([*items[1:], panels]))
        share, bands = _shares(items[0], estimate(job.rows), count, target.cores if is_threaded else 1)
        counts = [*items[1:], panels, scalar.ceildiv(items[0], share), bands]
        with b.grid(counts, [*item[1:], panel, "part", number], kind) as (*_, part, _):
            job.pack()
            with b.loop(scalar.minimum(share, items[0] - part * share), "image") as position:
                b.let(item[0], part * share + position)
                band_of_tiles(b, job, target, height, scalar.ceildiv(tiles, bands), number)
        return
    band = attrs["band"] or _band(estimate(tiles), estimate(height * row_bytes), estimate(others), target)
    panel_bytes = estimate(scalar.volume([*job.steps, job.width, job.dot, anchor.args[1].dtype.size]))
    # Threads split the outer loop, so each reads its own share of the larger operand and all of the smaller.
    by_panel = estimate(job.rows * row_bytes) < panel_bytes * estimate(panels)
    by_panel = by_panel if attrs["by_panel"] is None else attrs["by_panel"]
    why = "It splits the larger operand." if attrs["by_panel"] is None else "The tuning records chose it."
    group.choices.append(Choice("Outer loop", "over panels" if by_panel else "over bands of rows", why))
    if not by_panel or panel_bytes > target.l2_bytes:
        job = replace(job, following=None)
    order = [(panel, panels), (number, scalar.ceildiv(tiles, band))][:: 1 if by_panel else -1]
    variables, extents = zip(*zip(item, items, strict=True), *order, strict=True)
    with b.grid(extents, variables, kind):
        band_of_tiles(b, job, target, height, band, number)


def _shares(images: Extent, rows: int, panels: int, cores: int) -> tuple[int, int]:
    """Return the images of a task and the bands of an image, given that each task packs its panel anew."""
    known = max(images, 1) if isinstance(images, int) else 1  # A symbolic batch may well be one image.

    def slowest_core(parts: int) -> float:
        # Cores do not run at quite one speed, so small tasks have some worth even where large ones divide.
        return (math.ceil(panels * parts / cores) + 0.15) * (known * rows / parts + PACKING_IN_ROWS)

    parts = min(range(1, TASKS_PER_CORE * (cores - 1) + 2), key=slowest_core)
    return math.ceil(known / parts), math.ceil(parts / known)


def _band(tiles: int, tile_bytes: int, others: int, target: CpuTarget) -> int:
    """Return how many tiles make a task, so that their rows stay in the cache while the panels go by."""
    fitting = max(target.l2_bytes // 4 // tile_bytes, 1)
    bands = max(math.ceil(tiles / fitting), math.ceil(TASKS_PER_CORE * target.cores / others))
    return math.ceil(tiles / bands)
