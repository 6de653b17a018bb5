"""Demands on shapes are proved, refuted, or kept for run time. Broadcasting is one of them."""

import itertools

import numpy as np
import pytest

from baton import loops, scalar, tensor
from baton.base.dtype import int32
from baton.base.errors import ShapeError
from baton.scalar import Var
from baton.tensor import placeholder
from baton.tensor.requirements import collecting_requirements

n, m = Var("n"), Var("m")


def test_only_an_undecided_demand_is_kept():
    with collecting_requirements() as kept:
        tensor.require(n + 1 > 0, "proved")
        tensor.require(n > 4, "unknown")
        tensor.require(n > 2, "follows from the last")
        with pytest.raises(ShapeError, match="contradicts it"):
            tensor.require_equal(n, 3, "contradicts it")
    assert [requirement.message for requirement in kept] == ["unknown"]


@pytest.mark.parametrize(
    ("demand", "complaint"),
    [
        (lambda x: tensor.dims(x, rank=3), r"rank 3, but \[n, 4\] has rank 2"),
        (
            lambda x: tensor.require_shape(x, [n, 5], "bias"),
            r"bias has shape \[n, 4\] but must have \[n, 5\]",
        ),
        (lambda x: tensor.same_dtype(x, placeholder([], int32)), "float32 and int32"),
        (lambda x: tensor.same_dtype(x, kinds="int uint"), "int or uint, not float32"),
        (lambda x: tensor.axis_of(-3, x.rank), "no axis -3"),
        (lambda x: tensor.axes_of([1, -1], x.rank), "one axis twice"),
        (lambda x: tensor.broadcast_shapes(x.shape, [3]), "do not broadcast: 4 against 3"),
    ],
)
def test_a_refuted_demand_shows_the_values(demand, complaint):
    with pytest.raises(ShapeError, match=complaint):
        demand(placeholder([n, 4]))


def test_the_broadcast_shape_does_not_depend_on_the_order():
    assert tensor.broadcast_shapes([n, 1], [m, 3]) == tensor.broadcast_shapes([m, 3], [n, 1])


@pytest.mark.parametrize(
    "shapes", [([n], [m]), ([n], [3]), ([0], [m]), ([n, 1], [m]), ([2, n], [m, m])], ids=str
)
def test_symbolic_extents_broadcast_exactly_when_numpy_does(shapes):
    operands = [placeholder(shape, int32) for shape in shapes]
    with collecting_requirements() as kept:
        y = tensor.elementwise(lambda a, b: a * 100 + b, *operands)
    kernel = tensor.lower([*operands, y], assumes=[requirement.condition for requirement in kept])
    loops.verify(kernel)
    for sizes in itertools.product(range(4), repeat=2):
        extents = dict(zip((n, m), sizes, strict=True))
        a, b, result = (counting([scalar.evaluate(e, extents) for e in t.shape]) for t in (*operands, y))
        if all(scalar.evaluate(condition, extents) for condition in kernel.assumes):
            loops.run(kernel, [a, b, result])
            np.testing.assert_array_equal(result, a * 100 + b, strict=True)
        else:
            with pytest.raises(ValueError, match="broadcast"):
                np.add(a, b)


def counting(shape):
    return np.arange(1, np.prod(shape) + 1, dtype=np.int32).reshape(shape)


def test_a_broadcast_extent_is_the_same_in_any_order_and_does_not_grow():
    a, b, c = ((Var(name),) for name in "abc")
    whole = tensor.broadcast_shapes(a, b, c)
    assert tensor.broadcast_shapes(c, tensor.broadcast_shapes(b, a)) == whole
    assert tensor.broadcast_shapes(tensor.broadcast_shapes(a, c), tensor.broadcast_shapes(b, c)) == whole
    assert tensor.broadcast_shapes(whole, b, whole) == whole
