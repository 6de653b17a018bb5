"""Building and recognising calls of Relay's operators, which go by their names in text."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeGuard

from baton.base.dtype import DType
from baton.base.rewrite import Rule, RuleSet, rule
from baton.frontends.relay import ops  # noqa: F401  (it registers them)
from baton.graph import ANY, OPERATORS, Call, Function, GetItem, Node, Operator, TensorType, Tuple

Pass = Callable[[Function], Function]


def named(names: str) -> tuple[Operator, ...]:
    return tuple([OPERATORS[name] for name in names.split()])


def call(name: str, /, *operands: Node | float, **attrs: Any) -> Call:
    return OPERATORS[name](*operands, **attrs)


def is_call(n: Node, *names: str) -> TypeGuard[Call]:
    return isinstance(n, Call) and n.op.name in names


def is_static(n: Node) -> bool:
    return isinstance(n.type, TensorType) and n.type.is_static


def has_same_type(a: Node, b: Node) -> bool:
    """Two extents that are both unknown need not be equal."""
    return a.type is b.type and ANY not in a.shape


def as_dtype(x: Node, dtype: DType) -> Node:
    return x if x.dtype is dtype else call("cast", x, dtype=dtype.name)


def along(vector: Node, axis: int, rank: int) -> Node:
    """`vector`, shaped to broadcast along `axis` of a tensor of this rank."""
    trailing = rank - 1 - axis % rank
    return call("expand_dims", vector, axis=1, num_newaxis=trailing) if trailing else vector


@rule(GetItem)
def take_known_field(item: GetItem, _: None) -> Node | None:
    return item.tuple.fields[item.index] if isinstance(item.tuple, Tuple) else None


def applying(*rules: Rule) -> Pass:
    """The pass that applies these rules until none applies."""
    rule_set = RuleSet[Node, None](rules)
    return lambda function: function.with_body(rule_set.rewrite(function.body, None))
