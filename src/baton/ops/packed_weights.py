"""Operators on weights that stay packed, in one of the formats that `weight_format` describes.

A front end says `dequantize`, and multiplies by the result or takes rows from it. From level 1 those become
the other two operators here, which decode each weight where they use it.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from baton.base.dtype import Array, bfloat16, float32
from baton.graph import Accuracy, Call, Fusion, Node, between, f16, f32, i8, i64, rejected, sample, u8, u32
from baton.graph.samples import Operand
from baton.ops.core import op
from baton.ops.indexing import take
from baton.ops.linear import matmul_reference
from baton.ops.padding import pad
from baton.ops.shape import reshape, transpose
from baton.ops.slicing import concatenate
from baton.ops.weight_format import Format, format_of
from baton.scalar import Expr
from baton.tensor import Tensor, compute, dims, require, require_equal, require_one_of, sum_over


def _stored(layout: Format, width: int, *types: Any) -> tuple[list[Operand], dict[str, Any]]:
    """Return the operands and attributes of a sample. `types` are those of its terms."""
    panels = -(-layout.rows // width)
    words: Operand = between(u32[panels, layout.groups, layout.bits, width], 0, 2**32)
    if layout.floats:
        floats = np.linspace(-2, 3, layout.rows * layout.columns).astype(layout.floats.numpy)
        words = layout.words_of(floats.reshape(layout.rows, -1))
    terms = [t[panels, -(-layout.columns // n), width] for t, (_, n) in zip(types, layout.terms, strict=True)]
    return [words, *terms], asdict(layout)


_TWO_LEVELS = (("scale", 32), ("scale", 64), ("offset", 32), ("offset", 64))
_MATRICES = [
    _stored(Format(3, 40, 4, (("scale", 32),), zero=8), 1, f16),
    _stored(Format(3, 40, 5, _TWO_LEVELS), 2, u8, f16, u8, f16),
    _stored(Format(3, 40, 6, (("scale", 16), ("scale", 256)), zero=32), 1, i8, f16),
    _stored(Format(3, 40, 8, (("zero", 5), ("scale", 5))), 4, u8, f32),
    _stored(Format(3, 40, 16, encoding=bfloat16.name), 1),
]
_Q4, _Q4_ATTRS = _MATRICES[0]


def _dequantize_reference(words: Array, *terms: Array, **layout: Any) -> Array:
    return format_of(layout).matrix(words, terms)


@op(
    fusion=Fusion.MOVEMENT,
    accuracy=Accuracy.NORMWISE,
    reference=_dequantize_reference,
    samples=[
        *(sample(*operands, **attrs) for operands, attrs in _MATRICES),
        rejected(*_Q4, **_Q4_ATTRS | {"bits": 9}, match="1 to 8 bits"),
        rejected(*_Q4, **_Q4_ATTRS | {"columns": 70}, match="the words"),
        rejected(_Q4[0], **_Q4_ATTRS, match="1 terms, not 0"),
    ],
)
def dequantize(words: Tensor, *terms: Tensor, **layout: Any) -> Tensor:
    """Return a packed matrix as float32. The attributes are the fields of a `Format`."""
    (how := format_of(layout)).check(words, terms)
    return compute((how.rows, how.columns), lambda row, column: how.element(words, terms, row, column))


def _packed_take_reference(indices: Array, *stored: Array, **layout: Any) -> Array:
    assert take.reference
    return np.asarray(take.reference(_dequantize_reference(*stored, **layout), indices, axis=0))


@op(
    fusion=Fusion.MOVEMENT,
    accuracy=Accuracy.NORMWISE,
    reference=_packed_take_reference,
    samples=[sample(between(i64[2, "n"], -3, 3), *operands, **attrs) for operands, attrs in _MATRICES],
)
def packed_take(indices: Tensor, words: Tensor, *terms: Tensor, **layout: Any) -> Tensor:
    """Return the rows of a packed matrix that `indices` name, as an embedding does."""
    matrix = dequantize.definition(words, *terms, **layout)
    taken = take.definition(matrix, indices, axis=0)
    return compute(taken.shape, lambda *at: matrix.definition.at(taken.definition.at(at).indices))


def _packed_dense_reference(x: Array, *stored: Array, **layout: Any) -> Array:
    return matmul_reference(x, _dequantize_reference(*stored, **layout).T)


@op(
    fusion=Fusion.CONTRACTION,
    reference=_packed_dense_reference,
    samples=[
        *(sample(f32["m", 40], *operands, **attrs, activations="float32") for operands, attrs in _MATRICES),
        sample(f32[40], *_Q4, **_Q4_ATTRS, activations="float32"),
        rejected(f32[2, 41], *_Q4, **_Q4_ATTRS, activations="float32", match="41 features"),
    ],
)
def packed_dense(x: Tensor, words: Tensor, *terms: Tensor, activations: str, **layout: Any) -> Tensor:
    """Multiply `x` [..., columns] by the transpose of a packed matrix.

    With `activations` "int8", a kernel may round `x` to bytes, with a scale for every 32 of them.
    """
    (how := format_of(layout)).check(words, terms)
    require_one_of("activations", activations, ("float32", "int8"))
    require(x.dtype is float32, f"x must be float32, not {x.dtype}")
    *leading, features = dims(x, min_rank=1)
    require_equal(features, how.columns, f"x has {features} features but the weights expect {how.columns}")

    def element(*at: Expr) -> Expr:
        return sum_over(how.columns, lambda k: x[*at[:-1], k] * how.element(words, terms, at[-1], k))

    return compute((*leading, how.rows), element)


@dataclass(frozen=True)
class PackedMatrix:
    """The graph values that hold a packed matrix, and their format."""

    format: Format
    stored: tuple[Node, ...]
    """The words, and then the terms."""

    @staticmethod
    def read_by(call: Call) -> PackedMatrix:
        """Return the matrix that a call of one of this module's operators reads."""
        return PackedMatrix(format_of(call.attrs), call.args[call.op is not dequantize :])

    @property
    def width(self) -> int:
        return int(self.stored[0].shape[-1])

    def dequantized(self) -> Node:
        return dequantize(*self.stored, **asdict(self.format))

    def rows_at(self, indices: Node) -> Node:
        return packed_take(indices, *self.stored, **asdict(self.format))

    def applied_to(self, x: Node, activations: str = "float32") -> Node:
        return packed_dense(x, *self.stored, **asdict(self.format), activations=activations)

    def in_panels(self, width: int) -> PackedMatrix:
        """Lay `width` rows side by side, if the panels so far are of one row."""

        def laid_out(x: Node) -> Node:
            if spare := -self.format.rows % width:
                x = pad(x, 0, padding=[(0, spare), *[(0, 0)] * (x.rank - 1)])
            by_panel = reshape(x, shape=(x.shape[0] // width, width, *x.shape[1:-1]))
            return transpose(by_panel, axes=(0, *range(2, x.rank), 1))

        return replace(self, stored=tuple(map(laid_out, self.stored))) if self.width == 1 < width else self

    @property
    def kind(self) -> Hashable:
        """It is equal for matrices that can be `stacked`, and None for one that cannot."""
        return (replace(self.format, rows=0), *(x.dtype for x in self.stored)) if self.width == 1 else None

    @staticmethod
    def stacked(matrices: Sequence[PackedMatrix]) -> PackedMatrix:
        """Return one matrix with the rows of all."""
        stored = [concatenate(*parts, axis=0) for parts in zip(*(x.stored for x in matrices), strict=True)]
        rows = sum(x.format.rows for x in matrices)
        return PackedMatrix(replace(matrices[0].format, rows=rows), tuple(stored))
