"""`weights="int8"` and `"int4"`, against float64 products and against plain rounding to nearest."""

import numpy as np
import pytest
import torch

import baton
from baton import graph, ops
from baton.api.torch_backend import backend
from baton.runtime.model import native_of
from tests.frontends.onnx.models import model_of

BITS = {"int8": 8, "int4": 4}
RANDOM = np.random.default_rng(0)
W = RANDOM.standard_normal((256, 96), np.float32)


def product_by(w, kind="float", **options):
    return baton.compile(model_of(f"{kind}[n, {len(w)}] x", "y = MatMul(x, w)", w=w), **options)


def weights_in(model, count):
    """Multiplying the identity shows the weights that a product really uses."""
    return model(np.eye(count, dtype=model.inputs[0].dtype))


def stored_bytes(model):
    return native_of(model).program.weights.nbytes


def rounded_to_nearest(w, bits):
    """Return `w` with a float scale for each 32 weights of a column, and at 4 bits an offset too."""
    parts = []
    for block in np.split(w.astype(np.float64), range(32, len(w), 32)):
        low, high = (block.min(0), block.max(0)) if bits == 4 else (-abs(block).max(0), abs(block).max(0))
        step = np.maximum((high - low) / (15 if bits == 4 else 254), 1e-300)
        parts.append(np.rint((block - low) / step) * step + low)
    return np.concatenate(parts)


def error(actual, expected):
    return np.linalg.norm(actual.astype(np.float64) - expected) / np.linalg.norm(expected.astype(np.float64))


@pytest.mark.parametrize("weights", BITS)
@pytest.mark.parametrize("shape", [(256, 96), (77, 131)])
def test_the_error_is_no_worse_than_that_of_rounding_to_nearest(weights, shape):
    random = np.random.default_rng(1)
    w = (random.standard_t(5, shape) * np.exp(random.normal(0, 1, shape[1]))).astype(np.float32)
    found = error(weights_in(product_by(w, weights=weights), len(w)), w)
    assert 0 < found < error(rounded_to_nearest(w, BITS[weights]), w)


@pytest.mark.parametrize("weights", BITS)
def test_a_saved_model_keeps_its_weights_packed(weights, tmp_path):
    w = np.random.default_rng(2).standard_normal((1024, 1024), np.float32)
    (model := product_by(w, weights=weights)).save(path := tmp_path / "m.baton")
    assert stored_bytes(model) < w.size * (BITS[weights] + 0.6) / 8
    assert path.stat().st_size < stored_bytes(model) + 100_000
    np.testing.assert_array_equal(baton.load(path)(w[:3]), model(w[:3]))


@pytest.mark.parametrize(("target", "level"), [("reference", 3), ("cpu", 0), ("cpu", 3)])
def test_gemm_means_its_dequantised_weights_times_floats(target, level):
    body = "y = Gemm<transB = 1, alpha = 0.5>(x, w, b)"
    source = model_of("float[n, 256] x", body, w=W.T.copy(), b=W[0])
    used, x = weights_in(product_by(W, weights="int4"), 256).astype(np.float64), W.T[:5]
    y = baton.compile(source, target, opt_level=level, weights="int4")(x)
    np.testing.assert_allclose(y, 0.5 * x @ used + W[0], atol=1e-4)


def test_narrow_weights_are_quantised_and_keep_their_dtype():
    model = product_by(w := W.astype(np.float16), "float16", weights="int4")
    assert (used := weights_in(model, 256)).dtype == np.float16
    assert stored_bytes(model) < w.nbytes / 3 and error(used, w) < 0.1


@pytest.mark.parametrize("odd", [np.nan, -np.inf, 1e30])
def test_a_matrix_with_a_huge_or_non_finite_weight_is_left_as_it_is(odd):
    (w := W.copy())[3, 5] = odd
    x = np.ones((2, 256), np.float32)
    with pytest.warns(baton.BatonWarning, match="not quantised"):
        np.testing.assert_array_equal(product_by(w, weights="int4")(x), product_by(w)(x))


