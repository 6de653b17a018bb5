"""Run a graph on NumPy arrays, with no code generation. This defines what a program means."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from baton import scalar
from baton.base.errors import InputError, ShapeError
from baton.base.node import Recursion, trampoline
from baton.base.span import Span
from baton.graph.control import Constructor, Global, If, Let, Match, Pattern, RefCreate, RefRead, RefWrite
from baton.graph.expr import Apply, Call, Constant, Function, GetItem, Node, Tuple, Var
from baton.graph.module import Module
from baton.graph.reference import Evaluator, apply_operator
from baton.graph.scopes import Scope, Scopes, inputs_of
from baton.graph.types import ANY, TensorType, TupleType, Type
from baton.runtime.limits import DEEPEST_RECURSION
from baton.runtime.values import Data, Reference


class _Frame(dict[Any, Any]):
    """The values of one call's nodes and symbols. A closure keeps the frame that it was made in."""

    __slots__ = ("depth", "outer", "plan")

    def __init__(self, plan: _Plan, outer: _Frame | None, depth: int) -> None:
        self.plan, self.outer, self.depth = plan, outer, depth

    def __missing__(self, key: Any) -> Any:
        if (frame := self.holding(key)) is None:
            raise ShapeError(f"{key!r} is used where it has no value", span=getattr(key, "span", None))
        return frame[key]

    def holding(self, key: Any) -> _Frame | None:
        frame: _Frame | None = self
        while frame is not None and key not in frame:
            frame = frame.outer
        return frame


class _Plan(Scopes):
    """Scopes, and the values that can be dropped after each step."""

    def __init__(self, root: Node) -> None:
        super().__init__(root)
        scopes = [self.top, *(scope for inner in self.inner.values() for scope in inner)]
        self.inputs = {step: inputs_of(step) for scope in scopes for step in scope.steps}
        last_use = {x: step for step, inputs in self.inputs.items() for x in inputs if x in self.inputs}
        kept = {
            x for step, inputs in self.inputs.items() for x in inputs if self.home[x] is not self.home[step]
        }
        self.dying: dict[Node, list[Node]] = {}
        for x in last_use.keys() - kept - {scope.result for scope in scopes}:
            self.dying.setdefault(last_use[x], []).append(x)


@dataclass(slots=True, eq=False)
class Closure:
    function: Function
    frame: _Frame

    def __repr__(self) -> str:
        return f"<closure of {len(self.function.params)} parameters>"


@dataclass(slots=True)
class _TailCall:
    function: Any
    args: Sequence[Any]
    span: Span | None


