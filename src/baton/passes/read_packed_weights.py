"""Decode packed weights where they are used, so that their matrix of floats never exists.

It runs before anything else rearranges a `dequantize`. A use that it does not know, such as a convolution,
still decodes the whole matrix on each call.
"""

from __future__ import annotations

from baton import ops
from baton.base.span import located
from baton.graph import Call, Function, Node, transform
from baton.ops.packed_weights import PackedMatrix


def read_packed_weights(function: Function, activations: str = "float32") -> Function:
    """Rewrite products by a transposed `dequantize`, and rows taken from one, as packed operators."""

    def change(n: Node) -> Node:
        if not isinstance(n, Call):
            return n
        with located(n.span):
            if n.op is ops.take and n.attrs["axis"] in (0, -2) and (matrix := _matrix_of(n.args[0])):
                return matrix.rows_at(n.args[1])
            if n.op is ops.matmul and (matrix := _matrix_of(_before_transposing(n.args[1]))):
                return matrix.applied_to(n.args[0], activations)
            if n.op is ops.packed_dense and activations == "int8":
                return PackedMatrix.read_by(n).applied_to(n.args[0], activations)
        return n

    return function.with_body(transform(function.body, change))


def _matrix_of(n: Node | None) -> PackedMatrix | None:
    return PackedMatrix.read_by(n) if isinstance(n, Call) and n.op is ops.dequantize else None


def _before_transposing(n: Node) -> Node | None:
    """Return the matrix of which `n` is the transpose, through any number of transpositions."""
    is_swapped = False
    while isinstance(n, Call) and n.op is ops.transpose and n.rank == 2:
        is_swapped, n = is_swapped != (n.attrs["axes"][0] % 2 == 1), n.args[0]
    return n if is_swapped else None


def lay_out_packed_weights(function: Function, width: int) -> Function:
    """Put the rows of every packed matrix into panels of `width`. Tied weights stay one matrix."""
    laid_out: dict[PackedMatrix, PackedMatrix] = {}

    def change(n: Node) -> Node:
        if not (isinstance(n, Call) and n.op in (ops.dequantize, ops.packed_take, ops.packed_dense)):
            return n
        if (matrix := PackedMatrix.read_by(n)) not in laid_out:
            with located(n.span):
                laid_out[matrix] = matrix.in_panels(width)
        return n.with_operands((*n.args[: -len(matrix.stored)], *laid_out[matrix].stored))

    return function.with_body(transform(function.body, change))
