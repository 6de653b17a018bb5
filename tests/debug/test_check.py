"""`baton.check` on the user's own mistakes, and on programs that have none."""

import pickle
import runpy
from unittest.mock import Mock

import numpy as np
import pytest

import baton
from baton import graph, ops, tensor
from baton.api.compile import checked_module
from baton.base.dtype import dtype_of
from baton.debug.case import Case
from baton.debug.reproducer import script_of
from baton.debug.retracing import retraced
from baton.debug.rounding import Oracle
from baton.debug.trials import SURE
from baton.graph import f32
from baton.passes import simplify
from fuzz.plants import Plant

X = np.linspace(-2, 2, 24, dtype="float32").reshape(4, 6)
SLOPE = 0.5


def chain(length, shape=(4, 6)):
    x = y = graph.Var("x", type=f32[shape])
    for step in range(length):
        y = ops.tanh(y) if step == length // 2 else ops.add(ops.multiply(y, 0.9), x)
    return graph.Module.of([x], y)


def straighten(n):
    return ops.multiply(n.args[0], SLOPE) if n.head is ops.tanh else n


def straighten_activations(module):
    return module.with_each(lambda function: graph.transform(function, straighten))


def operators_of(module):
    return [n.op.short_name for n in graph.walk(module.main) if isinstance(n, graph.Call)]


def exit_status(script):
    with pytest.raises(SystemExit) as stop:
        runpy.run_path(str(script))
    return stop.value.code


def test_a_right_program_passes_on_made_up_inputs():
    report = baton.check(chain(3, ("n", 6)), passes=[lambda module: module])
    assert (report.ok, report.culprit, report.reduced) == (True, None, None)
    assert str(report).startswith("ok: 5 operators")


@pytest.mark.parametrize("shape", [(4, 6), ("n", 6)])
def test_a_wrong_pass_is_named_and_reduced_to_a_script(shape, tmp_path, capsys):
    passes = [lambda module: module, straighten_activations]
    report = baton.check(chain(20, shape), X, passes=passes, script=tmp_path / "é fault.py")
    assert (report.ok, report.kind, report.culprit) == (False, "pass", "straighten_activations")
    assert operators_of(report.reduced) == ["tanh"]
    assert [x.shape for x in report.reduced_inputs.values()] == [(1, 1)]
    assert exit_status(report.reproducer) == 1
    assert "culprit: the pass straighten_activations" in capsys.readouterr().out
    report.reproducer.write_text(report.reproducer.read_text().replace("ops.multiply(n.args[0], SLOPE)", "n"))
    assert exit_status(report.reproducer) == 0


@pytest.mark.parametrize("value", [np.float32([np.nan, -np.inf]), np.zeros((0, 2)), np.float16(2), -np.inf])
def test_a_script_copies_the_numbers_that_a_pass_uses(value, tmp_path, monkeypatch):
    monkeypatch.setitem(globals(), "SLOPE", value)
    (script := tmp_path / "fault.py").write_text(script_of(Case(chain(1), {"x": X}), "", {}, [straighten]))
    monkeypatch.setattr(baton, "check", lambda *_, **__: Mock())
    monkeypatch.setattr("sys.exit", Mock())
    copied = runpy.run_path(str(script))["SLOPE"]
    assert type(copied) is type(value)
    np.testing.assert_array_equal(copied, value, strict=True)


def test_a_pass_that_raises_is_reduced_to_what_it_stumbles_on():
    def stumble(module):
        return {False: module}["tanh" in operators_of(module)]

    report = baton.check(chain(6), passes=[stumble], script=False)
    assert (report.culprit, operators_of(report.reduced)) == ("stumble", ["tanh"])
    assert "KeyError" in report.fault


def test_an_operator_that_disagrees_with_its_reference_is_named(tmp_path, capsys):
    @baton.operator(reference=lambda x: x[::-1])
    def upside_down(x):
        return tensor.compute(x.shape, lambda i, j: x[x.shape[0] - 1 - i, 0])

    x = graph.Var("x", type=f32[4, 6])
    report = baton.check(graph.Module.of([x], ops.exp(upside_down(ops.relu(x)))), X, script=tmp_path / "f.py")
    assert (report.kind, report.culprit) == ("operator", "user.upside_down")
    assert operators_of(report.reduced) == ["user.upside_down"]
    del graph.OPERATORS["user.upside_down"]
    assert exit_status(report.reproducer) == 1
    assert "the operator user.upside_down" in capsys.readouterr().out
    del graph.OPERATORS["user.upside_down"]


def oracle_of(y, inputs):
    module = checked_module(graph.Module.of([*inputs], y), None, ())
    values = {x.name: np.array(value, x.dtype.numpy) for x, value in inputs.items()}
    return Oracle(Case(module, values), None, SURE)


