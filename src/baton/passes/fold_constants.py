"""Constant folding: evaluate each call whose operands are all constants, by its NumPy reference."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from baton import ops
from baton.base.errors import InputError
from baton.base.node import post_order
from baton.base.span import located
from baton.graph import Call, Constant, Function, GetItem, If, Let, Node, Tuple, constant, walk
from baton.graph.deferred import SMALLEST_DEFERRED, derived
from baton.graph.expr import is_primitive
from baton.graph.reference import apply_operator
from baton.graph.types import tensors_in

LARGEST_GROWTH = 1 << 20
"""A result that outgrows its operands by more bytes than this is cheaper to compute than to store."""

_LARGEST_WEIGHT_GROWTH = 512 << 20
"""A weight may grow by at most this many bytes, so that a chain of doublings cannot take all the memory."""

_CANNOT_FAIL = frozenset(
    [
        *(ops.reshape, ops.transpose, ops.pad, ops.concatenate, ops.flip, ops.to_blocks),
        *(ops.cast, ops.add, ops.subtract, ops.multiply),
    ]
)
"""The operators that prepare weights, and that no values can make fail."""

_LARGEST_INTERPRETED = 1 << 12
"""An operator without a reference is folded only up to this many bytes, as the loop evaluator is slow."""


def fold_constants(function: Function, step: Callable[[Node], Node] | None = None) -> Function:
    """Fold the calls on constants, and replace each variable that is bound to a constant by its value.

    Groups that are already fused are left alone. `step`, if given, folds one node in place of `fold`.
    """
    step = step or fold_or_defer
    lets = [n for n in walk(function.body) if isinstance(n, Let) and n.var.type is n.value.type]
    values: dict[Node, Node] = {let.var: let.value for let in lets}
    done: dict[Node, Node] = {}
    for n in post_order([function.body], lambda n: () if is_primitive(n) else n.operands):
        if n in values:
            done[n] = value if (value := done.get(values[n])) and _is_constant(value) else n
        elif isinstance(n, Let) and n.var in values and _is_constant(done[n.value]):
            done[n] = done[n.body]
        else:
            done[n] = n if is_primitive(n) else step(n.with_operands(tuple([done[x] for x in n.operands])))
    return function.with_body(done[function.body])


def fold(n: Node) -> Node:
    """Return `n` as a constant if its operands are constants and the result is worth storing, or else `n`."""
    if isinstance(n, GetItem) and isinstance(n.tuple, Tuple) and _is_constant(n.tuple):
        return n.tuple.fields[n.index]
    if isinstance(n, If) and isinstance(n.condition, Constant) and n.then.type is n.otherwise.type:
        return n.then if n.condition.value else n.otherwise
    if not (isinstance(n, Call) and all(map(_is_constant, n.args)) and _is_worthwhile(n)):
        return n
    try:
        value = apply_operator(n.op, list(map(_value_of, n.args)), n.attrs, n.span)
    except InputError:
        return n  # It fails when it runs, if it does run, as at the lower levels.
    with located(n.span):
        return _node_of(value)


def fold_or_defer(n: Node) -> Node:
    """Fold `n`, but leave the work on a large weight until its elements are needed."""
    if not (isinstance(n, Call) and n.op in _CANNOT_FAIL and (reference := n.op.reference)):
        return fold(n)
    sources = [x for x in n.args if isinstance(x, Constant)]
    if len(sources) < len(n.args) or not _is_worthwhile(n):
        return n
    if int(n.tensor_type.bytes) < SMALLEST_DEFERRED:
        return fold(n)
    with located(n.span):
        return derived(n.tensor_type, functools.partial(reference, **n.attrs), *sources)


def _is_worthwhile(call: Call) -> bool:
    """Whether the result of `call` is small enough to store, and quick enough to evaluate now."""
    if call.type is None or call.attrs.symbols or call.op is ops.dequantize:  # Weights stay packed.
        return False
    given = sum(int(x.tensor_type.bytes) for x in walk(*call.args) if isinstance(x, Constant))
    size = sum(t.bytes for t in tensors_in(call.type) if isinstance(t.bytes, int))
    if call.op.reference is None and not call.op.is_composite:
        return max(given, size) <= _LARGEST_INTERPRETED
    # Casting a narrow type to float32, or padding, makes a weight a few times larger and is worth it.
    return size <= given + min(3 * given, _LARGEST_WEIGHT_GROWTH) + LARGEST_GROWTH


def _is_constant(n: Node) -> bool:
    return isinstance(n, Constant) or (isinstance(n, Tuple) and all(map(_is_constant, n.fields)))


def _value_of(n: Node) -> Any:
    return n.value if isinstance(n, Constant) else tuple(map(_value_of, n.operands))


def _node_of(value: Any) -> Node:
    return Tuple(tuple(map(_node_of, value))) if isinstance(value, tuple) else constant(value)
