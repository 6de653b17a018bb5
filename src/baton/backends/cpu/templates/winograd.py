"""Winograd's convolution: transform tiles of the input, multiply at each point, and transform back.

With many tiles, a task takes a band of them through all three stages while they are in its cache. With
few, the weights are the larger operand: the whole input is transformed first, and a task takes one panel.
A tile that fails the guard goes through all that with the others, and is then convolved directly.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from baton import scalar
from baton.backends.cpu.evenness import is_even
from baton.backends.cpu.target import CpuTarget
from baton.backends.cpu.templates.tiles import Product, Stretch, band_of_tiles, describe_tile, tile_height
from baton.backends.cpu.templates.tiles import tile as register_tile
from baton.backends.cpu.toom_cook import Filter
from baton.backends.epilogues import Epilogue
from baton.backends.groups import Group
from baton.backends.typical import estimate
from baton.base.dtype import bool_
from baton.loops import Builder, LoopKind, Stmt
from baton.scalar import Buffer, Expr, Extent


def winograd(group: Group, target: CpuTarget) -> Stmt:
    """Tiles of the image are transformed, multiplied point by point, and transformed back."""
    writer = _Writer(group, target)
    with writer.b.when(scalar.all_of(n > 0 for n in writer.grid)):
        writer.write()
    return writer.b.finish()


class _Writer:
    def __init__(self, group: Group, target: CpuTarget) -> None:
        (anchor,), self.b, self._target = group.anchors, Builder(), target
        self._attrs, self._epilogue = anchor.attrs, Epilogue.of(group, anchor)
        self._x, self._u, self._w, self._cells = (group.tensors[x] for x in anchor.args)
        self._panels, self._points, self._channels, self._width = map(int, self._u.shape)
        self._how, self._lanes = Filter(anchor.attrs["side"], math.isqrt(self._points)), int(anchor.shape[-1])
        self._output = anchor.shape[2:4]
        self.grid = [anchor.shape[0], *(scalar.ceildiv(n, self._how.side) for n in self._output)]
        self._tiles = scalar.volume(self.grid)
        self._usual_tiles = estimate(self._tiles)
        self._height = anchor.attrs["height"] or tile_height(
            self._tiles, self._tiles, self._width, anchor.dtype, target
        )
        group.choices.append(describe_tile(self._height, self._width, anchor, target))

    def write(self) -> None:
        b, by_panel, tiles = self.b, self._attrs["by_panel"], self._tiles
        by_panel = self._usual_tiles < self._attrs["filters"] if by_panel is None else by_panel
        band = self._attrs["band"] or self._band(by_panel)
        bands = scalar.ceildiv(scalar.ceildiv(tiles, self._height), band)
        if by_panel:
            v = self._planes("inputs", tiles, self._channels)
            blocks = self._channels // self._lanes
            with b.grid([blocks, tiles], ["block", "tile"], LoopKind.PARALLEL) as (block, tile):
                self._transform_input(v, tile, 0, block)
            with b.grid([self._panels, bands], ["panel", "band"], LoopKind.PARALLEL) as (panel, number):
                self._panel(v, 0, panel, band, number)
            return
        with b.loop(bands, "band", LoopKind.PARALLEL) as number:
            rows = band * self._height
            v = self._planes("inputs", rows, self._channels)
            with (
                b.loop(self._channels // self._lanes, "block") as block,
                self._each_tile(number * rows, rows) as tile,
            ):
                self._transform_input(v, tile, number * rows, block)
            with b.loop(self._panels, "panel") as panel:
                self._panel(v, number * rows, panel, band, number)

    def _band(self, by_panel: bool) -> int:
        """Count a task's register tiles, so that its output stays in the cache and cores share evenly."""
        written = self._points * self._height * 4 * (self._width + (0 if by_panel else self._channels))
        fitting, cores = max(self._target.l2_bytes // 2 // written, 1), self._target.cores
        count, others = math.ceil(self._usual_tiles / self._height), self._panels if by_panel else 1

        def slowest_core(band: int) -> float:
            # Each task reads its weights again, which costs a fraction of a register tile's time.
            return math.ceil(math.ceil(count / band) * others / cores) * (band + 0.3)

        return min(range(1, min(fitting, count) + 1), key=slowest_core)

    def _planes(self, name: str, tiles: Extent, length: int) -> Buffer:
        """Allocate a matrix for each point. A gap keeps one tile's points out of each other's cache sets."""
        return self.b.allocate(name, [self._points, tiles * length + self._lanes], self._x.dtype)

    @contextmanager
    def _each_tile(self, first: Expr, most: int) -> Iterator[Expr]:
        with self.b.loop(scalar.minimum(most, self._tiles - first), "tile") as position:
            yield self.b.let("tile", first + position)

    def _place(self, tile: Expr) -> tuple[Expr, Expr, Expr]:
        """Return a tile's image, and the row and column of its first output."""
        n, row, column = scalar.unravel(tile, self.grid)
        return n, row * self._how.side, column * self._how.side

    def _pixel(self, tile: Expr, block: Expr, i: Extent, j: Expr, lane: Expr) -> Expr:
        x, (n, row, column), ((top, _), (left, _)) = self._x, self._place(tile), self._attrs["padding"]
        at = [row + i - top, column + j - left]
        return scalar.select(scalar.in_range(at, x.shape[2:4]), x[n, block, *at, lane], 0)

    def _store_output(self, tile: Expr, block: Expr, i: Expr, j: Extent, lane: Expr, value: Expr) -> None:
        n, row, column = self._place(tile)
        with self.b.when(scalar.in_range(at := [row + i, column + j], self._output)):
            self._epilogue.store(self.b, (n, block, *at, lane), value)

    def _transform_input(self, v: Buffer, tile: Expr, first: Extent, block: Expr) -> None:
        count = self._how.count

        def store(i: Expr, j: int, lane: Expr, value: Expr) -> None:
            self.b.store(
                v[i * count + j, (tile - first) * self._channels + block * self._lanes + lane], value
            )

        self._along_both_axes(self._how.of_inputs, count, partial(self._pixel, tile, block), store)

    def _panel(self, v: Buffer, origin: Extent, panel: Expr, band: int, number: Expr) -> None:
        b, u, width, rows = self.b, self._u, self._width, band * self._height
        products, first = self._planes("products", rows, width), number * rows
        is_from_memory = scalar.volume(u.shape) * 4 > self._target.l2_bytes
        with b.loop(self._points, "point") as point:
            job = Product(
                rows=self._tiles,
                steps=[self._channels],
                width=width,
                dtype=u.dtype,
                left=lambda tile, step, _: v[point, (tile - origin) * self._channels + step[0]],
                right=lambda step, column, _: u[panel, point, step[0], column],
                finish=lambda tile, column, accumulator: b.store(
                    products[point, (tile - first) * width + column], accumulator
                ),
                following=Stretch(u[panel, point + 1, 0, 0]) if is_from_memory else None,
                sweep=rows,
            )
            band_of_tiles(b, job, self._target, self._height, band, number)
        vectors, passed = width // self._lanes, b.allocate("passed", [rows], bool_)
        with self._each_tile(first, rows) as tile:
            n, *corner = self._place(tile)
            b.store(passed[tile - first], is_even(self._cells, n, corner, self._how.count, self._channels))
            with b.when(~passed[tile - first]):
                self._convolve_directly(tile, panel)
        with (
            b.loop(
                scalar.minimum(vectors, self._attrs["filters"] // self._lanes - panel * vectors), "block"
            ) as block,
            self._each_tile(first, rows) as tile,
            b.when(passed[tile - first]),
        ):
            start = (tile - first) * width + block * self._lanes
            self._along_both_axes(
                self._how.of_products,
                self._how.side,
                lambda i, j, lane: products[i * self._how.count + j, start + lane],
                partial(self._store_output, tile, panel * vectors + block),
            )

    def _convolve_directly(self, tile: Expr, panel: Expr) -> None:
        """Copy a tile's pixels with their padding, and run a register tile on each row of its outputs."""
        b, w, lanes, side, count = self.b, self._w, self._lanes, self._how.side, self._how.count
        patch = b.allocate("patch", [self._channels // lanes, count, count, lanes], w.dtype)
        with b.grid(patch.shape[:-1]) as (block, y, x), b.loop(lanes, "lane", LoopKind.VECTORIZED) as lane:
            b.store(patch[block, y, x, lane], self._pixel(tile, block, y, x, lane))

        def finish(j: Expr, column: Expr, accumulator: Expr) -> None:
            with b.when((f := panel * self._width + column) < self._attrs["filters"]):
                self._store_output(tile, f // lanes, i, j, f % lanes, accumulator)

        with b.loop(side, "i") as i:
            job = Product(
                rows=side,
                steps=w.shape[1:-1],
                width=self._width,
                dtype=w.dtype,
                left=lambda j, step, _: patch[step[0], i + step[1], j + step[2], step[3]],
                right=lambda step, column, _: w[panel, *step, column],
                finish=finish,
                is_costly=True,
            )
            register_tile(b, job, self._target, 0, side, side)

    def _along_both_axes(
        self,
        transform: Callable[[Sequence[Expr]], list[Expr]],
        results: int,
        read: Callable[[int, Expr, Expr], Expr],
        write: Callable[[Expr, int, Expr, Expr], None],
    ) -> None:
        b, count = self.b, self._how.count
        half = b.allocate("half", [results, count, self._lanes], self._x.dtype)
        with b.loop(count, "j") as column, b.loop(self._lanes, "lane", LoopKind.VECTORIZED) as lane:
            for i, value in enumerate(
                transform([b.let("value", read(i, column, lane)) for i in range(count)])
            ):
                b.store(half[i, column, lane], value)
        with b.loop(results, "i") as row, b.loop(self._lanes, "lane", LoopKind.VECTORIZED) as lane:
            values = transform([b.let("value", half[row, j, lane]) for j in range(count)])
            for j, value in enumerate([b.let("value", value) for value in values]):
                write(row, j, lane, value)
