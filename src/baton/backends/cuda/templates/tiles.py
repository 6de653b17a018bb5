"""One block's tile of a product: a pipeline of copies to shared memory, each multiplied when it arrives.

Each thread then finishes its own accumulators, and stores them from its registers.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from baton import scalar
from baton.backends.axes import is_contiguous
from baton.backends.compensation import carry, needs_compensation
from baton.backends.cuda.plans import MOST_PLAIN_ADDITIONS, Plan
from baton.backends.cuda.target import CudaTarget
from baton.backends.cuda.templates.multipliers import Multiplier, TensorCores, Threads, Tile, Warpgroups
from baton.base.dtype import DType, bfloat16, float16, float32
from baton.loops import Builder, LoopKind, ir
from baton.runtime.cuda.arrays import VECTOR_BYTES
from baton.scalar import Buffer, Expr, Extent, Load, Op, Prim, Var

Reader = Callable[[Expr, Sequence[Expr]], Expr]
"""Reads an operand at (row or column of the whole product, position on each axis of the sum)."""

_NARROW = {"fp16": float16, "bf16": bfloat16, "tf32": float32}

ADDITIONS_PER_CARRY = 128

_PREFETCHED_COLUMNS = 32
"""As 16-bit floats they are the 64 bytes that one request brings from memory."""


@dataclass(frozen=True)
class Arithmetic:
    """The types in which a product is multiplied and summed, and the units that do it."""

    operand: DType
    accumulator: DType
    uses_tensor_cores: bool

    @staticmethod
    def of(operand: DType, accumulator: DType, precision: str | None, target: CudaTarget) -> Arithmetic:
        if target.has_tensor_cores and operand is float32 and precision in _NARROW:
            return Arithmetic(_NARROW[precision], accumulator, True)
        return Arithmetic(operand, accumulator, target.has_tensor_cores and operand in (float16, bfloat16))

    def multiplier(self, b: Builder, plan: Plan) -> Multiplier:
        kind = (Warpgroups if plan.warpgroups else TensorCores) if self.uses_tensor_cores else Threads
        return kind(b, plan.rows, plan.columns, self.operand, self.accumulator)


@dataclass(frozen=True)
class Operand:
    """One side of a matrix product."""

    read: Reader
    rows: Extent
    steps: Sequence[Extent]
    """The extents of the sum."""
    transposed: Operand | None = None
    """The same with the sum as its rows, if it lies that way in memory and is to be copied so."""


@dataclass(frozen=True)
class Product:
    """A matrix product, as callbacks for `tile`."""

    left: Operand
    right: Operand
    finish: Callable[[Expr, Expr, Expr], None]
    """Stores one result, given (row, column, accumulator)."""
    lanes: int = 1
    """Neighbouring columns that are finished together. It divides their number, and a thread's share.

    Those of a transposed operand cannot be put in another order, so with one it is at most 2.
    """
    later_reads: Callable[[Expr, Expr], Sequence[Load]] = lambda *_: ()
    """What `finish` will read for (row, column) alone, such as a residual. It is prefetched."""


def tile(
    b: Builder,
    job: Product,
    multiplier: Multiplier,
    plan: Plan,
    corner: tuple[Extent, Extent],
    split: Extent = 0,
) -> None:
    """Emit one block's tile, which starts at `corner`. With split-K, `split` says which part of the sum."""
    with b.scope():
        accumulators, (rows, columns) = multiplier.zeros("accumulators"), multiplier.grid
        _prefetch(b, job, multiplier, corner)
        with b.scope():
            _sum(b, job, plan, multiplier, accumulators, corner, split)
        with multiplier.each(columns // job.lanes, rows) as (thread, (run, i)):
            row = corner[0] + multiplier.row(thread, i)
            column = corner[1] + multiplier.column(thread, run * job.lanes, job.lanes)
            is_inside = (row < job.left.rows) & (column + job.lanes <= job.right.rows)
            with b.when(is_inside), b.loop(job.lanes, "lane", LoopKind.VECTORIZED) as lane:
                job.finish(
                    row, column + lane, accumulators[thread, *multiplier.at(i, run * job.lanes + lane)]
                )


def _prefetch(b: Builder, job: Product, multiplier: Multiplier, corner: tuple[Extent, Extent]) -> None:
    """Have the epilogue's operands come to the L2 cache while the block multiplies."""
    lines = -(-multiplier.columns // _PREFETCHED_COLUMNS)
    with multiplier.each(-(-multiplier.rows * lines // multiplier.threads)) as (thread, (turn,)):
        i, line = _dealt(thread, turn, multiplier.threads, lines)
        row, column = corner[0] + i, corner[1] + line * _PREFETCHED_COLUMNS
        with b.when((i < multiplier.rows) & (row < job.left.rows) & (column < job.right.rows)):
            for element in job.later_reads(row, column):
                b.prefetch(element)


def _sum(
    b: Builder,
    job: Product,
    plan: Plan,
    multiplier: Multiplier,
    accumulators: Buffer,
    corner: tuple[Extent, Extent],
    split: Extent,
) -> None:
    depth = plan.depth // multiplier.operand.size
    steps = scalar.ceildiv(scalar.volume(job.left.steps), depth * plan.splits)
    additions = depth // multiplier.terms_per_addition
    is_compensated = needs_compensation(accumulators.dtype, steps * additions, MOST_PLAIN_ADDITIONS)
    # A carry changes the accumulators, so no product may be under way then.
    unfinished, slots, lead = 0 if is_compensated else plan.unfinished, plan.stages, plan.lead
    if isinstance(steps, int) and steps <= slots:
        slots = lead = max(steps, 1)
    left = multiplier.allocate_slots("left", slots, plan.rows, depth, bool(job.left.transposed))
    right = multiplier.allocate_slots("right", slots, plan.columns, depth, bool(job.right.transposed))
    carried = multiplier.zeros("carried") if is_compensated else None

    def copy() -> None:
        with b.when(step < steps):
            start, order = (
                (split * steps + step) * depth,
                functools.partial(multiplier.copied_column, run=job.lanes),
            )
            copy_tile(b, multiplier, job.left, left(step % slots), (corner[0], start), (plan.rows, depth))
            copy_tile(
                b,
                multiplier,
                job.right,
                right(step % slots),
                (corner[1], start),
                (plan.columns, depth),
                order,
            )

    def multiply() -> None:
        with b.when(step >= lead):
            slot = (step - lead) % slots
            multiplier.add_product(accumulators, left(slot), right(slot), depth)

    multiplier.wait(accumulators)
    with b.loop(steps + lead, "step") as step:
        # It says both that the oldest copy has arrived, and that the slot of the next one is free.
        b.emit(ir.Barrier(pending=lead - 1))
        for start_first in (multiply, copy) if multiplier.is_asynchronous else (copy, multiply):
            start_first()
        multiplier.wait(accumulators, unfinished)
        if carried:
            is_due = ((step + 1) % max(ADDITIONS_PER_CARRY // additions, 1)).eq(0)
            with b.when(is_due), multiplier.each(*multiplier.shape) as (thread, at):
                carry(b, accumulators[thread, *at], carried[thread, *at])
    multiplier.wait(accumulators)
    if carried:
        with multiplier.each(*multiplier.shape) as (thread, at):
            b.add_to(accumulators[thread, *at], carried[thread, *at])


def copy_tile(
    b: Builder,
    multiplier: Multiplier,
    source: Operand,
    target: Tile,
    corner: tuple[Extent, Extent],
    shape: tuple[int, int],
    order: Callable[[Expr], Expr] = lambda i: i,
) -> None:
    """Copy a part of an operand to shared memory, with zeros beyond the operand's ends.

    `order` says which row of that part each row of the tile gets.
    """
    if source.transposed:
        source, corner, shape = source.transposed, corner[::-1], shape[::-1]
    (first, start), lanes = corner, VECTOR_BYTES // multiplier.operand.size
    rows, across, (*outer, last) = shape[0], shape[1] // lanes, source.steps
    probe = [Var("k") for _ in source.steps]
    is_along = is_contiguous([source.read(Var("row"), probe)], probe[-1])
    with multiplier.each(int(scalar.ceildiv(rows * across, multiplier.threads))) as (thread, (turn,)):
        # Neighbouring threads go the way that the operand's memory does.
        i, j = (
            _dealt(thread, turn, multiplier.threads, across)
            if is_along
            else _dealt(thread, turn, multiplier.threads, rows)[::-1]
        )
        with b.when((i < rows) & (j < across)), b.loop(lanes, "lane", LoopKind.VECTORIZED) as lane:
            if scalar.as_extent(last % lanes) == 0:
                position, extents = start // lanes + j, [*outer, last // lanes]
                *at, vector = scalar.unravel(position, extents)
                at.append(vector * lanes + lane)
            else:
                position, extents = start + j * lanes + lane, [*source.steps]
                at = [*scalar.unravel(position, extents)]
            row = first + order(i)
            is_inside = (row < source.rows) & (position < scalar.volume(extents))
            b.store(
                target.element(i, j * lanes + lane),
                _or_zero(is_inside, source.read(row, at), multiplier.operand),
            )


def _dealt(thread: Expr, turn: Expr, threads: int, across: int) -> tuple[Expr, Expr]:
    """Return a thread's row and column in rows of `across`."""
    position = turn * threads + thread
    return position // across, position % across


def _or_zero(condition: Expr, value: Expr, dtype: DType) -> Expr:
    """Return `value` or else 0 as one choice, so that the rest of a padded operand is a plain copy."""
    if isinstance(value, Prim) and value.op is Op.SELECT and value.args[2] is scalar.const(0, value.dtype):
        test, inner, _ = value.args
        if not test.reads_memory:
            return _or_zero(condition & test, inner, dtype)
    return scalar.select(condition, value.cast(dtype), scalar.const(0, dtype))


def unwidened(e: Expr) -> Expr:
    """Strip a cast that widens a 16-bit float to float32."""
    is_widened = e.head is Op.CAST and e.dtype is float32 and e.operands[0].dtype in (float16, bfloat16)
    return e.operands[0] if is_widened else e
