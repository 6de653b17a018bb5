"""LSTM, GRU and RNN, against ONNX Runtime."""

import numpy as np
import pytest

import baton
from baton import FormatError, ShapeError
from tests.frontends.onnx.models import (
    assert_agrees,
    assert_agrees_at,
    at_every_level,
    by_reference,
    by_runtime,
    model_of,
    random_inputs,
    run,
)
from tests.support import assert_same

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def layer(operator, attrs="", direction="forward", hidden=5, x="t, n", lengths='""', dtype="float", opset=22):
    """With every optional input."""
    d, width, random = 1 + (direction == "bidirectional"), GATES[operator] * hidden, np.random.default_rng(1)
    shapes = {"w": (d, width, 3), "r": (d, width, hidden), "b": (d, 2 * width), "p": (d, 3 * hidden)}
    numpy_dtype = {"float": "float32"}.get(dtype, dtype)
    weights = {
        name: random.normal(0, hidden**-0.5, shape).astype(numpy_dtype) for name, shape in shapes.items()
    }
    state = f"{dtype}[n, {d}, {hidden}]" if "layout" in attrs else f"{dtype}[{d}, n, {hidden}]"
    inputs = f"{dtype}[{x}, 3] x, {state} h, {state} c" + ", int32[n] lengths" * (lengths == "lengths")
    outputs, more = ("y, yh, yc", ", c, p") if operator == "LSTM" else ("y, yh", "")
    call = f'{operator}<hidden_size={hidden}, direction="{direction}"{", " * bool(attrs)}{attrs}>'
    return model_of(inputs, f"{outputs} = {call}(x, w, r, b, {lengths}, h{more})", outputs, opset, **weights)


@at_every_level
@pytest.mark.parametrize("operator", GATES)
def test_one_compile_serves_every_batch_and_length(operator, level):
    model = layer(operator, direction="bidirectional", hidden=19, lengths="lengths")
    feeds = [
        random_inputs(model, t=max(lengths) + 1, n=len(lengths)) | {"lengths": np.int32(lengths)}
        for lengths in ([1], [6, 0, 3], [2, 4])
    ]
    assert_agrees_at(level, model, *feeds)
    assert len(baton.compile(model).program.segments) == 1


@pytest.mark.parametrize(
    ("operator", "attrs", "direction"),
    [
        ("LSTM", "clip=0.4", "reverse"),
        ("LSTM", "input_forget=1", "forward"),
        (
            "LSTM",
            'activations=["HardSigmoid", "Softsign", "Elu", "Sigmoid", "ScaledTanh", "LeakyRelu"],'
            "activation_alpha=[0.3, 0.7, 1.5, 0.1], activation_beta=[0.4, 0.6]",
            "bidirectional",
        ),
        ("GRU", "linear_before_reset=1, clip=0.6", "bidirectional"),
        ("GRU", 'activations=["Sigmoid", "Softplus"]', "reverse"),
        ("RNN", 'activations=["Relu"], clip=1.0', "reverse"),
        ("RNN", 'activations=["Affine"], activation_alpha=[0.5], activation_beta=[0.1]', "forward"),
        ("RNN", 'activations=["ThresholdedRelu"], activation_alpha=[0.5]', "forward"),
    ],
)
def test_attributes(operator, attrs, direction):
    assert_agrees(layer(operator, attrs, direction, opset=7), t=4, n=3)


@pytest.mark.parametrize(("batch", "hidden"), [(1, 150), (6, 48)])
def test_known_sizes_that_do_not_fill_the_tiles(batch, hidden):
    model = layer("GRU", hidden=hidden)
    inputs = random_inputs(model, t=3, n=batch)
    assert_same(run(model, inputs, shapes={"x": (3, batch, 3)}), by_runtime(model, inputs))


@pytest.mark.sampled(every=3)
@pytest.mark.parametrize("operator", GATES)
def test_batch_first_is_the_same_layer_transposed(operator):
    usual = layer(operator, direction="bidirectional")
    y, *states = by_runtime(usual, inputs := random_inputs(usual, t=4, n=3))
    swapped = {name: x.swapaxes(0, 1) for name, x in inputs.items()}
    outputs = run(layer(operator, "layout=1", "bidirectional", x="n, t"), swapped)
    assert_same(outputs, [y.transpose(2, 0, 1, 3), *(x.swapaxes(0, 1) for x in states)])


@pytest.mark.parametrize("dtype", ["double", "float16"])
def test_other_floats(dtype):
    assert_agrees(layer("LSTM", dtype=dtype), by_reference, t=2, n=2)


def test_bad_layer_is_explained():
    with pytest.raises(FormatError, match="no activation 'Gelu'"):
        baton.compile(layer("RNN", 'activations=["Gelu"]'))
    with pytest.raises(ShapeError, match=r"W has shape \[1, 3, 4\] but must have \[1, 9, 4\]"):
        baton.compile(model_of("float[t, n, 4] x, float[1, 3, 4] w", "y = GRU<hidden_size=3>(x, w, w)"))
