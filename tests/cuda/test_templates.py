"""Each template, on shapes that leave tails, against the operators' NumPy references."""

import numpy as np
import pytest

import baton
from baton import graph, ops
from baton.backends.cuda.packing import planned_calls
from baton.backends.cuda.plans import Plan
from baton.backends.cuda.target import CudaTarget
from baton.backends.cuda.templates import contractions
from baton.backends.plans import key_of
from baton.compiler.options import Observer, Options
from baton.compiler.pipeline import compile_module
from baton.graph import bf16, f16, f32, f64, i8, i32, u8
from baton.graph.samples import draw
from baton.graph.types import symbols_in
from baton.loops import parser
from baton.loops.equality import same_program
from baton.runtime.model import NativeModel
from tests.support import assert_same

RANDOM = np.random.default_rng(0)
NARROW = {None: None, "tf32": 2e-3, "fp16": 2e-3, "bf16": 2e-2}


def weights(*shape, dtype="float32"):
    return graph.constant(RANDOM.normal(size=shape) / np.sqrt(np.prod(shape[1:])), dtype)


def module_of(build, *types):
    params = [graph.Var(f"x{i}", type=t) for i, t in enumerate(types)]
    return graph.Module.of(params, build(*params))


def assert_right(model, module, sizes=(37,), tolerance=None):
    types = [param.type for param in module.main.params]
    for size in sizes:
        inputs = [draw(t, dict.fromkeys(symbols_in(*types), size), RANDOM) for t in types]
        assert_same(model(*inputs), baton.compile(module, "reference")(*inputs), tolerance)


def check(build, *types, uses=(), sizes=(37,), **options):
    """The source must have each of `uses`. Each of `sizes` is tried for the symbols."""
    module = module_of(build, *types)
    model = baton.compile(module, "cuda", **options)
    assert all(text in model.program.device.source for text in uses)
    assert_right(model, module, sizes, NARROW[options.get("precision")])
    return model.program


@pytest.mark.parametrize(
    ("x", "precision", "uses"),
    [
        (f32[2, 35, 70], None, "fmaf"),
        (f32["m", 136], "tf32", "multiply_tf32"),
        (f32[70, 200], "fp16", "_f16"),
        (f16[33, 300], None, "_f16"),
        (bf16[40, 24], None, "_bf16"),
        (f64[9, 33], None, "fma("),
    ],
)
def test_a_product_with_its_epilogue(x, precision, uses, gpu):
    def build(x):
        y = ops.matmul(x, weights(x.shape[-1], 74, dtype=x.dtype))
        return ops.relu(ops.add(y, weights(74, dtype=x.dtype)))

    program = check(build, x, uses=[uses, "copy_async"], sizes=(1, 37), precision=precision)
    assert "row_products_add_maximum" in [step.kernel for step in program.segments[0].steps]


@pytest.mark.parametrize(
    ("op", "a", "b"),
    [
        (ops.matmul, f16["n", 1, 20, "k"], f16[3, "k", 48]),
        (ops.matmul, i32[2, 17, 9], i32[2, 9, 5]),
        (ops.integer_matmul, u8[13, 40], i8[40, 70]),
    ],
)
def test_a_product_of_two_inputs(op, a, b, gpu):
    check(op, a, b, uses=["barrier<"], sizes=(0, 5))


@pytest.mark.sampled(every=2)
@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize(
    "plan",
    [Plan(128, 128, 128, 3), Plan(32, 64, 64, 4), Plan(64, 32, 256, 2), Plan(32, 32, 64, 3, splits=3)],
    ids=str,
)
def test_any_plan_gives_the_same_answer(plan, dtype, gpu):
    module = module_of(
        lambda x: ops.tanh(ops.matmul(x, weights(328, 136, dtype=dtype))),
        graph.tensor_type([130, 328], dtype),
    )
    plans = {key_of(call): plan for call in planned_calls(module.main)}
    program = compile_module(module, Options(CudaTarget.parse("cuda"), planner=lambda _: plans))
    launches = program.segments[0].steps[-1].launches
    assert len(launches) == 1 + (plan.splits > 1)
    assert launches[0].shared_bytes <= plan.shared_bytes()
    assert_right(NativeModel(program), module)


