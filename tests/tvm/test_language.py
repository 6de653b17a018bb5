"""Relay's language as a TVM script meets it: equality, arguments that are not tensors, depth, warnings."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

import baton
from baton import tvm
from baton.tvm import relay, te
from baton.tvm.ir import structural_equal, structural_hash
from baton.tvm.runtime.vm import Executable, VirtualMachine

both_executors = pytest.mark.parametrize("kind", ["debug", "vm"])


def parse(text):
    return relay.parse(text, init_module=relay.Prelude().mod)


def run(kind, mod, *args, entry=None):
    return relay.create_executor(kind, mod).evaluate(entry and mod.get_global_var(entry))(*args)


def same(a, b, map_free_vars=False):
    verdict = structural_equal(a, b, map_free_vars)
    assert verdict == (structural_hash(a, map_free_vars) == structural_hash(b, map_free_vars))
    return verdict


def test_free_type_variables_and_extents_differ_unless_mapped():
    a, b = relay.TypeVar("a"), relay.TypeVar("a")
    n, m = (relay.TensorType([te.var(name)]) for name in "nm")
    for left, right in [(a, b), (n, m), (relay.FuncType([a], a), relay.FuncType([b], b))]:
        assert same(left, left) and not same(left, right) and same(left, right, map_free_vars=True)
    assert same(relay.FuncType([a], a, [a]), relay.FuncType([b], b, [b]))
    assert same(*(relay.Function([x], x) for x in (relay.var("x", n), relay.var("y", m))))


def test_arrays_maps_and_attributes_are_compared_by_their_contents():
    def things(k):
        array, call = tvm.nd.array(np.full(2, k)), relay.sum(relay.var("x"), axis=k)
        return [array, {"w": array}, [relay.const(k)], call.attrs, tvm.ir.make_node("DictAttrs", k=k)]

    for one, again, other in zip(things(1), things(1), things(2), strict=True):
        assert same(one, again) and not same(one, other)


def test_a_hash_is_the_same_in_another_process():
    text = "def @main(%x: Tensor[(n, ?), int8]) { let %y = sum(%x, axis=None); (%y, Cons(1f, Nil)) }"
    code = f"""from baton import tvm; from baton.tvm import relay
print(tvm.ir.structural_hash(relay.parse({text!r}, init_module=relay.Prelude().mod)))"""
    environment = {**os.environ, "PYTHONHASHSEED": "7"}
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment)
    assert int(printed) == structural_hash(parse(text))


def test_a_module_can_be_pickled():
    mod = parse("def @main(%x: float32) { @hd(Cons(%x * 0.1f, Nil)) }")
    assert same(again := pickle.loads(pickle.dumps(mod)), mod)
    assert run("debug", again, 2.0).numpy() == np.float32(0.2)


@both_executors
def test_a_function_can_be_an_argument(kind):
    mod = parse("""def @main(%f: fn (float64) -> float64, %x: float64) { %f(%f(%x)) }
                   def @adder(%x: float64) { fn (%y: float64) { %x + %y } }""")
    y = relay.var("y", "float64")
    assert run(kind, mod, relay.Function([y], y * y), 3).numpy() == 81
    with pytest.raises(baton.InputError, match="a closure cannot leave"):
        run(kind, mod, run(kind, mod, 1.0, entry="adder"), 3)


@both_executors
def test_a_long_list_that_was_returned_goes_to_a_generic_function(kind):
    mod = parse(
        "def @main(%n: int32) -> List[int32] { if (%n == 0) { Nil } else { Cons(%n, @main(%n - 1)) } }"
    )
    assert run(kind, mod, run(kind, mod, 1100), entry="length").numpy() == 1100


def test_a_loaded_program_says_why_it_takes_no_list():
    code, _ = relay.vm.compile(parse("def @main(%l: List[int32]) { @hd(%l) }"), "llvm").save()
    with pytest.raises(baton.InputError, match="'l' is not a tensor, and a saved program has no types"):
        VirtualMachine(Executable.load_exec(code), tvm.cpu()).run(tvm.runtime.container.ADT(1, []))


def test_a_variable_is_not_taken_for_a_wildcard():
    x = relay.var("x")
    with pytest.raises(TypeError, match="expected a pattern"):
        relay.Match(x, [relay.Clause(x, x)])


@both_executors
def test_closures_nest_deeply(kind):
    body = x = relay.var("x", "int32")
    for _ in range(600):
        y = relay.var("y", "int32")
        body = relay.Function([y], body + y)(x)
    mod = tvm.IRModule.from_expr(body)
    opened = relay.transform.PartialEvaluate()(mod)
    assert "fn" not in str(opened)
    assert run(kind, mod, 2).numpy() == run(kind, opened, 2).numpy() == 1202


def nested_tuples(depth):
    value = relay.var("x", "int32")
    for _ in range(depth):
        value = relay.Tuple([value])
    return tvm.IRModule.from_expr(value)


@both_executors
def test_tuples_nest_up_to_their_limit(kind):
    result = run(kind, nested_tuples(100), 7)
    for _ in range(100):
        result = result[0]
    assert result.numpy() == 7
    with pytest.raises(baton.UnsupportedError, match="nested more than 100 deep"):
        run(kind, nested_tuples(500), 7)


def test_inference_needs_no_stack_for_a_deep_type():
    mod = relay.transform.InferType()(nested_tuples(500))
    assert repr(mod["main"].ret_type.native) == "(" * 500 + "i32[]" + ",)" * 500
    assert same(relay.parse(mod.astext()), mod)


@pytest.mark.parametrize(
    "body",
    [
        "%x + 1 / 0",
        "let %f = fn (%y: int32) { mod(%y, 0) }; %x + %f(1) + %f(2)",
        "let %f = fn (%y: int32) { %y / 0 }; %x + %f(%f(%x))",
    ],
)
def test_a_division_by_zero_warns_once_through_partial_evaluation(body):
    with pytest.warns(baton.BatonWarning, match="division by zero") as seen:
        mod = relay.transform.PartialEvaluate()(relay.parse(f"def @main(%x: int32) {{\n{body} }}"))
        assert run("vm", mod, 5).numpy() == 5
    assert [warning.lineno for warning in seen] == [2]


def test_a_dump_with_a_device_copy_runs():
    devices = (
        "src_virtual_device=VirtualDevice(device_type=1), dst_virtual_device=VirtualDevice(device_type=2)"
    )
    assert run("debug", parse(f"def @main(%x: int32) {{ device_copy(%x, {devices}) }}"), 3).numpy() == 3
