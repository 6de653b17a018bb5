"""Normal forms, dead code and partial evaluation, as text before and after."""

import numpy as np
import pytest

import baton
from baton import graph
from baton.frontends.relay.language.dead_code import eliminate_dead_code
from baton.frontends.relay.language.normal_forms import to_a_normal_form, to_graph_normal_form
from baton.frontends.relay.language.partial_evaluation import FUEL, evaluate_partially
from baton.frontends.relay.library import standard_module
from baton.frontends.relay.text import parse
from baton.graph.equality import structurally_equal
from baton.graph.inference import infer_types
from baton.graph.module import remove_unused_functions


def program(body, params="%x: int32"):
    module = parse(f"def @main({params}) {{ {body} }}", known=standard_module("prelude")).module
    return infer_types(remove_unused_functions(module, ["main"]))


def assert_becomes(change, before, after):
    result, expected = infer_types(change(program(before))).main, program(after).main
    assert structurally_equal(result, expected), baton.dump(result)


def test_a_normal_form_names_each_value_once_in_its_own_scope():
    assert_becomes(
        lambda module: module.with_each(to_a_normal_form),
        "%0 = %x * %x; if (%0 > %x) { %0 + %x } else { %0 }",
        "let %a = %x * %x; let %b = %a > %x; let %c = if (%b) { let %d = %a + %x; %d } else { %a }; %c",
    )


def test_graph_normal_form_keeps_effects_and_recursion():
    loop = "let %f = fn (%n: int32) -> int32 { %f(%n) };"
    assert_becomes(
        to_graph_normal_form,
        f"let %a = %x * %x; let %r = ref(%a); {loop} let %b = %f(%a); (%b, %b, %r)",
        f"%0 = %x * %x; let %r = ref(%0); {loop} %1 = %f(%0); (%1, %1, %r)",
    )


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("let %a = %x + 1; let %b = %a + 1; %x", "%x"),
        ("let %f = fn (%n: int32) -> int32 { %f(%n) }; %x", "%x"),
        ("let %r = ref(1); let %a = ref_read(%r); ref_write(%r, 2); %x", "%x"),
        ("let %r = ref(1); ref_write(%r, 2); ref_read(%r)", None),
        ("let %r = ref(1); let %f = fn () { ref_write(%r, %x) }; %f(); ref_read(%r)", None),
        (
            "let %r = ref(1); let %s = if (%x > 0) { %r } else { ref(0) }; ref_write(%s, 2); ref_read(%r)",
            None,
        ),
    ],
)
def test_dead_code_goes_and_effects_stay(before, after):
    assert_becomes(eliminate_dead_code, before, after or before)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("let %add = fn (%a: int32) { fn (%b: int32) { %a + %b } }; %add(2 * 3)(%x)", "6 + %x"),
        ("let %r = ref(%x); ref_write(%r, ref_read(%r) * 2); ref_read(%r)", "%x * 2"),
        ("@foldl(fn (%a: int32, %b: int32) { %a + %b }, %x, Cons(1, Cons(2, Nil)))", "%x + 1 + 2"),
        ("@length(@map(@id, Cons(%x, Cons(%x, Nil))))", "2"),
        (
            "let %p = fn (%n: int32) -> int32 { if (%n == 1) { %x } else { %x * %p(%n - 1) } }; %p(3)",
            "%x * (%x * %x)",
        ),
        (
            "let %r = ref(3); let %a = if (%x > 0) { ref_read(%r) } else { 4 }; %a",
            "if (%x > 0) { 3 } else { 4 }",
        ),
    ],
)
def test_partial_evaluation_leaves_what_depends_on_the_input(before, after):
    assert_becomes(lambda module: to_graph_normal_form(evaluate_partially(module)), before, after)


@pytest.mark.parametrize("start", ["%x", "5000"])
def test_unrolling_is_bounded(start):
    count = (
        "let %f = fn (%n: int32, %t: int32) -> int32 { if (%n == 0) { %t } else { %f(%n - 1, %t + %x) } };"
    )
    result = evaluate_partially(program(f"{count} %f({start}, 0)"))
    assert len(list(graph.walk(result.main))) < 4000
    assert baton.compile(result, "reference")(3) == (9 if start == "%x" else 15000)


@pytest.mark.parametrize("fuel", [2000, pytest.param(FUEL, marks=pytest.mark.exhaustive)])
def test_partial_evaluation_ends_where_the_program_does_not(fuel, monkeypatch):
    monkeypatch.setattr("baton.frontends.relay.language.partial_evaluation.FUEL", fuel)
    result = evaluate_partially(
        program("let %f = fn (%n: int32) -> int32 { %f(%n + 1) + %f(%n) }; if (%x > 0) { %x } else { %f(0) }")
    )
    assert baton.compile(result, "reference")(3) == 3


@pytest.mark.parametrize("target", ["reference", "cpu"])
def test_recursion_is_deep_and_tail_calls_are_free(target, monkeypatch):
    plain = "let %f = fn (%n: int32) -> int32 { if (%n == 0) { 0 } else { 1 + %f(%n - 1) } }; %f(%x)"
    tail = "let %f = fn (%n: int32) -> int32 { if (%n == 0) { 7 } else { %f(%n - 1) } }; %f(%x)"
    deep = 100_000 if target == "cpu" else 5000
    assert baton.compile(program(plain), target)(np.int32(deep)) == deep
    for executor in ("graph.interpreter", "runtime.machine"):
        monkeypatch.setattr(f"baton.{executor}.DEEPEST_RECURSION", 10)
    assert baton.compile(program(tail), target)(1000) == 7
    with pytest.raises(baton.InputError, match="more than 10 calls deep"):
        baton.compile(program(plain), target)(1000)