@pytest.mark.parametrize(
    ("dtype", "plan"),
    [
        ("float16", Plan(64, 16, 256, 2, warpgroups=True)),
        ("bfloat16", Plan(64, 32, 128, 8, warpgroups=True)),
        ("float16", Plan(64, 96, 128, 3, splits=2, warpgroups=True)),
        ("float16", Plan(128, 128, 128, 4, warpgroups=True)),
        ("bfloat16", Plan(128, 192, 128, 3, warpgroups=True)),
        ("float16", Plan(128, 256, 128, 4, warpgroups=True)),
        ("float16", Plan(256, 64, 256, 2, warpgroups=True)),
    ],
    ids=str,
)
def test_warpgroups_give_the_same_answer(dtype, plan, gpu):
    if not (target := CudaTarget.parse("cuda")).has_warpgroups:
        pytest.skip("only Hopper has wgmma")
    module = module_of(
        lambda x: ops.tanh(ops.matmul(x, weights(456, 264, dtype=dtype))),
        graph.tensor_type([130, 456], dtype),
    )
    plans = {key_of(call): plan for call in planned_calls(module.main)}
    program = compile_module(module, Options(target, planner=lambda _: plans))
    assert f"16<{plan.columns}, 0, 0>(" in program.device.source
    assert_right(NativeModel(program), module)


@pytest.mark.parametrize("transposed", [(False, True), (True, False), (True, True)], ids=str)
@pytest.mark.parametrize(
    "plan", [Plan(64, 32, 64, 3), Plan(128, 192, 128, 4, 2, True), Plan(64, 128, 256, 2, 1, True)], ids=str
)
def test_tensor_cores_take_operands_that_lie_across_the_sum(plan, transposed, gpu, monkeypatch):
    if plan.warpgroups and not CudaTarget.parse("cuda").has_warpgroups:
        pytest.skip("only Hopper has wgmma")
    monkeypatch.setattr(contractions, "estimates", lambda *_: {plan: 0})
    x, y = (
        graph.Var(name, type=f16[shape[:: -1 if t else 1]])
        for name, shape, t in zip("xy", [(136, 200), (264, 200)], transposed, strict=True)
    )
    orders = ["ki" if transposed[0] else "ik", "kj" if transposed[1] else "jk"]
    module = graph.Module.of([x, y], ops.einsum(x, y, equation=f"{orders[0]},{orders[1]}->ij"))
    assert_right(model := baton.compile(module, "cuda"), module)
    assert [len(step.launches) for step in model.program.segments[0].steps] == [1 + (plan.splits > 1)]


@pytest.mark.parametrize(
    ("x", "w", "geometry", "options"),
    [
        (f16[1, 3, 19, 17], (16, 3, 7, 7), {"strides": (2, 2), "padding": ((3, 3), (3, 3))}, {}),
        (f32["n", 16, "h", "w"], (24, 16, 3, 3), {"padding": ((1, 0), (2, 1))}, {"precision": "fp16"}),
        (f32[2, 16, 21], (24, 8, 3), {"groups": 2, "dilation": (2,)}, {}),
        (f32[1, 5, 6, 7], (9, 5, 2, 2), {"padding": ((1, 1), (0, 0))}, {"opt_level": 0}),
    ],
)
def test_a_convolution_is_an_implicit_product(x, w, geometry, options, gpu):
    def build(x):
        return ops.relu(ops.conv(x, weights(*w, dtype=x.dtype), **geometry))

    check(build, x, uses=["barrier<"], sizes=(3,), **options)


