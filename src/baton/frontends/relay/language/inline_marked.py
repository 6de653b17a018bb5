"""Open the functions that attributes mark: `Primitive` groups, and globals that ask for `Inline`.

It assumes that effects are bound, so that an argument can stand wherever its parameter does.
"""

from __future__ import annotations

from dataclasses import replace

from baton.base.node import post_order
from baton.graph import ANY, Apply, Function, Global, Module, Node, transform
from baton.graph.control import globals_in
from baton.graph.expr import is_primitive
from baton.graph.outline import instance_of
from baton.graph.types import symbols_in


def defuse(function: Function) -> Function:
    def change(n: Node) -> Node:
        if isinstance(n, Apply) and isinstance(n.function, Function) and is_primitive(n.function):
            return _opened(n, n.function)
        return n

    return function.with_body(transform(function.body, change))


def inline_marked_globals(module: Module) -> Module:
    """A recursive function stays as it is. One that was inlined everywhere is dropped."""
    callees = {name: globals_in(function) for name, function in module.functions.items()}
    marked = {
        name
        for name, function in module.functions.items()
        if function.attrs.get("Inline") and name not in post_order(callees[name], callees.__getitem__)
    }
    functions = dict(module.functions)

    def change(n: Node) -> Node:
        if isinstance(n, Apply) and isinstance(n.function, Global) and n.function.name in marked:
            return _opened(n, functions[n.function.name])
        return n

    for name in post_order(callees, callees.__getitem__):
        functions[name] = functions[name].with_body(transform(functions[name].body, change))
    was_used = {name for names in callees.values() for name in names}
    dropped = (marked & was_used) - {"main", *globals_in(*functions.values())}
    return replace(module, functions={name: f for name, f in functions.items() if name not in dropped})


def _opened(call: Apply, callee: Function) -> Node:
    """A body that speaks of the callee's own types or extents would mean nothing in the caller."""
    differing = [
        p.type for p, x in zip(callee.params, call.args, strict=True) if p.type and p.type is not x.type
    ]
    if callee.type_params or set(symbols_in(*differing)) - {ANY}:
        return call
    return instance_of(callee, call.args)
