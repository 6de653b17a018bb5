"""Write small models as text, and run them through Baton and through an independent runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.reference import ReferenceEvaluator

import baton
from tests.support import assert_same


def run(source, inputs, shapes=None, level=3):
    """Baton's outputs, in order."""
    model = baton.compile(source, shapes=shapes, opt_level=level)
    return list(model.run({spec.name: inputs[spec.name] for spec in model.inputs}).values())


def text_of(inputs, body, outputs="y", opset=21):
    """`body` has a node on each line, or between semicolons."""
    contrib = ', "com.microsoft" : 1' * ("com.microsoft" in body)
    header = f'<ir_version: 10, opset_import: ["" : {opset}{contrib}]>'
    return f"{header}\nmodel ({inputs}) => ({outputs})\n{{\n{body.replace(';', chr(10))}\n}}\n"


def model_of(inputs, body, outputs="y", opset=21, **initializers):
    """Python floats in `initializers` are float32, and integers int64."""
    model = onnx.parser.parse_model(text_of(inputs, body, outputs, opset))
    for name, value in initializers.items():
        array = np.asarray(value)
        if not isinstance(value, np.ndarray | np.generic) and array.dtype == np.float64:
            array = array.astype(np.float32 if array.size else np.int64)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def random_inputs(model, **extents):
    random, inputs = np.random.default_rng(0), {}
    for info in model.graph.input:
        declared = info.type.tensor_type
        shape = [extents[dim.dim_param] if dim.dim_param else dim.dim_value for dim in declared.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type)
        if dtype.kind in "biu":
            values = random.integers(0, 2, shape) if dtype.kind == "b" else random.integers(1, 8, shape)
            values = values * random.choice([-1, 1], shape) if dtype.kind == "i" else values
        else:
            values = random.normal(0, 2, shape)
        inputs[info.name] = np.asarray(values, dtype)
    return inputs


def by_runtime(model, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)


def by_reference(model, inputs):
    """For what ONNX Runtime lacks."""
    with np.errstate(all="ignore"):
        return [np.asarray(output) for output in ReferenceEvaluator(model).run(None, inputs)]


at_every_level = pytest.mark.parametrize(
    "level", [*(pytest.param(level, marks=pytest.mark.exhaustive) for level in range(3)), 3]
)


def assert_agrees_at(level, model, *feeds, oracle=by_runtime):
    """One compile at the level, and one for the interpreter, must serve all the feeds."""
    feeds = feeds or [random_inputs(model)]
    answers = [oracle(model, inputs) for inputs in feeds]
    for options in [{"target": "reference"}, {"opt_level": level}]:
        compiled = baton.compile(model, **options)
        for inputs, answer in zip(feeds, answers, strict=True):
            assert_same(list(compiled.run(inputs).values()), answer)


def assert_agrees(model, oracle=by_runtime, **extents):
    inputs = random_inputs(model, **extents)
    assert_same(run(model, inputs), oracle(model, inputs))
