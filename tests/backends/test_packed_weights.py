"""Products by packed weights, on each CPU's kernels, against float64 on independently decoded weights."""

import numpy as np
import pytest

import baton
from baton import graph, ops
from baton.ops.packed_weights import PackedMatrix
from baton.ops.weight_format import Format
from tests.support import runnable_targets

TWO_LEVELS = (("scale", 32), ("scale", 256), ("offset", 32), ("offset", 256))
FORMATS = {
    "q4_0": (4, (("scale", 32),), 8, ["f2"]),
    "q5_1": (5, (("scale", 32), ("offset", 32)), 0, ["f2", "f2"]),
    "q8_0": (8, (("scale", 32),), 128, ["f2"]),
    "q4_k": (4, TWO_LEVELS, 0, ["u1", "f2", "u1", "f2"]),
    "q6_k": (6, (("scale", 16), ("scale", 256)), 32, ["i1", "f2"]),
    "q3": (3, (("scale", 16),), 4, ["f4"]),
    "zero points": (4, (("zero", 64), ("scale", 64)), 0, ["u1", "f4"]),
    "float zeros": (7, (("zero", 32), ("scale", 32)), 0, ["f4", "f4"]),
    "per channel": (8, (("zero", 1000), ("scale", 1000)), 128, ["i1", "f4"]),
    "odd blocks": (2, (("scale", 20),), 1, ["f4"]),
    "float16": (16, (), 0, []),
    "bfloat16": (16, (), 0, []),
    "float32": (32, (), 0, []),
}


def random_matrix(name, rows, columns, seed=0):
    """Return a packed matrix, and its weights in float64."""
    random, (bits, terms, zero, dtypes) = np.random.default_rng(seed), FORMATS[name]
    how = Format(rows, columns, bits, terms, zero, name if bits > 8 else "integer")
    if how.floats:
        codes = random.standard_normal((rows, columns)).astype(how.floats.numpy)
    else:
        codes = random.integers(0, 1 << bits, (rows, columns), np.uint8)
    parts, stored = {"zero": zero, "scale": 1, "offset": int(how.has("offset"))}, [how.words_of(codes)]
    for (role, block), dtype in zip(terms, dtypes, strict=True):
        low, high = {"u": (0, 16), "i": (-9, 9), "f": (-1, 1)}[dtype[0]]
        stored.append(term := random.uniform(low, high, (rows, -(-columns // block), 1)).astype(dtype))
        spread = np.repeat(term[..., 0].astype(np.float64), block, axis=1)[:, :columns]
        parts[role] = parts[role] + spread if role == "zero" else parts[role] * spread
    weights = (codes.astype(np.float64) - parts["zero"]) * parts["scale"] + parts["offset"]
    return PackedMatrix(how, tuple(map(graph.constant, stored))), weights


def dense(x, matrix):
    return ops.matmul(x, ops.transpose(matrix.dequantized(), axes=(1, 0)))


def layer(matrix, target="cpu", **options):
    x = graph.Var("x", type=graph.f32[graph.symbol("rows"), matrix.format.columns])
    return baton.compile(graph.Module.of([x], ops.negative(dense(x, matrix))), target, **options)


def activations(rows, columns):
    return np.random.default_rng(rows).standard_normal((rows, columns), np.float32)


@pytest.mark.sampled(every=3, per="name")
@pytest.mark.parametrize("target", runnable_targets())
@pytest.mark.parametrize("name", FORMATS)
def test_by_default_the_product_is_that_of_the_decoded_weights(name, target):
    matrix, weights = random_matrix(name, 70, 300)
    model = layer(matrix, target)
    for rows in (1, 2, 27, 0):
        x = activations(rows, 300)
        assert (np.abs(model(x) + x @ weights.T) <= 2e-6 * np.abs(x) @ np.abs(weights).T).all()


@pytest.mark.sampled(every=3, per="name")
@pytest.mark.parametrize("target", runnable_targets())
@pytest.mark.parametrize("name", [name for name, (bits, *_) in FORMATS.items() if bits <= 8])
def test_rounding_activations_moves_each_by_half_a_step_of_its_block(name, target):
    matrix, weights = random_matrix(name, 70, 320)
    model = layer(matrix, target, precision="int8")
    for rows in (1, 5, 200):
        (x := activations(rows, 320))[:, 40] = 500
        half_steps = np.ptp(x.reshape(rows, -1, 32), axis=2).repeat(32, axis=1) / 254 / 2
        # Errors that are spread evenly over a step add up as the root of the sum of their squares.
        deviation = np.sqrt(half_steps**2 / 3 @ (weights**2).T)
        assert (np.abs(model(x) + x @ weights.T) <= 6 * deviation + 1e-2).all()


@pytest.mark.parametrize("precision", [None, "int8"])
@pytest.mark.parametrize("spoiler", [np.nan, np.inf])
def test_a_bad_activation_spoils_its_own_row_and_no_other(precision, spoiler):
    model = layer(random_matrix("q4_0", 40, 64)[0], precision=precision)
    clean = model(x := activations(9, 64))
    x[4, 37] = spoiler
    assert not np.isfinite(model(x)[4]).any()
    assert not np.isfinite(model(x[4:5])).any()
    np.testing.assert_array_equal(np.delete(model(x), 4, 0), np.delete(clean, 4, 0))


def test_an_infinite_scale_gives_what_the_decoded_weights_give():
    how, codes = Format(3, 32, 4, (("scale", 32),), 8, "integer"), np.full((3, 32), 9, np.uint8)
    codes[1, 5], codes[2, 5] = 8, 7  # All of the first row's weights are positive.
    stored = how.words_of(codes), np.full((3, 1, 1), np.inf, np.float16)
    model = layer(PackedMatrix(how, tuple(map(graph.constant, stored))))
    for rows in (1, 2):
        np.testing.assert_array_equal(model(np.ones((rows, 32), "f")), [[-np.inf, np.nan, np.nan]] * rows)


@pytest.mark.parametrize("level", range(4))
def test_a_tied_embedding_stays_packed_and_is_stored_once(level):
    matrix, weights = random_matrix("q4_0", 1024, 128)
    ids = graph.Var("ids", type=graph.i64[graph.symbol("n")])
    module = graph.Module.of([ids], dense(ops.take(matrix.dequantized(), ids, axis=0), matrix))
    model = baton.compile(module, opt_level=level)
    np.testing.assert_allclose(model([3, -1, 3]), weights[[3, -1, 3]] @ weights.T, atol=2e-3)
    assert len(model.program.weights) == 1024 * 128 * 4.5 / 8
    with pytest.raises(baton.BoundsError, match="1024"):
        model([1024])


def test_projections_in_one_format_are_one_product():
    pairs = [random_matrix(name, 32, 64, seed) for seed, name in enumerate(["q4_0", "q4_0", "q8_0"])]
    x = graph.Var("x", type=graph.f32[3, 64])
    model = baton.compile(
        graph.Module.of([x], [ops.reshape(dense(x, m), shape=(3, 2, 16)) for m, _ in pairs])
    )
    assert sum("packed_dense" in step.kernel for step in model.program.segments[0].steps) == 2
    for y, (_, weights) in zip(model(given := activations(3, 64)), pairs, strict=True):
        np.testing.assert_allclose(y.reshape(3, 32), given @ weights.T, atol=2e-3)


def test_the_words_of_four_bits_are_laid_out_as_in_gguf():
    codes = np.random.default_rng(0).integers(0, 16, (1, 32), np.uint8)
    assert Format(1, 32, 4).words_of(codes).tobytes() == (codes[0, :16] | codes[0, 16:] << 4).tobytes()
