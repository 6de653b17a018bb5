"""Operators that read a tensor's shape, or give its elements another."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from baton import ops, scalar
from baton.base.errors import FormatError, ShapeError, UnsupportedError
from baton.frontends.builders import as_matrix, provided, reshape, simplest
from baton.frontends.onnx.converters.axes import LateAxes, axes_in
from baton.frontends.onnx.converters.common import require_length
from baton.frontends.onnx.known import cancelled
from baton.frontends.onnx.operation import Operation
from baton.frontends.onnx.registry import converts
from baton.graph import Node
from baton.scalar import Extent, Facts
from baton.tensor import axis_of, broadcast_shapes, dims, require, show
from baton.tensor.broadcast import are_compatible


@converts("Shape")
def shape(node: Operation) -> Node:
    return node.known.tensor(node[0].shape[node.attrs.get("start") : node.attrs.get("end")])


@converts("Size")
def size(node: Operation) -> Node:
    return node.known.tensor(scalar.volume(node[0].shape))


@converts("Reshape")
def reshape_to(node: Operation) -> Node:
    """An entry that comes from a shape stands for itself. One from data may be a wildcard: 0 or -1."""
    x, given = node[0], node.extents("shape", signed=True) or []
    if given.count(-1) > 1 or any(isinstance(n, int) and n < -1 for n in given):
        raise ShapeError(f"the shape {show(given)} may have one -1, and no other negative entry")
    copies = not node.attrs.get("allowzero")
    if copies and 0 in given[x.rank :]:
        raise ShapeError(f"a 0 in the shape {show(given)} copies an axis that {show(x.shape)} lacks")
    target = [x.shape[axis] if copies and n == 0 else n for axis, n in enumerate(given)]
    if any(map(node.bindings.is_signed_reading, target)):
        return reshape(x, node.bindings.settled(_without_wildcards(node, target)))
    if -1 in target:
        others = [n for n in target if n != -1]
        count, rest = scalar.volume(x.shape), scalar.volume(others)
        divides = not (isinstance(count, int) and isinstance(rest, int)) or (rest != 0 and count % rest == 0)
        require(divides, f"{show(x.shape)} has {count} elements, which do not fit the shape {show(given)}")
        target[target.index(-1)] = _quotient(x.shape, others)
    return reshape(x, target)


def _without_wildcards(node: Operation, given: Sequence[Extent]) -> list[Extent]:
    shape, target = node[0].shape, list(given)
    for axis, n in enumerate(given[: len(shape)]):
        if node.bindings.is_signed_reading(n) and not node.attrs.get("allowzero"):
            target[axis] = scalar.select(scalar.equal(n, 0), shape[axis], n)
    others = scalar.volume(simplest(scalar.select(scalar.equal(n, -1), 1, n)) for n in target)
    rest = scalar.volume(shape) // scalar.maximum(others, 1)
    return [
        simplest(scalar.select(scalar.equal(n, -1), rest, n))
        if n == -1 or node.bindings.is_signed_reading(n)
        else n
        for n in target
    ]


def _quotient(dividend: Sequence[Extent], divisor: Sequence[Extent]) -> Extent:
    """One volume over another, with no division left in it if they visibly divide."""
    above, below = Counter(dividend), Counter(divisor)
    count, rest = (scalar.as_expr(scalar.volume(part.elements())) for part in (above - below, below - above))
    quotient = cancelled(count, rest)
    return scalar.as_extent(count // rest) if quotient is None else quotient


@converts("Flatten")
def flatten(node: Operation) -> Node:
    x, axis = node[0], node.attrs["axis"]
    return as_matrix(x, axis if axis == x.rank else axis_of(axis, x.rank))


@converts("Squeeze")
def squeeze(node: Operation) -> Node:
    x, axes = node[0], axes_in(node, node.vector("axes"), node[0].rank)
    if isinstance(axes, LateAxes):
        x, removed = axes.checking(x), axes.in_pairs(x.shape)[1::2]
        are_ones = scalar.all_of(scalar.equal(n, 1) for n in removed)
        return reshape(provided(x, are_ones, "each of the axes must have extent 1"), axes.without(x.shape))
    if not axes:
        if any(Facts().decide(scalar.equal(n, 1)) is None for n in x.shape):
            raise UnsupportedError(
                f"Squeeze without axes gives {show(x.shape)} a rank that is not known while compiling",
                hint="fix those extents with `shapes`",
            )
        axes = tuple([axis for axis, n in enumerate(x.shape) if Facts().prove(scalar.equal(n, 1))])
    return ops.squeeze(x, axes=axes)


@converts("Unsqueeze")
def unsqueeze(node: Operation) -> Node:
    x, given = node[0], node.vector("axes")
    assert given is not None
    if isinstance(axes := axes_in(node, given, x.rank + int(given.shape[0])), LateAxes):
        return reshape(axes.checking(x), axes.inserted(x.shape))
    return ops.unsqueeze(x, axes=axes)


@converts("Transpose")
def transpose(node: Operation) -> Node:
    return ops.transpose(node[0], axes=node.integers("perm") or range(node[0].rank)[::-1])


@converts("Expand")
def expand(node: Operation) -> Node:
    x, given = node[0], node.extents("shape") or []
    shape = broadcast_shapes(x.shape, given)
    # Where a known extent meets a symbol it wins, so the operator alone would not notice a mismatch.
    fits = scalar.all_of(map(are_compatible, reversed(x.shape), reversed(given)))
    x = provided(x, fits, f"{show(x.shape)} does not broadcast against {show(given)}")
    return x if shape == x.shape else ops.broadcast_to(x, shape=shape)


@converts("Tile")
def tile(node: Operation) -> Node:
    return ops.tile(node[0], repeats=require_length(node.extents("repeats") or [], node[0].rank, "repeats"))


@converts("DepthToSpace")
def depth_to_space(node: Operation) -> Node:
    (n, c, h, w), (block, by_place) = dims(node[0], rank=4), _blocks(node)
    area = block * block
    require(scalar.equal(c % area, 0), f"{c} channels do not divide into blocks of {block} by {block}")
    if by_place:
        x = ops.transpose(reshape(node[0], (n, block, block, c // area, h, w)), axes=(0, 3, 4, 1, 5, 2))
    else:
        x = ops.transpose(reshape(node[0], (n, c // area, block, block, h, w)), axes=(0, 1, 4, 2, 5, 3))
    return reshape(x, (n, c // area, h * block, w * block))


@converts("SpaceToDepth")
def space_to_depth(node: Operation) -> Node:
    (n, c, h, w), (block, by_place) = dims(node[0], rank=4), _blocks(node)
    divides = scalar.equal(h % block, 0) & scalar.equal(w % block, 0)
    require(divides, f"an image of {h} by {w} does not divide into blocks of {block} by {block}")
    x = reshape(node[0], (n, c, h // block, block, w // block, block))
    x = ops.transpose(x, axes=(0, 3, 5, 1, 2, 4) if by_place else (0, 1, 3, 5, 2, 4))
    return reshape(x, (n, c * block * block, h // block, w // block))


def _blocks(node: Operation) -> tuple[int, bool]:
    """The side of a block, and whether channels are ordered by their place in it first."""
    if (block := node.attrs["blocksize"]) < 1:
        raise FormatError(f"blocksize must be positive, not {block}")
    return block, node.choice("mode", "DCR", "CRD") == "DCR"
