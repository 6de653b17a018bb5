"""Other libraries' tensors as arrays over the same memory."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from baton.base.dtype import Array, bfloat16


def shared_array(tensor: Any) -> Array:
    """View a tensor that has `__dlpack__` as a NumPy array.

    PyTorch is never imported here: if it is not loaded, the tensor is not one of its own.
    """
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(tensor, torch.Tensor):
        tensor = tensor.detach().resolve_neg()
        if tensor.dtype is torch.bfloat16:  # NumPy has no such dtype of its own, so it crosses as bits.
            return np.from_dlpack(tensor.view(torch.int16)).view(bfloat16.numpy)
    elif hasattr(tensor, "__array__"):  # That way knows narrow floats too.
        return np.asarray(tensor)
    return np.from_dlpack(tensor)
