"""Join each depthwise convolution's group to that of the convolution before it. It follows fusion."""

from __future__ import annotations

from baton import scalar
from baton.backends.cpu.operators import blocked_conv, depthwise_conv
from baton.backends.cpu.target import CpuTarget
from baton.backends.cpu.templates.depthwise import suits
from baton.graph import Apply, Call, Function, Fusion, Node, Operator, substitute, walk
from baton.graph.expr import rebuild, users

_DEEPEST_REPEATED = 256
"""The most products per element. Bands overlap, and more would cost more to repeat than to store."""


def join_depthwise(function: Function, target: CpuTarget) -> Function:
    """Fuse each depthwise convolution with the convolution that feeds only it, where that pays."""
    readers = users(walk(function.body))

    def change(old: Node, new: Node) -> Node:
        if not (
            isinstance(new, Apply) and (narrow := _anchor(new, depthwise_conv)) and suits(narrow, target)
        ):
            return new
        group, wide = new.function, narrow.args[0]
        assert isinstance(group, Function)
        position = group.params.index(wide)
        source, uses = new.args[position], users(walk(group.body))[wide]
        conv = _anchor(source, blocked_conv)
        if conv is None or len(readers[old.operands[1 + position]]) + len(uses) > 2:
            return new
        assert isinstance(source, Apply) and isinstance(source.function, Function)
        groups, _, *steps, _ = conv.args[1].shape
        if groups != 1 or scalar.volume(steps) > _DEEPEST_REPEATED or conv.dtype.size != narrow.dtype.size:
            return new
        others = [i for i in range(len(new.args)) if i != position]
        params = (*source.function.params, *(group.params[i] for i in others))
        joined = Function(
            params, substitute(group.body, {wide: source.function.body}), attrs=group.attrs, span=group.span
        )
        return Apply(joined, (*source.args, *(new.args[i] for i in others)), type=new.type, span=new.span)

    return function.with_body(rebuild(function.body, change))


def _anchor(step: Node, op: Operator) -> Call | None:
    """Return the group's one contraction, if it is a call of `op`."""
    calls = [n for n in walk(step.function) if isinstance(n, Call)] if isinstance(step, Apply) else []
    anchors = [call for call in calls if call.op.fusion is Fusion.CONTRACTION]
    return anchors[0] if [call.op for call in anchors] == [op] else None
