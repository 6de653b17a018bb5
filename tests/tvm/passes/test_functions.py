import pytest

from baton import graph, tvm
from baton.tvm.relay import transform
from tests.tvm.passes.support import program, run

LIST = "type List[A] { Cons(A, List[A]), Nil }"


def test_a_closure_becomes_a_global_that_returns_it():
    after = run(transform.LambdaLift(), "(%x: f32[2]) { let %f = fn (%y) { add(%x, %y) }; %f(%x) }")
    wanted = """def @lifted_name0(%x: f32[2], Closure=1) { fn (%y: f32[2]) { add(%x, %y) } }
    def @main(%x: f32[2]) { let %f = @lifted_name0(%x); %f(%x) }"""
    tvm.ir.assert_structural_equal(after, program(wanted))


@pytest.mark.parametrize(
    "text",
    [
        "(%x: f32[?]) { %0 = exp(%x); add(%0, fn (%y) { fn (%z) { add(add(%0, %y), %z) } }(%x)(%x)) }",
        "(%x: f32[2]) { let %f = fn (%n: int32) -> f32[2] {"
        "if (less(%n, 1)) { %x } else { fn () { add(%x, %f(subtract(%n, 1))) }() } }; %f(3) }",
        "() { let %f = fn (%n: int32) -> int32 { if (less(%n, 1)) { 7 } else { %f(%n - 1) } }; %f(3) }",
        "() { let %r = ref(1); let %f = fn () { ref_write(%r, 5) }; let %u = %f(); ref_read(%r) }",
        "def @always[A](%a: A) { fn () { %a } } def @main(%x: f32[2]) { (@always(%x)(), @always(1)()) }",
        "(%x: f32[2]) { let %id = fn [A](%a: A) { %a }; (%id(%x), %id(1)) }",
    ],
)
def test_no_inner_function_is_left(text):
    after = run(transform.LambdaLift(), text, kind="vm")
    for function in after.native.functions.values():
        inner = [n for n in graph.walk(function.body) if isinstance(n, graph.Function)]
        assert inner == ([function.body] if "Closure" in function.attrs else [])
    tvm.ir.assert_structural_equal(transform.LambdaLift()(after), after)


def test_inline_opens_marked_functions_but_not_recursive_ones():
    loop = "def @loop(%n: int32, Inline=1) -> int32 { if (less(%n, 0)) { %n } else { @loop(%n - 5) } }"
    before = f"""{loop} def @inner(%a: int32, Inline=1) {{ let %b = abs(%a); add(%b, %b) }}
    def @outer(%a: int32, Inline=1) {{ @inner(@inner(%a)) }} def @main(%x: int32) {{ @loop(@outer(%x)) }}"""
    opened = "let %c = abs((let %b = abs(%x); add(%b, %b))); add(%c, %c)"
    wanted = f"{loop} def @main(%x: int32) {{ @loop(({opened})) }}"
    tvm.ir.assert_structural_equal(run(transform.Inline(), before), program(wanted))


def test_each_inlined_copy_has_its_own_reference():
    after = run(
        transform.Inline(),
        "def @cell(Inline=1) { ref(0) }"
        "def @main() { let %a = @cell(); let %b = @cell(); let %u = ref_write(%a, 1); ref_read(%b) }",
    )
    assert list(after.native.functions) == ["main"]


def test_eta_expand():
    shared = f"{LIST} def @f(%a: int32) {{ %a }}"
    body = "let %g = {}; let %c = {}; match? (%c(%g(@f(1)), Nil)) {{ Cons(%h, _) => %h }}"
    before = f"{shared} def @main() {{ {body.format('@f', 'Cons')} }}"
    wrappers = "fn (%a: int32) { @f(%a) }", "fn [B](%a: B, %b: List[B]) -> List[B] { Cons(%a, %b) }"
    wanted = f"{shared} def @main() {{ {body.format(*wrappers)} }}"
    tvm.ir.assert_structural_equal(run(transform.EtaExpand(True, True), before), program(wanted))


def test_annotate_spans_points_into_the_modules_text():
    after = run(transform.AnnotateSpans(), "(%x: f32[2]) { exp(abs(%x)) }")
    assert "exp(" in after.astext().splitlines()[after["main"].body.span.line - 1]
