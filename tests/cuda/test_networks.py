"""Whole networks on the device, beside ONNX Runtime and the reference."""

import numpy as np
import onnx
import pytest

import baton
from baton import graph, ops
from benchmarks.agreement import TOLERANCE, relative_error
from benchmarks.engines import OnnxRuntime
from benchmarks.seeded_resnet import seeded_resnet18
from tests.cuda.test_templates import attend, weights

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("precision", "tolerance"), [pytest.param(None, TOLERANCE, marks=pytest.mark.exhaustive), ("fp16", 1e-2)]
)
def test_a_small_resnet(precision, tolerance, gpu, tmp_path):
    onnx.save(seeded_resnet18(image_size=32, width=8, batch=2, classes=10), path := tmp_path / "resnet.onnx")
    images = RANDOM.standard_normal((2, 3, 32, 32), dtype=np.float32)
    model, expected = (
        baton.compile(path, "cuda", precision=precision),
        OnnxRuntime(1).load(path)({"image": images}),
    )
    assert len(model.program.segments) == 1
    assert relative_error([model(images)], expected) < tolerance


def transformer(tokens):
    def dense(x, columns):
        return ops.add(ops.matmul(x, weights(x.shape[-1], columns)), weights(columns))

    def normalised(x):
        return ops.layer_norm(x, weights(32), weights(32), axes=(-1,), epsilon=1e-5)

    x = ops.take(weights(50, 32), tokens, axis=0)
    for _ in range(2):
        mixed = attend(dense(x, 32), dense(x, 32), dense(x, 32), graph.constant(0, "float32"))
        x = normalised(ops.add(x, dense(mixed, 32)))
        x = normalised(ops.add(x, dense(ops.gelu(dense(x, 64)), 32)))
    return x


@pytest.mark.parametrize(
    ("precision", "tolerance"), [(None, TOLERANCE), pytest.param("fp16", 1e-2, marks=pytest.mark.exhaustive)]
)
def test_a_small_transformer_serves_any_length(precision, tolerance, gpu):
    tokens = graph.Var("tokens", type=graph.i64["batch", "length"])
    module = graph.Module.of([tokens], transformer(tokens))
    model, reference = baton.compile(module, "cuda", precision=precision), baton.compile(module, "reference")
    assert len(model.program.segments) == 1
    for shape in ((1, 1), (2, 41)):
        given = RANDOM.integers(0, 50, shape)
        assert relative_error([model(given)], [reference(given)]) < tolerance
