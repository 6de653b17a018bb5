"""Relay's dynamic operators, on extents from data that they cannot work with."""

import numpy as np
import pytest

import baton
import baton.frontends.relay.ops
from baton import graph

pytestmark = pytest.mark.parametrize("target", ["reference", "cpu"])


def padding_of(shape, target, **attrs):
    x, widths = graph.Var("x", type=graph.f32[shape]), graph.Var("widths", type=graph.i64[1, 2])
    padded = graph.OPERATORS["dyn.nn.pad"](x, widths, graph.constant(0, "float32"), **attrs)
    return baton.compile(graph.Module.of([x, widths], padded), target)


def test_an_empty_axis_cannot_be_reflected(target):
    with pytest.raises(baton.InputError, match="no elements"):
        padding_of(0, target, pad_mode="reflect")(np.float32([]), [[1, 1]])


@pytest.mark.parametrize("extent", [3, "n"])
def test_removing_too_much_is_reported_in_numbers(extent, target):
    with pytest.raises(baton.InputError, match=r"negative extent -2|\[-2\] has a negative extent"):
        padding_of(extent, target)(np.float32([1, 2, 3]), [[-3, -2]])


@pytest.mark.parametrize("batch", [0, 1])
def test_an_enormous_scale_is_refused_even_if_the_result_is_empty(batch, target):
    x, height, width = (
        graph.Var(name, type=graph.f32[shape])
        for name, shape in [("x", (batch, 1, 2, 2)), ("h", ()), ("w", ())]
    )
    module = graph.Module.of([x, height, width], graph.OPERATORS["dyn.nn.upsampling"](x, height, width))
    model = baton.compile(module, target)
    for scales in [(1e14, 1e-9), (1e18, 1e-9), (1e18, 1), (3e38, 1)]:
        with pytest.raises(baton.InputError, match=r"too large|larger than the limit|outside"):
            model(np.ones(x.shape, "float32"), *np.float32(scales))
