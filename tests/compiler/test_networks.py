"""A whole network, from its ONNX file to its logits, beside ONNX Runtime."""

import numpy as np
import onnx
import pytest

import baton
from benchmarks.agreement import TOLERANCE, relative_error
from benchmarks.engines import OnnxRuntime
from benchmarks.seeded_resnet import seeded_resnet18

IMAGES = np.random.default_rng(0).standard_normal((3, 3, 40, 40), dtype=np.float32)


@pytest.fixture(scope="module")
def resnet(tmp_path_factory):
    path = tmp_path_factory.mktemp("networks") / "resnet.onnx"
    onnx.save(seeded_resnet18(image_size=40, width=8, batch="batch", classes=10), path)
    return path


@pytest.mark.parametrize(
    ("level", "shapes"), [pytest.param(0, None, marks=pytest.mark.exhaustive), (3, {"image": IMAGES.shape})]
)
def test_a_resnet_is_one_native_call_that_agrees_with_onnx_runtime(resnet, level, shapes):
    model = baton.compile(resnet, opt_level=level, shapes=shapes, threads=2)
    assert len(model.program.segments) == 1
    assert relative_error([model(IMAGES)], OnnxRuntime(threads=1).load(resnet)({"image": IMAGES})) < TOLERANCE


def test_resnet18_at_its_full_size(tmp_path):
    onnx.save(seeded_resnet18(), path := tmp_path / "resnet18.onnx")
    inputs = {"image": np.random.default_rng(0).standard_normal((1, 3, 224, 224), dtype=np.float32)}
    assert (
        relative_error([baton.compile(path)(**inputs)], OnnxRuntime(threads=1).load(path)(inputs)) < TOLERANCE
    )
