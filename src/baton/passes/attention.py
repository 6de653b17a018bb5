"""Find attention by its shape: a matrix product, work on each row of it, and a product that reads those rows.

So it does not matter how the softmax, the masks or the scales were spelled.
"""

from __future__ import annotations

from baton import ops, scalar
from baton.base.dtype import bfloat16, float16
from baton.graph import Call, Constant, Function, Fusion, Node, walk
from baton.graph.expr import users
from baton.tensor import axes_of

_MOST_ROW_STEPS = 40
_MOST_VIEWS = 8
_VIEWS = (ops.reshape, ops.transpose, ops.slice_, ops.broadcast_to)
_NARROW = (float16, bfloat16)


def attention_groups(function: Function) -> list[list[Call]]:
    """The calls of each, operands first. They include the rearrangements of its operands and its result."""
    readers = users(walk(function.body))
    position = {n: i for i, n in enumerate(readers)}
    groups: list[list[Call]] = []
    taken: set[Call] = set()
    for scores in readers:
        if _is_product(scores) and isinstance(scores, Call) and (found := _rows_and_mix(scores, readers)):
            members, mix = found
            members |= _rearrangements_after(mix, readers)
            members |= _views_before([*scores.args, mix.args[1]], members, readers)
            if taken.isdisjoint(members):
                taken |= members
                groups.append(sorted(members, key=position.__getitem__))
    return groups


def _is_product(n: Node) -> bool:
    if n.head is not ops.matmul or not n.dtype.is_float:
        return False
    a, b = n.operands
    return not isinstance(b, Constant) and a.shape[-1] == b.shape[-2] and 0 not in (*a.shape, *b.shape)


def _rows_and_mix(scores: Call, readers: dict[Node, list[Node]]) -> tuple[set[Call], Call] | None:
    rows, mixes, pending = {scores}, set[Call](), [scores]
    while pending and len(rows) < _MOST_ROW_STEPS:
        for reader in readers[x := pending.pop()]:
            if not isinstance(reader, Call):
                return None
            if _is_product(reader) and reader.args[1] is not x and reader.shape[:-1] == x.shape[:-1]:
                mixes.add(reader)
            elif not _keeps_rows(reader, x):
                return None
            elif reader not in rows:
                rows.add(reader)
                pending.append(reader)
    if pending or len(mixes) != 1 or not any(call.op.fusion is Fusion.REDUCTION for call in rows):
        return None
    (mix,) = mixes
    return ({*rows, mix}, mix) if mix.args[0].shape[-1] == scores.shape[-1] else None


def _keeps_rows(call: Call, x: Node) -> bool:
    """Whether each row of the result needs only the same row of `x`."""
    if call.op is ops.reshape:
        return call.shape[-2:] == x.shape[-2:] and scalar.volume(call.shape) == scalar.volume(x.shape)
    if call.op.fusion is Fusion.REDUCTION:
        axes = call.attrs.get("axes") or ()
        return bool(call.attrs.get("keepdims")) and axes_of(axes, x.rank) == (x.rank - 1,)
    return call.op.fusion is Fusion.ELEMENTWISE and call.shape[:-1] == x.shape[:-1]


def _rearrangements_after(mix: Call, readers: dict[Node, list[Node]]) -> set[Call]:
    """Up to the last transpose or rounding. A reshape after that is free."""
    chain = [mix]
    while len(chain) < _MOST_VIEWS and len(after := readers[chain[-1]]) == 1:
        step = after[0]
        if not (isinstance(step, Call) and (step.op in (ops.reshape, ops.transpose) or _rounds(step))):
            break
        chain.append(step)
    while chain[-1].op is ops.reshape:
        chain.pop()
    return set(chain)


def _rounds(call: Call) -> bool:
    return call.op is ops.cast and call.dtype in _NARROW


def _views_before(operands: list[Node], members: set[Call], readers: dict[Node, list[Node]]) -> set[Call]:
    """The kernel copies each operand once, and can rearrange and scale it as it does."""
    found = set(members)
    for _ in range(_MOST_VIEWS):
        views = [x for x in operands if isinstance(x, Call) and _is_view(x) and found.issuperset(readers[x])]
        found.update(views)
        operands = [operand for view in views for operand in view.args]
    return found


def _is_view(call: Call) -> bool:
    tensors = [x for x in call.args if not (isinstance(x, Constant) and x.value.size == 1)]
    widens = call.op is ops.cast and call.args[0].dtype in _NARROW
    return (
        widens
        or call.op in _VIEWS
        or (call.op.fusion is Fusion.ELEMENTWISE and len(tensors) == 1 and tensors[0].head in _VIEWS)
    )
