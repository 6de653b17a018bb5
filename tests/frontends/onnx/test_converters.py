"""Each operator, in each version that means something different, against an independent runtime."""

import itertools

import numpy as np
import onnx
import pytest

from tests.frontends.onnx.models import (
    assert_agrees,
    assert_agrees_at,
    by_reference,
    model_of,
    random_inputs,
    run,
)
from tests.support import assert_same

LOWEST, HIGHEST = -(2**63), 2**63 - 1


def each_as_output(inputs, calls, opset=21, **initializers):
    """One model with an output for each call."""
    body = ";".join(f"y{i} = {call}" for i, call in enumerate(calls))
    return model_of(inputs, body, ", ".join(f"y{i}" for i in range(len(calls))), opset, **initializers)


def check(inputs, *calls, opset=21, **initializers):
    assert_agrees(each_as_output(inputs, calls, opset, **initializers))


@pytest.mark.parametrize(
    "names",
    [
        "Abs Neg Sign Ceil Floor Round Reciprocal Sqrt Exp Log Erf Identity IsNaN",
        "Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh",
        "Relu LeakyRelu Elu Selu Celu Sigmoid HardSigmoid HardSwish Softplus Softsign Mish Gelu",
        "ThresholdedRelu Shrink",
    ],
)
def test_unary_operators_with_default_attributes(names):
    check("float[3, 7] x", *(f"{name}(x)" for name in names.split()))


def test_activations_with_attributes():
    check(
        "float[3, 7] x, float[7] slope",
        "LeakyRelu<alpha=0.3>(x)",
        "Elu<alpha=2.0>(x)",
        "Selu<alpha=2.0, gamma=3.0>(x)",
        "Celu<alpha=0.5>(x)",
        "HardSigmoid<alpha=0.4, beta=0.1>(x)",
        'Gelu<approximate="tanh">(x)',
        "Shrink<lambd=1.5, bias=0.5>(x)",
        "PRelu(x, slope)",
    )


def test_operators_of_the_newest_opsets():
    calls = ["Swish<alpha=0.5>(x)", "Expm1(x)", "Log1p(x)", 'SpaceToDepth<blocksize=2, mode="CRD">(x)']
    assert_agrees(each_as_output("float[1, 3, 4, 2] x", calls, opset=29), by_reference)


@pytest.mark.parametrize(
    ("dtype", "names"),
    [
        ("float", "Add Sub Mul Div Pow Max Min Sum Mean Mod<fmod=1>"),
        ("int32", "Add Sub Mul Div Max Min Mod Mod<fmod=1> BitwiseAnd BitwiseOr BitwiseXor"),
        ("int64", "Equal Less LessOrEqual Greater GreaterOrEqual"),
        ("uint8", 'BitShift<direction="LEFT"> BitShift<direction="RIGHT">'),
        ("bool", "And Or Xor Equal"),
    ],
)
def test_binary_operators_broadcast(dtype, names):
    check(f"{dtype}[4, 1, 5] a, {dtype}[3, 1] b", *(f"{name}(a, b)" for name in names.split()))


def test_variadic_operators_take_any_number():
    calls = [f"{name}({args})" for name in ("Sum", "Mean", "Max", "Min") for args in ("a", "a, b, c")]
    check("float[2, 3] a, float[3] b, float c", *calls)


def test_choice_logic_and_casts():
    calls = ["Where(c, x, z)", "Not(c)", "BitwiseNot(i)", "CastLike(x, i)", "Cast<to=10>(x)", "Cast<to=9>(i)"]
    check("bool[5] c, float[3, 5] x, float z, int32[4] i", *calls)


def test_power_has_the_dtype_of_its_base():
    calls = ["Pow(x, n)", "Pow(i, n)", "Pow(i, f)", "Pow(x, d)"]
    check("float[6] x, int32[6] i", *calls, n=3, f=2.0, d=np.float64(2))


