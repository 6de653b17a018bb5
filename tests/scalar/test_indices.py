"""The normal form, the bounds, the prover and the simplifier, against Python's own integers."""

import itertools
import operator
import random

import pytest

from baton import scalar
from baton.scalar import Facts, Var, as_expr, evaluate, simplify
from baton.scalar.witness import has_witness

# Each entry: how Baton builds it, and what it means on Python integers.
ARITHMETIC = [
    (operator.add, operator.add),
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (operator.floordiv, lambda a, b: a // b if b else 0),
    (operator.mod, lambda a, b: a % b if b else 0),
    (scalar.minimum, min),
    (scalar.maximum, max),
]
TESTS = [(operator.lt, operator.lt), (operator.le, operator.le), (scalar.equal, operator.eq)]


class World:
    """A symbolic extent, loops over it and over constants, and every point that they can reach."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.vars = n, i, j, k = Var("n"), Var("i"), Var("j"), Var("k")
        j_extent, k_extent = self.random.randint(1, 6), self.random.choice([2, 4, 8])
        self.facts = Facts().within(i, n).within(j, j_extent).within(k, k_extent)
        box = itertools.product([1, 2, 5], range(5), range(j_extent), range(k_extent))
        self.points = [point for point in box if point[1] < point[0]]
        if self.random.random() < 0.5:
            condition, holds = self.condition(2)
            self.facts = self.facts.assuming(condition)
            self.points = list(filter(holds, self.points))
        self.points = self.random.sample(self.points, min(len(self.points), 40))

    def constant(self):
        value = self.random.choice([-3, -1, 0, 1, 2, 2, 3, 4, 4, 6, 8, 12])
        return as_expr(value), lambda point: value

    def index(self, depth):
        roll = self.random.random()
        if depth == 0 or roll < 0.05:
            position = self.random.randrange(4)
            return self.vars[position], operator.itemgetter(position)
        a, f = self.index(depth - 1)
        b, g = self.constant() if roll < 0.55 else self.index(depth - 1)
        if roll > 0.95:
            test, holds = self.condition(depth - 1)
            return scalar.select(test, a, b), lambda point: f(point) if holds(point) else g(point)
        if 0.45 < roll < 0.6:
            return a // b * b + a % b, lambda point: f(point) if g(point) else 0
        build, meaning = self.random.choice(ARITHMETIC)
        return build(a, b), lambda point: meaning(f(point), g(point))

    def condition(self, depth):
        (a, f), (b, g) = self.index(depth), self.index(depth // 2)
        build, meaning = self.random.choice(TESTS)
        return build(a, b), lambda point: meaning(f(point), g(point))

    def value(self, e, point):
        return evaluate(e, dict(zip(self.vars, point, strict=True)))


@pytest.mark.sampled(every=3)
@pytest.mark.parametrize("batch", range(10))
def test_indices_agree_with_python_integers(batch):
    for seed in range(batch * 100, batch * 100 + 100):
        world = World(seed)
        e, expected = world.index(4)
        simpler, (low, high) = simplify(e, world.facts), world.facts.bounds(e)
        for point in world.points:
            assert world.value(e, point) == world.value(simpler, point) == expected(point), (seed, e, point)
            assert low <= expected(point) <= high, (seed, e, point)


@pytest.mark.sampled(every=3)
@pytest.mark.parametrize("batch", range(3))
def test_what_is_proved_is_true(batch):
    decided = 0
    for seed in range(batch * 400, batch * 400 + 400):
        world = World(seed)
        claim, holds = world.condition(3)
        verdict = world.facts.decide(claim)
        if verdict is not None:
            decided += 1
            assert all(holds(point) == verdict for point in world.points), (seed, claim)
    assert decided > 80


def test_printed_indices_mean_the_same_in_python():
    for seed in range(300):
        world = World(seed)
        e, expected = world.index(3)
        for point in world.points[:5]:
            try:
                value = eval(str(e), dict(zip("nijk", point, strict=True)))
            except ZeroDivisionError:
                continue
            assert value == expected(point), (seed, e)


n, m, i, j = (Var(name) for name in "nmij")
NEST = Facts().within(i, n).within(j, m)


def test_equal_polynomials_are_one_object():
    assert (n + 1) * (m + 2) is 2 + m + n * 2 + m * n


@pytest.mark.parametrize(
    ("facts", "claim"),
    [
        (NEST, i * m + j < n * m),
        (Facts().within(i, n * m), i // m < n),
        (Facts().within(i, n * m), i % m < m),
        (Facts().within(i, n // 4).within(j, 4), i * 4 + j < n),
        (Facts().within(i, (n - 3) // 2 + 1).within(j, 3), i * 2 + j < n),
        (NEST, scalar.minimum(i + j, n - 1) >= 0),
        (NEST.assuming(i + j < 5), i < 5),
    ],
)
def test_the_prover_shows_what_schedules_need(facts, claim):
    assert facts.decide(claim) is True
    assert facts.decide(~claim) is False


@pytest.mark.parametrize(
    ("conditions", "expected"),
    [
        ([i < n, scalar.minimum(i, 3) % 2 > 0, (n * m).eq(10)], True),
        ([i < n, n <= i], False),
        ([(i * 2).eq(j * 2 + 1)], False),
        ([scalar.checked(i, 2, "i") > 1], False),
    ],
)
def test_a_witness_satisfies_every_condition(conditions, expected):
    assert has_witness(conditions, Facts().bounds) == expected


def test_an_open_question_is_unknown():
    assert NEST.decide(i < j) is None


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ((i * m + j) // m, i),
        ((i * m + j) % m, j),
        (i // m * m + i % m, i),
        (i // 12 * 12 + i // 4 % 3 * 4 + i % 4, i),
        (scalar.minimum(j, m - 1), j),
    ],
)
def test_splits_and_fusions_are_undone(before, after):
    assert simplify(before, NEST) is after


def test_an_extent_that_is_halved_again_and_again_has_one_division():
    n = Var("n")
    halved = n
    for _ in range(5):
        halved = (halved + 1) // 2
    assert halved is (n + 31) // 32
