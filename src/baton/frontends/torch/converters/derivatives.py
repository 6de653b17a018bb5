"""Backward operators that Baton derives from its own forward ones, by the operators' rules for gradients."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from baton import graph, ops
from baton.base.dtype import int64
from baton.frontends.builders import reshape, zeros
from baton.frontends.differentiation import gradients_of
from baton.frontends.torch.converters.linear import grouped_mm
from baton.frontends.torch.converters.resizing import grid_sample, resized
from baton.frontends.torch.converters.shapes import pad
from baton.frontends.torch.converters.windows import adaptive_average_pool, axis_count
from baton.frontends.torch.operation import Operation, converts
from baton.graph import Node, Var
from baton.ops.elementwise import as_dtype, wide_floats
from baton.ops.masks import positions
from baton.scalar import Extent


def _pulled_back(forward: Callable[..., Node], gradient: Node, *operands: Node) -> Sequence[Node]:
    """Return the gradient of each operand, given that of `forward(*operands)`."""
    gradient, *wide = wide_floats(gradient, *operands)
    variables = [Var("operand", type=x.type) for x in wide]
    y = forward(*variables)
    found = gradients_of(y, variables, reshape(gradient, y.shape))
    return graph.items(graph.substitute(found, dict(zip(variables, wide, strict=True))))


@converts("_adaptive_avg_pool2d_backward", "_adaptive_avg_pool3d_backward")
def adaptive_average_pool_backward(call: Operation, gradient: Node, x: Node) -> Node:
    sizes = gradient.shape[-axis_count(call) :]
    return _pulled_back(lambda x: adaptive_average_pool(call, x, sizes), gradient, x)[0]


@converts(*(f"replication_pad{n}d_backward" for n in (1, 2, 3)))
def pad_backward(call: Operation, gradient: Node, x: Node, amounts: Sequence[Extent]) -> Node:
    return _pulled_back(lambda x: pad(call, x, amounts), gradient, x)[0]


@converts("_upsample_bilinear2d_aa_backward", "_upsample_bicubic2d_aa_backward")
def upsample_backward(call: Operation, gradient: Node, _sizes: Any, _shape: Any, *rest: Any) -> Node:
    """Resizing is linear, so any image of the right shape has the same derivative."""
    name, image = call.name.removesuffix("_backward"), zeros(call.shape, gradient.dtype)
    return _pulled_back(lambda x: resized(name, x, gradient.shape[2:], *rest), gradient, image)[0]


@converts("grid_sampler_2d_backward", "grid_sampler_3d_backward")
def grid_sample_backward(
    call: Operation, gradient: Node, x: Node, grid: Node, mode: int, padding: int, is_aligned: bool, _: Any
) -> list[Node]:
    of_x, of_grid = _pulled_back(
        lambda *operands: grid_sample(call, *operands, mode, padding, is_aligned), gradient, x, grid
    )
    if padding and not mode:
        # Linear sampling has a corner at the centre of an outermost pixel, where PyTorch's slope is 0.
        last = as_dtype(ops.extents(values=[n - 1 for n in x.shape[:1:-1]]), of_grid.dtype)
        reach = ops.multiply(ops.abs_(*wide_floats(grid)), ops.add(last, int(not is_aligned)))
        of_grid = ops.where(ops.equal(reach, last), 0, of_grid)
    return [of_x, of_grid]


@converts("transformers::grouped_mm_fallback_backward")
def grouped_mm_backward(call: Operation, x: Node, w: Node, ends: Node, gradient: Node) -> list[Node]:
    """Each matrix has the gradient of its own run of rows. Rows after the last run may hold anything."""
    groups = ops.searchsorted(as_dtype(ends, int64), positions(x.shape[0]), right=True)
    is_member = ops.equal(reshape(groups, (x.shape[0], 1)), positions(w.shape[0], 2))
    rows, its_gradients = (ops.where(is_member, y, 0) for y in (x, gradient))
    of_x = grouped_mm(call, gradient, ops.transpose(w, axes=(0, 2, 1)), ends)
    return [of_x, ops.matmul(ops.transpose(rows, axes=(0, 2, 1)), its_gradients)]
