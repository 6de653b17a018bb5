"""Find attention by its shape: a matrix product, work on each row of it, and a product that reads those rows.

That is `softmax(Q @ K) @ V`, however the softmax, the masks and the scales were spelled. Each match becomes
one fused kernel, which never stores the whole matrix of scores.
"""

from __future__ import annotations

from baton import ops, scalar
from baton.base.dtype import bfloat16, float16
from baton.graph import Call, Constant, Function, Fusion, Node, walk
from baton.graph.expr import users
from baton.tensor import axes_of

_MOST_ROW_CALLS = 40
_MOST_VIEWS = 8
_VIEWS = (ops.reshape, ops.transpose, ops.slice_, ops.broadcast_to)
_HALF_FLOATS = (float16, bfloat16)


def attention_groups(function: Function) -> list[list[Call]]:
    """Return the calls of each attention in `function`, operands first.

    They include the transposes, reshapes and casts of its operands and of its result.
    """
    readers = users(walk(function.body))
    position = {n: i for i, n in enumerate(readers)}
    groups: list[list[Call]] = []
    taken: set[Call] = set()
    for scores in readers:
        if (
            _multiplies_activations(scores)
            and isinstance(scores, Call)
            and (found := _from_scores_to_values(scores, readers))
        ):
            members, weighted_values = found
            members |= _rearrangements_after(weighted_values, readers)
            members |= _views_before([*scores.args, weighted_values.args[1]], members, readers)
            if taken.isdisjoint(members):
                taken |= members
                groups.append(sorted(members, key=position.__getitem__))
    return groups


def _multiplies_activations(n: Node) -> bool:
    """Whether `n` is a non-empty product of floats whose right operand is not a constant weight."""
    if n.head is not ops.matmul or not n.dtype.is_float:
        return False
    a, b = n.operands
    return not isinstance(b, Constant) and a.shape[-1] == b.shape[-2] and 0 not in (*a.shape, *b.shape)


def _from_scores_to_values(scores: Call, readers: dict[Node, list[Node]]) -> tuple[set[Call], Call] | None:
    """Follow `scores` through calls on its rows, one of them a reduction, to a single matrix product.

    Return all those calls and that product, or None if the scores are used in any other way.
    """
    rows, products, pending = {scores}, set[Call](), [scores]
    while pending and len(rows) < _MOST_ROW_CALLS:
        for reader in readers[x := pending.pop()]:
            if not isinstance(reader, Call):
                return None
            if (
                _multiplies_activations(reader)
                and reader.args[1] is not x
                and reader.shape[:-1] == x.shape[:-1]
            ):
                products.add(reader)
            elif not _keeps_rows(reader, x):
                return None
            elif reader not in rows:
                rows.add(reader)
                pending.append(reader)
    if pending or len(products) != 1 or not any(call.op.fusion is Fusion.REDUCTION for call in rows):
        return None
    if any(call.op in (ops.sqrt, ops.rsqrt) for call in rows):
        return None  # It is a norm between two linear layers, whose weights are inputs.
    (weighted_values,) = products
    return (
        ({*rows, weighted_values}, weighted_values)
        if weighted_values.args[0].shape[-1] == scores.shape[-1]
        else None
    )


def _keeps_rows(call: Call, x: Node) -> bool:
    """Whether each row of the result needs only the same row of `x`."""
    if call.op is ops.reshape:
        return call.shape[-2:] == x.shape[-2:] and scalar.volume(call.shape) == scalar.volume(x.shape)
    if call.op.fusion is Fusion.REDUCTION:
        axes = call.attrs.get("axes") or ()
        return bool(call.attrs.get("keepdims")) and axes_of(axes, x.rank) == (x.rank - 1,)
    return call.op.fusion is Fusion.ELEMENTWISE and call.shape[:-1] == x.shape[:-1]


def _rearrangements_after(weighted_values: Call, readers: dict[Node, list[Node]]) -> set[Call]:
    """Return the product and the calls after it, up to the last transpose or cast to a 16-bit float.

    A reshape after that needs no kernel, so it is left out.
    """
    chain = [weighted_values]
    while len(chain) < _MOST_VIEWS and len(after := readers[chain[-1]]) == 1:
        step = after[0]
        if not (isinstance(step, Call) and (step.op in (ops.reshape, ops.transpose) or _casts_to_half(step))):
            break
        chain.append(step)
    while chain[-1].op is ops.reshape:
        chain.pop()
    return set(chain)


def _casts_to_half(call: Call) -> bool:
    return call.op is ops.cast and call.dtype in _HALF_FLOATS


def _views_before(operands: list[Node], members: set[Call], readers: dict[Node, list[Node]]) -> set[Call]:
    """Return `members` and the rearrangements and scalings of `operands` that only the members read.

    The kernel copies each operand once anyway, and can apply these as it does.
    """
    found = set(members)
    for _ in range(_MOST_VIEWS):
        views = [x for x in operands if isinstance(x, Call) and _is_view(x) and found.issuperset(readers[x])]
        found.update(views)
        operands = [operand for view in views for operand in view.args]
    return found


def _is_view(call: Call) -> bool:
    """Whether `call` rearranges a tensor, widens it, or does arithmetic on one rearranged tensor."""
    tensors = [x for x in call.args if not (isinstance(x, Constant) and x.size == 1)]
    widens = call.op is ops.cast and call.args[0].dtype in _HALF_FLOATS
    return (
        widens
        or call.op in _VIEWS
        or (call.op.fusion is Fusion.ELEMENTWISE and len(tensors) == 1 and tensors[0].head in _VIEWS)
    )
