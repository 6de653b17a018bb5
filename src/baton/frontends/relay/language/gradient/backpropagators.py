"""The gradient of any program, with closures and references.

Each float tensor is paired with a reference that gathers its gradient. Each function takes one more
parameter, the tape: a reference to a closure that undoes everything done so far. An operator call replaces
that closure by one that passes its result's gradient to its operands, and then calls the old one.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from baton import ops
from baton.base.node import Recursion, each, post_order, trampoline
from baton.base.span import located
from baton.frontends.differentiation import gradients_of
from baton.graph import (
    Apply,
    Call,
    Constant,
    Constructor,
    DataDefinition,
    DataType,
    Destructure,
    Function,
    FuncType,
    GetItem,
    Global,
    Let,
    Match,
    Module,
    Node,
    RefCreate,
    RefRead,
    RefType,
    RefWrite,
    TensorType,
    Tuple,
    TupleType,
    Type,
    Var,
    constant,
)
from baton.graph.control import Pattern, globals_in, under_lets
from baton.graph.scopes import Scope, Scopes, inputs_of
from baton.graph.types import map_type

_NOTHING = TupleType(())
_TAPE = RefType(FuncType((), _NOTHING, ()))


def seeded_part(result: Node, t: Type | None, of_first_field: bool) -> tuple[Node, Type | None]:
    """Return the part of a function's result that is differentiated, and its type."""
    while of_first_field and isinstance(t, TupleType) and t.fields:
        result, t = GetItem(result, 0), t.fields[0]
    return result, t


def with_backpropagators(module: Module, name: str, of_first_field: bool = False) -> Module:
    function, lifter = module[name], _Lifter(module)
    used = post_order(globals_in(function), lambda each: globals_in(module[each]))
    functions = {lifter.name(each): lifter.global_function(module[each]) for each in used}
    types = {lifter.name(data.name): lifter.definition(data) for data in module.types.values()}
    with located(function.span):
        code, params = (
            _Code(),
            [Var(param.name, type=param.type, span=param.span) for param in function.params],
        )
        tape = code.let(RefCreate(Function((), Tuple(()))))
        inputs = [code.let(_paired(code, param, param.type)) for param in params]
        result = code.let(Apply(lifter.global_function(function), (tape, *inputs)))
        for y, t in _floats(*seeded_part(result, function.body.type, of_first_field)):
            _accumulate(code, y, _filled_like(code.let(GetItem(y, 0), t), 1))
        code.let(Apply(RefRead(tape), ()))
        gradients = [_unpaired(code, x, param.type, True) for x, param in zip(inputs, params, strict=True)]
        body = Tuple((_unpaired(code, result, function.body.type), Tuple(tuple(gradients))))
        entry = Function(tuple(params), under_lets(code, body))
    return Module({**module.functions, **functions, name: entry}, {**module.types, **types})


class _Code(list[tuple[Var, Node]]):
    def let(self, value: Node, t: Type | None = None) -> Var:
        self.append((var := Var("x", type=t), value))
        return var


