import numpy as np
import pytest

from baton import BatonWarning, tvm
from baton.tvm import relay
from baton.tvm.relay import transform
from tests.tvm.passes.support import assert_same_results, check, operators_in, program, run

COUNTS = "let %r = ref(0); let %next = fn () { let %u = ref_write(%r, add(ref_read(%r), 1)); ref_read(%r) };"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("add(%x, multiply(2f, 3f))", "add(%x, 6f)"),
        ("let %c = add(1f, 1f); multiply(%x, add(%c, %c))", "multiply(%x, 4f)"),
        ("if (less(1, 2)) { exp(%x) } else { %x }", "exp(%x)"),
        ("add(ndarray_size(exp(%x)), sum(shape_of(%x)))", "11"),
        ("shape_of(%y)", None),
        ("fn (%z: float32) { add(%z, negative(1f)) }(2f)", "fn (%z: float32) { add(%z, -1f) }(2f)"),
    ],
)
def test_fold_constant(before, after):
    check(transform.FoldConstant(), "%x: f32[2, 3], %y: f32[?, 3]", before, after)


def test_folding_a_division_by_zero_warns_once_at_its_line():
    with pytest.warns(BatonWarning, match="division by zero") as caught:
        folded = transform.FoldConstant()(program("() {\n divide(7, subtract(1, 1)) }"))
    assert [warning.lineno for warning in caught] == [3]
    assert folded["main"].body.data.numpy() == 0


@pytest.mark.parametrize("make", [transform.FoldConstant, transform.SimplifyExpr, transform.FuseOps])
def test_a_dropped_operand_keeps_its_effects(make):
    run(make(), f"() {{ {COUNTS} (ndarray_size(%next()), zeros_like(%next()), (%next(), 1).1, %next()) }}")


@pytest.mark.parametrize("dtype", ["f32", "f16"])
@pytest.mark.parametrize(
    "body",
    [
        "nn.batch_norm(%x, %g, %b, %b, abs(%g))",
        "let %t = nn.batch_norm(%x, %g, %b, %b, abs(%g), axis=-1, scale=False, center=False); %t.0",
        "nn.layer_norm(%x, %g, %b)",
        "nn.instance_norm(%x, %g, %b)",
        "nn.instance_norm(sum(%x, axis=[2, 3]), %g, %b)",
        "nn.group_norm(%x, %g, %b, num_groups=2)",
        "nn.group_norm(%x, %g, %b, num_groups=2, axis=-1)",
        "nn.l2_normalize(%x, eps=0.001f, axis=[1])",
        "nn.dropout(%x)",
    ],
)
def test_simplify_inference_leaves_only_arithmetic(body, dtype):
    text = f"(%x: {dtype}[?, 4, 2, 4], %g: {dtype}[4], %b: {dtype}[4]) {{ {body} }}"
    after = run(transform.SimplifyInference(), text, tolerance=1e-4 if dtype == "f32" else 2e-3)
    assert not any(name.startswith("nn.") for name in operators_in(after))


def test_batch_norm_becomes_a_scale_and_a_shift():
    check(
        transform.SimplifyInference(),
        "%x: f32[2, 3], %v: f32[3]",
        "nn.dropout(nn.batch_norm(%x, %v, %v, %v, %v, epsilon=8f).0).0",
        "%0 = multiply(divide(1f, sqrt(add(%v, 8f))), %v);"
        "add(multiply(%x, %0), add(multiply(negative(%v), %0), %v))",
    )


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("reshape(reshape(%x, newshape=[-1]), newshape=[0, 1])", "reshape(%x, newshape=[6, 1])"),
        ("squeeze(expand_dims(%x, axis=0))", "%x"),
        ("transpose(transpose(%y), axes=[1, 0])", "%y"),
        ('transpose(layout_transform(%x, src_layout="NC", dst_layout="CN"))', "%x"),
        ('cast(cast(%x, dtype="float64"), dtype="float32")', "%x"),
        ('cast(cast(%x, dtype="float16"), dtype="float32")', None),
        ('cast(cast(%i, dtype="int8"), dtype="int32")', None),
        ("cast_like(%i, %x)", 'cast(%i, dtype="float32")'),
        ("ones_like(%x)", 'ones(shape=[2, 3], dtype="float32")'),
        ("multiply(ones_like(%y), subtract(%y, 0f))", "%y"),
        ("add(%x, full_like(%x, 2f))", "add(%x, 2f)"),
        ("multiply(%y, ones_like(%z))", None),
        ("add(%x, 0f)", None),
        ("multiply(%x, 0f)", None),
        ("add(zeros_like(%i), %i)", "%i"),
        ("multiply(%i, 0)", 'zeros(shape=[4], dtype="int32")'),
        ("add(2, add(%i, 3))", "add(%i, 5)"),
        ("clip(clip(%x, a_min=-1f, a_max=2f), a_min=0f, a_max=3f)", "clip(%x, a_min=0f, a_max=2f)"),
        ("clip(clip(%x, a_min=-2f, a_max=-1f), a_min=0f, a_max=3f)", None),
        ("divide(1f, sqrt(%x))", "rsqrt(%x)"),
        ("collapse_sum_like(reshape_like(%x, %x), %x)", "%x"),
    ],
)
def test_simplify_expr(before, after):
    check(transform.SimplifyExpr(), "%x: f32[2, 3], %y: f32[?, 3], %z: f32[?, 3], %i: i32[4]", before, after)


