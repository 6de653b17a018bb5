"""What eager PyTorch requires of an operator's values, where its decomposition forgets to."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten


def _is_a_fraction(x: Tensor) -> Tensor:
    return (x >= 0) & (x <= 1)


# Each test takes the operator's positional arguments. A decomposition into `index_put` would count a negative
# index from the end.
_REQUIREMENTS: dict[Any, tuple[Callable[..., Tensor], str]] = {
    **dict.fromkeys(
        [aten.index_add.default, aten.index_copy.default],
        (lambda _x, _axis, index, *_: index >= 0, "an index is negative"),
    ),
    **dict.fromkeys(
        [aten.max_unpool2d.default, aten.max_unpool3d.default],
        (lambda _x, indices, *_: indices >= 0, "an index is negative"),
    ),
    **dict.fromkeys(
        [aten.quantile.default, aten.nanquantile.default],
        (lambda _x, q, *_: _is_a_fraction(q), "q must be between 0 and 1"),
    ),
    aten.binary_cross_entropy.default: (
        lambda x, target, *_: _is_a_fraction(x) & _is_a_fraction(target),
        "all elements of the input and of the target must be between 0 and 1",
    ),
}


def has_requirement(op: Any) -> bool:
    return op in _REQUIREMENTS


def with_requirement(op: Any, decomposition: Callable[..., Any]) -> Callable[..., Any]:
    """Return a decomposition of `op` that first asserts what `op` requires, if anything."""
    if op not in _REQUIREMENTS:
        return decomposition
    test, message = _REQUIREMENTS[op]

    def checked(*args: Any, **keywords: Any) -> Any:
        aten._assert_async.msg(test(*args).all(), f"{op.overloadpacket.__name__}: {message}")
        return decomposition(*args, **keywords)

    return checked
