import numpy as np
import onnx

from benchmarks.engines import OnnxRuntime
from benchmarks.seeded_resnet import seeded_resnet18


def test_the_seeded_resnet_has_the_parameters_of_the_published_resnet18():
    graph = seeded_resnet18().graph
    statistics = {name for n in graph.node if n.op_type == "BatchNormalization" for name in n.input[3:]}
    assert sum(np.prod(w.dims) for w in graph.initializer if w.name not in statistics) == 11_689_512


def test_logits_are_of_ordinary_size_and_depend_on_the_image(tmp_path):
    model = seeded_resnet18(image_size=32, width=8, batch="batch")
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, tmp_path / "resnet.onnx")
    images = np.random.default_rng(0).standard_normal((2, 3, 32, 32), dtype=np.float32)

    (logits,) = OnnxRuntime(threads=1).load(tmp_path / "resnet.onnx")({"image": images})

    assert logits.shape == (2, 1000)
    assert 0.1 < logits.std() < 10
    assert np.abs(logits[0] - logits[1]).max() > 0.01 * np.abs(logits).max()


def test_the_seed_decides_the_weights():
    assert seeded_resnet18(width=4) == seeded_resnet18(width=4) != seeded_resnet18(width=4, seed=1)