def test_infinities_are_detected_by_sign():
    calls = [f"IsInf<detect_negative={n}, detect_positive={p}>(x)" for n in (0, 1) for p in (0, 1)]
    outputs = run(each_as_output("float[3] x", calls), {"x": np.array([-np.inf, np.nan, np.inf], "float32")})
    assert np.array(outputs).tolist() == [[0, 0, 0], [0, 0, 1], [1, 0, 0], [1, 0, 1]]


def test_clip_takes_attributes_and_then_inputs():
    check("float[9] x", "Clip<min=-1.0, max=0.5>(x)", "Clip<min=0.0>(x)", opset=7)
    check(
        "float[9] x",
        "Clip(x)",
        "Clip(x, a)",
        'Clip(x, "", b)',
        "Clip(x, a, b)",
        "Clip(x, b, a)",
        a=-1.0,
        b=0.5,
    )


def test_dropout_keeps_everything():
    assert_agrees(
        model_of("float[2, 3] x", "y, kept = Dropout(x, ratio, off)", "y, kept", ratio=0.5, off=False)
    )


REDUCTIONS = ["Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSum", "LogSumExp"]


@pytest.mark.parametrize("name", REDUCTIONS)
def test_reduction_takes_axes_as_an_attribute_and_then_an_input(name):
    x, reduce = "float[2, 3, 4] x", f"Reduce{name}"
    check(x, f"{reduce}(x)", f"{reduce}<axes=[-1, 0], keepdims=0>(x)", opset=11)
    check(x, f"{reduce}(x, axes)", f"{reduce}<keepdims=0>(x, none)", axes=[1], none=[])
    assert_agrees(model_of(x, f"y = {reduce}<noop_with_empty_axes=1>(x)"), by_reference)


def test_log_sum_exp_neither_overflows_nor_turns_infinity_into_nan():
    x = np.array([[1000, 1000], [-np.inf, -np.inf], [np.inf, 0]], "float32")
    model = model_of("float[3, 2] x", "y = ReduceLogSumExp<keepdims=0>(x, axes)", axes=[1])
    assert_same(run(model, {"x": x}), [np.logaddexp(*x.T)])


def test_positions_of_extremes():
    calls = ["ArgMax(x)", "ArgMin<axis=-1, keepdims=0>(x)", "ArgMax<axis=1, select_last_index=1>(x)"]
    check("int32[3, 30] x", *calls)


def test_operators_on_shapes():
    check(
        "float[2, 1, 3, 4] x",
        *("Shape(x)", "Shape<start=-3, end=9>(x)", "Shape<start=3, end=1>(x)", "Size(x)"),
        *("Flatten(x)", "Flatten<axis=0>(x)", "Flatten<axis=4>(x)", "Flatten<axis=-1>(x)"),
        *("Transpose(x)", "Transpose<perm=[2, 0, 3, 1]>(x)", "Reshape(x, shape)"),
        *("Squeeze(x)", "Squeeze(x, one)", "Unsqueeze(x, axes)", "Expand(x, wider)", "Tile(x, repeats)"),
        shape=[0, -1, 2],
        one=[1],
        axes=[-1, 0],
        wider=[2, 1, 5, 1, 1],
        repeats=[1, 2, 0, 3],
    )


def test_old_versions_take_attributes():
    check(
        "float[2, 1, 6] x",
        *("Squeeze<axes=[1]>(x)", "Unsqueeze<axes=[0, 4]>(x)", "Slice<starts=[1], ends=[-1], axes=[2]>(x)"),
        "Pad<pads=[0, 1, 2, 1, 0, 0], value=1.5>(x)",
        opset=9,
    )


def test_blocks_move_between_depth_and_space():
    calls = ["DepthToSpace<blocksize=2>(x)", 'DepthToSpace<blocksize=2, mode="CRD">(x)']
    check("float[2, 8, 4, 6] x", *calls, "SpaceToDepth<blocksize=2>(x)")


@pytest.mark.parametrize(
    ("call", "opset"),
    [
        ("Split<axis=1, split=[1, 0, 6]>(x)", 11),
        ("Split(x)", 13),
        ("Split<axis=-1>(x, sizes)", 13),
        ("Split<axis=1, num_outputs=3>(x)", 18),
    ],
)
def test_split(call, opset):
    assert_agrees(model_of("float[6, 7] x", f"a, b, c = {call}", "a, b, c", opset, sizes=[2, 4, 1]))


