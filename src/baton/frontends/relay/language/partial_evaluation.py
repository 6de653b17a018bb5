"""Run as much of a program as can be run without its inputs, and write down the rest.

Every value has an atom that stands for it in the residual program, and perhaps a known form too: a tuple, a
constructor's value, a closure or a reference. Each step is written down whether or not its value is known;
removing dead code afterwards leaves only what was needed.
"""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from baton import scalar
from baton.base.errors import ShapeError
from baton.base.node import Recursion, each, trampoline
from baton.base.span import Span
from baton.frontends.relay.language.dead_code import eliminate_dead_code
from baton.graph import (
    ANY,
    Apply,
    Call,
    Constant,
    Constructor,
    Destructure,
    Function,
    GetItem,
    Global,
    If,
    Let,
    Match,
    Module,
    Node,
    RefCreate,
    RefRead,
    RefWrite,
    Tuple,
    Type,
    Var,
    walk,
)
from baton.graph.control import Pattern, map_pattern, under_lets
from baton.graph.expr import is_primitive, users
from baton.graph.inference import infer_types
from baton.graph.scopes import Scope, Scopes, inputs_of
from baton.graph.types import Hole, substitute_types, symbols_in, with_extents
from baton.passes.fold_constants import fold
from baton.passes.zero_divisors import warn_before_folding

MOST_UNROLLED = 1024
"""Calls of one function inside each other."""
FUEL = 50_000
"""Steps, beyond a few for each node of the module, after which no more calls are opened."""

_DEEPEST_IN_CLOSURE = 3
"""Calls opened inside a closure that may never be called. Without it, a chain of them is quadratic."""


@dataclass(eq=False, slots=True)
class _Value:
    atom: Node
    known: Any = None
    """A tuple of values, a `_Data`, a `_Closure` or a `_Cell`."""


@dataclass(eq=False, slots=True)
class _Data:
    constructor: str
    fields: Sequence[_Value]


@dataclass(eq=False, slots=True)
class _Frame:
    """What one call's nodes, symbols and type parameters stand for."""

    scopes: Scopes
    values: ChainMap[Node, _Value] = field(default_factory=ChainMap)
    extents: dict[scalar.Var, scalar.Var] = field(default_factory=dict)
    types: dict[Type, Type] = field(default_factory=dict)

    def inner(self) -> _Frame:
        return _Frame(self.scopes, self.values.new_child(), dict(self.extents), dict(self.types))

    def type(self, t: Type | None) -> Type | None:
        if t is None or getattr(t, "type_params", None):
            return None
        return with_extents(substitute_types(t, self.types), self.extents)

    def declare(self, var: Var) -> Var:
        """A new variable for `var`, which is given its value when the program runs."""
        self.values[var] = _Value(new := Var(var.name, type=self.type(var.type), span=var.span))
        return new

    def new_symbols(self, variables: Sequence[Var]) -> list[scalar.Var]:
        found = symbols_in(*(var.type for var in variables if var.type))
        return [symbol for symbol in found if symbol is not ANY and symbol not in self.extents]


@dataclass(eq=False, slots=True)
class _Closure:
    function: Function
    frame: _Frame


class _Cell:
    """The identity of a reference that the program itself made."""


def evaluate_partially(module: Module) -> Module:
    """`module` is typed."""
    closures = {name: _Closure(f, _Frame(Scopes(f))) for name, f in module.functions.items()}
    fuel = FUEL + 8 * sum(len(closure.frame.scopes.home) for closure in closures.values())
    evaluator = _Evaluator(closures)
    functions = {name: evaluator.global_function(closure, fuel) for name, closure in closures.items()}
    # A closure's types may have followed from a call that is now open, so drop it before they are asked for.
    return infer_types(eliminate_dead_code(replace(module, functions=functions)))


