"""Break each operator on lists of tensors, as optimisers use, into a call for each tensor.

Such operators spare eager PyTorch its cost for each call. Compiled, the calls on one tensor fuse instead.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_AS_NAMED = """
    abs acos add asin atan ceil clamp_max clamp_min cos cosh div erf erfc exp expm1 floor frac lerp lgamma log
    log10 log1p log2 max mul neg pow reciprocal round rsqrt sigmoid sign sin sinh sqrt sub tan tanh trunc
"""

_ON_ONE_TENSOR: dict[str, Callable[..., Tensor]] = {
    **{name: getattr(torch, name) for name in _AS_NAMED.split()},
    "addcdiv": lambda x, a, b, value=1: torch.addcdiv(x, a, b, value=value),
    "addcmul": lambda x, a, b, value=1: torch.addcmul(x, a, b, value=value),
    "copy": torch.ops.aten.copy.default,
    "maximum": torch.clamp_min,
    "minimum": torch.clamp_max,
    "norm": lambda x, ord=2, dtype=None: torch.linalg.vector_norm(x, ord, dtype=dtype),
    "zero": torch.zeros_like,
}


def _for_each(function: Callable[..., Tensor], *args: Any, **keywords: Any) -> list[Tensor]:
    """An argument that is not a list is the same for every tensor."""
    count = next(len(x) for x in args if isinstance(x, list | tuple))
    columns = [x if isinstance(x, list | tuple) else [x] * count for x in args]
    return [function(*row, **keywords) for row in zip(*columns, strict=True)]


def foreach_decompositions() -> dict[Any, Callable[..., Any]]:
    packets = {name: getattr(torch.ops.aten, f"_foreach_{name}") for name in _ON_ONE_TENSOR}
    return {
        getattr(packet, overload): functools.partial(_for_each, _ON_ONE_TENSOR[name])
        for name, packet in packets.items()
        for overload in packet.overloads()
        # Two overloads take a tensor of scalars in the place of a list.
        if not overload.endswith("out") and not (name.startswith("addc") and overload == "Tensor")
    }
