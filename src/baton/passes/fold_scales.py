"""Fold constant per-channel scales and shifts, as batch norm leaves them, into weights and one bias.

It must run after constant folding, which turns a batch norm's statistics into one scale.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from baton import ops
from baton.base.dtype import Array
from baton.base.span import located
from baton.graph import Call, Constant, Function, Node, constant, walk
from baton.graph.deferred import derived
from baton.graph.expr import rebuild, users
from baton.passes.algebra import SCALABLE, along_axis, as_channel_vector, hides_sign_of_zero, operand_orders

# For each operator, the axis of the output channels in its result, and in its weights.
_CHANNEL_AXES = {ops.conv: (1, 0), ops.matmul: (-1, -1)}


@dataclass(frozen=True)
class _Affine:
    """A value that is `source * scale + shift`, where both are vectors along the source's channels."""

    source: Call
    scale: Array
    shift: Array | None = None
    steps: int = 0
    """How many calls lie between the source and this value."""


def fold_scales(function: Function) -> Function:
    """Rewrite `layer(x, w) * scale + shift`, in any number of steps, as `layer(x, w * scale) + bias`."""
    readers = users(walk(function.body))
    affine: dict[Node, _Affine] = {}
    for n in readers:
        if isinstance(n, Call) and _has_constant_weights(n):
            affine[n] = _Affine(n, np.ones(n.shape[_CHANNEL_AXES[n.op][0]]))
        elif isinstance(n, Call) and n.op in (ops.add, ops.subtract, ops.multiply, ops.divide):
            for x, y in operand_orders(n):
                if x in affine and len(readers[x]) == 1 and (longer := _extended(affine[x], n, y)):
                    affine[n] = longer
    rebuilt: dict[Node, Node] = {}

    def change(old: Node, new: Node) -> Node:
        rebuilt[old] = new
        if old not in affine or any(reader in affine and affine[reader].steps for reader in readers[old]):
            return new
        return _folded(affine[old], rebuilt[affine[old].source]) or new

    return function.with_body(rebuild(function.body, change))


def _has_constant_weights(call: Call) -> bool:
    return call.op in _CHANNEL_AXES and isinstance(call.args[1], Constant) and call.dtype in SCALABLE


def _extended(so_far: _Affine, call: Call, operand: Node) -> _Affine | None:
    """Return the value after one more `call`, if its other `operand` is a constant for each channel."""
    source = so_far.source
    if call.type is not source.type:
        return None
    vector = as_channel_vector(operand, _CHANNEL_AXES[source.op][0], source.rank)
    if vector is None or not np.isfinite(vector).all():
        return None
    longer = replace(so_far, steps=so_far.steps + 1)
    if call.op in (ops.add, ops.subtract):
        vector = vector if call.op is ops.add else -vector
        return replace(longer, shift=vector if so_far.shift is None else so_far.shift + vector)
    if not vector.all():
        return None
    vector = vector if call.op is ops.multiply else 1 / vector
    return replace(
        longer, scale=so_far.scale * vector, shift=None if so_far.shift is None else so_far.shift * vector
    )


def _folded(value: _Affine, source: Node) -> Node | None:
    """Compute `value` by `source` with scaled weights, unless that saves nothing or could change a result."""
    assert isinstance(source, Call)
    (x, w), (axis, weight_axis) = source.args, _CHANNEL_AXES[source.op]
    assert isinstance(w, Constant)
    is_scaled = bool((value.scale != 1).any())
    if not is_scaled and value.steps < 2:
        return None
    hidden = False if value.shift is None else hides_sign_of_zero(value.shift)
    if not ((value.scale > 0) | hidden).all():
        return None
    with np.errstate(all="ignore"), located(source.span):
        scale, before = along_axis(value.scale, weight_axis, w.rank).astype(w.dtype.numpy), w.elements()
        after = before * scale
        if not np.isfinite(after).all() or np.count_nonzero(after) != np.count_nonzero(before):
            return None
        result = source.op(x, derived(w.tensor_type, scale.__mul__, w), **source.attrs)
        if value.shift is None:
            return result
        return ops.add(result, constant(along_axis(value.shift, axis, source.rank), source.dtype))
