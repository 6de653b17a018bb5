"""The comparison that the generated tests make is strict enough to fail, in every float dtype."""

import itertools

import numpy as np
import pytest

import baton
from baton import graph, ops
from baton.base.accuracy import Accuracy, allowed_error
from baton.base.dtype import FLOATS, bfloat16, float16, float32
from baton.graph import f16, f32, i32
from baton.graph.accuracy import accuracy_of
from baton.graph.operator import forget_typings
from baton.ops.edge_values import edges
from fuzz.definitions import DEFINED
from tests.support import Case, assert_compiled_alike, assert_same, cases_of, samples_of

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

X, ROWS = graph.Var("x", type=f32[1, 2, 4, 4]), graph.Var("rows", type=i32[1, 2, 4, 4])
RELAY = graph.OPERATORS


@pytest.mark.parametrize(
    ("value", "accuracy"),
    [
        (ops.floor(X), Accuracy.EXACT),
        (ops.sort(ops.relu(X), axis=1), Accuracy.EXACT),
        (RELAY["nn.max_pool2d"](X, pool_size=2), Accuracy.EXACT),
        (RELAY["nn.upsampling"](X, scale_h=1.5, scale_w=2.0), Accuracy.EXACT),
        (ops.where(ops.less(ops.softmax(X, axis=1), 0.5), X, 0), Accuracy.EXACT),
        (ops.scatter_elements(X, ROWS, X, axis=2, reduction="max"), Accuracy.EXACT),
        (ops.scatter_elements(X, ROWS, X, axis=2, reduction="add"), Accuracy.NORMWISE),
        (RELAY["sigmoid"](X), Accuracy.RELATIVE),
        (ops.hard_swish(X), Accuracy.MIXED),
        (ops.floor(ops.matmul(X, X)), Accuracy.NORMWISE),
    ],
    ids=lambda x: x.name if isinstance(x, Accuracy) else x.op.name,
)
def test_a_value_is_as_accurate_as_the_weakest_call_that_makes_its_floats(value, accuracy):
    assert accuracy_of(value) is accuracy


@pytest.mark.parametrize("accuracy", Accuracy, ids=lambda accuracy: accuracy.name)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_one_huge_element_excuses_no_error_in_the_others(dtype, accuracy):
    expected = np.array([6e4, 0, 1, -1, 0.5], dtype.numpy)
    assert allowed_error(expected, accuracy)[1:].max() < 0.5
    with pytest.raises(AssertionError, match=r"1 of 5 .* \[4\] is 1"):
        assert_same(np.array([6e4, 0, 1, -1, 1], dtype.numpy), expected, accuracy=accuracy)


@pytest.fixture
def swap(monkeypatch):
    """Return a function that gives one operator the definition of another, in one dtype only."""

    def plant(op, impostor, dtype):
        right = op.definition
        monkeypatch.setattr(
            op, "definition", lambda x: (impostor.definition if x.dtype is dtype else right)(x)
        )
        forget_typings()

    yield plant
    forget_typings()


SWAPS = [(ops.floor, ops.ceil), (ops.rint, ops.round_away), (ops.sin, ops.tanh)]


@pytest.mark.parametrize("dtype", [float16, bfloat16], ids=str)
@pytest.mark.parametrize(("op", "impostor"), SWAPS, ids=str)
def test_compiled_samples_fail_on_a_swap_in_one_dtype(op, impostor, dtype, swap):
    swap(op, impostor, dtype)
    with pytest.raises(AssertionError, match=f" {dtype} elements are beyond"):
        assert_compiled_alike(cases_of(op))


@pytest.mark.parametrize(("op", "impostor"), [*SWAPS[:2], (ops.sinh, ops.expm1)], ids=str)
def test_check_names_a_swap_beside_a_huge_element(op, impostor, swap):
    swap(op, impostor, float16)
    x, values = graph.Var("x", type=f16[4]), np.float16([0.5, -0.3, 2.5e-2, 11])
    huge = ops.concatenate(op(x), graph.constant([6e4] * 9, float16), axis=0)
    assert baton.check(graph.Module.of([x], huge), values, script=False).culprit == op.name


def core_functions_of(count):
    """Return the elementwise operators that map `count` floats to a float, with their samples."""
    found = {}
    for op in DEFINED:
        if op.name.startswith("core.") and op.fusion is graph.Fusion.ELEMENTWISE and not op.defaults:
            cases = [c for c in cases_of(op) if [x.dtype.is_float for x in c.inputs] == [True] * count]
            found |= {op: cases} if cases and cases[0].call.dtype.is_float else {}
    return found


def is_mistaken_for(case, impostor):
    try:
        case.assert_gives(graph.evaluate(impostor(*case.call.args), case.inputs | case.extents))
    except AssertionError:
        return False
    return True


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("count", [1, 2])
def test_no_elementwise_operator_passes_the_samples_of_another(count, dtype):
    functions = core_functions_of(count)
    assert len(functions) >= 10
    mistaken = [
        (op, impostor)
        for op, impostor in itertools.permutations(functions, 2)
        if all(is_mistaken_for(case, impostor) for case in functions[op] if case.call.dtype is dtype)
    ]
    assert mistaken == []


def test_the_sign_of_a_zero_counts_in_an_exact_result():
    x = graph.Var("x", type=f32[21])
    case = Case(ops.ceil(x), {x: edges(float32)}, {})
    with pytest.raises(AssertionError, match="are the other zero"):
        case.assert_gives(case.expected + 0)


@pytest.mark.sampled(every=6, per="op")
@pytest.mark.parametrize(
    ("op", "sample"), samples_of({op.name for op in DEFINED if op.is_composite}.__contains__)
)
def test_a_composite_on_16_bit_floats_rounds_only_at_its_end(op, sample):
    for dtype in (float16, bfloat16):
        if case := Case.of(op, sample).in_dtype(dtype):
            case.assert_gives(case.by_definition)