@pytest.mark.parametrize("extent", ["5", pytest.param("n", marks=pytest.mark.sampled(every=4))])
@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_slice_clamps_its_bounds(extent, step):
    bounds = {"lowest": LOWEST, "under": -9, "back": -2, "zero": 0, "ahead": 3, "over": 9}
    calls = [f"Slice(x, {start}, {end}, zero, step)" for start, end in itertools.product(bounds, bounds)]
    constants = {name: [n] for name, n in bounds.items()}
    assert_agrees(each_as_output(f"float[{extent}] x", calls, step=[step], **constants), n=5)


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_pad_adds_and_removes(mode):
    calls = [f'Pad<mode="{mode}">(x, {rest})' for rest in ("pads, value", 'pair, "", last')]
    check("float[4, 5] x", *calls, pads=[2, -1, -1, 2], pair=[1, 3], last=[-1], value=7.0)


def test_gathers_count_negative_indices_from_the_end():
    check(
        "float[2, 3, 4] x",
        *("Gather<axis=1>(x, one)", "Gather<axis=-1>(x, pairs)", "GatherElements<axis=2>(x, block)"),
        *("GatherND(x, pairs)", "GatherND<batch_dims=1>(x, pairs)", "Concat<axis=-2>(x, x, x)"),
        one=-1,
        pairs=[[1, -2], [-2, 2]],
        block=[[[3, -1, 0, 1, 2], [-4, 2, 2, 0, 1]]],
    )


def test_tensors_from_attributes():
    check(
        "",
        *("Constant<value_float=1.5>()", "Constant<value_ints=[1, 2]>()", "Constant<value=int8[1] {3}>()"),
        *("ConstantOfShape(shape)", "ConstantOfShape<value=int32[1] {7}>(shape)"),
        shape=[2, 3],
    )


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_initializer_is_zero_elsewhere(indices):
    model = model_of("", "y = Identity(w)")
    parts = (
        onnx.numpy_helper.from_array(np.float32([4, 5]), "w"),
        onnx.numpy_helper.from_array(np.int64(indices)),
    )
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [2, 3]))
    assert_same(run(model, {}), [np.float32([[0, 4, 0], [0, 0, 5]])])


@pytest.mark.parametrize("bounds", [(3, 9, 3), (10, 3, -2), (5, 1, 1), (0.5, 2.1, 0.25), (1.0, -1.0, -0.5)])
def test_range(bounds):
    check("", "Range(start, limit, delta)", **dict(zip(["start", "limit", "delta"], bounds, strict=True)))


def test_matmul_treats_vectors_as_numpy_does():
    calls = ["MatMul(v, v)", "MatMul(v, m)", "MatMul(m, v)", "MatMul(m, stack)"]
    check("float[4] v, float[3, 4, 4] m, float[2, 1, 4, 5] stack", *calls)


def test_gemm_takes_any_rank_from_opset_29():
    calls = ["Gemm<transA=1>(v, b, v)", "Gemm<transA=1, transB=1>(stack, b, v)"]
    assert_agrees(each_as_output("float[4] v, float[2, 4, 3] stack, float[4, 4] b", calls, 29), by_reference)


def test_gemm():
    check(
        "float[3, 4] a, float[4, 3] b, float[3] row, float[4, 1] column",
        *("Gemm(a, b)", "Gemm<transB=1>(a, a, row)"),
        "Gemm<transA=1, transB=1, alpha=0.5, beta=-2.0>(a, b, column)",
    )


