"""Decompositions of the operators that only a backward pass calls, where PyTorch has none."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten

_MEAN, _MAX = 1, 2


def _weight_norm_backward(
    gradient: Tensor, direction: Tensor, length: Tensor, norm: Tensor, axis: int
) -> tuple[Tensor, Tensor]:
    unit = direction / norm
    of_length = (gradient * unit).sum_to_size(length.shape)
    return (length / norm * (gradient - unit * of_length)).to(direction.dtype), of_length.to(length.dtype)


def _masked_scatter_backward(gradient: Tensor, mask: Tensor, shape: Sequence[int]) -> Tensor:
    """A spare element at the front takes the gradients of the places that the mask leaves alone."""
    gradient, mask = (x.flatten() for x in torch.broadcast_tensors(gradient, mask))  # type: ignore[no-untyped-call]
    spread = gradient.new_zeros(math.prod(shape) + 1).scatter(0, mask.cumsum(0) * mask, gradient)
    return spread[1:].clone().view(shape)


def _gradient_of_gaps(gradient: Tensor, gaps: Tensor, p: float, distances: Tensor) -> Tensor:
    """Differentiate the `distances`, which are the p-norms of the last axis of `gaps`."""
    shares = gaps.abs() / distances[..., None]
    slopes = shares == 1 if p == math.inf else shares ** (p - 1) if p else 0
    is_flat = (gaps == 0) | (distances[..., None] == 0)
    return torch.where(is_flat, 0, gaps.sign() * slopes * gradient[..., None])


def _cdist_backward(gradient: Tensor, a: Tensor, b: Tensor, p: float, distances: Tensor) -> Tensor:
    return _gradient_of_gaps(gradient, a[..., None, :] - b[..., None, :, :], p, distances).sum(-2)


def _pdist_backward(gradient: Tensor, x: Tensor, p: float, distances: Tensor) -> Tensor:
    firsts, seconds = torch.triu_indices(x.shape[0], x.shape[0], 1, device=x.device)
    of_gaps = _gradient_of_gaps(gradient, x[firsts] - x[seconds], p, distances)
    return torch.zeros_like(x).index_add(0, firsts, of_gaps).index_add(0, seconds, -of_gaps)


def _of_each_member(gradient: Tensor, indices: Tensor, offsets: Tensor, padding: int, mode: int) -> Tensor:
    """Return the gradient of each row that an embedding bag looked up."""
    bags = torch.searchsorted(offsets, torch.arange(indices.shape[0], device=indices.device), right=True) - 1
    is_member = (indices != padding) & (bags < gradient.shape[0])
    if mode == _MEAN:
        sizes = bags.new_zeros(offsets.shape).scatter_add(0, bags, is_member.long())
        gradient = gradient / sizes[: gradient.shape[0], None]
    return torch.where(is_member[:, None], gradient[bags * is_member], 0)


def _embedding_bag_backward(gradient: Tensor, indices: Tensor, offsets: Tensor, *rest: Any) -> Any:
    """It reads none of the further results of the forward operator, which Baton does not give."""
    rows, by_frequency, mode, is_sparse, weights = rest[3:8]
    padding = rest[8] if len(rest) > 8 else -1
    if by_frequency or is_sparse or mode == _MAX:
        return NotImplemented
    members = _of_each_member(gradient, indices, offsets, padding, mode)
    members = members if weights is None else members * weights[:, None]
    return aten.embedding_dense_backward(members, indices, rows, -1, False)


def _bag_weights_backward(
    gradient: Tensor, table: Tensor, indices: Tensor, offsets: Tensor, _: Any, mode: int, padding: int = -1
) -> Tensor:
    return (_of_each_member(gradient, indices, offsets, padding, mode) * table[indices]).sum(1)


def _trilinear(a: Tensor, b: Tensor, c: Tensor, *axes: Any) -> Tensor:
    """Both passes of `bilinear` are this product. `axes` has those that each lacks, and then the summed."""
    *own, kept = ([k for k in range(a.ndim + len(axes[0])) if k not in others] for others in axes[:4])
    return torch.einsum(a, own[0], b, own[1], c, own[2], kept)


BACKWARD: dict[Any, Callable[..., Any]] = {
    aten._cdist_backward.default: _cdist_backward,
    aten._embedding_bag_backward.default: _embedding_bag_backward,
    aten._embedding_bag_per_sample_weights_backward.default: _bag_weights_backward,
    aten._pdist_backward.default: _pdist_backward,
    aten._trilinear.default: _trilinear,
    aten._weight_norm_interface_backward.default: _weight_norm_backward,
    aten.masked_scatter_backward.default: _masked_scatter_backward,
}
