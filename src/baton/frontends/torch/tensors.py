"""PyTorch's dtypes and tensors, as Baton's."""

from __future__ import annotations

import numpy as np
import torch

from baton import graph
from baton.base.dtype import ELEMENT_TYPES, Array, DType, bfloat16
from baton.base.errors import UnsupportedError
from baton.frontends.torch.complex_values import as_reals
from baton.graph import Constant
from baton.runtime.cuda.arrays import DeviceArray
from baton.runtime.dlpack import shared_array

_DTYPES = {getattr(torch, dtype.name): dtype for dtype in ELEMENT_TYPES}


def element_type(dtype: torch.dtype) -> DType:
    """For a complex type, that of its parts."""
    if (dtype := dtype.to_real() if dtype.is_complex else dtype) not in _DTYPES:
        raise UnsupportedError(f"Baton does not support tensors of {dtype}")
    return _DTYPES[dtype]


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


def shared_tensor(array: Array | DeviceArray) -> torch.Tensor:
    """A tensor over the array's own memory."""
    if isinstance(array, np.ndarray) and array.dtype == bfloat16.numpy:
        return torch.from_dlpack(array.view(np.int16)).view(torch.bfloat16)  # type: ignore[attr-defined]
    return torch.from_dlpack(array)  # type: ignore[attr-defined]
