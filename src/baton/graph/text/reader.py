"""What each rule of the grammar builds. Rules are reduced from left to right, with no tree in between."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from lark import Token

from baton.base.errors import BatonError, FormatError, ShapeError, did_you_mean
from baton.base.span import TextSpan
from baton.graph.attrs import Attrs
from baton.graph.control import (
    Constructor,
    DataDefinition,
    Destructure,
    Global,
    If,
    Let,
    Match,
    Pattern,
    RefCreate,
    RefRead,
    RefWrite,
    pattern_vars,
)
from baton.graph.expr import Apply, Call, Constant, Function, GetItem, Node, Tuple, Var
from baton.graph.module import Module
from baton.graph.operator import Operator, find_operator
from baton.graph.text.lexer import Source
from baton.graph.text.literals import name_from, scalar_from
from baton.graph.text.metadata import CONSTANT, AttributeObject, Metadata
from baton.graph.text.types import TypeReader, without_marks
from baton.graph.types import FuncType, TensorType, Type, TypeVar

Repair = Callable[[dict[str, Any], list[Type | None], Type | None], None]
"""Fills in attributes that a dump has lost, from the types that its comments give the operands and result."""

_INFIX = {
    "+": "add",
    "-": "subtract",
    "*": "multiply",
    "/": "divide",
    "==": "equal",
    "!=": "not_equal",
    "<": "less",
    "<=": "less_equal",
    ">": "greater",
    ">=": "greater_equal",
}


class _Attribute(tuple[str, Any]):
    """A name and a value, among a call's operands or a function's parameters."""


class Reader(TypeReader):
    def __init__(
        self,
        source: Source,
        metadata: Metadata,
        module: Module,
        repairs: Mapping[str, Repair],
        read_type: Callable[[str], Type | None],
    ) -> None:
        super().__init__(metadata, read_type)
        self._source, self._repairs = source, repairs
        self.functions, self.types = dict(module.functions), dict(module.types)
        self._constructors = {c.name: c for data in module.types.values() for c in data.constructors}
        self._defined: set[str] = set()
        self._in_scope: dict[str, list[Var]] = {}
        self._named: dict[str, Node] = {}
        self._notes: dict[Node, str] = {}
        self.free: list[Var] = []
        self.missing: dict[str, Var] = {}
        """A variable for each constant whose value the text leaves out."""

    def _span(self, first: Token, last: Token | None = None) -> TextSpan:
        return self._source.span(first.start_pos or 0, (last or first).end_pos or 0)

    def _noted(self, token: Token) -> Type | None:
        note = self._source.notes.get(token.end_pos or 0)
        return None if note is None else self._read_type(note)

    def _open(self, *variables: Var) -> None:
        for var in variables:
            self._in_scope.setdefault(var.name, []).append(var)

    def _close(self, *variables: Var) -> None:
        for var in variables:
            self._in_scope[var.name].pop()

    # Definitions.

    def program(self, *parts: Any) -> Node | None:
        return parts[0] and _value(parts[0])

    def global_function(self, name: Token, function: Function) -> None:
        if name in self._defined:
            raise FormatError(f"{name} is defined twice", span=self._span(name))
        self._defined.add(name)
        self.functions[name_from(name)] = replace(function, span=self._span(name))

    def data_head(self, name: Token, params: tuple[TypeVar, ...]) -> DataDefinition:
        return DataDefinition(str(name), params, ())

    def constructor(self, name: Token, *fields: Any) -> Constructor:
        return Constructor(str(name), without_marks(fields), "", span=self._span(name))

    def data(self, head: DataDefinition, *found: Constructor | None) -> None:
        self._close_types(head.params)
        constructors = {c.name: replace(c, owner=head.name) for c in found if c}
        if head.name in self._defined or len(constructors) < len([*filter(None, found)]):
            raise FormatError(f"the type {head.name}, or one of its constructors, is defined twice")
        self._defined.add(head.name)
        self._constructors |= constructors
        self.types[head.name] = replace(head, constructors=(*constructors.values(),))

    def function_head(self, type_params: tuple[TypeVar, ...], *rest: Any) -> Function:
        *listed, end, result = rest
        params = [x for x in listed if isinstance(x, Var)]
        attrs = Attrs(dict(x for x in listed if isinstance(x, _Attribute)))
        self._open(*params)
        return Function((*params,), Var("body"), result, type_params, attrs, span=self._span(end))

    def function(self, head: Function, body: Node) -> Function:
        self._close(*head.params)
        self._close_types(head.type_params)
        return head.with_body(_value(body))

    def variable(self, name: Token, t: Type | None) -> Var:
        # A generic function has type parameters of its own, which no annotation can name.
        declared = None if isinstance(t, FuncType) and t.type_params else t
        return Var(name_from(name), type=declared, span=self._span(name))

    # Bindings.

    def let_head(self, var: Var) -> Var:
        self._open(var)
        return var

    def let(self, var: Var, value: Node, body: Node) -> Node:
        self._close(var)
        return Let(var, _value(value), _value(body), span=var.span)

    def sequence(self, effect: Node, body: Node) -> Node:
        span = _value(effect).span
        return Let(Var("", span=span), effect, _value(body), span=span)

    def naming(self, name: Token, value: Node) -> None:
        self._named[name] = _value(value)

    def free_head(self, var: Var) -> None:
        self._open(var)
        self.free.append(var)

    def second(self, _: None, value: Node) -> Node:
        return value

    def local(self, token: Token) -> Node:
        if token in self._named:
            return self._named[token]
        # In `%t.0.1` the name is the longest that has been declared, and the rest are fields.
        name, fields = name_from(token), []
        while not self._in_scope.get(name):
            name, dot, field = name.rpartition(".")
            if not (dot and field.isdecimal()):
                hint = did_you_mean(token, [f"%{known}" for known, found in self._in_scope.items() if found])
                raise FormatError(f"{token} is not defined here", span=self._span(token), hint=hint)
            fields.append(int(field))
        value: Node = self._in_scope[name][-1]
        for position in reversed(fields):
            value = GetItem(value, position, span=self._span(token))
        return value

    # Values.

    def literal(self, token: Token) -> Node:
        noted = self._noted(token)
        value = scalar_from(token, noted.dtype if isinstance(noted, TensorType) else None)
        return Constant(value, span=self._span(token))

    def global_name(self, token: Token) -> Node:
        return Global(name_from(token), span=self._span(token))

    def stored(self, token: Token) -> Any:
        found = self._from_metadata(token)
        if isinstance(found, Node | AttributeObject):
            return found
        if token not in self.missing:
            if CONSTANT not in token or not isinstance(t := self._noted(token), TensorType):
                hint = "print the program with `astext(show_meta_data=True)`"
                raise FormatError(f"the text has no value for {token}", span=self._span(token), hint=hint)
            name = "constant_" + token.rpartition("[")[2][:-1]
            self.missing[str(token)] = Var(name, type=t, span=self._span(token))
        return self.missing[token]

    def name(self, token: Token) -> Node | _Callee:
        span = self._span(token)
        if token in self._constructors:
            constructor = replace(self._constructors[token], span=span)
            return constructor if constructor.fields else Apply(constructor, (), span=span)
        try:
            return _Callee(find_operator(str(token)), token, span)
        except BatonError as error:
            error.span, error.hint = span, error.hint or did_you_mean(token, self._constructors)
            raise

    def tuple_value(self, *parts: Any) -> Node:
        return Tuple((*map(_value, parts[:-1]),), span=self._span(parts[-1]))

    def field(self, whole: Node, position: Token) -> Node:
        return GetItem(_value(whole), int(position[1:20]), span=self._span(position))

    def infix(self, a: Node, sign: Token, b: Node) -> Node:
        return Call(find_operator(_INFIX[sign]), (_value(a), _value(b)), span=self._span(sign))

    def negation(self, sign: Token, x: Node) -> Node:
        return Call(find_operator("negative"), (_value(x),), span=self._span(sign))

    def attribute(self, name: Token, value: Any) -> _Attribute:
        return _Attribute((str(name), value))

    def call(self, callee: Node | _Callee, *listed: Any) -> Node:
        *listed_, end = listed
        args = [_value(x) for x in listed_ if not isinstance(x, _Attribute | AttributeObject)]
        if isinstance(callee, _Callee):
            result: Node = self._operator_call(callee, args, listed_, end)
        elif isinstance(callee, Apply) and isinstance(callee.function, Constructor) and not args:
            return callee  # `Nil()`
        else:
            span = callee.span if isinstance(callee, Global | Constructor) else self._span(end)
            result = Apply(_value(callee), (*args,), span=span)
        if note := self._source.notes.get(end.end_pos):
            self._notes[result] = note
        return result

    def _operator_call(self, callee: _Callee, args: list[Node], listed: list[Any], end: Token) -> Call:
        op, span = callee.op, self._span(callee.token, end)
        attrs = dict(x for x in listed if isinstance(x, _Attribute))
        for whole in listed:
            attrs |= whole.among(op.defaults) if isinstance(whole, AttributeObject) else {}
        if op.name in self._repairs:
            types = [self._read_type(self._notes[x]) if x in self._notes else x.type for x in args]
            self._repairs[op.name](attrs, types, self._noted(end))
        try:
            return Call(op, (*args,), op.bind(len(args), {**op.defaults_in_text, **attrs}), span=span)
        except BatonError as error:
            error.span = span
            raise

    # Control.

    def choice(self, word: Token, condition: Node, _: Token, then: Node, otherwise: Node) -> Node:
        return If(*map(_value, (condition, then, otherwise)), span=self._span(word))

    def ref(self, value: Node, end: Token) -> Node:
        return RefCreate(_value(value), span=self._span(end))

    def ref_read(self, ref: Node, end: Token) -> Node:
        return RefRead(_value(ref), span=self._span(end))

    def ref_write(self, ref: Node, value: Node, end: Token) -> Node:
        return RefWrite(_value(ref), _value(value), span=self._span(end))

    def match(self, word: Token, data: Node, *clauses: tuple[Pattern, Node]) -> Node:
        patterns, bodies = zip(*clauses, strict=True) if clauses else ((), ())
        return Match(_value(data), patterns, bodies, word == "match", span=self._span(word))

    def clause_head(self, pattern: Pattern) -> Pattern:
        self._open(*pattern_vars(pattern))
        return pattern

    def clause(self, pattern: Pattern, body: Node) -> tuple[Pattern, Node]:
        self._close(*pattern_vars(pattern))
        return pattern, _value(body)

    def wildcard(self, _: Token) -> Pattern:
        return None

    def destructure(self, name: Token, *parts: Any) -> Pattern:
        if name not in self._constructors:
            hint = did_you_mean(name, self._constructors)
            raise FormatError(f"there is no constructor {name}", span=self._span(name), hint=hint)
        return Destructure(self._constructors[name], without_marks(parts))

    def destructure_tuple(self, *parts: Any) -> Pattern:
        return Destructure(None, without_marks(parts))


class _Callee:
    """An operator's name, which is not a value until it is called."""

    def __init__(self, op: Operator, token: Token, span: TextSpan) -> None:
        self.op, self.token, self.span = op, token, span


def _value(x: object) -> Node:
    if isinstance(x, _Callee):
        hint = f"wrap it in a function, as in `fn (%x) {{ {x.op}(%x) }}`"
        raise ShapeError(f"the operator {x.op} can only be called", span=x.span, hint=hint)
    if not isinstance(x, Node):
        raise FormatError("attributes belong at the end of an operator's call")
    return x
