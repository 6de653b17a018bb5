import pytest

from baton import tvm
from baton.tvm import relay
from baton.tvm.relay import transform
from baton.tvm.relay.dataflow_pattern import (
    DFPatternCallback,
    FunctionPattern,
    dominates,
    has_dtype,
    is_constant,
    is_expr,
    is_if,
    is_let,
    is_op,
    is_tuple,
    is_tuple_get_item,
    is_var,
    rewrite,
    wildcard,
)
from tests.tvm.passes.support import assert_same_results, check, operators_in, program, run

PARAMS = "%x: f32[2, 2], %y: f32[2, 2]"
_ = wildcard
A, B = _(), _()
DENSE = is_op("nn.dense")(_(), _())
ELEMENTWISE = _().has_attr({"TOpPattern": 0})(_())
DIAMOND = dominates(DENSE, ELEMENTWISE, _() + _())


def body_of(text):
    return program(f"({PARAMS}) {{ {text} }}")["main"].body


@pytest.mark.parametrize(
    ("pattern", "fits", "does_not"),
    [
        (is_var("x") + is_constant(), "add(1f, %x)", "add(%y, 1f)"),
        (is_var("x") - is_constant(), "subtract(%x, 1f)", "subtract(1f, %x)"),
        (A * A, "multiply(%x, %x)", "multiply(%x, %y)"),
        ((A + B) - A, "subtract(add(%x, %y), %y)", "subtract(add(%x, %x), %y)"),
        ((is_op("exp") | is_op("abs"))(_()), "abs(%x)", "tanh(%x)"),
        (is_op("nn.dense")(None), "nn.dense(%x, %y)", "exp(%x)"),
        (_() / is_expr(relay.const(2.0)), "divide(%x, 2f)", "divide(%x, 3f)"),
        (DENSE.optional(is_op("nn.relu")), "nn.relu(nn.dense(%x, %y))", "exp(nn.dense(%x, %y))"),
        (is_op("sum")(_()).has_attr({"axis": [1]}), "sum(%x, axis=[1])", "sum(%x, axis=[0])"),
        (_().has_attr({"TOpPattern": 4})(None), "nn.dense(%x, %y)", "add(%x, %y)"),
        (_().has_shape((2,)), "sum(%x, axis=[1])", "%x"),
        (has_dtype("bool"), "less(%x, %y)", "%x"),
        (_().has_type(relay.TensorType(())), "sum(%x)", "%x"),
        (is_tuple_get_item(is_tuple([_(), _()]), 1), "(%x, %y).1", "(%x, %y).0"),
        (is_if(_(), is_var("x"), _()), "if (True) { %x } else { %y }", "if (True) { %y } else { %x }"),
        (is_let(A, _(), A), "let %z = %x; %z", "let %z = %x; %y"),
        (FunctionPattern([A], A + A)(_()), "fn (%z) { add(%z, %z) }(%x)", "fn (%z) { add(%z, %y) }(%x)"),
        (DIAMOND, "%0 = nn.dense(%x, %y); add(exp(abs(%0)), %0)", "%0 = nn.dense(%x, %y); add(sort(%0), %0)"),
    ],
)
def test_a_pattern_matches_only_what_fits_it(pattern, fits, does_not):
    assert pattern.match(body_of(fits))
    assert not pattern.match(body_of(does_not))


def test_types_are_inferred_when_a_pattern_asks():
    total = relay.sum(relay.var("x", shape=(2, 3)), axis=0)
    assert (_().has_shape((3,)) + _()).match(total + relay.var("untyped"))
    assert not _().has_shape((3,)).match(relay.var("untyped"))


def test_partition_embeds_only_the_constants_that_the_pattern_names():
    x, a, b = relay.var("x"), relay.var("a"), relay.var("b")
    two, three = relay.const(2.0), relay.const(3.0)
    found = (_() * _() + is_constant()).partition(three + x * two, {"Composite": "affine"})
    function = relay.Function([a, b], three + a * b).with_attr("PartitionedFromPattern", "multiply_add_")
    tvm.ir.assert_structural_equal(found, function.with_attr("Composite", "affine")(x, two))
    assert [param.name_hint for param in found.op.params] == ["FunctionVar_0_0", "FunctionVar_0_1"]


