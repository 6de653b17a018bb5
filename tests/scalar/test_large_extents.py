"""Extents of deep and wide models stay small, cheap to reason about, and possible to print and read back."""

import functools
import itertools

import pytest

from baton import scalar
from baton.scalar import Facts, Op, Var, evaluate, maximum, minimum, normal
from baton.scalar.parser import parse_extent
from baton.scalar.totals import name_totals
from fuzz.growth import calls_made_by

n, m, i = (Var(name) for name in "nmi")


@pytest.mark.parametrize(
    ("nested", "flat"),
    [
        (maximum(maximum(n - 2, 0) - 2, 0), maximum(n - 4, 0)),
        (maximum(maximum(n - 2, 0) + 1, 0), maximum(n - 2, 0) + 1),
        (maximum(maximum(n - 2, 0) * 2 - 3, 0), maximum(n * 2 - 7, 0)),
        (minimum(minimum(n, 100) + 1, 50), minimum(n + 1, 50)),
        (maximum(3 - minimum(n, 5), 0), maximum(3 - n, 0)),
        (maximum(maximum(n, m), n - 1), maximum(n, m)),
    ],
)
def test_nested_extremes_are_flattened(nested, flat):
    assert nested is flat


def test_nested_extremes_agree_with_python():
    picks = [(minimum, min), (maximum, max)]
    for (f, inner), (g, outer), scale, shift in itertools.product(picks, picks, (-2, -1, 1, 2), range(-3, 4)):
        e = g(f(n - 2, 1) * scale + shift, 0), g(f(n, m) * scale + shift, n * scale)
        for a, b in itertools.product(range(7), (0, 3)):
            expected = (
                outer(inner(a - 2, 1) * scale + shift, 0),
                outer(inner(a, b) * scale + shift, a * scale),
            )
            assert tuple(evaluate(x, {n: a, m: b}) for x in e) == expected


def layer(extent, select=scalar.select):
    """A step that no normal form can merge with the one before."""
    return select(extent < 5, extent + 2, extent * 2 // 3)


def deep(symbol, depth):
    return functools.reduce(lambda extent, _: layer(extent), range(depth), symbol)


def test_the_work_of_a_proof_does_not_grow_with_the_depth_of_its_extents():
    def work(depth):
        extent = deep(Var("n"), depth)
        Facts().bounds(extent)

        def ask():
            facts = Facts().within(i, layer(extent))
            assert facts.decide(i < extent + 2) is True
            assert facts.decide(i < extent) is None

        return calls_made_by(ask)

    assert work(2000) <= work(20) * 1.1


def test_simplifying_a_deep_extent_keeps_its_value_and_looks_only_at_its_top():
    shallow, extent = deep(m, 20), deep(n, 300)
    Facts().bounds(shallow + extent)
    few, many = (calls_made_by(functools.partial(scalar.simplify, e)) for e in (shallow, extent))
    assert many <= few * 1.1
    simpler = scalar.simplify(minimum(layer(extent), extent + 2))
    assert simpler.head is Op.SELECT
    for value in (0, 4, 10**60):
        expected = value
        for _ in range(301):
            expected = layer(expected, lambda test, a, b: a if test else b)
        assert evaluate(simpler, {n: value}) == expected


SYMBOLS = {f"n{k}": Var(f"n{k}") for k in range(4000)}
LONG_SUM = normal.join({var: (-1) ** k * (1 + k % 3) for k, var in enumerate(SYMBOLS.values())}, -7)
LONG_BROADCAST = functools.reduce(normal.broadcast, list(SYMBOLS.values())[:500])
LARGE = {"sum": LONG_SUM, "broadcast": LONG_BROADCAST, "nest": deep(SYMBOLS["n0"], 500)}


@pytest.mark.parametrize("name", LARGE)
def test_a_large_extent_is_printed_and_read_back(name):
    assert parse_extent(str(LARGE[name]), SYMBOLS.__getitem__) is LARGE[name]


@pytest.mark.parametrize("name", LARGE)
def test_a_message_abridges_a_large_extent(name):
    assert "..." in (text := scalar.brief(LARGE[name])) and len(text) < 200


def test_a_message_shows_an_ordinary_extent_whole():
    assert scalar.brief(maximum(n - 4, 0) // 2 + m) == "m + max(n - 4, 0) // 2"


def test_a_broadcast_is_the_extent_that_is_not_1():
    e = scalar.apply(Op.BROADCAST, n, m)
    assert str(e) == "broadcast(n, m)"
    for a, b, expected in [(1, 5, 5), (5, 1, 5), (5, 5, 5), (1, 1, 1), (0, 1, 0), (1, 0, 0)]:
        assert evaluate(e, {n: a, m: b}) == scalar.substitute_extent(e, {n: a, m: b}) == expected
    assert Facts().prove(e.eq(n) | e.eq(m)) and Facts().decide(e.eq(n)) is None


def test_only_variables_that_always_appear_together_get_a_total():
    *together, apart, last = (Var(f"n{k}") for k in range(8))
    start = sum(together) + apart
    roots = [start, start + last, minimum(apart, 3)]
    _, values = name_totals(roots, {*together, apart, last})
    assert list(values.values()) == [sum(together)]


def test_a_proof_about_a_long_sum_still_holds():
    start = normal.join(dict.fromkeys(list(SYMBOLS.values())[:300], 1))
    facts = Facts().within(i, n // 2).assuming(start + n <= m)
    assert facts.decide(start + i * 2 + 1 < m) is True
    assert facts.decide(start + i * 2 + 2 < m) is None
