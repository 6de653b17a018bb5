"""Layers whose weights are read where they lie, forwards and backwards, against float64."""

import copy
import math
import random
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.multiprocessing.reductions import StorageWeakRef

from baton.backends.cpu.target import CpuTarget
from baton.base.dtype import bfloat16
from baton.frontends.torch import calls, compiled_graph, shared_weights, stages
from baton.runtime import workspaces


@pytest.fixture
def kernels(monkeypatch):
    """The names of the kernels of every model that the test compiles."""
    names, variant_of = [], compiled_graph.CompiledGraph._variant_of

    def spy(*args):
        variant = variant_of(*args)
        names.extend(step.kernel for segment in variant.call.model.program.segments for step in segment.steps)
        return variant

    monkeypatch.setattr(compiled_graph.CompiledGraph, "_variant_of", spy)
    torch.compiler.reset()
    return names


def gradients(run, module, x):
    x = x.clone().requires_grad_()
    y = run(x)
    weights = torch.arange(y.numel()).view(y.shape) % 5 - 1.5
    return [y, *torch.autograd.grad((y * weights).sum(), [x, *module.parameters()])]


def assert_trains_like_eager(module, *inputs, dynamic=False):
    exact, fast = copy.deepcopy(module).double(), torch.compile(module, backend="baton", dynamic=dynamic)
    for x in inputs:
        for ours, theirs in zip(gradients(fast, module, x), gradients(exact, exact, x.double()), strict=True):
            bound = 2e-5 * float(theirs.detach().nan_to_num(0, 0, 0).abs().max())
            torch.testing.assert_close(ours, theirs.float(), rtol=0, atol=bound, equal_nan=True)


@pytest.mark.parametrize("seed", range(12))
def test_a_convolution_of_any_geometry_has_eagers_gradients(seed, kernels):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    rank, is_transposed = rng.choice([1, 2, 2, 3]), seed % 4 == 3
    size, strides = ([rng.randint(1, most) for _ in range(rank)] for most in (4, 3))
    dilation, padding = rng.choice([1, 1, 1, 2]), [rng.randint(0, 0 if is_transposed else 2) for _ in size]
    channels, filters = rng.choice([3, 16, 32]), rng.choice([5, 16, 80])
    layer = getattr(nn, f"Conv{'Transpose' * is_transposed}{rank}d")
    module = layer(channels, filters, size, strides, padding, dilation=dilation)
    image = [(n - 1) * dilation + rng.randint(1, 9) for n in size]
    assert_trains_like_eager(module, torch.randn(rng.randint(1, 3), channels, *image))


def test_groups_and_strides_that_change_between_calls_compile_again(kernels):
    def blur(x, w, stride):
        return nn.functional.conv2d(x, w, stride=stride, padding=1, groups=x.shape[1])

    torch.manual_seed(0)
    fast = torch.compile(blur, backend="baton", dynamic=True)
    for channels, stride in [(4, 2), (6, 2), (6, 3)]:
        operands = [
            torch.randn(shape, requires_grad=True) for shape in [(2, channels, 8, 9), (channels, 1, 3, 3)]
        ]
        results = [run(*operands, stride) for run in (fast, blur)]
        torch.testing.assert_close(*[(y, torch.autograd.grad(y.sin().sum(), operands)) for y in results])


