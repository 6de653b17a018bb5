"""Make each inner function a global. What it captured becomes the parameters of a global that returns it."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace

from baton.base.node import post_order
from baton.frontends.relay.language.normal_forms import to_basic_block_normal_form
from baton.graph import ANY, Apply, Attrs, Call, Function, Global, Let, Module, Node, Var, free_vars, walk
from baton.graph.analysis import free_type_vars
from baton.graph.expr import is_primitive
from baton.graph.outline import instance_of
from baton.graph.types import Type, TypeVar, substitute_types, symbols_in

CLOSURE = Attrs({"Closure": 1})


def lift_lambdas(module: Module) -> Module:
    """A function stays if it is a fused group, or captures what no parameter can carry."""
    # Afterwards a function reads nothing from outside but variables and constants.
    module = to_basic_block_normal_form(module)
    lifted: dict[str, Function] = {}
    names = (name for i in itertools.count() if (name := f"lifted_name{i}") not in module.functions)

    def lift_from(outer: Function) -> Function:
        nodes = list(post_order([outer.body], lambda n: () if is_primitive(n) else n.operands))
        own_names = {n.value: n.var for n in nodes if isinstance(n, Let)}
        done: dict[Node, Node] = {}
        for n in nodes:
            done[n] = new = n if is_primitive(n) else n.with_operands(tuple([done[x] for x in n.operands]))
            is_lifted = is_primitive(n) or (n is outer.body and "Closure" in outer.attrs)
            if isinstance(new, Function) and not is_lifted and _can_lift(new, own_names.get(n)):
                name = next(names)
                lifted[name], done[n] = _lifted(new, own_names.get(n), name)
        return outer.with_body(done[outer.body])

    kept = module.with_each(lift_from)
    return replace(module, functions={**kept.functions, **lifted})


def _captured(function: Function, own_name: Var | None) -> list[Var]:
    return [var for var in free_vars(function) if var is not own_name]


def _can_lift(function: Function, own_name: Var | None) -> bool:
    """A parameter cannot be generic, nor stand for a bare extent."""
    captured = _captured(function, own_name)
    if any(getattr(x.type, "type_params", ()) for x in (*captured, *([function] if captured else []))):
        return False
    carried = symbols_in(*(var.type for var in (*captured, *function.params) if var.type))
    return {ANY, *carried}.issuperset(
        s for n in walk(function) if isinstance(n, Call) for s in n.attrs.symbols
    )


def _lifted(function: Function, own_name: Var | None, name: str) -> tuple[Function, Node]:
    """The global, and what stands for the function where it was."""
    captured = _captured(function, own_name)
    # The type parameters of the functions round it become the global's own.
    own_types = {t: TypeVar(t.name) for t in free_type_vars(function)}

    def retyped(t: Type) -> Type:
        return substitute_types(t, own_types)

    def made_from(values: Sequence[Var]) -> Node:
        maker = Global(name)
        return Apply(maker, tuple(values), type=function.type, span=function.span) if values else maker

    params = tuple([replace(var, type=var.type and retyped(var.type)) for var in captured])
    given: dict[Var, Node] = dict(zip(captured, params, strict=True))
    given.update({own_name: made_from(params)} if own_name else {})
    result = instance_of(Function(tuple(given), function), list(given.values()), retyped)
    if captured:
        result = Function(params, result, result.type, attrs=CLOSURE, span=function.span)
    assert isinstance(result, Function)
    return replace(result, type_params=(*result.type_params, *own_types.values())), made_from(captured)
