"""Inputs, names, node order and diagnostics."""

import numpy as np
import onnx
import pytest

from baton import FormatError, InputError, ShapeError, UnsupportedError, graph
from baton.base.span import NodeSpan
from baton.frontends.onnx import import_model
from tests.frontends.onnx.models import assert_agrees, model_of, run
from tests.support import assert_same

X = np.float32([1, -2])


def shapes_of(model, shapes=None):
    return {param.name: param.shape for param in import_model(model, shapes).main.params}


def test_names_are_kept_exactly():
    main = import_model(model_of('float[2] "in put:0"', '"é/b" = Neg("in put:0")', '"é/b", "in put:0"')).main
    assert [param.name for param in main.params] == ["in put:0"]
    assert main.attrs["output_names"] == ("é/b", "in put:0")


def test_initializer_listed_as_an_input_is_a_constant():
    model = model_of("float[2] x, float[2] w", "y = Mul(x, w)", w=X)
    assert list(shapes_of(model)) == ["x"]
    assert_same(run(model, {"x": X}), [X * X])


def test_named_extents_are_shared_and_unnamed_ones_are_not():
    a, b = shapes_of(model_of("float[n, ?, -1] a, float[n, ?, -1] b", "y = Add(a, b)")).values()
    assert a[0] is b[0] is graph.symbol("n")
    assert len({*a, *b}) == 5


PAIR = model_of("float[n, 3, ?] image, float[n, 1, m] mask", "y = Mul(image, mask)")


def test_fixing_a_symbol_fixes_it_everywhere():
    assert shapes_of(PAIR, {"image": (2, 3, 5)}) == {"image": (2, 3, 5), "mask": (2, 1, graph.symbol("m"))}


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"imag": (2, 3, 5)}, "did you mean 'image'"),
        ({"image": (2, 3)}, r"as \[2, 3\], but the model declares \[n, 3, image.2\], of rank 3"),
        ({"image": (2, 4, 5)}, "axis 1 fixed at 3"),
        ({"image": (2, 3, 5), "mask": (4, 1, 5)}, "n 2 in 'image' but 4 in 'mask'"),
        ({"image": (-1, 3, 5)}, "whole numbers"),
        ({"image": 7}, "whole numbers"),
        ((2, 3, 5), "must map"),
    ],
)
def test_wrong_shapes_are_explained(shapes, message):
    with pytest.raises(ShapeError, match=message):
        import_model(PAIR, shapes)


def test_inputs_that_contradict_each_other_are_both_named():
    with pytest.raises(InputError, match="n is 2 on axis 0 of 'image' but 4 on axis 0 of 'mask'"):
        run(PAIR, {"image": np.zeros((2, 3, 5), "float32"), "mask": np.zeros((4, 1, 5), "float32")})
    with pytest.raises(InputError, match=r"(?s)do not broadcast.*image.*\[2, 3, 5\].*mask.*\[2, 1, 4\]"):
        run(PAIR, {"image": np.zeros((2, 3, 5), "float32"), "mask": np.zeros((2, 1, 4), "float32")})


def test_table_cut_to_an_extent_broadcasts_to_that_extent():
    model = model_of("float[n] x", "s = Shape(x); t = Slice(w, z, s); y = Add(t, x)", w=X, z=[0])
    assert import_model(model).main.body.shape == (graph.symbol("n"),)
    assert_same(run(model, {"x": X}), [X + X])
    with pytest.raises(InputError, match="do not broadcast"):
        run(model, {"x": np.zeros(3, "float32")})


def test_extent_that_cannot_be_1_is_that_of_the_broadcast():
    model = model_of("float[n] a, float[m] b", "c = Concat<axis=0>(a, a); y = Add(b, c)")
    assert import_model(model).main.body.shape == (graph.symbol("n") * 2,)
    for m in (1, 6):
        assert_agrees(model, n=3, m=m)


def test_input_of_unknown_rank_needs_a_shape():
    model = model_of("float[] x", "y = Neg(x)")
    assert shapes_of(model, {"x": [2, 3]}) == {"x": (2, 3)}
    with pytest.raises(ShapeError, match="what rank the input 'x' has"):
        import_model(model)


def test_deep_graph_may_be_listed_backwards():
    body = ";".join(f"v{i + 1} = Neg(v{i})" for i in reversed(range(3001)))
    result = import_model(model_of("float[2] v0", body, "v3001")).main.body
    assert [n.span.node for n in graph.walk(result)] == [f"v{i}" for i in range(3002)]


