"""The attention operator, with an online softmax that takes 32 keys at a time, as FlashAttention does.

A row is one head of one query. A block has some rows that share a head of keys, so it reads those once, and
only the keys that one of its rows sees. Each warp has a few of the rows: its lanes stand first for keys, and
then for features. When decoding there are too few rows to fill the GPU, so blocks split the keys too, and a
second launch merges their partial results.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

from baton import scalar
from baton.backends.choices import Choice, counted
from baton.backends.compensation import carry
from baton.backends.cuda.plans import MOST_PLAIN_ADDITIONS
from baton.backends.cuda.target import WARP, CudaTarget
from baton.backends.cuda.templates.elements import ThreadBuilder
from baton.backends.epilogues import Epilogue
from baton.backends.groups import Group
from baton.backends.typical import estimate
from baton.base.dtype import int64
from baton.loops import LoopKind, Stmt
from baton.ops.attention import Scores, finite_or_zero, weighted_mean
from baton.scalar import Buffer, Expr, Extent, Load, Op
from baton.tensor import max_over, sum_over

_FEW_QUERIES = 4
_MOST_SPLITS = 32
_BLOCKS_PER_PROCESSOR = 2

_UNSEEN = -1
"""The weight of a key that a row does not see. A weight of 0 would not hide an infinite or NaN value."""

_Finish = Callable[[Sequence[Expr], Expr, Expr, Expr], None]
"""It takes a point of the result, and there the largest score, the weights' sum and the weighted value."""


@dataclass(frozen=True)
class AttentionPlan:
    """How blocks share out the rows and the keys."""

    warps: int
    rows_per_warp: int
    splits: int = 1
    """The number of blocks that share the keys of the same rows."""

    @property
    def rows(self) -> int:
        return self.warps * self.rows_per_warp


_PROMPT = AttentionPlan(warps=8, rows_per_warp=4)


def flash_attention(group: Group, target: CudaTarget, precision: str | None) -> Stmt | None:
    """Attention reads only the keys that its queries see, and never holds a whole row of scores."""
    q, _, v, *_ = group.anchors[0].args
    sizes = q.shape[3], v.shape[3]
    if len(group.outputs) > 1 or not all(isinstance(n, int) and 0 < n <= MOST_PLAIN_ADDITIONS for n in sizes):
        return None
    writer, queries = _Attention(b := ThreadBuilder(), group), q.shape[1]
    with b.when(scalar.all_of(n > 0 for n in q.shape)):
        if not isinstance(queries, int) or queries <= _FEW_QUERIES:
            plan = _plan_for_decoding(writer, target)
            why = f"Up to {_FEW_QUERIES} queries are too few rows to give every multiprocessor a block."
            chosen = f"blocks of {plan.rows} rows, with the keys in {counted(plan.splits, 'part')}"
            group.choices.append(Choice("Few queries", chosen, why))
            with b.when(queries <= _FEW_QUERIES):
                writer.in_splits(plan)
        if not isinstance(queries, int) or queries > _FEW_QUERIES:
            why = "The rows of a block share each key and value that it copies to shared memory."
            group.choices.append(Choice("Many queries", f"blocks of {_PROMPT.rows} rows", why))
            with b.when(queries > _FEW_QUERIES):
                writer.whole(_PROMPT)
    return b.finish()


def _plan_for_decoding(job: _Attention, target: CudaTarget) -> AttentionPlan:
    splits = _BLOCKS_PER_PROCESSOR * target.processors // estimate(job.batch * job.key_heads)
    if isinstance(job.scores.keys, int):
        splits = min(splits, math.ceil(job.scores.keys / WARP))
    rows_per_warp = min(math.ceil(job.sharing / 4), _PROMPT.rows_per_warp)
    return AttentionPlan(4, rows_per_warp, max(min(splits, _MOST_SPLITS), 1))


def _exp(x: Expr) -> Expr:
    return scalar.apply(Op.EXP, x)


