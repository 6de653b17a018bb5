"""ONNX's standard backend interface."""

import numpy as np
import pytest
from onnx import helper

import baton
import baton.onnx_backend as backend
from tests.frontends.onnx.models import model_of
from tests.support import assert_same

X = np.array([1, -2], np.float32)


@pytest.mark.parametrize("inputs", [X, [X], {"x": X}])
def test_outputs_come_by_position_and_by_name(inputs):
    outputs = backend.prepare(model_of("float[n] x", "a = Neg(x); b = Abs(x)", "a, b"), rtol=1).run(inputs)
    assert_same([outputs[0], outputs["b"]], [-X, abs(X)])


def test_one_output_is_still_a_tuple():
    assert_same(backend.run_model(model_of("float[2] x", "y = Neg(x)"), [X], target="reference"), [-X])


def test_a_node_runs_in_the_opset_that_is_asked_for():
    node = helper.make_node("Clip", ["x"], ["y"], min=0.0)
    assert_same(backend.run_node(node, [X], opset_version=9), [X.clip(0)])
    with pytest.raises(baton.InputError, match="1 inputs, but 2"):
        backend.run_node(node, [X, X])


def test_what_cannot_run_is_not_compatible():
    model = model_of("float[2] x", "y = Neg(x)")
    assert backend.is_compatible(model)
    assert not backend.is_compatible(model, "CUDA")
    assert not backend.is_compatible(model_of("string[2] x", "y = StringConcat(x, x)"))
    with pytest.raises(baton.UnsupportedError, match="no device 'CUDA'"):
        backend.prepare(model, "CUDA")
