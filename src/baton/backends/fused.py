"""A segment after fusion: its steps, their groups, and whose memory each value lies in."""

from __future__ import annotations

from collections.abc import Sequence

from baton import ops
from baton.base.node import post_order
from baton.graph import Apply, Function, GetItem, Node


def steps_of(fused: Function) -> list[Apply]:
    """Return the calls of a segment's groups, in the order in which they run."""
    return [n for n in post_order([fused.body], operands_of) if isinstance(n, Apply)]


def operands_of(n: Node) -> Sequence[Node]:
    """Return the values that a node reads, which for a step do not include its group."""
    return n.args if isinstance(n, Apply) else n.operands


def group_of(step: Apply) -> Function:
    assert isinstance(step.function, Function)
    return step.function


def storage_of(value: Node) -> Node:
    """Return the node that owns a value's memory. A reshape is only a view of its operand."""
    while value.head is ops.reshape:
        value = value.operands[0]
    return value


def result_in(value: Node) -> tuple[Node, int]:
    """Return the step, parameter or constant whose memory a value lies in, and which of its results it is."""
    n = storage_of(value)
    return (n.tuple, n.index) if isinstance(n, GetItem) else (n, 0)