@pytest.mark.parametrize(
    ("pattern", "body", "labels"),
    [
        (is_op("exp")(is_op("exp")(_())), "exp(exp(exp(exp(exp(%x)))))", ["exp_exp_"] * 2),
        (DENSE + _(), "%0 = nn.dense(%x, %y); (%0, add(%0, %x))", []),
        (DENSE.optional(is_op("abs")), "abs(nn.dense(nn.dense(%x, %y), %y))", ["nn.dense_", "nn.dense_abs_"]),
        (DIAMOND, "%0 = nn.dense(%x, %y); abs(add(exp(%0), tanh(%0)))", ["nn.dense_exp_tanh_add_"]),
        (is_tuple_get_item(is_op("nn.dropout")(_())), "nn.dropout(%x).0", ["nn.dropout_TupleGetItem0_"]),
        (is_let(_(), _(), _()), "abs((let %z = exp(%x); add(%z, %y)))", ["add_"]),
        (is_if(_(), _(), _()), "if (less(sum(%x), 0f)) { exp(%x) } else { %y }", ["exp_"]),
    ],
)
def test_partition(pattern, body, labels):
    before = program(f"({PARAMS}) {{ {body} }}")
    after = tvm.IRModule.from_expr(pattern.partition(before["main"]))
    lines = [line for line in str(after).splitlines() if "PartitionedFromPattern" in line]
    assert sorted(line.split('"')[1] for line in lines) == labels
    assert_same_results(before, after)


def test_merge_composite_takes_earlier_rows_first_and_asks_their_checks():
    table = [
        ("never", is_op("exp")(_()), lambda call: call.checked_type.dtype == "int8"),
        ("layer", is_op("nn.relu")(DENSE)),
        ("dense", DENSE),
    ]
    check(
        transform.MergeComposite(table),
        PARAMS,
        "exp(nn.relu(nn.dense(%x, %y)))",
        'exp(fn (%a, %b, PartitionedFromPattern="nn.dense_nn.relu_", Composite="layer") '
        "{ nn.relu(nn.dense(%a, %b)) }(%x, %y))",
    )
    run(
        transform.MergeComposite(table),
        f"({PARAMS}) {{ nn.dense(nn.relu(nn.dense(%x, %y)), %y) }}",
        kind="graph",
    )


class Replace(DFPatternCallback):
    def __init__(self, pattern, make, **options):
        super().__init__(**options)
        self.pattern, self.make = pattern, make

    def callback(self, pre, post, node_map):
        return self.make(pre, node_map[A][0])


def test_rewrite_reaches_a_fixed_point_on_a_deep_graph():
    x = y = relay.var("x")
    for _ in range(3000):
        y = relay.abs(y)
    result = rewrite(Replace(is_op("abs")(is_op("abs")(A)), lambda pre, a: relay.abs(a)), y)
    tvm.ir.assert_structural_equal(result, relay.abs(x))


def test_a_callback_that_never_settles_is_refused_unless_it_runs_once():
    x, grow = relay.var("x"), lambda pre, a: relay.exp(relay.abs(a))
    with pytest.raises(tvm.TVMError, match="rewrite_once"):
        rewrite(Replace(is_op("exp")(A), grow), relay.exp(x))
    once = Replace(is_op("exp")(A), grow, rewrite_once=True).rewrite(relay.exp(x))
    tvm.ir.assert_structural_equal(once, relay.exp(relay.abs(x)))


def test_require_type_types_what_earlier_rounds_built():
    callbacks = [
        Replace(is_op("exp")(A), lambda pre, a: relay.nn.batch_flatten(a)),
        Replace(
            is_op("nn.batch_flatten")(A),
            lambda pre, a: relay.reshape(a, pre.checked_type.shape),
            require_type=True,
        ),
    ]
    x = relay.var("x", shape=(2, 3, 4))
    mod = tvm.IRModule.from_expr(rewrite(callbacks, relay.exp(x)))
    assert operators_in(mod) == {"reshape": 1}
    assert list(mod["main"].body.attrs.newshape) == [2, 12]
