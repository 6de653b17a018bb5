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


def test_an_output_and_an_explicit_cast_round():
    model = model_of(
        "(float16[3] x) => (float16[3] s, float16[3] y, float16[3] z)",
        "s = Add(x, x) c = Cast<to = 10>(s) y = Sub(c, x) z = Sub(s, x)",
    )
    x = np.array([1, 6e4, -6e4], np.float16)
    s, y, z = baton.compile(model)(x)
    assert (s.tolist(), y.tolist(), z.tolist()) == ([2, np.inf, -np.inf], [1, np.inf, -np.inf], x.tolist())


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
