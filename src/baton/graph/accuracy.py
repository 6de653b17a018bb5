"""The accuracy of a call or of a graph, which follows from what its operators declare."""

from __future__ import annotations

import functools
from collections.abc import Iterator

from baton.base.accuracy import Accuracy
from baton.base.node import post_order
from baton.graph.attrs import Attrs
from baton.graph.control import If, Let
from baton.graph.expr import Call, Constant, GetItem, Node, Tuple, Var
from baton.graph.operator import Operator
from baton.graph.types import TupleType, Type, naming_unknowns, tensors_in


@functools.lru_cache(maxsize=4096)
def accuracy_of_call(op: Operator, types: tuple[Type, ...], attrs: Attrs) -> Accuracy:
    """Return what `op` promises on operands of these types, which it must accept."""
    if op.on_containers or not _has_floats(op.typing(types, attrs).result):
        return Accuracy.EXACT
    if op.accuracy is not None:
        return op.accuracy if isinstance(op.accuracy, Accuracy) else op.accuracy(**attrs)
    if not op.is_composite:
        return Accuracy.COMPOUND
    named, _ = naming_unknowns(TupleType(types))
    return accuracy_of(op.expand([Var("operand", type=t) for t in named.parts], attrs, None))


def accuracy_of(value: Node) -> Accuracy:
    """Return the weakest promise among the calls that make the floats of a typed value.

    Floats that only decide a position or a condition do not count: a nearest resize is exact.
    """
    return max(map(_own_accuracy, _float_sources(value)), default=Accuracy.EXACT)


def _float_sources(value: Node) -> Iterator[Node]:
    def operands(n: Node) -> list[Node]:
        if isinstance(n, GetItem) and isinstance(whole := n.operands[0], Tuple):
            return [whole.operands[n.index]]
        return [x for x in n.operands if _has_floats(x.type)] if _has_floats(n.type) else []

    return post_order([value], operands)


def _own_accuracy(n: Node) -> Accuracy:
    if isinstance(n, Call):
        return accuracy_of_call(n.op, tuple([x.type for x in n.args if x.type]), n.attrs)
    # A function or a reference may bring a value from anywhere.
    passes_values_on = isinstance(n, Var | Constant | Tuple | GetItem | Let | If)
    return Accuracy.EXACT if passes_values_on else Accuracy.COMPOUND


def _has_floats(t: Type | None) -> bool:
    return t is None or any(part.dtype.is_float for part in tensors_in(t))
