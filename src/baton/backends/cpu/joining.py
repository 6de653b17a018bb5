"""Join the groups that a template does better together. These passes follow fusion."""

from __future__ import annotations

from collections.abc import Callable

from baton import ops, scalar
from baton.backends.cpu.operators import blocked_conv, depthwise_conv, packed_matmul
from baton.backends.cpu.target import CpuTarget
from baton.backends.cpu.templates.depthwise import suits
from baton.backends.groups import anchors_among, members_of
from baton.backends.typical import estimate
from baton.graph import Apply, Call, Function, Node, Operator, Var, substitute, walk
from baton.graph.expr import is_primitive, rebuild, users

_DEEPEST_REPEATED = 256
"""The most products per element. Bands overlap, and more would cost more to repeat than to store."""

_PACKING = (ops.cast, ops.flip, ops.from_blocks, ops.pad, ops.reshape, ops.slice_, ops.transpose)


def join_depthwise(function: Function, target: CpuTarget) -> Function:
    """Fuse each depthwise convolution with the convolution that feeds only it, where that pays."""

    def operand(step: Apply) -> Node | None:
        narrow = _anchor(step, depthwise_conv)
        return narrow.args[0] if narrow and suits(narrow, target) else None

    def pays(source: Apply, step: Apply) -> bool:
        conv, narrow = _anchor(source, blocked_conv), _anchor(step, depthwise_conv)
        if conv is None or narrow is None:
            return False
        groups, _, *steps, _ = conv.args[1].shape
        is_short = int(scalar.volume(steps)) <= _DEEPEST_REPEATED
        return groups == 1 and is_short and conv.dtype.size == narrow.dtype.size

    return _joined(function, operand, pays, through_reshapes=False)


def join_packing(function: Function, target: CpuTarget) -> Function:
    """Have a contraction pack its own panels, if they are packed as the model runs and fit in the cache."""

    def operand(step: Apply) -> Node | None:
        call = _anchor(step, packed_matmul, blocked_conv)
        if call is None or not call.dtype.is_float:
            return None
        w = call.args[1]
        panel = scalar.volume(w.shape[-2:] if call.op is packed_matmul else w.shape[2:])
        return w if estimate(panel) * w.dtype.size <= 2 * target.l2_bytes else None

    def pays(source: Apply, _: Apply) -> bool:
        return all(call.op in _PACKING for call in _members(source))

    return _joined(function, operand, pays, through_reshapes=True)


def _joined(
    function: Function,
    operand: Callable[[Apply], Node | None],
    pays: Callable[[Apply, Apply], bool],
    through_reshapes: bool,
) -> Function:
    """Move into each group the source of its parameter `operand(step)`, if nothing else reads that."""
    readers = users(walk(function.body))

    def change(old: Node, step: Node) -> Node:
        if not (isinstance(step, Apply) and isinstance(param := operand(step), Var)):
            return step
        group = step.function
        assert isinstance(group, Function)
        position = group.params.index(param)
        before, source = old.operands[1 + position], step.args[position]
        while through_reshapes and before.head is source.head is ops.reshape and len(readers[before]) == 1:
            before, source = before.operands[0], source.operands[0]
        is_alone = len(readers[before]) + len(users(walk(group.body))[param]) == 2
        if not (is_alone and _members(source)):
            return step
        assert isinstance(source, Apply) and isinstance(source.function, Function)
        if not pays(source, step):
            return step
        inner, others = source.function, [i for i in range(len(step.args)) if i != position]
        params = (*inner.params, *(group.params[i] for i in others))
        value = inner.body if inner.body.type is param.type else ops.reshape(inner.body, shape=param.shape)
        joined = Function(params, substitute(group.body, {param: value}), attrs=group.attrs, span=group.span)
        return Apply(joined, (*source.args, *(step.args[i] for i in others)), type=step.type, span=step.span)

    return function.with_body(rebuild(function.body, change))


def _members(step: Node) -> list[Call]:
    group = step.function if isinstance(step, Apply) else None
    return members_of(group) if isinstance(group, Function) and is_primitive(group) else []


def _anchor(step: Node, *wanted: Operator) -> Call | None:
    """Return the group's one contraction, if it is a call of one of the operators `wanted`."""
    anchors = anchors_among(_members(step))
    return anchors[0] if len(anchors) == 1 and anchors[0].op in wanted else None
