import pytest

from baton import tvm
from baton.tvm import relay
from baton.tvm.relay import transform
from tests.tvm.passes.support import check, operators_in, program, run

IMAGE = "%x: f32[?, 2, 5, 4], %w: f32[2, 2, 3, 3], %b: f32[2]"


def padded(value, widths="[0, 0], [0, 0], [1, 0], [0, 1]"):
    return f"nn.pad(%x, {value}, pad_width=[{widths}])"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (f"nn.conv2d({padded(0)}, %w, padding=[1, 2])", "nn.conv2d(%x, %w, padding=[2, 2, 1, 3])"),
        (f"nn.conv2d({padded('1f')}, %w)", None),
        (f"nn.max_pool2d({padded('0f')}, pool_size=[2, 2])", None),
        (f"nn.max_pool2d({padded('-inff')}, pool_size=[1, 1])", None),
        (
            f"nn.max_pool2d({padded('-inff')}, pool_size=[2, 2])",
            "nn.max_pool2d(%x, pool_size=[2, 2], padding=[1, 0, 0, 1])",
        ),
        (
            f"nn.avg_pool2d({padded('0f')}, pool_size=[2, 2])",
            "nn.avg_pool2d(%x, pool_size=[2, 2], padding=[1, 0, 0, 1], count_include_pad=True)",
        ),
        (f"nn.avg_pool2d({padded('0f')}, pool_size=[2, 2], padding=[1, 1])", None),
        (f"nn.avg_pool2d({padded('0f', '[0, 0], [1, 0], [0, 0], [0, 0]')})", None),
    ],
)
def test_fold_explicit_padding(before, after):
    check(transform.FoldExplicitPadding(), IMAGE, before, after)


def test_dynamic_to_static_follows_one_shape_to_the_next():
    check(
        transform.DynamicToStatic(),
        "%x: f32[2, 3], %y: f32[3, 2]",
        "dyn.reshape(%x, shape_of(exp(dyn.reshape(%x, shape_of(%y)))))",
        "reshape(%x, newshape=[3, 2])",
    )


def test_canonicalize_ops():
    after = "add(%x, expand_dims(%b, axis=1, num_newaxis=2))"
    check(transform.CanonicalizeOps(), IMAGE, "nn.bias_add(%x, %b)", after)


def test_canonicalize_cast():
    wide = 'cast(%x, dtype="int32")'
    before = f"%0 = {wide}; (abs(%0), add(%0, %0))"
    check(transform.CanonicalizeCast(), "%x: i8[2]", before, f"%0 = {wide}; (abs({wide}), add(%0, %0))")


def test_fast_math():
    check(transform.FastMath(), "%x: f32[2]", "nn.softmax(exp(%x))", "nn.fast_softmax(fast_exp(%x))")


TO_NHWC = transform.ConvertLayout({"nn.conv2d": ["NHWC", "default"]})


def test_convert_layout():
    x = 'layout_transform(%x, src_layout="NCHW", dst_layout="NHWC")'
    w = 'layout_transform(%w, src_layout="OIHW", dst_layout="HWIO")'
    y = f'nn.relu(nn.conv2d({x}, {w}, data_layout="NHWC", kernel_layout="HWIO"))'
    check(
        TO_NHWC,
        IMAGE,
        "nn.relu(nn.conv2d(%x, %w))",
        f'layout_transform({y}, src_layout="NHWC", dst_layout="NCHW")',
    )


@pytest.mark.parametrize(
    ("between", "transforms"),
    [
        ("nn.bias_add(%0, %b)", 3),
        ("nn.batch_norm(%0, %b, %b, %b, abs(%b)).0", 3),
        ("nn.max_pool2d(multiply(%0, 2f), pool_size=[2, 1])", 3),
        ("nn.upsampling(nn.dropout(%0).0, scale_h=2f)", 3),
        ("add(%x, %0)", 3),
        ("concatenate((%0, %x), axis=2)", 3),
        ("split(%0, indices_or_sections=[1], axis=3).1", 3),
        ("subtract(%0, mean(%0, axis=[1], keepdims=True))", 3),
        ("nn.pad(%0, 1f, pad_width=[[0, 0], [0, 0], [1, 0], [0, 2]])", 3),
        ("add(%0, expand_dims(%b, axis=1, num_newaxis=2))", 4),
        ("add(%0, sum(%0, axis=[0]))", 5),
        ("sort(%0)", 5),
        ("let %y = %0; if (True) { %y } else { %x }", 5),
    ],
)
def test_a_layout_is_carried_from_one_convolution_to_the_next(between, transforms):
    after = run(
        TO_NHWC, f"({IMAGE}) {{ %0 = nn.conv2d(%x, %w, padding=[1, 1]); nn.conv2d(({between}), %w) }}"
    )
    assert operators_in(after)["layout_transform"] == transforms


