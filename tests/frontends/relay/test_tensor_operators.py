"""Relay's tensor operators against values worked from their specification, and their dynamic forms."""

import itertools

import numpy as np
import pytest

import baton
import baton.frontends.relay.ops
from baton import graph, ops
from baton.frontends.relay.ops.reshaping import decode_shape
from baton.frontends.relay.ops.static_forms import STATIC_FORMS
from baton.graph import ANY, OPERATORS, f32
from tests.support import Case, assert_same, samples_of


def call(name, *operands, **attrs):
    return OPERATORS[name](*map(graph.constant, operands), **attrs)


def expanded(root):
    """The value of a call by its definition, which is what gets compiled."""
    return graph.evaluate(root.op.expand(root.args, root.attrs, None))


def compiled(root):
    """The value of a call as native code that is given its operands when it runs."""
    params = [graph.Var(f"x{i}", type=x.type) for i, x in enumerate(root.args)]
    model = baton.compile(graph.Module.of(params, root.op(*params, **root.attrs)))
    return model(*(x.value for x in root.args))


BOTH_WAYS = pytest.mark.parametrize("run", [graph.evaluate, expanded])
GRID = np.arange(6).reshape(2, 3)


@BOTH_WAYS
@pytest.mark.parametrize(
    ("name", "operands", "attrs", "expected"),
    [
        ("round", [[-2.5, -0.5, 0.4, 1.5, 2.5]], {}, [-3, -1, 0, 2, 3]),
        ("divide", [-7, 2], {}, -3),
        ("trunc_divide", [-7.0, 2.0], {}, -3),
        ("mod", [-7, 2], {}, -1),
        ("floor_divide", [-7, 2], {}, -4),
        ("floor_mod", [-7, 2], {}, 1),
        ("logical_and", [[True, True, False], [True, False, False]], {}, [True, False, False]),
        ("logical_or", [[True, True, False], [True, False, False]], {}, [True, True, False]),
        ("logical_xor", [[True, True, False], [True, False, False]], {}, [False, True, False]),
        ("sum", [GRID], {"axis": 0, "exclude": True}, [3, 12]),
        ("prod", [GRID], {"axis": 1}, [0, 60]),
        ("max", [GRID], {}, 5),
        ("min", [GRID], {"axis": 0, "keepdims": True}, [[0, 1, 2]]),
        ("mean", [GRID], {"axis": 0}, [1, 2, 3]),
        ("argmax", [[[1, 7], [7, 0]]], {"select_last_index": True}, 2),
        ("take", [[10, 20, 30], [-1, 5]], {}, [10, 30]),
        ("take", [[10, 20, 30], [-1, 4]], {"mode": "wrap"}, [30, 20]),
        ("gather_nd", [GRID, [[1, 1, 0], [0, 2, 1]]], {}, [3, 5, 1]),
        ("unravel_index", [[22, 41, 37], [7, 6]], {}, [[3, 6, 6], [4, 5, 1]]),
        ("one_hot", [[-1, 1, 2], 5, 0], {"depth": 2, "dtype": "int8"}, [[0, 0], [0, 5], [0, 0]]),
        ("fixed_point_multiply", [[-3, -1, 1, 3]], {"multiplier": 1 << 30, "shift": 0}, [-1, 0, 1, 2]),
        ("clip", [np.int8([-128, 5])], {"a_min": -1e9, "a_max": 3.0}, [-128, 3]),
        ("arange", [1.0, 2.0, 0.25], {"dtype": "float64"}, [1, 1.25, 1.5, 1.75]),
        ("arange", [5, 0, -2], {"dtype": "int64"}, [5, 3, 1]),
        ("strided_slice", [GRID], {"begin": (1, 1), "end": (-1, 1), "slice_mode": "size"}, [[4]]),
        ("slice_like", [GRID, np.zeros((9, 2))], {"axes": (-1,)}, [[0, 1], [3, 4]]),
        ("layout_transform", [[1, 2, 3]], {"src_layout": "C", "dst_layout": "C2c"}, [[1, 2], [3, 0]]),
        ("matrix_set_diag", [0 * GRID, [[9, 1], [2, 3], [4, 5]]], {"k2": 2}, [[4, 2, 1], [0, 5, 3]]),
    ],
)
def test_a_worked_value(run, name, operands, attrs, expected):
    assert run(call(name, *operands, **attrs)).tolist() == expected


