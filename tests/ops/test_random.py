"""The generator against its authors' known answers, and the distributions against their moments."""

import numpy as np
import pytest

from baton import graph, ops
from baton.base.dtype import float16, float32

KEY = graph.constant(7, "uint64")


@pytest.mark.parametrize(
    ("key", "counter", "expected"),
    [
        (0, 0, 0x99BA4EFE_6B200159),
        (2**64 - 1, 2**64 - 1, 0xBB002BE7_1CB996FC),
        (0x03707344_13198A2E, 0x85A308D3_243F6A88, 0x483DF7A0_C4923A9C),
    ],
)
def test_threefry_gives_the_published_bits(key, counter, expected):
    assert graph.evaluate(ops.threefry(graph.constant(key, "uint64"), counter)) == expected


def test_uniform_values_fill_the_interval_and_never_reach_one():
    values = graph.evaluate(ops.random_uniform(KEY, shape=(50_000,), dtype=float16))
    assert values.min() == 0
    assert values.max() == np.nextafter(np.float16(1), np.float16(0))
    np.testing.assert_allclose(np.histogram(values, 8, (0, 1))[0], 6250, rtol=0.05)


def test_normal_values_have_the_normal_moments():
    values = graph.evaluate(ops.random_normal(KEY, shape=(50_000,), dtype=float32))
    np.testing.assert_allclose(
        [np.mean(values**n) / n for n in (1, 2, 3, 4)], [0, 1 / 2, 0, 3 / 4], atol=0.03
    )
