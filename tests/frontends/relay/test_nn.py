"""What the samples of `relay.nn` and `relay.image` cannot show: spellings, expansions and inference."""

import numpy as np
import pytest

import baton
from baton import graph
from baton.frontends.relay.ops.static_forms import STATIC_FORMS
from baton.graph import ANY, OPERATORS, f16, f32
from baton.graph.reference import apply_definition
from tests.support import assert_same

LOWEST = np.finfo(np.float32).min


def call(name, *types, **attrs):
    return OPERATORS[name](*(graph.Var("x", type=t) for t in types), **attrs)


def expansion(c):
    return c.op.expand(c.args, c.attrs, None)


@pytest.mark.parametrize(
    ("padding", "pairs"),
    [(1, ((1, 1), (1, 1))), ((1, 2), ((1, 1), (2, 2))), ((1, 2, 3, 4), ((1, 3), (2, 4)))],
)
def test_padding_has_three_spellings(padding, pairs):
    conv = expansion(call("nn.conv2d", f32[1, 1, 4, 4], f32[1, 1, 3, 3], padding=padding))
    assert conv.attrs["padding"] == pairs


@pytest.mark.parametrize(
    ("name", "types", "attrs", "core"),
    [
        ("nn.conv2d", [f32["n", 4, "h", "w"], f32[8, 4, 3, 3]], {"padding": 1}, ["conv"]),
        ("nn.conv2d", [f32[1, 4, 8, 8], f32[4, 1, 3, 3]], {"groups": 4, "out_dtype": "float32"}, ["conv"]),
        (
            "nn.max_pool2d",
            [f32[1, 4, "h", "w"]],
            {"pool_size": 3, "strides": 2, "ceil_mode": 1},
            ["max_pool"],
        ),
        ("nn.avg_pool2d", [f32[1, 4, 8, 8]], {"pool_size": 3, "padding": 1}, ["average_pool"]),
        ("nn.batch_norm", [f32[1, 4, 8, 8], *[f32[4]] * 4], {}, ["batch_norm"]),
        ("nn.dense", [f32[1, 4], f32[8, 4]], {}, ["dense"]),
        ("nn.bias_add", [f32[1, 4], f32[4]], {}, ["add"]),
    ],
)
def test_usual_layers_are_plain_core_operators(name, types, attrs, core):
    inside = graph.walk(expansion(call(name, *types, **attrs)))
    assert [n.op.short_name for n in inside if isinstance(n, graph.Call)] == core


_CONV = {"channels": 8, "kernel_size": (3, 2)}


@pytest.mark.parametrize(
    ("name", "data", "attrs", "inferred"),
    [
        ("nn.conv2d", f16[ANY, 6, 9, 9], {**_CONV, "groups": 2}, [f16[8, 3, 3, 2]]),
        (
            "nn.conv2d",
            f32[1, 9, 9, 6],
            {**_CONV, "data_layout": "NHWC", "kernel_layout": "HWIO"},
            [f32[3, 2, 6, 8]],
        ),
        ("nn.conv2d", f32[1, 6, 9, 9], {"channels": 8}, [None]),
        ("nn.conv2d", None, _CONV, [None]),
        ("nn.conv2d_transpose", f32[1, 6, 9, 9], {**_CONV, "groups": 2}, [f32[6, 4, 3, 2]]),
        ("nn.deformable_conv2d", f32[1, 6, 9, 9], _CONV, [None, f32[8, 6, 3, 2]]),
        ("nn.dense", f32[2, 5], {"units": 7}, [f32[7, 5]]),
        ("nn.matmul", f32[5, 2], {"units": 7, "transpose_a": True}, [f32[5, 7]]),
        ("nn.bias_add", f32[2, 5, 3], {"axis": -1}, [f32[3]]),
        ("nn.batch_norm", f32[2, 5, 3], {}, [f32[5]] * 4),
    ],
)
def test_parameters_are_inferred_from_the_data(name, data, attrs, inferred):
    op, unknown = OPERATORS[name], [None] * len(inferred)
    assert list(op.infer(data, *unknown, **op.bind(1 + len(unknown), attrs))) == [data, *inferred]


_OVERHANG = {"pool_size": 2, "strides": 2, "padding": 1, "ceil_mode": True}
_NEAREST = {"size": 5, "method": "nearest_neighbor"}
_CORNERS = {"coordinate_transformation_mode": "align_corners"}


@pytest.mark.parametrize(
    ("name", "attrs", "expected"),
    [
        ("nn.max_pool1d", _OVERHANG, [1, 4, LOWEST]),
        ("nn.avg_pool1d", _OVERHANG, [1, 3, 0]),
        ("nn.avg_pool1d", {**_OVERHANG, "count_include_pad": True}, [0.5, 3, 0]),
        ("nn.avg_pool1d", {**_OVERHANG, "padding": 0, "count_include_pad": True}, [1.5, 4]),
        ("image.resize1d", _NEAREST, [1, 1, 2, 2, 4]),
        ("image.resize1d", {**_NEAREST, "size": 6}, [1, 1, 1, 2, 2, 4]),
        ("image.resize1d", {**_NEAREST, **_CORNERS}, [1, 2, 2, 4, 4]),
        ("image.resize1d", {"size": 5, **_CORNERS}, [1, 1.5, 2, 3, 4]),
    ],
)
def test_answers_worked_by_hand(name, attrs, expected):
    x, expected = np.array([[[1, 2, 4]]], np.float32), np.array([[expected]], np.float32)
    c = OPERATORS[name](graph.constant(x), **attrs)
    assert_same(graph.evaluate(c), expected)
    assert_same(apply_definition(c.op, [x], c.attrs), expected)


def test_a_negative_class_does_not_count_from_the_end():
    operands = [np.ones((1, 3), np.float32), np.array([-1]), np.ones(3, np.float32)]
    c = OPERATORS["nn.nll_loss"](*map(graph.constant, operands))
    for program in (c, expansion(c)):
        with pytest.raises(baton.BatonError, match="outside"):
            graph.evaluate(program)


def test_constant_widths_make_padding_static():
    x, widths = graph.Var("x", type=f32[3]), graph.constant([[1, 2]])
    dynamic = OPERATORS["dyn.nn.pad"](x, widths, graph.constant(0, "float32"), pad_mode="edge")
    static = STATIC_FORMS[dynamic.op](dynamic)
    assert (dynamic.type, static.type, static.attrs["pad_mode"]) == (f32[ANY], f32[6], "edge")