@pytest.mark.parametrize(
    ("name", "old", "codes", "new"),
    [
        ("reshape", f32[2, 3, 4], (4, 0, 2), f32[4, 3, 2]),
        ("reshape", f32[2, 3, 4], (6, 1, -1), f32[6, 1, 4]),
        ("reshape", f32[2, 3, 4], (-2, 1, 1), f32[2, 3, 4, 1, 1]),
        ("reshape", f32[2, 3, 4, 5], (-3, -3), f32[6, 20]),
        ("reshape", f32[2, 3, 4], (2, -4, -1, 3, -2), f32[2, 1, 3, 4]),
        ("reshape", f32["n", 3, 4], (0, -1), f32["n", 12]),
        ("reshape", f32["n", 3, 4], (-1, 6, 2), f32["n", 6, 2]),
        ("reshape", f32[ANY, 3, 4], (0, -1), f32[ANY, 12]),
        ("reshape", f32[10, 5, 4], (-1, 0), f32[40, 5]),
        ("contrib_reverse_reshape", f32[10, 5, 4], (-1, 0), f32[50, 4]),
    ],
)
def test_reshape_reads_its_codes(name, old, codes, new):
    assert OPERATORS[name](graph.Var("x", type=old), newshape=codes).type is new


def test_slices_with_bounds_from_data_are_pythons():
    x = np.arange(4)
    for start, stop, step in itertools.product(
        [-9, -2, 0, 4], [-5, -1, 2, 2**63 - 1], [-(2**63), -2, -1, 1, 3]
    ):
        bounds, chosen = ([start], [stop], [step]), x[start:stop:step]
        assert_same(expanded(call("dyn.strided_slice", x, *bounds)), chosen)
        assert_same(expanded(call("strided_set", x, -chosen, *bounds)), np.where(np.isin(x, chosen), -x, x))


@pytest.mark.parametrize("shape", [(2, 3, 4), (6, 1), (4, 1, 1, 2)])
def test_a_shape_from_data_has_the_same_codes(shape):
    x = np.arange(np.prod(shape)).reshape(shape)
    params = [graph.Var("x", type=graph.i64[shape]), graph.Var("codes", type=graph.i64[4])]
    model = baton.compile(graph.Module.of(params, OPERATORS["dyn.reshape"](*params)))
    agreed = 0
    for codes in itertools.product([-4, -3, -2, -1, 0, 1, 2], repeat=4):
        try:
            expected = tuple(decode_shape(shape, codes))
        except baton.ShapeError:
            continue
        if len(expected) == 4 and np.prod(expected) == x.size:
            assert model(x, codes).shape == expected, codes
            agreed += 1
        else:
            with pytest.raises(baton.InputError):
                model(x, codes)
    assert agreed > 20


@pytest.mark.parametrize("run", [graph.evaluate, expanded, compiled])
@pytest.mark.parametrize(
    ("name", "operands", "attrs"),
    [
        ("dyn.reshape", [GRID, [-2]], {}),
        ("dyn.reshape", [GRID, [-4, 1, 2, 3]], {}),
        ("dyn.reshape", [GRID, [4, -1]], {}),
        ("dyn.zeros", [[2, -1]], {"dtype": "int8"}),
        ("dyn.broadcast_to", [GRID, [3, 3]], {}),
        ("dyn.expand_dims", [GRID, 3], {}),
        ("dyn.squeeze", [GRID, [0]], {}),
        ("dyn.strided_slice", [GRID, [0], [1], [0]], {}),
        ("strided_set", [GRID, GRID, [0], [1]], {}),
        ("arange", [0, 5, 0], {"dtype": "int64"}),
        ("take", [GRID, [6]], {"mode": "fast"}),
        ("gather_nd", [GRID, [[2], [0]]], {}),
    ],
)
def test_wrong_data_stops_the_program(run, name, operands, attrs):
    root = call(name, *operands, **attrs)
    with pytest.raises(baton.InputError):
        run(root)


@pytest.mark.parametrize(("op", "sample"), samples_of(lambda name: OPERATORS[name] in STATIC_FORMS))
def test_constant_operands_give_a_static_form(op, sample):
    case = Case.of(op, sample)
    assert STATIC_FORMS[op](case.call) is None
    known = graph.substitute(case.call, {var: graph.constant(x) for var, x in case.inputs.items()})
    static = STATIC_FORMS[op](known) or known
    assert all(item.type.is_static for item in graph.items(static))
    case.assert_gives(expanded(static))


def test_stop_fusion_is_a_barrier():
    root = call("annotation.stop_fusion", GRID)
    assert root.op.expand(root.args, root.attrs, None).op is ops.fusion_barrier


def test_no_two_keys_or_values_repeat():
    key = graph.evaluate(call("random.threefry_key", seed=0))
    left, right = expanded(call("random.threefry_split", key))
    drawn = [x for k in (key, left, right) for x in expanded(call("random.threefry_generate", k, shape=10))]
    assert len(np.unique([left, right, *drawn])) == 80


def test_an_inverse_permutation_wraps_positions_that_its_dtype_cannot_hold():
    x = graph.Var("x", type=graph.i8[130])
    module = graph.Module.of([x], OPERATORS["invert_permutation"](x))
    for target in ("reference", "cpu"):
        assert baton.compile(module, target)(np.zeros(130, np.int8))[:2].tolist() == [129 - 256, 0]