@pytest.mark.parametrize(
    ("x", "w", "attrs"),
    [
        ("2, 4, 9", "6, 2, 3", "group=2, dilations=[2], pads=[2, 1]"),
        ("1, 3, h, w", "6, 3, 3, 2", "strides=[2, 1], pads=[0, 1, 2, 0], kernel_shape=[3, 2]"),
        ("1, 3, h, w", "6, 3, 2, 3", 'strides=[2, 3], auto_pad="SAME_UPPER"'),
        ("1, 3, h, w", "6, 3, 4, 1", 'strides=[2, 4], auto_pad="SAME_LOWER"'),
        ("1, 6, 7, 8", "6, 1, 3, 3", 'group=6, strides=[2, 2], auto_pad="SAME_LOWER"'),
        ("1, 2, 4, 3, 5", "6, 2, 2, 2, 3", 'auto_pad="VALID"'),
    ],
)
def test_conv(x, w, attrs):
    model = model_of(f"float[{x}] x, float[{w}] k, float[6] b", f"y = Conv<{attrs}>(x, k, b)")
    assert_agrees(model, h=7, w=8)


@pytest.mark.sampled(every=2)
@pytest.mark.parametrize(
    "attrs",
    [
        "kernel_shape=[3], strides=[2], pads=[1, 0]",
        "kernel_shape=[3], strides=[3], pads=[1, 1], ceil_mode=1",
        "kernel_shape=[2], strides=[3], ceil_mode=1",
        "kernel_shape=[2], strides=[2], dilations=[2], ceil_mode=1",
        'kernel_shape=[3], strides=[2], auto_pad="SAME_LOWER"',
    ],
)
def test_pooling(attrs):
    kinds = ["MaxPool<", "AveragePool<", "AveragePool<count_include_pad=1, ", "LpPool<", "LpPool<p=3, "]
    model = each_as_output("float[2, 3, n] x", [f"{kind}{attrs}>(x)" for kind in kinds], 22)
    assert_agrees_at(3, model, *(random_inputs(model, n=extent) for extent in (5, 6, 7)))


def test_global_pooling():
    check("float[2, 3, 4, 5] x", "GlobalAveragePool(x)", "GlobalMaxPool(x)", "GlobalLpPool<p=1>(x)")


@pytest.mark.parametrize("opset", [11, 13])
def test_softmax_flattens_before_opset_13(opset):
    calls = [
        f"{name}{axis}(x)" for name in ("Softmax", "LogSoftmax") for axis in ("", "<axis=0>", "<axis=-2>")
    ]
    check("float[2, 3, 4] x", *calls, opset=opset)


def test_normalizations_by_channel():
    check(
        "float[2, 6, 3, 4] x, float[6] s, float[6] b",
        "BatchNormalization<epsilon=0.1>(x, s, b, s, variance)",
        "InstanceNormalization<epsilon=0.1>(x, s, b)",
        "GroupNormalization<num_groups=3>(x, s, b)",
        "LRN<size=3, alpha=0.5, beta=0.6, bias=2.0>(x)",
        variance=[1.0, 2.0, 0.5, 3.0, 0.1, 4.0],
    )


def test_batch_normalization_by_element():
    call = "BatchNormalization<spatial=0>(x, s, b, s, variance)"
    check("float[2, 2, 3] x, float[2, 3] s, float[2, 3] b", call, opset=7, variance=[[1.0, 2.0, 3.0]] * 2)


def test_group_normalization_scales_whole_groups_in_opset_18():
    model = model_of(
        "float[2, 6, 5] x, float[3] s, float[3] b", "y = GroupNormalization<num_groups=3>(x, s, b)", opset=18
    )
    inputs = random_inputs(model)
    x = inputs["x"].reshape(2, 3, 10)
    normal = (x - x.mean(2, keepdims=True)) / np.sqrt(x.var(2, keepdims=True) + 1e-5)
    assert_same(run(model, inputs), [(normal * inputs["s"][:, None] + inputs["b"][:, None]).reshape(2, 6, 5)])


def test_layer_normalization_and_its_statistics():
    body = "y, mean, scale = LayerNormalization<axis=1>(x, s, b); z = LayerNormalization(x, row)"
    inputs = "float[2, 3, 4] x, float[3, 4] s, float[3, 4] b, float[4] row"
    assert_agrees(model_of(inputs, body, "y, mean, scale, z"))


def test_rms_normalization():
    check("float[2, 3, 4] x, float[3, 4] s", "RMSNormalization<axis=1>(x, s)", opset=23)
