"""The three ways in which a block multiplies tiles in shared memory.

In each, a thread's accumulators are a grid: some rows of the tile by some of its columns. Which column of the
product goes to which row of the right operand's tile is free, since the copy can fetch them in any order.
It is chosen so that each thread's columns come in runs of neighbours, which it stores as vectors.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from baton import scalar
from baton.backends.cuda.plans import PADDING_BYTES, PANEL_BYTES, TENSOR_CORE_DEPTH, WARPGROUP_ROWS
from baton.backends.cuda.target import WARP
from baton.base.dtype import DType, float32
from baton.loops import Builder, LoopKind
from baton.scalar import Buffer, Expr, Extent, Load


@dataclass(frozen=True)
class Tile:
    """An operand's tile in shared memory."""

    element: Callable[[Extent, Extent], Load]
    """It takes a line of the tile, and a position in that line."""
    is_transposed: bool = False
    """Whether each line is a step of the sum, rather than a row or a column of the result."""

    def __call__(self, i: Extent, k: Extent) -> Load:
        """Return the element for a row or column of the result, at a step of the sum."""
        return self.element(k, i) if self.is_transposed else self.element(i, k)


Slots = Callable[[Extent], Tile]
"""Gives the tile in one slot of a pipeline."""


class Multiplier:
    """A way of dividing a block's tile among its threads, and of multiplying into their accumulators."""

    threads: int
    grid: tuple[int, int]
    """The numbers of rows and of columns that each thread has."""
    is_asynchronous = False
    """Whether a product goes on after `add_product`, until `wait`."""

    _SHARERS: int
    """How many neighbouring threads have the same rows."""
    _PAIR: int
    """How many neighbouring rows of the right operand's tile each of those takes at a time."""

    def __init__(self, b: Builder, rows: int, columns: int, operand: DType, accumulator: DType) -> None:
        self._b, self.rows, self.columns = b, rows, columns
        self.operand, self.accumulator = operand, accumulator

    @property
    def terms_per_addition(self) -> int:
        """How many products are summed before an accumulator is rounded again."""
        return 1

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape in which a thread holds its accumulators."""
        return self.grid

    def at(self, i: Extent, j: Extent) -> Sequence[Extent]:
        """Return where in that shape a point of the grid is."""
        return i, j

    def row(self, thread: Expr, i: Extent) -> Expr:
        """Return the row of the tile that is a thread's `i`th."""
        raise NotImplementedError

    def column(self, thread: Expr, j: Extent, run: int = 1) -> Expr:
        """Return the column of the tile that is a thread's `j`th, if they were copied for runs of `run`."""
        run = max(run, self._PAIR)
        return (
            self._first_column(thread) + (j // run * self._SHARERS + thread % self._SHARERS) * run + j % run
        )

    def copied_column(self, position: Expr, run: int) -> Expr:
        """Return the column that belongs in a row of the right operand's tile."""
        if run <= self._PAIR:
            return position
        group, turn, sharer, part = scalar.unravel(
            position, [self.columns // (run * self._SHARERS), run // self._PAIR, self._SHARERS, self._PAIR]
        )
        return (group * self._SHARERS + sharer) * run + turn * self._PAIR + part

    def _first_column(self, thread: Expr) -> Extent:
        return 0

    def allocate_slots(
        self, name: str, slots: int, rows: int, depth: int, is_transposed: bool = False
    ) -> Slots:
        """Allocate an operand's tiles in shared memory."""
        lines, length = (depth, rows) if is_transposed else (rows, depth)
        element = self._allocate_lines(name, slots, lines, length)
        return lambda slot: Tile(functools.partial(element, slot), is_transposed)

    def _allocate_lines(self, name: str, slots: int, lines: int, length: int) -> Callable[..., Load]:
        buffer = self._b.allocate(
            name, [slots, lines, length + PADDING_BYTES // self.operand.size], self.operand
        )
        return lambda slot, line, i: buffer[slot, line, i]

    def zeros(self, name: str) -> Buffer:
        """Allocate accumulators, with a row for each thread."""
        buffer = self._b.allocate(name, [self.threads, *self.shape], self.accumulator)
        with self.each(*self.shape) as (thread, at):
            self._b.store(buffer[thread, *at], 0)
        return buffer

    def add_product(self, accumulators: Buffer, left: Tile, right: Tile, depth: int) -> None:
        raise NotImplementedError

    def wait(self, accumulators: Buffer, pending: int = 0) -> None:
        """Wait for all the products but the last `pending`."""

    @contextmanager
    def each(self, *shape: int) -> Iterator[tuple[Expr, tuple[Expr, ...]]]:
        """Open loops over every thread, and over every point of `shape` within it."""
        with (
            self._b.loop(self.threads, "thread", LoopKind.THREADS) as thread,
            self._b.grid(shape, kind=LoopKind.UNROLLED) as at,
        ):
            yield thread, at


class Threads(Multiplier):
    """Multiplies with ordinary arithmetic, in any dtype.

    Each thread has every 16th row of each operand's tile, and reads them 16 bytes at a time.
    """

    threads, _SHARERS, _PAIR = 256, 16, 1

    def __init__(self, b: Builder, rows: int, columns: int, operand: DType, accumulator: DType) -> None:
        super().__init__(b, rows, columns, operand, accumulator)
        self.grid = rows // self._SHARERS, columns // self._SHARERS

    def row(self, thread: Expr, i: Extent) -> Expr:
        return i * self._SHARERS + thread // self._SHARERS

    def add_product(self, accumulators: Buffer, left: Tile, right: Tile, depth: int) -> None:
        b, lanes = self._b, 16 // self.operand.size
        with self.each() as (thread, _), b.loop(depth // lanes, "k") as k:
            held = [
                b.allocate(name, [n, lanes], self.operand) for name, n in zip("ab", self.grid, strict=True)
            ]
            for side, tile in enumerate((left, right)):
                with (
                    b.loop(self.grid[side], "i", LoopKind.UNROLLED) as i,
                    b.loop(lanes, "lane", LoopKind.VECTORIZED) as lane,
                ):
                    line = self.column(thread, i) if side else self.row(thread, i)
                    b.store(held[side][i, lane], tile(line, k * lanes + lane))
            with b.grid([lanes, *self.grid], ["lane", "i", "j"], LoopKind.UNROLLED) as (lane, i, j):
                b.add_to(
                    accumulators[thread, i, j],
                    held[0][i, lane].cast(self.accumulator) * held[1][j, lane].cast(self.accumulator),
                )


class TensorCores(Multiplier):
    """Multiplies on tensor cores, with `mma.sync`.

    The warps divide the tile, and each takes its part 16 rows by 8 columns at a time.

    In 32-bit words the fragments of every type are alike. Of a matrix of 8 rows by 4 words, lane `l` holds
    word `l % 4` of row `l // 4`. A fragment is four such matrices: 16 rows by 8 words.
    """

    _SHARERS, _PAIR = 4, 2

    def __init__(
        self,
        b: Builder,
        rows: int,
        columns: int,
        operand: DType,
        accumulator: DType,
        warps: tuple[int, int] = (2, 2),
    ) -> None:
        super().__init__(b, rows, columns, operand, accumulator)
        self._warps, self.threads = warps, warps[0] * warps[1] * WARP
        self.grid = rows // warps[0] // 8, columns // warps[1] // 4

    @property
    def terms_per_addition(self) -> int:
        return TENSOR_CORE_DEPTH // self.operand.size

    @property
    def shape(self) -> tuple[int, ...]:
        return self.grid[0] // 2, self.grid[1] // 2, 2, 2

    def at(self, i: Extent, j: Extent) -> Sequence[Extent]:
        return i // 2, j // 2, i % 2, j % 2

    def row(self, thread: Expr, i: Extent) -> Expr:
        return self._first_row(thread) + i * 8 + thread % WARP // 4

    def _first_row(self, thread: Expr) -> Expr:
        return thread // (WARP * self._warps[1]) * (self.rows // self._warps[0])

    def _first_column(self, thread: Expr) -> Expr:
        return thread // WARP % self._warps[1] * (self.columns // self._warps[1])

    def add_product(self, accumulators: Buffer, left: Tile, right: Tile, depth: int) -> None:
        with self._b.loop(depth // self.terms_per_addition, "k", LoopKind.UNROLLED) as k:
            start = k * self.terms_per_addition
            self.multiply(accumulators, self.load(0, left, start), self.load(1, right, start))

    def fragments(self, side: int) -> Buffer:
        """Allocate the registers for one step of the left operand (0) or the right (1)."""
        count = self.grid[1] // 4 if side else self.grid[0] // 2
        return self._b.allocate("ab"[side], [self.threads, count, 2, 2, 4 // self.operand.size], self.operand)

    def load(self, side: int, tile: Tile, start: Expr) -> Buffer:
        """Load one step's fragments."""
        b, fragments = self._b, self.fragments(side)
        per_word = int(fragments.shape[-1])

        def element(matrix: Sequence[Expr], row: Extent, term: Extent) -> Load:
            # The order of the matrices is that in which the instruction takes its registers.
            down, along = matrix if side else matrix[::-1]
            first = self._first_column(thread) if side else self._first_row(thread)
            return tile(first + i * 16 + down * 8 + row, start + along * 4 * per_word + term)

        with self.each(int(fragments.shape[1])) as (thread, (i,)):
            lane = thread % WARP
            matrix = [lane // 16, lane // 8 % 2]
            offered = element(matrix, 0, lane % 8) if tile.is_transposed else element(matrix, lane % 8, 0)
            name = "load_transposed_fragment" if tile.is_transposed else "load_fragment"
            with b.intrinsic(name, fragments[thread, i, 0, 0, 0], offered), b.grid(fragments.shape[2:]) as at:
                b.store(fragments[thread, i, *at], element(at[:2], lane // 4, lane % 4 * per_word + at[2]))
        return fragments

    def multiply(self, accumulators: Buffer, left: Buffer, right: Buffer) -> None:
        """Add the product of one step's fragments."""
        b, name = self._b, "multiply_tf32" if self.operand is float32 else f"multiply_{self.operand.short}"
        with self.each(int(left.shape[1]), int(right.shape[1]), 2) as (thread, (i, j, half)):
            first, lane = thread // WARP * WARP, thread % WARP
            operands = (
                accumulators[thread, i, j * 2 + half, 0, 0],
                left[thread, i, 0, 0, 0],
                right[thread, j, half, 0, 0],
            )
            with (
                b.intrinsic(name, *operands),
                b.grid([2, 2, 2, 4, left.shape[-1]]) as (lower, second, along, word, part),
            ):
                x = left[first + lane // 4 * 4 + word, i, along, lower, part]
                y = right[first + (lane % 4 * 2 + second) * 4 + word, j, half, along, part]
                b.add_to(
                    accumulators[thread, i, j * 2 + half, lower, second], x.cast(float32) * y.cast(float32)
                )


class Warpgroups(TensorCores):
    """Multiplies 16-bit floats on Hopper's tensor cores, with `wgmma`.

    Each four warps take 64 rows by all the columns in one instruction, which reads both operands from shared
    memory. The accumulators lie as they do for `mma.sync`.
    """

    is_asynchronous = True

    def __init__(self, b: Builder, rows: int, columns: int, operand: DType, accumulator: DType) -> None:
        super().__init__(b, rows, columns, operand, accumulator, warps=(rows // 16, 1))

    def _allocate_lines(self, name: str, slots: int, lines: int, length: int) -> Callable[..., Load]:
        width = PANEL_BYTES // self.operand.size
        buffer = self._b.allocate(name, [slots, length // width, lines, width], self.operand)
        return lambda slot, line, i: buffer[slot, i // width, line, i % width]

    def add_product(self, accumulators: Buffer, left: Tile, right: Tile, depth: int) -> None:
        b, terms = self._b, self.terms_per_addition
        with self.each() as (thread, _):
            self._signal("begin_products")
            with b.loop(depth // terms, "k", LoopKind.UNROLLED) as k:
                tiles = left(thread // (4 * WARP) * WARPGROUP_ROWS, k * terms), right(0, k * terms)
                panels = [depth * PANEL_BYTES * tile.is_transposed for tile in (left, right)]
                name = f"multiply_tiles_{self.operand.short}<{self.columns}, {panels[0]}, {panels[1]}>"
                with (
                    b.intrinsic(name, accumulators[thread, 0, 0, 0, 0], *tiles),
                    b.grid([*self.grid, terms]) as (i, j, term),
                ):
                    x = left(self.row(thread, i), k * terms + term)
                    y = right(self.column(thread, j), k * terms + term)
                    b.add_to(accumulators[thread, *self.at(i, j)], x.cast(float32) * y.cast(float32))
            self._signal("commit_products")

    def wait(self, accumulators: Buffer, pending: int = 0) -> None:
        with self.each() as (thread, _):
            self._signal(f"await_products<{self.columns}, {pending}>", accumulators[thread, 0, 0, 0, 0])

    def _signal(self, name: str, *operands: Load) -> None:
        """Emit an instruction that only orders others, and so means nothing in the loop IR."""
        with self._b.intrinsic(name, *operands):
            pass
