"""Depthwise convolution of images, alone or with the convolution that widens its input.

A task fills a padded band of a few channels, and slides the window over that. When a convolution does the
filling, the wide tensor is never more than a band in the cache.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from baton import scalar
from baton.backends.cpu.target import CpuTarget
from baton.backends.cpu.templates.contractions import conv_product
from baton.backends.cpu.templates.tiles import MOST_PLAIN_STEPS, tile, tile_height
from baton.backends.cpu.templates.vectors import VectorBuilder
from baton.backends.epilogues import Epilogue
from baton.backends.groups import Group
from baton.graph import Call
from baton.loops import LoopKind, Stmt
from baton.ops.windows import Window
from baton.scalar import Buffer, Expr


def suits(call: Call, target: CpuTarget) -> bool:
    """Return whether the template takes this call: a small window on a 2-D image of known size."""
    _, _, *image, block = call.args[0].shape
    is_known = all(isinstance(n, int) and n > 0 for n in (*image, *call.shape[2:]))
    # The accumulators here are not compensated.
    is_small = int(scalar.volume(call.args[1].shape[2:-1])) <= MOST_PLAIN_STEPS
    return len(image) == 2 and is_known and is_small and int(block) >= target.lanes(call.dtype.accumulator)


def depthwise(group: Group, target: CpuTarget) -> Stmt | None:
    """Each channel has one filter, so a window slides over a padded band in the cache."""
    return _Writer(group, target).write() if suits(group.anchors[-1], target) else None


class _Writer:
    def __init__(self, group: Group, target: CpuTarget) -> None:
        self._group, self._target, self._b = group, target, VectorBuilder(target)
        *self._widening, self._call = group.anchors
        (x, w), attrs = self._call.args, self._call.attrs
        blocks, self._height, self._width, self._block = map(int, x.shape[1:])
        self._channels, self._lanes = blocks * self._block, target.lanes(x.dtype.accumulator)
        self._vectors = math.ceil(self._channels / self._lanes)
        self._window = Window.of(w.shape[2:4], attrs["strides"], attrs["padding"], attrs["dilation"])
        self._rows, self._columns = map(int, self._call.shape[2:4])
        self._dtype = x.dtype.accumulator
        # Each run of outputs shares its loads. The registers hold its accumulators and a row of taps.
        most = target.registers // 4
        self._run = math.ceil(self._columns / math.ceil(self._columns / most))

    def write(self) -> Stmt:
        b, window = self._b, self._window
        widths = [int(conv.args[1].shape[-1]) // conv.attrs["dot"] for conv in self._widening]
        vectors = widths[0] // self._lanes if widths else 1
        runs, panels = math.ceil(self._columns / self._run), math.ceil(self._vectors / vectors)
        across = int((runs * self._run - 1) * window.strides[1] + window.reach[1])
        across = max(across, int(window.padding[1][0]) + self._width)
        band = self._band(vectors * across * self._lanes * self._dtype.size, panels)
        down = int((band - 1) * window.strides[0] + window.reach[0])
        extents = [self._call.shape[0], math.ceil(self._rows / band), panels]
        with b.grid(extents, ["item", "band", "panel"], LoopKind.PARALLEL) as (item, number, panel):
            padded = b.allocate("padded", [vectors, down, across, self._lanes], self._dtype)
            top = number * band * window.strides[0] - window.padding[0][0]
            self._clear_padding(padded, top)
            (self._widen if self._widening else self._copy)(padded, item, panel, top)
            counts = [
                scalar.minimum(vectors, self._vectors - panel * vectors),
                scalar.minimum(band, self._rows - number * band),
            ]
            with b.loop(counts[0], "vector") as vector:
                number_of_vector = panel * vectors + vector
                for lanes in self._widths(number_of_vector):
                    with b.grid([counts[1], runs], ["row", "run"]) as (row, run):
                        line = [item, number_of_vector * self._lanes, number * band + row]
                        self._slide(padded, vector, row, run * self._run, line, lanes)
        return b.finish()

    def _widths(self, vector: Expr) -> Iterator[int]:
        """Write code once for whole vectors of channels, and again if the last is a short one."""
        whole, left_over = divmod(self._channels, self._lanes)
        with self._b.when(vector < whole):
            yield self._lanes
        if left_over:
            with self._b.when(vector.eq(whole)):
                yield left_over

    def _band(self, row_bytes: int, panels: int) -> int:
        """Return how many output rows make a task.

        Neighbouring bands both fill the rows between them, so each is as tall as possible.
        """
        fitting = max(self._target.l2_bytes // 4 // row_bytes // self._window.strides[0], 4)
        batch, cores = self._call.shape[0], self._target.cores
        others = panels * (batch if isinstance(batch, int) else 1)

        def slowest_core(band: int) -> float:
            filled = (band - 1) * self._window.strides[0] + int(self._window.reach[0])
            return math.ceil(math.ceil(self._rows / band) * others / cores) * min(filled, self._height)

        return min(range(min(fitting, self._rows), 0, -1), key=slowest_core)

    def _clear_padding(self, padded: Buffer, top: Expr) -> None:
        b, (vectors, down, across, lanes), left = self._b, padded.shape, self._window.padding[1][0]

        def clear(start: scalar.Extent, stop: scalar.Extent) -> None:
            with b.loop(stop - start, "x") as x, b.loop(lanes, "lane", LoopKind.VECTORIZED) as lane:
                b.store(padded[vector, y, start + x, lane], 0)

        with b.grid([vectors, down], ["vector", "y"]) as (vector, y):
            with b.when(scalar.in_range([top + y], [self._height])):
                clear(0, left)
                clear(left + self._width, across)
            with b.otherwise():
                clear(0, across)

    def _copy(self, padded: Buffer, item: Expr, vector: Expr, top: Expr) -> None:
        b, source, left = self._b, self._group.tensors[self._call.args[0]], self._window.padding[1][0]
        for lanes in self._widths(vector):
            with (
                b.loop(padded.shape[1], "y") as y,
                b.when(scalar.in_range([top + y], [self._height])),
                b.loop(self._width, "x") as x,
                b.loop(lanes, "lane", LoopKind.VECTORIZED) as lane,
            ):
                c = vector * self._lanes + lane
                value = source[item, c // self._block, top + y, x, c % self._block]
                b.store(padded[0, y, left + x, lane], value.cast(self._dtype))

    def _widen(self, padded: Buffer, item: Expr, panel: Expr, top: Expr) -> None:
        b, (conv,), (vectors, down, *_) = self._b, self._widening, padded.shape
        epilogue, pixels = Epilogue.of(self._group, conv, self._call.args[0]), self._height * self._width

        def store(point: Sequence[Expr], accumulator: Expr) -> None:
            _, block, y, x, lane = point
            with b.when(scalar.in_range([y - top], [down])):
                c, column = block * self._block + lane, self._window.padding[1][0] + x
                place = padded[c // self._lanes - panel * vectors, y - top, column, c % self._lanes]
                b.store(place, epilogue.value(point, accumulator).cast(self._dtype))

        job = conv_product(b, self._group, conv, (item, 0), panel, store)
        job = replace(job, is_costly=epilogue.is_costly, following=None)
        is_even = conv.args[0].shape[2:4] == conv.shape[2:4]
        height = min(
            tile_height(pixels, pixels if is_even else self._width, job.width, job.dtype, self._target),
            pixels,
        )
        first = scalar.maximum(top, 0) * self._width
        end = scalar.minimum(top + down, self._height) * self._width
        with b.loop(scalar.ceildiv(end - first, height), "tile") as position:
            # The image's last tile moves back to fit, and does a few pixels again.
            start = scalar.minimum(first + position * height, pixels - height)
            tile(b, job, self._target, start, height, height)

    def _slide(
        self, padded: Buffer, vector: Expr, row: Expr, start: Expr, line: Sequence[Expr], lanes: int
    ) -> None:
        """Compute one run of outputs. `line` is its item, its first channel and its row."""
        b, window, w = self._b, self._window, self._group.tensors[self._call.args[1]]
        accumulators, (item, channel, y) = b.allocate("accumulators", [self._run, lanes], self._dtype), line

        @contextmanager
        def each_accumulator() -> Iterator[tuple[Expr, Expr]]:
            with (
                b.loop(self._run, "r", LoopKind.UNROLLED) as r,
                b.loop(lanes, "lane", LoopKind.VECTORIZED) as lane,
            ):
                yield r, lane

        with each_accumulator() as (r, lane):
            b.store(accumulators[r, lane], 0)
        across = LoopKind.UNROLLED if window.size[1] <= 7 else LoopKind.SERIAL
        with (
            b.loop(window.size[0], "i") as i,
            b.loop(window.size[1], "j", across) as j,
            each_accumulator() as (r, lane),
        ):
            at, c = replace(window, padding=((0, 0),) * 2).source([row, start + r], [i, j]), channel + lane
            tap = w[0, c // self._block, i, j, c % self._block]
            b.add_to(accumulators[r, lane], padded[vector, *at, lane] * tap.cast(self._dtype))
        with each_accumulator() as (r, lane), b.when(start + r < self._columns):
            c = channel + lane
            point = [item, c // self._block, y, start + r, c % self._block]
            Epilogue.of(self._group, self._call).store(b, point, accumulators[r, lane])
