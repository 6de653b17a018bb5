"""`softmax(Q @ K) @ V` on tensor cores, with the online softmax of FlashAttention-2.

Each warp has 16 queries, and takes the keys a tile at a time. The scores never leave its registers: one
product leaves them just where the next takes its left operand. The four threads that share a row
agree on its largest score so far, and rescale their sums whenever that grows.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from baton import ops, scalar
from baton.backends.attention import Attention
from baton.backends.choices import Choice
from baton.backends.compensation import carry, needs_compensation
from baton.backends.cuda.plans import MOST_PLAIN_ADDITIONS, PADDING_BYTES
from baton.backends.cuda.target import CudaTarget
from baton.backends.cuda.templates.elements import ThreadBuilder
from baton.backends.cuda.templates.multipliers import TensorCores, Tile
from baton.backends.cuda.templates.tiles import ADDITIONS_PER_CARRY, Operand, copy_tile, unwidened
from baton.backends.groups import reductions_in
from baton.backends.typical import estimate
from baton.base.dtype import DType, float32
from baton.graph import Node, walk
from baton.loops import LoopKind, Stmt, ir
from baton.ops.attention import finite_or_zero
from baton.passes.softmax_patterns import before_guard, before_softmax, is_nan_test
from baton.scalar import Buffer, Expr, Extent, Foreign, Load, Op
from baton.tensor import broadcast_indices

_FRAGMENT = 16
"""The rows, and the terms, of one fragment."""

_KEYS = 64
_LARGEST_HEAD = 128
"""Larger heads would leave a thread too few registers."""


@dataclass(frozen=True)
class _Softmax:
    logits: Node
    guard: Node | None
    """Where it holds, a row's weights are zeros. It is known beforehand, unless it only `replaces_nans`."""
    replaces_nans: bool
    shape: Sequence[Extent]
    """That of the weights which it guards."""

    @staticmethod
    def of(parts: Attention) -> _Softmax | None:
        weights, guard = before_guard(_before_views(parts.weighted_values.args[0]))
        if not (logits := before_softmax(_before_views(weights))) or logits.dtype is not float32:
            return None
        replaces_nans = is_nan_test(guard, weights)
        is_plain = guard is None or replaces_nans or parts.scores not in walk(guard)
        scores = parts.group.element(logits, [parts.group.tensors[parts.scores]])
        return (
            _Softmax(logits, guard, replaces_nans, weights.shape)
            if is_plain and not reductions_in(scores.body)
            else None
        )


def _before_views(x: Node) -> Node:
    """Strip reshapes of the heads, and casts between floats. The kernel rounds the weights once itself."""
    while x.head is ops.reshape or (x.head is ops.cast and x.dtype.is_float and x.operands[0].dtype.is_float):
        x = x.operands[0]
    return x


def online_attention(parts: Attention, operand: DType, target: CudaTarget) -> Stmt | None:
    """Return the kernel, or None unless the weights are a softmax and the heads suit tensor cores."""
    is_small = all(isinstance(n, int) and n <= _LARGEST_HEAD for n in (parts.depth, parts.features))
    if operand.size != 2 or not is_small or not (softmax := _Softmax.of(parts)):
        return None
    # More queries in a block read the keys fewer times, but leave fewer blocks for the multiprocessors.
    heads, queries = estimate(scalar.volume(parts.heads)), estimate(parts.rows)
    is_many = queries > 64 and heads * math.ceil(queries / 128) >= 2 * target.processors
    # Beside the queries are two slots each of keys and values.
    line = (max(int(parts.depth), int(parts.features)) + _FRAGMENT) * operand.size + PADDING_BYTES
    rows = 128 if is_many and (128 + 4 * _KEYS) * line <= target.tile_bytes else 64
    why = "The weights are a softmax, so the scores need never be stored."
    parts.group.choices.append(Choice("Online softmax", f"{rows} queries by {_KEYS} keys at a time", why))
    b = ThreadBuilder()
    with (
        b.when(scalar.all_of(n > 0 for n in parts.weighted_values.shape)),
        b.grid([*parts.heads, scalar.ceildiv(parts.rows, rows)], kind=LoopKind.PARALLEL) as (*head, band),
    ):
        _Block(b, parts, softmax, operand, head, band * rows, rows).write()
    return b.finish()


