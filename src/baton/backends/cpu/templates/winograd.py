"""Winograd's convolution: transform tiles of the input, multiply at each point, and transform back.

With many tiles, a task takes a band of them through all three stages while they are in its cache. With
few, the weights are the larger operand: the whole input is transformed first, and a task takes one panel.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from baton import scalar
from baton.backends.cpu.target import CpuTarget
from baton.backends.cpu.templates.tiles import Product, band_of_tiles, tile_height
from baton.backends.cpu.toom_cook import Filter
from baton.backends.epilogues import Epilogue
from baton.backends.groups import Group
from baton.backends.plans import estimate_for_images
from baton.loops import Builder, LoopKind, Stmt
from baton.scalar import Buffer, Expr, Extent


def winograd(group: Group, target: CpuTarget) -> Stmt:
    writer = _Writer(group, target)
    with writer.b.when(scalar.all_of(n > 0 for n in writer.grid)):
        writer.write()
    return writer.b.finish()


class _Writer:
    def __init__(self, group: Group, target: CpuTarget) -> None:
        (anchor,), self.b, self._target = group.anchors, Builder(), target
        self._attrs, self._epilogue = anchor.attrs, Epilogue.of(group, anchor)
        self._x, self._u = (group.tensors[x] for x in anchor.args)
        self._panels, self._points, self._channels, self._width = map(int, self._u.shape)
        self._how, self._lanes = Filter(anchor.attrs["side"], math.isqrt(self._points)), int(anchor.shape[-1])
        self._output = anchor.shape[2:4]
        self.grid = [anchor.shape[0], *(scalar.ceildiv(n, self._how.side) for n in self._output)]
        self._tiles = scalar.volume(self.grid)
        self._usual_tiles = estimate_for_images(self._tiles, anchor.shape[0])
        self._height = anchor.attrs["height"] or tile_height(
            self._tiles, self._tiles, self._width, anchor.dtype, target
        )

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
        """In register tiles. What a task writes stays in the cache, and each core gets as many tasks."""
        written = self._points * self._height * 4 * (self._width + (0 if by_panel else self._channels))
        fitting, cores = max(self._target.l2_bytes // 2 // written, 1), self._target.cores
        count, others = math.ceil(self._usual_tiles / self._height), self._panels if by_panel else 1

        def slowest_core(band: int) -> float:
            # Each task reads its weights again, which costs a fraction of a register tile's time.
            return math.ceil(math.ceil(count / band) * others / cores) * (band + 0.3)

        return min(range(1, min(fitting, count) + 1), key=slowest_core)

    def _planes(self, name: str, tiles: Extent, length: int) -> Buffer:
        """A matrix for each point. The gap keeps one tile's points out of each other's cache sets."""
        return self.b.allocate(name, [self._points, tiles * length + self._lanes], self._x.dtype)

    @contextmanager
    def _each_tile(self, first: Expr, most: int) -> Iterator[Expr]:
        with self.b.loop(scalar.minimum(most, self._tiles - first), "tile") as position:
            yield self.b.let("tile", first + position)

    def _transform_input(self, v: Buffer, tile: Expr, first: Extent, block: Expr) -> None:
        x, (n, *corner), count = self._x, scalar.unravel(tile, self.grid), self._how.count
        top, left = (
            i * self._how.side - before for i, (before, _) in zip(corner, self._attrs["padding"], strict=True)
        )

        def pixel(i: int, j: Expr, lane: Expr) -> Expr:
            at = [top + i, left + j]
            return scalar.select(scalar.in_range(at, x.shape[2:4]), x[n, block, *at, lane], 0)

        def store(i: Expr, j: int, lane: Expr, value: Expr) -> None:
            self.b.store(
                v[i * count + j, (tile - first) * self._channels + block * self._lanes + lane], value
            )

        self._along_both_axes(self._how.of_inputs, count, pixel, store)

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
                finish=lambda tile, column, total: b.store(
                    products[point, (tile - first) * width + column], total
                ),
                following=u[panel, point + 1, 0, 0] if is_from_memory else None,
                sweep=rows,
            )
            band_of_tiles(b, job, self._target, self._height, band, number)
        vectors = width // self._lanes
        with (
            b.loop(
                scalar.minimum(vectors, self._attrs["filters"] // self._lanes - panel * vectors), "block"
            ) as block,
            self._each_tile(first, rows) as tile,
        ):
            start = (tile - first) * width + block * self._lanes
            self._transform_output(
                lambda point, lane: products[point, start + lane], tile, panel * vectors + block
            )

    def _transform_output(self, product: Callable[[Expr, Expr], Expr], tile: Expr, block: Expr) -> None:
        (n, row, column), side = scalar.unravel(tile, self.grid), self._how.side

        def store(i: Expr, j: int, lane: Expr, value: Expr) -> None:
            at = [row * side + i, column * side + j]
            with self.b.when(scalar.in_range(at, self._output)):
                self._epilogue.store(self.b, (n, block, *at, lane), value)

        self._along_both_axes(
            self._how.of_products, side, lambda i, j, lane: product(i * self._how.count + j, lane), store
        )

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