def test_a_residual_block_stays_in_the_blocked_layout_between_the_passes(kernels):
    torch.manual_seed(0)
    first = [nn.Conv2d(3, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    second = [nn.Conv2d(16, 32, 3, padding=1, bias=False), nn.BatchNorm2d(32), nn.ReLU()]
    module = nn.Sequential(*first, *second, nn.AdaptiveAvgPool2d(1))
    assert_trains_like_eager(module, torch.randn(2, 3, 13, 12))
    assert sum("filter_sums" in name for name in kernels) == 2
    assert not any("scatter" in name for name in kernels)
    assert sum("from_blocks" in name for name in kernels) <= 2, kernels


def test_filter_gradients_take_any_batch_and_image(kernels):
    torch.manual_seed(0)
    sizes = [(3, 16, 9, 8), (2, 16, 70, 61)]  # The second has more pixels than one chunk.
    assert_trains_like_eager(nn.Conv2d(16, 20, 3, 2, 1), *map(torch.randn, sizes), dynamic=True)
    assert any("filter_sums" in name for name in kernels)


@pytest.mark.parametrize(
    "pool",
    [nn.MaxPool2d(2), nn.MaxPool2d(3, 2, 1, ceil_mode=True), nn.MaxPool2d(2, 3, 1, 2), nn.MaxPool2d(4, 1)],
)
def test_a_max_pool_gives_each_gradient_to_its_first_maximum(pool, kernels):
    torch.manual_seed(0)
    assert_trains_like_eager(pool, torch.randint(0, 3, (2, 3, 8, 9)).float())


@pytest.mark.parametrize(
    "pool",
    [
        nn.AvgPool2d(20_000, ceil_mode=True),
        nn.AvgPool2d(2, 3, 1),
        nn.AvgPool2d(3, ceil_mode=True),
        nn.AvgPool2d(4),
    ],
)
def test_an_average_pool_whose_windows_are_apart_has_eagers_gradient(pool, kernels):
    torch.manual_seed(0)
    assert_trains_like_eager(pool, torch.randn(2, 3, 8, 9), torch.randn(3, 4, 11, 7), dynamic=True)


@pytest.mark.filterwarnings("error::baton.BatonWarning")
def test_a_backward_pass_works_out_a_saved_length_from_a_number_that_it_does_not_use(kernels):
    def trimmed(x, extra, cut):
        y = nn.functional.pad(x, (0, extra.item()))
        return y[..., : y.shape[-1] - cut].clone()

    x = torch.randn(3, 9, requires_grad=True)
    with torch._dynamo.config.patch(capture_scalar_outputs=True):
        y = torch.compile(trimmed, backend="baton", dynamic=True)(x, torch.tensor(2), 4)
    assert torch.autograd.grad(y.sum(), x)[0].tolist() == [[1] * 7 + [0] * 2] * 3


def test_an_infinite_weight_reaches_only_the_pixels_that_it_is_laid_on(kernels):
    module = nn.ConvTranspose1d(1, 1, 3, bias=False).requires_grad_(False)
    fast, x = torch.compile(module, backend="baton"), torch.ones(1, 1, 2)
    module.weight.fill_(1)
    assert fast(x).tolist() == [[[1, 2, 2, 1]]]
    assert not any("overlap_add" in name for name in kernels)
    module.weight[0, 0, 0] = math.inf
    assert fast(x).tolist() == [[[math.inf, math.inf, 2, 1]]]


@pytest.mark.parametrize("rows", [3, 16, 130])
@pytest.mark.parametrize("bias", [False, True])
def test_autocast_multiplies_the_rounded_operands_and_sums_in_float32(rows, bias, kernels):
    torch.manual_seed(0)
    module, x = nn.Linear(255, 200, bias).requires_grad_(False), torch.randn(rows, 255)
    with torch.autocast("cpu"):
        actual = torch.compile(module, backend="baton")(x)
    rounded = [y.bfloat16().double() for y in (x, *module.parameters())]
    torch.testing.assert_close(actual, nn.functional.linear(*rounded).bfloat16(), rtol=2**-7, atol=1e-5)


@pytest.mark.parametrize(("channels", "stride", "dynamic"), [(3, 2, False), (32, 1, False), (16, 2, True)])
def test_autocast_sums_a_filters_gradient_over_an_odd_or_even_batch(channels, stride, dynamic, kernels):
    torch.manual_seed(0)
    module = nn.Conv2d(channels, 20, 3, stride, 1, bias=False)
    fast = torch.compile(module, backend="baton", dynamic=dynamic)
    for batch in (3, 4):
        x = torch.randn(batch, channels, 9, 8)
        with torch.autocast("cpu"):
            y = fast(x)
        (actual,) = torch.autograd.grad(y, module.weight, given := torch.randn_like(y))
        exact = nn.grad.conv2d_weight(x.bfloat16().double(), module.weight.shape, given.double(), stride, 1)
        torch.testing.assert_close(actual.double(), exact, rtol=2**-8, atol=1e-4)
    assert any("image_pairs" in name for name in kernels) == CpuTarget.host(1).dots(bfloat16, bfloat16)


def test_autocast_leaves_a_float32_product_alone(kernels):
    def function(x, w):
        with torch.autocast("cpu", enabled=False):
            exact = x @ w
        return exact, x @ w

    x, w = torch.randn(32, 64), torch.randn(64, 64)
    with torch.autocast("cpu"):
        exact, _ = torch.compile(function, backend="baton")(x, w)
    torch.testing.assert_close(exact, (x.double() @ w.double()).float(), rtol=0, atol=1e-4)


@pytest.mark.parametrize("rows", [1, 3, 40])
def test_a_norm_between_two_products_is_not_taken_for_attention(rows, kernels):
    def function(x, first, second):
        return nn.functional.layer_norm(x @ first, [1040]) @ second

    torch.manual_seed(0)
    operands = torch.randn(rows, 544), torch.randn(544, 1040), torch.randn(1040, 35)
    expected = function(*(x.double() for x in operands)).float()
    torch.testing.assert_close(
        torch.compile(function, backend="baton")(*operands), expected, atol=2e-4, rtol=0
    )
    assert not any("matmul" in name and "sqrt" in name for name in kernels)


def test_a_backward_pass_frees_what_was_saved_before_it_allocates_the_last_gradients(monkeypatch, kernels):
    torch.manual_seed(0)
    monkeypatch.setattr(stages, "_STAGE_BYTES", 1)
    module = nn.Sequential(*(x for _ in range(3) for x in (nn.Linear(20, 20), nn.Tanh())), nn.Linear(20, 5))
    fast, x = torch.compile(module, backend="baton"), torch.randn(6, 20)
    expected = torch.autograd.grad(module(x).sin().sum(), module.parameters())
    y = fast(x)
    loss, alive, new_output = y.sin().sum(), [], calls.Caller._new_output
    saved = [StorageWeakRef(z.untyped_storage()) for z in y.grad_fn.saved_tensors]

    def spy(*args):
        alive.append(sum(not z.expired() for z in saved))
        return new_output(*args)

    monkeypatch.setattr(calls.Caller, "_new_output", spy)
    for is_repeated in (True, False):
        alive.clear()
        actual = torch.autograd.grad(loss, module.parameters(), retain_graph=is_repeated)
        torch.testing.assert_close(actual, expected)
        assert alive[0] - alive[-1] == (0 if is_repeated else 3)


def test_graphs_take_turns_with_one_large_arena_unless_their_calls_overlap(monkeypatch):
    def first(x):
        return (x @ x).sin() @ x

    def second(x):
        return (x @ x).cos() @ x

    torch.compiler.reset()
    torch.manual_seed(0)
    sizes, allocate = [], workspaces.aligned_bytes
    monkeypatch.setattr(workspaces, "_shared", weakref.WeakValueDictionary())
    monkeypatch.setattr(workspaces, "aligned_bytes", lambda n: sizes.append(n) or allocate(n))
    x, fast = torch.randn(600, 600) / 25, {f: torch.compile(f, backend="baton") for f in (first, second)}

    def check(function):
        torch.testing.assert_close(fast[function](x), function(x.double()).float(), rtol=0, atol=1e-4)

    for function in [first, second] * 2:
        check(function)
    assert len(sizes) == 1
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(check, [first, second] * 6))


def test_frozen_graphs_of_one_module_share_their_packed_weights(monkeypatch):
    returned, return_to_system = [], shared_weights.return_to_system
    monkeypatch.setattr(
        shared_weights, "return_to_system", lambda x: returned.append(x.nbytes) or return_to_system(x)
    )
    torch.compiler.reset()
    module = nn.Linear(200, 128).requires_grad_(False)
    fast = torch.compile(module, backend="baton", dynamic=False, options={"freeze": True, "opt_level": 2})
    for rows in (5, 9, 5):
        torch.testing.assert_close(fast(x := torch.randn(rows, 200)), module(x))
    assert len(returned) == 1
    assert returned[0] >= module.weight.nbytes
