"""Relay's data types and patterns."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from baton import graph
from baton.base.span import here
from baton.graph import control
from baton.tvm.error import TVMTypeError
from baton.tvm.ir.base import Face, face_of, field
from baton.tvm.ir.expr import Expr, Var, as_node, as_nodes, as_variable
from baton.tvm.ir.type import GlobalTypeVar, as_types


class Constructor(Expr, of=graph.Constructor):
    name_hint, inputs, tag = field("name"), field("fields"), field("tag")
    belong_to = field("owner", GlobalTypeVar)

    def __init__(self, name_hint: str, inputs: Iterable[Any], belong_to: GlobalTypeVar) -> None:
        self.native = graph.Constructor(name_hint, as_types(inputs), belong_to.name_hint)

    def _identity(self) -> object:
        return self.native.owner, self.native.name


class TypeData(Face, of=graph.DataDefinition):
    header, type_vars, constructors = field("name", GlobalTypeVar), field("params"), field("constructors")

    def __init__(
        self, header: GlobalTypeVar, type_vars: Iterable[Any], constructors: Iterable[Constructor]
    ) -> None:
        self.native = graph.DataDefinition(
            header.name_hint, as_types(type_vars), tuple([c.native for c in constructors])
        )

    def __str__(self) -> str:
        return str(graph.Module(types={self.native.name: self.native}))


class Pattern:
    pass


@dataclass
class PatternWildcard(Pattern):
    pass


@dataclass
class PatternVar(Pattern):
    var: Var


@dataclass
class PatternConstructor(Pattern):
    constructor: Constructor
    patterns: list[Pattern] | None = None


@dataclass
class PatternTuple(Pattern):
    patterns: list[Pattern] | None = None


@dataclass
class Clause:
    lhs: Pattern
    rhs: Any


class Match(Expr, of=graph.Match):
    data, complete = field("data"), field("complete")

    def __init__(
        self, data: Any, clauses: Iterable[Clause], complete: bool = True, span: object = None
    ) -> None:
        listed = list(clauses)
        patterns = tuple([_native_pattern(clause.lhs) for clause in listed])
        self.native = graph.Match(
            as_node(data), patterns, as_nodes(clause.rhs for clause in listed), complete
        )

    @property
    def clauses(self) -> list[Clause]:
        return list(map(Clause, map(pattern_of, self.native.patterns), face_of(self.native.bodies)))


def _native_pattern(pattern: Pattern) -> control.Pattern:
    if isinstance(pattern, PatternConstructor | PatternTuple):
        constructor = pattern.constructor.native if isinstance(pattern, PatternConstructor) else None
        return graph.Destructure(constructor, tuple(map(_native_pattern, pattern.patterns or ())))
    if not isinstance(pattern, Pattern):
        hint = "bind a variable with `PatternVar`, and match a constructor with `PatternConstructor`"
        raise TVMTypeError(f"expected a pattern, not {pattern!r}", span=here(), hint=hint)
    return as_variable(pattern.var) if isinstance(pattern, PatternVar) else None


def pattern_of(pattern: control.Pattern) -> Pattern:
    if not isinstance(pattern, graph.Destructure):
        return PatternVar(Var.over(pattern)) if pattern else PatternWildcard()
    parts = list(map(pattern_of, pattern.parts))
    constructor = face_of(pattern.constructor)
    return PatternConstructor(constructor, parts) if constructor else PatternTuple(parts)
