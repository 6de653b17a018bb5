"""Exporters' shape arithmetic becomes symbolic extents."""

import pytest

from baton import UnsupportedError, graph
from baton.frontends.onnx import import_model
from tests.frontends.onnx.models import assert_agrees, model_of

CONSTANTS = {
    "i0": 0,
    "i1": 1,
    "i2": 2,
    "v0": [0],
    "v1": [1],
    "v2": [2],
    "rest": [-1],
    "end": [2**63 - 1],
    "heads": [2, 4],
    "keep": [-1, -1, -1],
    "ones": [1, 1, 1],
    "zeros": [0, 0],
}
n, m = graph.symbol("n"), graph.symbol("m")


def with_shape(body, inputs="float[n, m, 8] x"):
    return model_of(inputs, f"s = Shape(x); {body}", **CONSTANTS)


@pytest.mark.parametrize(
    ("body", "shape"),
    [
        ("a = Slice(s, v0, v2); t = Concat<axis=0>(a, heads); y = Reshape(x, t)", (n, m, 2, 4)),
        ("a = Gather(s, i1); b = Unsqueeze(a, v0); t = Concat<axis=0>(rest, b);"
         "y = Reshape(x, t)", (n * 8, m)),
        ("a, b, c = Split(s, ones); p = Mul(a, b); t = Concat<axis=0>(c, p); y = Reshape(x, t)", (8, n * m)),
        ("a = Cast<to=6>(s); p = ReduceProd(a); t = Cast<to=7>(p); y = Reshape(x, t)", (n * m * 8,)),
        ("c = Size(x); h = Div(c, v2); t = Concat<axis=0>(v2, h); y = Reshape(x, t)", (2, n * m * 4)),
        ("e = Equal(s, keep); t = Where(e, ones, s); y = Expand(i2, t)", (n, m, 8)),
        ("a = Gather(s, v1); b = Add(a, v2); y = ConstantOfShape(b)", (m + 2,)),
        ("a = Gather(s, i1); y = Range(i0, a, i1)", (m,)),
        ("a = Gather(s, i1); b = Neg(i1); y = Range(a, i0, b)", (m,)),
        ("a = Gather(s, v1); h = Div(a, v2); y = Slice(x, v0, h, v1)", (n, m // 2, 8)),
        ("y = Slice(x, v0, end, v1)", (n, m, 8)),
        ("a = Gather(s, v0); p = Concat<axis=0>(a, v1); y = Pad(x, p, \"\", v1)", (n, m + n + 1, 8)),
        ("c = Size(x); a = Gather(s, v0); q = Div(c, a); y = ConstantOfShape(q)", (m * 8,)),
        ("y = Tile(x, s)", (n * n, m * m, 64)),
        ("p = Pad(x, heads, \"\", v1); f = Flatten<axis=0>(p); q = Shape<start=1>(p);"
         "t = Concat<axis=0>(rest, q); y = Reshape(f, t)", (n, m + 6, 8)),
    ],
)  # fmt: skip
def test_one_import_serves_every_size(body, shape):
    model = with_shape(body)
    assert import_model(model).main.body.shape == shape
    assert_agrees(model, n=1, m=2)
    assert_agrees(model, n=3, m=5)


def test_symbolic_condition_chooses_at_run_time():
    model = with_shape("a, b, c = Split(s, ones); e = Less(a, b); t = Where(e, b, c); y = ConstantOfShape(t)")
    assert_agrees(model, n=2, m=3)
    assert_agrees(model, n=3, m=2)


def test_extent_can_be_data():
    assert_agrees(with_shape("a = Gather(s, i1); f = Cast<to=1>(a); y = Div(x, f)"), n=2, m=3)


def test_known_extent_of_a_symbolic_shape_is_a_constant():
    result = import_model(with_shape("y = Gather(s, i2)")).main.body
    assert isinstance(result, graph.Constant)
    assert result.value == 8


def test_any_function_of_constants_can_be_a_shape():
    body = "f = Cast<to=1>(heads); r = Sqrt(f); c = Ceil(r); t = Cast<to=7>(c); y = Reshape(x, t)"
    assert_agrees(model_of("float[4] x", body, **CONSTANTS))


@pytest.mark.parametrize(
    ("steps", "extent"),
    [
        ("g = Mul(f, half)", m // 2),
        ("h = Div(f, three); g = Ceil(h)", (m + 2) // 3),
        ("h = Add(f, half); k = Mul(h, three); g = Floor(k)", m * 3 + 1),
        ("g = Mul(f, inexact)", graph.ANY),
        ("h = Div(f, three); g = Mul(h, three)", graph.ANY),
        ("g = Sqrt(f)", graph.ANY),
    ],
)
def test_floats_are_followed_while_they_are_exact(steps, extent):
    body = f"s = Shape(x); f = Cast<to=1>(s); {steps}; t = Cast<to=7>(g); y = ConstantOfShape(t)"
    model = model_of("float[m] x", body, half=0.5, three=3.0, inexact=0.7)
    assert import_model(model).main.body.shape == (extent,)
    assert_agrees(model, m=7)
    assert_agrees(model, m=10)


def test_axes_can_come_from_a_shape():
    assert_agrees(with_shape("a = Gather(s, v0); y = ReduceSum<keepdims=0>(x, a)"), n=2, m=3)


def test_squeeze_of_what_may_be_one_is_refused():
    with pytest.raises(UnsupportedError, match="rank that is not known"):
        import_model(with_shape("y = Squeeze(x)"))


def test_huge_constant_is_not_computed():
    body = "big = ConstantOfShape(size); a = ReduceSum(big); t = Cast<to=7>(a); y = Expand(x, t)"
    assert import_model(model_of("float[1] x", body, size=[2**38])).main.body.shape == (graph.ANY,)