def test_blocks_that_were_filled_with_zeros_stay():
    there = 'layout_transform(%x, src_layout="NC", dst_layout="NC4c")'
    back = f'layout_transform({there}, src_layout="NC4c", dst_layout="NC")'
    check(transform.SimplifyExpr(), "%x: f32[2, 8]", back, "%x")
    check(transform.SimplifyExpr(), "%x: f32[2, 6]", back)


def with_scale(params, body, scale):
    main = program(f"({params}, %s: f32[{', '.join(map(str, scale.shape))}]) {{ {body} }}")["main"]
    return tvm.IRModule.from_expr(relay.build_module.bind_params_by_name(main, {"s": scale}))


def scales_only_parameters(mod):
    products = []
    relay.analysis.post_order_visit(
        mod["main"], lambda e: isinstance(e, relay.Call) and e.op.name == "multiply" and products.append(e)
    )
    return all(getattr(product.args[0], "name_hint", "") in ("w", "d", "b") for product in products)


@pytest.mark.parametrize(
    ("body", "folds_negative"),
    [
        ("multiply(nn.conv2d(%x, %w), %s)", False),
        ("add(multiply(nn.conv2d(%x, %w), %s), 1f)", True),
        ("multiply(%s, nn.relu(nn.bias_add(nn.conv2d(%x, %w), %b)))", False),
        ("multiply(multiply(add(nn.conv2d(%x, %w), nn.conv2d(%x, %d, groups=3)), %s), %s)", False),
        ("nn.conv2d(multiply(%x, %s), %w, padding=[1, 1])", True),
        ("nn.conv2d(nn.relu(nn.bias_add(multiply(%x, %s), %b)), %w)", False),
        ("%0 = multiply(%x, %s); add(nn.conv2d(%0, %w), nn.conv2d(%0, %d, groups=3))", True),
    ],
)
@pytest.mark.parametrize("sign", [1, -1])
def test_fold_scale_axis(body, folds_negative, sign):
    params = "%x: f32[2, 3, 4, 4], %w: f32[3, 3, 2, 2], %d: f32[3, 1, 2, 2], %b: f32[3]"
    before = with_scale(params, body, np.float32([2, sign * 3, 0.5]).reshape(3, 1, 1))
    assert scales_only_parameters(run(transform.FoldScaleAxis(), before)) == (sign > 0 or folds_negative)


def test_a_scale_stays_if_another_reader_needs_the_value():
    for body in (
        "%0 = nn.dense(%x, %w); (%0, multiply(%0, %s))",
        "%0 = multiply(%x, %s); (%0, nn.dense(%0, %w))",
    ):
        before = with_scale("%x: f32[2, 3], %w: f32[3, 3]", body, np.float32([2, 3, 4]))
        tvm.ir.assert_structural_equal(
            run(transform.FoldScaleAxis(), before)["main"].body, before["main"].body, True
        )


def test_optimize_leaves_one_group_for_a_convolution_with_batch_norm():
    before = program(
        "(%x: f32[1, 3, 4, 4], %w: f32[3, 3, 2, 2], %g: f32[3], %v: f32[3]) {"
        "nn.relu(nn.batch_norm(nn.conv2d(%x, %w), %g, %g, %g, %v).0) }"
    )
    params = {"w": np.ones((3, 3, 2, 2), "f"), "g": np.float32([1, -2, 3]), "v": np.float32([1, 2, 3])}
    with tvm.transform.PassContext(opt_level=3):
        after, _ = relay.optimize(before, "llvm", params)
    assert operators_in(after) == {"nn.conv2d": 1, "add": 1, "nn.relu": 1}
    assert after["main"].body.op.attrs["Primitive"] == 1
    bound = tvm.IRModule.from_expr(relay.build_module.bind_params_by_name(before["main"], params))
    assert_same_results(bound, after, kind="graph")


@pytest.mark.parametrize(
    ("values", "inner", "outer", "expected"),
    [
        ([False, True], (-300, 0), (-300, 0.5), [True, True]),
        ([False, True], (0, 1), (-1, 2), [True, True]),
        (np.int8([-5, 1, 5]), (-2.5, 300), (-300, 2.5), [-2, 1, 2]),
    ],
)
def test_clips_merge_by_their_bounds_in_the_tensors_dtype(values, inner, outer, expected):
    values = np.asarray(values)
    x = relay.var("x", shape=values.shape, dtype=values.dtype.name)
    after = transform.SimplifyExpr()(tvm.IRModule.from_expr(relay.clip(relay.clip(x, *inner), *outer)))
    assert relay.create_executor("debug", after).evaluate()(values).numpy().tolist() == expected
