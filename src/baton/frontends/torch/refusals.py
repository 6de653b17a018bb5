"""What eager PyTorch requires of an operator's values, where tracing would lose the requirement."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_or_false

from baton.frontends.torch import private

aten = torch.ops.aten

# The converters of these check their operands' values, or an axis that tracing does not.
_MAY_REFUSE = """
    _embedding_bag _embedding_bag_forward_only _linalg_solve_ex _unsafe_index_put cholesky div embedding
    floor_divide fmod gather index index_put index_reduce index_select linalg_cholesky_ex linalg_inv_ex
    linalg_lu_factor_ex masked_scatter one_hot put remainder repeat_interleave scatter scatter_add
    scatter_reduce searchsorted take _softmax sort
"""


def _is_a_fraction(x: Tensor) -> Tensor:
    return (x >= 0) & (x <= 1)


# Each test takes the operator's positional arguments. A decomposition into `index_put` would count a negative
# index from the end.
_REQUIREMENTS: dict[Any, tuple[Callable[..., Tensor], str]] = {
    aten.index_add.default: (
        lambda x, _axis, index, *_: (index >= 0) | guard_or_false(x.numel() == 0),
        "an index is negative",
    ),
    aten.index_copy.default: (lambda _x, _axis, index, *_: index >= 0, "an index is negative"),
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


@contextlib.contextmanager
def keeping_calls_that_may_refuse() -> Iterator[None]:
    """Within this, PyTorch does not take such a call for dead code when nothing uses its result."""
    packets = [getattr(aten, name) for name in _MAY_REFUSE.split()]
    overloads = {getattr(packet, name) for packet in packets for name in packet.overloads()}
    true_divisions = {aten.div.Tensor, aten.div.Scalar}
    added = overloads - true_divisions - private.SIDE_EFFECTS
    private.SIDE_EFFECTS.update(added)
    try:
        yield
    finally:
        private.SIDE_EFFECTS.difference_update(added)