def chaotic(y):
    for _ in range(12):
        y = ops.sin(ops.multiply(ops.exp(y), 20))
    return y


def test_rounding_that_grows_or_crosses_a_step_is_no_fault():
    x = graph.Var("x", type=f32[4, 6])
    on_a_step = ops.floor(ops.multiply(ops.exp(ops.log(ops.rint(ops.multiply(ops.abs_(x), 99)))), 1))
    report = baton.check(graph.Module.of([x], [chaotic(x), ops.argmax(chaotic(x), axis=1), on_a_step]), X)
    assert report.ok and report.has_grown and report.largest_error > 0.01


def test_a_tail_that_rounds_to_zero_is_no_fault_even_times_infinity():
    x = graph.Var("x", type=f32[4, 6])
    assert baton.check(
        graph.Module.of([x], ops.clip(ops.multiply(ops.gelu(x), np.inf), -1, 6)), X * 4
    ).has_grown


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "bfloat16"])
def test_the_bits_of_a_nan_are_no_fault_and_those_of_a_number_are(dtype):
    x = graph.Var("x", type=graph.tensor_type([2], dtype))
    bits = ops.bitcast(ops.negative(x), dtype=dtype_of(f"uint{x.dtype.bits}"))
    oracle = oracle_of(bits, {x: [np.nan, 1]})
    (expected,), sign = oracle.expected, 1 << x.dtype.bits - 1
    assert not oracle.difference([expected ^ np.array([sign, 0], expected.dtype)])
    assert oracle.difference([expected ^ np.array([0, sign], expected.dtype)])


@pytest.mark.parametrize(("zeros", "is_fault"), [([0.0, -0.0], False), ([0.0, 0.0], True)])
def test_either_zero_may_be_the_largest(zeros, is_fault):
    x = graph.Var("x", type=f32[2])
    oracle = oracle_of(ops.divide(1, ops.reduce_max(x, axes=[0])), {x: zeros})
    assert bool(oracle.difference([-oracle.expected[0]])) == is_fault


def test_an_integer_rounded_from_a_tie_is_no_fault():
    x, grid = graph.Var("x", type=graph.u8[1, 40, 4]), graph.constant(np.full((1, 1, 1), 1 / 3, "float32"))
    # The point is a sixth of the way from the third pixel to the fourth.
    pixels = np.zeros((1, 40, 4), "uint8")
    pixels[..., 3] = 3
    oracle = oracle_of(ops.grid_sample(x, grid), {x: pixels})
    assert not oracle.difference([1 - oracle.expected[0]])


def test_an_exponent_that_rounds_to_a_whole_number_is_no_fault():
    x = graph.Var("x", type=f32[1])
    oracle = oracle_of(ops.power(graph.constant(-2, "float32"), ops.exp(x)), {x: np.log([3.000001])})
    assert np.isnan(oracle.expected[0]) and not oracle.difference([np.float32([-8])])


def test_close_values_that_round_to_one_are_no_fault():
    x = graph.Var("x", type=f32[2])
    first, second = (ops.take(ops.exp(x), graph.constant(i), axis=0) for i in (0, 1))
    oracle = oracle_of(ops.equal(first, second), {x: [0.7, 0.7000002]})
    assert not oracle.expected[0] and not oracle.difference([np.array(True)])
    assert oracle_of(ops.equal(first, second), {x: [0.7, 0.701]}).difference([np.array(True)])


def test_a_result_that_rounds_to_the_very_number_it_is_compared_with_is_no_fault():
    @baton.operator(reference=lambda x: np.nextafter(x, np.float32(9)))
    def nudged(x):
        return tensor.compute(x.shape, lambda i: x[i])

    x = graph.Var("x", type=f32[4096])
    module = graph.Module.of([x], ops.equal(nudged(x), x))
    report = baton.check(module, np.linspace(1, 2, 4096, dtype="float32"), script=False)
    del graph.OPERATORS["user.nudged"]
    assert report.ok and report.has_grown


def test_following_compiled_code_excuses_only_rounding():
    x = graph.Var("x", type=f32[4])
    product = ops.multiply(x, 0.3)
    case = Case(graph.Module.of([x], [product, ops.negative(product)]), {"x": np.float32([1, 1, -0.0, 1])})
    seen = np.float32([0.3000001, 0.301, 0.0, np.nan])
    followed, negated = retraced(case, lambda _: [seen, np.float32([-0.3000002, -0.3, 0.0, -0.3])])
    assert followed.tobytes() == (-negated).tobytes() == np.float32([0.3000001, 0.3, -0.0, 0.3]).tobytes()


