"""`weights="int8"` and `"int4"`: quantise the weights of matrix products, in blocks.

Searching for each block's best scale is a dozen passes over every weight, so the search is itself a graph,
which Baton compiles for this machine.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

import numpy as np

from baton import ops
from baton.backends.interface import parse_target
from baton.base.dtype import Array, float32
from baton.base.errors import warn
from baton.base.span import here, located
from baton.compiler.options import Options
from baton.compiler.pipeline import compile_module
from baton.graph import (
    Call,
    Constant,
    Module,
    Node,
    Var,
    constant,
    f32,
    symbol,
    walk,
)
from baton.graph.expr import rebuild
from baton.ops.elementwise import as_dtype
from baton.ops.packed_weights import PackedMatrix
from baton.ops.quantizing import quantized_blocks
from baton.ops.weight_format import GROUP, Format, format_of
from baton.passes.expand import expand_before_segments
from baton.runtime.model import NativeModel, thread_count

_FEWEST_WEIGHTS = 1 << 12
"""A smaller matrix is left as it is: it stays in the cache, and has the least to spare."""

_LARGEST_WEIGHT = 1e15
"""Its square does not overflow."""

_WEIGHTS_AT_A_TIME = 1 << 20

_SMALLEST_COLUMN_SCALE = 2.0**-6

_Use = tuple[Node, bool]
"""A stored matrix, and whether its columns are what a call takes as rows."""


def with_quantized_weights(module: Module, weights: str | None, threads: int | None = None) -> Module:
    """Replace each constant matrix that is multiplied by, or has rows taken from it, with a packed one."""
    if weights is None:
        return module
    module, bits = module.with_each(expand_before_segments), int(weights[3:])
    uses = {n: use for n in walk(*module.functions.values()) if (use := _use_of(n))}
    if not uses:
        reason = f"no product has {_FEWEST_WEIGHTS} or more constant weights that are not quantised already"
        warn(f"weights={weights!r} changes nothing, since {reason}", None)
    tables = dict.fromkeys(use for n, use in uses.items() if n.head is ops.take)
    # An exporter may have stored a tied embedding twice, once transposed.
    ties = {use: table for use in set(uses.values()) - tables.keys() for table in tables if _same(use, table)}
    uses = {n: ties.get(use, use) for n, use in uses.items()}

    # The matrices that multiply one tensor share their columns' scales, so that tensor is scaled only once.
    siblings: dict[Node, list[_Use]] = {}
    for use, x in {use: n.operands[0] for n, use in uses.items() if use not in tables and bits < 8}.items():
        siblings.setdefault(x, []).append(use)
    scales = {use: found for group in siblings.values() if (found := _column_scales(group)) for use in group}

    @functools.cache
    def packed(source: Node, is_transposed: bool) -> Node | None:
        # An embedding's errors reach every layer, and a tied one's every logit, so it keeps 8 bits.
        its_bits = 8 if (source, is_transposed) in tables else bits
        columns = scales.get((source, is_transposed))
        matrix = quantize(_rows_of(source, is_transposed), its_bits, columns.value if columns else 1, threads)
        if matrix is None:
            warn(f"a matrix {source.type} is not quantised, since a weight is huge or not finite", here())
        return matrix.dequantized() if matrix else None

    def change(old: Node, new: Node) -> Node:
        if old not in uses or not isinstance(new, Call):
            return new
        with located(new.span):
            if (matrix := packed(*uses[old])) is None:
                return new
            if new.op is ops.take:
                return as_dtype(ops.take(matrix, new.args[1], axis=0), new.dtype)
            x = as_dtype(new.args[0], float32)
            x = ops.multiply(x, scales[uses[old]]) if uses[old] in scales else x
            return as_dtype(ops.matmul(x, ops.transpose(matrix, axes=(1, 0))), new.dtype)

    return module.with_each(lambda function: function.with_body(rebuild(function.body, change)))


def _use_of(n: Node) -> _Use | None:
    if not (
        isinstance(n, Call) and (n.op is ops.matmul or (n.op is ops.take and n.attrs["axis"] in (0, -2)))
    ):
        return None
    w, is_transposed = (n.args[1], True) if n.op is ops.matmul else (n.args[0], False)
    if w.rank != 2 or w.dtype.accumulator is not float32 or not w.tensor_type.is_static:
        return None
    while isinstance(w, Call) and (
        w.op is ops.transpose or (w.op is ops.cast and w.args[0].dtype.size <= w.dtype.size)
    ):
        is_transposed ^= w.op is ops.transpose and w.attrs["axes"][0] % 2 == 1
        w = w.args[0]
    if isinstance(w, Call) and w.op is ops.dequantize:
        is_float = bool(format_of(w.attrs).floats) and isinstance(w.args[0], Constant)
    else:
        is_float = isinstance(w, Constant) and w.dtype.is_float
    is_large = int(w.shape[0] * w.shape[1]) >= _FEWEST_WEIGHTS and int(w.shape[not is_transposed]) >= GROUP
    return (w, is_transposed) if is_float and is_large else None


def _rows_of(source: Node, is_transposed: bool) -> Array:
    if isinstance(source, Constant):
        elements = source.elements()
    else:
        assert isinstance(source, Call) and isinstance(source.args[0], Constant)
        elements = format_of(source.attrs).codes_of(source.args[0].value)
    return elements.T if is_transposed else elements


def _same(a: _Use, b: _Use) -> bool:
    shapes = {x.shape[:: -1 if is_transposed else 1] for x, is_transposed in (a, b)}
    return len(shapes) == 1 and np.array_equal(_rows_of(*a), _rows_of(*b))


def _pieces(matrix: Array) -> Iterator[Array]:
    step = max(_WEIGHTS_AT_A_TIME // matrix.shape[1], 1)
    return (matrix[start : start + step].astype(np.float32) for start in range(0, len(matrix), step))


def _column_scales(matrices: Sequence[_Use]) -> Constant | None:
    """Return how large each column's weights are within their rows, as a fraction of the largest.

    The columns are divided by these, and the activations multiplied. Training leaves small weights where the
    activations are large, so those need finer steps than their neighbours in a block would allow them.
    """
    squares: Array = np.zeros(())
    for piece in (x for use in matrices for x in _pieces(_rows_of(*use))):
        if not np.abs(piece).max() < _LARGEST_WEIGHT * _SMALLEST_COLUMN_SCALE:
            return None
        np.square(piece, out=piece)
        squares = squares + (piece / np.maximum(piece.mean(1, keepdims=True), 1e-30)).sum(0)
    fractions = np.sqrt(squares / max(squares.max(), 1e-30))
    if fractions.min() > 0.5:  # Columns so even would not repay scaling the activations.
        return None
    return constant(np.maximum(fractions, _SMALLEST_COLUMN_SCALE), float32)


def quantize(
    matrix: Array, bits: int, divisors: Array | int = 1, threads: int | None = None
) -> PackedMatrix | None:
    """Return `matrix / divisors` with 8 or 4 bits for each weight, or None if one is huge or not finite."""
    rows, columns = matrix.shape
    if bits == 8:
        how = Format(rows, columns, 8, (("scale", GROUP), ("scale", columns)), zero=128)
    else:
        terms = (("scale", GROUP), ("scale", columns), ("offset", GROUP), ("offset", columns))
        how = Format(rows, columns, 4, terms)
    parts = []
    for piece in _pieces(matrix):
        # Repeating the last weight fills its block without widening its range.
        some = np.pad(piece / divisors, [(0, 0), (0, -columns % GROUP)], "edge")
        if not np.abs(some).max() < _LARGEST_WEIGHT:
            return None
        codes, *terms_of_rows = _quantizer(bits, thread_count(threads)).run_in_order(
            [some.reshape(len(some), -1, GROUP)]
        )
        words = how.words_of(codes.reshape(len(some), -1)[:, :columns])
        parts.append([words, *(x.reshape(len(some), -1, 1) for x in terms_of_rows)])
    return PackedMatrix(how, tuple([constant(np.concatenate(x)) for x in zip(*parts, strict=True)]))


@functools.cache
def _quantizer(bits: int, threads: int) -> NativeModel:
    blocks = Var("blocks", type=f32[symbol("rows"), symbol("blocks"), GROUP])
    module = Module.of([blocks], quantized_blocks(blocks, bits))
    return NativeModel(compile_module(module, Options(parse_target("cpu", threads))), threads)
