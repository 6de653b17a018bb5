"""Matrix products."""

from __future__ import annotations

from baton import ops, scalar
from baton.base.errors import UnsupportedError
from baton.frontends.onnx.converters.common import reshape
from baton.frontends.onnx.operation import Operation
from baton.frontends.onnx.registry import converts
from baton.graph import Node
from baton.tensor import dims, require, show


@converts("MatMul")
def matmul(node: Operation) -> Node:
    """A vector is a row on the left and a column on the right, and the result lacks that axis."""
    a, b = node[0], node[1]
    product = ops.matmul(
        reshape(a, (1, *a.shape)) if a.rank == 1 else a, reshape(b, (*b.shape, 1)) if b.rank == 1 else b
    )
    *batch, rows, columns = product.shape
    return reshape(product, [*batch, *[rows] * (a.rank > 1), *[columns] * (b.rank > 1)])


@converts("Gemm")
def gemm(node: Operation) -> Node:
    a, b, bias = node[0], node[1], node.optional(2)
    for matrix in (a, b):
        dims(matrix, rank=2)
    a = ops.transpose(a, axes=(1, 0)) if node.attrs["transA"] else a
    product: Node = (ops.dense if node.attrs["transB"] else ops.matmul)(a, b)
    if bias is None or node.attrs["beta"] == 0:
        return _scaled(product, node.attrs["alpha"])
    fits = bias.rank <= 2 and scalar.all_of(
        scalar.equal(n, 1) | scalar.equal(n, full)
        for n, full in zip(bias.shape[::-1], product.shape[::-1], strict=False)
    )
    require(fits, f"C has shape {show(bias.shape)}, which does not broadcast to {show(product.shape)}")
    return ops.add(_scaled(product, node.attrs["alpha"]), _scaled(bias, node.attrs["beta"]))


def _scaled(x: Node, factor: float) -> Node:
    if not x.dtype.is_float and not factor.is_integer():
        raise UnsupportedError(f"Baton does not support a Gemm of {x.dtype} scaled by the fraction {factor}")
    return x if factor == 1 else ops.multiply(x, scalar.const(factor, x.dtype).value)
