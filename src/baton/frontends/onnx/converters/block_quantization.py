"""ONNX Runtime's operators on weights that are quantised in blocks. The weights stay packed."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from baton import graph, ops, scalar
from baton.base.dtype import float32, int64, uint8
from baton.base.errors import FormatError, UnsupportedError
from baton.frontends.onnx.contrib import FLOATS, Required
from baton.frontends.onnx.operation import Operation
from baton.frontends.onnx.quantized_weights import StoredMatrix, stored_elements
from baton.frontends.onnx.registry import converts_contrib
from baton.graph import Constant, Node
from baton.ops.elementwise import as_dtype
from baton.tensor import axis_of, dims, require, require_shape, same_dtype, show

_INT8_ACTIVATIONS = 4


@converts_contrib(
    "MatMulNBits",
    "A:T1 B:T2 scales:T1 zero_points:T3? g_idx:T4? bias:T1? -> Y:T1",
    {"T1": FLOATS, "T2": "uint8", "T3": f"uint8 {FLOATS}", "T4": "int32"},
    K=Required(int),
    N=Required(int),
    block_size=Required(int),
    bits=4,
    accuracy_level=0,
    weight_prepacked=0,
)
def matmul_nbits(node: Operation) -> Node:
    node.refuse("weight_prepacked")
    rows, columns, block = map(node.positive, ("N", "K", "block_size"))
    x, bits, blocks = node[0], node.choice("bits", 4, 2, 8), -(-columns // block)
    if block * bits % 8:
        raise FormatError(f"a block of {block} codes of {bits} bits does not fill whole bytes")
    if 0 in node[1].shape:
        raise UnsupportedError("Baton does not support a MatMulNBits whose B is empty")
    _require_rows(node, 1, rows, blocks * block * bits // 8)
    stored = _with_terms(node, rows, columns, bits, block, stored_elements(node[1], "B"), is_dense=True)
    features = dims(x, min_rank=1)[-1]
    require(scalar.equal(features, columns), f"A has {features} features, but K is {columns}")
    if node.optional(4) and (order := _order_of_columns(node, columns, block)):
        x, stored = ops.take(x, order, axis=-1), replace(stored, order=order)
    is_rounded = node.choice("accuracy_level", 0, 1, 2, 3, 4) == _INT8_ACTIVATIONS
    y = node.quantized.packed(stored).applied_to(as_dtype(x, float32), "int8" if is_rounded else "float32")
    same_dtype(x, node[2])
    if bias := node.optional(5):
        require_shape(bias, (rows,), "bias")
        y = ops.add(y, bias)
    return as_dtype(y, x.dtype)


def _order_of_columns(node: Operation, columns: int, block: int) -> Constant | None:
    """Return the order that brings together the columns which g_idx puts in each block, unless they are."""
    groups, in_turn = node.contents(4).ravel()[:columns], np.arange(columns)
    order = np.argsort(groups, kind="stable")
    if not np.array_equal(groups[order], in_turn // block):
        raise UnsupportedError(f"Baton supports only a g_idx that gives each block {block} of the K columns")
    return None if np.array_equal(order, in_turn) else graph.constant(order, int64)


@converts_contrib(
    "GatherBlockQuantized",
    "data:T1 indices:Tind scales:T2 zero_points:T1? -> output:T2",
    {"T1": "int4 uint4 uint8", "T2": FLOATS, "Tind": "int32 int64"},
    bits=4,
    block_size=128,
    gather_axis=0,
    quantize_axis=1,
)
def gather_block_quantized(node: Operation) -> Node:
    data, indices, emulated = node[0], as_dtype(node[1], int64), node.emulated.type_of(node[0])
    axes = [axis_of(node.attrs[name], data.rank) for name in ("gather_axis", "quantize_axis")]
    if data.rank != 2 or axes != [0, 1]:
        raise UnsupportedError(
            f"Baton does not support gather_axis={axes[0]} and quantize_axis={axes[1]} on data {show(data.shape)}",
            hint="it gathers the rows of a matrix whose blocks run along its rows",
        )
    if data.dtype.is_float:
        name = emulated.name if emulated else data.dtype.name
        raise UnsupportedError(f"Baton does not support a GatherBlockQuantized of {name} data")
    codes, bits = (
        stored_elements(data, "data"),
        int(emulated.limits.bits) if emulated else node.choice("bits", 4, 2, 8),
    )
    rows, columns = int(data.shape[0]), int(data.shape[1]) * (1 if emulated else 8 // bits)
    if not emulated:
        _require_rows(node, 0, rows, int(data.shape[1]))
    stored = _with_terms(node, rows, columns, bits, node.positive("block_size"), codes, is_dense=not emulated)
    matrix = node.quantized.packed(replace(stored, is_signed=bool(emulated and emulated.limits.min < 0)))
    # Unlike in Gather, an index that is out of range gives zeros.
    is_within = ops.bitwise_and(ops.greater_equal(indices, -rows), ops.less(indices, rows))
    taken = matrix.rows_at(ops.where(is_within, indices, 0))
    return as_dtype(ops.where(ops.unsqueeze(is_within, axes=(-1,)), taken, 0), node[2].dtype)


def _with_terms(
    node: Operation, rows: int, columns: int, bits: int, block: int, codes: Constant, is_dense: bool
) -> StoredMatrix:
    """Both operators have their scales and zero points as their third and fourth inputs."""
    blocks, zeros = -(-columns // block), node.optional(3) and node.narrow(3)
    _require_rows(node, 2, rows, blocks)
    if zeros:
        _require_rows(
            node, 3, rows, -(-blocks * bits // 8) if is_dense and not zeros.dtype.is_float else blocks
        )
    middle = 1 << bits - 1 if is_dense else 0
    return StoredMatrix(rows, columns, bits, block, codes, node.narrow(2), zeros or middle, is_dense=is_dense)


def _require_rows(node: Operation, position: int, rows: int, each: int) -> None:
    """Older files have these tensors flat, so only their sizes are checked."""
    x, name = node[position], node.schema.inputs[position].name
    is_right = scalar.equal(scalar.volume(x.shape), rows * each)
    require(is_right, f"{name} must have {rows} rows of {each} elements, but is {x.type}")
    if x.dtype.is_integer and not node.emulated.type_of(x):
        require(x.dtype is uint8, f"{name} must be uint8, not {x.dtype}")
