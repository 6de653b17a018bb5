"""`baton.kernels`."""

import numpy as np
import pytest

import baton
from baton import graph, kernels, ops


def test_a_scheduled_kernel_is_an_operator_for_any_extent():
    n, shift = kernels.Var("n"), kernels.Var("shift")
    x = kernels.placeholder([n, 3], "int32")
    sums = kernels.compute([n], lambda i: kernels.sum_over(3, lambda j: x[i, j].cast(np.float32)))
    moved = kernels.compute([3], lambda j: x[shift, j])
    schedule = kernels.Schedule(kernels.lower([x, sums, moved, shift]))
    schedule.parallel(schedule.split(schedule.loops(sums)[0], 4)[0])

    data = graph.Var("data", type=graph.i32["rows", 3])
    results = graph.items(kernels.operator(schedule)(ops.negative(data), values=[2]))
    model = baton.compile(graph.Module.of([data], list(results)))
    a = np.arange(21, dtype="int32").reshape(7, 3)
    np.testing.assert_equal(model(a), (-a.sum(1), -a[2]))
    with pytest.raises(baton.InputError, match=r"is 2, outside \[0, 2\)"):
        model(a[:2])


@pytest.mark.parametrize(
    ("misuse", "complaint"),
    [
        (lambda x, y, s: kernels.operator(kernels.lower([y, x])), "inputs and then"),
        (lambda x, y, s: kernels.lower(y), "expected a list of tensors"),
        (lambda x, y, s: kernels.lower([x, y, 3]), "expected a list of tensors"),
        (lambda x, y, s: kernels.compile(y), "expected a kernel or a schedule"),
        (lambda x, y, s: kernels.Schedule(y), "expected a kernel"),
        (lambda x, y, s: s.inline("y"), "expected a tensor or a buffer"),
        (lambda x, y, s: s.split(s.loops(y)[0], 1.5), "one positive number"),
    ],
)
def test_a_mistake_is_refused_at_its_line(misuse, complaint):
    x = kernels.placeholder([3])
    y = kernels.compute([3], lambda i: -x[i])
    with pytest.raises(baton.BatonError, match=complaint) as refusal:
        misuse(x, y, kernels.Schedule(kernels.lower([x, y])))
    assert refusal.value.span.line == misuse.__code__.co_firstlineno
