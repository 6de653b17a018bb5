"""Random programs with branches, loops, closures, references and data types, on vectors of any length."""

import random

import numpy as np
import pytest

import baton
from baton import graph, ops, scalar
from baton.base.dtype import int64
from baton.graph import (
    ANY,
    Apply,
    Constructor,
    Destructure,
    Function,
    GetItem,
    Global,
    If,
    Let,
    Match,
    Var,
    i64,
)
from baton.graph.control import DataDefinition
from baton.graph.types import DataType
from tests.support import assert_same

VECTOR, LIST = i64[ANY], DataType("List", ())
NIL, CONS = Constructor("Nil", (), "List"), Constructor("Cons", (VECTOR, LIST), "List")


def number(value):
    return graph.constant(value, int64)


def total(x):
    return ops.reduce_sum(x, axes=(0,))


def is_odd(x):
    return ops.equal(ops.floor_mod(x, number(2)), number(1))


def library():
    """`joined` recurses over a list, and `ramp` has a symbol of its own."""
    items, head, tail = Var("items", type=LIST), Var("head"), Var("tail")
    patterns = (Destructure(NIL, ()), Destructure(CONS, (head, tail)))
    rest = ops.concatenate(head, Apply(Global("joined"), (tail,)), axis=0)
    x = Var("x", type=i64["k"])
    return {
        "joined": Function((items,), Match(items, patterns, (number([]), rest)), VECTOR),
        "ramp": Function((x,), ops.add(x, ops.iota(extent=graph.symbol("k"), dtype=int64))),
    }


class Generator:
    """Each form gives a vector, and cannot fail. `seen` holds the vectors that are in scope."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.forms = [getattr(self, name) for name in dir(self) if name.startswith("form_")]

    def vector(self, seen, depth):
        if depth <= 0:
            return self.random.choice(seen[-4:] if self.random.random() < 0.6 else seen)

        def part(*more):
            return self.vector([*seen, *more] if more else seen, depth - self.random.randint(1, 2))

        seen.append(result := self.random.choice(self.forms)(part))
        return result

    def form_shift(self, part):
        return ops.add(part(), total(part()))

    def form_square(self, part):
        return ops.multiply(x := part(), x)

    def form_concatenate(self, part):
        return ops.concatenate(part(), part(), axis=0)

    def form_shape(self, part):
        return ops.shape_of(part())

    def form_filter(self, part):
        x = part()
        return ops.take(x, ops.squeeze(ops.nonzero(is_odd(x)), axes=(1,)), axis=0)

    def form_extent_from_data(self, part):
        length = ops.unsqueeze(ops.floor_mod(total(part()), number(4)), axes=(0,))
        n = scalar.Var("length")
        witness = Var("witness", type=graph.boolean[n, 0])
        return Let(witness, ops.read_extents(length), part(ops.iota(extent=n, dtype=int64)))

    def form_named_extent(self, part):
        n, items = scalar.Var("named"), Apply(CONS, (part(), Apply(NIL, ())))
        x = Var("x", type=i64[n])
        return Let(x, Apply(Global("joined"), (items,)), part(x, ops.iota(extent=n + 1, dtype=int64)))

    def form_let(self, part):
        return Let(x := Var("x"), part(), part(x))

    def _either(self, part):
        """Two vectors that may be of any length, as the sides of a join must be."""
        return [Let(x := Var("any", type=VECTOR), part(), x) for _ in range(2)]

    def form_if(self, part):
        return If(is_odd(total(part())), *self._either(part))

    def form_if_of_tuples(self, part):
        a, b = self._either(part)
        pair = If(is_odd(total(part())), graph.Tuple((a, b)), graph.Tuple((b, a)))
        return ops.add(GetItem(pair, 0), total(GetItem(pair, 1)))

    def form_loop(self, part):
        loop, i, x = Var("loop"), Var("i", type=i64[()]), Var("x", type=VECTOR)
        again = Apply(loop, (ops.add(i, number(1)), part(x)))
        function = Function((i, x), If(ops.less(i, number(2)), again, x), VECTOR)
        return Let(loop, function, Apply(loop, (number(0), part())))

    def form_closure(self, part):
        function = Function((x := Var("x", type=VECTOR),), part(x))
        return ops.add(Apply(function, (part(),)), total(Apply(function, (part(),))))

    def form_closure_with_a_symbol(self, part):
        x = Var("x", type=i64[n := scalar.Var("own")])
        f = Var("f")
        function = Function((x,), part(x, ops.iota(extent=n * 2, dtype=int64)))
        return Let(f, function, ops.concatenate(Apply(f, (part(),)), Apply(f, (part(),)), axis=0))

    def form_literal_call(self, part):
        x = Var("x", type=self.random.choice([VECTOR, i64[scalar.Var("own")]]))
        return Apply(Function((x,), part(x)), (part(),))

    def form_global(self, part):
        return Apply(Global("ramp"), (part(),))

    def form_list(self, part):
        return Apply(Global("joined"), (Apply(CONS, (part(), Apply(CONS, (part(), Apply(NIL, ()))))),))

    def form_reference(self, part):
        (a, b), ref = self._either(part), Var("ref")
        write = If(is_odd(total(part())), graph.RefWrite(ref, b), graph.Tuple(()))
        return Let(ref, graph.RefCreate(a), Let(Var("done"), write, graph.RefRead(ref)))


def random_module(seed):
    params = [Var("a", type=VECTOR), Var("b", type=i64["n"]), Var("c", type=i64[3])]
    generator, seen = Generator(seed), [number([4, 7]), *params]
    results = graph.Tuple(tuple([generator.vector(seen, 3) for _ in range(2)]))
    types = {"List": DataDefinition("List", (), (NIL, CONS))}
    return graph.Module({"main": Function(tuple(params), results), **library()}, types)


@pytest.mark.sampled(every=5)
@pytest.mark.parametrize("seed", range(25))
def test_native_code_agrees_with_the_interpreter(seed):
    module, numbers = random_module(seed), np.random.default_rng(seed)
    model, reference = baton.compile(module), baton.compile(module, "reference")
    for lengths in [(2, 5, 3), (1, 1, 3), (0, 4, 3), (6, 0, 3)]:
        inputs = [numbers.integers(-9, 10, length) for length in lengths]
        assert_same(model(*inputs), reference(*inputs))