def test_a_real_part_is_no_more_exact_than_its_imaginary_part():
    real, imaginary = graph.Var("real", type=f32[2]), graph.Var("imaginary", type=f32[2])
    oracle = oracle_of(ops.dft(real, imaginary), {real: [0, 0], imaginary: [1e4, 0]})
    assert not oracle.difference([np.float32([0, 1e-3]), oracle.expected[1]])


def test_a_sample_on_the_very_edge_of_an_image_may_count_or_not():
    x, boxes = graph.Var("x", type=f32[1, 1, 2, 2]), graph.Var("boxes", type=f32[1, 4])
    y = ops.roi_align(x, boxes, graph.constant([0]), size=(1, 1), samples=1)
    oracle = oracle_of(y, {x: np.ones((1, 1, 2, 2)), boxes: [[1, 0, 3, 1]]})
    assert oracle.expected[0] == 1 and not oracle.difference([0 * oracle.expected[0]])


def test_a_small_weight_on_a_large_pixel_is_no_fault():
    x, grid = graph.Var("x", type=f32[1, 1, 4]), graph.Var("grid", type=f32[1, 1, 1])
    sampled = ops.grid_sample(x, grid, mode="cubic", align_corners=True)
    report = baton.check(graph.Module.of([x, grid], sampled), [[[[0, 1, 0, 6e4]]], [[[-0.33]]]])
    assert report.ok and report.has_grown


def test_a_fault_is_named_after_several_extents_that_depend_on_data():
    x, shape = graph.Var("x", type=f32[4, 6]), graph.Var("shape", type=graph.i64[2])
    y = ops.slice_(ops.exp(x), starts=[3, 0], sizes=[4, 6], steps=[-1, 1])
    module = graph.Module.of([x, shape], ops.tanh(graph.OPERATORS["dyn.reshape"](y, shape)))
    with Plant("", "passes.simplify:drop_whole_slice", "<= {1}", "<= {1, -1}").planted():
        assert baton.check(module, [X, [3, 8]], script=False).culprit == "drop_whole_slice"


def test_a_fault_is_found_under_rounding_that_would_hide_it():
    def widen(module):
        def change(n):
            return ops.multiply(n, 1.01) if n.head is ops.tanh else n

        return module.with_each(lambda function: graph.transform(function, change))

    x = graph.Var("x", type=f32[4, 6])
    report = baton.check(graph.Module.of([x], chaotic(chaotic(ops.negative(ops.tanh(x))))), X, passes=[widen])
    assert (report.culprit, operators_of(report.reduced)) == ("widen", ["tanh"])


def test_the_first_operator_to_make_a_nan_is_named_with_its_line():
    x = graph.Var("x", type=f32[4, 6])
    masked = ops.exp(ops.add(x, -np.inf))
    report = baton.check(graph.Module.of([x], ops.log(ops.sqrt(ops.add(masked, x)))), X)
    assert report.ok
    assert report.first_non_finite.startswith(f"sqrt is the first operator to make a NaN, at {__file__}:")


def test_a_fault_under_control_flow_is_cut_out_of_its_branch():
    x, flag = graph.Var("x", type=f32[4, 6]), graph.Var("flag", type=graph.boolean[()])
    flipped = ops.slice_(ops.exp(x), starts=[3, 0], sizes=[4, 6], steps=[-1, 1])
    with Plant("", "passes.simplify:drop_whole_slice", "<= {1}", "<= {1, -1}").planted():
        report = baton.check(graph.Module.of([x, flag], graph.If(flag, flipped, x)), [X, True], script=False)
    assert report.blame == "the rule drop_whole_slice, in the pass simplify"
    assert operators_of(report.reduced) == ["slice"]


def test_an_internal_error_keeps_its_ir_and_is_reduced(monkeypatch):
    monkeypatch.setattr(simplify, "NEUTRAL", {})
    with pytest.raises(baton.InternalError, match="drop_neutral_operand failed") as raised:
        baton.compile(chain(3))
    assert "in the pass simplify" in raised.value.notes and "baton check" in raised.value.hint
    assert operators_of(graph.Module({"main": raised.value.ir})) == operators_of(chain(3))
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)
    report = baton.check(chain(3), script=False)
    assert (report.culprit, len(operators_of(report.reduced))) == ("drop_neutral_operand", 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"opt_levle": 1}, "did you mean 'opt_level'"),
        ({"opt_level": 7}, "must be 0, 1, 2 or 3"),
        ({"target": "gpu"}, "there is no target"),
        ({"tuning": "absent.jsonl"}, "cannot read"),
        ({"inputs": {"y": X}}, "there is no input"),
        ({"passes": 3}, "must be a list"),
    ],
)
def test_a_wrong_argument_is_an_error_and_not_a_fault(arguments, message):
    with pytest.raises(baton.BatonError, match=message):
        baton.check(chain(1), **arguments)
