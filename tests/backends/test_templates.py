"""Each template, on shapes that leave tails, against the operators' NumPy references."""

import numpy as np
import pytest

import baton
from baton import graph, ops
from baton.api.compile import tunable_for
from baton.backends.cpu.packing import planned_calls
from baton.backends.cpu.plans import Plan, candidates
from baton.backends.cpu.target import CpuTarget
from baton.backends.plans import key_of
from baton.compiler.options import Observer, Options
from baton.compiler.pipeline import compile_module
from baton.graph import bf16, f16, f32, f64, i8, u8
from baton.graph.samples import draw
from baton.graph.types import symbols_in
from baton.ops.convolution import filter_gradient
from baton.ops.recurrent import in_panels
from baton.ops.windows import Window
from baton.runtime.model import NativeModel
from tests.support import assert_same, runnable_targets

RANDOM = np.random.default_rng(0)
TARGETS = runnable_targets()


def weights(*shape, dtype="float32"):
    return graph.constant(RANDOM.normal(size=shape) / np.sqrt(np.prod(shape[1:])), dtype)


def check(build, *types, kernel, target="cpu", sizes=(5,), tolerance=None, **options):
    """`kernel` is in the name of a kernel that must be there. Each of `sizes` is tried for the symbols."""
    params = [graph.Var(f"x{i}", type=t) for i, t in enumerate(types)]
    module = graph.Module.of(params, build(*params))
    model, reference = baton.compile(module, target, **options), baton.compile(module, "reference")
    names = [step.kernel for step in model.program.segments[0].steps]
    assert any(kernel in name for name in names), names
    for size in sizes:
        inputs = [draw(t, dict.fromkeys(symbols_in(*types), size), RANDOM) for t in types]
        assert_same(model(*inputs), reference(*inputs), tolerance)
    return names


@pytest.mark.sampled(every=2, per="padding")
@pytest.mark.parametrize("target", TARGETS[:2])
@pytest.mark.parametrize(
    ("image", "filters", "size", "padding"),
    [
        (f32[1, 32, 30, 21], 48, 3, ((1, 1), (1, 1))),
        (f32[2, 64, 10, 10], 80, 3, ((0, 1), (1, 0))),
        (f32[1, 32, 13, 13], 32, 5, ((2, 2), (2, 2))),
        (f32["n", 32, "h", "w"], 32, 3, ((1, 1), (1, 1))),
    ],
)
def test_winograd(image, filters, size, padding, target):
    def build(x):
        y = ops.conv(x, weights(filters, image.shape[1], size, size), padding=padding)
        return ops.relu(ops.add(y, weights(filters, 1, 1)))

    check(build, image, kernel="winograd_conv_add_maximum", target=target, sizes=(1, 6))


def test_winograds_two_stores_are_proved_not_to_race_across_the_images_of_a_batch():
    def build(x):
        return ops.conv(x, weights(16, 16, 3, 3), padding=((1, 1), (1, 1)))

    check(build, f32[2, 16, 9, 9], kernel="winograd", target=TARGETS[-1], threads=2)


@pytest.mark.parametrize("target", TARGETS[:2])
@pytest.mark.parametrize(
    ("image", "wide", "size", "stride", "dilation"),
    [(f32[1, 16, 37, 19], 96, 3, 2, 1), (f32["n", 24, 7, 7], 76, 5, 1, 1), (f32[1, 3, 2, 2], 16, 3, 1, 2)],
)
def test_depthwise_joins_the_convolution_before_it(image, wide, size, stride, dilation, target):
    def depthwise(x):
        reach = size // 2 * dilation
        geometry = {
            "strides": [stride] * 2,
            "dilation": [dilation] * 2,
            "padding": [(reach, reach), (reach - 1, reach + 1)],
        }
        return ops.hard_swish(ops.conv(x, weights(wide, 1, size, size), groups=wide, **geometry))

    def build(x):
        return depthwise(
            depthwise(
                ops.relu(ops.add(ops.conv(x, weights(wide, image.shape[1], 1, 1)), weights(wide, 1, 1)))
            )
        )

    check(build, image, kernel="blocked_conv_add_maximum_depthwise_conv", target=target, sizes=(2,))


