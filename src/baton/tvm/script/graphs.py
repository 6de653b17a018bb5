"""`@R.function`: each assignment is a binding that a `BlockBuilder` emits."""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any

from baton import graph, scalar
from baton.base.errors import ShapeError, UnsupportedError, did_you_mean
from baton.tensor.script.expressions import Evaluator, unsupported
from baton.tensor.script.source import Dialect, Source
from baton.tvm import relax
from baton.tvm.error import DiagnosticError, raised_as
from baton.tvm.ir.module import IRModule
from baton.tvm.relax.block_builder import current_builder
from baton.tvm.relax.expr import shown
from baton.tvm.script.annotations import annotations_of
from baton.tvm.tir.function import PrimFunc

_attrs: ContextVar[dict[str, Any]] = ContextVar("function_attrs")


@dataclass(frozen=True)
class Deferred:
    """A function in a class, which cannot be built until its neighbours are known."""

    source: Source
    annotations: Mapping[str, Any]
    is_private: bool


@dataclass(frozen=True)
class MatchCast:
    value: Any
    struct_info: Any


def function(
    f: Callable[..., Any] | None = None,
    pure: bool = True,
    private: bool = False,
    check_well_formed: bool = True,
) -> Any:
    if f is None:
        return lambda given: function(given, pure, private)
    with raised_as(DiagnosticError):
        deferred = Deferred(Source(f, Dialect()), annotations_of(f), private)
        if f.__qualname__.split(".")[-2:-1] not in ([], ["<locals>"]):
            return deferred
        return ModuleWriter("", {}, {f.__name__: deferred}).finish()[f.__name__]


def func_attr(attrs: Mapping[str, Any]) -> None:
    _attrs.get().update(attrs)


def dataflow() -> Any:
    return current_builder().dataflow()


class ModuleWriter:
    """Writes each function when it is first needed, so that a call knows the type of its callee."""

    def __init__(self, name: str, kernels: Mapping[str, PrimFunc], functions: Mapping[str, Deferred]) -> None:
        self.name, self._functions, self._started = name, functions, set[str]()
        self.builder = relax.BlockBuilder(IRModule(kernels))

    def finish(self) -> IRModule:
        for name in self._functions:
            self.global_var(name)
        return self.builder.get()

    def global_var(self, name: str) -> Any:
        if name in self._functions and name not in self._started:
            self._started.add(name)
            _FunctionWriter(self, self._functions[name]).write(name)
        if name not in (mod := self.builder.get()):
            if name in self._started:
                raise UnsupportedError(f"{name} calls itself, which only a Relay function can")
            known = [*self._functions, *mod.prim_funcs]
            raise ShapeError(f"{self.name} has no function {name}", hint=did_you_mean(name, known))
        return shown(mod.get_global_var(name).native)