def heads(x, count):
    split = ops.reshape(x, shape=(*x.shape[:2], count, x.shape[2] // count))
    return ops.transpose(split, axes=(0, 2, 1, 3))


def attend(q, k, v, mask):
    scores = ops.matmul(heads(q, 2), ops.transpose(heads(k, 2), axes=(0, 1, 3, 2)))
    mixed = ops.matmul(ops.softmax(ops.add(ops.multiply(scores, 0.25), mask), axis=-1), heads(v, 2))
    return ops.reshape(ops.transpose(mixed, axes=(0, 2, 1, 3)), shape=q.shape)


@pytest.mark.parametrize(("dtype", "rows", "keys"), [(f16, 40, 77), (f32, "rows", "keys"), (f16, 1, 1500)])
def test_attention_is_one_launch(dtype, rows, keys, gpu):
    types = dtype[2, rows, 48], dtype[2, keys, 48], dtype[2, keys, 48], dtype[2, 1, 1, keys]
    (step,) = check(attend, *types, uses=["shuffle"], sizes=(1, 67)).segments[0].steps
    assert len(step.launches) == 1


@pytest.mark.parametrize("dtype", [f16, pytest.param(bf16, marks=pytest.mark.exhaustive)])
def test_attention_that_widens_its_operands_is_one_launch_on_tensor_cores(dtype, gpu):
    def build(*given):
        q, k, v = (ops.cast(heads(x, 2), dtype=graph.f32[1].dtype) for x in given)
        scores = ops.multiply(ops.matmul(q, ops.transpose(k, axes=(0, 1, 3, 2))), 0.25)
        mixed = ops.cast(ops.matmul(ops.softmax(scores, axis=-1), v), dtype=given[0].dtype)
        return ops.transpose(mixed, axes=(0, 2, 1, 3))

    types = dtype[2, 40, 48], dtype[2, 77, 48], dtype[2, 77, 48]
    uses = [f"multiply_{types[0].dtype.short}", "load_transposed_fragment", "copy_async"]
    assert [len(step.launches) for step in check(build, *types, uses=uses).segments[0].steps] == [1]
    assert_right(baton.compile(module := module_of(build, *types)), module)


@pytest.mark.parametrize("guard", ["none", "nans", "given"])
@pytest.mark.parametrize(("rows", "keys", "depth", "features"), [(70, 130, 64, 64), ("n", "n", 20, 7)])
def test_an_online_softmax_puts_nans_and_zeros_where_the_plain_one_does(
    guard, rows, keys, depth, features, gpu
):
    def build(q, k, v, mask):
        q, k, v = (ops.cast(x, dtype=mask.dtype) for x in (q, k, v))
        weights = ops.softmax(ops.add(ops.matmul(q, ops.transpose(k, axes=(0, 2, 1))), mask), axis=-1)
        if guard != "none":
            sees_nothing = ops.equal(ops.reduce_max(mask, axes=(-1,), keepdims=True), -np.inf)
            weights = ops.where(ops.isnan(weights) if guard == "nans" else sees_nothing, 0, weights)
        return ops.cast(ops.matmul(weights, v), dtype=f16[1].dtype)

    types = f16[2, rows, depth], f16[2, keys, depth], f16[2, keys, features], f32[1, rows, keys]
    model = baton.compile(module := module_of(build, *types), "cuda")
    assert "quick_exp" in model.program.device.source
    q, _, v, mask = inputs = [draw(t, dict.fromkeys(symbols_in(*types), 75), RANDOM) for t in types]
    mask[0, 1], mask[0, 2, :64], mask[0, 3, 64:], mask[0, 4] = -np.inf, -np.inf, -np.inf, -3e38
    mask[0, 5, 70], mask[0, 6, 3], q[1, 7, 0], q[0, 1, 0], v[1, 66, 2] = (
        np.inf,
        np.nan,
        np.nan,
        np.nan,
        np.nan,
    )
    assert_same(model(*inputs), baton.compile(module, "reference")(*inputs))


def test_attention_with_other_work_on_its_rows_holds_them_whole(gpu):
    def build(q, k, v):
        scores = ops.abs_(ops.matmul(q, k))
        return ops.matmul(ops.divide(scores, ops.reduce_sum(scores, axes=(-1,), keepdims=True)), v)

    (step,) = (
        check(build, f16[2, 40, 24], f16[2, 24, 77], f16[2, 77, 24], uses=["multiply_f16"]).segments[0].steps
    )
    assert len(step.launches) == 1


@pytest.mark.parametrize("is_pool", [True, False], ids=["pool", "depthwise"])
def test_neighbours_fold_a_short_window_as_vectors(is_pool, gpu):
    def build(x):
        padding, x = ((1, 1), (1, 1)), ops.conv(x, weights(64, 8, 1, 1, dtype="float16"))
        if is_pool:
            x = ops.max_pool(x, size=(3, 3), padding=padding)
        else:
            x = ops.conv(x, weights(64, 1, 3, 3, dtype="float16"), groups=64, padding=padding)
        return ops.conv(x, weights(8, 64, 1, 1, dtype="float16"))

    check(build, f16[1, 8, 32, 33], uses=[": Vector<f16, 8>{}"])


@pytest.mark.parametrize("x", [f32[37, 20], f16[3, 5, 768], f32[2, 5000], f32["n", "length"]])
def test_softmax_and_norms_are_one_launch_each(x, gpu):
    def build(x):
        centred = ops.subtract(x, ops.reduce_max(x, axes=(-1,), keepdims=True))
        spread = ops.reduce_sum(ops.multiply(centred, centred), axes=(-1,), keepdims=True)
        return {"soft": ops.softmax(ops.negative(x), axis=-1), "norm": ops.divide(centred, ops.sqrt(spread))}

    steps = check(build, x, uses=["shuffle"], sizes=(3, 300)).segments[0].steps
    assert [len(step.launches) for step in steps] == [1, 1]


def test_a_team_finds_the_first_of_the_greatest(gpu):
    x = np.zeros((3, 4000), "float32")
    x[0, [700, 3000]], x[1, [3999, 2100]] = 1, np.nan
    model = baton.compile(module_of(lambda x: ops.argmax(x, axis=1), f32[3, 4000]), "cuda")
    assert "shuffle" in model.program.device.source
    assert model(x).tolist() == [700, 2100, 0]


@pytest.mark.parametrize("architecture", [75, 80, 90, 120])
def test_nvrtc_compiles_the_templates(architecture):
    def build(q, k, v, mask):
        return attend(ops.matmul(q, weights(48, 48, dtype="float16")), k, v, mask)

    module = module_of(build, *[f16[1, 40, 48]] * 3, f16[40])
    code = baton.compile(module, f"cuda -arch=sm_{architecture}").program.device
    assert code.cubins.startswith(b"\x7fELF")
    assert ("multiply_f16" in code.source) == (architecture >= 80)
    assert ("begin_early" in code.source) == (architecture >= 90)


def test_a_kernel_with_barriers_and_intrinsics_parses_back():
    class Keeper(Observer):
        def after_kernel(self, kernel, done, total):
            self.kernel = kernel

    module = module_of(ops.matmul, f16[8, 16], f16[16, 8])
    baton.compile(module, "cuda -arch=sm_90", observer=(keeper := Keeper()))
    assert "intrinsic('multiply_" in (text := str(keeper.kernel))
    assert same_program(parser.parse(text), keeper.kernel)


def test_a_product_of_no_matrices(gpu):
    check(ops.matmul, f16[0, 8, 8], f16[0, 8, 8])


@pytest.mark.parametrize("architecture", [80, 90])
def test_attention_with_large_heads_fits_in_shared_memory(architecture):
    def build(q, k, v):
        return ops.matmul(ops.softmax(ops.matmul(q, ops.transpose(k, axes=(0, 2, 1))), axis=-1), v)

    module = module_of(build, *[f16[64, 1024, 128]] * 3)
    assert "quick_exp" in baton.compile(module, f"cuda -arch=sm_{architecture}").program.device.source
