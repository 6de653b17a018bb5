"""Errors and warnings show the user's line, and tell Baton's faults from the model's."""

import pickle

import pytest

from baton.base.errors import BatonWarning, InternalError, ShapeError, blaming, did_you_mean, warn
from baton.base.names import Names
from baton.base.span import NodeSpan, TextSpan, here, located


def test_an_error_gives_cause_line_values_and_hint():
    span = TextSpan("model.py", 14, 8, 19, "    y = dense(x, w)", "encoder")
    error = ShapeError("3 features against 5", span=span, notes=["x: f32[2, 3]"], hint="transpose w")
    error.subject = "dense"
    assert str(error).splitlines() == [
        "dense: 3 features against 5",
        "  model.py:14, in encoder",
        "    y = dense(x, w)",
        "        ^^^^^^^^^^^",
        "  x: f32[2, 3]",
        "  hint: transpose w",
    ]


def test_a_span_underlines_the_call_and_survives_pickling():
    error = ShapeError("wrong", span=here())
    assert str(pickle.loads(pickle.dumps(error))).splitlines()[2:] == [
        '    error = ShapeError("wrong", span=here())',
        "                                     ^^^^^^",
    ]


def test_a_long_line_is_cut_around_the_fault():
    _, text, marks = TextSpan("a.relay", 1, 5000, 5003, "x" * 5000 + "bad" + "x" * 5000).excerpt()
    assert len(text) < 250
    assert text[marks.index("^") :].startswith("bad")


def test_a_models_node_stands_in_for_the_calling_line():
    node = NodeSpan("net.onnx", "conv1", "Conv")
    with located(node), located(None):
        error = ShapeError("wrong", span=here())
    error.locate(here())
    assert str(error) == "wrong\n  net.onnx, node 'conv1' (Conv)"
    assert here().resolve().file == __file__


def test_a_warning_is_attributed_to_its_span():
    with pytest.warns(BatonWarning, match="divides by zero") as caught:
        warn("divides by zero", TextSpan("model.py", 7))
    assert (caught[0].filename, caught[0].lineno) == ("model.py", 7)


def test_only_an_unexpected_exception_is_blamed_on_baton():
    with pytest.raises(InternalError, match=r"(?s)fusion failed: KeyError.*Baton's"), blaming("fusion"):
        raise KeyError("x")
    with pytest.raises(ShapeError), blaming("fusion"):
        raise ShapeError("the model's fault")


def test_close_names_are_suggested():
    assert did_you_mean("sofmax", ["softmax", "relu"]) == "did you mean 'softmax'?"
    assert did_you_mean("conv", ["softmax", "relu"]) is None


def test_names_are_distinct_identifiers():
    names = Names(reserved=["for"])
    wanted = ["x", "x", "x_1", "for", "0/é", ""]
    given = [names.of(thing, name) for thing, name in enumerate(wanted)]
    assert len({*given, "for"}) == len(wanted) + 1
    assert all(name.isidentifier() and name.isascii() for name in given)
    assert names.of(0, "other") == "x"
