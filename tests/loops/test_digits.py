import itertools
import random

from baton import scalar
from baton.loops.digits import determine
from baton.scalar import Facts, Var


def test_what_is_said_to_be_determined_is():
    rng, (t, i), said = random.Random(0), (Var("t"), Var("i")), 0
    facts = Facts().within(t, 24).within(i, 3)
    for _ in range(400):
        a, b = rng.choice([2, 3, 4]), rng.choice([2, 3])
        parts = [t % a, t // a % b, t // (a * b), i]
        rng.shuffle(parts)
        first, second = (x * rng.choice([1, 2, 3, 4, 6, -4]) + y for x, y in (parts[:2], parts[2:]))
        values = rng.choice([[first, second], [first // 5, first % 5, second], [first // 2, second]])
        if determine(values, t, {t, i}, {}, facts):
            said, owners = said + 1, {}
            for point in itertools.product(range(24), range(3)):
                element = tuple(scalar.evaluate(e, dict(zip((t, i), point, strict=True))) for e in values)
                assert owners.setdefault(element, point[0]) == point[0], values
    assert said > 30


def test_a_name_gives_away_what_it_stands_for():
    band, i, tile = Var("band"), Var("i"), Var("tile")
    facts, digits = Facts().within(band, 5).within(i, 8), [tile // 20, tile // 4 % 5, tile % 4 * 4]
    assert determine(digits, band, {band, i, tile}, {tile: band * 8 + i}, facts)
    assert not determine(digits, band, {band, i, tile}, {tile: band * 7 + i}, facts)


def test_a_digit_whose_place_value_is_a_symbol():
    band, i, size = Var("band"), Var("i"), Var("size")
    assert determine([band * size + i], band, {band, i}, {}, Facts().within(i, size))
    assert not determine([band * size + i], band, {band, i}, {}, Facts().within(i, size + 1))
    assert not determine([band * size + i], band, {band, i, size}, {}, Facts().within(i, size))
