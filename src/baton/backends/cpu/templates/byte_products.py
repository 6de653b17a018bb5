"""Products by quantised weights on the CPU's byte dot-product instructions (VNNI, `sdot`).

Each block of a row of activations is rounded to `step * byte + middle`. The midpoint halves the error where
one large value stands among small ones, as it does in language models. With weights of `scale * (code - zero)
+ offset`, a block adds

    scale * (step * sum(byte * (code - zero)) + middle * sum(code - zero)) + offset * sum(activations)

to its accumulator. Only the first sum needs both operands, and it is made of whole numbers.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

from baton import scalar
from baton.backends.cpu.codegen.dots import SIGNED_DOT, UNSIGNED_DOT
from baton.backends.cpu.target import CpuTarget
from baton.backends.cpu.templates.packed_panels import PackedProduct
from baton.backends.cpu.templates.vectors import VectorBuilder, larger, smaller
from baton.base.dtype import float32, int8, int32, uint8, uint32
from baton.loops import LoopKind
from baton.ops.weight_format import EACH_BYTE, GROUP, Format
from baton.scalar import Buffer, Expr, Extent, Load, Op

_SMALLEST_STEP = 1e-37
"""Its inverse is finite. A block with a smaller range is all its midpoint."""


class _Activations(NamedTuple):
    """Rounded rows, in the order in which tiles read them: [tiles, blocks, height], then a block's bytes."""

    bytes: Buffer
    starts: Buffer
    """Minus the sum of a block's bytes, times the weights' constant zero."""
    steps: Buffer
    middles: Buffer
    sums: Buffer


class _Weights(NamedTuple):
    """Decoded blocks of a panel: [blocks, vectors, lanes], with the quads on an axis after the first."""

    quads: Buffer
    scales: Buffer
    sums: Buffer
    offsets: Buffer


def suits(how: Format, target: CpuTarget) -> bool:
    """Whether bytes are quicker than floats. Without VNNI, x86 would saturate on codes of 8 bits."""
    if how.floats or not target.is_x86:
        return not how.floats and "dotprod" in target.features
    has_pairs = {16: "ssse3", 32: "avx2", 64: "avx512bw"}[target.vector_bytes] in target.features
    return target.dots(uint8, int8) or (has_pairs and how.bits < 8)


def one_row(job: PackedProduct) -> None:
    b, activations = job.b, _room_for_activations(job, 1, 1)
    with b.scope():
        _round_row(job, activations, 0, 0, 0)
    with b.loop(job.panels, "panel", job.threading(1)) as panel:
        accumulators = _zeros(job, 1)
        with job.each_block(panel) as (block, part):
            _decode(job, weights := _room_for_weights(job, 1), 0, panel, block, part)
            _multiply(job, accumulators, activations, (0, block), weights, 0)
        job.each_vector(lambda place, j: job.finish(0, panel * job.width + j, accumulators[0, *place]))


