import pytest

from baton import tvm
from baton.tvm import relay
from baton.tvm.relay import transform
from tests.tvm.passes.support import check, program, run

PARAMS = "%x: f32[?, 2, 4, 4], %w: f32[2, 2, 1, 1], %b: f32[2]"


def groups_of(mod):
    found = []

    def visit(e):
        if isinstance(e, relay.Function) and "Primitive" in e.attrs:
            found.append(" ".join(relay.analysis.list_op_freqs(tvm.IRModule.from_expr(e))))

    relay.analysis.post_order_visit(mod["main"], visit)
    return sorted(found)


def test_a_group_is_a_primitive_function_with_its_scalars_inside():
    check(
        transform.FuseOps(),
        "%x: f32[2], %y: f32[2]",
        "add(%y, multiply(exp(%x), 2f))",
        "fn (%p0: f32[2], %p1: f32[2], Primitive=1) { add(%p0, multiply(exp(%p1), 2f)) }(%y, %x)",
    )


@pytest.mark.parametrize(
    ("body", "groups"),
    [
        ("nn.relu(nn.bias_add(nn.conv2d(exp(%x), %w), %b))", ["exp", "nn.conv2d nn.bias_add nn.relu"]),
        ("%0 = nn.conv2d(%x, %w); add(exp(%0), tanh(%0))", ["nn.conv2d exp tanh add"]),
        ("add(nn.conv2d(%x, %w), exp(nn.conv2d(%x, %w)))", ["nn.conv2d add", "nn.conv2d exp"]),
        ("nn.batch_flatten(exp(nn.conv2d(%x, %w)))", ["nn.batch_flatten", "nn.conv2d exp"]),
        ("add(nn.conv2d(%x, %w), expand_dims(%b, axis=1, num_newaxis=2))", ["nn.conv2d expand_dims add"]),
        ("exp(sum(tanh(%x)))", ["exp", "tanh sum"]),
        ("nn.relu(nn.max_pool2d(exp(%x), pool_size=[2, 2]))", ["exp", "nn.max_pool2d nn.relu"]),
        ("abs(concatenate((exp(%x), transpose(%x, axes=[0, 1, 3, 2]))))", ["exp transpose concatenate abs"]),
        ("%0 = split(%x, indices_or_sections=2, axis=1); add(%0.0, %0.1)", ["split add"]),
        ("%0 = exp(%x); (%0, tanh(%0))", ["exp", "tanh"]),
        ("exp(annotation.stop_fusion(tanh(%x)))", ["exp", "tanh"]),
        ("exp(sort(tanh(%x)))", ["exp", "sort", "tanh"]),
        (
            "let %y = exp(%x); if (less(sum(%b), 0f)) { abs(tanh(%y)) } else { %y }",
            ["exp", "less", "sum", "tanh abs"],
        ),
        ("let %f = fn (%y) { exp(add(%y, %x)) }; %f(abs(%x))", ["abs", "add exp"]),
    ],
)
def test_groups_and_defusing_them(body, groups):
    before = program(f"({PARAMS}) {{ {body} }}")
    fused = run(transform.FuseOps(), before)
    assert groups_of(fused) == groups
    tvm.ir.assert_structural_equal(transform.FuseOps()(fused), fused)
    tvm.ir.assert_structural_equal(transform.DefuseOps()(fused), before)


def test_level_zero_is_one_call_a_group():
    assert groups_of(run(transform.FuseOps(0), "(%x: f32[2]) { exp(add(%x, 1f)) }")) == ["add", "exp"]


def test_a_custom_operator_fuses():
    relay.op.register("fused_twice")
    op = relay.op.get("fused_twice")
    op.add_type_rel("Identity")
    relay.op.register_compute("fused_twice", lambda attrs, inputs, out_type: [inputs[0] * 2])
    fused = run(transform.FuseOps(), "(%x: f32[2]) { exp(fused_twice(abs(%x))) }", kind="graph")
    assert groups_of(fused) == ["abs fused_twice exp"]


def test_equal_groups_are_extracted_once():
    mod = program(f"({PARAMS}) {{ nn.relu(nn.conv2d(nn.relu(nn.conv2d(%x, %w)), %w)) }}")
    assert len(relay.analysis.extract_fused_functions(mod)) == 1
