"""A segment after fusion: its steps, their groups, and whose memory each value lies in."""

from __future__ import annotations

from baton import ops
from baton.base.node import post_order
from baton.graph import Apply, Function, GetItem, Node


def steps_of(fused: Function) -> list[Apply]:
    """Return the calls of a segment's groups, in the order in which they run."""
    order = post_order([fused.body], lambda n: n.args if isinstance(n, Apply) else n.operands)
    return [n for n in order if isinstance(n, Apply)]


def group_of(step: Apply) -> Function:
    assert isinstance(step.function, Function)
    return step.function


def storage_of(value: Node) -> Node:
    """Return the node that owns a value's memory. A reshape is only a view of its operand."""
    while value.head is ops.reshape:
        value = value.operands[0]
    return value


def source_of(value: Node) -> tuple[Node, int]:
    """Return the step, parameter or constant whose memory a value lies in, and which of its results it is."""
    n = storage_of(value)
    return (n.tuple, n.index) if isinstance(n, GetItem) else (n, 0)
