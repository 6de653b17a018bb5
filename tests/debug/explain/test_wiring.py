"""Where a model's outputs, and the values that enter its segments, are traced back to."""

import baton
from baton.debug.explain.wiring import Result, Wiring
from tests.frontends.onnx.models import model_of


def kernels_behind_outputs(model):
    program = baton.compile(model).program

    def kernel_of(result):
        segment = program.segments[result.segment]
        return segment.steps[segment.first_writers[result.position]].kernel

    return [
        {kernel_of(x) if isinstance(x, Result) else x for x in origins}
        for origins in Wiring(program).of_outputs()
    ]


def relay_file(folder, text):
    (path := folder / "m.relay").write_text(f'#[version = "0.0.5"]\n{text}')
    return path


def test_an_output_of_a_branch_comes_from_either_side():
    branches = "then_branch = a () => (t) { t = Exp(x) }, else_branch = b () => (e) { e = Neg(x) }"
    model = model_of("float[2] x, bool c", f"y = If<{branches}>(c); z = Sin(x)", "y, z")
    assert kernels_behind_outputs(model) == [{"exp", "negative"}, {"sin"}]


def test_an_output_of_a_loop_comes_from_its_body_or_its_first_value():
    body = "b (int64 i, bool c, float[2] v) => (bool d, float[2] w) { d = Identity(c) w = Exp(v) }"
    model = model_of("float[2] x, int64 turns", f'y = Loop<body = {body}>(turns, "", x)')
    assert kernels_behind_outputs(model) == [{"exp", "x"}]


def test_nested_tuples_of_inputs_and_outputs_are_followed(tmp_path):
    text = "def @main(%p: (float32, (float32, float32))) { ((%p.1.1, exp(%p.0)), %p.1) }"
    assert kernels_behind_outputs(relay_file(tmp_path, text)) == [{"p.1.1"}, {"exp"}, {"p.1.0"}, {"p.1.1"}]


def test_tracing_ends_when_a_generic_function_is_given_a_part_of_its_own_result(tmp_path):
    text = """
    def @same[A](%a: A) -> A { %a }
    def @main(%x: float32) { %0 = @same((%x, %x)); %1 = @same(%0.0); exp(%1) }
    """
    program = baton.compile(relay_file(tmp_path, text)).program
    assert Wiring(program).of_operands(0) == [["x"]]
