"""Types of 8 bits or fewer, and GGUF's packed formats."""

import ml_dtypes
import numpy as np
import onnx
import pytest

import baton
from baton.frontends.onnx.converters.gguf import FORMATS
from baton.frontends.onnx.emulated_types import EMULATED_TYPES
from tests.frontends.onnx.models import assert_agrees_at, by_reference, model_of

FLOATS = {t.name: code for code, t in EMULATED_TYPES.items() if "float" in t.name and t.name != "float8e8m0"}
HALVES = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)
"""Among them is every tie, and its neighbours."""


def assert_identical(actual, expected):
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(np.signbit(actual[expected == 0]), np.signbit(expected[expected == 0]))


@pytest.mark.parametrize("saturate", [0, 1])
@pytest.mark.parametrize("name", FLOATS)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_cast_rounds_as_ml_dtypes_does(name, saturate):
    body = f"q = Cast<to={FLOATS[name]}, saturate={saturate}>(x); y = Cast<to=1>(q); z = Neg(y)"
    model = baton.compile(
        model_of("float[n] x", body, "y, z"), "cpu" if name == "float8e5m2" else "reference"
    )
    dtype = onnx.helper.tensor_dtype_to_np_dtype(FLOATS[name])
    x, largest = np.abs(HALVES, where=np.isnan(HALVES), out=HALVES.copy()), float(ml_dtypes.finfo(dtype).max)
    assert_identical(
        model(x)[0], (x.clip(-largest, largest) if saturate else x).astype(dtype).astype(np.float32)
    )


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ('round_mode="up"', [2.0**-127, 1, 2, 2, 2.0**127, np.nan]),
        ('round_mode="down"', [2.0**-127, 1, 1, 1, 2.0**127, np.nan]),
        ('round_mode="nearest", saturate=0', [np.nan, 1, 1, 2, np.nan, np.nan]),
    ],
)
def test_a_cast_to_powers_of_two(attributes, expected):
    source = model_of("float[6] x", f"q = Cast<to=24, {attributes}>(x); y = Cast<to=1>(q)", opset=24)
    np.testing.assert_array_equal(
        baton.compile(source, "reference")([0, 1, 1.25, 1.5, np.inf, np.nan]), expected
    )


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2fnuz", "int4", "uint4"])
@pytest.mark.sampled(every=2)
def test_quantised_activations_and_moved_weights(name):
    body = """q = QuantizeLinear(x, s, z); a = DequantizeLinear(q, s, z)
    t = Transpose(w); b = DequantizeLinear(t, s); y = MatMul(a, b)"""
    dtype = getattr(ml_dtypes, name)
    weights, zero = np.arange(16).reshape(2, 8).astype(dtype), np.array("int" in name, np.int8).astype(dtype)
    assert_agrees_at(3, model_of("float[5, 8] x", body, s=0.25, z=zero, w=weights), oracle=by_reference)


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("q = Cast<to=17>(x); y = Transpose(q)", "the output 'y' is a float8e4m3fn tensor"),
        ("q = Cast<to=22>(x); r = Add(q, q); y = Cast<to=1>(r)", "an input of Add is a int4 tensor"),
    ],
)
def test_an_emulated_tensor_never_passes_for_its_holder(body, complaint):
    with pytest.raises(baton.UnsupportedError, match=complaint):
        baton.compile(model_of("float[3] x", body))


@pytest.mark.parametrize("name", FORMATS)
def test_gguf_formats(name):
    elements, size, _ = FORMATS[name]
    body = f'y = DequantizePacked<format="{name}", shape=[4, {2 * elements}]>(x)'
    source = model_of(f"uint8[{8 * size}] x", body, opset=29)
    inputs = {"x": np.random.default_rng(0).integers(0, 256, 8 * size, np.uint8)}
    actual = baton.compile(source, "cpu" if name == "gguf:q5_k" else "reference")(**inputs)
    np.testing.assert_array_equal(actual, by_reference(source, inputs)[0])


def test_another_gguf_format_is_refused_by_name():
    source = model_of("uint8[50] x", 'y = DequantizePacked<format="gguf:iq1_s", shape=[256]>(x)', opset=29)
    with pytest.raises(baton.UnsupportedError, match="gguf:iq1_s"):
        baton.compile(source)
