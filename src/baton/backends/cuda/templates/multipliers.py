"""The two ways in which a block multiplies tiles in shared memory. The sum runs along the tiles' rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from baton.backends.cuda.plans import TENSOR_CORE_DEPTH
from baton.backends.cuda.target import WARP
from baton.base.dtype import DType, float32
from baton.loops import Builder, LoopKind
from baton.scalar import Buffer, Expr, Extent, Load

Tile = Callable[[Extent, Extent], Load]
"""Reads an operand's tile at (row or column of the result, step of the sum)."""


class Multiplier:
    """A way of dividing a block's tile among its threads, and of multiplying into their accumulators."""

    threads: int
    shape: tuple[int, ...]
    """The shape of each thread's accumulators."""

    def __init__(self, b: Builder, rows: int, columns: int, operand: DType, accumulator: DType) -> None:
        self._b, self._rows, self._columns, self._operand, self._accumulator = (
            b,
            rows,
            columns,
            operand,
            accumulator,
        )

    @property
    def terms_per_addition(self) -> int:
        """How many products are summed before an accumulator is rounded again."""
        return 1

    def place(self, thread: Expr, at: Sequence[Expr]) -> tuple[Expr, Expr]:
        """Return the row and the column of one of a thread's accumulators."""
        raise NotImplementedError

    def add_product(self, accumulators: Buffer, left: Tile, right: Tile, depth: int) -> None:
        raise NotImplementedError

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

    Each thread has every 16th row and column, and reads them 16 bytes at a time.
    """

    threads, _SIDE = 256, 16

    @property
    def shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return self._rows // self._SIDE, self._columns // self._SIDE

    def place(self, thread: Expr, at: Sequence[Expr]) -> tuple[Expr, Expr]:
        return at[0] * self._SIDE + thread // self._SIDE, at[1] * self._SIDE + thread % self._SIDE

    def add_product(self, accumulators: Buffer, left: Tile, right: Tile, depth: int) -> None:
        b, lanes = self._b, 16 // self._operand.size
        with self.each() as (thread, _), b.loop(depth // lanes, "k") as k:
            held = [
                b.allocate(name, [n, lanes], self._operand)
                for name, n in zip(("a", "b"), self.shape, strict=True)
            ]
            for side, tile in enumerate((left, right)):
                with (
                    b.loop(self.shape[side], "i", LoopKind.UNROLLED) as i,
                    b.loop(lanes, "lane", LoopKind.VECTORIZED) as lane,
                ):
                    b.store(held[side][i, lane], tile(self.place(thread, (i, i))[side], k * lanes + lane))
            with b.grid([lanes, *self.shape], ["lane", "i", "j"], LoopKind.UNROLLED) as (lane, i, j):
                b.add_to(
                    accumulators[thread, i, j],
                    held[0][i, lane].cast(self._accumulator) * held[1][j, lane].cast(self._accumulator),
                )


class TensorCores(Multiplier):
    """Multiplies on tensor cores.

    Each of four warps takes a quarter of the tile, 16 rows by 8 columns at a time.

    In 32-bit words the fragments of every type are alike. Of a matrix of 8 rows by 4 words, lane `l` holds
    word `l % 4` of row `l // 4`. A fragment is four such matrices: 16 rows by 8 words.
    """

    threads = 4 * WARP

    @property
    def shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return self._rows // 32, self._columns // 32, 2, 2, 2

    @property
    def terms_per_addition(self) -> int:
        return TENSOR_CORE_DEPTH // self._operand.size

    def place(self, thread: Expr, at: Sequence[Expr]) -> tuple[Expr, Expr]:
        (i, j, half, lower, second), lane = at, thread % WARP
        row, column = (self._corner(thread, side, n) for side, n in enumerate((i, j)))
        return row + lower * 8 + lane // 4, column + half * 8 + lane % 4 * 2 + second

    def _corner(self, thread: Expr, side: int, fragment: Expr) -> Expr:
        warp = thread // WARP
        return (warp // 2 * (self._rows // 2), warp % 2 * (self._columns // 2))[side] + fragment * 16

    def add_product(self, accumulators: Buffer, left: Tile, right: Tile, depth: int) -> None:
        b, per_word = self._b, 4 // self._operand.size
        with b.loop(depth // (8 * per_word), "k", LoopKind.UNROLLED) as k:
            fragments = [
                b.allocate(name, [self.threads, count, 2, 2, per_word], self._operand)
                for name, count in zip(("a", "b"), self.shape, strict=False)
            ]
            for side, tile in enumerate((left, right)):
                self._load(fragments[side], side, tile, k * 8 * per_word)
            self._multiply(accumulators, *fragments)

    def _load(self, fragments: Buffer, side: int, tile: Tile, start: Expr) -> None:
        b, per_word = self._b, int(fragments.shape[-1])

        def element(matrix: Sequence[Expr], row: Expr, word: Extent, part: Extent) -> Load:
            # The order of the matrices is that in which the instruction takes its registers.
            down, along = matrix if side else matrix[::-1]
            return tile(
                self._corner(thread, side, i) + down * 8 + row, start + (along * 4 + word) * per_word + part
            )

        with self.each(int(fragments.shape[1])) as (thread, (i,)):
            lane = thread % WARP
            offered = element([lane // 16, lane // 8 % 2], lane % 8, 0, 0)
            with (
                b.intrinsic("load_fragment", fragments[thread, i, 0, 0, 0], offered),
                b.grid(fragments.shape[2:]) as at,
            ):
                b.store(fragments[thread, i, *at], element(at[:2], lane // 4, lane % 4, at[2]))

    def _multiply(self, accumulators: Buffer, left: Buffer, right: Buffer) -> None:
        b, name = self._b, "multiply_tf32" if self._operand is float32 else f"multiply_{self._operand.short}"
        with self.each(*self.shape[:3]) as (thread, (i, j, half)):
            first, lane = thread // WARP * WARP, thread % WARP
            operands = (
                accumulators[thread, i, j, half, 0, 0],
                left[thread, i, 0, 0, 0],
                right[thread, j, half, 0, 0],
            )
            with (
                b.intrinsic(name, *operands),
                b.grid([2, 2, 2, 4, left.shape[-1]]) as (lower, second, along, word, part),
            ):
                x = left[first + lane // 4 * 4 + word, i, along, lower, part]
                y = right[first + (lane % 4 * 2 + second) * 4 + word, j, half, along, part]
                b.add_to(accumulators[thread, i, j, half, lower, second], x.cast(float32) * y.cast(float32))
