import numpy as np
import onnxruntime

from baton.tvm import relay
from benchmarks import chain
from benchmarks.relay import as_onnx
from tests.support import assert_same


def test_the_onnx_twin_computes_what_the_workload_does():
    mod, params = relay.testing.resnet.get_workload(num_layers=8, num_classes=5, image_shape=(3, 36, 36))
    x = np.random.default_rng(0).normal(0, 10, (1, 3, 36, 36)).astype("float32")
    (expected,) = onnxruntime.InferenceSession(as_onnx(mod, params).SerializeToString()).run(
        None, {"data": x}
    )
    assert_same(relay.create_executor("debug", mod, params=params).evaluate()(x).numpy(), expected)


def test_a_chain_passes_through_every_stage():
    assert tuple(chain.time_stages(203)) == chain.STAGES
