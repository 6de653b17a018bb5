"""Count the work that each step does: its arithmetic, and the bytes that it moves. A profile shows them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from baton import ops, scalar
from baton.backends.groups import Group, members_of
from baton.graph import Apply, Attrs, Call, Function, Fusion, Node, Operator, TensorType, Var, walk
from baton.graph.expr import users
from baton.graph.types import tensors_in
from baton.runtime.formulas import FUNCTIONS
from baton.runtime.program import Step
from baton.scalar import Const, Expr, Extent, Prim, Sum

_READ_ALL = (ops.reshape, ops.transpose, ops.broadcast_to, ops.concatenate, ops.to_blocks, ops.from_blocks)
"""The rearrangements that skip no element of their operands."""


def with_work(steps: Sequence[Step], calls: Sequence[Apply], inputs: Sequence[Var]) -> tuple[Step, ...]:
    """Return a segment's steps with their counts. Each step runs the fused group of one of `calls`.

    A step that has its `operations` already keeps them, which spares tracing its operators' definitions.
    """
    extents = [extent for param in inputs for extent in param.shape]
    positions = {n: f"${i}" for i, n in enumerate(extents) if isinstance(n, scalar.Var)}
    formula, traced = functools.cache(lambda count: _formula(count, positions)), functools.cache(_traced)

    def counted(step: Step, call: Apply) -> Step:
        group = call.function
        assert isinstance(group, Function)
        operations: Extent = step.operations
        if operations == 0:
            operations = sum(_operations(x, traced) for x in members_of(group))
        moved = bytes_moved(group)
        return replace(
            step,
            operations=operations if isinstance(operations, int) else 0,
            operations_formula=formula(operations),
            bytes=moved if isinstance(moved, int) else 0,
            bytes_formula=formula(moved),
        )

    return tuple(map(counted, steps, calls))


def _operations(call: Call, traced: Callable[..., Extent]) -> Extent:
    """Count one call's arithmetic. This runs even when every kernel is cached, so it traces little."""
    if call.op in (*_READ_ALL, ops.pad) or (call.op.fusion is Fusion.MOVEMENT and len(call.args) == 1):
        return 0
    # A user's operator may insist on its operands' shapes, but the core's are the same on scalars.
    if call.op.fusion is Fusion.ELEMENTWISE and call.op.name.startswith("core."):
        each = traced(call.op, call.attrs, *[TensorType((), x.dtype) for x in call.args])
        return scalar.volume([*call.shape, each])
    return traced(call.op, call.attrs, *[x.tensor_type for x in call.args])


def _traced(op: Operator, attrs: Attrs, *types: TensorType) -> Extent:
    params = tuple([Var("operand", type=t) for t in types])
    return Group(Function(params, op.call(params, attrs, None))).arithmetic


def bytes_moved(group: Function) -> Extent:
    """Count each operand and result once, and of a table or a sliced operand only the part that is read."""
    readers = users(walk(group.body))
    # For each value of which only a part may be read: at most how many elements are.
    parts: dict[Node, Extent] = {}
    for value in reversed(readers):
        if readers[value] and all(_reads_part(reader, value, parts) for reader in readers[value]):
            parts[value] = sum(parts[x] if x in parts else scalar.volume(x.shape) for x in readers[value])
    return _bytes(group.body) + sum(
        scalar.as_extent(scalar.minimum(_bytes(x), parts[x] * x.dtype.size)) if x in parts else _bytes(x)
        for x in group.params
    )


def _reads_part(reader: Node, value: Node, parts: Mapping[Node, Extent]) -> bool:
    """Say whether `reader` may skip elements of `value`, and needs one for each element of its own."""
    assert isinstance(reader, Call)
    if reader.op.fusion is Fusion.MOVEMENT and reader.op not in _READ_ALL:
        return value not in reader.args[1:]  # The others are indices.
    return reader in parts and reader.op.fusion in (Fusion.MOVEMENT, Fusion.ELEMENTWISE)


def _bytes(value: Node) -> Extent:
    return sum(t.bytes for t in tensors_in(value.type)) if value.type else 0


def _formula(count: Extent, positions: Mapping[scalar.Var, str]) -> str:
    """Write a symbolic count for `runtime.formulas`. It is empty if integer arithmetic cannot give it."""
    if isinstance(count, int):
        return ""
    terms: list[str] = []
    operands: dict[Expr, str] = {}

    def term(*words: object) -> str:
        terms.append(" ".join(map(str, words)))
        return f"%{len(terms) - 1}"

    for e in scalar.walk(count):
        if isinstance(e, scalar.Var) and e in positions:
            operands[e] = positions[e]
        elif isinstance(e, Const) and not e.dtype.is_float:
            operands[e] = str(int(e.value))
        elif isinstance(e, Sum):
            operands[e] = term("add", e.offset, *[term("mul", c, operands[x]) for x, c in e.terms])
        elif isinstance(e, Prim) and e.op.value in FUNCTIONS:
            operands[e] = term(e.op.value, *[operands[x] for x in e.args])
        else:
            return ""
    return ";".join(terms) or f"add {operands[count]}"
