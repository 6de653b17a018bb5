"""Keep a convolutional network's activations in the blocked layout (NCHWc) between the two passes.

What the forward graph saves is seen only by the backward graph. In PyTorch's own layout, each such tensor
would be transposed once on its way out and once on its way back in.
"""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch import Tensor, fx

from baton import ops
from baton.frontends.torch.aliasing import results_of
from baton.frontends.torch.operation import Operation, converts
from baton.graph import Node

aten = torch.ops.aten

_POOLS = (aten.max_pool2d_with_indices.default, aten.avg_pool2d.default)


def _to_blocks(x: Tensor, block: int) -> Tensor:
    blocks: Tensor = torch.unflatten(x, 1, (-1, block)).movedim(2, -1)
    return blocks.clone(memory_format=torch.contiguous_format)


def _from_blocks(x: Tensor) -> Tensor:
    return x.movedim(-1, 2).clone(memory_format=torch.contiguous_format).flatten(1, 2)


for _function in (_to_blocks, _from_blocks):
    _name = f"baton::{_function.__name__.lstrip('_')}"
    torch.library.custom_op(_name, _function, mutates_args=()).register_fake(_function)


@converts("baton::to_blocks")
def to_blocks(call: Operation, x: Node, block: int) -> Node:
    return ops.to_blocks(x, block=block)


@converts("baton::from_blocks")
def from_blocks(call: Operation, x: Node) -> Node:
    return ops.from_blocks(x)


def save_in_blocks(forward: fx.GraphModule, backward: fx.GraphModule, first_saved: int, block: int) -> None:
    """Change both graphs. The forward one's results from `first_saved` on are what it saves."""
    results, images = list(results_of(forward.graph)), _convolved(forward.graph, block)
    parameters = {x.name: x for x in backward.graph.find_nodes(op="placeholder")}
    start = next(x for x in backward.graph.nodes if x.op != "placeholder")
    for position, saved in enumerate(results[first_saved:], first_saved):
        if (
            saved not in images
            or saved.name not in parameters
            or not _is_only_computed_with(saved, parameters)
        ):
            continue
        with forward.graph.inserting_after(saved):
            results[position] = blocks = forward.graph.call_function(
                torch.ops.baton.to_blocks.default, (saved, block)
            )
        with saved.meta["val"].fake_mode:
            blocks.meta = saved.meta | {"val": _to_blocks(saved.meta["val"], block)}
        parameter = parameters[saved.name]
        with backward.graph.inserting_before(start):
            whole = backward.graph.call_function(torch.ops.baton.from_blocks.default, (parameter,))
        parameter.replace_all_uses_with(whole, lambda user, whole=whole: user is not whole)  # type: ignore[misc]
        whole.meta, parameter.meta = parameter.meta, parameter.meta | {"val": blocks.meta["val"]}
    forward.graph.output_node().args = (tuple(results),)
    forward.recompile()
    backward.recompile()


def _is_only_computed_with(saved: fx.Node, parameters: dict[str, fx.Node]) -> bool:
    """Whether the backward graph cares only for its elements, and not for where they lie."""
    return not any(
        "as_strided" in str(x.target) or "sym_str" in str(x.target) for x in parameters[saved.name].users
    )


def _convolved(graph: fx.Graph, block: int) -> set[fx.Node]:
    """Return the nodes that the compiler will have in blocks: convolutions, and what follows elementwise."""
    found: set[fx.Node] = set()
    for node in graph.nodes:
        value: Any = node.meta.get("val")
        image = value[0] if node.target in _POOLS and isinstance(value, tuple) else value
        if not (isinstance(image, Tensor) and image.ndim > 2 and isinstance(image.shape[1], int)):
            continue
        keeps_layout = torch.Tag.pointwise in getattr(node.target, "tags", ()) or node.target in (
            *_POOLS,
            operator.getitem,
            aten._to_copy.default,
        )
        follows = keeps_layout and not found.isdisjoint(node.all_input_nodes)
        if (follows or node.target is aten.convolution.default) and image.shape[1] % block == 0:
            found.update([] if image.is_complex() or not image.shape[1] else [node])
    return found