class _Evaluator:
    def __init__(self, globals_: dict[str, _Closure]) -> None:
        self._globals, self._fuel = globals_, 0
        self._called_in_place = _called_in_place(closure.function for closure in globals_.values())
        self._warned: set[Span | None] = set()
        self._code: list[tuple[Var, Node]] = []
        self._store: dict[_Cell, _Value] = {}
        self._open = Counter[Function]()
        self._undecided: frozenset[Function] = frozenset()
        """Those that were open at a branch that is taken at run time. Unrolling them might never end."""
        self._depth_left = -1

    def global_function(self, closure: _Closure, fuel: int) -> Function:
        self._fuel = fuel
        return trampoline(self._residual(closure))

    def _residual(self, closure: _Closure) -> Recursion[Function]:
        function, frame = closure.function, closure.frame.inner()
        frame.extents |= {symbol: symbol for symbol in frame.new_symbols(function.params)}
        params, store = tuple(map(frame.declare, function.params)), self._store
        self._store = {}
        self._open[function] += 1
        body = yield self._block(frame.scopes.inner[function][0], frame)
        self._open[function] -= 1
        self._store = store
        return replace(function, params=params, body=body, result=frame.type(function.result), type=None)

    def _block(self, scope: Scope, frame: _Frame) -> Recursion[Node]:
        """The code of a scope that may or may not run."""
        outer = self._code, self._undecided
        self._code, self._undecided = [], frozenset(+self._open)
        result = yield self._run(scope, frame)
        code, (self._code, self._undecided) = self._code, outer
        match code:
            case [*before, (var, last)] if var is result.atom and not (
                var.type or isinstance(last, Function)
            ):
                return under_lets(before, last)  # A call here is still a tail call.
        return under_lets(code, result.atom)

    def _emit(self, n: Node, known: Any = None, t: Type | None = None) -> _Value:
        self._code.append((var := Var("x", type=t, span=n.span), n))
        return _Value(var, known)

    def _run(self, scope: Scope, frame: _Frame) -> Recursion[_Value]:
        names = {step.value: step.var for step in scope.steps if isinstance(step, Let)}
        self._fuel -= len(scope.steps)
        for step in scope.steps:
            inputs = [self._value(x, frame) for x in inputs_of(step)]
            match step:
                case Let(var, value):
                    self._bind(var, inputs[0], value.type, frame)
                case Function() if step in self._called_in_place:
                    # Its code is written only if the call stays.
                    frame.values[step] = _Value(step, _Closure(step, frame))
                case Function():
                    frame.values[step] = yield from self._closure(step, names.get(step), frame)
                case Apply():
                    frame.values[step] = yield from self._apply(step, inputs[0], inputs[1:])
                case If() | Match():
                    frame.values[step] = yield from self._branch(step, inputs[0], frame)
                case _:
                    frame.values[step] = self._simple(step, inputs, frame)
        return self._value(scope.result, frame)

    def _value(self, n: Node, frame: _Frame) -> _Value:
        if isinstance(n, Global):
            return _Value(n, self._globals[n.name])
        return _Value(n) if isinstance(n, Constant | Constructor) else frame.values[n]

    def _bind(self, var: Var, value: _Value, given: Type | None, frame: _Frame) -> None:
        """A variable whose type names, checks or forgets extents stays in the program to do so."""
        if var.type is not None and given is not None and symbols_in(var.type) != symbols_in(given):
            frame.extents |= {symbol: scalar.Var(symbol.name) for symbol in frame.new_symbols([var])}
            value = self._emit(value.atom, value.known, frame.type(var.type))
        frame.values[var] = value

    def _simple(self, step: Node, inputs: list[_Value], frame: _Frame) -> _Value:
        atoms, subject = tuple([x.atom for x in inputs]), inputs[0].known if inputs else None
        match step:
            case Call(op, _, attrs):
                call = Call(op, atoms, attrs.with_extents(frame.extents), span=step.span)
                return self._folded(call, inputs) or self._emit(call)
            case Tuple():
                return self._emit(Tuple(atoms, span=step.span), tuple(inputs))
            case GetItem(_, position) if subject is not None:
                item: _Value = subject[position]
                return item
            case RefCreate():
                self._store[cell := _Cell()] = inputs[0]
                return self._emit(RefCreate(*atoms, span=step.span), cell)
            case RefRead() if subject in self._store:
                return self._store[subject]
            case RefWrite():
                if subject is None:
                    self._store.clear()
                else:
                    self._store[subject] = inputs[1]
                self._emit(RefWrite(*atoms, span=step.span))
                return self._emit(Tuple((), span=step.span), ())
        return self._emit(replace(step, type=None).with_operands(atoms))

    def _folded(self, call: Call, inputs: list[_Value]) -> _Value | None:
        try:
            result = fold(call := call.op.call(tuple(map(_literal, inputs)), call.attrs, call.span))
        except ShapeError:
            return None  # Like any failure, it belongs to the run that gets here.
        if isinstance(result, Call):
            return None
        if call.span not in self._warned and warn_before_folding(call):
            self._warned.add(call.span)
        return self._known(result)

    def _known(self, n: Node) -> _Value:
        if not isinstance(n, Tuple):
            return _Value(n)
        fields = tuple(map(self._known, n.fields))
        return self._emit(n.with_operands(tuple([x.atom for x in fields])), fields)

    def _closure(self, function: Function, name: Var | None, frame: _Frame) -> Recursion[_Value]:
        var = Var("f", span=function.span)
        value = _Value(var, None if is_primitive(function) else _Closure(function, frame))
        if name is not None:
            frame.values[name] = value
        depth, self._depth_left = self._depth_left, 0 if is_primitive(function) else _DEEPEST_IN_CLOSURE
        self._depth_left = min(self._depth_left, depth) if depth >= 0 else self._depth_left
        code = yield self._residual(_Closure(function, frame))
        self._depth_left = depth
        self._code.append((var, code))
        return value

    def _apply(self, step: Apply, callee: _Value, args: list[_Value]) -> Recursion[_Value]:
        is_opened = callee.known is not None and self._is_worth_opening(callee.known)
        if isinstance(callee.atom, Function) and not is_opened:
            callee = yield from self._closure(callee.atom, None, callee.known.frame)
        call = Apply(callee.atom, tuple([x.atom for x in args]), span=step.span)
        if isinstance(callee.atom, Constructor):
            return self._emit(call, _Data(callee.atom.name, args))
        if not is_opened:
            self._store.clear()
            return self._emit(call)
        function, frame = callee.known.function, callee.known.frame.inner()
        frame.types |= {param: Hole() for param in function.type_params}
        for param, value, arg in zip(function.params, args, step.args, strict=True):
            self._bind(param, value, arg.type, frame)
        self._open[function] += 1
        self._depth_left -= 1
        result: _Value = yield self._run(frame.scopes.inner[function][0], frame)
        self._depth_left += 1
        self._open[function] -= 1
        return result

    def _is_worth_opening(self, closure: _Closure) -> bool:
        function = closure.function
        return (
            self._fuel > 0
            and self._depth_left != 0
            and self._open[function] < MOST_UNROLLED
            and function not in self._undecided
            # Each call gives its parameters' symbols values of their own.
            and not closure.frame.new_symbols(function.params)
        )

    def _branch(self, step: If | Match, subject: _Value, frame: _Frame) -> Recursion[_Value]:
        scopes = frame.scopes.inner[step]
        if isinstance(step, If) and isinstance(subject.atom, Constant):
            taken: _Value = yield self._run(scopes[0 if subject.atom.value else 1], frame)
            return taken
        if isinstance(step, Match):
            for pattern, scope in zip(step.patterns, scopes, strict=True):
                if (verdict := _fits(pattern, subject, frame.values.__setitem__)) is None:
                    break
                if verdict:
                    matched: _Value = yield self._run(scope, frame)
                    return matched
            step = replace(step, patterns=tuple([map_pattern(p, frame.declare) for p in step.patterns]))
        before, after = self._store, dict(self._store)

        def side(scope: Scope) -> Recursion[Node]:
            self._store = dict(before)
            code: Node = yield self._block(scope, frame)
            for cell in [cell for cell, value in after.items() if self._store.get(cell) is not value]:
                del after[cell]
            return code

        bodies = yield from each(map(side, scopes))
        self._store = after
        return self._emit(replace(step, type=None).with_operands((subject.atom, *bodies)))


def _called_in_place(roots: Iterable[Function]) -> set[Node]:
    """The functions whose only use is to be called, once."""
    uses = users(walk(*roots))
    callees = (n.function for n in uses if isinstance(n, Apply))
    return {f for f in callees if isinstance(f, Function) and len(uses[f]) == 1 and not is_primitive(f)}


def _fits(pattern: Pattern, value: _Value, bind: Callable[[Node, _Value], None]) -> bool | None:
    """None if it cannot be known yet."""
    if not isinstance(pattern, Destructure):
        if pattern is not None:
            bind(pattern, value)
        return True
    if value.known is None:
        return None
    if pattern.constructor and pattern.constructor.name != value.known.constructor:
        return False
    fields = value.known.fields if pattern.constructor else value.known
    verdicts = [_fits(part, x, bind) for part, x in zip(pattern.parts, fields, strict=True)]
    return False if False in verdicts else None if None in verdicts else True


def _literal(value: _Value) -> Node:
    return Tuple(tuple(map(_literal, value.known))) if isinstance(value.known, tuple) else value.atom
