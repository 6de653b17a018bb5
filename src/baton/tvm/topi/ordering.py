"""topi's functions that sort and search."""

from __future__ import annotations

from typing import Any

from baton import ops
from baton.tensor import axes_of, require, script
from baton.tvm.ir.base import face_of
from baton.tvm.relay.op import FUNCTIONS
from baton.tvm.relay.op.calling import call
from baton.tvm.te.tensor import Tensor
from baton.tvm.topi.calling import on_tensors

__all__ = ["argsort", "argwhere", "searchsorted", "topk"]


@on_tensors
def argsort(
    data: Any, valid_count: Any = None, axis: int = -1, is_ascend: Any = 1, dtype: Any = "float32"
) -> Any:
    """With `valid_count`, only so many elements of each row are sorted, and the positions are int32."""
    if valid_count is None:
        return call("argsort", data, axis=axis, is_ascend=is_ascend, dtype=dtype)
    x, counts = data.native, valid_count.native
    (axis,) = axes_of([axis], x.rank)
    rows = [1 if each == axis else n for each, n in enumerate(x.shape)]
    along = [n if each == axis else 1 for each, n in enumerate(x.shape)]
    positions = ops.reshape(ops.iota(extent=x.shape[axis], dtype=counts.dtype), shape=along)
    # The sort is stable, so the others keep their places if they all compare as the last possible value.
    is_valid = ops.less(positions, ops.reshape(counts, shape=rows))
    keys = ops.where(is_valid, x, x.dtype.highest if is_ascend else x.dtype.lowest)
    return call("argsort", face_of(keys), axis=axis, is_ascend=is_ascend, dtype="int32")


@on_tensors
def topk(
    data: Any,
    k: Any = 1,
    axis: int = -1,
    ret_type: str = "both",
    is_ascend: bool = False,
    dtype: Any = "int64",
) -> Any:
    return FUNCTIONS["topk"](data, k, axis, ret_type, is_ascend, dtype)


@on_tensors
def searchsorted(sorted_sequence: Any, values: Any, right: bool = False, out_dtype: Any = "int64") -> Any:
    return call("searchsorted", sorted_sequence, values, right=right, dtype=out_dtype)


@script.script
def _positions_of_nonzero(condition: Any, shape: Any) -> Any:
    positions = script.output(shape, "int32")
    for point in script.grid(shape):
        positions[point] = 0
    found = 0
    for point in script.grid(condition.shape):
        if condition[point]:
            for axis in script.const_range(len(point)):
                positions[found, axis] = point[axis]
            found += 1
    return positions


def argwhere(output_shape: Tensor, condition: Tensor) -> Tensor:
    """The result has the shape of `output_shape`, and zeros in the rows that are left over."""
    shape, rank = output_shape.tensor.shape, condition.ndim
    require(len(shape) == 2 and shape[1] == rank, f"output_shape must have {rank} columns, one for each axis")
    return Tensor(_positions_of_nonzero(condition.tensor, shape))
