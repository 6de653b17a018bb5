"""ONNX's element types and stored tensors."""

from __future__ import annotations

import math

import numpy as np
import onnx

from baton.base.dtype import ELEMENT_TYPES, Array, DType
from baton.base.errors import FormatError, UnsupportedError
from baton.base.out_of_memory import OutOfMemoryError
from baton.frontends.onnx.emulated_types import EMULATED_TYPES
from baton.frontends.onnx.external import Folder

_DTYPES = {int(onnx.helper.np_dtype_to_tensor_dtype(dtype.numpy)): dtype for dtype in ELEMENT_TYPES}
_NAMES = {code: name.lower() for name, code in onnx.TensorProto.DataType.items() if code}


def element_type(code: int, owner: str) -> DType:
    """The dtype with ONNX's number `code`. `owner` says, for a diagnostic, what has it."""
    if code not in _NAMES:
        raise FormatError(f"{owner} has the element type {code}, which ONNX does not define")
    if code not in _DTYPES:
        raise UnsupportedError(
            f"{owner} is a {_NAMES[code]} tensor, which Baton does not support",
            hint="it can be only a weight, or a value between nodes"
            if code in EMULATED_TYPES
            else f"the dtypes are {', '.join(map(str, ELEMENT_TYPES))}",
        )
    return _DTYPES[code]


def onnx_name(dtype: DType) -> str:
    return str(_NAMES[onnx.helper.np_dtype_to_tensor_dtype(dtype.numpy)])


def read_tensor(tensor: onnx.TensorProto | onnx.SparseTensorProto, folder: Folder | None) -> Array:
    """A tensor's elements. Those kept in another file must be inside `folder`.

    Emulated types come in the dtypes of `ml_dtypes`.
    """
    if isinstance(tensor, onnx.SparseTensorProto):
        return _read_sparse(tensor, folder)
    owner = repr(tensor.name) if tensor.name else "the value"
    emulated = EMULATED_TYPES.get(tensor.data_type)
    dtype = emulated or element_type(tensor.data_type, owner)
    bits = int(emulated.limits.bits) if emulated else 8 * dtype.numpy.itemsize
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
            contents = folder.bytes_of(tensor, -(-math.prod(tensor.dims) * bits // 8))
            if bits >= 8:
                return np.frombuffer(contents, dtype.numpy).reshape(tuple(tensor.dims))
            tensor = onnx.TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=bytes(contents))
        return onnx.numpy_helper.to_array(tensor).astype(dtype.numpy, copy=False)
    except OutOfMemoryError:
        raise
    except (onnx.checker.ValidationError, OSError, RuntimeError, TypeError, ValueError) as error:
        described = f"{dtype.short if isinstance(dtype, DType) else dtype.name}{list(tensor.dims)}"
        raise FormatError(
            f"cannot read {owner}, a {described}{',' * bool(place)}{place}",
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
