"""How a call of one of Relay's operators fuses, which is read from its expansion."""

from __future__ import annotations

import functools

from baton import ops
from baton.graph import Attrs, Call, Function, Fusion, Operator, TupleType, Type, Var, walk
from baton.graph.samples import Operand, type_of_operand
from baton.passes.expand import expand_composites

_COSTLIEST_FIRST = (Fusion.OPAQUE, Fusion.CONTRACTION, Fusion.REDUCTION, Fusion.MOVEMENT)


def fusion_of(call: Call) -> Fusion:
    return _fusion(call.op, tuple([x.type for x in call.args]), call.attrs)


def usual_fusion(op: Operator) -> Fusion:
    """Without a call to go by, that of the operator's first sample."""
    for sample in op.samples:
        if sample.rejection is None:
            return _fusion(
                op, tuple(map(_type_of, sample.operands)), op.bind(len(sample.operands), sample.attrs)
            )
    return Fusion.OPAQUE


def _type_of(operand: Operand | tuple[Operand, ...]) -> Type:
    return (
        TupleType(tuple(map(type_of_operand, operand)))
        if isinstance(operand, tuple)
        else type_of_operand(operand)
    )


@functools.lru_cache(maxsize=4096)
def _fusion(op: Operator, types: tuple[Type, ...], attrs: Attrs) -> Fusion:
    if op.typing(types, attrs).is_staged:
        return Fusion.OPAQUE
    params = tuple([Var("operand", type=t) for t in types])
    call = op.call(params, attrs, None)
    parts = [n.op for n in walk(expand_composites(Function(params, call))) if isinstance(n, Call)]
    found = {part.fusion for part in parts if part not in (ops.reshape, ops.broadcast_to)}
    fusion = next((each for each in _COSTLIEST_FIRST if each in found), Fusion.ELEMENTWISE)
    if fusion is Fusion.REDUCTION and op.name.startswith("nn."):
        # Pools, softmax and the norms read an element several times, so they take an epilogue instead.
        return Fusion.CONTRACTION
    # A reshape beside arithmetic only lines up an operand, and new axes of extent 1 are a broadcast.
    only_reshapes = not found and ops.reshape in parts and op.name != "expand_dims"
    return Fusion.MOVEMENT if only_reshapes else fusion
