"""ONNX's element types and stored tensors."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import onnx

from baton.base.dtype import ELEMENT_TYPES, Array, DType
from baton.base.errors import FormatError, UnsupportedError
from baton.base.out_of_memory import OutOfMemoryError
from baton.frontends.onnx.emulated_types import EMULATED_TYPES
from baton.frontends.onnx.external import OWN_FILE, Folder
from baton.graph import Constant, TensorType
from baton.graph.deferred import SMALLEST_DEFERRED, DeferredConstant
from baton.runtime.memory import allocate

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
    emulated = EMULATED_TYPES.get(tensor.data_type)
    dtype = emulated or element_type(tensor.data_type, _owner(tensor))
    bits = int(emulated.limits.bits) if emulated else 8 * dtype.numpy.itemsize
    if min(tensor.dims, default=0) < 0:
        raise FormatError(f"{_owner(tensor)} has the shape {list(tensor.dims)}, with a negative extent")
    is_external = tensor.data_location == tensor.EXTERNAL
    if is_external and folder is None:
        raise FormatError(
            f"{_owner(tensor)} must be read{_place(tensor)}, but a ModelProto does not say from which folder",
            hint="pass the model's path instead",
        )
    with _reading(tensor, dtype.short if isinstance(dtype, DType) else dtype.name):
        if folder is None or not is_external:
            return onnx.numpy_helper.to_array(tensor).astype(dtype.numpy, copy=False)
        contents = folder.bytes_of(tensor, -(-math.prod(tensor.dims) * bits // 8))
        if bits >= 8:
            return np.frombuffer(contents, dtype.numpy).reshape(tuple(tensor.dims))
        return _from_bytes(tensor, bytes(contents)).astype(dtype.numpy, copy=False)


def _from_bytes(tensor: onnx.TensorProto, contents: bytes) -> Array:
    inline = onnx.TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=contents)
    return onnx.numpy_helper.to_array(inline)


def deferred_tensor(tensor: onnx.TensorProto | onnx.SparseTensorProto, folder: Folder) -> Constant | None:
    """Return a constant that reads a large tensor from its file when it is needed, or None for any other."""
    if not (isinstance(tensor, onnx.TensorProto) and tensor.data_location == tensor.EXTERNAL):
        return None
    emulated, shape = EMULATED_TYPES.get(tensor.data_type), tuple(tensor.dims)
    dtype = emulated.holder if emulated else _DTYPES.get(tensor.data_type)
    if dtype is None or min(shape, default=0) < 1 or math.prod(shape) * dtype.size < SMALLEST_DEFERRED:
        return None
    name, bits = (emulated.name, int(emulated.limits.bits)) if emulated else (dtype.short, 8 * dtype.size)
    with _reading(tensor, name):
        region = folder.region_of(tensor, -(-math.prod(shape) * bits // 8))

    def read(room: Array | None) -> Array:
        with _reading(tensor, name):
            if emulated:
                region.read_into(contents := np.empty(region.count, np.uint8))
                return _from_bytes(tensor, contents.tobytes()).astype(dtype.numpy)
            region.read_into(array := allocate(shape, dtype.numpy) if room is None else room)
        return array

    return DeferredConstant(TensorType(shape, dtype), read)


def _owner(tensor: onnx.TensorProto) -> str:
    return repr(tensor.name) if tensor.name else "the value"


def _place(tensor: onnx.TensorProto) -> str:
    location = next((entry.value for entry in tensor.external_data if entry.key == "location"), "")
    return f" from {location!r}" if tensor.data_location == tensor.EXTERNAL and location != OWN_FILE else ""


@contextmanager
def _reading(tensor: onnx.TensorProto, dtype: str) -> Iterator[None]:
    try:
        yield
    except OutOfMemoryError:
        raise
    except (onnx.checker.ValidationError, OSError, RuntimeError, TypeError, ValueError) as error:
        place = _place(tensor)
        raise FormatError(
            f"cannot read {_owner(tensor)}, a {dtype}{list(tensor.dims)}{',' * bool(place)}{place}",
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
