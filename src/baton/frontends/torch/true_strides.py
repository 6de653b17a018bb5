"""Ask eager PyTorch how it lays a result out, since its tracer predicts that wrongly for a few operators.

The two can differ only if an operand is not row-major, so other calls cost nothing here.
"""

from __future__ import annotations

import contextlib
from typing import Any

import torch
from torch import Tensor, fx

from baton.frontends.torch.layouts import is_dense, is_row_major, memory_order, traced_value
from baton.frontends.torch.operation import called_name, tags_of

_LARGEST_TRIED = 1 << 24


def as_eager_lays_it_out(node: fx.Node) -> Any:
    """Return the fake tensor of a node of a captured graph, with its axes in eager's order in memory."""
    traced, operands = node.meta["example_value"], [x.meta.get("example_value") for x in node.all_input_nodes]
    tensors = [x for x in operands if isinstance(x, Tensor)]
    name = called_name(node)
    is_aten = node.op == "call_method" or str(getattr(node.target, "__module__", "")).startswith("torch")
    if not (is_aten and _is_pure(name)) or not all(map(_can_be_made, [traced, *tensors])):
        return traced
    if all(map(is_row_major, tensors)):
        return traced
    function: Any = getattr(Tensor, name) if node.op == "call_method" else node.target
    # An operator may refuse operands of zeros, and then the prediction has to do.
    with contextlib.suppress(Exception):
        args, keywords = fx.map_arg((node.args, node.kwargs), _zeros_like)
        real = function(*args, **keywords)
        is_comparable = list(real.shape) == list(map(traced_value, traced.shape)) and is_dense(real)
        differs = is_comparable and (order := memory_order(real)) != memory_order(traced)
        # The fakes are as the graph leaves them, so after a call such as `t_` they are not this call's.
        if differs and not any(map(_changes_a_layout, node.graph.nodes)):
            with traced.fake_mode:
                return torch.empty_permuted(traced.shape, order, dtype=traced.dtype, device=traced.device)
    return traced


def _is_pure(name: str) -> bool:
    """Whether it names an operator that neither writes to an operand nor draws random numbers."""
    tags = None if name.startswith("_") or name.endswith("_") else tags_of(name)
    return tags is not None and torch.Tag.nondeterministic_seeded not in tags


def _changes_a_layout(node: fx.Node) -> bool:
    if not node.op.startswith("call_"):
        return False
    return "out" in node.kwargs or torch.Tag.inplace_view in (tags_of(called_name(node)) or ())


def _can_be_made(x: Tensor) -> bool:
    if not (x.is_cpu and x.layout is torch.strided):
        return False
    return (
        max(traced_value(x.numel()), traced_value(x.untyped_storage().nbytes()) // x.itemsize)
        <= _LARGEST_TRIED
    )


def _zeros_like(node: fx.Node) -> Any:
    x = node.meta["example_value"]
    if not isinstance(x, Tensor):
        return x.node.hint if isinstance(x, torch.SymInt | torch.SymFloat | torch.SymBool) else x
    shape, strides = (list(map(traced_value, numbers)) for numbers in (x.shape, x.stride()))
    span = 1 + sum(max(n - 1, 0) * stride for n, stride in zip(shape, strides, strict=True))
    return torch.zeros(span, dtype=x.dtype, device="cpu").as_strided(shape, strides)
