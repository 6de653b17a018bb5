"""A back end that `src/` has never heard of compiles, runs, saves and caches models."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import baton
from baton.backends.interface import BACKENDS
from baton.runtime.devices import DEVICES
from tests.backends import toy

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((3, 2, 4, 4), np.float32)


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(BACKENDS, "toy", "tests.backends.toy:ToyBackend")
    monkeypatch.setitem(DEVICES, "toy", "tests.backends.toy:ToyDevice")


def classifier():
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 18]>
        classify (float[batch, 2, 4, 4] x) => (float[batch, 5] y, int64[2, count] likely) {
            features = Conv(x, filters)
            active = Relu(features)
            flat = Flatten(active)
            logits = MatMul(flat, weights)
            y = Softmax(logits)
            bar = Constant<value_float = 0.2>()
            is_likely = Greater(y, bar)
            likely = NonZero(is_likely)
        }""")
    random = np.random.default_rng(1)
    for name, shape in {"filters": (3, 2, 3, 3), "weights": (12, 5)}.items():
        weights = random.standard_normal(shape, np.float32) / 4
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    return model


def assert_agrees(model, x):
    expected = onnxruntime.InferenceSession(classifier().SerializeToString()).run(None, {"x": x})
    for ours, theirs in zip(model(x), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5)


def test_it_is_under_200_lines():
    assert len(Path(toy.__file__).read_text("utf-8").splitlines()) < 200


@pytest.mark.parametrize("level", [0, 3])
def test_it_runs_a_model_with_symbolic_and_data_dependent_extents(level):
    model = baton.compile(classifier(), "toy", opt_level=level)
    assert str(model.device) == "a toy"
    assert_agrees(model, X)
    assert_agrees(model, X[:1])


def test_its_template_is_used():
    source = baton.compile(classifier(), "toy", opt_level=0).program.device.source
    assert "for k in range(12):\n            for j" in source


def test_its_models_can_be_saved(tmp_path):
    baton.compile(classifier(), "toy").save(tmp_path / "toy.baton")
    assert_agrees(baton.load(tmp_path / "toy.baton"), X)


def test_its_kernels_are_cached(tmp_path, monkeypatch):
    monkeypatch.setenv("BATON_CACHE_DIR", str(tmp_path))
    baton.compile(classifier(), "toy")
    monkeypatch.setattr(toy.ToyBackend, "kernel_of", None)
    assert_agrees(baton.compile(classifier(), "toy"), X)
