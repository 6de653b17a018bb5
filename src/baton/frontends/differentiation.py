"""The gradient of straight-line code: record each call, then apply their rules from last to first."""

from __future__ import annotations

from collections.abc import Sequence

from baton import ops, scalar
from baton.base.errors import ShapeError, UnsupportedError
from baton.base.span import located
from baton.graph import (
    ANY,
    Call,
    Constant,
    Function,
    GetItem,
    Let,
    Node,
    TensorType,
    Tuple,
    TupleType,
    Type,
    Var,
    constant,
    items,
    walk,
)
from baton.graph.control import under_lets
from baton.graph.scopes import Scopes, inputs_of
from baton.graph.types import naming_unknowns, symbols_in, tensors_in
from baton.ops.gradients import shaped_like, zeros_like


def beyond_dataflow(function: Function) -> Node | None:
    """The first node that `gradients_of` cannot pass through."""
    plain = Var | Constant | Call | Tuple | GetItem | Let
    return next((n for n in walk(function.body) if not isinstance(n, plain)), None)


def gradients_of(root: Node, variables: Sequence[Var], seed: Node | None = None) -> Node:
    """A tuple with the gradient of each of `root`'s free `variables`. `seed` is `root`'s own; else ones."""
    tape = _Tape(variables)
    result = tape.forward(root)
    seeds = tape.leaves(tape.named(seed)) if seed else [_ones_like(y) for y in tape.leaves(result)]
    for y, g in zip(tape.leaves(result), seeds, strict=True):
        tape.add(y, g)
    tape.backward()
    return under_lets(tape.bindings, Tuple(tuple([tape.gradient(tape.values[var]) for var in variables])))


def _ones_like(x: Node) -> Node:
    return ops.broadcast_to(constant(1, x.dtype), shape=x.shape)


class _Tape:
    """Values here are tensors with no `ANY` extent, or `Tuple` nodes of values."""

    def __init__(self, variables: Sequence[Var]) -> None:
        self.bindings: list[tuple[Var, Node]] = []
        self.values: dict[Node, Node] = {var: self.named(var) for var in variables}
        self._known = set(symbols_in(*(var.type for var in variables if var.type)))
        self._extents: dict[scalar.Var, scalar.Extent] = {}
        self._varying = {x for value in self.values.values() for x in self.leaves(value) if x.dtype.is_float}
        self._records: list[tuple[Call, Node]] = []
        self._gradients: dict[Node, Node] = {}

    def named(self, value: Node) -> Node:
        assert value.type is not None
        t, symbols = naming_unknowns(value.type)
        if symbols:
            self.bindings.append((var := Var("named", type=t, span=value.span), value))
            value = var
        return Tuple(tuple(map(self.named, items(value)))) if isinstance(t, TupleType) else value

    def leaves(self, value: Node) -> list[Node]:
        return (
            [x for part in value.fields for x in self.leaves(part)] if isinstance(value, Tuple) else [value]
        )

    def forward(self, root: Node) -> Node:
        scope = Scopes(root).top
        for step in scope.steps:
            inputs = tuple([self.values.get(x, x) for x in inputs_of(step)])
            with located(step.span):
                match step:
                    case Call(op, _, attrs):
                        self.values[step] = self._call(
                            op.call(inputs, attrs.with_extents(self._extents), step.span)
                        )
                    case Let(var):
                        self.values[var] = self._conformed(inputs[0], var.type)
                    case GetItem(_, position):
                        self.values[step] = inputs[0].operands[position]
                    case Tuple():
                        self.values[step] = Tuple(inputs)
                    case _:
                        raise UnsupportedError(
                            f"an operator that expands to {step!r} needs a gradient of its own",
                            span=step.span,
                        )
        return self.values.get(scope.result, scope.result)

    def _call(self, call: Call) -> Node:
        assert call.type is not None
        varies = any(x in self._varying for arg in call.args for x in self.leaves(arg))
        if not (varies and any(t.dtype.is_float for t in tensors_in(call.type))):
            return self.named(call)
        if call.op.gradient is None and call.op.is_composite:
            params = [Var("operand", type=x.type) for x in call.args]
            self.values.update(zip(params, call.args, strict=True))
            self._known.update(symbols_in(*(x.type for x in params if x.type)), call.attrs.symbols)
            return self.forward(call.op.expand(params, call.attrs, call.span))
        self._records.append((call, result := self.named(call)))
        self._varying.update(y for y in self.leaves(result) if y.dtype.is_float)
        return result

    def _conformed(self, value: Node, t: Type | None) -> Node:
        """As a variable of type `t` holds it. The variable's new symbols stand for the value's extents."""
        if isinstance(t, TupleType):
            return Tuple(tuple(map(self._conformed, value.operands, t.fields)))
        assert isinstance(t, TensorType)
        for wanted, actual in zip(t.shape, value.shape, strict=True):
            if isinstance(wanted, scalar.Var) and wanted is not ANY and wanted not in self._known:
                self._extents.setdefault(wanted, actual)
        shape = [
            b if a is ANY else scalar.substitute_extent(a, self._extents)
            for a, b in zip(t.shape, value.shape, strict=True)
        ]
        return value if tuple(shape) == value.shape else self._call(ops.reshape(value, shape=shape))

    def add(self, value: Node, g: Node | None) -> None:
        if g is None:
            return
        if isinstance(value, Tuple):
            for part, its in zip(value.fields, items(g), strict=True):
                self.add(part, its)
        elif value in self._varying:
            g = shaped_like(self.named(g), value)
            self._gradients[value] = ops.add(self._gradients[value], g) if value in self._gradients else g

    def gradient(self, value: Node) -> Node:
        if isinstance(value, Tuple):
            return Tuple(tuple(map(self.gradient, value.fields)))
        return self._gradients.get(value) or zeros_like(value)

    def backward(self) -> None:
        for call, result in reversed(self._records):
            if not any(y in self._gradients for y in self.leaves(result)):
                continue
            if call.op.gradient is None:
                hint = "give it one with `gradient=`, or with `register_gradient`"
                raise UnsupportedError(f"{call.op.short_name} has no gradient", span=call.span, hint=hint)
            with located(call.span):
                parts = call.op.gradient(self.gradient(result), result, *call.args, **call.attrs)
                if len(parts) != len(call.args):
                    problem = (
                        f"the gradient of {call.op} gives {len(parts)} values for {len(call.args)} operands"
                    )
                    raise ShapeError(problem, span=call.op.origin)
                for operand, g in zip(call.args, parts, strict=True):
                    self.add(operand, g)
