"""The reference and compiled code agree on what a tolerance does not see, or an order of steps decides."""

import ml_dtypes
import numpy as np
import pytest

import baton
from baton import graph, ops
from baton.frontends.relay.ops.image_sampling import affine_grid

INF = np.inf
CASES = {
    "a product that nothing sums keeps the sign of its zero": (
        lambda a, b: ops.einsum(a, b, equation="i,j"),
        [np.float32([0]), np.float32([-1, 1])],
        [[-0.0, 0.0]],
    ),
    "einsum sums the first two operands before it meets the third": (
        lambda *x: ops.einsum(*x, equation="ij,jk,k->i"),
        [np.float32([[1, 2]]), np.float32([[1], [-1]]), np.float32([INF])],
        [-INF],
    ),
    "einsum sums a label of one operand before it multiplies": (
        lambda *x: ops.einsum(*x, equation="i,j->"),
        [np.float32([INF]), np.float32([2, -1])],
        INF,
    ),
    "einsum repeats an operand of extent 1 before it sums": (
        lambda *x: ops.einsum(*x, equation="i,i->"),
        [np.float32([INF]), np.float32([2, -1])],
        np.nan,
    ),
    "the sign of a zero is +0 in bfloat16 too": (ops.sign, [np.array([-0.0], ml_dtypes.bfloat16)], [0.0]),
    "no part of a product overflows, in any order": (
        lambda x: ops.reduce_product(x, axes=[0]),
        [np.float32([2**20] * 9 + [2**-20] * 9 + [2**20, 2**-20] * 23)],
        1.0,
    ),
    "a float16 quotient of 14.997 is rounded down before it is narrowed": (
        ops.floor_divide,
        [np.float16([0.2666015625]), np.float16([0.0177764892578125])],
        [14.0],
    ),
    "a float16 quotient of -14.997 is truncated before it is narrowed": (
        graph.OPERATORS["trunc_divide"],
        [np.float16([-0.2666015625]), np.float16([0.0177764892578125])],
        [-14.0],
    ),
    "a tap of weight 0 is not read": (
        lambda *x: ops.weighted_take(*x, axis=0),
        [np.float32([INF, 2]), np.int32([[0, 7, 1]]), np.float32([[0, 0, 1]])],
        [2.0],
    ),
    "a grid of negative zeros": (
        lambda theta: affine_grid(theta, target_shape=(1, 1)),
        [np.float32([[[0, 0, -0.0], [0, 0, 0]]])],
        [[[[-0.0]], [[0.0]]]],
    ),
}


@pytest.mark.parametrize(("target", "is_symbolic"), [("reference", False), ("cpu", False), ("cpu", True)])
@pytest.mark.parametrize(("build", "operands", "expected"), CASES.values(), ids=CASES)
def test_the_bits_are_those_of_ieee_arithmetic(build, operands, expected, target, is_symbolic):
    shapes = [[f"n{i}", *x.shape[1:]] if is_symbolic else x.shape for i, x in enumerate(operands)]
    params = [
        graph.Var(f"x{i}", type=graph.tensor_type(shapes[i], x.dtype.name)) for i, x in enumerate(operands)
    ]
    actual = baton.compile(graph.Module.of(params, build(*params)), target=target)(*operands)
    assert repr(actual.astype("float64").tolist()) == repr(expected)
