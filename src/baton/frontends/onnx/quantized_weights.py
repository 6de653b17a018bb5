"""Quantised weights of a model, repacked into the format that Baton's kernels decode.

The codes are repacked only when the program is put together, a few rows at a time.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from baton import ops
from baton.base.dtype import Array, uint32
from baton.base.errors import UnsupportedError
from baton.frontends.builders import reshape
from baton.graph import Call, Constant, Function, Node, TensorType, Var, constant, walk
from baton.graph.deferred import derived
from baton.ops.packed_weights import PackedMatrix
from baton.ops.weight_format import GROUP, Format
from baton.passes.fold_constants import fold_constants

SMALLEST_BLOCK = GROUP // 2
"""The fast kernels take blocks that are multiples of this."""

_CODES_AT_A_TIME = 1 << 20


@dataclass(frozen=True)
class StoredMatrix:
    """A matrix as a file has it. A weight is `(code - zero) * scale`, and blocks run along the rows.

    Its tensors may have any shapes with their elements in the right order.
    """

    rows: int
    columns: int
    bits: int
    block: int
    codes: Constant
    scales: Node
    """One for each block, or one in all."""
    zeros: Node | int
    is_signed: bool = False
    is_dense: bool = False
    """Whether the codes, and integer zeros, share bytes, from the lowest bits on. Each row starts a byte."""
    is_transposed: bool = False
    """Whether each tensor has the matrix's rows as its columns."""
    order: Constant | None = None
    """The stored column that each column is, if they are shuffled."""

    @property
    def blocks(self) -> int:
        return -(-self.columns // self.block)

    def by_rows(self, stored: Array) -> Array:
        return stored.reshape(-1, self.rows).T if self.is_transposed else stored.reshape(self.rows, -1)

    def integers(self, rows: Array, count: int) -> Array:
        """Return the first `count` codes or zeros in each of some rows, one in each byte."""
        if not self.is_dense or self.bits == 8:
            return rows[:, :count]
        fields = [(rows >> shift) & (1 << self.bits) - 1 for shift in range(0, 8, self.bits)]
        return np.stack(fields, axis=-1).reshape(len(rows), -1)[:, :count]


class QuantizedWeights:
    """The packed matrices of one model. Tied weights get the same one, and so are stored once."""

    def __init__(self) -> None:
        self._packed: dict[StoredMatrix, PackedMatrix] = {}
        self._dequantized: dict[Node, list[StoredMatrix]] = {}

    def packed(self, stored: StoredMatrix) -> PackedMatrix:
        zeros = stored.zeros if isinstance(stored.zeros, int) else before_reshaping(stored.zeros)
        stored = replace(stored, scales=before_reshaping(stored.scales), zeros=zeros)
        if stored not in self._packed:
            self._packed[stored] = _packed(stored)
        return self._packed[stored]

    def note_dequantized(self, value: Node, readings: list[StoredMatrix]) -> None:
        """Note the result of a DequantizeLinear, with each way in which it can be read as a packed matrix."""
        self._dequantized[value] = readings

    def is_dequantized(self, value: Node) -> bool:
        while value not in self._dequantized and value.head in (ops.transpose, ops.reshape, ops.cast):
            value = value.operands[0]
        return value in self._dequantized

    def matrix_of(self, value: Node, is_transposed: bool) -> StoredMatrix | None:
        """Return the quantised matrix that `value` is, or is the transpose of."""
        while value not in self._dequantized and isinstance(value, Call) and value.rank == 2:
            if value.op is ops.transpose:
                is_transposed ^= value.attrs["axes"][0] % 2 == 1
            elif not (value.op is ops.cast and value.dtype is value.args[0].dtype.accumulator):
                break
            value = value.args[0]
        return next((x for x in self._dequantized.get(value, ()) if x.is_transposed == is_transposed), None)


def before_reshaping(x: Node) -> Node:
    """A tied embedding is often the output layer's weights in another shape."""
    while x.head in (ops.reshape, ops.squeeze, ops.unsqueeze):
        x = x.operands[0]
    return x


def stored_elements(x: Node, role: str) -> Constant:
    """Return a constant with the elements of `x` in their order, but perhaps in another shape."""
    x = before_reshaping(x)
    if not any(isinstance(n, Var) for n in walk(x)):
        x = fold_constants(Function((), x)).body
    if not isinstance(x, Constant):
        raise UnsupportedError(f"{role} must be a constant", hint="store it as an initializer")
    return x


def _packed(stored: StoredMatrix) -> PackedMatrix:
    # A format's codes have no sign, so signed ones are moved up, and their zero with them.
    lift = 1 << stored.bits - 1 if stored.is_signed else 0
    zeros = _zeros(stored)
    terms = {"scale": stored.scales} if isinstance(zeros, int) else {"zero": zeros, "scale": stored.scales}
    how = Format(
        *(stored.rows, stored.columns, stored.bits),
        terms=tuple([(role, stored.block) for role in terms]),
        zero=lift + (zeros if isinstance(zeros, int) else 0),
    )

    def words(codes: Array, *order: Array) -> Array:
        rows, step = stored.by_rows(codes), max(_CODES_AT_A_TIME // stored.columns, 1)
        result = np.empty((how.rows, how.groups, how.bits, 1), np.uint32)
        for start in range(0, how.rows, step):
            some = stored.integers(rows[start : start + step], how.columns).view(np.uint8)
            some = some[:, order[0]] if order else some
            result[start : start + step] = how.words_of(some + np.uint8(lift) if lift else some)
        return result

    sources = filter(None, (stored.codes, stored.order))
    packed = derived(TensorType((how.rows, how.groups, how.bits, 1), uint32), words, *sources)
    return PackedMatrix(how, (packed, *(_term(stored, x) for x in terms.values())))


def _zeros(stored: StoredMatrix) -> Node | int:
    """Return the zero of each block. One that they all share costs no memory, and makes a faster kernel."""
    if isinstance(zeros := stored.zeros, int) or zeros.dtype.is_float:
        return zeros
    elements = stored_elements(zeros, "a zero point").elements()
    if stored.is_dense:
        elements = stored.integers(stored.by_rows(elements), stored.blocks)
    return int(elements.flat[0]) if elements.min() == elements.max() else constant(elements)


def _term(stored: StoredMatrix, x: Node) -> Node:
    """Return the scales or the zeros as [rows, blocks, 1]."""
    shape = (stored.rows, stored.blocks, 1)
    if all(n == 1 for n in x.shape):
        return ops.broadcast_to(reshape(x, ()), shape=shape)
    if stored.is_transposed:
        x = ops.transpose(reshape(x, (stored.blocks, stored.rows)), axes=(1, 0))
    return reshape(x, shape)
