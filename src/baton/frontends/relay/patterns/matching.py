"""Match a pattern at a node. The search backtracks, and recurses on the pattern but never on the graph."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence

from baton.base.errors import BatonError
from baton.base.forks import cached_property
from baton.base.node import post_order
from baton.frontends.relay.patterns.language import (
    Dominated,
    Either,
    Exactly,
    Form,
    Pattern,
    Satisfying,
    Subject,
)
from baton.graph import Call, Function, Let, Module, Node, Type, free_vars, walk
from baton.graph.equality import structurally_equal
from baton.graph.expr import users
from baton.graph.inference import infer_types

Bindings = Mapping[Pattern, tuple[Subject, ...]]
"""What each pattern matched, from the leaves up. Only those of a dominator's path match several."""

_COMMUTATIVE = ("add", "multiply")


def parts_of(n: Node) -> tuple[Subject, ...]:
    if isinstance(n, Function):
        return n.body, *n.params
    return (
        (n.op, *n.args) if isinstance(n, Call) else (n.var, *n.operands) if isinstance(n, Let) else n.operands
    )


class Matcher:
    """For the nodes under `root`, which need no types. `module` has the globals that they name."""

    def __init__(self, root: Node, module: Module | None = None) -> None:
        self._root, self._module = root, module or Module()
        self._types: dict[Node, Type | None] = {}
        self._barren: dict[Dominated, set[Node]] = {}
        """The nodes from which no path leads to a parent."""

    @cached_property
    def readers(self) -> dict[Node, list[Node]]:
        return users(walk(self._root))

    def match(self, pattern: Pattern, n: Subject) -> Bindings | None:
        return next(self._ways(pattern, n, {}), None)

    def type_of(self, n: Node) -> Type | None:
        """Inferred on demand: from the whole program, or if that has no type, from the node alone."""
        for root in (self._root, n):
            if n.type is None and n not in self._types and root not in self._types:
                self._types[root] = None
                with contextlib.suppress(BatonError):
                    typed = walk(with_types(root, self._module))
                    self._types.update({old: new.type for old, new in zip(walk(root), typed, strict=True)})
        return n.type or self._types.get(n)

    def _ways(self, pattern: Pattern, n: Subject, bound: Bindings) -> Iterator[Bindings]:
        if pattern not in bound:
            yield from ({**more, pattern: (n,)} for more in self._fresh_ways(pattern, n, bound))
        elif n in bound[pattern]:
            yield bound

    def _fresh_ways(self, pattern: Pattern, n: Subject, bound: Bindings) -> Iterator[Bindings]:
        match pattern:
            case Exactly(subject):
                if subject is n or (type(subject) is type(n) and structurally_equal(subject, n)):
                    yield bound
            case Form():
                if isinstance(n, Node) and isinstance(n, pattern.kinds):
                    yield from self._form(pattern, n, bound)
            case Satisfying(inner, test):
                yield from (more for more in self._ways(inner, n, bound) if test(n, self.type_of))
            case Either(first, second):
                yield from self._ways(first, n, bound)
                yield from self._ways(second, n, bound)
            case Dominated():
                if isinstance(n, Node):
                    for more in self._ways(pattern.child, n, bound):
                        yield from self._dominated(pattern, n, more)
            case _:
                yield bound

    def _form(self, form: Form, n: Node, bound: Bindings) -> Iterator[Bindings]:
        wanted = form.parts or ()
        parts = parts_of(n)[: len(wanted) if form.is_open or form.parts is None else None]
        if len(parts) == len(wanted):
            yield from self._all(wanted, parts, bound)
            if isinstance(n, Call) and n.op.name in _COMMUTATIVE and len(parts) == 3:
                yield from self._all(wanted, (n.op, *n.args[::-1]), bound)

    def _all(
        self, patterns: Sequence[Pattern], parts: Sequence[Subject], bound: Bindings
    ) -> Iterator[Bindings]:
        if not patterns:
            yield bound
            return
        for more in self._ways(patterns[0], parts[0], bound):
            yield from self._all(patterns[1:], parts[1:], more)

    def _dominated(self, pattern: Dominated, child: Node, bound: Bindings) -> Iterator[Bindings]:
        barren = self._barren.setdefault(pattern, set())
        parents: list[Node] = []
        steps: dict[Node, Bindings] = {}

        def further(n: Node) -> list[Node]:
            if n in barren:
                return []
            if self.match(pattern.parent, n):
                parents.append(n)
            elif step := self.match(pattern.path, n):
                steps[n] = step
                return list(n.operands)
            return []

        reached = list(post_order(child.operands, further))
        if not parents:
            barren.update(reached)
        for parent in parents:
            between = {parent: None}
            for n in reached:
                if n in steps and not between.keys().isdisjoint(n.operands):
                    between[n] = None
            if all(reader is child or reader in between for n in between for reader in self.readers[n]):
                path: dict[Pattern, tuple[Subject, ...]] = {}
                for n in list(between)[1:]:
                    path.update({p: path.get(p, ()) + found for p, found in steps[n].items()})
                yield from ({**path, **more} for more in self._ways(pattern.parent, parent, bound))


def with_types(root: Node, module: Module) -> Node:
    """`root`, node for node, after inference."""
    name, function = "the expression", Function(tuple(free_vars(root)), root)
    return infer_types(module.with_function(name, function))[name].body
