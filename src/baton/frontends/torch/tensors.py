"""PyTorch's dtypes and tensors, as Baton's."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np
import torch

from baton import graph
from baton.base.dtype import ELEMENT_TYPES, Array, DType, bfloat16
from baton.base.errors import InputError, UnsupportedError
from baton.frontends.torch.complex_values import as_reals
from baton.graph import Constant
from baton.runtime.cuda.arrays import DeviceArray
from baton.runtime.dlpack import shared_array
from baton.runtime.limits import LARGEST_TENSOR

_DTYPES = {getattr(torch, dtype.name): dtype for dtype in ELEMENT_TYPES}
_BY_NUMPY = {ours.numpy: theirs for theirs, ours in _DTYPES.items()}


class _Memory(ctypes.Array[ctypes.c_char]):
    """The bytes from an address on. One length serves every tensor, since each length is a new class."""

    _type_, _length_ = ctypes.c_char, LARGEST_TENSOR
    tensor: torch.Tensor


def element_type(dtype: torch.dtype) -> DType:
    """For a complex type, that of its parts."""
    if (dtype := dtype.to_real() if dtype.is_complex else dtype) not in _DTYPES:
        raise UnsupportedError(f"Baton does not support tensors of {dtype}")
    return _DTYPES[dtype]


def numpy_dtype(dtype: torch.dtype) -> np.dtype[Any]:
    return element_type(dtype).numpy


def torch_dtype(dtype: np.dtype[Any]) -> torch.dtype:
    return _BY_NUMPY[dtype]  # type: ignore[no-any-return]


def is_representable(traced: Any) -> bool:
    """Whether Baton has tensors of this kind. A number, or anything else that is no tensor, passes."""
    if not isinstance(traced, torch.Tensor):
        return all(map(is_representable, traced)) if isinstance(traced, tuple | list) else True
    dtype = traced.dtype.to_real() if traced.is_complex() else traced.dtype
    return dtype in _DTYPES and traced.layout is torch.strided


def array_of(tensor: torch.Tensor) -> Array:
    """A contiguous copy, which no later change to the tensor reaches."""
    element_type(tensor.dtype)
    if tensor.layout is not torch.strided or tensor.is_meta:
        raise UnsupportedError(
            f"a weight must be dense and have data, not be {tensor.layout} on {tensor.device}"
        )
    return np.array(shared_array(as_reals(tensor.detach().cpu())), order="C")


def constant_of(tensor: torch.Tensor) -> Constant:
    return graph.constant(array_of(tensor))


def borrowed_array(x: torch.Tensor) -> Any:
    """Return an array over the memory of a contiguous tensor on the CPU. Its `base.tensor` is that tensor.

    `Tensor.numpy` would forbid resizing the tensor for ever after, and DLPack takes several times as long.
    """
    if not x.is_cpu:
        return x.detach()
    dtype = _DTYPES[x.dtype].numpy
    if not (address := x.data_ptr()):
        if x.numel():
            raise InputError(f"a tensor of {dtype}{list(x.shape)} has no memory behind it")
        return np.empty(x.shape, dtype)
    memory: Any = _Memory.from_address(address)
    memory.tensor = x
    return np.ndarray(x.shape, dtype, memory)


def new_array(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Return an uninitialised array in PyTorch's memory, of which `tensor_of` need not make a copy."""
    array: Array = borrowed_array(torch.empty(shape, dtype=_BY_NUMPY[dtype], device="cpu"))
    return array


def tensor_of(array: Array | DeviceArray, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """Return a contiguous tensor that is like any of PyTorch's own: it is no view, and can be resized."""
    memory = getattr(array, "base", None)
    x = memory.tensor if isinstance(memory, _Memory) else shared_tensor(array)
    if dtype.is_complex:
        return torch.complex(*x.unbind(-1)).to(device)
    if isinstance(memory, _Memory) and x.device == device:
        return x
    return x.to(device, copy=True, memory_format=torch.contiguous_format)


def shared_tensor(array: Array | DeviceArray) -> torch.Tensor:
    """A tensor over the array's own memory."""
    if isinstance(array, np.ndarray) and array.dtype == bfloat16.numpy:
        return torch.from_dlpack(array.view(np.int16)).view(torch.bfloat16)  # type: ignore[attr-defined]
    return torch.from_dlpack(array)  # type: ignore[attr-defined]
