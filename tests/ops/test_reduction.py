import functools
import itertools

import numpy as np
import pytest

from baton import ops, scalar, tensor
from baton.graph.reference import apply_definition


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize(("op", "find"), [(ops.argmax, np.argmax), (ops.argmin, np.argmin)])
def test_the_best_position_does_not_depend_on_the_order_of_folding(op, find, last):
    result = op.compute([tensor.placeholder([3])], op.bind(1, {"axis": 0, "last": last}))
    reducer = result.definition.body.reducer
    identity = [e.value for e in reducer.identity]

    def combine(totals, items):
        values = dict(zip(reducer.totals + reducer.items, [*totals, *items], strict=True))
        return [scalar.evaluate(e, values) for e in reducer.results]

    for row in itertools.product([np.nan, np.inf, -np.inf, 0.0], repeat=3):
        expected = 2 - find(row[::-1]) if last else find(row)
        for a, b, c in itertools.permutations(zip(row, range(3), strict=True)):
            assert functools.reduce(combine, [identity, a, b, c])[1] == expected
            assert combine(a, combine(combine(b, c), identity))[1] == expected


@pytest.mark.parametrize(
    ("counted", "expected"),
    [(None, [4.5, 6, 7.5, 9]), (((1, 1),), [3, 6, 5, 4.5]), (((1, 2),), [3, 6, 5, 3])],
)
def test_an_average_counts_only_the_padding_that_it_is_told_to(counted, expected):
    attrs = ops.average_pool.bind(1, {"size": (3,), "padding": ((1, 2),), "counted_padding": counted})
    found = apply_definition(ops.average_pool, [np.array([[[3.0, 6.0, 9.0]]])], attrs)
    assert found.ravel().tolist() == expected
