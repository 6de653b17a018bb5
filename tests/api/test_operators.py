import numpy as np
import pytest

import baton
from baton import graph, ops, tensor
from baton.frontends.relay.language.gradient import differentiate
from baton.tvm import IRModule, relay, te
from benchmarks.pages import DOCS, blocks_of
from tests.support import assert_same


def test_the_gradient_in_the_manual_is_right():
    blocks_of(DOCS / "custom-operators.md")[0].execute(names := {})
    scaled_sum = names["scaled_sum"]
    x = graph.Var("x", type=graph.f32[2])
    _, gradient = baton.compile(differentiate(graph.Module.of([x], scaled_sum(x, x))))(np.ones(2, "float32"))
    assert gradient.tolist() == [3, 3]


DEFINITIONS = {
    "in place": (lambda x: tensor.compute(x.shape, lambda i, j: x[i, j] * 2), lambda x: x * 2, 1),
    "elsewhere": (lambda x: tensor.compute(x.shape, lambda i, j: x[i, 19 - j]), lambda x: x[:, ::-1], 2),
    "reduced": (
        lambda x: tensor.compute(x.shape[:1], lambda i: tensor.sum_over(20, lambda j: x[i, j])),
        lambda x: x.sum(1),
        2,
    ),
}


@pytest.mark.parametrize("kind", DEFINITIONS)
def test_an_operator_fuses_as_its_definition_allows(kind):
    definition, in_numpy, kernels = DEFINITIONS[kind]
    own = baton.operator(definition, name="user.own")
    x, w = (np.random.default_rng(0).normal(size=shape).astype("float32") for shape in [(5, 7), (7, 20)])
    var = graph.Var("x", type=graph.f32[5, 7])
    model = baton.compile(graph.Module.of([var], ops.relu(own(ops.matmul(var, graph.constant(w))))))
    assert_same(model(x), np.maximum(in_numpy(x @ w), 0))
    assert len(model.program.segments[0].steps) == kernels


def test_a_read_out_of_bounds_is_an_error():
    shifted = baton.operator(lambda x: tensor.compute(x.shape, lambda i: x[i + 1]), name="user.shifted")
    var = graph.Var("x", type=graph.f32["n"])
    with pytest.raises(baton.BatonError, match=r"outside \[0, 4\)"):
        baton.compile(graph.Module.of([var], shifted(var)))(np.ones(4, "float32"))


def test_a_built_in_name_is_not_replaced():
    with pytest.raises(baton.BatonError, match="already"):
        baton.operator(lambda x: x, name="core.add")


@pytest.mark.parametrize("kind", ["debug", "vm"])
def test_a_shape_function_gives_extents_that_depend_on_data(kind):
    name = f"count_up_{kind}"
    relay.op.register(name)
    relay.op.get(name).add_type_rel("CountUp", lambda types, attrs: relay.TensorType([relay.Any()], "int32"))
    relay.op.register_compute(
        name, lambda attrs, inputs, out: [te.compute([te.var("n")], lambda i: i + inputs[0][1])]
    )
    relay.op.register_shape_func(
        name, True, lambda attrs, inputs, ranks: [te.compute([1], lambda _: inputs[0][0])]
    )
    x = relay.var("x", shape=[2], dtype="int32")
    mod = IRModule.from_expr(relay.negative(relay.Call(relay.op.get(name), [x])))
    assert relay.create_executor(kind, mod).evaluate()(np.array([3, 10], "int32")).numpy().tolist() == [
        -10,
        -11,
        -12,
    ]


def test_an_operator_without_a_compute_function_is_typed_but_not_run():
    relay.op.register("only_typed")
    relay.op.get("only_typed").add_type_rel("Identity")
    mod = relay.transform.InferType()(
        IRModule.from_expr(relay.op.get("only_typed")(relay.var("x", shape=[2])))
    )
    assert mod["main"].ret_type == relay.TensorType([2])
    with pytest.raises(baton.BatonError, match=r"(?s)lacks a compute function.*test_operators\.py"):
        relay.build(mod, "llvm")


@pytest.mark.parametrize("number", [-1, 256, float("nan"), float("inf")])
def test_a_number_that_does_not_fit_the_other_operand_is_refused(number):
    with pytest.raises(baton.ShapeError, match="cannot be a constant of uint8"):
        ops.add(graph.Var("x", type=graph.u8[2]), number)
