"""Products by packed weights, which are decoded in registers.

One row, as in decoding a token, is limited by memory, so each weight is used as soon as it is decoded. For
more rows a task decodes a panel once, and runs register tiles over it. This file does both exactly, in
float32, and `byte_products` does them with the activations rounded to bytes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

from baton import scalar
from baton.backends.choices import Choice
from baton.backends.cpu.plans import most_rows
from baton.backends.cpu.target import CpuTarget
from baton.backends.cpu.templates import byte_products
from baton.backends.cpu.templates.generic import nest
from baton.backends.cpu.templates.packed_panels import PackedProduct
from baton.backends.cpu.templates.tiles import MOST_PLAIN_STEPS, Product, band_of_tiles
from baton.backends.cpu.templates.vectors import VectorBuilder
from baton.backends.epilogues import Epilogue
from baton.backends.groups import Group
from baton.base.dtype import float32, int32
from baton.loops import LoopKind, Stmt
from baton.ops.weight_format import GROUP, format_of
from baton.scalar import Buffer, Expr, Extent, Op
from baton.tensor import sum_over

_CHAINS = 2
"""Sums for each vector of a panel. With one, each multiplication would wait for the one before."""

_TALLEST_TILE = 12

_Use = Callable[[Expr, int, Sequence[Expr], Expr], None]
"""It takes a weight's position in its block, its chain, its vector and lane, and the weight."""


