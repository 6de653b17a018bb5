import numpy as np
import pytest

import baton
import baton.frontends.relax.ops
from baton import graph
from baton.frontends.differentiation import beyond_dataflow
from baton.frontends.relay.language.gradient import differentiate
from baton.frontends.relay.language.partial_evaluation import evaluate_partially
from baton.frontends.relay.library import standard_module
from baton.frontends.relay.text import parse
from baton.graph.inference import infer_types
from baton.graph.module import remove_unused_functions
from tests.support import Case, assert_same, flatten, samples_of

PROGRAMS = {
    "dataflow": "let %t = split(tanh(%x * %y), indices_or_sections=3); (%t.0 * %t.2, nn.softmax(%x) * %x)",
    "branch": "if (sum(%x) > sum(%y)) { %x * %x } else { exp(%y) * %x }",
    "closure": "let %f = fn (%a: V) { fn (%b: V) { %a * %b + %y } }; let %g = %f(sin(%x)); %g(%g(%y))",
    "loop": "let %f = fn (%n, %a: V) { if (%n == 0) { %a } else { %f(%n - 1, sin(%a * %y)) } }; %f(3, %x)",
    "reference": "let %r = ref(%x); ref_write(%r, ref_read(%r) * %y); ref_read(%r) * ref_read(%r)",
    "list": "@foldr(fn (%a: V, %b: V) { %a * %b + %a }, %y, @rev(Cons(%x, Cons(%y, Cons(%x, Nil)))))",
    "data type": 'match (Box(%x * %y, 2)) { Box(%v, %n) => %v * %v * cast(%n, dtype="float64") }',
    "data-dependent": "let %f = fn (%a: V) { take(%a, argwhere(%a > 0f64)) }; sum(%f(%x)) * %y",
}


def program(body, extent):
    text = f"type Boxed {{ Box(V, int32) }} def @main(%x: V, %y: V) {{ {body} }}"
    text = text.replace("V", f"Tensor[({extent}), float64]")
    return infer_types(
        remove_unused_functions(parse(text, known=standard_module("prelude")).module, ["main"])
    )


def numerical(function, inputs, step=1e-6):
    def total(position, i, change):
        moved = [x.copy() for x in inputs]
        moved[position].flat[i] += change
        return sum(y.sum() for y in flatten(function(*moved)) if y.dtype.kind == "f")

    return [
        np.array([(total(p, i, step) - total(p, i, -step)) / (2 * step) for i in range(x.size)]).reshape(
            x.shape
        )
        for p, x in enumerate(inputs)
    ]


INPUTS = list(np.random.default_rng(0).normal(size=(2, 3)))


@pytest.mark.parametrize("extent", ["3", pytest.param("?", marks=pytest.mark.sampled(every=8))])
@pytest.mark.parametrize("name", PROGRAMS)
def test_gradients_match_finite_differences(name, extent):
    module = program(PROGRAMS[name], extent)
    forward, backward = baton.compile(module, "reference"), differentiate(module)
    expected = [*flatten(forward(*INPUTS)), *numerical(forward, INPUTS)]
    for version, target in [
        (backward, "reference"),
        (backward, "cpu"),
        (evaluate_partially(backward), "reference"),
    ]:
        assert_same(baton.compile(version, target)(*INPUTS), expected, 1e-6)


@pytest.mark.parametrize("name", ["dataflow", "closure", "branch", "reference"])
def test_a_gradient_has_a_gradient(name):
    once = differentiate(program(PROGRAMS[name], 3))
    *_, of_x, of_y = baton.compile(differentiate(once), "reference")(*INPUTS)
    assert_same([of_x, of_y], numerical(baton.compile(once, "reference"), INPUTS), 1e-6)


@pytest.mark.parametrize("name", ["closure", "loop", "reference", "list"])
def test_known_control_flow_leaves_straight_line_code(name):
    module = program(PROGRAMS[name], 3)
    first, higher = differentiate(module, first_order=True), evaluate_partially(differentiate(module))
    assert beyond_dataflow(first.main) is None and beyond_dataflow(higher.main) is None
    assert_same(baton.compile(first, "reference")(*INPUTS), baton.compile(higher, "reference")(*INPUTS))


def test_a_first_order_gradient_refuses_a_branch_on_data():
    with pytest.raises(baton.UnsupportedError, match="higher-order"):
        differentiate(program(PROGRAMS["branch"], 3), first_order=True)


@pytest.mark.sampled(every=8, per="op")
@pytest.mark.parametrize(
    ("op", "sample"),
    samples_of(
        lambda name: not name.startswith(("container.", "core.", "cpu.", "cuda.", "user.", "vision."))
    ),
)
def test_every_relay_and_relax_operator_can_be_differentiated(op, sample):
    """Its rules are those of the core operators that it expands to, which have their own tests."""
    case = Case.of(op, sample)
    gradients = differentiate(infer_types(case.module)).main.body.type.fields[1]
    for found, param in zip(gradients.fields, case.inputs, strict=True):
        assert graph.types.admits(found, param.type)