class _FunctionWriter(Evaluator):
    def __init__(self, module: ModuleWriter, deferred: Deferred) -> None:
        super().__init__(deferred.source)
        self._module, self._builder, self._deferred = module, module.builder, deferred
        self._names: dict[str, Any] = {module.name: module}
        self._outer = deferred.source.outer_names

    def write(self, name: str) -> None:
        tree, params = self.source.tree, []
        for arg in tree.args.args:
            with self.at(arg):
                params.append(relax.Var(arg.arg, self._deferred.annotations.get(arg.arg, ...)))
        self._names.update({param.name_hint: param for param in params})
        token = _attrs.set(attrs := dict[str, Any]())
        try:
            with self._builder.function(name, params, private=self._deferred.is_private):
                self._block(tree.body[:-1])
                with self.at(last := tree.body[-1]):
                    if not isinstance(last, ast.Return) or last.value is None:
                        raise ShapeError("a Relax function must end by returning a value")
                    written = self._builder.emit_func_output(self.value(last.value))
        finally:
            _attrs.reset(token)
        self._builder.update_func(written, self._builder.get()[name].with_attr(attrs))

    def lookup(self, name: str) -> Any:
        for names in (self._names, self._outer):
            if name in names:
                return names[name]
        raise ShapeError(f"{name} is not defined", hint=did_you_mean(name, [*self._names, *self._outer]))

    def _value(self, node: ast.expr) -> Any:
        match node:
            case ast.Attribute(ast.Name(owner), name) if self.lookup(owner) is self._module:
                return self._module.global_var(name)
            case ast.Lambda():
                return self._by_python(node)
            case ast.IfExp(test, then, otherwise):
                sides = [self._builder.scope(partial(self.value, side)) for side in (then, otherwise)]
                return relax.If(self.value(test), *sides)
        return super()._value(node)

    def _block(self, statements: Sequence[ast.stmt], outputs: Collection[ast.expr] = ()) -> None:
        for statement in statements:
            with self.at(statement):
                self._statement(statement, outputs)

    def _statement(self, node: ast.stmt, outputs: Collection[ast.expr]) -> None:
        match node:
            case ast.Pass():
                pass
            case ast.Expr(value):
                self.value(value)
            case ast.Assign([target], value) | ast.AnnAssign(target, _, ast.expr() as value):
                self._assign(target, self.value(value), outputs)
            case ast.With([ast.withitem(manager, None)], body):
                before, kept = dict(self._names), _outputs_of(body)
                with self.value(manager):
                    self._block(body, kept)
                local = {name for name, x in self._names.items() if isinstance(x, relax.DataflowVar)}
                self._names = before | {name: x for name, x in self._names.items() if name not in local}
            case ast.If(test, then, otherwise):
                self._branch(self.value(test), then, otherwise)
            case _:
                raise unsupported(node)

    def _branch(self, condition: Any, *sides: list[ast.stmt]) -> None:
        targets = [_target_of(side[-1]) if side else None for side in sides]
        if targets[0] is None or targets[1] is None or targets[0].id != targets[1].id:
            raise ShapeError("both sides of an `if` must end by assigning to one name")
        before, name = self._names, targets[0].id

        def result(side: list[ast.stmt]) -> Any:
            self._names = dict(before)
            *earlier, last = side
            self._block(earlier)
            if isinstance(last, ast.Assign | ast.AnnAssign) and last.value:
                return self.value(last.value)
            self._block([last])
            return self._names[name]

        results = [self._builder.scope(partial(result, side)) for side in sides]
        self._names = before
        self._assign(targets[0], relax.If(condition, *results), ())

    def _assign(self, target: ast.expr, value: Any, outputs: Collection[ast.expr]) -> None:
        if isinstance(target, ast.Tuple):
            whole = self._builder.emit(value) if isinstance(value, relax.Call) else value
            for part, item in zip(target.elts, whole, strict=True):
                self._assign(part, item, outputs)
            return
        if not isinstance(target, ast.Name):
            raise unsupported(target)
        if isinstance(value, MatchCast):
            value = self._builder.match_cast(value.value, value.struct_info, target.id)
            value = self._builder.emit_output(value, target.id) if target in outputs else value
        elif isinstance(value, scalar.Var) and value.name != target.id:
            value = graph.symbol(target.id) if value is not graph.symbol(value.name) else value
        elif _is_relax(value) and not isinstance(value, relax.GlobalVar):
            value = (self._builder.emit_output if target in outputs else self._builder.emit)(value, target.id)
        self._names[target.id] = value


def _is_relax(value: Any) -> bool:
    return isinstance(value, relax.Expr) or (isinstance(value, tuple) and any(map(_is_relax, value)))


def _target_of(node: ast.stmt) -> ast.Name | None:
    match node:
        case ast.Assign([ast.Name() as target]) | ast.AnnAssign(ast.Name() as target):
            return target
        case ast.If(_, [*_, last]):
            return _target_of(last)
    return None


def _outputs_of(body: list[ast.stmt]) -> list[ast.expr]:
    """The last assignment of each name that `R.output` lists."""
    nodes = [n for statement in body for n in ast.walk(statement)]
    last = {n.id: n for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    calls = [n for n in nodes if isinstance(n, ast.Call) and getattr(n.func, "attr", "") == "output"]
    return [last[x.id] for call in calls for x in call.args if isinstance(x, ast.Name) and x.id in last]
