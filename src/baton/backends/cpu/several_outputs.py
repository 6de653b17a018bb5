"""Give a group several outputs, so that a value with more than one reader needs no kernel of its own.

Fusion ends a group at each such value. A training step has many, since it saves what the backward pass needs.
Here the group that makes the value joins its first reader, and stores the value on the way. Groups are only
ever joined whole, so nothing is computed twice and no epilogue is lost.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from baton import ops, scalar
from baton.backends.axes import is_contiguous, is_one_sweep, reads_own_point, row_axes
from baton.backends.cpu.operators import blocked_conv, packed_matmul
from baton.backends.cpu.target import CpuTarget
from baton.backends.cpu.winograd import winograd_conv
from baton.backends.fused import group_of, operands_of, result_in, steps_of, storage_of
from baton.backends.groups import Group, anchors_among, members_of, reductions_in, structure_of
from baton.backends.typical import estimate
from baton.base.dtype import float32
from baton.base.node import post_order
from baton.base.span import located
from baton.graph import (
    Apply,
    Call,
    Function,
    Fusion,
    Node,
    TensorType,
    Tuple,
    Var,
    items,
    substitute,
)
from baton.graph.expr import PRIMITIVE
from baton.passes.fuse import LARGEST_GROUP
from baton.tensor import Compute

_WITH_EPILOGUES = (packed_matmul, blocked_conv, winograd_conv)
_ORDER_KEEPING = (ops.reshape, ops.broadcast_to)
"""Other rearrangements are best left to loops of their own, which can turn them in tiles."""

_ROWS_IN_CACHE = 8
"""About how many operands and stages a row kernel has, each with a row."""


@dataclass(frozen=True, eq=False)
class _Joined:
    """Some steps as one group, with the operands that it takes and the steps whose values it gives."""

    group: Function
    args: tuple[Node, ...]
    outputs: Sequence[Apply]


def join_shared_values(function: Function, target: CpuTarget) -> Function:
    """Join each group whose result has several readers to the first of them, where one kernel suits both."""
    steps = steps_of(function)
    position: dict[Node, int] = {step: i for i, step in enumerate(steps)} | {function.body: len(steps)}
    readers = defaultdict[Node, list[Node]](list)
    for reader in position:
        for source in _sources_of(reader):
            readers[source].append(reader)
    # Steps that have been joined share one list, in the order in which they would have run.
    together: dict[Node, list[Apply]] = {step: [step] for step in steps if _may_join(step)}
    verdicts: dict[Hashable, bool] = {}

    def outputs_among(members: Sequence[Apply]) -> dict[Apply, Node]:
        """Return the members that something else reads, each with the first such reader."""
        firsts = {x: next((n for n in readers[x] if n not in members), None) for x in members}
        return {x: reader for x, reader in firsts.items() if reader}

    def can_be_joined(members: Sequence[Apply]) -> bool:
        # The group runs in the place of its last step, so any other reader must come after that.
        if any(position[n] < position[members[-1]] for n in outputs_among(members).values()):
            return False
        # A contraction must come first, since its template reads its operands from memory.
        size = sum(len(members_of(group_of(x))) for x in members)
        if size > LARGEST_GROUP or any(map(_anchors_of, members[1:])):
            return False
        # With every step as an output, none can pass by being computed again under a broadcast.
        if (key := structure_of(group := _join(members, members).group)) not in verdicts:
            verdicts[key] = _is_one_kernel(Group(group), target)
        return verdicts[key]

    for step in together:
        for source in sorted(_sources_of(step) & together.keys(), key=position.__getitem__, reverse=True):
            if len(readers[source]) > 1 and together[source] is not together[step]:
                members = sorted([*together[source], *together[step]], key=position.__getitem__)
                if can_be_joined(members):
                    together.update(dict.fromkeys(members, members))
    groups = [_join(x, [*outputs_among(x)]) for step, x in together.items() if len(x) > 1 and step is x[-1]]
    return _with_groups(function, groups) if groups else function


def _sources_of(n: Node) -> set[Node]:
    return {result_in(x)[0] for x in operands_of(n)}


def _anchors_of(step: Apply) -> list[Call]:
    return anchors_among(members_of(group_of(step)))


def _may_join(step: Apply) -> bool:
    if anchors := _anchors_of(step):
        return len(anchors) == 1 and anchors[0].op in _WITH_EPILOGUES
    return isinstance(step.type, TensorType) and all(
        call.op.fusion in (Fusion.ELEMENTWISE, Fusion.REDUCTION) or call.op in _ORDER_KEEPING
        for call in members_of(group_of(step))
    )


def _join(steps: Sequence[Apply], outputs: Sequence[Apply]) -> _Joined:
    inner: dict[Node, Node] = {}
    params: dict[Node, Var] = {}

    def operand(x: Node) -> Node:
        if (made := inner.get(storage_of(x))) is None:
            return params.setdefault(x, Var(f"p{len(params)}", type=x.type, span=x.span))
        with located(x.span):
            return made if made.shape == x.shape else ops.reshape(made, shape=x.shape)

    for step in steps:
        group = group_of(step)
        inner[step] = substitute(group.body, dict(zip(group.params, map(operand, step.args), strict=True)))
    body = Tuple(tuple([inner[x] for x in outputs])) if len(outputs) > 1 else inner[outputs[0]]
    function = Function(tuple(params.values()), body, attrs=PRIMITIVE, span=steps[-1].span)
    return _Joined(function, tuple(params), outputs)


def _is_one_kernel(group: Group, target: CpuTarget) -> bool:
    """Whether the group is a contraction with an epilogue, one sweep over its elements, or a row kernel."""
    if group.anchors:
        product = group.tensors[group.anchors[0]]
        return not any(call.op.fusion is Fusion.REDUCTION for call in group.members) and all(
            x.shape == product.shape and reads_own_point(group.element(x, [product]), x.shape, product)
            for x in group.results
        )
    stored = group.stored()
    computes = {x: definition for x, definition in stored.items() if isinstance(definition, Compute)}
    if len(computes) < len(stored):
        return False
    if is_one_sweep(computes):
        return True
    shared = row_axes(computes, group.outputs)
    folds = [e for definition in computes.values() for e in reductions_in(definition.body) if e.axes]
    if not all(is_contiguous(e.values, e.axes[-1]) for e in folds):
        return False
    rows = estimate(scalar.volume(group.outputs[0].shape[:shared]))
    extents = [*(x.shape[shared:] for x in computes), *(e.extents for e in folds)]
    length = max(estimate(scalar.as_extent(scalar.volume(x))) for x in extents)
    # Threads share out whole rows. A row must fill a vector, and stay in the cache from stage to stage.
    longest = target.l2_bytes // _ROWS_IN_CACHE // float32.size
    return rows >= 4 * target.cores and target.lanes(float32) <= length <= longest


def _with_groups(function: Function, groups: Sequence[_Joined]) -> Function:
    """Have each joined group give the values that its steps gave."""
    owners: dict[Node, _Joined] = {step: x for x in groups for step in x.outputs}
    done: dict[Node, Node] = {}
    for n in post_order([function.body], lambda n: owners[n].args if n in owners else operands_of(n)):
        if n not in owners:
            done[n] = n.with_operands(tuple([done.get(x, x) for x in n.operands]))
        elif n not in done:
            group, args = owners[n].group, tuple([done[x] for x in owners[n].args])
            step = Apply(group, args, type=group.body.type, span=group.span)
            done.update(zip(owners[n].outputs, items(step), strict=True))
    return function.with_body(done[function.body])
