# ruff: noqa: F821  (a hybrid script's names need no import)
"""`te.hybrid.script`: one answer as plain Python and compiled, and no access out of bounds."""

import numpy as np
import pytest

import baton
from baton import tvm
from baton.tvm import te

RANDOM = np.random.default_rng(0)


def built(function, *args, schedule=lambda stage: None):
    """What `function` gives compiled. Its outputs start as rubbish."""
    arrays = [x for x in args if isinstance(x, np.ndarray)]
    tensors = {id(x): te.placeholder(x.shape, x.dtype.name, f"x{n}") for n, x in enumerate(arrays)}
    result = function(*(tensors.get(id(x), x) for x in args))
    outputs = result if isinstance(result, list) else [result]
    s = te.create_schedule(outputs[0].op)
    schedule(lambda: s[outputs[0]])
    filled = [tvm.nd.array(np.full(y.shape, 77, y.dtype)) for y in outputs]
    tvm.build(s, [*tensors.values(), *outputs])(*map(tvm.nd.array, arrays), *filled)
    return tuple(y.numpy() for y in filled) if isinstance(result, list) else filled[0].numpy()


def both_ways(function, *args):
    return function(*args), built(function, *args)


@te.hybrid.script
def outer_product(n, m, a, b):
    c = output_tensor((n, m), a.dtype)
    for i in range(n):
        for j in range(m):
            assert i < n and j < m, "out of range"
            c[i, j] = a[i] * b[j]
    return c


def test_symbolic_extents_and_the_operation():
    n, m = te.size_var("n"), te.size_var("m")
    a, b = te.placeholder((n,), name="a"), te.placeholder((m,), name="b")
    c = outer_product(n, m, a, b)
    assert (c.op.name, [axis.var.name for axis in c.op.axis]) == ("outer_product", ["i", "j"])
    total = te.compute((n, m), lambda i, j: c[i, j] + 1)
    x, y, z = np.float32([1, 2, 3]), np.float32([4, 5]), tvm.nd.empty((3, 2))
    tvm.build(te.create_schedule(total.op), [a, b, total])(tvm.nd.array(x), tvm.nd.array(y), z)
    np.testing.assert_array_equal(z.numpy(), np.outer(x, y) + 1)
    with pytest.raises(ValueError, match="not both"):
        outer_product(3, 2, a, y)


def test_a_hybrid_functions_loops_can_be_scheduled():
    def schedule(stage):
        i, j = stage().op.axis
        outer, inner = stage().split(j, 4)
        stage().reorder(outer, i, inner)
        stage().vectorize(inner)
        stage().parallel(outer)

    x, y = RANDOM.random(7, "float32"), RANDOM.random(10, "float32")
    np.testing.assert_array_equal(built(outer_product, 7, 10, x, y, schedule=schedule), np.outer(x, y))


def test_the_provided_functions():
    @tvm.hybrid.script
    def functions(x, k):
        y = output_tensor((12,), "float32")
        y[0], y[1], y[2], y[3] = sqrt(x[0]), rsqrt(x[0]), exp(x[1]), log(x[0])
        y[4], y[5], y[6], y[7] = tanh(x[1]), sigmoid(x[1]), power(x[0], 3), round(x[1])
        y[8] = max(x[1], ninf("float32")) + min(x[0], inf(x.dtype), 9.0)
        y[9] = float32(popcount(k[0]) + ceil_div(k[1], 4) + int32(x[1]) + uint8(k[0]))
        y[10] = max(x[0], x[2]) if likely(x.dtype == "float32") else 0.0
        y[11] = k[1] / 2
        return y

    expected = [
        2,
        0.5,
        np.exp(2.5),
        np.log(4),
        np.tanh(2.5),
        1 / (1 + np.exp(-2.5)),
        64,
        2,
        6.5,
        292,
        np.nan,
        4.5,
    ]
    for result in both_ways(functions, np.float32([4, 2.5, np.nan]), np.int32([-1, 9])):
        np.testing.assert_allclose(result, expected, rtol=1e-6)


@te.hybrid.script
def row_sums(x):
    sums, largest = output_tensor((x.shape[0],), x.dtype), output_tensor((1,), x.dtype)
    for i in bind("threadIdx.x", x.shape[0]):
        for j in range(x.shape[1]):
            sums[i] += x[i, j]
        largest[0] = max(largest[0], sums[i])
    return sums, largest