@pytest.mark.parametrize("weights", BITS)
def test_columns_that_are_zero_constant_or_tiny_survive(weights):
    w = W.copy()
    w[:, 0], w[:, 1], w[:, 2], w[:, 3] = 0, -0.37, w[:, 2] * 1e-12, w[:, 3] * 1e12
    used = weights_in(product_by(w, weights=weights), 256)
    assert not used[:, 0].any() and error(used[:, 1], w[:, 1]) < 1e-5
    assert max(error(used[:, j], w[:, j]) for j in (2, 3)) < 1.6 / 2 ** BITS[weights]


def test_weights_in_a_branch_and_after_an_unknown_extent_are_quantised():
    body = """kept = Compress<axis = 0>(x, keep)
    y = If(flag) <then_branch = a () => (p) { p = MatMul(kept, w) },
        else_branch = b () => (q) { q = Gemm(kept, w) }>"""
    model = baton.compile(model_of("float[n, 256] x, bool[n] keep, bool flag", body, w=W), weights="int8")
    assert stored_bytes(model) < W.nbytes / 3
    for flag in (False, True):
        assert error(model(np.eye(256, dtype="f"), np.arange(256) < 9, flag), W[:9]) < 0.01


@pytest.mark.parametrize("transposed", ["Transpose(w)", "Identity(copy)"])
def test_a_tied_embedding_of_an_onnx_model_is_stored_once(transposed):
    body = f"e = Gather(w, ids); t = {transposed}; y = MatMul(e, t)"
    model = baton.compile(model_of("int64[n] ids", body, w=W, copy=W.T.copy()), weights="int4")
    assert W.size < stored_bytes(model) < 1.15 * W.size
    assert error(model([3, -1]), W[[3, -1]] @ W.T) < 0.02


def test_an_exported_module_is_quantised_with_its_tied_embedding_stored_once():
    torch.manual_seed(0)
    layers = torch.nn.Embedding(1024, 128), torch.nn.Linear(128, 128), torch.nn.Linear(128, 1024, bias=False)
    layers[2].weight = layers[0].weight
    network, ids = torch.nn.Sequential(*layers).eval(), torch.tensor([[1, 700, 5]])
    model = baton.compile(torch.export.export(network, (ids,)), weights="int4")
    assert stored_bytes(model) < 1.15 * (1024 * 128 + 128 * 128 / 2)
    assert error(model(ids), network(ids).detach().numpy()) < 0.1


def test_torch_compile_quantises_only_frozen_weights():
    layer, x = torch.nn.Linear(256, 96, bias=False).requires_grad_(False), torch.eye(256)
    layer.weight.copy_(torch.from_numpy(W.T))
    with pytest.raises(Exception, match="only weights that are compiled in"):
        torch.compile(layer, backend=backend, options={"weights": "int4"})(x)
    frozen = torch.compile(layer, backend=backend, options={"weights": "int4", "freeze": True})
    np.testing.assert_allclose(frozen(x), weights_in(product_by(W, weights="int4"), 256), atol=1e-5)


def test_the_checks_of_a_program_stay():
    x = graph.Var("x", type=graph.f32[n := graph.symbol("n"), graph.symbol("k")])
    y = ops.provided(ops.dense(x, graph.constant(W)), condition=n < 3, complaint="too many rows")
    model = baton.compile(graph.Module.of([x], y), weights="int8")
    assert stored_bytes(model) < W.nbytes / 3 and error(model(W[:2]), W[:2] @ W.T) < 0.01
    for bad, message in ((W[:3], "too many rows"), (W[:2, :95], "96 rows")):
        with pytest.raises(baton.InputError, match=message):
            model(bad)


def test_a_model_with_nothing_to_quantise_says_so():
    with pytest.warns(baton.BatonWarning, match="weights='int4' changes nothing"):
        product_by(W[:8, :8], weights="int4")


def test_an_unknown_type_is_refused():
    with pytest.raises(baton.BatonError, match="weights must be None, 'int8' or 'int4', not 'q4'"):
        product_by(W, weights="q4")


def test_a_feature_with_small_weights_and_large_values_keeps_its_precision():
    sizes = np.where(np.arange(256) % 32, 1, 30).astype(np.float32)
    w, x = W / sizes[:, None], W.T[:9] * sizes
    assert error(x @ rounded_to_nearest(w, 4), x @ w) > 0.2
    assert error(product_by(w, weights="int4")(x), x @ w) < 0.1
