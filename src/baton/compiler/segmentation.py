"""Split a typed program into straight-line segments, and the routines that join them.

Every unknown extent gets a symbol on the way, so a segment is typed as exactly as a static graph is.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from baton import ops, scalar
from baton.base.errors import ShapeError
from baton.base.names import Names
from baton.base.node import Recursion, trampoline
from baton.base.span import located
from baton.compiler.interface import require_shallow_tuples
from baton.compiler.routines import Label, RoutineWriter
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
    TensorType,
    Tuple,
    TupleType,
    Type,
    Var,
)
from baton.graph.control import Pattern
from baton.graph.operator import typing_of
from baton.graph.scopes import Scope, Scopes, inputs_of
from baton.ops.slicing import MOST_SYMBOLIC_PIECES, in_tiers
from baton.passes.inline import inline_literal_calls
from baton.scalar import Extent

_SELF = 0
"""The register that holds the running closure."""


def split_into_segments(module: Module, entries: Sequence[str]) -> list[RoutineWriter]:
    """Return the routines of `entries`, in order, and then those of everything that they use."""
    require_shallow_tuples(module)
    segmenter = _Segmenter(module)
    for name in entries:
        segmenter.routine_of(name)
    while segmenter.unwritten:
        segmenter.write_global(*segmenter.unwritten.pop())
    return segmenter.routines


class _Segmenter:
    def __init__(self, module: Module) -> None:
        self._module = module
        self.routines: list[RoutineWriter] = []
        self.unwritten: list[tuple[RoutineWriter, Function]] = []
        self._numbers: dict[str, int] = {}
        self._values: dict[Node, Node] = {}
        self._extents: ChainMap[scalar.Var, Extent] = ChainMap()
        """What each symbol of the program stands for."""
        self._sources: ChainMap[scalar.Var, Var] = ChainMap()
        self._recursive: dict[Node, Var] = {}
        self._names = Names()
        """Of new symbols. A signature tells symbols apart by their names."""

    def routine_of(self, name: str) -> int:
        if name not in self._numbers:
            self._numbers[name] = len(self.routines)
            self.unwritten.append((self._new_routine(name), inline_literal_calls(self._module[name])))
        return self._numbers[name]

    def _new_routine(self, name: str) -> RoutineWriter:
        self.routines.append(routine := RoutineWriter(name, self._sources))
        routine.new_register()
        return routine

    def write_global(self, routine: RoutineWriter, function: Function) -> None:
        self._values = {}
        trampoline(self._function(routine, function, Scopes(function)))

    def _function(self, w: RoutineWriter, function: Function, scopes: Scopes) -> Recursion[None]:
        registers = [w.new_register() for _ in function.params]
        with self._nested():
            for param, register in zip(function.params, registers, strict=True):
                with located(param.span):
                    self._values[param] = self._received(w, register, param.type, param.name, binds=True)
            yield self._body(w, scopes.inner[function][0], scopes, None)

    @contextmanager
    def _nested(self) -> Iterator[None]:
        for symbols in (self._extents, self._sources):
            symbols.maps.insert(0, {})
        yield
        del self._extents.maps[0], self._sources.maps[0]

    def _body(self, w: RoutineWriter, scope: Scope, scopes: Scopes, target: int | None) -> Recursion[None]:
        """Leave the scope's value in the register `target`, or return it if there is none."""
        last = scope.result if target is None and scope.steps and scope.steps[-1] is scope.result else None
        yield from self._steps(w, scope, scopes, last)
        if not (
            isinstance(last, If | Match)
            or (isinstance(last, Apply) and not isinstance(last.function, Constructor))
        ):
            source = w.register(self._value(w, scope.result))
            w.emit(*(("return", source) if target is None else ("move", target, source)))
        w.close_segment()

    def _steps(self, w: RoutineWriter, scope: Scope, scopes: Scopes, tail: Node | None) -> Recursion[None]:
        self._recursive |= {step.value: step.var for step in scope.steps if isinstance(step, Let)}
        for step in scope.steps:
            with located(step.span):
                match step:
                    case Function():
                        self._values[step] = yield from self._closure(w, step, scopes)
                    case If() | Match():
                        yield from self._branches(w, step, scopes, step is tail)
                    case Apply():
                        self._apply(w, step, step is tail)
                    case _:
                        self._values[step] = self._simple(
                            w, step, [self._value(w, x) for x in inputs_of(step)]
                        )

    def _value(self, w: RoutineWriter, n: Node) -> Node:
        if isinstance(n, Constant):
            return n
        if isinstance(n, Global | Constructor):
            number = self.routine_of(n.name) if isinstance(n, Global) else self._constructor_routine(n)
            return w.var(n.name, n.type, w.result_of("closure", number, ()))
        if n not in self._values:
            raise ShapeError(f"{n!r} is used where it has no value", span=n.span)
        return self._values[n]

    def _simple(self, w: RoutineWriter, step: Node, inputs: list[Node]) -> Node:
        match step:
            case Call(op, _, attrs):
                operands = tuple(map(w.operand, inputs))
                return self._call(w, op.call(operands, attrs.with_extents(self._extents), step.span))
            case Let(var):
                self._values[var] = self._conformed(w, inputs[0], var.type, var.name)
                return self._values[var]
            case Tuple():
                return Tuple(tuple(inputs))
            case GetItem(_, position):
                return inputs[0].operands[position]
            case RefWrite():
                w.emit("write", *w.each_register(inputs))
                return Tuple(())
        assert isinstance(step, RefCreate | RefRead)
        register = w.result_of("read" if isinstance(step, RefRead) else "reference", w.register(inputs[0]))
        return self._received(w, register, step.type)

    def _call(self, w: RoutineWriter, call: Call) -> Node:
        typing = typing_of(call)
        if call.op is ops.concatenate and len(call.args) > MOST_SYMBOLIC_PIECES:
            return in_tiers(call.args, lambda parts: w.add(call.op.call(tuple(parts), call.attrs, call.span)))
        if not typing.is_staged:
            return w.add(call)
        if call.op is ops.read_extents:
            return self._received(
                w, w.result_of("extents", w.register(call.args[0]), _place(call)), call.type
            )
        if call.op.on_containers:
            name = call.op.name.rpartition(".")[2]
            attrs = tuple([pair for pair in call.attrs.items() if pair[0] != "type"])
            result = w.result_of("container", name, w.each_register(call.args), attrs, _place(call))
            return self._received(w, result, call.type)
        operands = list(call.args)
        for requirement in typing.requirements:
            message = f"{call.op.short_name}: {requirement.message}"
            operands[0] = w.add(ops.provided(operands[0], condition=requirement.condition, complaint=message))
        params = [Var("operand", type=x.type) for x in operands]
        self._values.update(zip(params, operands, strict=True))
        scopes = Scopes(call.op.expand(params, call.attrs, call.span))
        trampoline(self._steps(w, scopes.top, scopes, None))
        return self._value(w, scopes.top.result)

    def _apply(self, w: RoutineWriter, step: Apply, is_tail: bool) -> None:
        function, *operands = inputs_of(step)
        args = w.each_register(self._value(w, x) for x in operands)
        if isinstance(step.function, Constructor):
            result = w.result_of("construct", self._module.tag_of(step.function), step.function.name, args)
        elif is_tail:
            w.emit("tail_call", w.register(self._value(w, function)), args)
            return
        else:
            result = w.result_of("call", w.register(self._value(w, function)), args)
        self._values[step] = self._received(w, result, step.type)

    def _constructor_routine(self, constructor: Constructor) -> int:
        w = self._new_routine(constructor.name)
        fields = tuple([w.new_register() for _ in constructor.fields])
        w.emit("return", w.result_of("construct", self._module.tag_of(constructor), constructor.name, fields))
        return len(self.routines) - 1

    def _closure(self, w: RoutineWriter, function: Function, scopes: Scopes) -> Recursion[Node]:
        var, number = self._recursive.get(function), len(self.routines)
        inner = self._new_routine(f"{w.name}.{var.name if var else 'fn'}")
        if var is not None:
            self._values[var] = inner.var(var.name, var.type, _SELF)
        yield self._function(inner, function, scopes)
        return w.var(
            "closure", function.type, w.result_of("closure", number, w.each_register(inner.captures))
        )

    def _branches(self, w: RoutineWriter, step: If | Match, scopes: Scopes, is_tail: bool) -> Recursion[None]:
        subject = w.register(self._value(w, inputs_of(step)[0]))
        w.close_segment()
        target, end = None if is_tail else w.new_register(), Label()
        for position, scope in enumerate(scopes.inner[step]):
            following = Label()
            with self._nested():
                if isinstance(step, Match):
                    self._test(w, step.patterns[position], subject, following)
                elif position == 0:
                    w.emit("unless", subject, following)
                yield self._body(w, scope, scopes, target)
            w.emit("jump", end)
            w.place(following)
        w.emit("fail", "no clause of the match fits the value", _place(step))
        w.place(end)
        if target is not None:
            self._values[step] = self._received(w, target, step.type)

    def _test(self, w: RoutineWriter, pattern: Pattern, subject: int, otherwise: Label) -> None:
        if isinstance(pattern, Var):
            self._values[pattern] = self._received(w, subject, pattern.type, pattern.name, binds=True)
        elif isinstance(pattern, Destructure):
            if pattern.constructor is not None:
                subject = w.result_of(
                    "destructure", subject, self._module.tag_of(pattern.constructor), otherwise
                )
            for position, part in enumerate(pattern.parts):
                self._test(w, part, w.result_of("field", subject, position), otherwise)

    def _received(
        self, w: RoutineWriter, register: int, t: Type | None, name: str = "value", binds: bool = False
    ) -> Node:
        """Return a node for the value in a register.

        With `binds`, the new symbols of its type stand for its extents.
        """
        if isinstance(t, TupleType):
            fields = [
                (w.result_of("field", register, i), part, f"{name}.{i}") for i, part in enumerate(t.fields)
            ]
            return Tuple(tuple([self._received(w, *field, binds) for field in fields]))
        if not isinstance(t, TensorType) or t.is_static:
            return w.var(name, t, register)

        def extent(n: Extent) -> Extent:
            if (known := self._known(n)) is not None:
                return known
            is_bound = binds and n is not ANY and isinstance(n, scalar.Var)
            return n if is_bound else scalar.Var(self._names.fresh("any"))

        shape = list(map(extent, t.shape))
        var = w.var(name, TensorType(tuple(map(scalar.as_extent, shape)), t.dtype), register)
        self._sources.update(
            {n: var for n in var.shape if isinstance(n, scalar.Var) and n not in self._sources}
        )
        return var

    def _known(self, extent: Extent) -> scalar.Expr | None:
        """Rewrite an extent in the symbols that have values here, or return None if it cannot be."""
        if all(symbol in self._extents or symbol in self._sources for symbol in scalar.variables(extent)):
            return scalar.substitute(scalar.as_expr(extent), self._extents)
        return None

    def _conformed(self, w: RoutineWriter, value: Node, t: Type | None, name: str) -> Node:
        """Give `value` the declared type `t`.

        New symbols take its extents, and the other extents are checked.
        """
        if isinstance(t, TupleType) and t is not value.type:
            return Tuple(
                tuple(
                    [
                        self._conformed(w, x, part, name)
                        for x, part in zip(value.operands, t.fields, strict=True)
                    ]
                )
            )
        if not isinstance(t, TensorType) or t is value.type:
            return value
        shape: list[Extent] = []
        for wanted, actual in zip(t.shape, value.shape, strict=True):
            known = self._known(wanted)
            if known is None and wanted is not ANY and isinstance(wanted, scalar.Var):
                self._extents[wanted] = actual
            shape.append(actual if known is None else scalar.as_extent(known))
        if tuple(shape) == value.shape:
            return value
        equal = scalar.all_of(map(scalar.equal, shape, value.shape))
        checked = w.add(ops.provided(w.operand(value), condition=equal, complaint=f"%{name} is not {t}"))
        return w.add(ops.reshape(checked, shape=shape))


def _place(n: Node) -> tuple[str, ...]:
    return tuple(n.span.excerpt()) if n.span else ()
