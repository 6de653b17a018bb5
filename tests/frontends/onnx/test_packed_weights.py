"""Quantised weights that stay packed, against float64 on the dequantised matrix and against ONNX Runtime."""

import ml_dtypes
import numpy as np
import onnx
import pytest

import baton
from baton import FormatError, ShapeError, UnsupportedError, ops
from baton.frontends.onnx import import_model
from baton.graph import walk
from tests.frontends.onnx.models import by_runtime, model_of, random_inputs, run
from tests.support import assert_same


def in_bytes(codes, bits):
    """Pack each row's codes, from the lowest bits on."""
    digits = np.unpackbits(codes.astype("u1")[..., None], axis=-1, count=bits, bitorder="little")
    return np.packbits(digits.reshape(len(codes), -1), axis=-1, bitorder="little")


def quantized(rows, columns, bits, block, zeros=None, dtype="f4", groups=None):
    """Return the initializers of a matrix, and its weights in float64."""
    random, blocks = np.random.default_rng(1), -(-columns // block)
    codes = random.integers(0, 1 << bits, (rows, blocks * block))
    scales = (random.uniform(-1, 1, (rows, blocks)) / (1 << bits)).astype(dtype)
    stored = {"w": in_bytes(codes, bits).reshape(rows, blocks, -1), "s": scales}
    points = np.full(scales.shape, 1 << bits - 1)
    if zeros == "packed":
        stored["z"] = in_bytes(points := random.integers(0, 1 << bits, scales.shape), bits)
    elif zeros == "float":
        stored["z"] = points = random.uniform(0, 1 << bits, scales.shape).astype(dtype)
    groups = np.arange(columns) // block if groups is None else groups
    return stored, (codes[:, :columns] - points[:, groups].astype("f8")) * scales[:, groups]


def product(stored, weights, bits, block, inputs="x, w, s", x="float", more=""):
    rows, columns = weights.shape
    attrs = f"K={columns}, N={rows}, bits={bits}, block_size={block}{more}"
    return model_of(f"{x}[m, {columns}] x", f"y = com.microsoft.MatMulNBits<{attrs}>({inputs})", **stored)


def heads_of(model):
    return {n.head for n in walk(import_model(model).main.body)}


@pytest.mark.parametrize(
    ("bits", "block", "columns", "zeros"),
    [
        (4, 32, 64, None),
        (4, 16, 70, "packed"),
        (4, 128, 300, "float"),
        (2, 32, 160, "packed"),
        (8, 64, 80, "packed"),
    ],
)
def test_matmul_nbits(bits, block, columns, zeros):
    stored, weights = quantized(37, columns, bits, block, zeros)
    stored["b"] = bias = np.linspace(-1, 1, 37, dtype="f4")
    model = product(stored, weights, bits, block, f'x, w, s, {"z" if zeros else chr(34) * 2}, "", b')
    compiled = baton.compile(model)
    for rows in (1, 7):
        x = random_inputs(model, m=rows)["x"]
        assert_same(compiled(x), (x @ weights.T + bias).astype("f4"))
        assert_same([compiled(x)], by_runtime(model, {"x": x}))


def test_matmul_nbits_of_float16_with_flat_tensors():
    stored, weights = quantized(5, 64, 4, 32, "packed", "f2")
    model = product({name: x.ravel() for name, x in stored.items()}, weights, 4, 32, "x, w, s, z", "float16")
    inputs = random_inputs(model, m=3)
    assert_same(run(model, inputs), [(inputs["x"] @ weights.T).astype("f2")])


@pytest.mark.parametrize("zeros", ["packed", "float"])
def test_g_idx_shuffles_the_columns_among_the_blocks(zeros):
    groups = np.random.default_rng(0).permutation(np.arange(64, dtype="i4") // 16)
    stored, weights = quantized(5, 64, 4, 16, zeros, groups=groups)
    model = product(stored | {"g": groups}, weights, 4, 16, "x, w, s, z, g")
    inputs = random_inputs(model, m=3)
    assert_same(run(model, inputs), [(inputs["x"] @ weights.T).astype("f4")])
    if zeros == "float":  # Given a g_idx, ONNX Runtime 1.32 ignores packed zero points.
        assert_same(run(model, inputs), by_runtime(model, inputs))
    with pytest.raises(UnsupportedError, match="g_idx"):
        baton.compile(product(stored | {"g": groups // 2}, weights, 4, 16, "x, w, s, z, g"))


@pytest.mark.parametrize("level", [0, 1, 3, 4])
def test_only_accuracy_level_4_lets_activations_be_bytes(level):
    stored, weights = quantized(40, 256, 4, 32)
    model = product(stored, weights, 4, 32, more=f", accuracy_level={level}")
    (call,) = [n for n in walk(import_model(model).main.body) if n.head is ops.packed_dense]
    assert call.attrs["activations"] == ("int8" if level == 4 else "float32")
    if level == 4:
        x = random_inputs(model, m=9)["x"]
        # No activation moves by more than half a step, of 254 across its block's range.
        limit = np.ptp(x, axis=1, keepdims=True) / 508 * np.abs(weights).sum(axis=1)
        assert (np.abs(baton.compile(model)(x) - x @ weights.T) <= limit).all()


@pytest.mark.parametrize(
    ("change", "kind", "message"),
    [
        ({"bits": 3}, FormatError, "bits must be"),
        ({"block": 0}, FormatError, "block_size must be"),
        ({"block": 16}, ShapeError, "scales must have 5 rows of 4"),
        ({"bits": 8}, ShapeError, "B must have 5 rows of 64"),
        ({"inputs": "x, w, s, w"}, ShapeError, "zero_points must have"),
        ({"more": ", weight_prepacked=1"}, UnsupportedError, "weight_prepacked=1"),
    ],
)
def test_bad_matmul_nbits_is_refused(change, kind, message):
    with pytest.raises(kind, match=message):
        baton.compile(product(*quantized(5, 64, 4, 32), **{"bits": 4, "block": 32} | change))


def test_codes_that_are_an_input_are_refused():
    body = "y = com.microsoft.MatMulNBits<K=16, N=1, block_size=16>(x, w, s)"
    with pytest.raises(UnsupportedError, match="B must be a constant"):
        baton.compile(model_of("float[1, 16] x, uint8[1, 1, 8] w, float[1, 1] s", body))


@pytest.mark.sampled(every=2)
@pytest.mark.parametrize(
    ("dtype", "bits", "has_zeros"),
    [
        ("u1", 4, True),
        ("u1", 8, False),
        ("u1", 2, False),
        (ml_dtypes.int4, 4, True),
        (ml_dtypes.uint4, 4, False),
    ],
)
def test_gather_block_quantized(dtype, bits, has_zeros):
    stored, _ = quantized(9, 48, bits, 16, "packed" if has_zeros else None)
    stored["w"] = stored["w"].reshape(9, -1)
    if dtype != "u1":
        random = np.random.default_rng(0)
        stored |= {name: random.integers(0, 16, (9, n)).astype(dtype) for name, n in (("w", 48), ("z", 3))}
    call = f"GatherBlockQuantized<bits={bits}, block_size=16>(w, ids, s{', z' * has_zeros})"
    model = model_of("int64[2, n] ids", f"y = com.microsoft.{call}", **stored)
    inputs = {"ids": np.array([[0, 8, -1, 9], [-9, 3, 3, -10]])}
    assert_same(run(model, inputs), by_runtime(model, inputs))


def test_gather_along_the_blocks_is_refused():
    body = "y = com.microsoft.GatherBlockQuantized<gather_axis=1, quantize_axis=0>(w, ids, s)"
    with pytest.raises(UnsupportedError, match="gather_axis=1 and quantize_axis=0"):
        baton.compile(model_of("int64[2] ids", body, w=np.zeros((128, 2), ml_dtypes.int4), s=[[1.0, 1.0]]))


def dequantized(shape, dtype, axis, block, has_zeros, floats="f4"):
    """Return a DequantizeLinear that gives `d`, its initializers, and its result in float64."""
    random, limits = np.random.default_rng(2), ml_dtypes.iinfo(dtype)
    terms = [-(-n // block) if i == axis else n for i, n in enumerate(shape)] if block else shape[axis:][:1]
    w, z = (random.integers(limits.min, limits.max + 1, size) for size in (shape, terms))
    s = (random.uniform(0.5, 1, terms) / limits.max).astype(floats)

    def spread(x):
        return x.take(np.arange(shape[axis]) // block, axis) if block else np.expand_dims(x, 1 - axis)

    node = f"d = DequantizeLinear<axis={axis}, block_size={block}>(w, s{', z' * has_zeros})"
    return node, {"w": w.astype(dtype), "s": s, "z": z.astype(dtype)}, (w - spread(z) * has_zeros) * spread(s)


@pytest.mark.sampled(every=2, per="is_packed")
@pytest.mark.parametrize(
    ("dtype", "axis", "block", "has_zeros", "use", "is_packed"),
    [
        (ml_dtypes.int4, 0, 32, False, "y = MatMul(x, d)", True),
        (ml_dtypes.uint4, 0, 16, True, "y = Gemm(x, d)", True),
        (np.int8, 1, 0, True, "y = MatMul(x, d)", True),
        (np.uint8, 1, 32, True, "y = Gemm<transB=1>(x, d)", True),
        (ml_dtypes.int2, 1, 32, True, "t = Transpose(d); y = MatMul(x, t)", True),
        (ml_dtypes.int4, 1, 16, True, "y = MatMul(x, d)", False),
        (np.int8, 0, 0, False, "y = MatMul(x, d)", False),
        (np.int8, 0, 5, False, "y = MatMul(x, d)", False),
    ],
)
def test_dequantized_weights_stay_packed_if_their_blocks_run_along_the_sum(
    dtype, axis, block, has_zeros, use, is_packed
):
    is_transposed = "trans" in use.lower()
    node, stored, weights = dequantized(
        (21, 72) if is_transposed else (72, 21), dtype, axis, block, has_zeros
    )
    model = model_of("float[3, 72] x", f"{node}; {use}", opset=25, **stored)
    inputs = random_inputs(model)
    assert (ops.packed_dense in heads_of(model)) == is_packed
    assert_same(run(model, inputs), [(inputs["x"] @ (weights.T if is_transposed else weights)).astype("f4")])


def test_weights_with_one_scale_stay_packed_unless_the_activations_are_quantised_too():
    stored = {"w": np.arange(-64, 64, dtype="i1").reshape(32, 4), "s": 0.25, "z": np.int8(3)}
    body = """d = DequantizeLinear(w, s, z); q = QuantizeLinear(x, s); a = DequantizeLinear(q, s)
    y = MatMul({}, d)"""
    weights_only, static = (model_of("float[3, 32] x", body.format(x), **stored) for x in "xa")
    assert ops.packed_dense in heads_of(weights_only) - heads_of(static)
    inputs = random_inputs(weights_only)
    assert_same(run(weights_only, inputs), by_runtime(weights_only, inputs))


@pytest.mark.parametrize("form", ["MatMulNBits", "float", "float16"])
def test_tied_embedding_is_saved_once_and_packed(form, tmp_path):
    rows, columns, floats = 2048, 256, "f2" if form == "float16" else "f4"
    if form == "MatMulNBits":
        stored, weights = quantized(rows, columns, 4, 32, "packed")
        stored["shape"] = [rows, -1]
        body = f"""t = Reshape(w, shape); e = com.microsoft.GatherBlockQuantized<block_size=32>(t, ids, s, z)
        y = com.microsoft.MatMulNBits<K={columns}, N={rows}, block_size=32>(e, w, s, z)"""
    else:
        node, stored, weights = dequantized((rows, columns), ml_dtypes.int4, 1, 32, True, floats)
        body = f"{node}; e = Gather(d, ids); t = Transpose(d); y = MatMul(e, t)"
    onnx.save(model_of("int64[n] ids", body, **stored), path := tmp_path / "tied.onnx")
    model, ids = baton.compile(path), np.array([5, 2047, 0])
    assert_same(model(ids), (weights[ids] @ weights.T).astype(floats))
    # Each 32 weights take 16 bytes, a scale, and a byte for the zero point.
    assert len(model.program.weights) < 1.05 * rows * columns / 32 * (17 + np.dtype(floats).itemsize)
