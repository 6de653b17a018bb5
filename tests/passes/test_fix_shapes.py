"""`shapes=` on programs that are more than dataflow."""

import numpy as np
import pytest

import baton
from baton.frontends.relay.text import parse

X = np.arange(3, dtype="float32")
TWICE = "concatenate((%x, %x))"


def compiled(body, extent="n"):
    module = parse(f"def @main(%x: Tensor[({extent}), float32]) {{ {body} }}").module
    return baton.compile(module, shapes={"x": [3]})


@pytest.mark.parametrize(
    "body",
    [
        "let %y = %x + %x; %y",
        "let %f = fn (%y: Tensor[(n), float32]) { %y + %x }; if (sum(%x) > 0f) { %f(%x) } else { %x }",
        "let %r = ref(%x); ref_write(%r, %x + %x); ref_read(%r)",
        "match ((%x, %x)) { (%a, %b) => %a + %b }",
        'let %y = full(2f, shape=[`n`], dtype="float32"); %y * %x',
    ],
)
def test_a_symbol_is_fixed_under_every_binder(body):
    model = compiled(body)
    assert model.outputs[0].shape == (3,)
    assert model(X).tolist() == [0, 2, 4]


@pytest.mark.parametrize("extent", ["n", "?"])
@pytest.mark.parametrize("otherwise", [TWICE, f"@main({TWICE})"])
def test_values_that_meet_may_still_differ(extent, otherwise):
    model = compiled(f"if (sum(%x) > 4f) {{ %x }} else {{ {otherwise} }}", extent)
    assert model.inputs[0].shape == (3,)
    assert model(X).tolist() == [0, 1, 2, 0, 1, 2]
    assert model(X + 1).tolist() == [1, 2, 3]


def test_a_shape_that_the_operators_refuse_is_an_error_when_compiling():
    with pytest.raises(baton.ShapeError, match="do not broadcast"):
        compiled('let %y = %x + zeros(shape=[2], dtype="float32"); %y', "?")
