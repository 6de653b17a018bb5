"""Write a script's statements as loop IR.

A name is a plain binding until it turns out to need storage: when it is assigned inside a loop or branch
that it was defined outside, or is read after the branch that defined it. Then the script is traced again.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from baton import scalar
from baton.base.dtype import DType, index, int64
from baton.base.errors import BatonError, ShapeError, UnsupportedError, did_you_mean
from baton.base.span import here
from baton.loops import ir
from baton.loops.verify import MOST_LANES
from baton.scalar import Buffer, Const, Expr, Facts, Load, Var
from baton.scalar.build import unify
from baton.tensor.requirements import require
from baton.tensor.script.expressions import OPERATORS, Evaluator, Pick, truth, unsupported
from baton.tensor.script.intrinsics import Grid, Loop, Trace, tracing
from baton.tensor.script.source import Source

T = TypeVar("T")


class NeedsStorage(Exception):
    """The name first assigned at `site` must be a variable of `dtype`."""

    def __init__(self, site: Hashable, dtype: DType) -> None:
        self.site, self.dtype = site, dtype


def traced(write: Callable[[Trace], T]) -> tuple[T, Trace]:
    """Call `write` until it is known which names need storage."""
    stored: dict[Hashable, DType] = {}
    while True:
        token = tracing.set(trace := Trace(stored))
        try:
            return write(trace), trace
        except NeedsStorage as need:
            stored[need.site] = need.dtype
        finally:
            tracing.reset(token)


@dataclass
class _Binding:
    value: Any
    site: Hashable
    depth: int
    is_stored: bool = False
    ended_with: str | None = None
    """The kind of block that it was defined in, once that is over."""
    read_at: int = 0
    shadows: bool = False
    """Whether it hides a value of another kind, so that no storage could hold both."""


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
        self._reads = 0
        self._opened_at: list[int] = []
        """For each open block, how many names had been read before it."""
        self._call = trace.calls = trace.calls + 1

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
        chosen = self._b.allocate("chosen", (), _storage_type(a, b))[()]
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

    def lookup(self, name: str) -> Any:
        if (binding := self._names.get(name)) is None:
            if name not in self._outer:
                raise ShapeError(
                    f"{name} is not defined", hint=did_you_mean(name, [*self._names, *self._outer])
                )
            return self._outer[name]
        if binding.ended_with == "branch" and _is_scalar(binding.value) and not binding.shadows:
            raise NeedsStorage(binding.site, _storage_type(binding.value))
        if binding.ended_with:
            problem = f"{name} was defined inside a {binding.ended_with} that has ended"
            raise ShapeError(problem, hint=f"define it before the {binding.ended_with}")
        binding.read_at = self._reads = self._reads + 1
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
            case ast.Assert(test, message):
                self._assert(
                    truth(self.value(test)), str(self.value(message)) if message else ast.unparse(node)
                )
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
            point = [
                loop.start + stack.enter_context(self._b.loop(_count(loop), name, _kind(loop))) * loop.step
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
        self._opened_at.append(self._reads)
        yield
        self._opened_at.pop()
        self._trace.depth -= 1
        self._variables = variables
        for name, binding in self._names.items():
            earlier = before.get(name)
            if binding is earlier or (binding.is_stored and kind == "branch"):
                continue
            if (
                earlier
                and earlier.ended_with == "branch"
                and (kind == "loop" or binding.ended_with == "loop")
            ):
                self._names[name] = earlier  # If it is read later, it is the earlier one that needs storage.
            elif binding.ended_with != "loop":
                binding.ended_with = kind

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

    def _assign_name(self, name: str, site: Hashable, value: Any, afresh: bool) -> None:
        old = None if afresh else self._names.get(name)
        if old is None or old.ended_with:
            self._define(name, old.site if old and old.ended_with == "branch" else site, value)
        elif not old.is_stored and old.depth == self._trace.depth:
            self._define(name, site, value)
        elif not (_is_scalar(old.value) and _is_scalar(value)):
            # If the blocks opened since have not read the old value, no later iteration can want the new.
            if all(old.read_at <= start for start in self._opened_at[old.depth - self._top :][:1]):
                self._define(name, site, value)
                self._names[name].shadows = True
                return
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
            self._trace.variables.add(variable := Buffer(name, (), dtype))
            if self._variables:
                self._variables[-1].append(variable)
            else:
                self._b.emit(ir.Allocate((variable,), ir.NOTHING))
            self._b.store(variable[()], scalar.cast(value, dtype))
            self._names[name] = _Binding(variable[()], site, self._trace.depth, is_stored=True)
            return
        if isinstance(value, Buffer | Var) and value in self._trace.unnamed:
            self._trace.unnamed.remove(value)
            value.name = name  # type: ignore[misc]
        self._names[name] = _Binding(self._settled(name, value), site, self._trace.depth)

    def _settled(self, name: str, value: Any) -> Any:
        """`value` as it is now, whatever is stored later."""
        if type(value) in (tuple, list):
            return type(value)([self._settled(name, item) for item in value])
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
    if isinstance(loop.start, int) and (loop.start, loop.step) == (0, 1):
        return loop.stop
    distance = loop.stop - loop.start if loop.step > 0 else loop.start - loop.stop
    count = distance if abs(loop.step) == 1 else (distance + abs(loop.step) - 1) // abs(loop.step)
    return scalar.simplify(count, Facts()) if isinstance(count, Expr) else count


def _kind(loop: Loop) -> ir.LoopKind:
    """A loop too long for one vector is an ordinary one."""
    is_too_long = isinstance(count := _count(loop), int) and count > MOST_LANES
    return ir.LoopKind.SERIAL if loop.kind is ir.LoopKind.VECTORIZED and is_too_long else loop.kind


def _is_scalar(value: Any) -> bool:
    return isinstance(value, Expr | int | float)


def _storage_type(*values: Any) -> DType:
    dtype = unify(*values)[0].dtype
    return int64 if dtype is index else dtype