def packed_dense(group: Group, target: CpuTarget) -> Stmt | None:
    """A product by packed weights decodes them in registers, a panel at a time."""
    b, (anchor,) = VectorBuilder(target), group.anchors
    x, words, *terms = (group.tensors[operand] for operand in anchor.args)
    how, leading, epilogue = format_of(anchor.attrs), x.shape[:-1], Epilogue.of(group, anchor)
    has_odd_blocks = any(block % (GROUP // 2) and block < how.columns for _, block in how.terms)
    if int(words.shape[3]) % target.lanes(float32) or has_odd_blocks or how.groups > MOST_PLAIN_STEPS:
        return None
    rows = scalar.volume(leading)

    def read(row: Extent, k: Extent) -> Expr:
        return x[*scalar.unravel(row, leading), k]

    def finish(row: Extent, column: Expr, accumulator: Expr) -> None:
        with b.when(column < how.rows):
            epilogue.store(b, (*scalar.unravel(row, leading), column), accumulator)

    def plain(column: Expr) -> Expr:
        return group.element(anchor).at([*[0] * len(leading), column])

    with b.when(scalar.all_of(n > 0 for n in leading)):
        left = read if how.columns % GROUP == 0 else _padded(b, read, rows, how.columns)
        job = PackedProduct(b, how, words, terms, rows, left, finish)
        if anchor.attrs["activations"] == "int8" and byte_products.suits(how, target):
            why = "The precision allows it. Each 32 of them get a scale and a midpoint of their own."
            group.choices.append(Choice("Activations", "rounded to bytes", why))
            one, many = byte_products.one_row, byte_products.many_rows
        else:
            why = "Each weight is decoded exactly, so the product is that of the dequantised matrix."
            group.choices.append(Choice("Activations", "float32", why))
            one, many = partial(_one_row, plain=plain), _many_rows
        b.either(rows <= 1, lambda: one(job), lambda: many(job))
    return b.finish()


def _padded(
    b: VectorBuilder, read: Callable[[Extent, Extent], Expr], rows: Extent, columns: int
) -> Callable[[Extent, Extent], Expr]:
    """Copy the left operand, with zeros to fill the last group of each row."""
    row, k = scalar.Var("row"), scalar.Var("k")
    copy = b.allocate("padded", [rows, columns + -columns % GROUP], float32)
    nest(b, copy[row, k], scalar.select(k < columns, read(row, k), 0), {row: rows, k: copy.shape[1]}, False)
    return lambda row, k: copy[row, k]


def _each_weight(job: PackedProduct, panel: Expr, block: Expr, part: Extent, use: _Use, scaled: bool) -> None:
    """Decode one block of a panel. Unless `scaled`, the weights still lack their scale."""
    b, how, quads = job.b, job.format, job.block // 4
    with b.loop(quads, "quad", LoopKind.UNROLLED) as j:
        for byte in range(4):

            def decode(place: Sequence[Expr], column: Expr, byte: int = byte) -> None:
                word, number = job.words_of(panel, block // job.blocks_per_group, column), part * quads + j
                if how.floats:
                    weight = how.stored_float(word, 4 * number + byte)
                else:
                    zero, scale, offset = job.terms_at(panel, block, column)
                    weight = _steps(job, how.quad(word, number), byte, zero)
                    if scaled and offset is not None:
                        weight = scalar.apply(Op.FMA, weight, _or_one(scale), offset)
                    elif scaled and scale is not None:
                        weight *= scale
                use(4 * j + byte, byte % _CHAINS, place, weight)

            job.each_vector(decode)


def _steps(job: PackedProduct, quad: Expr, byte: int, zero: Expr | None) -> Expr:
    """Return a code less its zero, as a float.

    A mask and an exponent make the code's byte the lowest digits of a large float, and subtracting that
    float's base leaves the code. This is exact, and quicker than a shift, a mask and a conversion.
    """
    shift = byte % 2 * 8
    exponent, base = (127 + 23 - shift) << 23, 2.0 ** (23 - shift) + job.format.zero
    large = scalar.bitcast(((quad >> byte // 2 * 16) & 255 << shift) | exponent, float32)
    if zero is None:
        return large - base
    return large - (zero + base) if job.has_small_zeros else large - base - zero


def _or_one(scale: Expr | None) -> Expr:
    return scalar.const(1, float32) if scale is None else scale


def _one_row(job: PackedProduct, plain: Callable[[Expr], Expr]) -> None:
    """`plain` gives a column's result as the operator defines it."""
    b, has_offsets = job.b, job.format.has("offset")
    with b.loop(job.panels, "panel", job.threading(1)) as panel:
        accumulators = job.zeros("accumulators")
        with job.each_block(panel) as (block, part):
            chains = [job.zeros("chain") for _ in range(_CHAINS)]

            def multiply(k: Expr, chain: int, place: Sequence[Expr], weight: Expr) -> None:
                b.add_to(chains[chain][place], job.left(0, block * job.block + k) * weight)

            def add_block(place: Sequence[Expr], column: Expr) -> None:
                scale = None if has_offsets else job.terms_at(panel, block, column)[1]
                b.add_to(
                    accumulators[place],
                    sum([x[place] for x in chains[1:]], chains[0][place]) * _or_one(scale),
                )

            _each_weight(job, panel, block, part, multiply, scaled=has_offsets)
            job.each_vector(add_block)
        if job.format.has("scale") and not has_offsets:
            _redo_infinities(job, accumulators, panel, plain)
        job.each_vector(lambda place, column: job.finish(0, panel * job.width + column, accumulators[place]))


def _redo_infinities(job: PackedProduct, sums: Buffer, panel: Expr, plain: Callable[[Expr], Expr]) -> None:
    """An infinite scale times a block's sum is infinite, where the sum of its scaled terms may be NaN."""
    b = job.b

    def is_infinite(vector: Expr, lane: Expr) -> Expr:
        return abs(sums[vector, lane]).eq(math.inf)

    count = sum_over(sums.shape, lambda *place: is_infinite(*place).cast(int32))
    with b.when(b.let("infinities", count) > 0), b.grid(sums.shape) as (vector, lane):
        column = panel * job.width + vector * job.lanes + lane
        with b.when(column < job.format.rows), b.when(is_infinite(vector, lane)):
            b.store(sums[vector, lane], plain(column))


def _many_rows(job: PackedProduct) -> None:
    b, depth = job.b, job.format.groups * GROUP
    height = min(most_rows(job.vectors, b.target), _TALLEST_TILE)
    band = job.tiles_per_band(height, 4 * depth)
    bands = scalar.ceildiv(scalar.ceildiv(job.rows, height), band)
    with b.grid([bands, job.panels], ["band", "panel"], job.threading(job.rows)) as (number, panel):
        weights = b.allocate("weights", [depth, job.vectors, job.lanes], float32)
        with job.each_block(panel) as (block, part):

            def keep(k: Expr, _: int, place: Sequence[Expr], weight: Expr) -> None:
                b.store(weights[block * job.block + k, *place], weight)

            _each_weight(job, panel, block, part, keep, scaled=True)
        product = Product(
            rows=job.rows,
            steps=[job.format.columns],
            width=job.width,
            dtype=float32,
            left=lambda row, step, _: job.left(row, step[0]),
            right=lambda step, column, _: weights[step[0], column // job.lanes, column % job.lanes],
            finish=lambda row, column, accumulator: job.finish(row, panel * job.width + column, accumulator),
            is_costly=True,
        )
        band_of_tiles(b, product, b.target, height, band, number)
