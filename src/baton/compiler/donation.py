"""Let an update take over its operand's memory, where nothing needs the old value afterwards.

The graph stays pure. A group that is marked here gets a kernel that only writes the changes, and its result
is another name for its first operand's memory. An input's memory is taken only if it has been donated.
"""

from __future__ import annotations

import enum
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from baton import ops, scalar
from baton.backends.groups import IN_PLACE, Group
from baton.base.node import post_order
from baton.compiler.results import storage_of
from baton.graph import Apply, Call, Function, GetItem, Node
from baton.graph.expr import rebuild
from baton.tensor import Compute, Procedure
from baton.tensor.compute import stages


class Donation(enum.Enum):
    WHOLE = "The caller has no more use for the input, once the call has succeeded."
    SPARE_ROOM = "An `update_slice` of the input writes only elements that nobody has any use for."


def steps_of(fused: Function) -> list[Apply]:
    """Return the calls of a segment's groups, in the order in which they run."""
    order = post_order([fused.body], lambda n: n.args if isinstance(n, Apply) else n.operands)
    return [n for n in order if isinstance(n, Apply)]


def group_of(step: Apply) -> Function:
    assert isinstance(step.function, Function)
    return step.function


def update_in_place(fused: Function, donated: Mapping[str, Donation]) -> Function:
    """Mark the groups that can change their first operand where it lies."""
    steps = steps_of(fused)
    updates = {step: call for step in steps if (call := _update_of(step))}
    if not updates:
        return fused
    last_reads = {storage_of(x): position for position, step in enumerate(steps) for x in step.args}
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

    def change(old: Node, new: Node) -> Node:
        if old not in marked:
            return new
        assert isinstance(new, Apply)
        return replace(new, function=replace(group_of(new), attrs=group_of(new).attrs | {IN_PLACE: 1}))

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
