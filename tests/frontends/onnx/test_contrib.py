"""ONNX Runtime's own operators: their schemas, norms and rotary embeddings."""

import numpy as np
import onnx
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

import baton
from baton import FormatError, InputError, ShapeError, UnsupportedError
from baton.frontends.onnx.registry import CONTRIB_SCHEMAS, full_name
from tests.frontends.onnx.models import assert_agrees, by_runtime, model_of, random_inputs, run
from tests.support import assert_same


def test_each_schema_has_the_inputs_outputs_and_attributes_of_onnx_runtime():
    def outline(schema):
        formals = [[(x.name, x.option.name) for x in side] for side in (schema.inputs, schema.outputs)]
        return formals, {name: (x.type.name, x.required) for name, x in schema.attributes.items()}

    theirs = {full_name(x.name, x.domain): x for x in get_all_operator_schema()}
    for name, schema in CONTRIB_SCHEMAS.items():
        assert outline(schema) == outline(theirs[name]), name
        for attribute, formal in theirs[name].attributes.items():
            default = onnx.helper.get_attribute_value(onnx.AttributeProto.FromString(formal._default_value))
            assert default is None or schema.defaults[attribute] in (default, "NONE"), (name, attribute)
    assert not onnx.defs.has("SimplifiedLayerNormalization")


@pytest.mark.parametrize(("dtype", "axis"), [("float", -1), ("float", 1), ("float16", -1)])
def test_simplified_layer_normalization(dtype, axis):
    inputs = f"{dtype}[n, 3, 8] x, {dtype}[{'8' if axis == -1 else '3, 8'}] gain"
    body = f"y = SimplifiedLayerNormalization<axis={axis}, epsilon=0.01>(x, gain)"
    assert_agrees(model_of(inputs, body, opset=14), n=2)


@pytest.mark.parametrize(
    ("call", "skip"),
    [
        ("SkipLayerNormalization(x, skip, g, b, c)", "n, 3, 8"),
        ("SkipLayerNormalization<epsilon=0.5>(x, skip, g)", "3, 8"),
        ("SkipSimplifiedLayerNormalization<epsilon=0.5>(x, skip, g, c)", "n, 3, 8"),
    ],
)
def test_skip_normalization_gives_its_sum_too(call, skip):
    inputs = f"float[n, 3, 8] x, float[{skip}] skip, float[8] g, float[8] b, float[8] c"
    assert_agrees(model_of(inputs, f'y, "", "", s = com.microsoft.{call}', "y, s"), n=2)


def rotary(x, attrs, ids, pairs):
    inputs = f"float[{x}] x, int64[{ids}] ids, float[16, {pairs}] c, float[16, {pairs}] s"
    return model_of(inputs, f"y = com.microsoft.RotaryEmbedding<{attrs}>(x, ids, c, s)")


@pytest.mark.parametrize(
    "form",
    [
        ("b, m, 24", "interleaved=0", "b, m", 4),
        ("b, m, 24", "interleaved=1, num_heads=2, rotary_embedding_dim=6", "1", 3),
        ("b, 3, m, 8", "interleaved=0", "b, m", 4),
    ],
)
def test_rotary_embedding(form):
    inputs = random_inputs(model := rotary(*form), b=2, m=5)
    inputs["ids"] = np.abs(inputs["ids"])
    assert_same(run(model, inputs), by_runtime(model, inputs))


def test_position_outside_the_rotary_tables_is_an_error():
    compiled = baton.compile(model := rotary("1, 1, 8", "interleaved=0", "1, 1", 4))
    for position in (-1, 16):
        with pytest.raises(InputError, match="position"):
            compiled.run(random_inputs(model) | {"ids": np.array([[position]])})


@pytest.mark.parametrize(
    ("body", "kind", "message"),
    [
        ("y = com.microsoft.QMoE(x)", UnsupportedError, "com.microsoft.QMoE"),
        ("y = com.microsoft.Relu(x)", UnsupportedError, "com.microsoft.Relu"),
        ("y = com.microsoft.SkipLayerNormalization(x, x)", FormatError, "needs the input 'gamma'"),
        ("y = SimplifiedLayerNormalization(x, g, g)", FormatError, "at most 2 inputs"),
        ("y = SimplifiedLayerNormalization<epsilom=1.0>(x, g)", FormatError, "no attribute 'epsilom'"),
        ("y = SimplifiedLayerNormalization<axis=1.0>(x, g)", FormatError, "must be int, not float"),
        ("y = com.microsoft.MultiHeadAttention(x, x, x)", FormatError, "needs the attribute 'num_heads'"),
        ("y = com.microsoft.RotaryEmbedding(x, g, g, g)", ShapeError, "'position_ids' .* of kind int"),
        ("y = com.microsoft.SkipLayerNormalization(x, x, x)", ShapeError, "gamma has shape"),
        ("z, y = com.microsoft.SkipLayerNormalization(x, x, g)", UnsupportedError, "the output 'mean'"),
    ],
)
def test_bad_node_is_refused_by_name(body, kind, message):
    with pytest.raises(kind, match=message):
        baton.compile(model_of("float[1, 2, 8] x, float[8] g", body))
