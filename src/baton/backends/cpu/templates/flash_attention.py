"""The attention operator, with a softmax that takes the keys a block at a time, as FlashAttention does.

Each run of keys gives a partial result: its largest score, the sum of its weights and its weighted values.
Partial results merge by rescaling, so no whole row of scores exists, and threads can share the keys of one
query. The query heads that share a head of keys are worked on together, so that they read it once.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

from baton import scalar
from baton.backends.cpu.plans import most_rows
from baton.backends.cpu.target import CpuTarget
from baton.backends.cpu.templates.generic import nest
from baton.backends.cpu.templates.tiles import CACHE_LINE, Product, band_of_tiles, tile
from baton.backends.cpu.templates.vectors import VectorBuilder, larger
from baton.backends.epilogues import Epilogue
from baton.backends.groups import Group
from baton.base.dtype import float32, int64
from baton.loops import LoopKind, Stmt
from baton.ops.attention import Scores, finite_or_zero, weighted_mean
from baton.scalar import Buffer, Expr, Extent, Load, Op, Var
from baton.tensor import sum_over

_CHUNK = 256
"""Keys in a task, when threads share the keys of one query."""

_BLOCK_BYTES = 16 << 10
"""Of the keys that a tile of queries takes at a time. With their values and scores they stay in cache."""

_BLOCKS_PER_RUN = 32
"""So many blocks are added one after another. Runs are added apart, which keeps a long sum's error small."""