class Interpreter:
    def __init__(self, module: Module, apply: Evaluator = apply_operator) -> None:
        """`apply` evaluates each call of an operator."""
        self._module, self._apply = module, apply
        self._globals: dict[str, Closure] = {}

    def call(self, function: str | Closure, args: Sequence[Any]) -> Any:
        callee = self._global(function) if isinstance(function, str) else function
        return trampoline(self._call(_TailCall(callee, args, None), 0))

    def evaluate(self, root: Node, given: Mapping[Any, Any]) -> Any:
        """`given` has a value for each free variable and symbol."""
        frame = _Frame(_Plan(root), None, 0)
        frame.update(given)
        return trampoline(self._run(frame.plan.top, frame, at_tail=False))

    def _global(self, name: str) -> Closure:
        if name not in self._globals:
            function = self._module[name]
            self._globals[name] = Closure(function, _Frame(_Plan(function), None, 0))
        return self._globals[name]

    def _call(self, result: Any, depth: int) -> Recursion[Any]:
        if depth > DEEPEST_RECURSION:
            raise InputError(
                f"the program recurses more than {DEEPEST_RECURSION} calls deep", span=result.span
            )
        while isinstance(call := result, _TailCall):
            if isinstance(call.function, Constructor):
                return Data(self._module.tag_of(call.function), call.function.name, tuple(call.args))
            function, outer = call.function.function, call.function.frame
            frame = _Frame(outer.plan, outer, depth)
            _bind(function.params, call.args, frame, call.span)
            result = yield from self._run(frame.plan.inner[function][0], frame, at_tail=True)
        return result

    def _run(self, scope: Scope, frame: _Frame, at_tail: bool) -> Recursion[Any]:
        plan, result = frame.plan, scope.result
        for step in scope.steps:
            inputs = [self._value(x, frame) for x in plan.inputs[step]]
            is_last = at_tail and step is result and step is scope.steps[-1]
            match step:
                case Let(var):
                    _bind([var], inputs, frame, step.span)
                case If():
                    frame[step] = yield self._run(plan.inner[step][0 if inputs[0] else 1], frame, is_last)
                case Match():
                    clause = plan.inner[step][_choose(step, inputs[0], frame)]
                    frame[step] = yield self._run(clause, frame, is_last)
                case Apply():
                    call = _TailCall(inputs[0], inputs[1:], step.span)
                    frame[step] = call if is_last else (yield self._call(call, frame.depth + 1))
                case Call(op, _, attrs):
                    known = attrs.with_extents({symbol: frame[symbol] for symbol in attrs.symbols})
                    frame[step] = self._apply(op, inputs, known, step.span)
                case _:
                    frame[step] = _simple_step(step, inputs, frame)
            for dead in plan.dying.get(step, ()):
                del frame[dead]
        value = self._value(result, frame)
        if isinstance(value, _TailCall):
            del frame[result]  # Or a closure of this frame would keep every later call's arguments alive.
        return value

    def _value(self, n: Node, frame: _Frame) -> Any:
        if isinstance(n, Constant | Constructor):
            return n.value if isinstance(n, Constant) else n
        return self._global(n.name) if isinstance(n, Global) else frame[n]


def _simple_step(step: Node, inputs: list[Any], frame: _Frame) -> Any:
    match step:
        case GetItem(_, position):
            return inputs[0][position]
        case Function():
            return Closure(step, frame)
        case RefCreate():
            return Reference(inputs[0])
        case RefRead():
            return inputs[0].value
        case RefWrite():
            inputs[0].value = inputs[1]
            return ()
    assert isinstance(step, Tuple)
    return tuple(inputs)


def _choose(match: Match, value: Any, frame: _Frame) -> int:
    for position, pattern in enumerate(match.patterns):
        if _fits(pattern, value, frame):
            return position
    raise InputError("no clause of the match fits the value", span=match.span)


def _fits(pattern: Pattern, value: Any, frame: _Frame) -> bool:
    if isinstance(pattern, Var):
        _bind([pattern], [value], frame, pattern.span)
    if isinstance(pattern, Var) or pattern is None:
        return True
    if pattern.constructor is not None and pattern.constructor.name != value.constructor:
        return False
    fields = value if pattern.constructor is None else value.fields
    return all(_fits(part, field, frame) for part, field in zip(pattern.parts, fields, strict=True))


def _bind(variables: Sequence[Var], values: Sequence[Any], frame: _Frame, span: Span | None) -> None:
    """Give variables their values and new symbols theirs, and check the other extents."""
    frame.update(zip(variables, values, strict=True))
    pending: list[tuple[Var, Type | None, Any]] = [(var, var.type, frame[var]) for var in variables]
    extents: list[tuple[Var, scalar.Extent, int]] = []
    for var, t, value in pending:
        if isinstance(t, TupleType):
            pending += [(var, *part) for part in zip(t.fields, value, strict=True)]
        elif isinstance(t, TensorType) and t.shape != value.shape:
            extents += [(var, a, b) for a, b in zip(t.shape, value.shape, strict=True) if a is not ANY]
    for _, extent, actual in extents:
        if isinstance(extent, scalar.Var) and frame.holding(extent) is None:
            frame[extent] = actual
    for var, extent, actual in extents:
        if (expected := scalar.evaluate(extent, frame)) != actual:
            raise InputError(
                f"%{var.name} is {var.type}, but has the extent {actual} for {expected}", span=span
            )


def evaluate(root: Node, given: Mapping[Any, Any] | None = None, module: Module | None = None) -> Any:
    """Return the value of an expression. `given` has a value for each of its free variables and symbols."""
    return Interpreter(module or Module()).evaluate(root, given or {})
