"""A-normal form names every value with a `let`, in the order of evaluation. Graph normal form names none."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping

from baton.base.node import Recursion, each, post_order, trampoline
from baton.frontends.relay.language.effects import Effect, effects_in
from baton.graph import Call, Constant, Function, GetItem, Let, Module, Node, Tuple, Var, walk
from baton.graph.control import ATOMS, under_lets
from baton.graph.expr import is_primitive
from baton.graph.scopes import Scope, Scopes, bodies_of


def to_a_normal_form(function: Function) -> Node:
    return _Naming(function, lambda n: True).function


def to_basic_block_normal_form(module: Module) -> Module:
    """Name the values that a scope other than their own uses, and effects, so that they keep their order."""
    effects = effects_in(module)

    def change(function: Function) -> Node:
        scopes = Scopes(function)
        shared = {x for n in scopes.home for x, scope in scopes.uses(n) if scopes.home[x] is not scope}
        named = {n for n in scopes.home if not isinstance(n, Constant) and (n in shared or effects[n])}
        return _Naming(function, named.__contains__).function

    return module.with_each(change)


class _Naming:
    def __init__(self, root: Function, is_named: Callable[[Node], bool]) -> None:
        self._scopes, self._is_named = Scopes(root), is_named
        self._uses = Counter(x for n in self._scopes.home for x in n.operands)
        self._done: dict[Node, Node] = {}
        self._bindings: dict[Scope, list[tuple[Var, Node]]] = {}
        self.function = trampoline(self._rebuilt(root))

    def _value(self, n: Node, var: Var | None = None) -> Recursion[Node]:
        """What stands for `n` from here on. `var` is the name that a `let` already has for it."""
        if isinstance(n, Let) and n not in self._done:
            # Another use of the value may lie outside the variable's scope, or need a type that it forgets.
            value = yield self._value(n.value, n.var if self._uses[n.value] == 1 else None)
            if value is not n.var:
                self._bindings[self._scopes.home[n]].append((n.var, value))
            self._done[n] = yield self._value(n.body)
        if isinstance(n, ATOMS) or n in self._done:
            return self._done.get(n, n)
        value = yield from self._rebuilt(n)
        if var or self._is_named(n):
            name = var or Var("x", type=n.type, span=n.span)
            self._bindings[self._scopes.home[n]].append((name, value))
            value = name
        self._done[n] = value
        return self._done[n]

    def _rebuilt(self, n: Node) -> Recursion[Node]:
        if is_primitive(n):
            return n
        plain = n.operands[: len(n.operands) - len(bodies_of(n))]
        operands = yield from each(map(self._value, plain))
        bodies = yield from each(map(self._scope, self._scopes.inner.get(n, ())))
        return n.with_operands((*operands, *bodies))

    def _scope(self, scope: Scope) -> Recursion[Node]:
        bindings = self._bindings[scope] = []
        return under_lets(bindings, (yield self._value(scope.root)))


def to_graph_normal_form(module: Module) -> Module:
    """A `let` stays if it has an effect, is recursive, or says something about extents."""
    effects = effects_in(module)
    return module.with_each(lambda function: without_lets(function, effects, lambda let: True))


def without_lets(root: Node, effects: Mapping[Node, Effect], is_chosen: Callable[[Let], bool]) -> Node:
    position = {n: i for i, n in enumerate(walk(root))}
    # A variable that is met before its value is finished is used inside that value.
    values: dict[Node, Node] = {
        n.var: n.value
        for n in position
        if isinstance(n, Let)
        and not effects[n.value]
        and n.var.type in (None, n.value.type)
        and not (isinstance(n.value, Function) and position.get(n.var, len(position)) < position[n.value])
        and is_chosen(n)
    }
    replaced = values | {n: n.body for n in position if isinstance(n, Let) and n.var in values}

    def sources(n: Node) -> tuple[Node, ...]:
        return (replaced[n],) if n in replaced else n.operands

    done: dict[Node, Node] = {}
    for n in post_order([root], sources):
        operands = tuple([done[x] for x in sources(n)])
        done[n] = operands[0] if n in replaced else n.with_operands(operands)
    return done[root]


def bind_effects(module: Module) -> Module:
    """Name each value that has an effect. Afterwards the operands of a call can be dropped or reordered."""
    effects = effects_in(module)
    if not any(effects.values()):
        return module
    named = {n for n, effect in effects.items() if effect and not isinstance(n, Call | Tuple | GetItem)}
    return module.with_each(lambda function: _Naming(function, named.__contains__).function)
