"""Matrix products."""

from __future__ import annotations

from baton import ops, scalar
from baton.base.errors import UnsupportedError
from baton.frontends.builders import as_float, matrix_product, reshape
from baton.frontends.onnx.operation import Operation
from baton.frontends.onnx.registry import converts
from baton.graph import Node
from baton.ops.elementwise import as_dtype
from baton.ops.shape import require_broadcast
from baton.tensor import dims


@converts("MatMul")
def matmul(node: Operation) -> Node:
    return _packed_product(node, node[0], is_transposed=True) or matrix_product(node[0], node[1])


def _packed_product(node: Operation, x: Node, is_transposed: bool) -> Node | None:
    """Multiply `x` by the node's second input, if that is a quantised weight which can stay packed."""
    stored = node.quantized.matrix_of(node[1], is_transposed)
    # Where `x` is quantised too, and a column has one scale, a back end can multiply the integers themselves.
    if (
        not stored
        or x.dtype is not node[1].dtype
        or (stored.blocks == 1 and node.quantized.is_dequantized(x))
    ):
        return None
    return as_dtype(node.quantized.packed(stored).applied_to(as_float(x)), x.dtype)


@converts("Gemm")
def gemm(node: Operation) -> Node:
    a, b, bias = node[0], node[1], node.optional(2)
    rank = len(dims(a, min_rank=1) if node.version >= 29 else dims(a, rank=2))
    dims(b, rank=2)
    if rank == 1:
        a = reshape(a, (1, *a.shape))
    elif node.attrs["transA"]:
        a = ops.transpose(a, axes=(*range(rank - 2), rank - 1, rank - 2))
    rows = _packed_product(node, a, is_transposed=not node.attrs["transB"])
    rows = rows or (ops.dense if node.attrs["transB"] else ops.matmul)(a, b)
    product = reshape(rows, rows.shape[-rank:])
    if bias is None or node.attrs["beta"] == 0:
        return _scaled(product, node.attrs["alpha"])
    require_broadcast(bias.shape, product.shape)
    return ops.add(_scaled(product, node.attrs["alpha"]), _scaled(bias, node.attrs["beta"]))


@converts("Einsum")
def einsum(node: Operation) -> Node:
    return ops.einsum(*node.operands, equation=node.attrs["equation"])


@converts("Det")
def det(node: Operation) -> Node:
    return ops.determinant(node[0])


def _scaled(x: Node, factor: float) -> Node:
    if not x.dtype.is_float and not factor.is_integer():
        raise UnsupportedError(f"Baton does not support a Gemm of {x.dtype} scaled by the fraction {factor}")
    return x if factor == 1 else ops.multiply(x, scalar.const(factor, x.dtype).value)