class _Attention:
    """The operands of one call, and its launches."""

    def __init__(self, b: ThreadBuilder, group: Group) -> None:
        (anchor,) = group.anchors
        self.b, self.epilogue, self.dtype = b, Epilogue.of(group, anchor), anchor.dtype.accumulator
        self.q, self.k, self.v, *facts = (group.tensors[x] for x in anchor.args)
        self.scores = Scores.of(self.k, *facts, **anchor.attrs)
        self.batch, self.queries = self.q.shape[:2]
        self.depth, self.features = int(self.q.shape[3]), int(self.v.shape[3])
        self.heads, self.key_heads = int(self.q.shape[2]), int(self.k.shape[1])
        self.sharing = self.heads // self.key_heads

    def whole(self, plan: AttentionPlan) -> None:
        def finish(at: Sequence[Expr], _: Expr, weights: Expr, weighted: Expr) -> None:
            self.epilogue.store(self.b, at, weighted_mean(weighted, weights))

        with self._blocks(plan) as (block, split):
            block.write(split, finish)

    def in_splits(self, plan: AttentionPlan) -> None:
        if plan.splits == 1:
            self.whole(plan)
            return
        b, shape = self.b, [self.batch, _FEW_QUERIES, self.heads, plan.splits]
        largests, sums = (b.allocate(name, shape, self.dtype) for name in ("largests", "sums"))
        parts = b.allocate("parts", [*shape, self.features], self.dtype)

        def keep(at: Sequence[Expr], largest: Expr, weights: Expr, weighted: Expr) -> None:
            *row, feature = at
            b.store(parts[*row, split, feature], weighted)
            with b.when(feature.eq(0)):
                b.store(largests[*row, split], largest)
                b.store(sums[*row, split], weights)

        with self._blocks(plan) as (block, split):
            block.write(split, keep)
        extents = [self.batch, self.queries, self.heads, self.features]
        with b.grid(extents, kind=LoopKind.PARALLEL) as (*row, feature):
            largest = b.let("largest", max_over(plan.splits, lambda i: largests[*row, i]))
            weights, weighted = (b.variable(x, scalar.const(0, self.dtype)) for x in ("weights", "weighted"))
            with b.loop(plan.splits, "split") as i:
                share = b.let("share", _exp(largests[*row, i] - finite_or_zero(largest)))
                b.add_to(weights, share * sums[*row, i])
                b.add_to(weighted, share * parts[*row, i, feature])
            self.epilogue.store(b, (*row, feature), weighted_mean(weighted, weights))

    @contextmanager
    def _blocks(self, plan: AttentionPlan) -> Iterator[tuple[_Block, Expr]]:
        extents = [self.batch, self.key_heads, scalar.ceildiv(self.queries * self.sharing, plan.rows)]
        names = ["item", "head", "tile", "split"]
        with self.b.grid([*extents, plan.splits], names, LoopKind.PARALLEL) as (item, head, tile, split):
            yield _Block(self, plan, item, head, tile * plan.rows), split