def heads(x, count):
    split = ops.reshape(x, shape=(*x.shape[:2], count, x.shape[2] // count))
    return ops.transpose(split, axes=(0, 2, 1, 3))


def by_hand(scores):
    exponentials = ops.exp(ops.multiply(ops.tanh(scores), 3))
    return ops.divide(exponentials, ops.reduce_sum(exponentials, axes=(-1,), keepdims=True))


def flattened(scores):
    rows = ops.reshape(scores, shape=(scores.shape[0] * scores.shape[1], *scores.shape[2:]))
    return ops.reshape(ops.softmax(rows, axis=2), shape=scores.shape)


@pytest.mark.sampled(every=3, per="rows")
@pytest.mark.parametrize("soften", [lambda scores: ops.softmax(scores, axis=-1), by_hand, flattened])
@pytest.mark.parametrize(
    ("dtype", "batch", "rows", "keys", "target"),
    [
        (f32, 2, 13, 70, TARGETS[-1]),
        (f32, "b", "m", "n", "cpu"),
        (f64, 1, 1, 9, "cpu"),
        (f16, 1, 7, 7, "cpu"),
    ],
)
def test_attention_is_one_kernel_however_it_is_spelled(soften, dtype, batch, rows, keys, target):
    def build(q, k, v, mask):
        scores = ops.matmul(ops.multiply(heads(q, 3), 0.3), ops.transpose(heads(k, 3), axes=(0, 1, 3, 2)))
        return ops.transpose(ops.matmul(soften(ops.add(scores, mask)), heads(v, 3)), axes=(0, 2, 1, 3))

    types = dtype[batch, rows, 60], dtype[batch, keys, 60], dtype[batch, keys, 33], dtype[rows, keys]
    names = check(build, *types, kernel="matmul", target=target, sizes=(0, 1, 2, 7))
    assert len(names) == 1


@pytest.mark.parametrize("rows", [1, 3])
def test_attention_whose_keys_are_its_values(rows):
    def build(q, memory):
        both = ops.reshape(memory, shape=(2, 5, 8))
        return ops.matmul(ops.softmax(ops.matmul(q, ops.transpose(both, axes=(0, 2, 1))), axis=-1), both)

    assert len(check(build, f32[2, rows, 8], f32[10, 8], kernel="matmul")) == 1


def test_a_constant_of_one_element_is_multiplied():
    check(lambda w: ops.conv(weights(1, 1, 1, 1), w), f32[4, 1, 1, 1], kernel="blocked_conv")


def test_a_product_without_columns_is_reshaped_to_other_rows():
    def build(x, y):
        return ops.add(
            ops.reshape(ops.matmul(x, graph.constant(np.ones((3, 0), "float32"))), shape=(7, 0)), y
        )

    check(build, f32[4, 3], f32[7, 0], kernel="add")


def test_a_difference_that_wraps_is_not_narrowed():
    def build(x):
        wrapped = ops.subtract(*(graph.constant(np.full((4, 4), n, "uint16")) for n in (1, 2)))
        return ops.matmul(*(ops.cast(operand, dtype=graph.i32.dtype) for operand in (x, wrapped)))

    check(build, u8[4, 4], kernel="packed_matmul", opt_level=1)


def test_projections_merge_and_a_flattened_product_keeps_its_epilogue():
    def build(x):
        q, k, v = (heads(ops.add(ops.matmul(x, weights(24, 24)), weights(24)), 2) for _ in range(3))
        mixed = ops.matmul(ops.softmax(ops.matmul(q, ops.transpose(k, axes=(0, 1, 3, 2))), axis=-1), v)
        rows = ops.reshape(ops.transpose(mixed, axes=(0, 2, 1, 3)), shape=(x.shape[0] * x.shape[1], 24))
        return ops.add(
            ops.gelu(ops.reshape(ops.add(ops.matmul(rows, weights(24, 24)), weights(24)), shape=x.shape)), x
        )

    assert len(check(build, f32["b", "n", 24], kernel="packed_matmul_add_multiply_erf")) == 3


@pytest.mark.sampled(every=2, per="target")
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("left", "right"), [(u8, i8), (u8, u8), (i8, i8), (i8, u8)])
def test_integer_products_are_exact_at_the_ends_of_their_types(left, right, target):
    a, b = (
        RANDOM.choice([t.dtype.lowest, t.dtype.highest, 3], shape).astype(t.dtype.numpy)
        for t, shape in [(left, (9, 37)), (right, (37, 70))]
    )
    x = graph.Var("x", type=left["rows", 37])
    model = baton.compile(graph.Module.of([x], ops.integer_matmul(x, graph.constant(b))), target)
    assert_same(model(a), a.astype("int32") @ b.astype("int32"))


class LlvmText(Observer):
    def before_machine_code(self, llvm_ir):
        self.text = llvm_ir


@pytest.mark.parametrize(
    ("cpu", "t", "instruction"),
    [
        ("cascadelake", u8, "vpdpbusd.512"),
        ("alderlake", u8, "vpdpbusd.256"),
        ("haswell", u8, "pmadd.wd"),
        ("znver4", f32, "dpbf16ps"),
    ],
)
def test_dot_product_instructions_are_used_where_they_exist(cpu, t, instruction):
    x, seen = graph.Var("x", type=t[8, 32]), LlvmText()
    product = ops.integer_matmul if t is u8 else ops.matmul
    module = graph.Module.of([x], product(x, weights(32, 64, dtype="int8" if t is u8 else "float32")))
    baton.compile(module, f"llvm -mtriple=x86_64-linux-gnu -mcpu={cpu}", precision="bf16", observer=seen)
    assert instruction in seen.text


@pytest.mark.parametrize("cpu", ["haswell", "cascadelake"])
@pytest.mark.parametrize(("channels", "side", "tile"), [(64, 56, 4), (512, 7, 2)])
def test_winograd_tiles_shrink_where_fetching_the_weights_costs_most(cpu, channels, side, tile):
    x = graph.Var("x", type=f32[1, channels, side, side])
    y = ops.conv(x, weights(channels, channels, 3, 3), padding=((1, 1),) * 2)
    (call,) = planned_calls(graph.Module.of([x], y).main)
    tunable = tunable_for(f"llvm -mtriple=x86_64-linux-gnu -mcpu={cpu}", 2, 3, None)
    assert tunable.default_plan(call).winograd == tile


@pytest.mark.parametrize(("channels", "fetches"), [(16, False), (256, True)])
def test_rows_are_fetched_ahead_where_their_blocks_are_many(channels, fetches):
    x, seen = graph.Var("x", type=f32[1, channels, 9, 11]), LlvmText()
    # The weights are one panel, so none of those is fetched ahead.
    module = graph.Module.of([x], ops.conv(x, weights(16, channels, 1, 1)))
    baton.compile(module, "llvm -mtriple=x86_64-linux-gnu -mcpu=haswell", observer=seen)
    assert ("llvm.prefetch" in seen.text) == fetches


def test_a_quantised_convolution_is_exact():
    def build(x):
        centred = ops.subtract(ops.cast(x, dtype=graph.i32.dtype), 200)
        return ops.conv(
            centred,
            graph.constant(RANDOM.integers(-255, 256, (20, 32, 3, 3)), "int32"),
            padding=((1, 1),) * 2,
        )

    check(build, u8[1, 32, 6, 7], kernel="blocked_conv")


def test_bfloat16_precision_stays_close():
    def build(x):
        y = ops.conv(ops.relu(ops.conv(x, weights(32, 16, 3, 3))), weights(24, 32, 1, 1))
        return ops.matmul(ops.reshape(y, shape=(24, 35)), weights(35, 20))

    check(build, f32[1, 16, 7, 9], kernel="packed_matmul", precision="bf16", tolerance=3e-2)


def test_a_filters_gradient_uses_the_bfloat16_instruction():
    params, seen = [graph.Var(name, type=bf16[4, 16, 6, 6]) for name in "gx"], LlvmText()
    wide = [ops.cast(x, dtype="float32") for x in params]
    module = graph.Module.of(params, filter_gradient(*wide, Window.of((3, 3), None, ((1, 1),) * 2), 1))
    baton.compile(module, "llvm -mtriple=x86_64-linux-gnu -mcpu=znver4", precision="autocast", observer=seen)
    assert "dpbf16ps" in seen.text


def attend(q, k, v):
    q, k, v = (x if x.dtype.name == "float32" else ops.cast(x, dtype="float32") for x in (q, k, v))
    return ops.matmul(ops.softmax(ops.matmul(q, ops.transpose(k, axes=(0, 2, 1))), axis=-1), v)


@pytest.mark.parametrize(("keys", "depth"), [(37, 7), (64, 32), (1, 1), ("n", 18)])
def test_attention_multiplies_pairs_of_bfloat16_whatever_its_extents(keys, depth):
    types = bf16[2, 9, depth], bf16[2, keys, depth], bf16[2, keys, 21]
    check(attend, *types, kernel="matmul", sizes=(5, 34), precision="bf16", tolerance=1e-2)


def test_autocast_does_not_round_the_weights_of_attention():
    check(attend, bf16[2, 9, 18], bf16[2, 37, 18], bf16[2, 37, 21], kernel="matmul", precision="autocast")


@pytest.mark.parametrize("precision", [None, "autocast", "bf16"])
def test_attention_uses_the_bfloat16_instruction_only_if_the_precision_allows(precision):
    params, seen = [graph.Var(name, type=bf16[2, 16, 32]) for name in "qkv"], LlvmText()
    module, target = graph.Module.of(params, attend(*params)), "llvm -mtriple=x86_64-linux-gnu -mcpu=znver4"
    baton.compile(module, target, precision=precision, observer=seen)
    assert ("dpbf16ps" in seen.text) == bool(precision)


@pytest.mark.sampled(every=2)
@pytest.mark.parametrize("seed", range(12))
def test_every_candidate_plan_gives_the_same_answer(seed):
    x, target = graph.Var("x", type=f32[2, 16, 11, 19]), CpuTarget.parse("cpu", 2)
    y = (
        ops.conv(x, weights(80, 16, 3, 3), padding=((1, 1),) * 2)
        if seed % 3
        else ops.matmul(x, weights(19, 100))
    )
    module, values = graph.Module.of([x], y), draw(x.type, {}, RANDOM)
    (call,) = planned_calls(module.main)
    plans = list(candidates(call, target, exact=False))
    plan = plans[np.random.default_rng(seed).integers(len(plans))]
    model = NativeModel(compile_module(module, Options(target, planner=lambda _: {key_of(call): plan})))
    assert_same(model(values), graph.evaluate(y, {x: values}))


def paired_model(build, *types):
    """Pairing is right on any CPU, so this asks for it where the cost model would not."""
    params = [graph.Var(f"x{i}", type=t) for i, t in enumerate(types)]
    module = graph.Module.of(params, build(*params))
    target, (call,) = CpuTarget.host(2), planned_calls(module.main)
    plan = Plan(2 * target.lanes(call.dtype), paired=True)
    model = NativeModel(compile_module(module, Options(target, planner=lambda _: {key_of(call): plan})))
    is_paired = any("balanced_rows" in step.kernel for step in model.program.segments[0].steps)
    return model, module, is_paired


@pytest.mark.parametrize(("rows", "depth"), [((2, 19), 320), (("n",), 322)])
def test_paired_products_round_well_whatever_the_units_of_the_features(rows, depth):
    units = 10.0 ** RANDOM.uniform(-4, 4, depth)
    w = RANDOM.normal(size=(depth, 230)) / units[:, None] * 10.0 ** RANDOM.uniform(-4, 4, 230)
    w[5], w[:, 7] = 0, 0
    w = w.astype("float32")
    model, _, is_paired = paired_model(lambda x: ops.matmul(x, graph.constant(w)), f32[*rows, depth])
    shape = [23 if n == "n" else n for n in rows]
    sizes = 10.0 ** RANDOM.uniform(-25, 25, (*shape, 1))
    x = (np.abs(RANDOM.normal(size=(*shape, depth))) * units * sizes).astype("float32")
    x[..., 3, :], x[..., 5] = 0, 1e30
    error = np.abs(model(x) - x.astype("float64") @ w)
    assert is_paired
    assert (error <= 1e-6 * (np.abs(x).astype("float64") @ np.abs(w))).all()


def test_a_paired_product_keeps_columns_whose_squares_vanish():
    w, x = (RANDOM.normal(size=(rows, 256)).astype("float32") for rows in (256, 16))
    w[:, :20] *= np.float32(1e-25)
    model, _, is_paired = paired_model(lambda x: ops.matmul(x, graph.constant(w)), f32[16, 256])
    assert is_paired
    assert_same(model(x)[:, :20], (x @ w)[:, :20])


@pytest.mark.parametrize("w", [np.eye(256), np.triu(np.ones((256, 256))), np.full((256, 256), np.inf)])
def test_sparse_or_infinite_weights_are_multiplied_as_written(w):
    assert not paired_model(lambda x: ops.matmul(x, graph.constant(w, "float32")), f32[16, 256])[2]


@pytest.mark.parametrize(
    ("image", "size", "stride", "padding"),
    [(f32["n", 48, 9, 7], (3, 3), 2, 1), (f32[1, 3, 42, 56], (14, 14), 14, 0), (f32[2, 100, 31], (5,), 1, 2)],
)
def test_paired_convolutions(image, size, stride, padding):
    def build(x):
        geometry = {"strides": [stride] * len(size), "padding": [(padding, padding)] * len(size)}
        return ops.relu(ops.conv(x, weights(208, image.shape[1], *size), **geometry))

    model, module, is_paired = paired_model(build, image)
    x = draw(image, dict.fromkeys(symbols_in(image), 2), RANDOM)
    assert is_paired
    assert_same(model(x), baton.compile(module, "reference")(x))


@pytest.mark.parametrize("batch", [1, 6])
def test_a_wide_recurrent_layer_computes_its_gates_in_parallel(batch):
    def build(x, h):
        r = in_panels(weights(3, 200, 200))
        return ops.gru(x, r, graph.constant([3] * batch, "int64"), h, weights(1, 200))

    check(build, f32[3, batch, 3, 200], f32[batch, 200], kernel="gru")


@pytest.mark.parametrize("image", [f32[1, 3, 9, 21], i8["n", 2, "h", 4]])
def test_a_large_maximum_is_taken_axis_by_axis(image):
    def build(x):
        return ops.max_pool(x, size=(5, 6), padding=((6, 2), (3, 4)), dilation=(2, 1))

    assert len(check(build, image, kernel="max_pool")) == 2
