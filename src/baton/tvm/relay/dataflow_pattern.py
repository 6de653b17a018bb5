"""`relay.dataflow_pattern`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from baton import graph
from baton.base.span import here
from baton.frontends.relay.language.normal_forms import bind_effects
from baton.frontends.relay.patterns import regions
from baton.frontends.relay.patterns.language import (
    Dominated,
    Either,
    Exactly,
    Form,
    Pattern,
    Satisfying,
    Subject,
    TypeOf,
    Wildcard,
)
from baton.frontends.relay.patterns.matching import Bindings, Matcher, with_types
from baton.graph.equality import structurally_equal
from baton.graph.operator import find_operator
from baton.tvm.error import DiagnosticError, TVMTypeError, TVMValueError, raised_as
from baton.tvm.ir.attrs import native_attrs
from baton.tvm.ir.base import Face, face_of, unwrapped
from baton.tvm.ir.expr import as_node
from baton.tvm.ir.module import IRModule
from baton.tvm.ir.type import as_type
from baton.tvm.runtime.ndarray import dtype_name
from baton.tvm.tir.expr import native_shape

_MOST_ROUNDS = 100
Check = Callable[[Any], bool]


def _operator(name: str) -> Callable[..., DFPattern]:
    return lambda *operands: is_op(name)(*operands)


class DFPattern(Face, of=Pattern):
    def __call__(self, *args: DFPattern | None) -> DFPattern:
        """`pattern(None)` is a call with any arguments."""
        return CallPattern(self, None if args == (None,) else args)

    def __or__(self, other: DFPattern) -> DFPattern:
        return AltPattern(self, other)

    __add__, __sub__, __mul__, __truediv__ = map(_operator, ["add", "subtract", "multiply", "divide"])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DFPattern) and self.native is other.native

    __hash__ = Face.__hash__

    def has_attr(self, attrs: Mapping[str, Any]) -> DFPattern:
        return AttrPattern(self, attrs)

    def has_type(self, ttype: Any) -> DFPattern:
        return TypePattern(self, ttype)

    def has_dtype(self, dtype: Any) -> DFPattern:
        return DataTypePattern(self, dtype)

    def has_shape(self, shape: Any) -> DFPattern:
        return ShapePattern(self, shape)

    def optional(self, option_constructor: Callable[[DFPattern], DFPattern]) -> DFPattern:
        return self | option_constructor(self)

    def dominates(self, parent: DFPattern, path: DFPattern | None = None) -> DFPattern:
        return DominatorPattern(parent, path or wildcard(), self)

    def match(self, expr: Any) -> bool:
        return match(self, expr)

    def partition(self, expr: Any, attrs: Mapping[str, Any] | None = None, check: Check | None = None) -> Any:
        return partition(self, expr, attrs, check)


def as_pattern(pattern: object) -> Pattern:
    if not isinstance(pattern, DFPattern):
        raise TVMTypeError(f"expected a pattern, not {pattern!r}", span=here())
    native: Pattern = pattern.native
    return native


def _form(kind: type, parts: Iterable[DFPattern] | None = None, is_open: bool = False) -> Form:
    kinds = (graph.Call, graph.Apply) if kind is graph.Call else (kind,)
    return Form(kinds, None if parts is None else tuple(map(as_pattern, parts)), is_open)


def _typed(pattern: DFPattern, test: Callable[[Any], bool]) -> Satisfying:
    return Satisfying(as_pattern(pattern), lambda n, type_of: isinstance(n, graph.Node) and test(type_of(n)))


class WildcardPattern(DFPattern):
    def __init__(self) -> None:
        self.native = Wildcard()


class ExprPattern(DFPattern):
    def __init__(self, expr: Any) -> None:
        self.expr, self.native = expr, Exactly(unwrapped(expr))


class VarPattern(DFPattern):
    def __init__(self, name_hint: str = "") -> None:
        self.name = name_hint
        self.native = Satisfying(_form(graph.Var), lambda n, _: name_hint in ("", getattr(n, "name", "")))


class ConstantPattern(DFPattern):
    def __init__(self) -> None:
        self.native = _form(graph.Constant)


class CallPattern(DFPattern):
    def __init__(self, op: DFPattern, args: Sequence[Any] | None) -> None:
        self.op, self.args = op, None if args is None else list(args)
        self.native = _form(graph.Call, [op, *(args or ())], is_open=args is None)


class FunctionPattern(DFPattern):
    def __init__(self, params: Sequence[DFPattern] | None, body: DFPattern) -> None:
        self.params, self.body = params, body
        self.native = _form(graph.Function, [body, *(params or ())], is_open=params is None)


class IfPattern(DFPattern):
    def __init__(self, cond: DFPattern, true_branch: DFPattern, false_branch: DFPattern) -> None:
        self.cond, self.true_branch, self.false_branch = cond, true_branch, false_branch
        self.native = _form(graph.If, [cond, true_branch, false_branch])


class LetPattern(DFPattern):
    def __init__(self, var: DFPattern, value: DFPattern, body: DFPattern) -> None:
        self.var, self.value, self.body = var, value, body
        self.native = _form(graph.Let, [var, value, body])


class TuplePattern(DFPattern):
    def __init__(self, fields: Sequence[DFPattern] | None) -> None:
        self.fields, self.native = list(fields or ()), _form(graph.Tuple, fields)

    def __getitem__(self, index: int) -> DFPattern:
        return self.fields[index]


class TupleGetItemPattern(DFPattern):
    def __init__(self, tuple_value: DFPattern, index: int | None = None) -> None:
        self.tuple, self.index = tuple_value, -1 if index is None else index
        self.native = Satisfying(
            _form(graph.GetItem, [tuple_value]), lambda n, _: self.index in (-1, getattr(n, "index", -1))
        )


class AltPattern(DFPattern):
    def __init__(self, left: DFPattern, right: DFPattern) -> None:
        self.left, self.right, self.native = left, right, Either(as_pattern(left), as_pattern(right))


class TypePattern(DFPattern):
    def __init__(self, pattern: DFPattern, ttype: Any) -> None:
        self.pattern, self.type, wanted = pattern, ttype, as_type(ttype)
        self.native = _typed(pattern, lambda t: structurally_equal(t, wanted))


class DataTypePattern(DFPattern):
    def __init__(self, pattern: DFPattern, dtype: Any) -> None:
        self.pattern, self.dtype = pattern, dtype_name(dtype)
        self.native = _typed(
            pattern, lambda t: isinstance(t, graph.TensorType) and t.dtype.name == self.dtype
        )


class ShapePattern(DFPattern):
    def __init__(self, pattern: DFPattern, shape: Any) -> None:
        self.pattern, self.shape, wanted = pattern, shape, tuple(native_shape(shape))
        self.native = _typed(pattern, lambda t: isinstance(t, graph.TensorType) and t.shape == wanted)


class AttrPattern(DFPattern):
    """Of a call, of a function, or those that are registered for an operator."""

    def __init__(self, pattern: DFPattern, attrs: Mapping[str, Any]) -> None:
        self.pattern, self.attrs = pattern, attrs
        self._wanted, self.native = native_attrs(attrs), Satisfying(as_pattern(pattern), self._holds)

    def _holds(self, n: Subject, _: TypeOf) -> bool:
        found = face_of(n).get_attr if isinstance(n, graph.Operator) else getattr(n, "attrs", {}).get
        return all(found(name) == value for name, value in self._wanted.items())


class DominatorPattern(DFPattern):
    def __init__(self, parent: DFPattern, path: DFPattern, child: DFPattern) -> None:
        self.parent, self.path, self.child = parent, path, child
        self.native = Dominated(*map(as_pattern, (parent, path, child)))


wildcard, is_expr, is_constant, is_if, is_let = (
    WildcardPattern,
    ExprPattern,
    ConstantPattern,
    IfPattern,
    LetPattern,
)
is_tuple, is_tuple_get_item, dominates = TuplePattern, TupleGetItemPattern, DominatorPattern


def is_var(name: str = "") -> DFPattern:
    return VarPattern(name)


def is_op(op_name: str) -> DFPattern:
    return ExprPattern(face_of(find_operator(op_name)))


def has_type(ttype: Any, pattern: DFPattern | None = None) -> DFPattern:
    return TypePattern(pattern or wildcard(), ttype)


def has_dtype(dtype: Any, pattern: DFPattern | None = None) -> DFPattern:
    return DataTypePattern(pattern or wildcard(), dtype)


def has_shape(shape: Any, pattern: DFPattern | None = None) -> DFPattern:
    return ShapePattern(pattern or wildcard(), shape)


def has_attr(attrs: Mapping[str, Any], pattern: DFPattern | None = None) -> DFPattern:
    return AttrPattern(pattern or wildcard(), attrs)


def match(pattern: DFPattern, expr: Any) -> bool:
    subject = unwrapped(expr) if isinstance(expr, Face) else as_node(expr)
    return Matcher(subject).match(as_pattern(pattern), subject) is not None


def partition(
    pattern: DFPattern, expr: Any, attrs: Mapping[str, Any] | None = None, check: Check | None = None
) -> Any:
    root = bind_effects(graph.Module({"main": graph.Function((), as_node(expr))})).main.body
    accepts = (lambda n: bool(check(face_of(n)))) if check else None
    return face_of(regions.partition(as_pattern(pattern), root, native_attrs(attrs), accepts))


class DFPatternCallback:
    pattern: DFPattern
    require_type = rewrite_once = False

    def __init__(self, require_type: bool = False, rewrite_once: bool = False) -> None:
        self.require_type, self.rewrite_once = require_type, rewrite_once

    def rewrite(self, expr: Any) -> Any:
        return rewrite(self, expr)

    def callback(self, pre: Any, post: Any, node_map: Mapping[DFPattern, list[Any]]) -> Any:
        raise TVMTypeError(f"{type(self).__name__} must define `callback`", span=here())


def rewrite(
    callbacks: DFPatternCallback | Iterable[DFPatternCallback], expr: Any, mod: IRModule | None = None
) -> Any:
    """Apply the callbacks in turn until they change nothing."""
    active = [callbacks] if isinstance(callbacks, DFPatternCallback) else list(callbacks)
    root, module = as_node(expr), mod.native if mod else graph.Module()
    for _ in range(_MOST_ROUNDS):
        start = root
        for each in list(active):
            with raised_as(DiagnosticError):
                before = with_types(root, module) if each.require_type else root
            root = _rewritten(each, before, module)
            if each.rewrite_once and not structurally_equal(before, root):
                active.remove(each)
        # Inference replaces the variables that had no type.
        if structurally_equal(start, root, map_free_vars=True):
            return face_of(root)
    hint = "return `post` where nothing is left to do, or pass rewrite_once=True"
    raise TVMValueError(
        f"the callbacks still change the program after {_MOST_ROUNDS} rounds", span=here(), hint=hint
    )


def _rewritten(callback: DFPatternCallback, root: graph.Node, module: graph.Module) -> graph.Node:
    def replace(before: graph.Node, after: graph.Node, bindings: Bindings) -> graph.Node:
        node_map = {face_of(pattern): face_of(found) for pattern, found in bindings.items()}
        return as_node(callback.callback(face_of(before), face_of(after), node_map))

    return regions.rewrite_regions(as_pattern(getattr(callback, "pattern", None)), root, replace, module)
