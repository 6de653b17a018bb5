"""Scaled dot-product attention, with causality, windows, valid lengths and grouped heads as plain facts.

A kernel that is told these needs no mask, and never reads a key that no query can see.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from baton import scalar
from baton.base.dtype import Array, int64
from baton.graph import Fusion, between, f16, f32, f64, i64, rejected, sample
from baton.ops.core import op
from baton.scalar import Expr, Extent, Op
from baton.tensor import Tensor, compute, dims, max_over, require, require_equal, same_dtype, sum_over

_FAR = 1 << 40
"""Beyond any key. Positions are kept within this, so that adding a window to one cannot overflow."""


@dataclass(frozen=True)
class Scores:
    """Which keys each query sees, and how their products become scores. Kernels share it."""

    starts: Tensor
    lengths: Tensor
    bias: Tensor | None
    keys: Extent
    scale: float
    softcap: float
    left: int
    right: int

    @staticmethod
    def of(k: Tensor, starts: Tensor, lengths: Tensor, bias: Tensor | None = None, **attrs: Any) -> Scores:
        keys = k.shape[2] if bias is None else scalar.as_extent(scalar.minimum(k.shape[2], bias.shape[3]))
        return Scores(starts, lengths, bias, keys, **attrs)

    def visible(self, item: Expr, query: Extent) -> tuple[Expr, Expr]:
        """Return the first key that a query sees and the one after its last, as int64s from 0 to `keys`."""
        start, length = (x[0 if x.shape[0] == 1 else item] for x in (self.starts, self.lengths))
        position = scalar.maximum(scalar.minimum(start, _FAR), -_FAR) + scalar.cast(query, int64)
        first = position - min(self.left, _FAR) if self.left >= 0 else scalar.const(0, int64)
        end = scalar.minimum(length, position + (min(self.right, _FAR) + 1)) if self.right >= 0 else length
        first, end = (
            scalar.maximum(scalar.minimum(x, scalar.cast(self.keys, int64)), 0) for x in (first, end)
        )
        return first, end

    def capped(self, product: Expr) -> Expr:
        score = product * self.scale
        return scalar.apply(Op.TANH, score / self.softcap) * self.softcap if self.softcap else score

    def biased(self, score: Expr, item: Expr, head: Expr, query: Extent, key: Extent) -> Expr:
        if self.bias is None:
            return score
        leading = [0 if n == 1 else i for n, i in zip(self.bias.shape, (item, head, query), strict=False)]
        return score + self.bias[*leading, key].cast(score.dtype)


def finite_or_zero(largest: Expr) -> Expr:
    """Return what to subtract from scores. If all are minus infinity, their weights must be 0, not NaN."""
    return scalar.select(largest.eq(-math.inf), 0, largest)


def weighted_mean(weighted: Expr, weights: Expr) -> Expr:
    return scalar.select(weights.eq(0), 0, weighted / weights)


def _reference(
    q: Array, k: Array, v: Array, starts: Array, lengths: Array, bias: Array | None = None, **attrs: Any
) -> Array:
    (batch, queries, heads, _), cap = q.shape, attrs["softcap"]
    keys = k.shape[2] if bias is None else min(k.shape[2], bias.shape[3])
    y = np.zeros((batch, queries, heads, v.shape[3]), np.float64)
    for item, query in np.ndindex(batch, queries if heads else 0):
        position, length = int(starts[item % len(starts)]) + query, int(lengths[item % len(lengths)])
        first = max(position - attrs["left"], 0) if attrs["left"] >= 0 else 0
        end = max(min(length, keys, position + attrs["right"] + 1 if attrs["right"] >= 0 else keys), 0)
        seen_k, seen_v = (x[item, :, first:end].astype(np.float64) for x in (k, v))
        grouped = q[item, query].astype(np.float64).reshape(len(seen_k), heads // len(seen_k), -1)
        scores = grouped @ seen_k.swapaxes(1, 2) * attrs["scale"]
        scores = np.tanh(scores / cap) * cap if cap else scores
        if bias is not None:
            row = np.broadcast_to(bias, (batch, heads, queries, bias.shape[3]))[item, :, query, first:end]
            scores = scores + row.astype(np.float64).reshape(scores.shape)
        largest = scores.max(-1, keepdims=True, initial=-np.inf)
        weights = np.exp(scores - np.where(largest == -np.inf, 0, largest))
        total = weights.sum(-1, keepdims=True)
        y[item, query] = np.where(total == 0, 0, weights @ seen_v / total).reshape(heads, -1)
    return y.astype(q.dtype)


def _ints(*values: int) -> Array:
    return np.array(values, np.int64)


@op(
    fusion=Fusion.CONTRACTION,
    reference=_reference,
    samples=[
        sample(f32[1, 3, 4, 8], f32[1, 2, 5, 8], f32[1, 2, 5, 3], _ints(2), _ints(5), scale=0.3, right=0),
        sample(
            *(f32["b", "t", 2, 4], f16["b", 1, "s", 4], f16["b", 1, "s", 4]),
            *(between(i64["b"], -2, 4), between(i64["b"], 0, 9)),
            scale=0.5,
            softcap=2.0,
            left=2,
            right=1,
        ),
        sample(
            *(f32[1, 17, 2, 2], f32[1, 1, 6, 2], f32[1, 1, 6, 2], _ints(0), _ints(9), f32[1, 2, 1, 5]),
            scale=1.0,
            left=9,
        ),
        sample(f64[2, 1, 1, 3], f64[2, 1, 0, 3], f64[2, 1, 0, 2], _ints(0), _ints(0), scale=1.0),
        sample(f16[1, 2, 1, 3], f16[1, 1, 4, 3], f16[1, 1, 4, 2], _ints(0), _ints(3), scale=1.0),
        rejected(
            f32[1, 1, 3, 4],
            f32[1, 2, 5, 4],
            f32[1, 2, 5, 4],
            i64[1],
            i64[1],
            scale=1.0,
            match="3 query heads",
        ),
        rejected(
            f32[1, 1, 2, 4], f32[1, 2, 5, 3], f32[1, 2, 5, 4], i64[1], i64[1], scale=1.0, match="4 features"
        ),
    ],
)
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    starts: Tensor,
    lengths: Tensor,
    bias: Tensor | None = None,
    *,
    scale: float,
    softcap: float = 0.0,
    left: int = -1,
    right: int = -1,
) -> Tensor:
    """Attend from `q` [batch, queries, heads, depth] to `k` and `v` [batch, shared heads, keys, depth].

    The result has the layout and dtype of `q`. `starts` and `lengths` have one element, or one for each item.
    Query `i` is at the position `starts + i`. It sees the keys before `lengths` that are at most `left`
    before it and `right` after it, where -1 is no limit, so `right=0` is causal. `bias` [batch, heads,
    queries, keys] is added to the scores. Its first three axes may be 1, and keys beyond its last are not
    seen. A query that sees nothing gives zeros.
    """
    (batch, queries, heads, depth), (_, shared, _, _) = dims(q, rank=4), dims(k, rank=4)
    _check(q, k, v, starts, lengths, bias)
    how = Scores.of(k, starts, lengths, bias, scale=scale, softcap=softcap, left=left, right=right)
    wide, group = q.dtype.accumulator, heads // shared

    def if_seen(item: Expr, query: Expr, key: Expr, value: Expr, otherwise: float) -> Expr:
        first, end = how.visible(item, query)
        return scalar.select((first <= key.cast(int64)) & (key.cast(int64) < end), value, otherwise)

    def score(n: Expr, t: Expr, h: Expr, j: Expr) -> Expr:
        product = sum_over(depth, lambda d: q[n, t, h, d].cast(wide) * k[n, h // group, j, d].cast(wide))
        return if_seen(n, t, j, how.biased(how.capped(product), n, h, t, j), -math.inf)

    scores = compute((batch, queries, heads, how.keys), score)
    largest = compute((batch, queries, heads), lambda *at: max_over(how.keys, lambda j: scores[*at, j]))
    weights = compute(
        scores.shape, lambda *at: scalar.apply(Op.EXP, scores[at] - finite_or_zero(largest[at[:-1]]))
    )
    sums = compute(largest.shape, lambda *at: sum_over(how.keys, lambda j: weights[*at, j]))

    def element(n: Expr, t: Expr, h: Expr, e: Expr) -> Expr:
        def term(j: Expr) -> Expr:
            return if_seen(n, t, j, weights[n, t, h, j] * v[n, h // group, j, e].cast(wide), 0)

        return weighted_mean(sum_over(how.keys, term), sums[n, t, h]).cast(q.dtype)

    return compute((batch, queries, heads, v.shape[3]), element)


def _check(q: Tensor, k: Tensor, v: Tensor, starts: Tensor, lengths: Tensor, bias: Tensor | None) -> None:
    (batch, queries, heads, depth), shared = q.shape, k.shape[1]
    for x in filter(None, (q, k, v, bias)):
        same_dtype(x, kinds="float")
    require(isinstance(heads, int) and isinstance(shared, int), "the numbers of heads must be known")
    require(shared != 0 != heads and heads % shared == 0, f"{heads} query heads cannot share {shared} others")
    require_equal(depth, k.shape[3], f"the queries have {depth} features, but the keys {k.shape[3]}")
    require_equal(batch, k.shape[0], f"the queries have a batch of {batch}, but the keys {k.shape[0]}")
    for ours, theirs in zip(k.shape[:3], dims(v, rank=4), strict=False):
        require_equal(ours, theirs, f"the keys and values differ in an extent: {ours} and {theirs}")
    for x in (starts, lengths):
        require(x.dtype is int64, f"starts and lengths must be int64, not {x.dtype}")
    pairs = [(dims(x, rank=1)[0], batch) for x in (starts, lengths)]
    pairs += zip(dims(bias, rank=4) if bias else (), (batch, heads, queries), strict=False)
    for given, whole in pairs:
        if given != 1:
            require_equal(
                given, whole, f"an extent of starts, lengths or the bias is {given}, not 1 or {whole}"
            )
