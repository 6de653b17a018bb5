"""Operators that rearrange, cut, join and pad."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import fx

from baton import graph, ops, scalar
from baton.base.dtype import int64
from baton.base.errors import UnsupportedError
from baton.frontends.builders import (
    flattened,
    provided,
    reshape,
    zeros,
)
from baton.frontends.torch.layouts import is_dense, memory_order
from baton.frontends.torch.operation import (
    Operand,
    Operation,
    converts,
    filled,
    is_view,
    tensor,
    with_an_axis,
)
from baton.graph import Node
from baton.ops.elementwise import as_dtype
from baton.ops.masks import positions
from baton.scalar import Extent

_PAD_MODES = {"constant": "constant", "reflection": "reflect", "replication": "edge"}


@converts("view.default", "view_copy.default", "_unsafe_view", "squeeze", "unsqueeze", "prims::squeeze")
def view(call: Operation, x: Node, *_: Any) -> Node:
    return reshape(x, call.shape)


@converts("resize")
def resize(call: Operation, x: Node, shape: Sequence[Extent]) -> Node:
    return ops.pad(flattened(x), 0, padding=[(0, scalar.volume(shape) - scalar.volume(x.shape))])


@converts("permute")
def permute(call: Operation, x: Node, axes: Sequence[int]) -> Node:
    return ops.transpose(x, axes=axes)


@converts("expand")
def expand(call: Operation, x: Node, _: Any) -> Node:
    return filled(x, call.shape, x.dtype)


@converts("prims::broadcast_in_dim")
def broadcast_in_dim(call: Operation, x: Node, shape: Sequence[Extent], axes: Sequence[int]) -> Node:
    return filled(ops.unsqueeze(x, axes=[a for a in range(len(shape)) if a not in axes]), shape, x.dtype)


@converts("repeat")
def repeat(call: Operation, x: Node, repeats: Sequence[Extent]) -> Node:
    return ops.tile(reshape(x, [*[1] * (len(repeats) - x.rank), *x.shape]), repeats=repeats)


@converts("flip")
def flip(call: Operation, x: Node, axes: Sequence[int]) -> Node:
    return ops.flip(with_an_axis(x), axes=axes)


@converts("diagonal")
def diagonal(call: Operation, x: Node, offset: int, first: int, second: int) -> Node:
    return ops.diagonal(x, axes=(first, second), offset=offset)


@converts("unfold")
def unfold(call: Operation, x: Node, axis: int, size: Extent, step: int) -> Node:
    return ops.sliding_window(with_an_axis(x), axes=(axis,), sizes=(size,), strides=(step,))


@converts("cat")
def cat(call: Operation, parts: Sequence[Node], axis: int) -> Node:
    """An empty vector joins tensors of any rank."""
    parts = [as_dtype(x, call.dtype) for x in parts if x.shape != (0,)]
    return ops.concatenate(*parts, axis=axis) if parts else zeros(call.shape, call.dtype)


@converts("split_with_sizes")
def split(call: Operation, x: Node, sizes: Sequence[Extent], axis: int) -> list[Node]:
    return graph.items(ops.split(x, sizes=sizes, axis=axis))


def cut(x: Node, axis: int, start: Extent, size: Extent, step: int = 1) -> Node:
    starts: list[Extent] = [0] * x.rank
    sizes, steps = list(x.shape), [1] * x.rank
    starts[axis], sizes[axis], steps[axis] = start, size, step
    is_whole = start == 0 and step == 1 and size == x.shape[axis]
    return x if is_whole else ops.slice_(x, starts=starts, sizes=sizes, steps=steps)


@converts("slice")
def slice_(call: Operation, x: Node, axis: int, start: Extent | None, end: Extent | None, step: int) -> Node:
    if not isinstance(step, int):
        raise UnsupportedError(f"the step of a slice must be known while compiling, but it is {step}")
    first, size = ops.slice_bounds(x.shape[axis], start, end, step)
    if call.context.symbols.knows(call.result.shape[axis]):
        size = call.shape[axis]
    return cut(x, axis, start if isinstance(start, int) and start >= 0 else first, size, step)


def from_start(index: Extent, extent: Extent) -> Extent:
    """A position that may count from the end."""
    return scalar.as_extent(scalar.simplify(scalar.select(index < 0, index + extent, index)))


@converts("select")
def select(call: Operation, x: Node, axis: int, index: Extent) -> Node:
    return cut(x, axis, from_start(index, x.shape[axis]), 1)


@converts(
    "constant_pad_nd", *(f"{mode}_pad{n}d" for mode in ("reflection", "replication") for n in (1, 2, 3))
)
def pad(call: Operation, x: Node, amounts: Sequence[Extent], value: Operand = 0) -> Node:
    """The amounts begin with the last axis."""
    pairs = [*zip(amounts[::2], amounts[1::2], strict=True), *[(0, 0)] * (x.rank - len(amounts) // 2)][::-1]
    mode, value = _PAD_MODES[call.name.split("_")[0]], tensor(value, x.dtype)
    if mode != "constant" and any(isinstance(n, int) and n < 0 for n in amounts):
        # PyTorch repeats elements before it removes any.
        x = ops.pad(
            x, value, padding=[[scalar.as_extent(scalar.maximum(n, 0)) for n in p] for p in pairs], mode=mode
        )
        return ops.pad(x, value, padding=[[scalar.as_extent(scalar.minimum(n, 0)) for n in p] for p in pairs])
    return ops.pad(x, value, padding=pairs, mode=mode)


def strided_positions(
    call: Operation, base: fx.Node, sizes: Sequence[Extent], strides: Sequence[Extent], offset: Extent | None
) -> tuple[list[int], Node]:
    """Return the order of the axes of `base` in PyTorch's memory, and the positions there of a view of it."""
    traced, symbols = base.meta["val"], call.context.symbols
    if not is_dense(traced):
        raise UnsupportedError(
            f"{call.name} reads the memory of a tensor that has gaps or repeats",
            hint="make that tensor contiguous first",
        )
    if offset is None:
        offset = symbols.extent(call.node.all_input_nodes[0].meta["val"].storage_offset())
    first = offset - symbols.extent(traced.storage_offset())
    places = provided(tensor(first, int64), first >= 0, f"{call.name} reads memory from before its operand")
    for axis, (size, stride) in enumerate(zip(sizes, strides, strict=True)):
        places = ops.add(places, ops.multiply(positions(size, len(sizes) - 1 - axis), tensor(stride, int64)))
    return memory_order(traced), places


@converts("as_strided")
def as_strided(call: Operation, x: Node, *view: Any) -> Node:
    """It may read any of the storage, so it reads the largest tensor that its operand is a view of."""
    base = inner = call.node.all_input_nodes[0]
    while is_view(inner) and not call.result.is_complex():
        inner = inner.all_input_nodes[0]
        traced = inner.meta["val"]
        if isinstance(traced, torch.Tensor) and traced.dtype == call.result.dtype and is_dense(traced):
            base, x = inner, call.values[inner]
    order, places = strided_positions(call, base, *view)
    return ops.take(flattened(ops.transpose(x, axes=order)), places, axis=0)
