"""How PyTorch lays a traced tensor out in memory. Baton's own tensors are all dense and row-major."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

_UNKNOWN_EXTENT = 1009
"""Stands in for an extent that depends on data. Any number above 1 orders the axes alike."""


def traced_value(number: int | torch.SymInt) -> int:
    """Return what a size was while tracing, without making the trace depend on that."""
    if isinstance(number, int):
        return number
    if number.node.hint is not None:
        return int(number.node.hint)
    formula = number.node.expr
    return int(formula.xreplace(dict.fromkeys(formula.free_symbols, _UNKNOWN_EXTENT)))


def memory_order(traced: torch.Tensor) -> list[int]:
    """Return the axes from the outermost in. A tensor with gaps or repeats counts as row-major."""
    sizes, strides = (list(map(traced_value, numbers)) for numbers in (traced.shape, traced.stride()))
    # An axis of one element goes inside the axis whose stride it has, which gives it that stride again.
    order = sorted(range(traced.ndim), key=lambda axis: (-strides[axis], sizes[axis] == 1))
    return order if is_dense(traced) else sorted(order)


def order_of(traced: Any) -> list[int] | None:
    """Return a tensor's axes from the outermost in, unless that is their own order."""
    order = memory_order(traced) if isinstance(traced, torch.Tensor) else []
    return None if order == sorted(order) else order


def is_row_major(x: torch.Tensor) -> bool:
    return is_dense(x) and memory_order(x) == list(range(x.ndim))


def is_static(traced: torch.Tensor) -> bool:
    return all(isinstance(n, int) for n in (*traced.shape, *traced.stride()))


def is_dense(traced: torch.Tensor) -> bool:
    """Whether the elements fill a stretch of memory, in some order of the axes."""
    axes = zip(map(traced_value, traced.stride()), map(traced_value, traced.shape), strict=True)
    strides, sizes = [], []
    for stride, size in sorted(axes):
        if size != 1:
            strides.append(stride)
            sizes.append(size)
    return 0 in sizes or strides == [math.prod(sizes[:axis]) for axis in range(len(sizes))]


def is_contiguous(traced: torch.Tensor) -> bool:
    """Answer as the tensor's own method did while tracing, without making the trace depend on that."""
    sizes, strides = (list(map(traced_value, numbers)) for numbers in (traced.shape, traced.stride()))
    return torch.empty_strided(sizes, strides, device="meta").is_contiguous()


def is_laid_out_as(traced: Any, x: torch.Tensor) -> bool:
    """Return whether a fake still has the layout of its real tensor. A call such as `t_` changes that."""
    ours, theirs = ([*y.shape, *y.stride(), y.storage_offset()] for y in (traced, x))
    # The fake of a computed tensor may lack the part of the storage that is after its last element.
    has_grown = traced_value(traced.untyped_storage().nbytes()) > x.untyped_storage().nbytes()
    return list(map(traced_value, ours)) == theirs and not has_grown


def inverse_permutation(order: Sequence[int]) -> list[int]:
    """Return the inverse of a permutation."""
    return sorted(range(len(order)), key=order.__getitem__)


def shares_storage(a: Any, b: Any) -> bool:
    both = all(isinstance(x, torch.Tensor) and x.layout is torch.strided for x in (a, b))
    return both and a.untyped_storage() is b.untyped_storage()


def owns_its_memory(traced: Any, values: Sequence[Any]) -> bool:
    """Whether `traced`, which is one of `values`, fills a storage that none of the others uses."""
    if sum(shares_storage(traced, x) for x in values) != 1 or traced.is_conj() or traced.is_neg():
        return False
    return fills_its_storage(traced)


def fills_its_storage(traced: torch.Tensor) -> bool:
    room = traced_value(traced.untyped_storage().nbytes()) // traced.element_size()
    return is_dense(traced) and math.prod(map(traced_value, traced.shape)) == room