class _Lifter:
    def __init__(self, module: Module) -> None:
        self._module, self._suffix = module, "_with_tape"
        while any(name.endswith(self._suffix) for name in (*module.functions, *module.types)):
            self._suffix += "_"

    def name(self, name: str) -> str:
        return name + self._suffix

    def type(self, root: Type) -> Type:
        def lifted(t: Type) -> Type:
            if isinstance(t, FuncType):
                return FuncType((_TAPE, *t.params), t.result, t.type_params)
            if isinstance(t, DataType):
                return DataType(self.name(t.name), t.args)
            return TupleType((t, RefType(t))) if _is_float(t) else t

        return map_type(root, lifted)

    def definition(self, data: DataDefinition) -> DataDefinition:
        return DataDefinition(
            self.name(data.name), data.params, tuple(map(self._constructor, data.constructors))
        )

    def _constructor(self, c: Constructor) -> Constructor:
        return Constructor(
            self.name(c.name), tuple(map(self.type, c.fields)), self.name(c.owner), span=c.span
        )

    def global_function(self, function: Function) -> Function:
        self._scopes = Scopes(function)
        self._values: dict[Node, Node] = {}
        return trampoline(self._function(function))

    def _declared(self, var: Var) -> Var:
        if var not in self._values:
            t = None if var.type is None or getattr(var.type, "type_params", None) else self.type(var.type)
            self._values[var] = Var(var.name, type=t, span=var.span)
        return self._values[var]  # type: ignore[return-value]

    def _pattern(self, pattern: Pattern) -> Pattern:
        if not isinstance(pattern, Destructure):
            return pattern and self._declared(pattern)
        constructor = pattern.constructor and self._constructor(pattern.constructor)
        return Destructure(constructor, tuple(map(self._pattern, pattern.parts)))

    def _function(self, function: Function) -> Recursion[Function]:
        params = (Var("tape", type=_TAPE), *map(self._declared, function.params))
        body = yield self._scope(self._scopes.inner[function][0], params[0])
        result = function.result and self.type(function.result)
        return Function(params, body, result, function.type_params, span=function.span)

    def _scope(self, scope: Scope, tape: Var) -> Recursion[Node]:
        code = _Code()
        names = {step.value: step.var for step in scope.steps if isinstance(step, Let)}
        for step in scope.steps:
            with located(step.span):
                inputs = [self._value(x, code) for x in inputs_of(step)]
                if isinstance(step, Let):
                    if inputs[0] is not self._declared(step.var):
                        code.append((self._declared(step.var), inputs[0]))
                elif isinstance(step, Function):
                    self._values[step] = var = self._declared(names[step]) if step in names else Var("f")
                    code.append((var, (yield self._function(step))))
                else:
                    bodies = yield from each(
                        self._scope(inner, tape) for inner in self._scopes.inner.get(step, ())
                    )
                    self._values[step] = code.let(self._step(step, (*inputs, *bodies), code, tape))
        return under_lets(code, self._value(scope.result, code))

    def _value(self, n: Node, code: _Code) -> Node:
        match n:
            case Constant():
                return code.let(_paired(code, n, n.type))
            case Global(name):
                return Global(self.name(name), span=n.span)
            case Constructor(_, fields):
                # A generic one keeps its type open for the use to decide.
                params = [Var("field") for _ in fields]
                return Function(
                    (Var("tape", type=_TAPE), *params), Apply(self._constructor(n), tuple(params))
                )
            case Var():
                return self._declared(n)
        return self._values[n]

    def _step(self, step: Node, operands: tuple[Node, ...], code: _Code, tape: Var) -> Node:
        match step:
            case Call():
                return _recorded(step, operands, code, tape)
            case Apply(Constructor() as constructor):
                return Apply(self._constructor(constructor), operands[1:])
            case Apply():
                return Apply(operands[0], (tape, *operands[1:]))
            case Match(_, patterns):
                step = replace(step, patterns=tuple(map(self._pattern, patterns)))
        return replace(step, type=None).with_operands(operands)


def _recorded(call: Call, operands: tuple[Node, ...], code: _Code, tape: Var) -> Node:
    plain = [
        code.let(_unpaired(code, x, arg.type), arg.type) for x, arg in zip(operands, call.args, strict=True)
    ]
    forward = call.with_operands(tuple(plain))
    result = code.let(_paired(code, code.let(forward, call.type), call.type))
    if not (any(_floats(result, call.type)) and any(any(_floats(x, x.type)) for x in plain)):
        return result
    undo, earlier = _Code(), code.let(RefRead(tape))
    seed = undo.let(_unpaired(undo, result, call.type, True), call.type)
    gradients = undo.let(gradients_of(call.op.call(tuple(plain), call.attrs, call.span), plain, seed))
    for position, (x, arg) in enumerate(zip(operands, call.args, strict=True)):
        for (pair, _), (g, _) in zip(
            _floats(x, arg.type), _floats(GetItem(gradients, position), arg.type), strict=True
        ):
            _accumulate(undo, pair, g)
    code.let(RefWrite(tape, Function((), under_lets(undo, Apply(earlier, ())))))
    return result


def _is_float(t: Type | None) -> bool:
    return isinstance(t, TensorType) and t.dtype.is_float


def _floats(value: Node, t: Type | None) -> Iterator[tuple[Node, Type | None]]:
    """Each part of `value` that is in the place of a float tensor in `t`."""
    if _is_float(t):
        yield value, t
    for position, part in enumerate(t.parts if t else ()):
        yield from _floats(GetItem(value, position), part)


def _mapped(value: Node, t: Type | None, change: Callable[[Node, Type | None], Node]) -> Node:
    if isinstance(t, TupleType):
        return Tuple(tuple([_mapped(GetItem(value, i), part, change) for i, part in enumerate(t.fields)]))
    return change(value, t)


def _paired(code: _Code, value: Node, t: Type | None) -> Node:
    return _mapped(
        value,
        t,
        lambda x, part: Tuple((x, code.let(RefCreate(_filled_like(x, 0))))) if _is_float(part) else x,
    )


def _unpaired(code: _Code, value: Node, t: Type | None, gradient: bool = False) -> Node:
    """The plain value, or its gradient as it stands."""

    def part_of(x: Node, part: Type | None) -> Node:
        if _is_float(part):
            return code.let(RefRead(GetItem(x, 1))) if gradient else GetItem(x, 0)
        return _filled_like(code.let(x, part), 0) if gradient else x

    return _mapped(value, t, part_of)


def _filled_like(x: Node, value: int) -> Node:
    return ops.with_named_extents(
        x, lambda named: ops.broadcast_to(constant(value, x.dtype), shape=named.shape)
    )


def _accumulate(code: _Code, pair: Node, g: Node) -> None:
    total = code.let(GetItem(pair, 1))
    code.let(RefWrite(total, Call(ops.add, (RefRead(total), g))))
