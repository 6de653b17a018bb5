"""Every pass on programs that were not written for it."""

import pytest

from baton import graph, tvm
from baton.tvm import relay
from baton.tvm.relay import transform
from baton.tvm.relay.dataflow_pattern import wildcard
from fuzz.programs import random_program
from tests.tvm.passes.support import assert_same_results, operators_in

NAMES = """SimplifyInference DynamicToStatic FoldConstant FoldScaleAxis FoldExplicitPadding CanonicalizeOps
CanonicalizeCast CombineParallelConv2D CombineParallelDense SimplifyExpr FastMath Legalize AlterOpLayout
AnnotateSpans LambdaLift Inline FuseOps DefuseOps"""
PASSES = [
    transform.ConvertLayout({"nn.conv2d": ["NHWC", "default"]}),
    transform.EtaExpand(True, True),
    *(getattr(transform, name)() for name in NAMES.split()),
    transform.MergeComposite([("sum", wildcard() + wildcard()), ("call", wildcard()(None))]),
]


@pytest.mark.sampled(every=4)
@pytest.mark.parametrize("seed", range(4))
def test_random_programs_keep_their_answers(seed):
    module, inputs = random_program(seed)
    before = mod = tvm.IRModule.over(module)
    for step in PASSES:
        mod = step(mod)
        assert_same_results(before, mod, inputs)
        assert all(map(relay.analysis.well_formed, mod.functions.values()))


def test_a_resnet_keeps_its_answer():
    mod, params = relay.testing.resnet.get_workload(num_layers=8, num_classes=10, image_shape=(3, 16, 16))
    before = mod = tvm.IRModule.from_expr(relay.build_module.bind_params_by_name(mod["main"], params))
    for step in PASSES:
        mod = step(mod)
    assert "nn.batch_norm" not in operators_in(mod)
    assert_same_results(before, mod, tolerance=1e-4, kind="graph")


def test_a_chain_deeper_than_the_stack():
    y = relay.var("x", shape=(2,))
    for _ in range(1100):
        y = relay.abs(y)
    mod = tvm.IRModule.from_expr(y)
    for step in PASSES:
        mod = step(mod)
    assert sum(isinstance(n, graph.Call) for n in graph.walk(mod.native.main)) == 1100
