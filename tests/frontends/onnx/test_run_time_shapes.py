"""Axes, shapes and bounds that are inputs: one compile serves every value of them."""

import itertools

import numpy as np
import pytest

import baton
from baton import graph
from baton.frontends.onnx import import_model
from tests.frontends.onnx.models import by_reference, by_runtime, model_of, random_inputs
from tests.support import assert_same

LOWEST, HIGHEST = -(2**63), 2**63 - 1


def check(inputs, body, *runs, oracle=by_runtime, outputs="y", opset=21, **initializers):
    """Each of `runs` has values for the inputs after the first."""
    model = model_of(inputs, body, outputs, opset, **initializers)
    drawn = random_inputs(model, n=3, m=4)
    for compiled in (baton.compile(model, "reference"), baton.compile(model)):
        for values in runs:
            given = zip(list(drawn)[1:], values, strict=True)
            arrays = drawn | {name: np.array(value, drawn[name].dtype) for name, value in given}
            assert_same(list(compiled.run(arrays).values()), oracle(model, arrays))


def test_reshape_reads_its_wildcards():
    shapes = [[2, 3, 4], [0, -1, 2], [-1, 0, 1], [24, 1, -1], [0, 0, 0]]
    check("float[n, 4, 2] x, int64[3] s", "r = Reshape(x, s); y = Relu(r)", *zip(shapes))


@pytest.mark.parametrize("keepdims", [0, 1])
@pytest.mark.parametrize("name", ["ReduceMean", "ReduceLogSumExp"])
def test_reduction(name, keepdims):
    pairs = [[0, 1], [2, 0], [-1, -2], [1, -1]]
    check("float[2, n, 5] x, int64[2] axes", f"y = {name}<keepdims={keepdims}>(x, axes)", *zip(pairs))


def test_squeeze():
    check("float[1, n, 1, 1, 2] x, int64[2] axes", "y = Squeeze(x, axes)", [[0, 2]], [[-2, 0]], [[2, 3]])


def test_unsqueeze():
    check(
        "float[n, 2] x, int64[2] axes",
        "y = Unsqueeze(x, axes)",
        *zip(itertools.permutations([0, 1, -2, -1], 2)),
    )


def test_slice_with_everything_unknown():
    bounds = [LOWEST, -6, -2, 0, 1, 4, 9]
    runs = [
        ([start], [end], [axis], [step])
        for start, end, axis, step in itertools.product(bounds, bounds, [0, -1], [1, 2, -1, -3])
    ]
    inputs = "float[n, 5] x, int64[1] a, int64[1] b, int64[1] axes, int64[1] steps"
    check(inputs, "y = Slice(x, a, b, axes, steps)", *runs, ([1], [HIGHEST], [1], [HIGHEST]))


def test_slice_with_int32_bounds_on_known_axes():
    runs = [([0, -3], [2, 2**31 - 1]), ([2, 1], [1, -1])]
    check("float[n, 5] x, int32[2] a, int32[2] b", "y = Slice(x, a, b)", *runs)


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_pad(mode):
    runs = [([1, 2, 0, 1], [0, 1]), ([2, 0, 1, 1], [-1, 0]), ([0, 0, 0, 0], [1, 0])]
    runs += [([-1, 1, 2, -2], [0, 1])] * (mode == "constant")
    check("float[n, 5] x, int64[4] pads, int64[2] axes", f'y = Pad<mode="{mode}">(x, pads, "", axes)', *runs)