def test_graph_nodes_carry_the_name_of_their_node(tmp_path):
    onnx.save(model_of("float[2] x", "[gate] y = Softsign(x)"), path := tmp_path / "m.onnx")
    spans = {n.span for n in graph.walk(import_model(path).main.body)}
    assert spans == {NodeSpan(str(path), "x", "input"), NodeSpan(str(path), "gate", "Softsign")}


def test_unsupported_operators_are_listed_at_once():
    body = "[first] a = Frob(x); b = Frob(a); c = Relu(b); [last] y = com.example.Relu(c)"
    with pytest.raises(UnsupportedError, match=r"(?s)Frob: 'first', 'b'\n.*com.example.Relu: 'last'"):
        import_model(model_of("float[2] x", body))


@pytest.mark.parametrize(
    ("body", "kind", "message"),
    [
        ("hidden = Neg(x); y = Neg(hiden)", FormatError, "(?s)the value 'hiden'.*did you mean 'hidden'"),
        ("y = Add(x, a); a = Neg(y)", FormatError, "cycle: 'y' -> 'a' -> 'y'"),
        ("y = Neg(x); y = Abs(x)", FormatError, "'y' is defined twice"),
        ("y = Add(x)", FormatError, "needs the input 'B'"),
        ('y = Add("", x)', FormatError, "needs the input 'A'"),
        ("y = Neg(x, x)", FormatError, "at most 1 input, not 2"),
        ("y = Concat(x, x)", FormatError, "needs the attribute 'axis'"),
        ("y = Concat<axis=0.5>(x, x)", FormatError, "must be int, not float"),
        ("y = Softmax<axes=1>(x)", FormatError, "did you mean 'axis'"),
        ("y = Swish(x)", FormatError, "opset 21, which does not have Swish"),
        ('y = Conv<auto_pad="SAME">(x, x)', FormatError, "auto_pad must be .* not 'SAME'"),
        ("y = Add(x, five)", ShapeError, "do not broadcast"),
        ("y = MatMul(x, x)", ShapeError, "3 columns"),
        ("y = Conv(x, x, five)", ShapeError, r"B has shape \[5\] but must have \[1\]"),
        ("y = Conv<pads=[1]>(x, x)", ShapeError, "pads must have 2 entries"),
        ("y = Reshape(x, five)", ShapeError, r"'shape' of Reshape must be of kind int, not f32\[5\]"),
        ("y = Celu(odd)", ShapeError, "must be of kind float"),
        ("y = Reshape(x, odd)", ShapeError, r"6 elements, which do not fit the shape \[4, -1\]"),
        ("y = Cast<to=8>(x)", UnsupportedError, "string"),
        ('y = Constant<value_string="a">()', UnsupportedError, "string"),
    ],
)
def test_bad_node_is_explained_and_located(body, kind, message):
    model = model_of("float[1, 2, 3] x", body, five=[1.0] * 5, odd=[4, -1])
    with pytest.raises(kind, match=message) as raised:
        import_model(model)
    assert raised.value.span.node == "y"


@pytest.mark.parametrize(
    ("inputs", "kind", "message"),
    [
        ("string[2] y", UnsupportedError, "the input 'y' is a string tensor"),
        ("map(int64, float[2]) y", UnsupportedError, "has a map"),
        ("float[2] y, float[2] y", FormatError, "the input 'y' twice"),
        ("float[2] x", FormatError, "defines the output 'y'"),
    ],
)
def test_bad_signature_is_explained(inputs, kind, message):
    with pytest.raises(kind, match=message):
        import_model(model_of(inputs, ""))


def test_optional_output_that_nothing_reads_is_no_obstacle():
    model = model_of("float[1, 1, 2] x", "y, indices = MaxPool<kernel_shape=[2]>(x)")
    assert_same(run(model, {"x": X.reshape(1, 1, 2)}), [np.float32([[[1]]])])


def test_real_signal_may_lack_its_last_axis_as_pytorch_exports_it():
    assert_agrees(model_of("float[2, n] x", "y = STFT(x, step, w)", step=2, w=[0.5, 1.0, 1.0, 0.5]), n=9)


def test_outputs_with_empty_names_are_left_out():
    """In this version, it is the outputs after the first that ask for training."""
    model = model_of(
        "float[1, 2] x", "y = BatchNormalization<epsilon=0.0>(x, s, s, s, s)", opset=9, s=[4.0, 4.0]
    )
    model.graph.node[0].output.extend([""] * 4)
    assert_same(run(model, {"x": X[None]})[0], (X[None] - 4) / 2 * 4 + 4)
