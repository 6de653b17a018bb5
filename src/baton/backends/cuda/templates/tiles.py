"""One block's tile of a product: a pipeline of copies to shared memory, each multiplied when it arrives.

The accumulators leave through shared memory too. Whichever thread summed them, they are then finished in
whole rows, so that the stores coalesce and the epilogue is one small loop.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from baton import scalar
from baton.backends.axes import is_contiguous
from baton.backends.compensation import carry, needs_compensation
from baton.backends.cuda.plans import MOST_PLAIN_ADDITIONS, PADDING_BYTES, Plan
from baton.backends.cuda.target import CudaTarget
from baton.backends.cuda.templates.generic import VECTOR_BYTES
from baton.backends.cuda.templates.multipliers import Multiplier, TensorCores, Threads
from baton.base.dtype import DType, bfloat16, float16, float32
from baton.loops import Builder, LoopKind, ir
from baton.scalar import Buffer, Expr, Extent, Op, Prim, Var

Reader = Callable[[Expr, Sequence[Expr]], Expr]
"""Reads an operand at (row or column of the whole product, position on each axis of the sum)."""

_NARROW = {"fp16": float16, "bf16": bfloat16, "tf32": float32}

_TURNS_TOGETHER = 4
"""This many turns of the epilogue are unrolled, so that several loads of a residual are in flight."""

_ADDITIONS_PER_CARRY = 128


@dataclass(frozen=True)
class Arithmetic:
    """The types in which a product is multiplied and summed, and the units that do it."""

    operand: DType
    accumulator: DType
    multiplier: type[Multiplier]

    @staticmethod
    def of(operand: DType, accumulator: DType, precision: str | None, target: CudaTarget) -> Arithmetic:
        if target.has_tensor_cores and operand is float32 and precision in _NARROW:
            return Arithmetic(_NARROW[precision], accumulator, TensorCores)
        is_narrow = target.has_tensor_cores and operand in (float16, bfloat16)
        return Arithmetic(operand, accumulator, TensorCores if is_narrow else Threads)


@dataclass(frozen=True)
class Product:
    """A matrix product, as callbacks for `tile`."""

    shape: tuple[Extent, Extent]
    steps: Sequence[Extent]
    """The extents of the sum."""
    readers: tuple[Reader, Reader]
    finish: Callable[[Expr, Expr, Expr], None]
    """Stores one result, given (row, column, accumulator)."""
    lanes: int = 1
    """Neighbouring columns that are finished together. It divides their number."""


def tile(
    b: Builder, job: Product, how: Arithmetic, plan: Plan, corner: tuple[Extent, Extent], split: Extent = 0
) -> None:
    """Emit one block's tile, which starts at `corner`. With split-K, `split` says which part of the sum."""
    multiplier = how.multiplier(b, plan.rows, plan.columns, how.operand, how.accumulator)
    accumulators = Buffer("accumulators", [multiplier.threads, *multiplier.shape], how.accumulator)
    with b.scope(lambda body: ir.Allocate((accumulators,), body)):
        with multiplier.each(*multiplier.shape) as (thread, at):
            b.store(accumulators[thread, *at], 0)
        with b.scope():
            _sum(b, job, how.operand, plan, multiplier, accumulators, corner, split)
        results = b.allocate(
            "results", [plan.rows, plan.columns + 2 * PADDING_BYTES // how.accumulator.size], how.accumulator
        )
        with multiplier.each(*multiplier.shape) as (thread, at):
            b.store(results[multiplier.place(thread, at)], accumulators[thread, *at])
        across = plan.columns // job.lanes
        turns = -(-plan.rows * across // multiplier.threads)
        together = math.gcd(turns, _TURNS_TOGETHER)
        with (
            multiplier.each() as (thread, _),
            b.loop(turns // together, "turn") as turn,
            b.loop(together, "part", LoopKind.UNROLLED) as part,
        ):
            i, j = _dealt(thread, turn * together + part, multiplier.threads, across)
            row, column = corner[0] + i, corner[1] + j * job.lanes
            is_inside = (i < plan.rows) & (row < job.shape[0]) & (column + job.lanes <= job.shape[1])
            with b.when(is_inside), b.loop(job.lanes, "lane", LoopKind.VECTORIZED) as lane:
                job.finish(row, column + lane, results[i, j * job.lanes + lane])


def _dealt(thread: Expr, turn: Expr, threads: int, across: int) -> tuple[Expr, Expr]:
    """Return a thread's row and column in rows of `across`, which divides `threads`. It keeps its column."""
    return turn * (threads // across) + thread // across, thread % across


def _sum(
    b: Builder,
    job: Product,
    dtype: DType,
    plan: Plan,
    multiplier: Multiplier,
    accumulators: Buffer,
    corner: tuple[Extent, Extent],
    split: Extent,
) -> None:
    depth = plan.depth // dtype.size
    steps = scalar.ceildiv(scalar.volume(job.steps), depth * plan.splits)
    stages = min(plan.stages, steps + 1) if isinstance(steps, int) else plan.stages
    slots, lead = min(stages, steps) if isinstance(steps, int) else stages, stages - 1
    left, right = tiles = [
        b.allocate(name, [slots, rows, depth + PADDING_BYTES // dtype.size], dtype)
        for name, rows in (("left", plan.rows), ("right", plan.columns))
    ]
    additions = depth // multiplier.terms_per_addition
    if is_compensated := needs_compensation(accumulators.dtype, steps * additions, MOST_PLAIN_ADDITIONS):
        carried = b.allocate("carried", accumulators.shape, accumulators.dtype)
        with multiplier.each(*multiplier.shape) as (thread, at):
            b.store(carried[thread, *at], 0)
    with b.loop(steps + lead, "step") as step:
        # It says both that the oldest copy has arrived, and that the slot of the next one is free.
        b.emit(ir.Barrier(pending=lead - 1))
        with b.when(step < steps):
            for side, target in enumerate(tiles):
                start = (split * steps + step) * depth
                _copy(b, job, side, multiplier, target, step % slots, corner[side], start, depth)
        with b.when(step >= lead):
            slot = (step - lead) % slots
            multiplier.add_product(
                accumulators, lambda i, k: left[slot, i, k], lambda j, k: right[slot, j, k], depth
            )
        if is_compensated:
            is_due = ((step + 1) % max(_ADDITIONS_PER_CARRY // additions, 1)).eq(0)
            with b.when(is_due), multiplier.each(*multiplier.shape) as (thread, at):
                carry(b, accumulators[thread, *at], carried[thread, *at])
    if is_compensated:
        with multiplier.each(*multiplier.shape) as (thread, at):
            b.add_to(accumulators[thread, *at], carried[thread, *at])


def _copy(
    b: Builder,
    job: Product,
    side: int,
    multiplier: Multiplier,
    target: Buffer,
    slot: Expr,
    first: Extent,
    start: Expr,
    depth: int,
) -> None:
    """Copy one step of an operand into a slot of shared memory, with zeros beyond the operand's ends."""
    rows, lanes, read = int(target.shape[1]), VECTOR_BYTES // target.dtype.size, job.readers[side]
    across, (*outer, last) = depth // lanes, job.steps
    probe = [Var("k") for _ in job.steps]
    is_along = is_contiguous([read(Var("row"), probe)], probe[-1])
    with multiplier.each(int(scalar.ceildiv(rows * across, multiplier.threads))) as (thread, (turn,)):
        # Neighbouring threads go the way that the operand's memory does.
        i, j = (
            _dealt(thread, turn, multiplier.threads, across)
            if is_along
            else _dealt(thread, turn, multiplier.threads, rows)[::-1]
        )
        with b.when((i < rows) & (j < across)), b.loop(lanes, "lane", LoopKind.VECTORIZED) as lane:
            if scalar.as_extent(last % lanes) == 0:
                position, shape = start // lanes + j, [*outer, last // lanes]
                *at, vector = scalar.unravel(position, shape)
                at.append(vector * lanes + lane)
            else:
                position, shape = start + j * lanes + lane, [*job.steps]
                at = [*scalar.unravel(position, shape)]
            is_inside = (first + i < job.shape[side]) & (position < scalar.volume(shape))
            b.store(target[slot, i, j * lanes + lane], _or_zero(is_inside, read(first + i, at), target.dtype))


def _or_zero(condition: Expr, value: Expr, dtype: DType) -> Expr:
    """Return `value` or else 0 as one choice, so that the rest of a padded operand is a plain copy."""
    if isinstance(value, Prim) and value.op is Op.SELECT and value.args[2] is scalar.const(0, value.dtype):
        test, inner, _ = value.args
        if not test.reads_memory:
            return _or_zero(condition & test, inner, dtype)
    return scalar.select(condition, value.cast(dtype), scalar.const(0, dtype))
