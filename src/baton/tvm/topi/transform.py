"""The functions of `topi` itself whose arguments are not those of Relay's."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from baton import graph, ops, scalar
from baton.base.dtype import dtype_of
from baton.ops.tracing import apply_to_tensors
from baton.tensor import axes_of, require, require_equal
from baton.tvm.ir.base import face_of
from baton.tvm.relay.op import FUNCTIONS
from baton.tvm.relay.op.calling import as_operand, call
from baton.tvm.runtime.ndarray import dtype_name
from baton.tvm.te.tensor import Tensor
from baton.tvm.tir.expr import as_prim, native_shape
from baton.tvm.tir.reduction import listed
from baton.tvm.topi.calling import as_tensor, on_tensors, shaped_as
from baton.tvm.topi.elementwise import absorbing

__all__ = """
    adv_index arange argmax argmin cast clip einsum elemwise_sum flip full full_like identity layout_transform
    matmul one_hot reshape shape stft strided_slice tensordot
""".split()  # noqa: SIM905

identity = on_tensors(FUNCTIONS["copy"], "identity")
shape = on_tensors(FUNCTIONS["shape_of"], "shape")


def cast(x: Any, dtype: Any, span: object = None) -> Any:
    if isinstance(x, Tensor):
        return on_tensors(FUNCTIONS["cast"])(x, dtype)
    return as_prim(x).astype(dtype)


def clip(x: Tensor, a_min: Any, a_max: Any) -> Tensor:
    bounds = [as_tensor(bound, x.tensor.dtype) for bound in (a_min, a_max)]
    return absorbing(Tensor(apply_to_tensors(ops.clip, *(each.tensor for each in (x, *bounds)))), *bounds)


def full(shape: Any, dtype: Any, fill_value: Any) -> Tensor:
    value = as_tensor(fill_value, dtype_of(dtype_name(dtype)))
    filled = apply_to_tensors(ops.broadcast_to, value.tensor, shape=native_shape(shape))
    return absorbing(Tensor(filled), value)


def full_like(x: Tensor, fill_value: Any) -> Tensor:
    return full(x.shape, x.dtype, fill_value)


@on_tensors
def elemwise_sum(xs: Sequence[Any]) -> Any:
    require(len(xs) > 0, "there is nothing to add")
    return functools.reduce(FUNCTIONS["add"], xs)


@on_tensors
def flip(a: Any, axis: int = 0) -> Any:
    return call("reverse", a, axis=axis)


@on_tensors
def reshape(a: Any, newshape: Any) -> Any:
    """Relay's codes are understood, but 0 is an extent."""
    return call("reshape", a, newshape=listed(newshape), allowzero=True)


@on_tensors
def one_hot(indices: Any, on_value: Any, off_value: Any, depth: int, axis: int, dtype: Any) -> Any:
    values = [as_operand(x, dtype) for x in (on_value, off_value)]
    return call("one_hot", indices, *values, depth=depth, axis=axis, dtype=dtype)


def _position_of_extreme(name: str) -> Callable[..., Any]:
    def position(data: Any, axis: Any = None, keepdims: bool = False, select_last_index: bool = False) -> Any:
        return call(name, data, axis=axis, keepdims=keepdims, select_last_index=select_last_index)

    return on_tensors(position, name)


argmax, argmin = _position_of_extreme("argmax"), _position_of_extreme("argmin")


@on_tensors
def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = "float32") -> Any:
    return FUNCTIONS["arange"](start, stop, step, dtype)


@on_tensors
def adv_index(data: Any, indices: Sequence[Any]) -> Any:
    return call("adv_index", [data, *indices])


@on_tensors
def strided_slice(
    a: Any,
    begin: Any,
    end: Any,
    strides: Any = None,
    axes: Any = None,
    slice_mode: str = "end",
    assume_inbound: bool = True,
) -> Any:
    """The ends are kept within the axes, whether or not they may be assumed to be."""
    return FUNCTIONS["strided_slice"](a, begin, end, strides or None, axes or None, slice_mode)


@on_tensors
def layout_transform(array: Any, src_layout: str, dst_layout: str, schedule_rule: str = "None") -> Any:
    return call("layout_transform", array, src_layout=src_layout, dst_layout=dst_layout)


def stft(
    data: Tensor,
    n_fft: int,
    hop_length: int,
    win_length: int,
    window: Tensor,
    normalized: bool,
    onesided: bool,
    output_shape: Any,
) -> Tensor:
    result = on_tensors(FUNCTIONS["stft"])(data, n_fft, hop_length, win_length, window, normalized, onesided)
    return shaped_as(result, output_shape, "output_shape")


def einsum(subscripts: str, *operand: Tensor) -> Any:
    return on_tensors(FUNCTIONS["einsum"])(operand, subscripts)


@on_tensors
def matmul(a: Any, b: Any, transp_a: bool = False, transp_b: bool = False) -> Any:
    return call("nn.matmul", a, b, transpose_a=transp_a, transpose_b=transp_b)


@on_tensors
def tensordot(a: Any, b: Any, axes: Any) -> Any:
    """NumPy's."""
    x, y = a.native, b.native
    pairs = (range(x.rank - axes, x.rank), range(axes)) if isinstance(axes, int) else map(listed, axes)
    x_axes, y_axes = (axes_of(map(int, each), z.rank) for each, z in zip(pairs, (x, y), strict=True))
    require(len(x_axes) == len(y_axes), f"{len(x_axes)} axes cannot be paired with {len(y_axes)}")
    for i, j in zip(x_axes, y_axes, strict=True):
        require_equal(
            x.shape[i], y.shape[j], f"axis {i} of a has {x.shape[i]}, but axis {j} of b {y.shape[j]}"
        )
    (left, rows), (right, columns) = _as_matrix(x, x_axes), _as_matrix(y, y_axes)
    return face_of(ops.reshape(ops.dense(left, right), shape=(*rows, *columns)))


def _as_matrix(x: graph.Node, summed: Sequence[int]) -> tuple[graph.Node, list[scalar.Extent]]:
    """With the `summed` axes as its columns, and the extents of the others."""
    free = [axis for axis in range(x.rank) if axis not in summed]
    sides = [[x.shape[axis] for axis in axes] for axes in (free, summed)]
    matrix = ops.reshape(ops.transpose(x, axes=(*free, *summed)), shape=list(map(scalar.volume, sides)))
    return matrix, sides[0]
