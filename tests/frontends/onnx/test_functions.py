"""A model's own functions, and ONNX's definitions of the operators that have no converter."""

import numpy as np
import onnx
import pytest

import baton
from baton import FormatError, ShapeError, UnsupportedError
from baton.frontends.onnx.registry import CONVERTERS
from tests.frontends.onnx.models import assert_agrees, assert_agrees_at, at_every_level, model_of, run
from tests.support import assert_same

X = np.float32([[1, -2, 3], [-4, 5, -6]])


def with_functions(body, *functions, opset=21):
    imports = f'opset_import: ["" : {opset}, "my" : 1]'
    header = '<ir_version: 10, opset_import: ["" : 21, "my" : 1]>'
    main = f"{header} m (float[2, 3] x) => (float[2, 3] y) {{ {body} }}"
    return onnx.parser.parse_model(main + "".join(f'<domain: "my", {imports}> {f}' for f in functions))


LEAK = "Leak <slope: float = 0.25> (x) => (y) { y = LeakyRelu <alpha: float = @slope> (x) }"


@at_every_level
def test_attributes_are_passed_down_and_have_defaults(level):
    twice = "Twice <s> (x) => (y, h) { h = my.Leak <slope: float = @s> (x) y = my.Leak(h) }"
    assert_agrees_at(
        level, with_functions("a, h = my.Twice <s = 0.5> (x) b, c = my.Twice(h) y = Add(a, b)", twice, LEAK)
    )


def test_attribute_reaches_into_a_branch():
    choose = """Choose <a> (c, x) => (y) {
        y = If(c) <then_branch = t () => (p) { p = Elu <alpha: float = @a> (x) },
                   else_branch = e () => (q) { q = Neg(x) }> }"""
    body = "s = ReduceMax<keepdims=0>(x) c = Cast<to=9>(s) y = my.Choose <a = 3.0> (c, x)"
    assert_agrees(with_functions(body, choose))


def test_omitted_input_is_omitted_inside():
    bound = "Bound (x, low, high) => (y) { y = Clip(x, low, high) }"
    model = with_functions('k = Constant<value = float {2}>() y = my.Bound(x, "", k)', bound)
    assert_same(run(model, {"x": X}), [np.minimum(X, 2)])


def test_function_has_its_own_opset():
    model = with_functions("y = my.Old(x)", "Old (x) => (y) { y = Softmax<axis=0>(x) }", opset=11)
    assert_same(run(model, {"x": X}), [np.exp(X) / np.exp(X).sum()])


def test_overloads_are_told_apart():
    model = with_functions("y = my.F(x)", "F (x) => (y) { y = Neg(x) }", "F (x) => (y) { y = Abs(x) }")
    model.functions[1].overload = model.graph.node[0].overload = "absolute"
    assert_same(run(model, {"x": X}), [abs(X)])


@pytest.mark.parametrize(
    ("function", "kind", "message"),
    [
        ("F (x) => (y) { y = my.F(x) }", UnsupportedError, "is a function recursive"),
        ("F (x) => (y) { y = Frob(x) }", UnsupportedError, "does not support: Frob"),
        ("F () => (y) { y = Constant<value_int=1>() }", FormatError, "has 0 inputs, not 1"),
        ("F (x) => (y) { [product] y = MatMul(x, x) }", ShapeError, "call/product"),
    ],
)
def test_bad_function_is_explained(function, kind, message):
    with pytest.raises(kind, match=message):
        baton.compile(with_functions("[call] y = my.F(x)", function))


@pytest.mark.parametrize(
    ("operator", "call"),
    [
        ("HardSwish", "HardSwish(x)"),
        ("Elu", "Elu(x)"),
        ("Gelu", 'Gelu<approximate="tanh">(x)'),
        ("LayerNormalization", "LayerNormalization<epsilon=0.5>(x, w)"),
    ],
)
def test_operator_without_a_converter_has_its_standard_body(operator, call, monkeypatch):
    monkeypatch.delitem(CONVERTERS, operator)
    assert_agrees(model_of("float[n, 3] x, float[3] w", f"y = {call}"), n=2)


def test_error_in_a_standard_body_names_the_users_node(monkeypatch):
    monkeypatch.delitem(CONVERTERS, "LayerNormalization")
    with pytest.raises(ShapeError) as raised:
        baton.compile(model_of("float[2, 3] x, float[4] w", "[norm] y = LayerNormalization(x, w)"))
    assert raised.value.span.node == "norm"