class _Block:
    """What one block holds: its rows' queries, and their softmax over the keys so far.

    Each sum over the keys is in two parts, `recent` and `carried`, since it is compensated.
    """

    def __init__(self, job: _Attention, plan: AttentionPlan, item: Expr, head: Expr, first_row: Expr) -> None:
        self.job, self.b, self.plan = job, job.b, plan
        self.item, self.head, self.first_row = item, head, first_row
        self.threads, self.shares = plan.warps * WARP, math.ceil(job.features / WARP)
        self.queries = job.b.allocate("queries", [plan.rows, job.depth], job.dtype)
        self.largest = job.b.allocate("largest", [plan.rows], job.dtype)
        self.sums = [job.b.allocate(f"{x}_sums", [plan.rows], job.dtype) for x in ("recent", "carried")]
        own = [self.threads, plan.rows_per_warp, self.shares]
        self.weighted = [job.b.allocate(f"{x}_values", own, job.dtype) for x in ("recent", "carried")]

    def write(self, split: Expr, finish: _Finish) -> None:
        b, job, plan = self.b, self.job, self.plan
        self._fill(self.queries, job.depth, lambda r, d: job.q[self.item, *self._query_and_head(r), d])
        with self._each_row() as r:
            b.store(self.largest[r], -math.inf)
            for part in self.sums:
                b.store(part[r], 0)
        with self._each_thread() as thread, self._each_accumulator(thread) as (at, _, _):
            for part in self.weighted:
                b.store(part[thread, *at], 0)
        # Neither bound falls from one query to the next.
        bounds = self._visible(0)[0], self._visible(plan.rows - 1)[1]
        first, end = (b.let("key", scalar.checked(x, job.scores.keys + 1, "a key")) for x in bounds)
        with b.loop(scalar.ceildiv(end - first - split * WARP, plan.splits * WARP), "step") as step:
            self._take_keys(first + (step * plan.splits + split) * WARP, end)
        with self._each_thread() as thread, self._each_accumulator(thread) as (at, r, feature):
            row = self.first_row + r
            with b.when((row < job.queries * job.sharing) & (feature < job.features)):
                point = self.item, row // job.sharing, self.head * job.sharing + row % job.sharing, feature
                weighted = self.weighted[0][thread, *at] + self.weighted[1][thread, *at]
                finish(point, self.largest[r], self.sums[0][r] + self.sums[1][r], weighted)

    def _take_keys(self, start: Expr, end: Expr) -> None:
        """Take a warp's worth of keys into the softmax, from `start` on, as far as they are before `end`."""
        b, job, rows = self.b, self.job, self.plan.rows
        # An odd length of row puts the lanes' keys in different banks.
        keys = b.allocate("keys", [WARP, job.depth | 1], job.dtype)
        values = b.allocate("values", [WARP, self.shares * WARP], job.dtype)
        scores, factors = (
            b.allocate("scores", [rows, WARP + 1], job.dtype),
            b.allocate("factors", [rows], job.dtype),
        )

        def read(x: Buffer) -> Callable[[Expr, Expr], Expr]:
            return lambda j, d: scalar.select(
                (start + j < end) & (d < x.shape[3]), x[self.item, self.head, start + j, d], 0
            )

        def if_seen(r: Expr, j: Expr, value: Expr, otherwise: float) -> Expr:
            (first, last), key = self._visible(r), (start + j).cast(int64)
            return scalar.select((start + j < end) & (first <= key) & (key < last), value, otherwise)

        self._fill(keys, job.depth, read(job.k))
        self._fill(values, self.shares * WARP, read(job.v))
        with self._each_thread() as thread:
            products, j = self._zeros("products", self.plan.rows_per_warp), thread % WARP
            with b.loop(job.depth, "d") as d, self._own_rows(thread) as (i, r):
                b.add_to(products[i], self.queries[r, d] * keys[j, d])
            with self._own_rows(thread) as (i, r):
                query, head = self._query_and_head(r)
                score = job.scores.biased(job.scores.capped(products[i]), self.item, head, query, start + j)
                b.store(scores[r, j], if_seen(r, j, score, -math.inf))
        with self._each_row() as r:
            largest = b.let(
                "largest", scalar.maximum(self.largest[r], max_over(WARP, lambda j: scores[r, j]))
            )
            b.store(factors[r], _exp(self.largest[r] - finite_or_zero(largest)))
            b.store(self.largest[r], largest)
        with self._each_thread() as thread, self._own_rows(thread) as (_, r):
            weight = _exp(scores[r, j := thread % WARP] - finite_or_zero(self.largest[r]))
            b.store(scores[r, j], if_seen(r, j, weight, _UNSEEN))
        self._add_weighted(scores, values, factors)

    def _add_weighted(self, weights: Buffer, values: Buffer, factors: Buffer) -> None:
        """Add one step's terms to the sums, which are first multiplied by their rows' `factors`."""
        b = self.b

        def add(parts: Sequence[Load], factor: Expr, term: Expr) -> None:
            recent, carried = parts
            b.store(recent, recent * factor + term)
            b.store(carried, carried * factor)
            carry(b, recent, carried)

        with self._each_row() as r:
            total = sum_over(WARP, lambda j: scalar.select(weights[r, j].eq(_UNSEEN), 0, weights[r, j]))
            add([part[r] for part in self.sums], factors[r], total)
        with self._each_thread() as thread:
            terms = self._zeros("terms", self.plan.rows_per_warp, self.shares)
            with (
                b.loop(WARP, "key") as j,
                self._each_accumulator(thread) as (at, r, feature),
                b.when(~weights[r, j].eq(_UNSEEN)),
            ):
                b.add_to(terms[at], weights[r, j] * values[j, feature])
            with self._each_accumulator(thread) as (at, r, _):
                add([part[thread, *at] for part in self.weighted], factors[r], terms[at])

    def _query_and_head(self, r: Extent) -> tuple[Expr, Expr]:
        """Rows past the end repeat the last."""
        job = self.job
        row = scalar.minimum(self.first_row + r, job.queries * job.sharing - 1)
        return row // job.sharing, self.head * job.sharing + row % job.sharing

    def _visible(self, r: Extent) -> tuple[Expr, Expr]:
        return self.job.scores.visible(self.item, self._query_and_head(r)[0])

    def _fill(self, tile: Buffer, width: int, element: Callable[[Expr, Expr], Expr]) -> None:
        """Copy rows of `width` to shared memory, with neighbouring threads on neighbouring elements."""
        b, count = self.b, int(tile.shape[0]) * width
        with (
            self._each_thread() as thread,
            b.loop(scalar.ceildiv(count, self.threads), "turn") as turn,
            b.when((position := turn * self.threads + thread) < count),
        ):
            at = position // width, position % width
            b.store(tile[at], element(*at).cast(tile.dtype))

    def _zeros(self, name: str, *shape: int) -> Buffer:
        buffer = self.b.allocate(name, shape, self.job.dtype)
        with self.b.grid(shape, kind=LoopKind.UNROLLED) as at:
            self.b.store(buffer[at], 0)
        return buffer

    def _each_thread(self) -> AbstractContextManager[Expr]:
        return self.b.loop(self.threads, "thread", LoopKind.THREADS)

    def _each_row(self) -> AbstractContextManager[Expr]:
        return self.b.loop(self.plan.rows, "row", LoopKind.THREADS)

    @contextmanager
    def _own_rows(self, thread: Expr) -> Iterator[tuple[Expr, Expr]]:
        """Loop over the rows of a thread's warp, and yield each one's number in the warp and in the block."""
        with self.b.loop(self.plan.rows_per_warp, "row", LoopKind.UNROLLED) as i:
            yield i, thread // WARP * self.plan.rows_per_warp + i

    @contextmanager
    def _each_accumulator(self, thread: Expr) -> Iterator[tuple[tuple[Expr, Expr], Expr, Expr]]:
        """Loop over a thread's weighted values, and yield each one's indices, its row and its feature."""
        with self._own_rows(thread) as (i, r), self.b.loop(self.shares, "share", LoopKind.UNROLLED) as share:
            yield (i, share), r, share * WARP + thread % WARP
