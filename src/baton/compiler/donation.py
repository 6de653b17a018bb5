"""Let an update take over its operand's memory, where nothing needs the old value afterwards.

The graph stays pure. The first results of a group that is marked here are other names for the memory of its
first operands, and an update's kernel writes only the changes. An input's is taken only if it was donated.
"""

from __future__ import annotations

import enum
from collections.abc import Iterable, Mapping, Sequence

from baton import ops, scalar
from baton.backends.axes import loads_of, reads_own_point
from baton.backends.fused import group_of, result_in, steps_of, storage_of
from baton.backends.groups import IN_PLACE, Group
from baton.base.node import post_order
from baton.graph import Apply, Call, Function, GetItem, Node, Tuple, Var, items
from baton.graph.expr import rebuild
from baton.tensor import Compute, Procedure
from baton.tensor.compute import sources, stages


class Donation(enum.Enum):
    WHOLE = "The caller has no more use for the input, once the call has succeeded."
    SPARE_ROOM = "An `update_slice` of the input writes only elements that nobody has any use for."


def update_in_place(fused: Function, donated: Mapping[str, Donation]) -> Function:
    """Mark the groups that can change their first operand where it lies."""
    steps = steps_of(fused)
    updates = {step: call for step in steps if (call := _update_of(step))}
    if not updates:
        return fused
    last_reads = _last_reads(steps)
    last_reads |= dict.fromkeys(map(storage_of, fused.body.operands), len(steps))
    given: dict[Node, Donation] = {x: donated[x.name] for x in fused.params if x.name in donated}
    states = _states_among(steps, [x for x in given if given[x] is Donation.WHOLE])
    # A call that fails must leave the state as it was. The indices of its own updates are checked first.
    may_fail = [
        i for i, step in enumerate(steps) if states and step not in states and _may_fail(group_of(step))
    ]
    marked: set[Node] = set()
    for position, step in enumerate(steps):
        if step not in updates:
            continue
        operand, *others = map(storage_of, step.args)
        is_free = last_reads[operand] == position and operand not in others
        if isinstance(operand, Apply | GetItem) and operand not in states:
            is_allowed = is_free
        elif step in states:
            is_allowed = is_free and position > max(may_fail, default=-1)
        else:
            is_allowed = given.get(operand) is Donation.SPARE_ROOM and updates[step].op is ops.update_slice
        if is_allowed:
            marked.add(step)
    return _marked(fused, {step: {0: 0} for step in marked})


def overwrite_inputs(fused: Function, overwrites: Mapping[int, str]) -> Function:
    """Write some results over the inputs that they replace, where the group is its input's last reader.

    `overwrites` has an input's name for the position of each such result. An optimiser's step is the usual
    case: a copy into place afterwards would double its traffic.
    """
    steps = steps_of(fused)
    positions: dict[Node, int] = {step: position for position, step in enumerate(steps)}
    last_reads = _last_reads(steps)
    # A call that fails must not have changed an input, unless that very change is what failed.
    first_safe = next((i for i in reversed(range(len(steps))) if _may_fail(group_of(steps[i]))), -1)
    if first_safe >= 0 and isinstance(group_of(steps[first_safe]).body, Tuple):
        first_safe += 1  # What fails may be another of its results.
    marked: dict[Node, dict[int, int]] = {}
    for position, name in overwrites.items():
        step, result = result_in(fused.body.operands[position])
        if not isinstance(step, Apply) or group_of(step).attrs.get(IN_PLACE):
            continue
        operands = list(map(storage_of, step.args))
        uses = [i for i, x in enumerate(operands) if isinstance(x, Var) and x.name == name]
        is_last = len(uses) == 1 and last_reads[operands[uses[0]]] == positions[step] >= first_safe
        if is_last and _can_overwrite(step, uses[0], result):
            marked.setdefault(step, {})[result] = uses[0]
    return _marked(fused, marked)


def _last_reads(steps: Sequence[Apply]) -> dict[Node, int]:
    """Return the position of the last step that reads each value's memory."""
    return {storage_of(x): position for position, step in enumerate(steps) for x in step.args}


def _can_overwrite(step: Apply, operand: int, result: int) -> bool:
    """Whether a group updates that operand, or reads each of its elements only for the result's same one."""
    function = group_of(step)
    if function.params[operand].type is not items(function.body)[result].type:
        return False
    if _update_of(step):
        return operand == 0
    group = Group(function)
    # Only the stages that the result depends on are sure to have read an element before it is overwritten.
    source, earlier = group.inputs[operand], set(post_order([group.outputs[result]], sources))
    return not group.anchors and all(
        isinstance(definition, Compute)
        and (x in earlier or not loads_of(source, definition))
        and reads_own_point(definition, x.shape, source)
        for x, definition in group.stored().items()
    )


def _marked(fused: Function, overwrites: Mapping[Node, Mapping[int, int]]) -> Function:
    """Have some steps write results over operands, given by their positions. Those then come first."""

    def first(positions: Iterable[int], count: int) -> list[int]:
        return list(dict.fromkeys([*positions, *range(count)]))

    def change(old: Node, new: Node) -> Node:
        if isinstance(old, GetItem) and old.tuple in overwrites:
            order = first(overwrites[old.tuple], old.index + 1)
            return GetItem(new.operands[0], order.index(old.index), span=old.span)
        if old not in overwrites:
            return new
        assert isinstance(new, Apply)
        group, pairs = group_of(new), overwrites[old]
        if isinstance(body := group.body, Tuple):
            body = Tuple(tuple([body.fields[i] for i in first(pairs, len(body.fields))]))
        order = first(pairs.values(), len(new.args))
        params, attrs = tuple([group.params[i] for i in order]), group.attrs | {IN_PLACE: len(pairs)}
        group = Function(params, body, attrs=attrs, span=group.span)
        return Apply(group, tuple([new.args[i] for i in order]), type=body.type, span=new.span)

    return fused.with_body(rebuild(fused.body, change))


def _update_of(step: Apply) -> Call | None:
    """Return the one call in a step's group, if it has a kernel that changes the group's first operand."""
    group = group_of(step)
    call = group.body
    if not (isinstance(call, Call) and call.op.updates_in_place and call.args[:1] == group.params[:1]):
        return None
    definition = Group(group).outputs[0].definition
    can = isinstance(definition, Procedure) and definition.in_place and call.args[0] not in call.args[1:]
    return call if can else None


def _states_among(steps: Sequence[Apply], inputs: Iterable[Node]) -> set[Node]:
    """Return these inputs, and the steps that update them one after another."""
    states = set(inputs)
    for step in steps:
        call = group_of(step).body
        if (
            isinstance(call, Call)
            and call.op.updates_in_place
            and step.args
            and storage_of(step.args[0]) in states
        ):
            states.add(step)
    return states


def _may_fail(group: Function) -> bool:
    definitions = [x.definition for x in stages(Group(group).outputs) if x.definition]
    return not all(
        isinstance(x, Compute) and not any(isinstance(e, scalar.Checked) for e in scalar.walk(x.body))
        for x in definitions
    )