def test_calls_several_outputs_closures_and_tensors_that_start_as_zeros():
    offset = tvm.tir.const(1, "int32")

    @te.hybrid.script
    def shares(x, table):
        sums, largest = row_sums(x)
        y = output_tensor((2, 2), "int32")
        for i in const_range(len(table)):
            for j in vectorize(2):
                y[i, j] = largest[0] - sums[i] + table[i][0] * table[i][j] + offset
        return y, sums

    x, table = np.int32([[1, 2], [3, 4]]), tvm.runtime.convert([[1, 2], [3, 4]])
    y, sums = built(shares, x, table)
    assert (y.tolist(), sums.tolist()) == ([[6, 7], [10, 13]], [3, 7])
    assert [axis.var.name for axis in row_sums(te.placeholder((2, 2)))[0].op.axis] == ["i", "j"]


def test_a_tensor_from_either_branch_lives_on():
    @te.hybrid.script
    def either(x):
        y = output_tensor(x.shape, "int32")
        for i in range(2):
            if x[i][0] > 0:
                row = allocate((2,), "int32")
                row[0] = x[i][0].astype("int32")
            else:
                row = allocate((2,), "int32")
                row[1] = 5
            y[i][0], y[i][1] = row[0], row[1]
        return y

    for result in both_ways(either, np.float32([[2.5, 0], [-1, 0]])):
        assert result.tolist() == [[2, 0], [0, 5]]


def test_a_list_of_tensors():
    @te.hybrid.script
    def total(inputs):
        y = output_tensor(inputs[0].shape, inputs[0].dtype)
        for i in range(y.shape[0]):
            for k in const_range(len(inputs)):
                y[i] += inputs[k][i]
        return y

    tensors, y = [te.placeholder((2,), name=name) for name in "abc"], tvm.nd.array(np.float32([7, 7]))
    result, x = total(tvm.runtime.convert(tensors)), np.float32([1, 2])
    tvm.build(te.create_schedule(result.op), [*tensors, result])(*[tvm.nd.array(x)] * 3, y)
    assert y.numpy().tolist() == total([x] * 3).tolist() == [3, 6]


@te.hybrid.script
def access(x, where, how, at):
    y = output_tensor((4,), "float32")
    local = allocate((4,), "float32", "local")
    for i in parallel(4):
        y[i] = x[i]
    for i in range(1):
        position = at if how == "constant" else at + i if how == "loop" else where[0]
        if where[1] == 0:
            y[0] = x[position]
        elif where[1] == 1:
            y[position] = 9.0
        else:
            local[position] = 9.0
            y[0] = local[3]
    return y


@pytest.mark.parametrize(
    ("how", "at"),
    [
        ("constant", 4),
        ("constant", -5),
        ("loop", 4),
        ("loop", -1),
        ("data", 4),
        ("data", -1),
        ("data", 2**32),
        ("data", -(2**63)),
    ],
)
@pytest.mark.parametrize("place", range(3))
def test_an_access_out_of_bounds_is_an_error(how, at, place):
    with pytest.raises(baton.BatonError, match=r"(?s)index.*test_hybrid\.py.*position") as caught:
        built(access, np.float32([1, 2, 3, 4]), np.int64([at, place]), how, at)
    assert str(at) in str(caught.value)


def test_a_known_negative_index_counts_from_the_end():
    for result in both_ways(access, np.float32([1, 2, 3, 4]), np.int64([0, 0]), "constant", -1):
        assert result.tolist() == [4, 2, 3, 4]


@te.hybrid.script
def picks(where, table, count):
    y = output_tensor((4,), "float32")
    for k in const_range(count):
        y[k] = table[k] + table[where[k]]
    return y


def test_a_list_index_out_of_range_names_the_line_the_list_and_the_iteration():
    assert built(picks, np.int32([1, 0]), (1.0, 3.0), 2).tolist() == [4, 4, 0, 0]
    with pytest.raises(ValueError, match=r"(?s)table has 2 items.*test_hybrid\.py:\d+.*iteration k = 2"):
        built(picks, np.int32([1, 0, 0]), [1.0, 3.0], 3)
    with pytest.raises(baton.BatonError, match="index of table"):
        built(picks, np.int32([2, 0]), [1.0, 1.0], 2)


def test_a_parallel_loop_that_may_race_is_refused():
    @te.hybrid.script
    def racing(x):
        y = output_tensor((1,), "float32")
        for i in parallel(4):
            y[0] = x[i]
        return y

    with pytest.raises(baton.BatonError, match=r"(?s)may race.*for i in parallel"):
        built(racing, np.ones(4, "float32"))


def test_unsupported_python_gets_a_caret():
    @te.hybrid.script
    def sliced(x):
        y = output_tensor((2,), "float32")
        y[0] = x[1:3]
        return y

    with pytest.raises(ValueError, match=r"y\[0\] = x\[1:3\]\n +\^{6}\n"):
        sliced(te.placeholder((4,)))
