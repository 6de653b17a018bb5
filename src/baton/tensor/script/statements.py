"""Write a script's statements as loop IR."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

from baton import scalar
from baton.base.errors import BatonError, ShapeError, UnsupportedError
from baton.base.span import here
from baton.loops import ir
from baton.loops.verify import MOST_LANES
from baton.scalar import Buffer, Expr, Facts, Load
from baton.tensor.requirements import require
from baton.tensor.script.bindings import Bindings, storage_type
from baton.tensor.script.expressions import OPERATORS, Pick, truth, unsupported
from baton.tensor.script.intrinsics import Grid, Loop


@dataclass
class _Returned:
    value: Any


class Tracer(Bindings):
    def run(self, arguments: Mapping[str, Any]) -> Any:
        """The function's result. Its loops go to the trace's builder."""
        for name, value in arguments.items():
            self._define(name, (self._call, name), value)
        returned = self._block(self.source.tree.body)
        return returned and returned.value

    def call(self, arguments: Mapping[str, Any]) -> Any:
        """As `run`, for a script that another calls."""
        return self._settled("result", self.run(arguments))

    def choose(self, test: Expr, then: Callable[[], Any], otherwise: Callable[[], Any], pick: Pick) -> Any:
        (a, first), (b, second) = self._aside(then), self._aside(otherwise)
        if not first and not second:
            return pick(test, a, b)
        chosen = self._b.allocate("chosen", (), storage_type(a, b))[()]
        for side, value, statements in ((self._b.when(test), a, first), (self._b.otherwise(), b, second)):
            with side:
                self._replay(statements, chosen, value)
        return chosen

    def _aside(self, evaluate: Callable[[], Any]) -> tuple[Any, list[ir.Stmt]]:
        """A value, and the statements of the scripts that it calls."""
        with self._b.collecting() as statements, self._inside("branch"):
            return evaluate(), statements

    def _replay(self, statements: list[ir.Stmt], target: Load, value: Any) -> None:
        for statement in statements:
            self._b.emit(statement)
        self._b.store(target, scalar.cast(value, target.dtype))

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
                result = self._settled("value", self.value(value)) if targets[1:] else self.value(value)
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
                self._while(test, body)
            case ast.With(managers, body):
                with ExitStack() as stack:
                    for item in managers:
                        entered = stack.enter_context(self.value(item.context_expr))
                        if item.optional_vars:
                            self._assign(item.optional_vars, entered)
                    return self._block(body)
            case ast.Assert(test, text):
                self._assert(truth(self.value(test)), str(self.value(text)) if text else ast.unparse(node))
            case ast.Return(value):
                if self._trace.depth > self._top:
                    raise UnsupportedError("a kernel script cannot return from inside a loop or a branch")
                return _Returned(value and self.value(value))
            case _:
                raise unsupported(node)
        return None

    def _assert(self, test: Expr | bool, message: str) -> None:
        if self._trace.depth == 0 and not scalar.as_condition(test).reads_memory:
            require(test, message)
        self._b.check(test, message)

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

    def _while(self, test: ast.expr, body: list[ast.stmt]) -> None:
        start = self._reads
        condition, statements = self._aside(lambda: scalar.as_condition(truth(self.value(test))))
        with ExitStack() as stack:
            if statements:
                going = self._b.variable("going", scalar.TRUE)
                stack.enter_context(self._b.repeat_while(going))
                self._replay(statements, going, condition)
                stack.enter_context(self._b.when(going))
            else:
                stack.enter_context(self._b.repeat_while(condition))
            with self._inside("loop"):
                self._opened_at[-1] = start
                self._block(body)

    def _unrolled(self, target: ast.expr, items: Any, body: list[ast.stmt]) -> _Returned | None:
        if isinstance(items, Buffer):
            raise UnsupportedError("a kernel script cannot loop over a tensor", hint="loop over its indices")
        for item in items:
            self._assign(target, item, afresh=True)
            try:
                if returned := self._block(body):
                    return returned
            except BatonError as error:
                error.notes.append(f"in the iteration {ast.unparse(target)} = {item}")
                raise
        return None

    def _for(self, target: ast.expr, sequence: Any, body: list[ast.stmt]) -> _Returned | None:
        if not isinstance(sequence, Loop | Grid):
            return self._unrolled(target, sequence, body)
        if isinstance(sequence, Grid):
            loops = [Loop.of(sequence.kind, extent) for extent in sequence.shape]
        else:  # The body may change what the start was read from.
            loops = [replace(sequence, start=self._settled("start", sequence.start))]
        names = [n.id for n in ast.walk(target) if isinstance(n, ast.Name)] + ["i"] * len(loops)
        with ExitStack() as stack:
            # Even a grid of no loops is a scope.
            stack.enter_context(self._b.scope())
            point = []
            for loop, name in zip(loops, names, strict=False):
                counter = stack.enter_context(self._b.loop(_count(loop), name, _kind(loop)))
                point.append(loop.start + counter * loop.step)
                if loop.tag:
                    self._trace.gpu.tags[counter] = loop.tag
            with self._inside("loop"):
                self._assign(target, tuple(point) if isinstance(sequence, Grid) else point[0], afresh=True)
                self._block(body)
        return None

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
                for part, item in zip(parts, self._settled("item", list(value)), strict=True):
                    self._assign(part, item, afresh)
            case ast.Subscript():
                place = self._writable(self.value(target))
                self._b.store(place, scalar.cast(value, place.dtype))
            case ast.Name(name):
                self._assign_name(name, (self._call, target), value, afresh)
            case _:
                raise unsupported(target)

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
    if isinstance(loop.start, int) and (loop.start, loop.step) == (0, 1):
        return loop.stop
    distance = loop.stop - loop.start if loop.step > 0 else loop.start - loop.stop
    count = distance if abs(loop.step) == 1 else (distance + abs(loop.step) - 1) // abs(loop.step)
    return scalar.simplify(count, Facts()) if isinstance(count, Expr) else count


def _kind(loop: Loop) -> ir.LoopKind:
    """A loop too long for one vector is an ordinary one."""
    is_too_long = isinstance(count := _count(loop), int) and count > MOST_LANES
    return ir.LoopKind.SERIAL if loop.kind is ir.LoopKind.VECTORIZED and is_too_long else loop.kind
