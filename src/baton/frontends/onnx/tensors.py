"""ONNX's element types and stored tensors."""

from __future__ import annotations

import math

import numpy as np
import onnx

from baton.base.dtype import ELEMENT_TYPES, Array, DType, int8
from baton.base.errors import FormatError, UnsupportedError
from baton.frontends.onnx.external import Folder

_DTYPES = {int(onnx.helper.np_dtype_to_tensor_dtype(dtype.numpy)): dtype for dtype in ELEMENT_TYPES}
_NAMES = {code: name.lower() for name, code in onnx.TensorProto.DataType.items() if code}
_PACKED_BITS = {
    code: int(name[-1]) for code, name in _NAMES.items() if name.removeprefix("u") in ("int2", "int4")
}


def element_type(code: int, owner: str) -> DType:
    """The dtype with ONNX's number `code`. `owner` says, for a diagnostic, what has it."""
    if code not in _NAMES:
        raise FormatError(f"{owner} has the element type {code}, which ONNX does not define")
    if code not in _DTYPES:
        raise UnsupportedError(
            f"{owner} is a {_NAMES[code]} tensor, which Baton does not support",
            hint=f"the dtypes are {', '.join(map(str, ELEMENT_TYPES))}",
        )
    return _DTYPES[code]


def onnx_name(dtype: DType) -> str:
    return str(_NAMES[onnx.helper.np_dtype_to_tensor_dtype(dtype.numpy)])


def read_tensor(
    tensor: onnx.TensorProto | onnx.SparseTensorProto, folder: Folder | None, may_widen: bool = False
) -> Array:
    """A tensor's elements. Those kept in another file must be inside `folder`.

    With `may_widen`, integers of a few bits, which Baton has no dtype for, come as int8.
    """
    if isinstance(tensor, onnx.SparseTensorProto):
        return _read_sparse(tensor, folder)
    owner = repr(tensor.name) if tensor.name else "the value"
    bits = _PACKED_BITS.get(tensor.data_type) if may_widen else None
    dtype = int8 if bits else element_type(tensor.data_type, owner)
    if min(tensor.dims, default=0) < 0:
        raise FormatError(f"{owner} has the shape {list(tensor.dims)}, with a negative extent")
    place = ""
    if onnx.external_data_helper.uses_external_data(tensor):
        location = next((entry.value for entry in tensor.external_data if entry.key == "location"), "")
        place = f" from {location!r}"
        if folder is None:
            raise FormatError(
                f"{owner} must be read{place}, but a ModelProto does not say from which folder",
                hint="pass the model's path instead",
            )
    try:
        if folder is not None and place:
            contents = folder.bytes_of(tensor, -(-math.prod(tensor.dims) * (bits or 8 * dtype.size) // 8))
            if not bits:
                return np.frombuffer(contents, dtype.numpy).reshape(tuple(tensor.dims))
            tensor = onnx.TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=bytes(contents))
        return onnx.numpy_helper.to_array(tensor).astype(dtype.numpy, copy=False)
    except (onnx.checker.ValidationError, OSError, RuntimeError, TypeError, ValueError) as error:
        raise FormatError(
            f"cannot read {owner}, a {dtype.short}{list(tensor.dims)}{',' * bool(place)}{place}",
            notes=[str(error)],
            hint="the weights must be a whole, regular file inside the model's folder" if place else None,
        ) from None


def _read_sparse(tensor: onnx.SparseTensorProto, folder: Folder | None) -> Array:
    values, indices = read_tensor(tensor.values, folder), read_tensor(tensor.indices, folder)
    shape = tuple(tensor.dims)
    try:
        dense = np.zeros(math.prod(shape), values.dtype)
        dense[np.ravel_multi_index(tuple(indices.T), shape) if indices.ndim == 2 else indices] = values
        return dense.reshape(shape)
    except (IndexError, MemoryError, TypeError, ValueError) as error:
        raise FormatError(f"cannot expand the sparse tensor {tensor.values.name!r}: {error}") from None