def many_rows(job: PackedProduct) -> None:
    b, blocks = job.b, job.format.groups * job.blocks_per_group
    height = max((b.target.registers - 8 if b.target.registers > 16 else 12) // (2 * job.vectors), 1)
    tiles, band = scalar.ceildiv(job.rows, height), job.tiles_per_band(height, blocks * (job.block + 16))
    activations = _room_for_activations(job, tiles, height)
    with b.loop(tiles, "tile", job.threading(job.rows)) as tile, b.loop(height, "row") as r:
        _round_row(job, activations, tile, r, scalar.minimum(tile * height + r, job.rows - 1))
    extents = [scalar.ceildiv(tiles, band), job.panels]
    with b.grid(extents, ["band", "panel"], job.threading(job.rows)) as (number, panel):
        weights = _room_for_weights(job, blocks)
        with job.each_block(panel) as (block, part):
            _decode(job, weights, block, panel, block, part)
        with b.loop(scalar.minimum(band, tiles - number * band), "tile") as position:
            first, accumulators = (number * band + position) * height, _zeros(job, height)
            with b.loop(blocks, "block") as block:
                _multiply(job, accumulators, activations, (number * band + position, block), weights, block)
            # The copy lets the accumulators be registers, while the epilogue is a loop.
            results = b.allocate("results", accumulators.shape, float32)
            with b.loop(height, "row", LoopKind.UNROLLED) as r:
                job.each_vector(lambda place, _: b.store(results[r, *place], accumulators[r, *place]))
            with b.loop(scalar.minimum(height, job.rows - first), "row") as r:
                job.each_vector(lambda at, j: job.finish(first + r, panel * job.width + j, results[r, *at]))


def _zeros(job: PackedProduct, height: int) -> Buffer:
    accumulators = job.b.allocate("accumulators", [height, job.vectors, job.lanes], float32)
    with job.b.loop(height, "row", LoopKind.UNROLLED) as r:
        job.each_vector(lambda place, _: job.b.store(accumulators[r, *place], 0))
    return accumulators


def _is_flipped(job: PackedProduct) -> bool:
    """Arm multiplies signed bytes, so there codes of 8 bits are moved down by 128."""
    return not job.b.target.is_x86 and job.format.bits == 8


def _zero_of(job: PackedProduct) -> int:
    return job.format.zero - 128 * _is_flipped(job)


def _room_for_activations(job: PackedProduct, tiles: Extent, height: int) -> _Activations:
    b, shape = job.b, [tiles, job.format.groups * job.blocks_per_group, height]
    floats = [b.allocate(name, shape, float32) for name in ("steps", "middles", "sums")]
    return _Activations(
        b.allocate("bytes", [*shape, job.block], int8), b.allocate("starts", shape, int32), *floats
    )


def _room_for_weights(job: PackedProduct, blocks: int) -> _Weights:
    b, shape = job.b, [job.vectors, job.lanes]
    floats = [b.allocate(name, [blocks, *shape], float32) for name in ("scales", "sums", "offsets")]
    return _Weights(b.allocate("quads", [blocks, job.block // 4, *shape], uint32), *floats)


def _round_row(job: PackedProduct, into: _Activations, tile: Extent, r: Extent, row: Extent) -> None:
    b, size, lanes = job.b, job.block, min(job.lanes, job.block)
    blocks = job.format.groups * job.blocks_per_group

    def each_block(
        name: str, value: Callable[[Expr, Expr], Expr], join: Callable[[Expr, Expr], Expr]
    ) -> Buffer:
        """Join the values of each block's elements."""
        partial = b.allocate(name, [blocks * lanes], float32)
        with b.loop(blocks, "block") as block:

            def fold(lane: Expr) -> None:
                values = [value(block, start + lane) for start in range(0, size, lanes)]
                b.store(partial[block * lanes + lane], functools.reduce(join, values))

            b.vector(lanes, fold)
        return b.fold_neighbours(partial, lanes, join)

    def element(block: Expr, k: Expr) -> Expr:
        return job.left(row, block * size + k)

    lows, highs = each_block("lows", element, smaller), each_block("highs", element, larger)
    steps, middles, inverses = (
        b.allocate(name, [blocks], float32) for name in ("steps", "middles", "inverses")
    )

    def measure(i: Expr) -> None:
        is_padded = job.format.columns % GROUP != 0
        share = 1 / (254 - is_padded)
        b.store(steps[i], highs[i] * share - lows[i] * share)
        b.store(middles[i], highs[i] * 0.5 + lows[i] * 0.5)
        b.store(inverses[i], scalar.select(steps[i] > _SMALLEST_STEP, 1 / steps[i], 0))
        if is_padded:
            # Padding meets weights that are not 0, so it must stay 0: whole steps from the middle.
            whole = scalar.apply(Op.RINT, middles[i] * inverses[i]) * steps[i]
            b.store(middles[i], scalar.select(inverses[i] > 0, whole, middles[i]))

    def rounded(block: Expr, k: Expr) -> Expr:
        exact = (element(block, k) - middles[block]) * inverses[block]
        limit = scalar.const(127, float32)
        whole = b.let("whole", scalar.apply(Op.RINT, smaller(limit, larger(-limit, exact))))
        b.store(into.bytes[tile, block, r, k], whole.cast(int8))
        return whole

    b.vectors(blocks, job.lanes, measure)
    sums = each_block("sums", rounded, operator.add)
    with b.loop(blocks, "block") as i:
        at = (tile, i, r)
        b.store(into.starts[at], sums[i].cast(int32) * -_zero_of(job))
        b.store(into.steps[at], steps[i])
        # A NaN among the activations has reached only their sum.
        b.store(into.middles[at], middles[i] + sums[i] * 0)
        b.store(into.sums[at], sums[i] * steps[i] + middles[i] * size)


def _decode(job: PackedProduct, into: _Weights, slot: Extent, panel: Expr, block: Expr, part: Expr) -> None:
    b, count = job.b, job.block // 4
    ones, sums = b.allocate("ones", [4], int8), b.allocate("sums", [job.vectors, job.lanes], int32)
    b.vector(4, lambda i: b.store(ones[i], 1))
    job.each_vector(lambda place, _: b.store(sums[place], -job.block * _zero_of(job)))
    with b.loop(count, "quad", LoopKind.UNROLLED) as j:

        def keep_quad(place: Sequence[Expr], column: Expr) -> None:
            quad = job.format.quad(
                job.words_of(panel, block // job.blocks_per_group, column), part * count + j
            )
            b.store(into.quads[slot, j, *place], quad ^ 128 * EACH_BYTE if _is_flipped(job) else quad)

        job.each_vector(keep_quad)
        job.each_vector(lambda place, _: _dot(b, sums[place], into.quads[slot, j, *place], ones[0]))

    def keep_terms(place: Sequence[Expr], column: Expr) -> None:
        zero, scale, offset = job.terms_at(panel, block, column)
        b.store(into.scales[slot, *place], 1 if scale is None else scale)
        b.store(into.sums[slot, *place], sums[place].cast(float32))
        if zero is not None:
            shift = zero * into.scales[slot, *place]
            offset = -shift if offset is None else offset - shift
        if offset is not None:
            b.store(into.offsets[slot, *place], offset)

    job.each_vector(keep_terms)


def _multiply(
    job: PackedProduct,
    accumulators: Buffer,
    x: _Activations,
    at: tuple[Extent, Extent],
    w: _Weights,
    slot: Extent,
) -> None:
    """Add the products of one block to a tile's accumulators."""
    b, height = job.b, accumulators.shape[0]
    whole = b.allocate("whole", accumulators.shape, int32)
    with b.loop(height, "row", LoopKind.UNROLLED) as r:
        job.each_vector(lambda place, _: b.store(whole[r, *place], x.starts[*at, r]))
    with b.grid([job.block // 4, height], ["quad", "row"], LoopKind.UNROLLED) as (j, r):
        job.each_vector(lambda to, _: _dot(b, whole[r, *to], w.quads[slot, j, *to], x.bytes[*at, r, 4 * j]))
    with b.loop(height, "row", LoopKind.UNROLLED) as r:

        def scale(place: Sequence[Expr], _: Expr) -> None:
            shared = x.middles[*at, r] * w.sums[slot, *place]
            unscaled = scalar.apply(Op.FMA, whole[r, *place].cast(float32), x.steps[*at, r], shared)
            b.add_to(accumulators[r, *place], unscaled * w.scales[slot, *place])
            if job.format.has("offset") or job.format.has("zero"):
                b.add_to(accumulators[r, *place], x.sums[*at, r] * w.offsets[slot, *place])

        job.each_vector(scale)


def _dot(b: VectorBuilder, accumulator: Load, quad: Load, first: Load) -> None:
    """Add the products of a quad's four bytes with the four that start at `first`."""
    name, dtype = (UNSIGNED_DOT, uint8) if b.target.is_x86 else (SIGNED_DOT, int8)
    *leading, start = first.indices
    with b.intrinsic(name, accumulator, quad, first), b.loop(4, "byte", LoopKind.UNROLLED) as i:
        code = (quad >> (8 * i).cast(uint32)).cast(dtype)
        b.add_to(accumulator, code.cast(int32) * first.buffer[*leading, start + i].cast(int32))
