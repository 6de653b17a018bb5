"""The register tile (GEMM micro-kernel) of every contraction: a few rows by a few vectors of accumulators.

Each step of the sum loads one panel row of vectors, broadcasts one element for each row of the tile, and
multiplies every pair. The epilogue takes the accumulators straight from the registers.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from baton import scalar
from baton.backends.choices import Choice, counted
from baton.backends.compensation import Runs, carry, needs_compensation
from baton.backends.cpu.operators import step_of_sum
from baton.backends.cpu.plans import most_rows
from baton.backends.cpu.target import CpuTarget
from baton.backends.typical import estimate
from baton.base.dtype import DType
from baton.graph import Call
from baton.loops import Builder, LoopKind
from baton.scalar import Buffer, Expr, Extent, Load

_MOST_SCATTERED_ROWS = 8
"""Rows that are not a constant distance apart each need an address register."""

_LONG_SUM = 256
"""After this many steps, an epilogue that is a loop is as quick as an unrolled one, and far less code."""

MOST_PLAIN_STEPS = 1024
"""A longer sum is compensated. Doing that once in so many steps costs under 1% of the time."""

_STEPS_OF_LONGEST_SUMS = 256
"""The steps between two carries, in a sum that is longer than a network's layers have, or symbolic."""

_ROWS_REDONE = 4
"""The height of the tile that redoes unpaired rows. A lower one would stall, and a taller add cold code."""

_MOST_REPEATED = 0.011
"""The share of a product's rows that may be computed twice, to spare a second, shorter tile's code."""

CACHE_LINE = 64


