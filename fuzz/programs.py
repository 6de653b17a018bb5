"""Seeded, well-typed programs that use the whole language. They compute on integers, so answers are exact."""

import random

import numpy as np

from baton.frontends.relay.library import standard_module
from baton.graph import (
    ANY,
    OPERATORS,
    Apply,
    Attrs,
    Call,
    DataType,
    Destructure,
    Function,
    FuncType,
    GetItem,
    Global,
    If,
    Let,
    Match,
    RefCreate,
    RefRead,
    RefType,
    RefWrite,
    Tuple,
    TupleType,
    Var,
    boolean,
    constant,
    i32,
)
from baton.graph.module import remove_unused_functions

SCALAR, TRUTH, VECTOR, ROW = i32[()], boolean[()], i32[3], i32[ANY]
PRELUDE = standard_module("prelude")
CONS, NIL = PRELUDE.types["List"].constructors
SOME, NONE = PRELUDE.types["Option"].constructors


def call(name, *args, **attrs):
    return Call(OPERATORS[name], args, OPERATORS[name].bind(len(args), Attrs(attrs)))


def use(name, *args):
    return Apply(Global(name), args)


def random_program(seed):
    """A module, and inputs for its `main`."""
    maker = _Maker(seed)
    params = tuple(
        Var(name, type=t) for name, t in {"s": SCALAR, "v": VECTOR, "row": ROW, "b": TRUTH}.items()
    )
    state = Var("state", type=RefType(SCALAR))
    scope = [*((param, param.type) for param in params), (state, state.type)]
    results = [maker.value(t, scope, 4) for t in (SCALAR, VECTOR, ROW)]
    body = Let(state, RefCreate(params[0]), Tuple((*results, RefRead(state))))
    module = remove_unused_functions(PRELUDE.with_function("main", Function(params, body)), ["main"])
    numbers = np.random.default_rng(seed)
    tensors = [numbers.integers(-5, 6, shape).astype("int32") for shape in [(), (3,), (seed % 4,)]]
    return module, [*tensors, np.array(seed % 2 == 0)]


