"""Decompositions for the operators whose own, in PyTorch, do not do what eager execution does."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from baton.frontends.torch.private import decomposition_table

aten = torch.ops.aten

_MEAN, _SUM = 1, 2


def _index_fill(x: Tensor, axis: int, index: Tensor, value: Any) -> Any:
    """A negative index counts from the end, but PyTorch passes it on to `index_copy`, which refuses one."""
    from_start = torch.where(index < 0, index + (x.shape[axis] if x.ndim else 1), index)
    return decomposition_table[aten.index_fill.int_Scalar](x, axis, from_start, value)


def _multilabel_margin_loss(x: Tensor, target: Tensor, reduction: int = _MEAN) -> Tensor:
    """A row's targets end at its first -1. PyTorch's decomposition takes each later one for class 0."""
    scores, labels = (each.reshape(-1, each.shape[-1] if each.ndim else 1) for each in (x, target))
    classes = scores.shape[1]
    aten._assert_async.msg(((labels >= -1) & (labels < classes)).all(), "a target is out of range")
    is_listed = (labels < 0).cumsum(1) == 0
    chosen = torch.where(is_listed, labels, 0)
    is_target = torch.zeros_like(labels).scatter_add(1, chosen, is_listed.long()) > 0
    margins = 1 - scores.gather(1, chosen)[:, :, None] + scores[:, None, :]
    counts = is_listed[:, :, None] & ~is_target[:, None, :] & (margins > 0)
    losses = (torch.where(counts, margins, 0).sum((1, 2)) / classes).reshape(x.shape[:-1])
    return losses.mean() if reduction == _MEAN else losses.sum() if reduction == _SUM else losses


def _checked(op: Any, count: int = 1) -> Callable[..., Any]:
    """Have `op` refuse a singular matrix itself, and give its first `count` results.

    PyTorch's decomposition leaves that to a call with no result, which only PyTorch can run.
    """

    def decomposition(*args: Any, **keywords: Any) -> Any:
        results = op(*args, **keywords, check_errors=True)
        return results[0] if count == 1 else tuple(results[:count])

    return decomposition


def _tensorinv(x: Tensor, ind: int = 2) -> Any:
    inverse = _checked(aten.linalg_inv_ex)(x.flatten(ind).flatten(0, ind - 1))
    return inverse.reshape(*x.shape[ind:], *x.shape[:ind])


CORRECTED: dict[Any, Callable[..., Any]] = {
    aten.index_fill.int_Scalar: _index_fill,
    aten.index_fill.int_Tensor: _index_fill,
    aten.linalg_cholesky.default: _checked(aten.linalg_cholesky_ex),
    aten.linalg_inv.default: _checked(aten.linalg_inv_ex),
    aten.linalg_lu_factor.default: _checked(aten.linalg_lu_factor_ex, 2),
    aten.linalg_solve.default: _checked(aten._linalg_solve_ex),
    aten.linalg_tensorinv.default: _tensorinv,
    aten.multilabel_margin_loss.default: _multilabel_margin_loss,
}
