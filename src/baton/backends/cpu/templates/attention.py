"""Attention as one kernel: a few rows of scores at a time go through their softmax and on to the values.

The whole matrix of scores never exists. A task is one head, or a band of its rows if heads are few.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence

from baton import scalar
from baton.backends.attention import Attention
from baton.backends.cpu.dot_products import multiplies_bfloat16
from baton.backends.cpu.operators import factors_in, word_of
from baton.backends.cpu.plans import panel_width
from baton.backends.cpu.target import CpuTarget
from baton.backends.cpu.templates.generic import nest
from baton.backends.cpu.templates.tiles import Product, tile, tile_height
from baton.backends.cpu.templates.vectors import VectorBuilder
from baton.backends.groups import Group
from baton.backends.typical import estimate
from baton.base.dtype import DType, bfloat16, uint32
from baton.graph import Call
from baton.loops import LoopKind, Stmt
from baton.scalar import Buffer, Expr, Extent, Load
from baton.tensor import Compute, Procedure, Tensor
from baton.tensor.compute import stages


def attention(group: Group, target: CpuTarget, precision: str | None) -> Stmt:
    """Rows of scores go through their softmax and on to the values, a few at a time."""
    writer = _Writer(group, target, precision)
    b, rows = writer.b, scalar.as_expr(writer.rows)
    with b.when(scalar.all_of(n > 0 for n in writer.weighted_values.shape)):
        # Decoding a token has one row, which would not repay copying the keys and values.
        with b.when(rows <= 1):
            writer.write_one_row()
        with b.otherwise():
            writer.write_tiles()
    return b.finish()


class _Writer(Attention):
    def __init__(self, group: Group, target: CpuTarget, precision: str | None) -> None:
        super().__init__(group)
        self._target, self.b, self._dtype = (
            target,
            VectorBuilder(target),
            self.weighted_values.dtype.accumulator,
        )
        self._operands = {
            x: bfloat16 if multiplies_bfloat16(x, target, precision) else self._dtype for x in group.anchors
        }
        """The dtype in which the tiles multiply each product's operands."""

    def _reader(self, product: Call, side: int, head: Sequence[Expr]) -> Callable[[Extent, Extent], Expr]:
        read = self.reader(product, side, head)
        return lambda i, j: read(i, j).cast(self._operands[product])

    def write_one_row(self) -> None:
        b, weighted_values = self.b, self.group.tensors[self.weighted_values]
        with b.grid(self.heads, kind=LoopKind.PARALLEL) as head:
            places = self._room_for_rows(1, weighted_values, weighted_values.dtype, {})
            self._rows(head, 0, 1, weighted_values, places)
            lanes = self._target.lanes(self._dtype)
            b.vectors(
                self.features, lanes, lambda j: self.store(b, head, 0, j, places[weighted_values][0, j])
            )

    def write_tiles(self) -> None:
        b, target = self.b, self._target
        key_width, width = (panel_width(n, self._dtype, target) for n in (self.keys, self.features))
        height = tile_height(self.rows, self.rows, max(key_width, width), self._dtype, target)
        tiles = scalar.ceildiv(self.rows, height)
        known_heads = math.prod(n for n in self.heads if isinstance(n, int))
        bands = min(math.ceil(2 * target.cores / known_heads), estimate(tiles))
        band = scalar.ceildiv(tiles, bands)
        with b.grid([*self.heads, bands], kind=LoopKind.PARALLEL) as (*head, number):
            keys = self._panels("keys", self.scores, head, key_width)
            values = self._panels("values", self.weighted_values, head, width)
            queries = self._rows_of("queries", height, self.depth, self._operands[self.scores])
            scores = b.allocate("scores", [height, keys.shape[0] * key_width], self.scores.dtype)
            given, weights = (self.group.tensors[x] for x in (self.scores, self.weighted_values.args[0]))
            places = self._room_for_rows(
                height, weights, self._operands[self.weighted_values], {given: scores}
            )
            with b.loop(scalar.minimum(band, tiles - number * band), "tile") as position:
                first, query = (number * band + position) * height, self._reader(self.scores, 0, head)
                # Rows past the end repeat the last, so that the tile has nothing undefined in it.
                with b.loop(height, "row") as r:
                    row, lanes = scalar.minimum(first + r, self.rows - 1), target.lanes(self._dtype)
                    b.vectors(self.depth, lanes, lambda d: b.store(queries[r, d], query(row, d)))
                self._multiply(
                    queries,
                    keys,
                    lambda r, j, accumulator: b.store(scores[r, j], accumulator.cast(scores.dtype)),
                )
                self._rows(head, first, height, weights, places, [given])
                self._multiply(
                    places[weights],
                    values,
                    lambda r, j, accumulator: self.store(b, head, first + r, j, accumulator),
                )

    def _panels(self, name: str, product: Call, head: Sequence[Expr], width: int) -> Buffer:
        """Pack one head's keys or values into panels, filled out with zeros. Two bfloat16 share a word."""
        b, lanes, read = self.b, self._target.lanes(self._dtype), self._reader(product, 1, head)
        (depth, columns), in_words = product.args[1].shape[-2:], self._operands[product] is bfloat16
        steps = scalar.ceildiv(depth, 2) if in_words else depth
        packed = b.allocate(
            name, [scalar.ceildiv(columns, width), steps, width], uint32 if in_words else self._dtype
        )

        def element(k: Expr, j: Expr) -> Expr:
            if not in_words:
                return read(k, j)
            is_paired = scalar.TRUE if depth % 2 == 0 else 2 * k + 1 < depth
            return word_of(read(2 * k, j), scalar.select(is_paired, read(2 * k + 1, j), 0))

        with b.grid([packed.shape[0], width // lanes], ["panel", "vector"]) as (panel, vector):
            k, lane, start = scalar.Var("k"), scalar.Var("lane"), panel * width + vector * lanes
            place, value = packed[panel, k, vector * lanes + lane], element(k, start + lane)
            with b.when(start + lanes <= columns):
                nest(b, place, value, {k: steps, lane: lanes}, threaded=False)
            with b.otherwise():
                value = scalar.select(start + lane < columns, value, 0)
                nest(b, place, value, {k: steps, lane: lanes}, threaded=False)
        return packed

    def _multiply(self, left: Buffer, panels: Buffer, finish: Callable[[Expr, Expr, Expr], None]) -> None:
        height, (count, steps, width) = int(left.shape[0]), panels.shape
        dot = 2 if panels.dtype is uint32 else 1
        with self.b.loop(count, "panel") as panel:
            job = Product(
                rows=height,
                steps=[steps],
                width=int(width),
                dtype=self._dtype,
                left=lambda row, step, part: left[row, step[0] * dot + part],
                right=lambda step, column, part: factors_in(panels[panel, step[0], column])[part],
                finish=lambda row, column, accumulator: finish(row, panel * width + column, accumulator),
                dot=dot,
            )
            tile(self.b, job, self._target, 0, height, height)

    def _stages(self, result: Tensor, given: Collection[Buffer]) -> dict[Tensor, Compute | Procedure]:
        """Return the tensors to store on the way to `result`, each of which has a row for each query.

        The operands are never among them, even where keys and values are one tensor.
        """
        tensors = self.group.tensors
        stored = [tensors[self.scores], tensors[self.weighted_values.args[0]], result]
        operands = set(stages([tensors[x] for x in (*self.scores.args, self.weighted_values.args[1])]))
        return self.group.stored([x for x in stored if x not in given], given, views=operands)

    def _room_for_rows(
        self, height: int, result: Tensor, dtype: DType, given: dict[Buffer, Buffer]
    ) -> dict[Buffer, Buffer]:
        """Allocate `height` rows for each stage up to `result`, which is stored in `dtype`."""
        return given | {
            x: self._rows_of(x.name, height, x.shape[-1], dtype if x is result else x.dtype)
            for x in self._stages(result, given)
        }

    def _rows_of(self, name: str, height: int, length: Extent, dtype: DType) -> Buffer:
        """Allocate rows that start at whole vectors. An odd row of bfloat16 gets a zero, to end a pair."""
        b, lanes, is_narrow = self.b, self._target.lanes(self._dtype), dtype is bfloat16
        padded = 1 + is_narrow if length == 1 else scalar.ceildiv(length, lanes) * lanes
        rows = b.allocate(name, [height, padded], dtype)
        if is_narrow and length % 2 != 0:
            with b.when(scalar.as_expr(length % 2) > 0), b.loop(height, "row") as r:
                b.store(rows[r, length], 0)
        return rows

    def _rows(
        self,
        head: Sequence[Expr],
        first: Extent,
        height: int,
        result: Tensor,
        places: Mapping[Buffer, Buffer],
        given: Collection[Buffer] = (),
    ) -> None:
        """Compute some rows of each stage up to `result`.

        It goes stage by stage, since within one row each stage would wait for the one before.
        """
        for x, definition in self._stages(result, given).items():
            assert isinstance(definition, Compute)
            with self.b.loop(height, "row") as r:
                j, row = definition.axes[-1], scalar.minimum(first + r, self.rows - 1)
                value = scalar.transform(
                    definition.at([*self.head_of(head, x.shape), row, j]),
                    lambda e: (
                        places[e.buffer][r, e.indices[-1]]
                        if isinstance(e, Load) and e.buffer in places
                        else e
                    ),
                )
                nest(self.b, places[x][r, j], value.cast(places[x].dtype), {j: x.shape[-1]}, threaded=False)
