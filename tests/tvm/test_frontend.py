"""`relay.frontend.from_onnx`, against ONNX Runtime."""

import contextlib
import re

import numpy as np
import onnx
import onnxruntime
import pytest

import baton
from baton import tvm
from baton.tvm import relay
from benchmarks.seeded_resnet import seeded_resnet18
from conformance.cases import is_plain, load_cases
from conformance.disagreements import reason_for
from tests.support import assert_same
from tests.tvm.calls import floats

MODEL = onnx.parser.parse_model("""
<ir_version: 8, opset_import: ["": 17]>
model (float[n, 2, 1] x, float[n, 3] y) => (float[n, 3] z)
<float[2, 3] w = {1, -2, 3, -4, 5, -6}, int64[2] flat = {-1, 2}>
{ rows = Reshape(x, flat)  product = MatMul(rows, w)  total = Add(product, y)  z = Relu(total) }
""")


def run(mod, params, kind, n):
    inputs = {"x": floats(n, 2, 1), "y": floats(n, 3)}
    (expected,) = onnxruntime.InferenceSession(MODEL.SerializeToString()).run(None, inputs)
    assert_same(relay.create_executor(kind, mod).evaluate()(**inputs, **params).numpy(), expected)


@pytest.mark.parametrize("kind", ["debug", "vm", "graph"])
def test_symbolic_extents_become_any(kind):
    mod, params = relay.frontend.from_onnx(MODEL)
    assert params == {}
    assert mod["main"].params[1].type_annotation == mod["main"].ret_type == relay.TensorType((relay.Any(), 3))
    run(mod, params, kind, 5)
    run(relay.fromtext(mod.astext()), params, kind, 2)
    with pytest.raises(tvm.TVMError):
        relay.create_executor(kind, mod).evaluate()(floats(4, 2, 1), floats(5, 3))


def test_weights_that_are_not_frozen_are_parameters():
    before = MODEL.SerializeToString()
    mod, params = relay.frontend.from_onnx(MODEL, {"x": (4, 2, 1), "y": [4, 3]}, freeze_params=False)
    assert [x.name_hint for x in mod["main"].params] == ["x", "y", "w"] and list(params) == ["w"]
    assert mod["main"].ret_type.concrete_shape == (4, 3) and MODEL.SerializeToString() == before
    run(mod, params, "graph", 4)
    assert relay.build(mod, "llvm", params=params)["default"](tvm.cpu()).get_num_inputs() == 2


def test_a_given_shape_replaces_the_declared_one():
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]>'
        " m (float[1, 2, 2] x) => (float[1, 2, 2] y) { y = Softmax(x) }"
    )
    for opset, share in [(None, 1 / 2), (11, 1 / 6)]:  # Before opset 13, all axes but the first were one.
        mod, _ = relay.frontend.from_onnx(model, shape={"x": (relay.Any(), 3, 2)}, opset=opset)
        result = relay.create_executor("vm", mod).evaluate()(np.zeros((4, 3, 2), "float32"))
        assert_same(result.numpy(), np.full((4, 3, 2), share, "float32"))


def test_what_cannot_be_read_is_refused():
    (unknown := onnx.ModelProto()).CopyFrom(MODEL)
    unknown.graph.node[3].op_type = "Frobnicate"
    with pytest.raises(tvm.error.OpNotImplemented, match="Frobnicate"):
        relay.frontend.from_onnx(unknown)
    with pytest.raises(ValueError, match="no input 'image'"):
        relay.frontend.from_onnx(MODEL, {"image": (1,)})
    with pytest.raises(TypeError, match=r"onnx\.load"):
        relay.frontend.from_onnx("model.onnx")


@pytest.mark.parametrize("freeze_params", [True, False])
def test_a_network_arrives_in_relays_own_operators(freeze_params):
    model, image = seeded_resnet18(image_size=32, width=4, classes=5), floats(1, 3, 32, 32)
    mod, params = relay.frontend.from_onnx(model, freeze_params=freeze_params)
    counts = relay.testing.count_ops(mod["main"])
    assert counts["nn.conv2d"] == counts["nn.batch_norm"] == 20 and counts["nn.dense"] == 1
    assert not any(name.startswith("core.") for name in counts)
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"image": image})
    assert_same(relay.create_executor("debug", mod, params=params).evaluate()(image).numpy(), expected)


def test_relays_spellings_pass_onnxs_own_tests():
    families = "conv|pool|norm|matmul|gemm|clip|concat|softmax|reduce_(sum|max|prod)|relu|mod_|pow|reshape"
    cases = [
        x for x in load_cases() if is_plain(x) and re.search(families, x.name) and "expand" not in x.name
    ]
    respelled = 0
    for case in (x for x in cases if not reason_for(x.name)):
        with contextlib.suppress(tvm.error.OpNotImplemented):
            mod, _ = relay.frontend.from_onnx(case.model)
            if not any(name.startswith("core.") for name in relay.testing.count_ops(mod["main"])):
                respelled += 1
                inputs, expected = case.data_sets[0]
                found = baton.compile(mod, "reference").run_in_order(list(inputs))
                for actual, wanted in zip(found, expected, strict=True):
                    np.testing.assert_allclose(actual, wanted, case.rtol, case.atol, err_msg=case.name)
    assert respelled > 100