class _Block:
    """What one block holds: some queries of one head, and their softmax over the keys so far."""

    def __init__(
        self,
        b: ThreadBuilder,
        parts: Attention,
        softmax: _Softmax,
        operand: DType,
        head: Sequence[Expr],
        first: Expr,
        rows: int,
    ) -> None:
        self.b, self.parts, self.softmax, self.head, self.first = b, parts, softmax, head, first
        self.depth, features = (int(n) + -int(n) % _FRAGMENT for n in (parts.depth, parts.features))
        self.scoring, self.mixing = (
            TensorCores(b, rows, n, operand, float32, warps=(rows // _FRAGMENT, 1)) for n in (_KEYS, features)
        )
        self.steps = scalar.ceildiv(parts.keys, _KEYS)
        is_long = needs_compensation(float32, self.steps * (_KEYS // _FRAGMENT), MOST_PLAIN_ADDITIONS)
        names = ("recent", "carried")[: 1 + is_long]
        self.largest = self._for_rows("largest", lambda *_: scalar.const(-math.inf, float32))
        self.sums = [self._for_rows(f"{x}_sums", lambda *_: scalar.const(0, float32)) for x in names]
        """Each thread's share of the sum of a row's weights. A long sum is compensated, and has two parts."""
        self.weighted = [self.mixing.zeros(f"{x}_values") for x in names]

    def write(self) -> None:
        b, parts, scoring, features = self.b, self.parts, self.scoring, self.mixing.columns
        query, key = (parts.reader(parts.scores, side, self.head) for side in (0, 1))
        value = parts.reader(parts.weighted_values, 1, self.head)
        q = Operand(lambda i, k: unwidened(query(i, k[0])), parts.rows, [parts.depth])
        k = Operand(lambda j, k: unwidened(key(k[0], j)), parts.keys, [parts.depth])
        by_keys = Operand(lambda j, f: unwidened(value(j, f[0])), parts.keys, [parts.features])
        v = Operand(lambda f, j: by_keys.read(j[0], [f]), parts.features, [parts.keys], transposed=by_keys)
        queries = scoring.allocate_slots("queries", 1, scoring.rows, self.depth)(0)
        keys = scoring.allocate_slots("keys", 2, _KEYS, self.depth)
        values = scoring.allocate_slots("values", 2, features, _KEYS, is_transposed=True)
        with b.loop(self.steps + 1, "step") as step:
            # It says both that the last copies have arrived, and that the slots of the next ones are free.
            b.emit(ir.Barrier())
            with b.when(step.eq(0)):
                copy_tile(b, scoring, q, queries, (self.first, 0), (scoring.rows, self.depth))
            with b.when(step < self.steps):
                copy_tile(b, scoring, k, keys(step % 2), (step * _KEYS, 0), (_KEYS, self.depth))
                copy_tile(b, scoring, v, values(step % 2), (0, step * _KEYS), (features, _KEYS))
            with b.when(step > 0):
                self._take_keys(step - 1, queries, keys((step - 1) % 2), values((step - 1) % 2))
        self._store()

    def _take_keys(self, step: Expr, queries: Tile, keys: Tile, values: Tile) -> None:
        b, scoring, mixing = self.b, self.scoring, self.mixing
        scores = scoring.zeros("scores")
        scoring.add_product(scores, queries, keys, self.depth)
        largest = self._for_rows("new_largest", lambda thread, i: self.largest[thread, i])
        with scoring.each(*scoring.grid) as (thread, (i, j)):
            score = scores[thread, *scoring.at(i, j)]
            b.store(score, self._logit(self._row(thread, i), step * _KEYS + scoring.column(thread, j), score))
            b.store(largest[thread, i], _greater(largest[thread, i], score))
        self._across_row(largest, _greater)
        self._rescale(largest)
        with scoring.each(*scoring.grid) as (thread, (i, j)):
            score = scores[thread, *scoring.at(i, j)]
            self._store_exp(score, score - finite_or_zero(largest[thread, i]))
            b.add_to(self.sums[0][thread, i], score)
        with b.loop(_KEYS // _FRAGMENT, "k", LoopKind.UNROLLED) as k:
            weights = mixing.fragments(0)
            with mixing.each(2, 2, 2) as (thread, (along, i, part)):
                weight = self._unless_nan(scores[thread, 0, k * 2 + along, i, part])
                b.store(weights[thread, 0, along, i, part], weight.cast(weights.dtype))
            right = mixing.load(1, values, k * _FRAGMENT)
            mixing.multiply(self.weighted[0], weights, right)
        if len(self.sums) > 1:
            with b.when(((step + 1) % (ADDITIONS_PER_CARRY * _FRAGMENT // _KEYS)).eq(0)):
                for recent, carried in (self.sums, self.weighted):
                    with mixing.each(*map(int, recent.shape[1:])) as (thread, at):
                        carry(b, recent[thread, *at], carried[thread, *at])

    def _rescale(self, largest: Buffer) -> None:
        """Make the sums so far relative to each row's new largest score."""
        b, mixing = self.b, self.mixing
        with mixing.each(2) as (thread, (i,)):
            factor = b.allocate("factor", (), float32)[()]
            self._store_exp(factor, self.largest[thread, i] - finite_or_zero(largest[thread, i]))
            b.store(self.largest[thread, i], largest[thread, i])
            for sums, weighted in zip(self.sums, self.weighted, strict=True):
                b.store(sums[thread, i], sums[thread, i] * factor)
                with b.loop(mixing.grid[1], "j", LoopKind.UNROLLED) as j:
                    total = weighted[thread, *mixing.at(i, j)]
                    b.store(total, total * self._unless_nan(factor))

    def _store(self) -> None:
        b, mixing = self.b, self.mixing
        sums = self._for_rows("sums", lambda thread, i: _total([x[thread, i] for x in self.sums]))
        self._across_row(sums, lambda x, y: x + y)
        lanes = 2 if self.parts.features % 2 == 0 else 1
        with mixing.each(2) as (thread, (i,)):
            row = self.first + mixing.row(thread, i)
            factor = b.let("factor", self._normaliser(self._row(thread, i), sums[thread, i]))
            with b.loop(mixing.grid[1] // lanes, "run", LoopKind.UNROLLED) as run:
                feature = mixing.column(thread, run * lanes)
                with (
                    b.when((row < self.parts.rows) & (feature + lanes <= self.parts.features)),
                    b.loop(lanes, "lane", LoopKind.VECTORIZED) as lane,
                ):
                    total = _total([x[thread, *mixing.at(i, run * lanes + lane)] for x in self.weighted])
                    self.parts.store(b, self.head, row, feature + lane, total * factor)

    def _row(self, thread: Expr, i: Expr) -> Expr:
        """Return the query whose masks a row reads. Rows past the end take the last one's."""
        return scalar.minimum(self.first + self.scoring.row(thread, i), self.parts.rows - 1)

    def _logit(self, row: Expr, key: Expr, product: Expr) -> Expr:
        """Return what the softmax is given for a product: it is scaled and masked."""
        parts, logits = self.parts, self.softmax.logits
        given = parts.group.tensors[parts.scores]
        value = scalar.transform(
            parts.group.element(logits, [given]).at([*parts.head_of(self.head, logits.shape), row, key]),
            lambda e: product.cast(given.dtype) if isinstance(e, Load) and e.buffer is given else e,
        )
        return scalar.select(key < parts.keys, value, -math.inf)

    def _normaliser(self, row: Expr, total: Expr) -> Expr:
        """Return what a row's weighted values are multiplied by, given the sum of its weights."""
        parts, guard, shape = self.parts, self.softmax.guard, self.softmax.shape
        if self.softmax.replaces_nans:
            return scalar.select(total > 0, 1 / total, 0)
        # With no keys at all the result is an empty sum, not 0 / 0.
        is_zero = scalar.as_expr(parts.keys).eq(0)
        if guard is not None:
            point = [*parts.head_of(self.head, shape), row, scalar.as_expr(0)]
            is_zero |= parts.group.element(guard).at(broadcast_indices(guard.shape, shape, point))
        return scalar.select(is_zero, 0, 1 / total)

    def _unless_nan(self, weight: Expr) -> Expr:
        """A guarded row may have NaNs, which must not reach its sums. Their total still shows them."""
        return weight if self.softmax.guard is None else _greater(weight, scalar.const(0, float32))

    def _store_exp(self, target: Load, value: Expr) -> None:
        self.b.store(target, value)
        with self.b.intrinsic("quick_exp", target):
            self.b.store(target, scalar.apply(Op.EXP, target))

    def _for_rows(self, name: str, value: Callable[[Expr, Expr], Expr]) -> Buffer:
        """Allocate a number for each of a thread's two rows."""
        buffer = self.b.allocate(name, [self.scoring.threads, 2], float32)
        with self.scoring.each(2) as (thread, (i,)):
            self.b.store(buffer[thread, i], value(thread, i))
        return buffer

    def _across_row(self, own: Buffer, combine: Callable[[Expr, Expr], Expr]) -> None:
        """Combine the numbers of the four threads that share each row. All four get the same bits."""
        b, others = self.b, self.b.allocate("others", own.shape, own.dtype)
        for distance in (1, 2):
            with self.scoring.each() as (thread, _):
                partner = thread // (2 * distance) * (2 * distance) + (thread + distance) % (2 * distance)
                for row in range(2):  # A shuffle needs its element named by a constant.
                    b.store(others[thread, row], own[partner, row])
            with self.scoring.each(2) as (thread, (i,)):
                b.store(own[thread, i], combine(own[thread, i], others[thread, i]))


def _greater(x: Expr, y: Expr) -> Expr:
    """Return the maximum, in one instruction. It passes over a NaN."""
    return Foreign("fmaxf", (x, y), float32)


def _total(parts: Sequence[Expr]) -> Expr:
    return sum(parts[1:], parts[0])