def flash_attention(group: Group, target: CpuTarget) -> Stmt | None:
    """Attention reads only the keys that its queries see, and never holds a whole row of scores."""
    (anchor,) = group.anchors
    q, _, v, *_ = anchor.args
    if anchor.dtype.accumulator is not float32 or not all(
        isinstance(x.shape[3], int) and x.shape[3] for x in (q, v)
    ):
        return None
    few, many = _FewQueries(group, b := VectorBuilder(target)), _ManyQueries(group, b)
    with b.when(scalar.all_of(n > 0 for n in q.shape)):
        b.either(few.queries <= max(many.width // (2 * few.sharing), 1), few.write, many.write)
    return b.finish()


class _Partial(NamedTuple):
    """The softmax of one query over some of its keys. `values(i)` is the i-th weighted feature."""

    largest: Load
    weights: Load
    values: Callable[[Expr], Load]


def _exp(x: Expr) -> Expr:
    return scalar.apply(Op.EXP, x)


class _Writer:
    def __init__(self, group: Group, b: VectorBuilder) -> None:
        (anchor,) = group.anchors
        self.b, self.epilogue, self.lanes = b, Epilogue.of(group, anchor), b.target.lanes(float32)
        self.q, self.k, self.v, *facts = (group.tensors[x] for x in anchor.args)
        self.scores = Scores.of(self.k, *facts, **anchor.attrs)
        self.batch, self.queries = self.q.shape[:2]
        self.depth, self.features = int(self.q.shape[3]), int(self.v.shape[3])
        self.key_heads = int(self.k.shape[1])
        self.sharing = int(self.q.shape[2]) // self.key_heads

    def visible(self, item: Expr, query: Extent) -> tuple[Expr, Expr]:
        """Return the first key that a query sees and the one after its last, as indices."""
        bounds = self.scores.visible(item, query)
        first, end = (self.b.let("key", scalar.checked(x, self.scores.keys + 1, "a key")) for x in bounds)
        return first, end


class _FewQueries(_Writer):
    """For decoding. A task is a chunk of the keys of one query, and a vector holds features."""

    def write(self) -> None:
        b, heads = self.b, self.key_heads * self.sharing
        longest = b.variable("longest", scalar.const(0, int64))
        with b.grid([self.batch, self.queries], ["item", "query"]) as (item, query):
            first, end = self.scores.visible(item, query)
            b.store(longest, scalar.maximum(longest, end - first))
        most = b.let("most", scalar.checked(longest, self.scores.keys + 1, "a number of keys"))
        shape = [self.batch, self.queries, heads, chunks := scalar.ceildiv(most, _CHUNK)]
        largest, weights = (
            b.allocate(name, [*shape, self.lanes], float32) for name in ("largest", "weights")
        )
        values = b.allocate("values", [*shape, self.features], float32)

        def partial(*at: Extent) -> _Partial:
            # Each has a cache line of its own, since threads write them.
            return _Partial(largest[*at, 0], weights[*at, 0], lambda i: values[*at, i])

        extents = [self.batch, self.queries, self.key_heads, chunks]
        with b.grid(extents, ["item", "query", "head", "chunk"], LoopKind.PARALLEL) as (
            item,
            query,
            head,
            chunk,
        ):
            first, end = self.visible(item, query)
            start = first + chunk * _CHUNK
            with b.when(start < end):
                together = max(n for n in range(1, b.target.registers // 8 + 1) if self.sharing % n == 0)
                with b.loop(self.sharing // together, "heads") as some:
                    base = head * self.sharing + some * together
                    span = start, scalar.minimum(end - start, _CHUNK)
                    self._chunk(
                        item,
                        query,
                        head,
                        base,
                        together,
                        span,
                        lambda r: partial(item, query, base + r, chunk),
                    )
        with b.grid(shape[:3], ["item", "query", "head"], LoopKind.PARALLEL) as (item, query, head):
            first, end = self.visible(item, query)
            count = scalar.minimum(scalar.ceildiv(scalar.maximum(end - first, 0), _CHUNK), chunks)
            self._merge(count, lambda chunk: partial(item, query, head, chunk), (item, query, head))

    def _chunk(
        self,
        item: Expr,
        query: Expr,
        head: Expr,
        base: Expr,
        rows: int,
        span: tuple[Expr, Expr],
        partial: Callable[[Expr], _Partial],
    ) -> None:
        """Attend from the `rows` query heads from `base` on, to the keys that `span` starts and counts."""
        b, lanes, (start, count) = self.b, self.lanes, span
        scores, turns = b.allocate("scores", [rows, _CHUNK], float32), scalar.ceildiv(count, lanes)
        with b.loop(turns, "turn") as turn:
            products = self._products(
                item, query, head, base, rows, lambda i: start + scalar.minimum(turn * lanes + i, count - 1)
            )
            with b.loop(rows, "row") as r:

                def keep(lane: Expr) -> None:
                    j, score = turn * lanes + lane, self.scores.capped(products[r * lanes + lane])
                    score = self.scores.biased(score, item, base + r, query, start + j)
                    b.store(scores[r, j], scalar.select(j < count, score, -math.inf))

                b.vector(lanes, keep)
        with b.loop(rows, "row") as r:
            largest = b.let("largest", self._across(turns, lambda j: scores[r, j], larger, -math.inf))

            def weight(j: Expr) -> Expr:
                b.store(scores[r, j], _exp(scores[r, j] - finite_or_zero(largest)))
                return scores[r, j]

            b.store(partial(r).largest, largest)
            b.store(partial(r).weights, self._across(turns, weight, operator.add, 0))
        vectors = math.ceil(self.features / lanes)
        width = lanes * max(n for n in range(1, 5) if vectors % n == 0)
        with b.loop(vectors * lanes // width, "part") as part:

            def finish(r: Expr, column: Expr, accumulator: Expr) -> None:
                with b.when(part * width + column < self.features):
                    b.store(partial(r).values(part * width + column), accumulator)

            def value(step: Sequence[Expr], column: Expr, _: int) -> Expr:
                feature = part * width + column
                return scalar.select(feature < self.features, self.v[item, head, start + step[0], feature], 0)

            job = Product(rows, [count], width, float32, lambda r, step, _: scores[r, step[0]], value, finish)
            tile(b, job, b.target, 0, rows, rows)

    def _products(
        self, item: Expr, query: Expr, head: Expr, base: Expr, rows: int, key: Callable[[Expr], Expr]
    ) -> Buffer:
        """Return the dot products of each query head with a vector's worth of keys."""
        b, run = self.b, math.gcd(self.depth, self.lanes)
        partial = b.allocate("products", [rows * self.lanes * run], float32)
        with b.loop(self.lanes, "key") as i:
            j = b.let("j", key(i))
            for start in range(0, self.features, CACHE_LINE // self.v.dtype.size):
                b.prefetch(self.v[item, head, j, start])
            sums = b.allocate("sums", [rows, run], float32)
            with b.loop(rows, "row", LoopKind.UNROLLED) as r:
                b.vector(run, lambda lane: b.store(sums[r, lane], 0))
            kind = LoopKind.UNROLLED if self.depth <= 16 * run else LoopKind.SERIAL
            with b.loop(self.depth // run, "part", kind) as part, b.loop(rows, "row", LoopKind.UNROLLED) as r:

                def multiply(lane: Expr) -> None:
                    x, y = (
                        self.q[item, query, base + r, part * run + lane],
                        self.k[item, head, j, part * run + lane],
                    )
                    b.add_to(sums[r, lane], x.cast(float32) * y.cast(float32))

                b.vector(run, multiply)
            with b.loop(rows, "row", LoopKind.UNROLLED) as r:
                b.vector(run, lambda lane: b.store(partial[(r * self.lanes + i) * run + lane], sums[r, lane]))
        return b.fold_neighbours(partial, run, operator.add)

    def _across(
        self, turns: Extent, item: Callable[[Expr], Expr], join: Callable[[Expr, Expr], Expr], identity: float
    ) -> Expr:
        """Join the items at `turns` whole vectors of positions."""
        b, lanes = self.b, self.lanes
        joined = b.allocate("joined", [lanes], float32)
        b.vector(lanes, lambda lane: b.store(joined[lane], identity))
        with b.loop(turns, "turn") as turn:
            b.vector(lanes, lambda lane: b.store(joined[lane], join(item(turn * lanes + lane), joined[lane])))
        return b.fold_neighbours(joined, lanes, join)[0]

    def _merge(self, count: Expr, partial: Callable[[Expr], _Partial], at: Sequence[Expr]) -> None:
        b = self.b
        largest = b.variable("largest", scalar.const(-math.inf, float32))
        with b.loop(count, "chunk") as chunk:
            b.store(largest, larger(partial(chunk).largest, largest))
        with b.loop(count, "chunk") as chunk:
            # From here on, a chunk's largest score stands for its share of the whole.
            b.store(partial(chunk).largest, _exp(partial(chunk).largest - finite_or_zero(largest)))
        weights = b.let("weights", sum_over(count, lambda i: partial(i).largest * partial(i).weights))

        def finish(feature: Expr) -> None:
            weighted = b.lowered(sum_over(count, lambda i: partial(i).largest * partial(i).values(feature)))
            self.epilogue.store(b, (*at, feature), weighted_mean(weighted, weights))

        b.vectors(self.features, self.lanes, finish)


class _ManyQueries(_Writer):
    """For a prompt. A task is a tile of queries, and a vector holds one feature or score of several of them.

    So a softmax needs no sum across lanes, and the keys and values need no transposing.
    """

    def __init__(self, group: Group, b: VectorBuilder) -> None:
        super().__init__(group, b)
        self.vectors = 4 if b.target.registers >= 32 else 3
        self.width, self.height = self.vectors * self.lanes, most_rows(self.vectors, b.target)
        fitting = _BLOCK_BYTES // (4 * max(self.depth, self.features, self.width))
        self.block = max(fitting // self.height, 4) * self.height

    def each_column(self, body: Callable[[Expr], None]) -> None:
        with self.b.loop(self.vectors, "vector", LoopKind.UNROLLED) as v:
            self.b.vector(self.lanes, lambda lane: body(v * self.lanes + lane))

    def _new_partial(self, name: str) -> tuple[Buffer, Buffer, Buffer]:
        b = self.b
        largest, weights = (b.allocate(f"{name}_{x}", [self.width], float32) for x in ("largest", "weights"))
        values = b.allocate(f"{name}_values", [self.features, self.width], float32)
        self.each_column(lambda c: b.store(largest[c], -math.inf))
        self.each_column(lambda c: b.store(weights[c], 0))
        with b.loop(self.features, "feature") as e:
            self.each_column(lambda c: b.store(values[e, c], 0))
        return largest, weights, values

    def write(self) -> None:
        b, width, columns = self.b, self.width, self.queries * self.sharing
        extents = [self.batch, self.key_heads, scalar.ceildiv(columns, width)]
        with b.grid(extents, ["item", "head", "tile"], LoopKind.PARALLEL) as (item, head, number):

            def query_at(c: Extent) -> tuple[Expr, Expr]:
                """Return a column's query and head. Columns past the end repeat the last."""
                column = scalar.minimum(number * width + c, columns - 1)
                return column // self.sharing, head * self.sharing + column % self.sharing

            queries = self._transposed_queries(item, query_at)
            (first, _), (_, end) = (self.visible(item, query_at(c)[0]) for c in (0, width - 1))
            largest, weights, values = self._new_partial("whole")
            with b.loop(scalar.ceildiv(end - first, self.block * _BLOCKS_PER_RUN), "run") as run:
                start, so_far = first + run * self.block * _BLOCKS_PER_RUN, self._new_partial("run")
                with b.loop(
                    scalar.minimum(scalar.ceildiv(end - start, self.block), _BLOCKS_PER_RUN), "block"
                ) as i:
                    key = b.let("key", start + i * self.block)
                    self._block(
                        item, head, query_at, queries, key, scalar.minimum(end - key, self.block), *so_far
                    )
                ours = self._rescale(largest, lambda c: so_far[0][c])
                theirs = b.allocate("share", [width], float32)
                self.each_column(
                    lambda c: b.store(theirs[c], _exp(so_far[0][c] - finite_or_zero(largest[c])))
                )
                self.each_column(
                    lambda c: b.store(weights[c], weights[c] * ours[c] + so_far[1][c] * theirs[c])
                )
                with b.loop(self.features, "feature") as e:
                    self.each_column(
                        lambda c: b.store(values[e, c], values[e, c] * ours[c] + so_far[2][e, c] * theirs[c])
                    )
            with b.loop(self.features, "feature") as e:
                self.each_column(lambda c: b.store(values[e, c], weighted_mean(values[e, c], weights[c])))
            results = self._transposed(values)
            with b.loop(scalar.minimum(width, columns - number * width), "column") as c:
                query, query_head = (b.let("at", x) for x in query_at(c))
                b.vectors(
                    self.features,
                    self.lanes,
                    lambda e: self.epilogue.store(b, (item, query, query_head, e), results[c, e]),
                )

    def _transposed(self, x: Buffer) -> Buffer:
        i, j, result = Var("i"), Var("j"), self.b.allocate("transposed", x.shape[::-1], x.dtype)
        nest(self.b, result[i, j], x[j, i], {i: x.shape[1], j: x.shape[0]}, threaded=False)
        return result

    def _transposed_queries(self, item: Expr, query_at: Callable[[Extent], tuple[Expr, Expr]]) -> Buffer:
        b, rows = self.b, self.b.allocate("queries", [self.width, self.depth], float32)
        with b.loop(self.width, "column") as c:
            query, head = (b.let("at", x) for x in query_at(c))
            b.vectors(
                self.depth,
                self.lanes,
                lambda d: b.store(rows[c, d], self.q[item, query, head, d].cast(float32)),
            )
        return self._transposed(rows)

    def _rescale(self, largest: Buffer, other: Callable[[Expr], Expr]) -> Buffer:
        """Raise each column's `largest` score to `other`, and return what that multiplies its sums by."""
        b, factors = self.b, self.b.allocate("factors", [self.width], float32)

        def raise_to(c: Expr) -> None:
            new = b.let("largest", larger(other(c), largest[c]))
            b.store(factors[c], _exp(largest[c] - finite_or_zero(new)))
            b.store(largest[c], new)

        self.each_column(raise_to)
        return factors

    def _copy(self, x: Buffer, item: Expr, head: Expr, start: Expr, count: Expr) -> Buffer:
        """Return a block of keys or values as float32. The last is repeated to fill a tile."""
        b, copy = self.b, self.b.allocate(x.name, [self.block, x.shape[3]], float32)
        with b.loop(scalar.ceildiv(count, self.height) * self.height, "key") as i:
            j = b.let("j", start + scalar.minimum(i, count - 1))
            b.vectors(
                x.shape[3], self.lanes, lambda d: b.store(copy[i, d], x[item, head, j, d].cast(float32))
            )
        return copy

    def _block(
        self,
        item: Expr,
        head: Expr,
        query_at: Callable[[Extent], tuple[Expr, Expr]],
        queries: Buffer,
        start: Expr,
        count: Expr,
        largest: Buffer,
        weights: Buffer,
        values: Buffer,
    ) -> None:
        """Take `count` keys from `start` on into a partial result."""
        b, width = self.b, self.width
        scores = b.allocate("scores", [self.block, width], float32)
        with b.scope():
            keys = self._copy(self.k, item, head, start, count)
            job = Product(
                *(self.block, [self.depth], width, float32),
                left=lambda j, step, _: keys[j, step[0]],
                right=lambda step, c, _: queries[step[0], c],
                finish=lambda j, c, product: b.store(scores[j, c], product),
            )
            with b.loop(scalar.ceildiv(count, self.height), "tile") as number:
                tile(b, job, b.target, number * self.height, self.height, self.height)
        # Each column's visible keys, counted from `start`. Floats are exact, and as wide as the scores.
        firsts, ends, highest, sums = (
            b.allocate(x, [width], float32) for x in ("firsts", "ends", "highest", "sums")
        )

        def begin(c: Expr) -> None:
            for bounds, x in zip((firsts, ends), self.scores.visible(item, query_at(c)[0]), strict=True):
                within = scalar.maximum(scalar.minimum(x - start.cast(int64), self.block), 0)
                b.store(bounds[c], within.cast(float32))
            b.store(highest[c], -math.inf)
            b.store(sums[c], 0)

        def if_seen(j: Expr, c: Expr, value: Expr, otherwise: float) -> Expr:
            return scalar.select(
                (firsts[c] <= j.cast(float32)) & (j.cast(float32) < ends[c]), value, otherwise
            )

        def score(j: Expr, c: Expr) -> None:
            query, query_head = query_at(c)
            whole = self.scores.biased(self.scores.capped(scores[j, c]), item, query_head, query, start + j)
            b.store(scores[j, c], if_seen(j, c, b.let("score", whole), -math.inf))
            b.store(highest[c], larger(scores[j, c], highest[c]))

        def weigh(j: Expr, c: Expr) -> None:
            b.store(scores[j, c], _exp(scores[j, c] - highest[c]))
            b.add_to(sums[c], scores[j, c])

        self.each_column(begin)
        with b.loop(count, "key") as j:
            self.each_column(lambda c: score(j, c))
        factors = self._rescale(largest, lambda c: highest[c])
        self.each_column(lambda c: b.store(highest[c], finite_or_zero(largest[c])))
        with b.loop(count, "key") as j:
            self.each_column(lambda c: weigh(j, c))
        self.each_column(lambda c: b.store(weights[c], weights[c] * factors[c] + sums[c]))
        rows = self._copy(self.v, item, head, start, count)

        def add(e: Expr, c: Expr, weighted: Expr) -> None:
            b.store(values[e, c], scalar.apply(Op.FMA, values[e, c], factors[c], weighted))

        def by_tiles() -> None:
            job = Product(
                *(self.features, [count], width, float32),
                left=lambda e, step, _: rows[step[0], e],
                right=lambda step, c, _: scores[step[0], c],
                finish=add,
            )
            band_of_tiles(b, job, b.target, self.height, self.features, 0)

        def one_by_one() -> None:
            with b.loop(self.features, "feature") as e:
                b.vectors(
                    width,
                    self.lanes,
                    lambda c: add(
                        e, c, sum_over(count, lambda j: if_seen(j, c, scores[j, c] * rows[j, e], 0))
                    ),
                )

        # A weight of 0 would not hide an infinite or NaN value from a query that cannot see it.
        is_finite = b.variable("is_finite", scalar.TRUE)
        with b.when((firsts[width - 1] > 0) | (ends[0] < count.cast(float32))):
            b.store(is_finite, b.lowered(sum_over([count, self.features], lambda j, e: rows[j, e] * 0)).eq(0))
        b.either(is_finite, by_tiles, one_by_one)
