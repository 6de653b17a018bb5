"""Products by packed weights, which are decoded in registers.

A few rows, as in decoding a token, are limited by memory. There each thread has a row of weights, so that a
warp reads one word of each row of a panel at once. More rows go through the usual tiles, whose copy to shared
memory decodes the weights.
"""

from __future__ import annotations

from dataclasses import dataclass

from baton import scalar
from baton.backends.choices import Choice, counted
from baton.backends.compensation import carry, needs_compensation
from baton.backends.cuda.target import WARP, CudaTarget
from baton.backends.cuda.templates.contractions import contraction
from baton.backends.cuda.templates.elements import ThreadBuilder, lanes_for
from baton.backends.cuda.templates.thread_groups import MOST_PLAIN_TERMS
from baton.backends.epilogues import Epilogue
from baton.backends.groups import Group
from baton.base.dtype import float32
from baton.loops import LoopKind, Stmt
from baton.ops.weight_format import GROUP, Format, format_of
from baton.scalar import Expr
from baton.tensor import sum_over

_FEW_ROWS = 8
"""With more, decoding the weights again for each row would cost more than a tile that is partly empty."""

_MOST_THREADS = 512

_WIDTHS = (WARP, 16, 8)
"""Eight words are the least that the memory system fetches."""


@dataclass(frozen=True)
class FewRowsPlan:
    """How a block shares out some of the results of one row."""

    columns: int
    """The number of those results."""
    slices: int
    """The number of threads that share each one's sum. They take its groups of weights in turn."""

    @staticmethod
    def of(how: Format, target: CudaTarget) -> FewRowsPlan:
        columns = next((n for n in _WIDTHS if how.rows >= n * target.processors), _WIDTHS[-1])
        turns = -(-how.groups // (_MOST_THREADS // columns))
        return FewRowsPlan(columns, -(-how.groups // turns))

    def described(self) -> Choice:
        chosen = f"{self.columns} results for each block, with {counted(self.slices, 'thread')} for each"
        why = (
            f"Up to {_FEW_ROWS} rows are limited by memory, so each weight is used as soon as it is decoded. "
            "A block is narrowed until every multiprocessor has one."
        )
        return Choice("Few rows", chosen, why)


def packed_dense(group: Group, target: CudaTarget, precision: str | None) -> Stmt | None:
    """A product by packed weights decodes them in registers: as they are used, or on their way to a tile."""
    if len(group.outputs) > 1:
        return None
    b, (anchor,) = ThreadBuilder(), group.anchors
    rows, tiles = scalar.volume(anchor.shape[:-1]), None
    if not (isinstance(rows, int) and rows <= _FEW_ROWS):
        # Where bytes are allowed, so is tf32, which is more exact and needs no scales.
        tiles = contraction(group, target, "tf32" if anchor.attrs["activations"] == "int8" else precision)
    if tiles and isinstance(rows, int):
        return tiles
    plan = FewRowsPlan.of(format_of(anchor.attrs), target)
    group.choices.append(plan.described())
    with b.when(rows <= _FEW_ROWS if tiles else True), b.when(scalar.all_of(n > 0 for n in anchor.shape)):
        _few_rows(b, group, plan)
    if tiles:
        with b.otherwise():
            b.emit(tiles)
    return b.finish()


def _few_rows(b: ThreadBuilder, group: Group, plan: FewRowsPlan) -> None:
    (anchor,) = group.anchors
    x, words, *terms = (group.tensors[operand] for operand in anchor.args)
    how, epilogue = format_of(anchor.attrs), Epilogue.of(group, anchor)
    turns, lanes = scalar.ceildiv(how.groups, plan.slices), lanes_for(how.columns, float32.size)

    def product_of_group(column: Expr, start: Expr) -> Expr:
        held = b.allocate("activations", [GROUP], float32)
        product = b.variable("product", scalar.const(0, float32))
        with (
            b.loop(GROUP // lanes, "part", LoopKind.UNROLLED) as part,
            b.when(start + part * lanes + lanes <= how.columns),
            b.loop(lanes, "lane", LoopKind.VECTORIZED) as lane,
        ):
            b.store(held[part * lanes + lane], x[*row, start + part * lanes + lane])
        with b.loop(GROUP, "k", LoopKind.UNROLLED) as k, b.when(start + k < how.columns):
            b.add_to(product, held[k] * how.element(words, terms, column, start + k))
        return product

    # Rows are the inner loop, so that blocks which read the same weights run together.
    extents = [scalar.ceildiv(how.rows, plan.columns), *x.shape[:-1]]
    with b.grid(extents, kind=LoopKind.PARALLEL) as (strip, *row):
        sums = b.allocate("sums", [plan.slices, plan.columns], float32)
        with b.loop(plan.slices * plan.columns, "thread", LoopKind.THREADS) as thread:
            number, j = thread // plan.columns, thread % plan.columns
            total, carried = (b.variable(name, scalar.const(0, float32)) for name in ("total", "carried"))
            with b.loop(turns, "turn") as turn:
                column, position = strip * plan.columns + j, turn * plan.slices + number
                with b.when((column < how.rows) & (position < how.groups)):
                    b.add_to(total, product_of_group(column, position * GROUP))
                if needs_compensation(float32, turns, MOST_PLAIN_TERMS):
                    carry(b, total, carried)
            b.store(sums[number, j], total + carried)
        with b.loop(plan.columns, "thread", LoopKind.THREADS) as j:
            column = strip * plan.columns + j
            with b.when(column < how.rows):
                epilogue.store(b, (*row, column), b.let("sum", sum_over(plan.slices, lambda i: sums[i, j])))
