"""The operations and bytes that a profile gives for each step, against counts made by hand."""

import itertools

import numpy as np
import pytest

import baton
from baton import graph, ops, scalar
from baton.backends.artifacts import Artifact
from baton.backends.groups import Group
from baton.compiler.work import _formula, with_work
from baton.runtime import formulas
from baton.runtime.profile import profile
from baton.runtime.program import Step
from tests.frontends.onnx.models import model_of, random_inputs
from tests.support import Case, samples_of


def work_of(model, inputs):
    """The operations and bytes of one run, by the kernel's name."""
    return {x.step.kernel: (x.operations, x.bytes) for x in profile(model, inputs, seconds=0)}


def test_a_saved_model_counts_extents_that_depend_on_data(tmp_path):
    body, w = "rows = Compress<axis=0>(x, keep); y = MatMul(rows, w)", np.ones((8, 32), "float32")
    baton.compile(model_of("float[n, 8] x, bool[n] keep", body, w=w)).save(tmp_path / "m.baton")
    model = baton.load(tmp_path / "m.baton")
    for kept in (3, 11):
        work = work_of(model, {"x": np.ones((20, 8), "float32"), "keep": np.arange(20) < kept})
        assert work["packed_matmul"] == (2 * kept * 8 * 32, 4 * (kept * 8 + 8 * 32 + kept * 32))


def test_each_turn_of_a_loop_counts_at_its_own_size():
    body = "b (int64 i, bool c, v) => (bool d, w) { d = Identity(c) u = Concat<axis=0>(v, v) w = Exp(u) }"
    model = baton.compile(model_of("float[n] x, int64 turns", f'y = Loop<body = {body}>(turns, "", x)'))
    work = work_of(model, {"x": np.zeros(5, "float32"), "turns": np.array(3)})
    assert work["concatenate_exp"] == (10 + 20 + 40, 4 * (15 + 30 + 60))


@pytest.mark.parametrize(
    ("lookup", "rows"),
    [
        (lambda table, at: ops.take(table, at, axis=0), 5),
        (lambda table, at: ops.take(table, at, axis=0), "n"),
        (lambda table, at: ops.take(ops.exp(table), at, axis=0), 5),
        (lambda table, at: ops.take(ops.transpose(table, axes=(1, 0)), at, axis=1), 5),
        (lambda table, at: ops.gather_nd(table, ops.unsqueeze(at, axes=(1,))), "n"),
    ],
    ids=["take", "symbolic", "after_elementwise", "after_transpose", "gather_nd"],
)
def test_only_the_rows_taken_from_a_table_count_as_moved(lookup, rows):
    table, at = graph.Var("table", type=graph.f32[999, 4]), graph.Var("at", type=graph.i64[rows])
    model = baton.compile(graph.Module.of([table, at], lookup(table, at)))
    ((_, moved),) = work_of(model, {"table": np.ones((999, 4), "float32"), "at": np.arange(5)}).values()
    assert moved == 5 * 8 + 2 * 5 * 4 * 4


def test_symbolic_extents_give_the_counts_of_the_same_extents_fixed():
    body = """
        c = Conv<strides=[2], pads=[1, 1]>(x, w); s = Slice(c, start, end, axis); e = Erf(s)
        t = Transpose<perm=[0, 2, 1]>(e); p = MatMul(t, e); y = Softmax(p)
    """
    constants = {"w": np.ones((4, 3, 3), "float32"), "start": [1], "end": [-1], "axis": [2]}
    model = model_of("float[b, 3, n] x", body, **constants)
    inputs = random_inputs(model, b=2, n=21)
    symbolic, fixed = (
        work_of(baton.compile(model, opt_level=0, shapes=shapes), inputs)
        for shapes in ({}, {"x": (2, 3, 21)})
    )
    assert symbolic == fixed and symbolic["matmul"][0] == 2 * 2 * 9 * 9 * 4


def is_compiled(name):
    op = graph.OPERATORS[name]
    return name.startswith("core.") and not (op.is_composite or op.on_containers or op is ops.read_extents)


@pytest.mark.parametrize(
    ("op", "sample"), samples_of(is_compiled, marks=pytest.mark.sampled(every=4, per="op"))
)
def test_the_formula_of_each_operator_gives_its_count(op, sample):
    case = Case.of(op, sample)
    group = graph.Function(case.call.args, case.call)
    kernel = Artifact("", "", operations=Group(group).arithmetic)
    (step,) = with_work([Step("", ())], [kernel], group.params)
    extents = [scalar.evaluate(n, case.extents) for x in group.params for n in x.shape]
    if step.operations_formula:
        expected = scalar.evaluate(Group(group).arithmetic, case.extents)
        assert formulas.evaluate(step.operations_formula, extents) == expected
    else:
        assert step.operations == Group(group).operations


def test_a_formula_has_the_value_that_python_gives():
    def count(a, b, low, high, choose):
        shared = high(a - 4, 0) * b
        return choose((a < b) & (b <= 7) | (a > 8), shared // 3 + a % (b + 1), low(shared, 9) - 2 * a * a)

    a, b = scalar.Var("a"), scalar.Var("b")
    formula = _formula(count(a, b, scalar.minimum, scalar.maximum, scalar.select), {a: "$0", b: "$1"})
    for values in itertools.product(range(11), repeat=2):
        assert formulas.evaluate(formula, values) == count(*values, min, max, np.where)
    assert formulas.evaluate(_formula(b, {a: "$0", b: "$1"}), (2, 3)) == 3
    assert _formula(a + b, {a: "$0"}) == ""


@pytest.mark.parametrize("formula", ["frob 1", "add $2", "add %0", "floordiv 1", "add x", ";"])
def test_a_formula_that_cannot_be_read_is_a_format_error(formula):
    with pytest.raises(baton.FormatError, match="cannot read"):
        formulas.evaluate(formula, (1, 2))
