"""`PassContext`, `Sequential`, instruments, users' passes, visitors and mutators."""

import numpy as np
import pytest

import baton
from baton import tvm
from baton.tvm import relay
from baton.tvm.transform import PassContext, Sequential, module_pass
from tests.support import assert_same
from tests.tvm.calls import refused

X = np.array([1, 2], "float32")


def module():
    x = relay.var("x", shape=(2,))
    return tvm.IRModule.from_expr(x + relay.const(2.0) * relay.const(3.0))


def result_of(mod):
    return relay.create_executor("debug", mod).evaluate()(X).numpy()


@tvm.instrument.pass_instrument
class Recorder:
    def __init__(self, skipped=()):
        self.events, self._skipped = [], skipped

    def enter_pass_ctx(self):
        self.events.append("enter")

    def exit_pass_ctx(self):
        self.events.append("exit")

    def should_run(self, mod, info):
        return info.name not in self._skipped

    def run_before_pass(self, mod, info):
        self.events.append(f"<{info.name}")

    def run_after_pass(self, mod, info):
        self.events.append(f"{info.name}>")


class AddToSubtract(relay.ExprMutator):
    def visit_call(self, call):
        call = super().visit_call(call)
        return relay.subtract(*call.args) if call.op == relay.op.get("add") else call


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "012"),
        ({"opt_level": 0}, "0"),
        ({"opt_level": 1, "required_pass": ["3"]}, "013"),
        ({"opt_level": 3, "disabled_pass": ["1", "2"], "required_pass": ["2"]}, "03"),
    ],
)
def test_the_context_chooses_the_passes_of_a_sequence(options, expected):
    ran = []
    passes = [module_pass(lambda mod, _, n=n: ran.append(str(n)) or mod, n, str(n)) for n in range(4)]
    with PassContext(**options) as context:
        assert PassContext.current() is context
        Sequential(passes)(module())
        passes[3](module())  # Called directly, a pass always runs.
    assert "".join(ran) == expected + "3" and PassContext.current().opt_level == 2


def test_instruments_see_each_pass_and_may_skip_it():
    recorder, timer = Recorder(["ToANormalForm"]), tvm.ir.instrument.PassTimingInstrument()
    with PassContext(instruments=[recorder, timer]):
        Sequential([relay.transform.InferType(), relay.transform.ToANormalForm()], name="both")(module())
        assert [line.split(":")[0] for line in timer.render().splitlines()] == ["both", "\tInferType"]
    assert recorder.events == ["enter", "<both", "<InferType", "InferType>", "both>", "exit"]


def test_a_build_obeys_the_context():
    def passes(**options):
        with PassContext(instruments=[recorder := Recorder()], **options):
            assert_same(relay.create_executor("graph", module()).evaluate()(X).numpy(), X + 6)
        return recorder.events

    assert "<FoldConstant" in passes(opt_level=2)
    assert "<FoldConstant" in passes(opt_level=0, required_pass=["FoldConstant"])
    assert "<FoldConstant" not in passes(opt_level=1) + passes(opt_level=3, disabled_pass=["FoldConstant"])


def test_a_users_pass_may_be_a_function_or_a_class():
    @relay.transform.function_pass(opt_level=1)
    def flip(func, mod, ctx):
        return AddToSubtract().visit(func)

    @relay.transform.function_pass(opt_level=1, name="Scale")
    class Scaling:
        def __init__(self, factor):
            self.factor = factor

        def transform_function(self, func, mod, ctx):
            return relay.Function(func.params, func.body * relay.const(self.factor))

    @module_pass(opt_level=2, required=["InferType"])
    class CopyMain:
        def transform_module(self, mod, ctx):
            assert mod["main"].checked_type.ret_type.concrete_shape == (2,)
            mod["copy"] = mod["main"]
            return mod

    original = module()
    changed = Sequential([CopyMain(), flip, Scaling(2.0)])(original)
    assert_same(result_of(changed), 2 * (X - 6))
    assert_same(result_of(original), X + 6)
    assert [len(mod.functions) for mod in (original, changed)] == [1, 2]
    assert (flip.info.name, Scaling(1).info.name, Scaling(1).factor) == ("flip", "Scale", 1)
    assert_same(baton.compile(original, passes=[flip])(X), X - 6)


def test_print_ir_shows_the_module(capsys):
    tvm.transform.PrintIR()(module())
    assert "multiply(2f, 3f)" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: relay.transform.InferType()(module()["main"]), "from_expr"),
        (lambda: Sequential([relay.transform.InferType]), "call it"),
        (lambda: PassContext(disabled_pass="FuseOps"), "lists of names"),
        (lambda: module_pass(lambda mod, _: mod), "opt_level"),
        (lambda: module_pass(lambda mod, _: None, 0)(module()), "must return a module"),
        (lambda: relay.transform.function_pass(lambda *_: None, 0)(module()), "NoneType"),
        (lambda: Sequential([module_pass(lambda mod, _: mod, 0, "p", ["Nope"])])(module()), "no such pass"),
        (lambda: relay.ExprVisitor().visit(module()), "no way to visit"),
    ],
)
def test_misuse_is_explained(misuse, message):
    with refused(message):
        misuse()


EVERY_KIND = """
type Box { Full(int32) }
def @twice(%n: int32) { %n + %n }
def @main(%x: int32) {
  let %r = ref(%x);
  ref_write(%r, match (Full(%x + 1)) { Full(%n) => @twice(%n) });
  if (True) { (ref_read(%r), 0).0 + 5 } else { 0 }
}
"""


def test_visitors_and_mutators_reach_every_kind_of_expression():
    mod, visitor = relay.fromtext(EVERY_KIND), relay.ExprVisitor()
    visitor.visit(mod["main"])
    kinds = "Var GlobalVar Constant Call Function Let If Tuple TupleGetItem Op"
    kinds += " Constructor Match RefCreate RefRead RefWrite"
    assert {type(each).__name__ for each in visitor.memo_map} == set(kinds.split())
    assert relay.ExprMutator().visit(mod["main"]).same_as(mod["main"])
    mod["main"] = AddToSubtract().visit(mod["main"])
    assert relay.create_executor("debug", mod).evaluate()(10).numpy() == 2 * (10 - 1) - 5


def test_a_mutator_goes_20000_deep_and_keeps_sharing():
    x = y = relay.var("x", shape=(2,))
    for _ in range(20_000):
        y = y + y
    assert relay.testing.count_ops(AddToSubtract().visit(y)) == {"subtract": 20_000}

    class Refusing(relay.ExprVisitor):
        def visit_var(self, var):
            raise KeyError(var.name_hint)

    with pytest.raises(KeyError, match=x.name_hint):
        Refusing().visit(y)
