"""Sequences and optionals.

One whose tensors can be listed while compiling never exists at run time: its readers take them directly.
"""

from __future__ import annotations

from baton import graph, ops, scalar
from baton.base.dtype import float32, int64
from baton.base.errors import FormatError, ShapeError
from baton.frontends.builders import provided
from baton.frontends.control import sequence_of, type_of
from baton.frontends.onnx.inputs import declared_type
from baton.frontends.onnx.known import Unknown
from baton.frontends.onnx.operation import Operation
from baton.frontends.onnx.registry import converts
from baton.frontends.onnx.tensors import element_type
from baton.graph import Call, Node, constant
from baton.graph.containers import OptionalType, SequenceType, optional_type
from baton.ops import containers
from baton.ops.creation import extent_as_value
from baton.scalar import Extent
from baton.tensor import axis_of, require

_MOST_LISTED = 256


def elements_of(sequence: Node) -> list[Node] | None:
    return list(sequence.operands) if sequence.head is containers.sequence_of else None


def _as_slices(sequence: Node) -> Call | None:
    """The call that made a sequence, if that cut a tensor at every position. Indexing it does as well."""
    if isinstance(sequence, Call) and sequence.op is containers.sequence_split and len(sequence.args) == 1:
        return sequence
    return None


def length_of(sequence: Node) -> Node:
    if split := _as_slices(sequence):
        return extent_as_value(split.args[0].shape[split.attrs["axis"]], int64)
    elements = elements_of(sequence)
    return containers.sequence_length(sequence) if elements is None else constant(len(elements), int64)


def _like(sequence: Node, elements: list[Node]) -> Node:
    assert isinstance(sequence.type, SequenceType)
    return sequence_of(elements, sequence.type.dtype)


def _known_position(node: Operation, position: Node, length: int, may_be_end: bool = False) -> int | None:
    """None also if it is out of range: that is an error only if the node runs."""
    contents = node.known.contents(position)
    at = None if isinstance(contents, Unknown) else contents.item()
    if not isinstance(at, int) or not -length <= at < length + may_be_end:
        return None
    return at + length if at < 0 else at


@converts("SequenceEmpty")
def sequence_empty(node: Operation) -> Node:
    code = node.attrs["dtype"]
    return sequence_of([], float32 if code is None else element_type(code, "the sequence"))


@converts("SequenceConstruct")
def sequence_construct(node: Operation) -> Node:
    return sequence_of(node.operands, node[0].dtype)


@converts("SequenceLength")
def sequence_length(node: Operation) -> Node:
    return length_of(node[0])


@converts("SequenceAt")
def sequence_at(node: Operation) -> Node:
    elements, position = elements_of(node[0]), node.scalar(1)
    if elements is not None and (at := _known_position(node, position, len(elements))) is not None:
        return elements[at]
    if split := _as_slices(node[0]):
        indices = ops.reshape(position, shape=[1] * split.attrs["keepdims"])
        return ops.take(split.args[0], indices, axis=split.attrs["axis"])
    return containers.sequence_at(node[0], position)


@converts("SequenceInsert")
def sequence_insert(node: Operation) -> Node:
    elements, position = elements_of(node[0]), [node.scalar(2)] if node.optional(2) else []
    if elements is not None:
        at = _known_position(node, position[0], len(elements), may_be_end=True) if position else len(elements)
        if at is not None:
            return _like(node[0], [*elements[:at], node[1], *elements[at:]])
    return containers.sequence_insert(node[0], node[1], *position)


@converts("SequenceErase")
def sequence_erase(node: Operation) -> Node:
    elements, position = elements_of(node[0]), node.scalar(1) if node.optional(1) else constant(-1, int64)
    if elements is not None and (at := _known_position(node, position, len(elements))) is not None:
        return _like(node[0], [*elements[:at], *elements[at + 1 :]])
    return containers.sequence_erase(node[0], position)


@converts("ConcatFromSequence")
def concat_from_sequence(node: Operation) -> Node:
    axis, new_axis, t = node.attrs["axis"], bool(node.choice("new_axis", 0, 1)), node[0].type
    assert isinstance(t, SequenceType)
    if t.is_empty:
        raise ShapeError("an empty sequence has no tensors to join")
    if elements := elements_of(node[0]):
        return ops.concatenate(
            *(ops.unsqueeze(x, axes=(axis,)) if new_axis else x for x in elements), axis=axis
        )
    axis = axis_of(axis, t.element.rank + new_axis) if t.element else 0
    return containers.sequence_join(node[0], axis=axis, new_axis=new_axis)


@converts("SplitToSequence")
def split_to_sequence(node: Operation) -> Node:
    x, axis = node[0], axis_of(node.attrs["axis"], node[0].rank)
    split, extent = node.optional(1) or constant(1, int64), x.shape[axis]
    # PyTorch unbinds with a `split` of 1, for which ONNX Runtime too honours keepdims.
    is_unit = split.rank <= 1 and _is_all_ones(node, split)
    keepdims = bool(node.attrs["keepdims"] or split.rank or not is_unit)
    if (sizes := _known_sizes(node, split, extent)) is None:
        if is_unit and split.rank:
            count = split.shape[0]
            x = provided(x, scalar.equal(count, extent), f"an axis of {extent} is not {count} parts of 1")
        return containers.sequence_split(x, *[split] * (not is_unit), axis=axis, keepdims=keepdims)
    parts = graph.items(ops.split(x, sizes=sizes, axis=axis))
    return sequence_of([part if keepdims else ops.squeeze(part, axes=(axis,)) for part in parts], x.dtype)


def _is_all_ones(node: Operation, value: Node) -> bool:
    contents = node.known.contents(value.operands[0] if value.head is ops.broadcast_to else value)
    return not isinstance(contents, Unknown) and all(n == 1 for n in contents.flat)


def _known_sizes(node: Operation, split: Node, extent: Extent) -> list[Extent] | None:
    if isinstance(contents := node.known.contents(split), Unknown) or not 0 < contents.size <= _MOST_LISTED:
        return None
    if split.rank:
        return list(contents.ravel().tolist())
    if not (isinstance(size := contents.item(), int) and isinstance(extent, int)):
        return None
    require(size > 0, f"an axis cannot be split into parts of {size}")
    starts = range(0, extent, size)
    return [min(size, extent - start) for start in starts] if 0 < len(starts) <= _MOST_LISTED else None


@converts("Optional")
def optional(node: Operation) -> Node:
    if (value := node.optional(0)) is not None:
        return containers.widen(value, type=optional_type(type_of(value)))
    if node.attrs["type"] is None:
        raise FormatError("Optional needs an input or the attribute 'type'")
    return containers.no_value(type=optional_type(declared_type(node.attrs["type"], "type")))


def _without_wrapping(value: Node) -> Node:
    return value.operands[0] if value.head is containers.widen else value


@converts("OptionalHasElement")
def optional_has_element(node: Operation) -> Node:
    if (value := node.optional(0)) is None or value.head is containers.no_value:
        return constant(False)
    is_optional = isinstance(_without_wrapping(value).type, OptionalType)
    return containers.has_value(value) if is_optional else constant(True)


@converts("OptionalGetElement")
def optional_get_element(node: Operation) -> Node:
    value = _without_wrapping(node[0])
    return containers.value_of(value) if isinstance(value.type, OptionalType) else value
