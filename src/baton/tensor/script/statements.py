"""Write a script's statements as loop IR.

A name is a plain binding until it turns out to need storage: when it is assigned inside a loop or branch
that it was defined outside, or is read after the branch that defined it. Then the script is traced again.
"""

from __future__ import annotations

import ast
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

from baton import scalar
from baton.base.dtype import DType, index, int64
from baton.base.errors import ShapeError, UnsupportedError, did_you_mean
from baton.base.span import here
from baton.loops import ir
from baton.scalar import Buffer, Const, Expr, Facts, Load, Var
from baton.scalar.build import unify
from baton.tensor.requirements import require
from baton.tensor.script.expressions import OPERATORS, Evaluator, truth, unsupported
from baton.tensor.script.intrinsics import Grid, Loop, Trace
from baton.tensor.script.source import Source


class NeedsStorage(Exception):
    """The name first assigned at `site` must be a variable of `dtype`."""

    def __init__(self, site: Hashable, dtype: DType) -> None:
        self.site, self.dtype = site, dtype


@dataclass
class _Binding:
    value: Any
    site: Hashable
    depth: int
    is_stored: bool = False
    ended_with: str | None = None
    """The kind of block that it was defined in, once that is over."""


@dataclass
class _Returned:
    value: Any


class Tracer(Evaluator):
    def __init__(self, source: Source, trace: Trace) -> None:
        super().__init__(source)
        self._trace, self._b, self._stored = trace, trace.builder, trace.stored
        self._outer = source.outer_names
        self._names: dict[str, _Binding] = {}
        self._variables: list[list[Buffer]] = []
        self._top = trace.depth
        self._call = trace.calls = trace.calls + 1

    def run(self, arguments: Mapping[str, Any]) -> Any:
        """The function's result. Its loops go to the trace's builder."""
        for name, value in arguments.items():
            self._define(name, (self._call, name), value)
        returned = self._block(self.source.tree.body)
        return returned and returned.value

    def lookup(self, name: str) -> Any:
        if (binding := self._names.get(name)) is None:
            if name not in self._outer:
                raise ShapeError(
                    f"{name} is not defined", hint=did_you_mean(name, [*self._names, *self._outer])
                )
            return self._outer[name]
        if binding.ended_with == "branch" and _is_scalar(binding.value):
            raise NeedsStorage(binding.site, _storage_type(binding.value))
        if binding.ended_with:
            problem = f"{name} was defined inside a {binding.ended_with} that has ended"
            raise ShapeError(problem, hint=f"define it before the {binding.ended_with}")
        return binding.value

    def _block(self, statements: Sequence[ast.stmt]) -> _Returned | None:
        for statement in statements:
            with self.at(statement):
                if returned := self._statement(statement):
                    return returned
        return None

    def _statement(self, node: ast.stmt) -> _Returned | None:
        match node:
            case ast.Pass():
                pass
            case ast.Expr(value):
                self.value(value)
            case ast.Assign(targets, value):
                result = self.value(value)
                for target in targets:
                    self._assign(target, result)
            case ast.AnnAssign(target, _, ast.expr() as value):
                self._assign(target, self.value(value))
            case ast.AugAssign(target, op, value) if type(op) in OPERATORS:
                self._update(target, op, self.value(value))
            case ast.If(test, then, otherwise):
                return self._branch(truth(self.value(test)), then, otherwise)
            case ast.For(target, sequence, body, []):
                return self._for(target, self.value(sequence), body)
            case ast.While(test, body, []):
                with self._b.repeat_while(scalar.as_condition(truth(self.value(test)))), self._inside("loop"):
                    self._block(body)
            case ast.With(managers, body):
                with ExitStack() as stack:
                    for item in managers:
                        entered = stack.enter_context(self.value(item.context_expr))
                        if item.optional_vars:
                            self._assign(item.optional_vars, entered)
                    return self._block(body)
            case ast.Assert(test, message):
                self._assert(truth(self.value(test)), self.value(message) if message else ast.unparse(node))
            case ast.Return(value):
                if self._trace.depth > self._top:
                    raise UnsupportedError("a kernel script cannot return from inside a loop or a branch")
                return _Returned(value and self.value(value))
            case _:
                raise unsupported(node)
        return None

    def _assert(self, test: Expr | bool, complaint: str) -> None:
        if self._trace.depth == 0 and not scalar.as_condition(test).reads_memory:
            require(test, complaint)
        self._b.check(test, complaint)

    def _branch(self, test: Expr | bool, then: list[ast.stmt], otherwise: list[ast.stmt]) -> _Returned | None:
        if isinstance(test, bool):
            return self._block(then if test else otherwise)
        with self._variables_of_branches():
            with self._b.when(test), self._inside("branch"):
                self._block(then)
            if otherwise:
                with self._b.otherwise(), self._inside("branch"):
                    self._block(otherwise)
        return None

    @contextmanager
    def _variables_of_branches(self) -> Iterator[None]:
        """A variable that a branch defines outlives it, so its storage comes before the outermost `if`."""
        pending: list[Buffer] = []
        self._variables.append(pending)
        with self._b.collecting() as statements:
            yield
        self._variables.pop()
        if self._variables:
            self._variables[-1] += pending
        elif pending:
            self._b.emit(ir.Allocate(tuple(pending), ir.NOTHING))
        self._b.emit(ir.sequence(statements))

    def _for(self, target: ast.expr, sequence: Any, body: list[ast.stmt]) -> _Returned | None:
        if not isinstance(sequence, Loop | Grid):
            for item in sequence:
                self._assign(target, item, afresh=True)
                if returned := self._block(body):
                    return returned
            return None
        if isinstance(sequence, Grid):
            loops = [Loop.of(sequence.kind, extent) for extent in sequence.shape]
        else:  # The body may change what the start was read from.
            loops = [replace(sequence, start=self._settled("start", sequence.start))]
        names = [n.id for n in ast.walk(target) if isinstance(n, ast.Name)] + ["i"] * len(loops)
        with ExitStack() as stack:
            # Even a grid of no loops is a scope.
            stack.enter_context(self._b.scope())
            point = [
                loop.start + stack.enter_context(self._b.loop(_count(loop), name, loop.kind)) * loop.step
                for loop, name in zip(loops, names, strict=False)
            ]
            with self._inside("loop"):
                self._assign(target, tuple(point) if isinstance(sequence, Grid) else point[0], afresh=True)
                self._block(body)
        return None

    @contextmanager
    def _inside(self, kind: str) -> Iterator[None]:
        variables = self._variables
        self._variables = [] if kind == "loop" else variables
        self._trace.depth += 1
        before = dict(self._names)
        yield
        self._trace.depth -= 1
        self._variables = variables
        for name, binding in self._names.items():
            if binding is not before.get(name) and not (binding.is_stored and kind == "branch"):
                binding.ended_with = "loop" if binding.ended_with == "loop" else kind

    def _update(self, target: ast.expr, op: ast.operator, value: Any) -> None:
        old = self.value(target)
        is_sum = isinstance(op, ast.Add) and isinstance(old, Load) and isinstance(value, Expr)
        if is_sum and value.dtype is old.dtype and isinstance(target, ast.Subscript):
            self._b.add_to(self._writable(old), value)  # As a reduction, which a schedule may reorder.
        else:
            self._assign(target, OPERATORS[type(op)](old, value))

    def _assign(self, target: ast.expr, value: Any, afresh: bool = False) -> None:
        match target:
            case ast.Tuple(parts) | ast.List(parts):
                # All are read before any is written, so that `a, b = b, a` swaps.
                for part, item in zip(parts, [self._settled("item", item) for item in value], strict=True):
                    self._assign(part, item, afresh)
            case ast.Subscript():
                place = self._writable(self.value(target))
                self._b.store(place, scalar.cast(value, place.dtype))
            case ast.Name(name):
                self._assign_name(name, (self._call, target), value, afresh)
            case _:
                raise unsupported(target)

    def _assign_name(self, name: str, site: Hashable, value: Any, afresh: bool) -> None:
        old = None if afresh else self._names.get(name)
        if old is None or old.ended_with:
            self._define(name, old.site if old and old.ended_with == "branch" else site, value)
        elif not old.is_stored and old.depth == self._trace.depth:
            self._define(name, site, value)
        elif not (_is_scalar(old.value) and _is_scalar(value)):
            raise UnsupportedError(
                f"only a number can be assigned again inside a loop or a branch, and {name} is not one"
            )
        elif (dtype := _storage_type(old.value, value)) is not self._stored.get(
            old.site
        ) or not old.is_stored:
            raise NeedsStorage(old.site, dtype)
        else:
            self._b.store(old.value, scalar.cast(value, dtype))

    def _define(self, name: str, site: Hashable, value: Any) -> None:
        if site in self._stored and _is_scalar(value):
            if (dtype := _storage_type(scalar.const(0, self._stored[site]), value)) is not self._stored[site]:
                raise NeedsStorage(site, dtype)
            variable = Buffer(name, (), dtype)
            if self._variables:
                self._variables[-1].append(variable)
            else:
                self._b.emit(ir.Allocate((variable,), ir.NOTHING))
            self._b.store(variable[()], scalar.cast(value, dtype))
            self._names[name] = _Binding(variable[()], site, self._trace.depth, is_stored=True)
            return
        if isinstance(value, Buffer) and value in self._trace.writable and value.name in ("local", "out"):
            value.name = name
        self._names[name] = _Binding(self._settled(name, value), site, self._trace.depth)

    def _settled(self, name: str, value: Any) -> Any:
        """`value` as it is now, whatever is stored later."""
        if isinstance(value, Expr) and value.reads_memory:
            return self._b.let(Var(name, value.dtype, signed=True), value)
        return value.value if isinstance(value, Const) and value.dtype is index else value

    def _writable(self, place: Any) -> Load:
        if not isinstance(place, Load) or place.buffer not in self._trace.writable:
            what = f"the input {place.buffer.name}" if isinstance(place, Load) else "a Python sequence"
            raise ShapeError(
                f"a kernel script cannot write to {what}", span=here(), hint="allocate a tensor to write to"
            )
        return place


def _count(loop: Loop) -> Any:
    if not isinstance(loop.step, int) or not loop.step:
        raise ShapeError(f"the step of a loop must be a known integer other than 0, not {loop.step}")
    distance = loop.stop - loop.start if loop.step > 0 else loop.start - loop.stop
    count = distance if abs(loop.step) == 1 else (distance + abs(loop.step) - 1) // abs(loop.step)
    return scalar.simplify(count, Facts()) if isinstance(count, Expr) else count


def _is_scalar(value: Any) -> bool:
    return isinstance(value, Expr | int | float)


def _storage_type(*values: Any) -> DType:
    dtype = unify(*values)[0].dtype
    return int64 if dtype is index else dtype
