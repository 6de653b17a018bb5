"""What the kernels for packed weights share: a product's operands, and the loops over one panel."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from baton import scalar
from baton.backends.cpu.templates.generic import SMALLEST_THREADED
from baton.backends.cpu.templates.tiles import CACHE_LINE
from baton.backends.cpu.templates.vectors import VectorBuilder
from baton.base.dtype import float32
from baton.loops import LoopKind
from baton.ops.weight_format import GROUP, ROLES, Format
from baton.scalar import Buffer, Expr, Extent
from baton.tensor import Tensor

PANEL_VECTORS = 2

_BYTES_AHEAD = 4096
"""How far ahead of their use weights are fetched. The hardware's own prefetcher stops at each page."""

_FEWEST_ROWS_IN_A_BAND = 96
"""A panel is decoded again for each band, which costs about as much as multiplying three rows by it."""


@dataclass(frozen=True)
class PackedProduct:
    """[rows, depth] by the transpose of a packed matrix. The result's columns are that matrix's rows."""

    b: VectorBuilder
    format: Format
    words: Tensor
    terms: Sequence[Tensor]
    rows: Extent
    left: Callable[[Extent, Extent], Expr]
    """It takes a row, and a position in it as far as the end of the last group."""
    finish: Callable[[Extent, Expr, Expr], None]
    """It takes a row, a column and their accumulator."""

    @property
    def panels(self) -> int:
        return int(self.words.shape[0])

    @property
    def width(self) -> int:
        return int(self.words.shape[3])

    @property
    def lanes(self) -> int:
        return self.b.target.lanes(float32)

    @property
    def vectors(self) -> int:
        return self.width // self.lanes

    @property
    def block(self) -> int:
        """How many weights, within one group, share all their terms."""
        return math.gcd(GROUP, *(n for _, n in self.format.terms if n < self.format.columns))

    @property
    def blocks_per_group(self) -> int:
        return GROUP // self.block

    @property
    def has_small_zeros(self) -> bool:
        """Whether the zeros are bytes, which a float of 2**15 can take in exactly."""
        pairs = zip(self.terms, self.format.terms, strict=True)
        return all(x.dtype.is_integer and x.dtype.size == 1 for x, (role, _) in pairs if role == "zero")

    def threading(self, rows: Extent) -> LoopKind:
        work = rows * self.format.rows * self.format.columns
        return LoopKind.SERIAL if isinstance(work, int) and work < SMALLEST_THREADED else LoopKind.PARALLEL

    def tiles_per_band(self, height: int, row_bytes: int) -> int:
        """Return how many tiles a task has. Their rows stay in the cache while the panels go by."""
        return max(self.b.target.l2_bytes // 2 // row_bytes, _FEWEST_ROWS_IN_A_BAND) // height

    def words_of(self, panel: Expr, group: Expr, column: Expr) -> Callable[[Extent], Expr]:
        return lambda i: self.words[panel, group, i, column]

    def terms_at(self, panel: Expr, block: Expr, column: Expr) -> list[Expr | None]:
        """Return a block's zero, scale and offset, or None for each that the format lacks."""

        def read(i: int, number: Extent) -> Expr:
            count, is_whole = self.terms[i].shape[1], self.format.columns % GROUP == 0
            number = 0 if count == 1 else number if is_whole else scalar.minimum(number, count - 1)
            return self.terms[i][panel, number, column]

        return [self.format.term(role, read, block * self.block) for role in ROLES]

    def each_vector(self, body: Callable[[Sequence[Expr], Expr], None]) -> None:
        """Call `body` with the vector and lane of each column of a panel, and with that column."""
        with self.b.loop(self.vectors, "vector", LoopKind.UNROLLED) as v:
            self.b.vector(self.lanes, lambda lane: body((v, lane), v * self.lanes + lane))

    def zeros(self, name: str) -> Buffer:
        """Allocate a float of 0 for each column of a panel."""
        buffer = self.b.allocate(name, [self.vectors, self.lanes], float32)
        self.each_vector(lambda place, _: self.b.store(buffer[place], 0))
        return buffer

    @contextmanager
    def each_block(self, panel: Expr) -> Iterator[tuple[Expr, Expr]]:
        """Loop over a panel's blocks, and yield each one's number in the panel and in its group."""
        with self.b.loop(self.format.groups, "group") as group:
            ahead = _BYTES_AHEAD // 4
            with self.b.loop(
                max(self.format.bits * self.width * 4 // CACHE_LINE, 1), "line", LoopKind.UNROLLED
            ) as i:
                self.b.prefetch(self.words[panel, group, 0, ahead + i * (CACHE_LINE // 4)])
            with self.b.loop(self.blocks_per_group, "part", LoopKind.UNROLLED) as part:
                yield group * self.blocks_per_group + part, part
