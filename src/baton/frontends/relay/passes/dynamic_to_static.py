"""Use an operator's static form where its dynamic operands turn out to be constants."""

from __future__ import annotations

from dataclasses import replace

from baton.frontends.relay.ops.static_forms import STATIC_FORMS
from baton.frontends.relay.passes.fold_constants import fold
from baton.graph import ANY, Call, Function, Node
from baton.graph.types import symbols_in
from baton.passes.fold_constants import fold_constants


def dynamic_to_static(function: Function) -> Function:
    """It folds as it goes, since one shape that becomes known can make the next a constant."""
    result = fold_constants(function, _made_static)
    is_sharper = result.body.type is not function.body.type
    return replace(result, result=None) if is_sharper and _has_unknowns(function) else result


def _made_static(n: Node) -> Node:
    static = STATIC_FORMS[n.op](n) if isinstance(n, Call) and n.op in STATIC_FORMS else None
    return static or fold(n)


def _has_unknowns(function: Function) -> bool:
    return function.result is not None and ANY in symbols_in(function.result)
