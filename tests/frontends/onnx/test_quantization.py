"""Quantised operators, which must be exact."""

import ml_dtypes
import numpy as np
import onnx
import pytest

import baton
from baton import ShapeError
from tests.frontends.onnx.models import (
    assert_agrees_at,
    at_every_level,
    by_reference,
    by_runtime,
    model_of,
    run,
)
from tests.support import assert_same


def integers(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.asarray(np.random.default_rng([7, *shape]).integers(limits.min, limits.max, shape, dtype, True))


def scales(*shape):
    return np.asarray(np.random.default_rng(shape).uniform(0.01, 0.05, shape), "float32")


def test_ties_go_to_even_before_the_zero_point_is_added():
    x = np.float32([-1, 1, 3, 5, 1000, -1000, np.inf, -np.inf])
    model = model_of("float[8] x", "y = QuantizeLinear(x, s, z)", s=2.0, z=np.int8(1))
    assert_same(run(model, {"x": x}), [np.int8([1, 1, 3, 3, 127, -128, 127, -128])])


@at_every_level
@pytest.mark.parametrize(
    ("attrs", "shape", "dtype"),
    [
        ("axis=1", (), "uint8"),
        ("axis=0", (1,), "int16"),
        ("axis=-2", (7,), "int8"),
        ("axis=1, block_size=3", (2, 3, 40), "uint16"),
        ("axis=2, block_size=16", (2, 7, 3), "int8"),
    ],
)
def test_quantize_and_dequantize(attrs, shape, dtype, level):
    body = f"q = QuantizeLinear<{attrs}>(x, s, z); y = DequantizeLinear<{attrs}>(q, s, z)"
    model = model_of("float[n, 7, 40] x", body, "q, y", s=scales(*shape), z=integers(dtype, *shape))
    # Near ties, where multiplying by the reciprocal of the scale would round the other way.
    x = (integers("int8", 2, 7, 40) + np.float32(0.5)) * scales(*shape).flat[0]
    assert_agrees_at(level, model, {"x": x})


@pytest.mark.parametrize(
    ("inputs", "body", "x"),
    [
        (
            "float16[3] x",
            "h = Cast<to=10>(s); y = QuantizeLinear<output_dtype=5>(x, h)",
            np.float16([1, 7, -90]),
        ),
        ("float[3] x", "y = QuantizeLinear<precision=10, output_dtype=5>(x, s)", np.float32([1, 70, -900])),
        ("int32[3] x", "y = DequantizeLinear(x, s)", np.int32([1, 2**31 - 1, -(2**24) - 1])),
        ("int16[3] x", "y = DequantizeLinear<output_dtype=10>(x, s)", np.int16([1, 32767, -4097])),
    ],
)
def test_chosen_types(inputs, body, x):
    model = model_of(inputs, body, opset=25, s=0.03)
    assert_same(run(model, {"x": x}), by_reference(model, {"x": x}))


@pytest.mark.parametrize("name", ["int4", "uint4", "int2"])
@pytest.mark.parametrize("is_external", [False, True])
def test_weights_of_a_few_bits_can_be_dequantized(name, is_external, tmp_path):
    w, z = (integers("uint8", *shape).astype(getattr(ml_dtypes, name)) for shape in [(3, 5), (3, 3)])
    body = "d = DequantizeLinear<block_size=2>(w, s, z); y = Mul(d, x)"
    model, inputs = model_of("float[3, 5] x", body, opset=25, w=w, z=z, s=scales(3, 3)), {"x": scales(3, 5)}
    expected = by_reference(model, inputs)
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=is_external, size_threshold=0)
    assert_same(run(tmp_path / "m.onnx", inputs), expected)


@at_every_level
def test_dynamic_quantization(level):
    model = model_of("float[n, m] x", "y, s, z = DynamicQuantizeLinear(x)", "y, s, z")
    x = scales(9, 70) * 100
    assert_agrees_at(level, model, *({"x": data} for data in (x, -x, x - 2, 0 * x)))


@at_every_level
@pytest.mark.parametrize(
    ("a", "a_zero", "b", "b_zero"),
    [
        (("uint8", 2, 9, 70), (), ("int8", 70, 35), ()),
        (("uint8", 9, 5), (9,), ("uint8", 5, 9), (9,)),
        (("int8", 2, 1, 4, 5), (2, 1, 4, 1), ("uint8", 3, 5, 6), (3, 1, 6)),
        (("int8", 5), (), ("int8", 2, 5, 6), (1,)),
        (("uint8", 3, 5), (1,), ("int8", 5), ()),
    ],
)
def test_integer_product(a, a_zero, b, b_zero, level):
    x, w, xz, wz = integers(*a), integers(*b), integers(a[0], *a_zero), integers(b[0], *b_zero)
    model = model_of(f"{a[0]}{list(a[1:])} x", "y = MatMulInteger(x, w, xz, wz)", w=w, xz=xz, wz=wz)
    rows = xz[:, None] if xz.ndim == 1 else xz
    expected = (x.astype("int32") - rows) @ (w.astype("int32") - wz)
    assert_agrees_at(level, model, {"x": x}, oracle=lambda *_: [expected])


@at_every_level
@pytest.mark.parametrize(("dtype", "columns"), [("uint8", ()), ("int8", (20,))])
def test_quantized_product(dtype, columns, level):
    weights = {"w": integers(dtype, 30, 20), "ws": scales(*columns), "wz": integers(dtype, *columns)}
    body = "y = QLinearMatMul(x, xs, z, w, ws, wz, ys, z)"
    model = model_of(f"{dtype}[n, 30] x", body, xs=0.02, ys=0.3, z=integers(dtype), **weights)
    assert_agrees_at(level, model, {"x": integers(dtype, 11, 30)}, oracle=by_reference)


@at_every_level
@pytest.mark.parametrize(
    ("attrs", "depth", "filters"),
    [
        ("pads=[1, 2, 0, 1]", 4, ()),
        ('group=2, strides=[2, 1], auto_pad="SAME_LOWER"', 2, (4,)),
        ("group=4", 1, (4,)),
    ],
)
def test_quantized_convolution(attrs, depth, filters, level):
    body = f"y = QLinearConv<{attrs}>(x, xs, z, w, ws, wz, ys, z, b); s = ConvInteger<{attrs}>(x, w, z, wz)"
    weights = {"w": integers("uint8", 4, depth, 3, 2), "ws": scales(*filters), "wz": np.uint8(99)}
    model = model_of(
        "uint8[n, 4, 6, 5] x",
        body,
        "y, s",
        xs=0.02,
        ys=0.3,
        z=np.uint8(120),
        b=np.int32([9, -900, 0, 4000]),
        **weights,
    )
    assert_agrees_at(level, model, {"x": integers("uint8", 2, 4, 6, 5)}, oracle=by_runtime)


def test_scale_of_the_wrong_length_is_explained():
    with pytest.raises(ShapeError, match=r"y_scale has shape \[2\] but must have \[3\]"):
        baton.compile(model_of("float[2, 3] x", "y = QuantizeLinear(x, s)", s=scales(2)))