class _Maker:
    def __init__(self, seed):
        self.random = random.Random(seed)

    def type(self, depth=2):
        if depth == 0 or self.random.random() < 0.5:
            return self.random.choice([SCALAR, SCALAR, VECTOR, ROW, TRUTH])
        a, b = self.type(depth - 1), self.type(depth - 1)
        kinds = [TupleType((a, b)), FuncType((a,), b, ()), RefType(a), DataType("List", (a,))]
        return self.random.choice([*kinds, DataType("Option", (a,))])

    def value(self, t, scope, depth):
        known = [n for n, its in scope if its is t]
        if known and (depth <= 0 or self.random.random() < 0.15):
            return self.random.choice(known)
        if depth <= 0:
            return self.built(t, scope, 0)
        ways = [self.built] * 4 + [self.bound, self.shared, self.branched, self.matched, self.applied]
        ways += [self.projected, self.read, self.after_write, self.looped, self.folded]
        return self.random.choice(ways)(t, scope, depth - 1)

    def built(self, t, scope, depth):
        def part(of):
            return self.value(of, scope, depth)

        pick = self.random.choice
        match t:
            case TupleType(fields):
                return Tuple(tuple(map(part, fields)))
            case FuncType(params, result):
                return self.function(params, result, scope, depth)
            case RefType(content):
                return self.typed(RefCreate(self.typed(part(content), content)), t)
            case DataType("Option", (item,)):
                return self.typed(Apply(SOME, (part(item),)) if pick([0, 1, 1]) else Apply(NONE, ()), t)
            case DataType("List", (item,)) if depth > 0 and pick([0, 1]):
                source = self.type(0)
                mapping = self.function((source,), item, scope, depth - 1)
                return use("map", mapping, self.value(DataType("List", (source,)), scope, depth - 1))
            case DataType("List", (item,)):
                items = self.typed(Apply(NIL, ()), t)
                for _ in range(pick([0, 1, 2, 3])):
                    items = Apply(CONS, (self.value(item, scope, depth - 1), items))
                return items
        if depth <= 0:
            value = constant(self.random.randint(-3, 3) * np.ones([3] * t.rank), t.dtype)
            return self.typed(value, t) if t is ROW else value
        if t is TRUTH:
            return call(pick(["less", "equal", "greater_equal"]), part(SCALAR), part(SCALAR))
        if t is SCALAR and pick([0, 1]):
            return call("sum", part(pick([VECTOR, ROW])))
        if t is ROW and pick([0, 1]):
            return call("concatenate", Tuple((part(ROW), part(pick([VECTOR, ROW])))))
        name = pick(["add", "subtract", "multiply", "maximum", "bitwise_xor"])
        return call(name, part(t), part(SCALAR if t is ROW else pick([t, SCALAR])))

    def typed(self, value, t):
        return Let(var := Var("typed", type=t), value, var)

    def function(self, types, result, scope, depth):
        params = tuple(Var("p", type=t) for t in types)
        return Function(params, self.value(result, [*scope, *zip(params, types, strict=True)], depth), result)

    def bound(self, t, scope, depth):
        var = Var("x", type=self.type())
        return Let(
            var, self.value(var.type, scope, depth), self.value(t, [*scope, (var, var.type)], depth + 1)
        )

    def shared(self, t, scope, depth):
        """One node with several uses, and no variable."""
        its = self.type(0)
        return self.built(t, [*scope, *[(self.value(its, scope, depth), its)] * 4], depth)

    def branched(self, t, scope, depth):
        return If(*(self.value(each, scope, depth) for each in (TRUTH, t, t)))

    def matched(self, t, scope, depth):
        item = self.type(1)
        is_list = self.random.random() < 0.5
        whole = DataType("List" if is_list else "Option", (item,))
        parts = (Var("head", type=item), Var("tail", type=whole))[: 1 + is_list]
        patterns = Destructure(CONS if is_list else SOME, parts), None
        inner = [*scope, *((var, var.type) for var in parts)]
        return Match(
            self.value(whole, scope, depth),
            patterns,
            (self.value(t, inner, depth), self.value(t, scope, depth)),
        )

    def applied(self, t, scope, depth):
        known = [its.params[0] for _, its in scope if isinstance(its, FuncType) and its.result is t]
        param = self.random.choice(known) if known else self.type(1)
        return Apply(self.value(FuncType((param,), t, ()), scope, depth), (self.value(param, scope, depth),))

    def projected(self, t, scope, depth):
        return GetItem(self.value(TupleType((self.type(0), t)), scope, depth), 1)

    def read(self, t, scope, depth):
        return RefRead(self.value(RefType(t), scope, depth))

    def after_write(self, t, scope, depth):
        ref = self.random.choice([its for _, its in scope if isinstance(its, RefType)])
        # A function that was stored could be made to call itself for ever.
        ref = ref if not _holds_functions(ref) else RefType(SCALAR)
        write = RefWrite(self.value(ref, scope, 0), self.value(ref.value, scope, depth))
        return Let(Var("done"), write, self.value(t, scope, depth))

    def looped(self, t, scope, depth):
        loop, count, state = Var("loop"), Var("count", type=SCALAR), Var("carried", type=t)
        step = self.value(t, [*scope, (count, SCALAR), *[(state, t)] * 3], depth)
        again = Apply(loop, (call("subtract", count, constant(1, "int32")), step))
        body = If(call("greater", count, constant(0, "int32")), again, state)
        trips = call("floor_mod", self.value(SCALAR, scope, 1), constant(3, "int32"))
        return Let(loop, Function((count, state), body, t), Apply(loop, (trips, self.value(t, scope, depth))))

    def folded(self, t, scope, depth):
        item = self.type(0)
        step = self.function((t, item), t, scope, depth)
        return use(
            "foldl", step, self.value(t, scope, depth), self.value(DataType("List", (item,)), scope, depth)
        )


def _holds_functions(t):
    return isinstance(t, FuncType) or any(map(_holds_functions, t.parts))