@pytest.mark.parametrize(
    ("wanted", "message"),
    [
        ({"nn.conv2d": "NHWC"}, "not a list of layouts"),
        ({"nn.conv2d": ["NCHW2c", "default"]}, "same letters"),
        ({"nn.relu": ["NHWC"]}, "nn.relu cannot be converted"),
    ],
)
def test_convert_layout_refuses(wanted, message):
    with pytest.raises(tvm.TVMError, match=message):
        transform.ConvertLayout(wanted)(program(f"({IMAGE}) {{ nn.relu(nn.conv2d(%x, %w)) }}"))


def test_converting_there_and_back_leaves_no_transform():
    before = program(f"({IMAGE}) {{ nn.relu(nn.conv2d(%x, %w)) }}")
    back = transform.ConvertLayout({"nn.conv2d": ["NCHW", "OIHW"]})
    tvm.ir.assert_structural_equal(back(TO_NHWC(before)), before)


def test_mixed_precision_widens_again_for_softmax():
    x, w, b = (f'cast(%{name}, dtype="float16")' for name in "xwb")
    check(
        transform.ToMixedPrecision(),
        "%x: f32[?, 3], %w: f32[2, 3], %b: f32[2]",
        "nn.softmax(nn.relu(add(nn.dense(%x, %w), %b)))",
        f'nn.softmax(cast(nn.relu(add(nn.dense({x}, {w}, out_dtype="float16"), {b})), dtype="float32"))',
        tolerance=5e-3,
    )


def test_mixed_precision_narrows_the_result_of_main_alone():
    after = transform.ToMixedPrecision()(
        program(
            "def @f(%x: f32[2, 2]) { nn.dense(%x, %x) } def @main(%x: f32[2, 2]) { nn.dense(@f(%x), %x) }"
        )
    )
    assert [after[name].ret_type.dtype for name in ("f", "main")] == ["float32", "float16"]


@pytest.mark.parametrize(
    ("step", "layer", "x", "w", "left"),
    [
        (transform.CombineParallelConv2D(), "nn.conv2d", "?, 2, 3, 3", "4, 2, 2, 2", "nn.conv2d"),
        (transform.CombineParallelDense(), "nn.dense", "?, 2", "4, 2", "nn.batch_matmul"),
        (transform.CombineParallelDense(to_batch=False), "nn.dense", "?, 2", "4, 2", "nn.dense"),
        (transform.CombineParallelBatchMatmul(), "nn.batch_matmul", "2, 4, 3", "2, 4, 3", "nn.batch_matmul"),
    ],
)
def test_parallel_layers_combine(step, layer, x, w, left):
    params = f"%x: f32[{x}], %b: f32[4], " + ", ".join(f"%w{i}: f32[{w}]" for i in range(3))
    axis = -1 if "batch" in layer else 1
    branches = [f"nn.relu(nn.bias_add({layer}(%x, %w{i}), %b, axis={axis}))" for i in range(3)]
    counts = operators_in(run(step, f"({params}) {{ ({', '.join(branches)}) }}"))
    assert (counts[left], counts["nn.relu"]) == (1, 1)
    check(step, params, f"({', '.join(branches[:2])})")


def test_a_layer_whose_weight_comes_from_its_sibling_stays_apart():
    check(transform.CombineParallelDense(2), "%x: f32[2, 2]", "nn.dense(%x, nn.dense(%x, %x))")


@pytest.mark.parametrize(
    ("register", "key", "step"),
    [
        (relay.op.register_legalize, "FTVMLegalize", transform.Legalize()),
        (relay.op.register_alter_op_layout, "FTVMAlterOpLayout", transform.AlterOpLayout()),
    ],
)
def test_registered_functions_replace_calls(register, key, step):
    @register("negative")
    def as_product(attrs, inputs, types, *_):
        return inputs[0] * relay.const(-1.0) if types[0].dtype == "float32" else None

    try:
        after = "(multiply(multiply(%x, -1f), -1f), negative(%i))"
        check(step, "%x: f32[2], %i: i32[2]", "(negative(negative(%x)), negative(%i))", after)
    finally:
        relay.op.get("negative").reset_attr(key)
