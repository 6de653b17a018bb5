"""Count the work that each step does: its arithmetic, and the bytes that it moves. A profile shows them."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace

from baton import ops, scalar
from baton.backends.artifacts import Artifact
from baton.graph import Call, Function, Fusion, Node, TensorType, Var, walk
from baton.graph.expr import users
from baton.graph.types import tensors_in
from baton.runtime.formulas import FUNCTIONS
from baton.runtime.program import Step
from baton.scalar import Const, Expr, Extent, Prim, Sum

_READ_ALL = (ops.reshape, ops.transpose, ops.broadcast_to, ops.concatenate, ops.to_blocks, ops.from_blocks)
"""The rearrangements that skip no element of their operands."""


def with_work(steps: Sequence[Step], kernels: Sequence[Artifact], inputs: Sequence[Var]) -> tuple[Step, ...]:
    """Give a segment's steps their kernels' counts, as numbers or as formulas in the inputs' extents."""
    positions = _positions_in(inputs)
    formula = functools.cache(lambda count: _formula(count, positions))

    def counted(step: Step, kernel: Artifact) -> Step:
        operations, moved = kernel.operations, kernel.bytes_moved
        return replace(
            step,
            operations=operations if isinstance(operations, int) else 0,
            operations_formula=formula(operations),
            bytes=moved if isinstance(moved, int) else 0,
            bytes_formula=formula(moved),
        )

    return tuple(map(counted, steps, kernels))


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
    if not isinstance(reader, Call):  # The value is one of the group's outputs.
        return False
    if reader.op is ops.packed_take:
        return value is not reader.args[0]
    if reader.op.fusion is Fusion.MOVEMENT and reader.op not in _READ_ALL:
        return value not in reader.args[1:]  # The others are indices.
    return reader in parts and reader.op.fusion in (Fusion.MOVEMENT, Fusion.ELEMENTWISE)


def _bytes(value: Node) -> Extent:
    return sum(t.bytes for t in tensors_in(value.type)) if value.type else 0


def formula_of(count: Extent, inputs: Sequence[Var]) -> str:
    """Write a symbolic count as a formula of the extents of those of `inputs` that are tensors."""
    return _formula(count, _positions_in(inputs))


def _positions_in(inputs: Sequence[Var]) -> dict[scalar.Var, str]:
    extents = [extent for param in inputs if isinstance(param.type, TensorType) for extent in param.shape]
    return {n: f"${i}" for i, n in enumerate(extents) if isinstance(n, scalar.Var)}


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