@pytest.mark.parametrize(
    ("inputs", "body", "runs"),
    [
        ("float[n, 1] x, int64[3] s", "y = Expand(x, s)", [[[2, 1, 4]], [[1, 3, 0]]]),
        ("float[n, 2] x, int64[2] s", "y = Tile(x, s)", [[[2, 3]], [[0, 1]]]),
        ("float[1] x, int64[2] s", "y = ConstantOfShape(s)", [[[2, 3]], [[0, 1]]]),
        ("float[m] x, int64[2] s", "a, b = Split(x, s); y = Concat<axis=0>(b, a)", [[[1, 3]], [[4, 0]]]),
        ("float[n, 9] x, int64[1] k", "y, i = TopK(x, k)", [[[1]], [[9]], [[0]]]),
        ("float[n, 2, 4] x, int32 axis", "y = CumSum<reverse=1>(x, axis)", [[0], [1], [-1]]),
        ("int64[5] x, int64 depth", "y = OneHot<axis=0>(x, depth, pair)", [[3], [8]]),
        ("float[n, 6] x, int64[2] s", "y = CenterCropPad(x, s)", [[[6, 3]], [[2, 9]]]),
        ("float[1] x, int64 a, int64 b, int64 c", "y = Range(a, b, c)",
         [[1, 8, 3], [5, -1, -2], [3, 0, 1], [2**60, 2**60 + 2, 1]]),
        ("float[1] x, float a, float b, float c", "y = Range(a, b, c)", [[1, 2.1, 0.25], [1, 0, 1]]),
        ("float[1, 2, n, 4] x, float[4] s", 'y = Resize<mode="linear">(x, "", s)',
         [[[1, 1, 2, 1.5]], [[1, 1, 0.7, 0.6]]]),
        ("float[1, 2, n, 4] x, int64[4] s", 'y = Resize(x, "", "", s)', [[[1, 2, 7, 3]], [[1, 2, 1, 8]]]),
        ("float[2, n, m, 2] x, int64 a, int64 b", "y = DFT(x, a, b)", [[4, 1], [3, -2], [6, 2]]),
    ],
)  # fmt: skip
def test_extents_from_inputs(inputs, body, runs):
    check(inputs, body, *runs, pair=[2.0, 5.0])


def test_columns_to_an_image_of_any_size():
    inputs = "float[1, 12, 4] x, int64[2] image, int64[2] block"
    check(inputs, "y = Col2Im(x, image, block)", ([3, 4], [2, 3]), ([2, 5], [2, 2]), oracle=by_reference)


def test_a_count_from_data_shapes_what_follows():
    body = (
        "p = Greater(x, bar); i = NonZero(p); t = Transpose(i); g = GatherND(x, t); s = Shape(g);"
        "c = Concat<axis=0>(s, one); r = Reshape(g, c); y = Mul(r, g)"
    )
    check("float[n, m] x, float bar", body, [0], [-99], [1.5], one=[1])


def test_one_mask_has_one_count():
    module = import_model(model_of("bool[n] x", "a = NonZero(x); b = NonZero(x); y = Add(a, b)"))
    assert sum(isinstance(n, graph.Let) for n in graph.walk(module.main)) == 1
    assert baton.compile(module)(np.array([False, True, True])).tolist() == [[2, 4]]


def test_the_known_part_of_a_shape_stays_known():
    body = "s = Shape<end=1>(x); t = Concat<axis=0>(s, k, two); y = Expand(zero, t)"
    module = import_model(model_of("float[n, 5] x, int64[1] k", body, two=[2], zero=0.0))
    assert module.main.body.shape == (graph.symbol("n"), graph.ANY, 2)


@pytest.mark.parametrize(
    ("body", "values", "message"),
    [
        ("y = ReduceSum(x, v)", [0, 3], "axes must be distinct, and from -3 to 2"),
        ("y = ReduceSum<keepdims=0>(x, v)", [1, -2], "axes must be distinct"),
        ("y = Unsqueeze(x, v)", [5, 0], "axes must be distinct"),
        ("y = Squeeze(x, v)", [0, 1], "must have extent 1"),
        ("y = Reshape(x, v)", [4, 2], "elements"),
        ("y = Reshape(x, v)", [-1, 4], "elements"),
        ("y = Reshape(x, v)", [-2, -3], "negative"),
        ("y = Expand(x, v)", [2, 4], "does not broadcast"),
        ("y = ConstantOfShape(v)", [-1, 2], "negative"),
        ("y = ConstantOfShape(v)", [2**30, 2**30], "large"),
        ("y = Slice(x, v, v, axes, v)", [1, 0], "step cannot be 0"),
    ],
)
def test_a_wrong_value_is_an_error_that_names_the_node(body, values, message):
    model = baton.compile(model_of("float[1, 2, 3] x, int64[2] v", body, axes=[0, 1]))
    with pytest.raises(baton.InputError, match=message) as caught:
        model(np.zeros((1, 2, 3), np.float32), np.array(values))
    assert "node 'y'" in str(caught.value)


def test_a_rank_that_depends_on_data_is_refused():
    with pytest.raises(baton.UnsupportedError, match="length of the input 'shape' of Reshape"):
        import_model(model_of("float[6] x, int64[n] s", "y = Reshape(x, s)"))
