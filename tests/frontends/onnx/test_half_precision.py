"""A 16-bit graph gives what the same graph does in float32, rounded at its outputs."""

import numpy as np
import onnx.parser
import onnxruntime
import pytest

import baton
from baton.api.compile import checked_module


def model_of(signature, body):
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 20]> g {signature} {{ {body} }}')


def halves(scale, *shape):
    return (scale * np.random.default_rng(0).standard_normal(shape)).astype(np.float16)


NORM = "s = Mul(x, x) a = Constant<value_ints = [-1]>() m = ReduceMean(s, a) r = Sqrt(m) y = Div(x, r)"
BODIES = {
    "a spelled-out norm": NORM,
    "through movement": "s = Mul(x, x) t = Transpose(s) f = Flatten<axis = 1>(t) y = Sqrt(f)",
    "a cast to float32": "s = Mul(x, x) w = Cast<to = 1>(s) r = Sqrt(w) y = Cast<to = 10>(r)",
    "a product that is scaled afterwards": """
        t = Transpose(x) p = MatMul(x, t) k = Constant<value = float16 {5120}>() y = Mul(p, k)
    """,
    "Gemm's alpha": "y = Gemm<transB = 1, alpha = 0.0009765625>(x, x)",
    "inside a branch": f"""
        c = Constant<value = bool {{1}}>()
        y = If(c) <then_branch = t () => (float16[8, 8] z) {{ {NORM.replace("y =", "z =")} }},
                   else_branch = e () => (float16[8, 8] z) {{ z = Identity(x) }}>
    """,
}


@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
@pytest.mark.parametrize("options", [{"opt_level": 0}, {}, {"target": "reference"}], ids=str)
def test_values_between_nodes_may_be_too_large_for_float16(body, options):
    model, x = model_of("(float16[8, 8] x) => (float16[8, 8] y)", body), halves(1000, 8, 8)
    wide = (
        body.replace("float16 {5120}", "float {0.0009765625}")
        .replace("float16", "float")
        .replace("= 10>", "= 1>")
    )
    in_float32 = model_of("(float[8, 8] x) => (float[8, 8] y)", wide).SerializeToString()
    (expected,) = onnxruntime.InferenceSession(in_float32).run(None, {"x": x.astype(np.float32)})
    actual = baton.compile(model, **options)(x)
    assert actual.dtype == np.float16
    np.testing.assert_allclose(actual, expected, rtol=2e-3)


def test_an_output_and_a_cast_from_float32_round():
    model = model_of(
        "(float16[3] x) => (float16[3] s, float16[3] y, float16[3] z)",
        "s = Add(x, x) w = Cast<to = 1>(s) c = Cast<to = 10>(w) y = Sub(c, x) z = Sub(s, x)",
    )
    x = np.array([1, 6e4, -6e4], np.float16)
    s, y, z = baton.compile(model)(x)
    assert (s.tolist(), y.tolist(), z.tolist()) == ([2, np.inf, -np.inf], [1, np.inf, -np.inf], x.tolist())


def branch(body):
    side = "() => (float16[4] {0}) {{ {0} = " + body + " }}"
    return f"If(c) <then_branch = t {side.format('a')}, else_branch = e {side.format('b')}>"


def one_iteration(start, body):
    signature = "(int64 i, bool d, float16[4] v) => (bool e, float16[4] u)"
    return f"Loop(one, c, {start}) <body = b {signature} {{ e = Identity(d) u = {body} }}>"


# What reads the squares `s`, most of which float16 cannot hold, and the dtype of the result.
READERS = {
    "a cast to float32": ("float", "y = Cast<to = 1>(s)"),
    "a cast to float64": ("double", "y = Cast<to = 11>(s)"),
    "a cast to int32": ("int32", "y = Cast<to = 6>(s)"),
    "a cast to bool": ("bool", "y = Cast<to = 9>(s)"),
    "a cast to float16": ("float16", "k = Cast<to = 10>(s) y = Div(k, x)"),
    "a cast to bfloat16": ("float", "k = Cast<to = 16>(s) y = Cast<to = 1>(k)"),
    "a cast to float8": ("float", "k = Cast<to = 19, saturate = 0>(s) y = Cast<to = 1>(k)"),
    "CastLike an int64": ("int64", "y = CastLike(s, one)"),
    "CastLike a float16": ("float16", "k = CastLike(s, x) y = Div(k, x)"),
    "Gather": (
        "float16",
        "i = Constant<value_ints = [4, 3, 2, 1]>() j = Sub(i, one) k = Gather(s, j) y = Sqrt(k)",
    ),
    "a branch": ("float16", f"y = {branch('Div(s, x)')}"),
    "the node after a branch": ("float16", f"k = {branch('Mul(x, x)')} y = Div(k, x)"),
    "a loop's body": ("float16", f"y = {one_iteration('x', 'Div(s, v)')}"),
    "a loop's state": ("float16", f"y = {one_iteration('s', 'Div(v, x)')}"),
    "a sequence": (
        "float16",
        "i = Cast<to = 7>(c) q = SequenceConstruct(x, s) k = SequenceAt(q, i) y = Div(k, x)",
    ),
}


@pytest.mark.parametrize(("dtype", "body"), READERS.values(), ids=READERS)
def test_a_value_is_rounded_only_where_onnx_runtime_rounds_it(dtype, body):
    nodes = f"one = Constant<value_int = 1>() s = Mul(x, x) {body}"
    model = model_of(f"(float16[4] x, bool c) => ({dtype}[4] y)", nodes)
    # The last square is just under 2, and rounds to it.
    inputs = {"x": np.array([1e-4, 47.3, 301, 1.414], np.float16), "c": np.array(True)}
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)
    np.testing.assert_array_equal(baton.compile(model)(**inputs), expected, strict=True)


def test_a_table_that_is_only_read_stays_narrow():
    model = model_of("(float16[100, 8] table, int64[2] at) => (float16[2, 8] y)", "y = Gather(table, at)")
    assert "float32" not in str(checked_module(model, None, ()))


def test_for_a_gpu_each_node_rounds_once():
    body = "p = Gemm<transB = 1, alpha = 0.0009765625>(x, x) y = Mul(p, p)"
    model, x = model_of("(float16[8, 8] x) => (float16[8, 8] y)", body), halves(100, 8, 8)
    product = (x.astype(np.float32) @ x.T.astype(np.float32) / 1024).astype(np.float16)
    as_on_a_gpu = baton.compile(checked_module(model, None, (), "cuda"), "reference")
    np.testing.assert_array_equal(as_on_a_gpu(x), product * product)


def test_operands_of_two_dtypes_are_still_refused():
    with pytest.raises(baton.ShapeError, match="one dtype"):
        baton.compile(model_of("(float16[2] a, float[2] b) => (float[2] y)", "y = Add(a, b)"))