@dataclass(frozen=True)
class Stretch:
    """Memory to prefetch from `start` on: in one piece, or in runs of `run` elements, `stride` apart."""

    start: Load
    run: int = 1
    stride: int = 1

    def __getitem__(self, offset: Expr) -> Load:
        *leading, last = self.start.indices
        return self.start.buffer[*leading, last + offset // self.run * self.stride + offset % self.run]


@dataclass(frozen=True)
class Product:
    """The product of a matrix [rows, *steps] and one panel [*steps, width], as callbacks for `tile`."""

    rows: Extent
    steps: Sequence[Extent]
    width: int
    dtype: DType
    left: Callable[[Expr, Sequence[Expr], int], Expr]
    """Reads the left operand at (row, step, which of the step's `dot` products)."""
    right: Callable[[Sequence[Expr], Expr, int], Expr]
    """Reads the panel at (step, column, which of the step's `dot` products)."""
    finish: Callable[[Expr, Expr, Expr], None]
    """Stores one result, given (row, column, accumulator)."""
    dot: int = 1
    """The number of products in each step."""
    is_plain: Callable[[Expr], Expr] | None = None
    """If the products are paired, this says whether a row must be multiplied as written all the same."""
    is_costly: bool = False
    """Whether `finish` is a lot of code."""
    may_be_short: bool = True
    """Whether one or two rows are usual, as in decoding a token. Those then get tiles of their own."""
    following: Stretch | None = None
    """The panel that comes next, if it will have to come from memory."""
    pack: Callable[[], None] | None = None
    """Emits the packing of the panel, if that is left to the task."""
    sweep: int | None = None
    """How many rows pass over a panel before the next is needed, if that is not all of them."""
    lines: Callable[[Extent, int, Expr], list[Load]] = lambda *_: []
    """Gives the cache lines to prefetch for (first row, height, outermost step)."""


def tile_height(
    rows: Extent, even_rows: Extent, width: int, dtype: DType, target: CpuTarget, dot: int = 1
) -> int:
    """Choose a register tile's height. Rows are a constant distance apart within each run of `even_rows`."""
    vectors = width // target.lanes(dtype)
    most = most_rows(vectors, target, dot)
    if even_rows == rows and isinstance(rows, int):
        return math.ceil(rows / math.ceil(rows / most))
    if even_rows == rows or most <= _MOST_SCATTERED_ROWS:
        return min(most, _MOST_SCATTERED_ROWS)
    return max(
        (height for height in range(7, most + 1) if even_rows % height == 0), default=_MOST_SCATTERED_ROWS
    )


def describe_tile(height: int, width: int, anchor: Call, target: CpuTarget) -> Choice:
    """Say what the register tile of a planned contraction is, and why."""
    lanes = target.lanes(anchor.dtype.accumulator)
    vectors = width // lanes
    why = f"{height * vectors} of {target.registers} vector registers hold accumulators. "
    if anchor.attrs.get("height"):
        why += "The tuning records chose the height."
    elif height < (most := most_rows(vectors, target, anchor.attrs.get("dot", 1))):
        why += f"{most} rows would fit; this height follows from how many there are, and how they lie."
    else:
        why += "That is as many rows as fit beside the operands."
    return Choice(
        "Register tile", f"{counted(height, 'row')} by {counted(vectors, 'vector')} of {lanes} lanes", why
    )


def band_of_tiles(
    b: Builder, job: Product, target: CpuTarget, height: int, band: Extent, number: Extent
) -> None:
    """Emit the tiles of band `number`. The last band also has the rows that do not fill a tile."""
    first, whole, left_over = number * band, job.rows // height, job.rows % height
    if isinstance(left_over, int) and left_over and height - left_over <= _MOST_REPEATED * int(job.rows):
        with b.loop(scalar.minimum(band, whole + 1 - first), "tile") as position:
            _tile_within_the_rows(b, job, target, (first + position) * height, height)
        return
    with b.loop(scalar.minimum(band, whole - first), "tile") as position:
        tile(b, job, target, (first + position) * height, height, height)
    start = whole * height
    if left_over == 0:
        return
    is_last = scalar.as_expr(first <= whole) & scalar.as_expr(whole < first + band)
    with b.when(is_last & scalar.as_expr(left_over > 0)):
        if isinstance(left_over, int):
            tile(b, job, target, start, left_over, height)
            return
        for rows, condition in _last_tiles(left_over, height, job.may_be_short):
            with b.when(condition):
                tile(b, job, target, start, rows, height, may_overhang=rows > 1)


def _tile_within_the_rows(b: Builder, job: Product, target: CpuTarget, start: Expr, height: int) -> None:
    """Move back a tile that would overhang. It repeats a few rows, but one tile's code serves them all."""

    def finish(row: Expr, column: Expr, accumulator: Expr) -> None:
        with b.when(row >= start):
            job.finish(row, column, accumulator)

    moved = b.let("start", scalar.minimum(start, job.rows - height))
    tile(b, replace(job, finish=finish), target, moved, height, height)


def _last_tiles(left_over: Expr, height: int, may_be_short: bool) -> list[tuple[int, Expr]]:
    limits = sorted({0, height - 1, *([1, min(2, height - 1)] if may_be_short else [])})
    return [(high, (left_over > low) & (left_over <= high)) for low, high in itertools.pairwise(limits)]


def tile(
    b: Builder,
    job: Product,
    target: CpuTarget,
    start: Extent,
    height: int,
    usual: int,
    may_overhang: bool = False,
) -> None:
    """Emit one register tile of `height` rows from row `start`, with its epilogue.

    `usual` is the height of the panel's other tiles. If it `may_overhang`, rows past the end repeat the last.
    """
    lanes = target.lanes(job.dtype)
    shape = (height, job.width // lanes)

    def each_accumulator(
        body: Callable[[Expr, Expr, tuple[Expr, ...]], None], kind: LoopKind = LoopKind.UNROLLED
    ) -> None:
        with b.grid(shape, "rv", kind) as (r, v), b.loop(lanes, "lane", LoopKind.VECTORIZED) as lane:
            body(start + r, v * lanes + lane, (r, v, lane))

    def multiply(row: Expr, column: Expr, at: tuple[Expr, ...]) -> None:
        row = scalar.minimum(row, job.rows - 1) if may_overhang else row
        factors = [(job.left(row, step, i), job.right(step, column, i)) for i in range(job.dot)]
        b.add_to(accumulators[at], step_of_sum(factors, job.dtype, job.is_plain is not None))

    def finish(row: Expr, column: Expr, at: tuple[Expr, ...]) -> None:
        with b.when(row < job.rows):
            job.finish(row, column, results[at])

    def carry_each() -> None:
        each_accumulator(lambda row, column, at: carry(b, accumulators[at], carried[at]))

    length = scalar.volume(job.steps)
    most = _STEPS_OF_LONGEST_SUMS if needs_compensation(job.dtype, length, 8192) else MOST_PLAIN_STEPS
    is_compensated = needs_compensation(job.dtype, length, most)
    runs = Runs(job.steps, most, carry_each if is_compensated else None)
    # A symbolic sum is usually short, and should not pay for a second set of accumulators then.
    has_carries = is_compensated and (len(job.steps) > 1 or length > most)
    with b.scope():
        results = accumulators = b.allocate("accumulators", (*shape, lanes), job.dtype)
        each_accumulator(lambda row, column, at: b.store(accumulators[at], 0))
        if is_compensated:
            carried = b.allocate("carried", accumulators.shape, job.dtype)
            with b.when(has_carries):
                each_accumulator(lambda row, column, at: b.store(carried[at], 0), LoopKind.SERIAL)
        is_wanted = _has_paired_rows(job, start, height) if job.is_plain else True
        with b.when(is_wanted), runs.loops(b, count=1) as outermost:
            for element in job.lines(start + height, height, *outermost):
                b.prefetch(element)
            with runs.loops(b, outermost) as step:
                _fetch_ahead(b, job, start // usual, usual, step)
                each_accumulator(multiply)
        if is_compensated:
            with b.when(has_carries):
                each_accumulator(lambda row, column, at: b.add_to(accumulators[at], carried[at]))
        if job.is_costly or job.is_plain or estimate(scalar.volume(job.steps)) * job.dot >= _LONG_SUM:
            results = b.allocate("results", accumulators.shape, job.dtype)
            each_accumulator(lambda row, column, at: b.store(results[at], accumulators[at]))
        _redo_plain_rows(b, job, target, start, results)
        each_accumulator(finish, LoopKind.UNROLLED if results is accumulators else LoopKind.SERIAL)


def _has_paired_rows(job: Product, start: Extent, height: int) -> Expr:
    assert job.is_plain
    return ~scalar.all_of(job.is_plain(scalar.minimum(start + r, job.rows - 1)) for r in range(height))


def _redo_plain_rows(b: Builder, job: Product, target: CpuTarget, start: Extent, results: Buffer) -> None:
    """Replace the `results` of the rows that must not be paired, by a plain tile on a few rows at a time."""
    if (is_plain := job.is_plain) is None:
        return
    height, _, lanes = map(int, results.shape)
    few, end = min(height, _ROWS_REDONE), scalar.minimum(start + height, job.rows)

    def keep(row: Expr, column: Expr, accumulator: Expr) -> None:
        with b.when(is_plain(row)):
            b.store(results[row - start, column // lanes, column % lanes], accumulator)

    plain = replace(job, rows=end, is_plain=None, finish=keep, following=None, lines=lambda *_: [])
    with b.loop(math.ceil(height / few), "part") as part, b.when((first := start + part * few) < end):
        are_paired = scalar.all_of(~is_plain(scalar.minimum(first + r, end - 1)) for r in range(few))
        with b.when(~are_paired):
            tile(b, plain, target, first, few, few, may_overhang=True)


def _fetch_ahead(b: Builder, job: Product, number: Extent, height: int, step: Sequence[Expr]) -> None:
    """Prefetch this tile's share of the next panel, whose first tile would otherwise wait for memory."""
    rows = estimate(job.rows)
    tiles = math.ceil(min(rows, job.sweep or rows) / height)
    if job.following is None or tiles == 1:
        return
    share, line = math.ceil(job.width * job.dot / tiles), CACHE_LINE // job.following.start.dtype.size
    offset = (number % tiles * scalar.volume(job.steps) + scalar.ravel(step, job.steps)) * share
    for ahead in range(0, share, line):
        b.prefetch(job.following[offset + ahead])
