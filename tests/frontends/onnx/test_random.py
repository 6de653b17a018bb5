"""Random operators, and the seeds that their models are given."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import baton
from baton.tvm import relay
from benchmarks.c_library import CLibrary
from tests.frontends.onnx.models import model_of
from tests.support import require_programs

NOISY = model_of("float[8] x", "noise = RandomNormalLike(x); y = Add(x, noise)")
SEEDED = model_of("", "y = RandomUniform<shape=[8], seed=5.0>()")
X = np.zeros(8, np.float32)


def draw(call, x):
    return baton.compile(model_of(f"float{list(x.shape)} x", f"y = {call}", ratio=0.25, on=True))(x, seed=0)


@pytest.mark.parametrize(
    ("call", "mean", "variance"),
    [
        ("RandomUniform<shape=[100, 100], low=1.0, high=4.0>()", 2.5, 0.75),
        ("RandomUniformLike<dtype=11>(x)", 0.5, 1 / 12),
        ("RandomNormal<shape=[10000], mean=-2.0, scale=0.5, seed=3.0>()", -2, 0.25),
        ("RandomNormalLike(x)", 0, 1),
        ("Bernoulli(x)", 0.3, 0.21),
        ("Dropout(x, ratio, on)", 0.3, 0.03),
    ],
)
def test_random_numbers_have_their_moments(call, mean, variance):
    y = draw(call, np.full((100, 100), 0.3, np.float32))
    assert y.mean() == pytest.approx(mean, abs=0.04 * variance**0.5)
    assert y.var() == pytest.approx(variance, rel=0.06)


def test_multinomial_follows_its_weights():
    y = draw("Multinomial<sample_size=10000>(x)", np.array([[0, -np.inf, np.log(3), -np.inf]], np.float32))
    assert set(y.flat) == {0, 2}
    assert (y == 2).mean() == pytest.approx(0.75, abs=0.02)


def test_random_nodes_differ_unless_they_share_a_seed():
    body = ";".join(
        f"{name} = RandomUniform<shape=[4]{seed}>()"
        for name, seed in zip("abcd", ["", "", ", seed=1.0", ", seed=1.0"], strict=True)
    )
    a, b, c, d = baton.compile(model_of("", body, "a, b, c, d"), "reference")()
    assert (a != b).all()
    assert (c == d).all()


def distinct(rows):
    return {row.tobytes() for row in rows}


@pytest.mark.parametrize("target", ["cpu", "reference"])
def test_each_call_draws_afresh_unless_it_gives_a_seed(target):
    model, other = (baton.compile(NOISY, target) for _ in range(2))
    assert [spec.name for spec in model.inputs] == ["x"]
    into = model.run({"x": X}, out={"y": np.empty_like(X)})["y"]
    assert len(distinct([model(X), model(X), other(X), model.run({"x": X})["y"], into])) == 5
    assert len(distinct([model(X, seed=7), other(X, seed=7), model.run({"seed": 7, "x": X})["y"]])) == 1
    assert (model(X, seed=7) != model(X, seed=8)).all()


def test_a_seed_in_the_model_gives_one_sequence_to_every_copy_and_no_draw_twice(tmp_path):
    reference = baton.compile(SEEDED, "reference")
    sequence = [reference() for _ in range(64)]
    assert len(distinct(sequence)) == 64
    baton.compile(SEEDED).save(tmp_path / "m.baton")
    loaded = baton.load(tmp_path / "m.baton")
    np.testing.assert_array_equal([loaded(), loaded()], sequence[:2])
    with ThreadPoolExecutor(8) as threads:
        assert distinct(threads.map(lambda _: loaded(), range(62))) == distinct(sequence[2:])


@pytest.mark.parametrize("seed", ["", ", seed=1.0"])
def test_each_turn_of_nested_loops_draws_afresh(seed):
    draw = f"r = RandomUniform<shape=[4]{seed}>()"
    inner = f"inner (int64 j, bool d) => (bool e, float[4] r) {{ e = Identity(d); {draw} }}"
    rows = f"rows = Loop<body = {inner}>(n, c)"
    outer = f"outer (int64 i, bool c) => (bool f, float[3, 4] rows) {{ f = Identity(c); {rows} }}"
    source = model_of("", f"y = Loop<body = {outer}>(n, yes)", n=3, yes=True)
    y = baton.compile(source)(seed=1)
    assert len(set(y.flat)) == 36
    np.testing.assert_array_equal(y, baton.compile(source, "reference")(seed=1))


def test_an_input_that_is_called_seed_keeps_its_name():
    model = baton.compile(model_of("float[8] seed", "y = RandomUniformLike(seed)"), "reference")
    assert model.seed.name == "seed_1"
    assert (model(seed=X) != model(seed=X)).any()


def test_dropout_in_inference_needs_no_seed():
    assert baton.compile(model_of("float[8] x", "y = Dropout(x)"), "reference").seed is None


@pytest.mark.parametrize("inputs", [None, X, {"x": X}, {"x": X, "seed": 3}])
def test_check_gives_both_sides_one_seed(inputs):
    assert baton.check(NOISY, inputs).ok


def test_the_seed_is_the_last_input_of_a_c_library(tmp_path):
    require_programs("cc")
    baton.export_c(model := baton.compile(NOISY), tmp_path)
    assert "inputs[1]  seed: int64[]" in (tmp_path / "model.h").read_text()
    with CLibrary(tmp_path, "model") as library:
        np.testing.assert_array_equal(library(X, np.array(7)), [model(X, seed=7)])


def test_relay_has_only_the_models_own_parameters():
    module, _ = relay.frontend.from_onnx(NOISY)
    assert [param.name_hint for param in module["main"].params] == ["x"]
