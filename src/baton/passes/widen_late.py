"""Store 16-bit floats as they are, where a group would widen them only for its readers' sake.

PyTorch's operators widen their operands, and fusion takes such a cast for the end of the kernel before. That
doubles the bytes between the two. This runs on fused groups, and moves the cast to the start of each reader.
"""

from __future__ import annotations

from baton import ops
from baton.base.dtype import bfloat16, float16, float32
from baton.graph import Apply, Call, Function, Fusion, Node, Var, substitute, walk
from baton.graph.expr import is_primitive, rebuild, users


def widen_late(function: Function) -> Function:
    readers = users(walk(function.body))
    casts = {
        n: cast
        for n, after in readers.items()
        if (cast := _final_widening(n)) and after and all(_can_widen(reader, n) for reader in after)
    }

    def change(old: Node, new: Node) -> Node:
        if not (
            isinstance(old, Apply) and isinstance(new, Apply) and isinstance(group := new.function, Function)
        ):
            return new
        if old not in casts and casts.keys().isdisjoint(old.args):
            return new
        params, widened = list(group.params), dict[Node, Node]()
        for position, (given, param) in enumerate(zip(old.args, group.params, strict=True)):
            if cast := casts.get(given):
                params[position] = Var(param.name, type=cast.args[0].type, span=param.span)
                widened[param] = cast.with_operands((params[position],))
        body = substitute(group.body.operands[0] if old in casts else group.body, widened)
        if isinstance(body, Var):  # The cast was all that it did.
            return new.args[params.index(body)]
        narrowed = Function(tuple(params), body, attrs=group.attrs, span=group.span)
        return Apply(narrowed, new.args, type=body.type, span=new.span)

    return function.with_body(rebuild(function.body, change)) if casts else function


def _group_of(n: Node) -> Function | None:
    is_group = isinstance(n, Apply) and is_primitive(n.function)
    return n.operands[0] if is_group and isinstance(n.operands[0], Function) else None


def _final_widening(n: Node) -> Call | None:
    """Return the cast that ends a group, if it takes a 16-bit float to float32."""
    last = (group := _group_of(n)) and group.body
    if not (isinstance(last, Call) and last.op is ops.cast and last.dtype is float32):
        return None
    return (
        last if isinstance(last.args[0], Call | Var) and last.args[0].dtype in (float16, bfloat16) else None
    )


def _can_widen(reader: Node, x: Node) -> bool:
    """Return whether a group can cast `x` as it reads it. Templates and procedures want it in a buffer."""
    if not (group := _group_of(reader)):
        return False
    params = {param for param, given in zip(group.params, reader.operands[1:], strict=True) if given is x}
    calls = [n for n in walk(group.body) if isinstance(n, Call) and not params.isdisjoint(n.args)]
    return all(call.op.fusion not in (Fusion.CONTRACTION, Fusion.OPAQUE) for call in calls)
