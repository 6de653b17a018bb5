"""Type inference: unification, with a relation for each operator call."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from baton.base.collector import deferring_full_collections
from baton.base.errors import BatonError, ShapeError
from baton.base.node import Recursion, each, post_order, trampoline
from baton.graph.control import (
    Constructor,
    Destructure,
    Global,
    If,
    Let,
    Match,
    Pattern,
    RefCreate,
    RefRead,
    RefWrite,
    globals_in,
    map_pattern,
)
from baton.graph.coverage import require_complete
from baton.graph.expr import Apply, Call, Function, GetItem, Node, Tuple, Var, walk
from baton.graph.module import Module
from baton.graph.types import (
    ANY,
    DataType,
    FuncType,
    Hole,
    RefType,
    TensorType,
    TupleType,
    Type,
    boolean,
    forgetting,
    map_type,
    substitute_types,
    symbols_in,
    with_callers_extents,
)
from baton.graph.unify import Mismatch, Solver
from baton.graph.verify import require_well_formed

UNIT = TupleType(())


@deferring_full_collections()
def infer_types(module: Module) -> Module:
    """The same program with a type on every node. Nodes that already had the right one are kept."""
    for function in module.functions.values():
        require_well_formed(function)
    widened: dict[Hashable, TensorType] = {}
    while True:
        inference = _Inference(module, Solver(widened))
        try:
            inference.constrain()
        except BatonError:
            if not inference.solver.is_stale:
                raise
        if not inference.solver.is_stale:
            return inference.typed_module()


class _Inference:
    def __init__(self, module: Module, solver: Solver) -> None:
        self._module, self.solver = module, solver
        self._types: dict[Node, Type] = {}
        self._signatures: dict[Function, FuncType] = {}

    def constrain(self) -> None:
        def callees(name: str) -> list[str]:
            return [each for each in globals_in(self._module[name]) if each in self._module.functions]

        # Callees first, so that a generic function's type is whole before it is instantiated.
        for name in post_order(self._module.functions, callees):
            trampoline(self._infer(self._module[name]))
            self.solver.propagate()

    def _infer(self, n: Node) -> Recursion[Type]:
        if n not in self._types:
            try:
                self._types[n] = yield from self._type_of(n)
            except BatonError as error:
                error.locate(n.span)
                raise
        return self._types[n]

    def _use(self, n: Node, user: Node, position: int) -> Recursion[Type]:
        """The type of one use of `n`. Each use of a generic function has its own."""
        t = self._types.get(n) or (yield self._infer(n))
        return self._instantiated(t, (user, position))

    def _instantiated(self, t: Type, site: Hashable) -> Type:
        generic = self.solver.head(t)
        if not (isinstance(generic, FuncType) and generic.type_params):
            return t
        fresh = {p: self.solver.hole((site, p)) for p in generic.type_params}
        plain = self.solver.resolved(FuncType(generic.params, generic.result, ()))
        return substitute_types(plain, fresh)

    def _type_of(self, n: Node) -> Recursion[Type]:
        match n:
            case Var():
                return self._declared(n.type, n)
            case Global(name):
                return self._signature(self._module[name])
            case Constructor():
                data = self._module.definition_of(n.owner)
                return FuncType(data.constructors[self._module.tag_of(n)].fields, data.type, data.params)
            case Function():
                signature = self._signature(n)
                self._flow((yield self._use(n.body, n, 0)), signature.result, n, "the function's body")
                return signature
            case Let():
                return (yield from self._let(n))
            case Match():
                return (yield from self._match(n))
        types = yield from each(self._use(x, n, i) for i, x in enumerate(n.operands))
        match n:
            case Call():
                return self._call(n, types)
            case Apply():
                return self._apply(n, types[0], types[1:])
            case Tuple():
                return TupleType(types)
            case GetItem():
                return self._item(n, types[0])
            case If():
                self._flow(types[0], boolean[()], n, "the condition")
                return self._joined(types[1:], n, "one side of the `if`")
            case RefCreate():
                return RefType(self._joined(types, n, "the value"))
            case RefRead() | RefWrite():
                self._flow(types[0], RefType(content := self.solver.hole(n)), n, "the reference")
                if isinstance(n, RefRead):
                    return content
                self._flow(types[1], self.solver.head(types[0]).parts[0], n, "the value written")
                return UNIT
        assert n.type is not None
        return n.type

    def _declared(self, t: Type | None, site: Hashable) -> Type:
        def checked(part: Type) -> Type:
            if isinstance(part, DataType):
                wanted = len(self._module.definition_of(part.name).params)
                if wanted != len(part.args):
                    raise ShapeError(f"the type {part.name} takes {wanted} type arguments, unlike {part}")
            return self.solver.hole((site, part)) if isinstance(part, Hole) else part

        return self.solver.hole(site) if t is None else map_type(t, checked)

    def _signature(self, function: Function) -> FuncType:
        if function not in self._signatures:
            params = tuple([trampoline(self._infer(param)) for param in function.params])
            self._signatures[function] = FuncType(
                params, self._declared(function.result, function), function.type_params
            )
        return self._signatures[function]

    def _flow(self, value: Type, place: Type, n: Node, what: str) -> None:
        try:
            self.solver.flow(value, place)
        except Mismatch:
            found, wanted = map(self.solver.resolved, (value, place))
            raise ShapeError(f"{what} is {found}, where {wanted} is expected", span=n.span) from None

    def _joined(self, types: Sequence[Type], n: Node, what: str) -> Type:
        result = self.solver.hole(n)
        for t in types:
            self._flow(t, result, n, what)
        return result

    def _derived(
        self,
        n: Node,
        sources: Sequence[Type],
        derive: Callable[..., Type],
        nudge: Callable[[], None] | None = None,
    ) -> Type:
        """`derive(*sources)`, now or as soon as those are known. `nudge` may help them to be."""
        self.solver.propagate()
        if not self.solver.holes_in(*sources):
            return derive(*map(self.solver.resolved, sources))
        result = self.solver.hole((n, "result"))

        def relation() -> Iterable[Type]:
            if nudge and self.solver.holes_in(*sources):
                nudge()
            if not self.solver.holes_in(*sources):
                derived = derive(*map(self.solver.resolved, sources))
                self._flow(derived, result, n, f"the result of {getattr(n, 'op', 'this')}")
            return sources

        self.solver.relate(relation)
        return result

    def _call(self, call: Call, operands: Sequence[Type]) -> Type:
        op = call.op

        def fill_in() -> None:
            known = [None if self.solver.holes_in(t) else self.solver.resolved(t) for t in operands]
            inferred = op.inferred(known, call.attrs, call.span)
            for t, had, found in zip(operands, known, inferred, strict=False):
                if had is None and found is not None:
                    self._flow(found, t, call, f"an operand of {op.short_name}")

        return self._derived(
            call, operands, lambda *types: op.typing(types, call.attrs, call.span).result, fill_in
        )

    def _item(self, item: GetItem, whole: Type) -> Type:
        result = self.solver.hole(item)

        def relation() -> Iterable[Type]:
            t = self.solver.head(whole)
            if isinstance(t, Hole):
                return [t]
            if not (isinstance(t, TupleType) and 0 <= item.index < len(t.fields)):
                raise ShapeError(f"{self.solver.resolved(t)} has no field {item.index}", span=item.span)
            self._flow(t.fields[item.index], result, item, f"field {item.index}")
            return []

        self.solver.relate(relation)
        return result

    def _apply(self, n: Apply, callee: Type, args: Sequence[Type]) -> Type:
        sigil = "@" if isinstance(n.function, Global) else "%" if isinstance(n.function, Var) else ""
        name = sigil + getattr(n.function, "name", "the function")
        if isinstance(self.solver.head(callee), Hole):
            params = tuple([self.solver.hole((n, "param", i)) for i in range(len(args))])
            self._flow(FuncType(params, self.solver.hole((n, "gives")), ()), callee, n, name)
        t = self.solver.head(callee)
        if not isinstance(t, FuncType) or len(t.params) != len(args):
            given = f"{len(args)} argument{'s' * (len(args) != 1)}"
            raise ShapeError(f"{name} is {self.solver.resolved(t)}, which cannot be called with {given}")
        for position, (arg, param) in enumerate(zip(args, t.params, strict=True), 1):
            self._flow(arg, param, n, f"argument {position} of {name}")
        own = set(symbols_in(*map(self.solver.resolved, t.params))) - {ANY}
        if not own:
            return t.result
        sources = [t.result, TupleType(t.params), TupleType(tuple(args))]
        return self._derived(n, sources, with_callers_extents)

    def _let(self, let: Let) -> Recursion[Type]:
        if isinstance(let.var.type, FuncType) and let.var.type.type_params:
            # The type parameters are the value's own, and a pass may have replaced the value.
            self._types.setdefault(let.var, self.solver.hole(let.var))
        place = yield self._infer(let.var)
        if isinstance(let.value, Function):
            # So that it can call itself.
            self._flow(self._signature(let.value), place, let, f"%{let.var.name}")
        self._flow((yield self._infer(let.value)), place, let, f"the value of %{let.var.name}")
        body: Type = yield self._use(let.body, let, 1)
        if let.var.type is None or not set(symbols_in(let.var.type)) - {ANY}:
            return body

        def outside(value: Type) -> Type:
            named = replace(let, value=Var("value", type=value)).symbols
            return self._derived(let, [body], lambda t: forgetting(t, named)) if named else body

        value = self._types[let.value]
        return body if self.solver.holes_in(value) else outside(self.solver.resolved(value))

    def _match(self, match: Match) -> Recursion[Type]:
        data = yield self._use(match.data, match, 0)
        for pattern in match.patterns:
            self._pattern(pattern, data, match)
        bodies = yield from each(self._use(body, match, i) for i, body in enumerate(match.bodies, 1))
        if match.complete:
            require_complete(match, self._module)
        return self._joined(bodies, match, "one clause of the match")

    def _pattern(self, pattern: Pattern, data: Type, match: Match) -> None:
        if isinstance(pattern, Var):
            self._flow(data, trampoline(self._infer(pattern)), match, f"the value for %{pattern.name}")
        if not isinstance(pattern, Destructure):
            return
        if pattern.constructor is None:
            fields = tuple([self.solver.hole((pattern, i)) for i in range(len(pattern.parts))])
            whole: Type = TupleType(fields)
        else:
            maker = self._instantiated(trampoline(self._infer(pattern.constructor)), pattern)
            fields, whole = maker.parts[:-1], maker.parts[-1]
            if len(fields) != len(pattern.parts):
                name, count = pattern.constructor.name, len(pattern.parts)
                raise ShapeError(f"{name} has {len(fields)} fields, but its pattern has {count}")
        self._flow(data, whole, match, "the value being matched")
        for part, field in zip(pattern.parts, fields, strict=True):
            self._pattern(part, field, match)

    def typed_module(self) -> Module:
        needed = [param for function in self._module.functions.values() for param in function.params]
        for n in self._types if self.solver.waiting else needed:
            if isinstance(n, Var) and self.solver.holes_in(self._types[n]):
                hint = "give it a type, or give the operator that uses it enough attributes to imply one"
                raise ShapeError(f"the type of %{n.name} cannot be inferred", span=n.span, hint=hint)
        done: dict[Node, Any] = {n: self._with_type(n, ()) for n in self._types if isinstance(n, Var)}
        for n in walk(*self._module.functions.values()):
            if n not in done:
                done[n] = self._typed(n, tuple([done[x] for x in n.operands]), done)
        return self._module.with_each(done.__getitem__)

    def _typed(self, n: Node, operands: tuple[Node, ...], done: dict[Node, Any]) -> Node:
        match n:
            case Call():
                return n if n.type and operands == n.args else n.op.call(operands, n.attrs, n.span)
            case Tuple() | GetItem():
                return n.with_operands(operands)
            case Let(var) if done[var] is var:
                return n.with_operands(operands)
            case Let(var):
                return replace(n, var=done[var], value=operands[0], body=operands[1], type=None)
            case Function(params) if (
                operands != n.operands or n.result is None or any(done[p] is not p for p in params)
            ):
                result = self.solver.resolved(self._signatures[n].result, UNIT)
                return replace(n, params=tuple([done[p] for p in params]), body=operands[0], result=result)
            case Match(_, patterns):
                retyped = tuple([map_pattern(pattern, done.__getitem__) for pattern in patterns])
                return self._with_type(replace(n, patterns=retyped), operands, n)
        return self._with_type(n, operands)

    def _with_type(self, n: Node, operands: tuple[Node, ...], original: Node | None = None) -> Node:
        # A hole that nothing constrains, such as the element type of an empty list, may be anything.
        t = self.solver.resolved(self._types[original or n], UNIT)
        n = n.with_operands(operands)
        return n if n.type is t else replace(n, type=t)
