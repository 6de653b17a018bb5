"""Recognise a softmax along the last axis, as front ends and exporters spell it."""

from __future__ import annotations

from baton import ops
from baton.graph import Call, Constant, Function, Node, Operator
from baton.passes.fold_constants import fold_constants


def number_in(x: Node) -> float | None:
    """Return the value of a single constant."""
    if any(n != 1 for n in x.shape):
        return None
    folded = fold_constants(Function((), x)).body
    return float(folded.value.item()) if isinstance(folded, Constant) else None


def before_guard(weights: Node) -> tuple[Node, Node | None]:
    """Match `where(guard, 0, softmax)`, by which exporters give zeros to a query that sees nothing."""
    if weights.head is ops.where and number_in(weights.operands[1]) == 0:
        guard, _, inner = weights.operands
        is_of_nans = is_nan_test(guard, inner)
        if inner.type is weights.type and (
            is_of_nans or (guard.rank == weights.rank and guard.shape[-1] == 1)
        ):
            return inner, guard
    return weights, None


def is_nan_test(guard: Node | None, weights: Node) -> bool:
    """Return whether a guard only tests the weights themselves for NaNs."""
    return guard is not None and guard.head is ops.isnan and guard.operands[0] is weights


def before_softmax(weights: Node) -> Node | None:
    """Match a softmax along the last axis, which may have been expanded already."""
    if isinstance(weights, Call) and weights.op is ops.softmax:
        return weights.args[0] if weights.attrs["axis"] in (-1, weights.rank - 1) else None
    powers = _against_its_rows(weights, ops.divide, ops.reduce_sum)
    if powers is None or powers.head is not ops.exp:
        return None
    return _against_its_rows(powers.operands[0], ops.subtract, ops.reduce_max)


def _against_its_rows(n: Node, op: Operator, reduce: Operator) -> Node | None:
    """Match `n` as `op(x, reduce(x))` along the last axis, and return `x`."""
    if n.head is not op:
        return None
    x, rows = n.operands
    if not (isinstance(rows, Call) and rows.op is reduce and rows.args == (x,) and rows.rank == n.rank):
        return None
    return x if tuple(rows.attrs["axes"]) in ((-1,), (n.rank - 1,)) else None
