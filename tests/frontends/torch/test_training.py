"""Gradients through `torch.compile`, against eager PyTorch's. Baton must compile both passes whole."""

import copy
import functools
import itertools
import math

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import baton

pytestmark = pytest.mark.filterwarnings("error::baton.BatonWarning")


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch.compiler.reset()


def compiled(function, target="reference", **settings):
    return torch.compile(function, backend="baton", options={"target": target}, **settings)


def value_and_gradients(function, inputs):
    y = function(*inputs)
    weights = torch.linspace(-1, 2, y.numel(), dtype=y.dtype).view(y.shape)
    return y, torch.autograd.grad((y * weights).sum(), inputs)


TOKENS = torch.tensor([[3, 0, 3], [1, 3, 5]])
SEEN = torch.tensor([[True, False, True], [False, False, False], [True, True, True]])
attend = functional.scaled_dot_product_attention
HEADS = [(2, 4, 3, 5)] * 3
IMAGE = [(2, 2, 5, 7)]
# These lie on the centres of pixels, those at the edges too, where the slope is different on each side.
CENTRES = torch.cartesian_prod(*[torch.linspace(-1, 1, 5, dtype=torch.float64)] * 2).view(1, 5, 5, 2)
PADDINGS = ["zeros", "border", "reflection"]
OFFSETS = torch.tensor([0, 2, 2, 6])


def sampling(mode, padding, is_aligned):
    return lambda x, grid: functional.grid_sample(x, grid, mode, padding, is_aligned)


def warping(mode, padding):
    return lambda x, flow: functional.grid_sample(x, CENTRES + (flow - flow.detach()), mode, padding, True)


def bags(table, weights=None, **settings):
    return functional.embedding_bag(TOKENS.flatten(), table, OFFSETS, per_sample_weights=weights, **settings)


LAYERS = {
    "linear": (functional.linear, [(2, 5, 6), (7, 6), (7,)]),
    "convolution": (lambda *x: functional.conv2d(*x, padding=1), [(2, 3, 5, 6), (4, 3, 3, 3), (4,)]),
    "strided and dilated": (
        lambda *x: functional.conv2d(*x, None, (2, 3), 1, (1, 2)),
        [(2, 2, 6, 9), (3, 2, 3, 2)],
    ),
    "grouped in 1-D": (lambda *x: functional.conv1d(*x, stride=2, groups=2), [(2, 4, 8), (6, 2, 3)]),
    "depthwise": (lambda *x: functional.conv2d(*x, padding=1, groups=3), [(2, 3, 4, 4), (3, 1, 3, 3)]),
    "transposed": (
        lambda *x: functional.conv_transpose2d(*x, 2, 1, 1, 2),
        [(2, 4, 3, 3), (4, 3, 3, 3), (6,)],
    ),
    "max pool": (lambda x: functional.max_pool2d(x, 3, 2, 1, ceil_mode=True), [(2, 2, 6, 7)]),
    "average pool": (lambda x: functional.avg_pool2d(x, 3, 2, 1, True, False), [(2, 6, 7)]),
    "embedding": (lambda w: functional.embedding(TOKENS, w, padding_idx=1), [(7, 4)]),
    "embedding by frequency": (lambda w: functional.embedding(TOKENS, w, scale_grad_by_freq=True), [(7, 4)]),
    "cross entropy": (lambda x: functional.cross_entropy(x, TOKENS, ignore_index=1), [(2, 6, 3)]),
    "layer norm": (lambda x, *affine: functional.layer_norm(x, [5], *affine), [(3, 5), (5,), (5,)]),
    "causal attention": (lambda *x: attend(*x, is_causal=True), HEADS),
    "a query that sees nothing": (lambda *x: attend(*x, SEEN), HEADS),
    "grouped heads": (lambda *x: attend(*x, enable_gqa=True), [(2, 4, 3, 5), (2, 2, 3, 5), (2, 2, 3, 5)]),
    "a learned mask": (attend, [*HEADS, (4, 3, 3)]),
    "adaptive average pool": (lambda x: functional.adaptive_avg_pool2d(x, (3, 9)), IMAGE),
    "adaptive average pool in 3-D": (lambda x: functional.adaptive_avg_pool3d(x, (1, 2, 3)), IMAGE),
    "adaptive max pool with ties": (lambda x: functional.adaptive_max_pool2d(x - x.detach(), (3, 4)), IMAGE),
    "adaptive max pool in 3-D": (lambda x: functional.adaptive_max_pool3d(x, (1, 6, 3)), IMAGE),
    "replication": (lambda x: functional.pad(x, (3, -1, 0, 2), "replicate"), IMAGE),
    "reflection": (lambda x: functional.pad(x, (3, 1, 0, 2), "reflect"), IMAGE),
    **{
        f"{mode} resizing{' with antialias' * smooths}": (
            functools.partial(functional.interpolate, scale_factor=(1.7, 0.5), mode=mode, antialias=smooths),
            IMAGE,
        )
        for mode, smooths in [("nearest", False), *itertools.product(["bilinear", "bicubic"], [False, True])]
    },
    **{
        f"{mode} sampling, {padding}": (sampling(mode, padding, is_aligned), [*IMAGE, (2, 3, 4, 2)])
        for (mode, padding), is_aligned in zip(
            itertools.product(["bilinear", "nearest", "bicubic"], PADDINGS),
            itertools.cycle([False, True]),
        )
    },
    "sampling in 3-D": (sampling("bilinear", "border", False), [(1, 2, 3, 4, 5), (1, 2, 2, 3, 3)]),
    **{
        f"{mode} sampling at the centres, {padding}": (warping(mode, padding), [(1, 2, 5, 5), CENTRES.shape])
        for mode, padding in itertools.product(["bilinear", "bicubic"], PADDINGS)
    },
    "weight norm": (lambda *x: torch._weight_norm(*x, 2), [(3, 4, 5), (1, 1, 5)]),
    "bilinear": (functional.bilinear, [(2, 3), (2, 4), (5, 3, 4), (5,)]),
    "masked scatter": (lambda x, source: x.masked_scatter(SEEN, source), [(2, 3, 3), (4, 3)]),
    "log-determinant": (lambda x: torch.linalg.slogdet(x)[1], [(2, 3, 3)]),
    "log-determinant of a transpose": (lambda x: torch.linalg.slogdet(x.mT)[1], [(2, 3, 3)]),
    "sign": (lambda x: x.sgn() * x, [(3,)]),
    **{
        f"distances in the {p}-norm": (
            lambda a, b, p=p: torch.cdist(a, torch.cat([a[0], b]), p).sum() * functional.pdist(b, p),
            [(2, 3, 4), (3, 4)],
        )
        for p in (0, 0.5, 1, 2, math.inf)
    },
    "means of bags": (lambda w: bags(w, mode="mean", padding_idx=1, include_last_offset=True), [(7, 4)]),
    "weighted bags": (lambda *x: bags(*x, mode="sum", padding_idx=1), [(7, 4), (6,)]),
    "checkpoint": (
        lambda x, w: checkpoint(lambda x: (x @ w).tanh(), x, use_reentrant=False),
        [(3, 4), (4, 2)],
    ),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_has_eagers_gradients(name):
    function, shapes = LAYERS[name]
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    fast = compiled(lambda *x: function(*x), fullgraph=True)
    torch.testing.assert_close(value_and_gradients(fast, inputs), value_and_gradients(function, inputs))


@pytest.mark.parametrize("dynamic", [False, True])
def test_steps_of_training_follow_eagers_with_batch_norm_and_accumulated_gradients(dynamic):
    layers = [nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    ours = copy.deepcopy(theirs := nn.Sequential(*layers, nn.Linear(4, 3)))
    batches = [torch.randn(n, 2, 6, 6) for n in ([3, 5] if dynamic else [4, 4])]
    for module, run in ((theirs, theirs), (ours, compiled(ours, "cpu", dynamic=dynamic))):
        optimizer = torch.optim.SGD(module.parameters(), 0.1, momentum=0.9)
        for _ in range(5):
            optimizer.zero_grad()
            for x in batches:
                functional.cross_entropy(run(x), torch.arange(len(x)) % 3).backward()
            optimizer.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=1e-5, rtol=1e-4)


def test_dropout_has_one_mask_for_both_passes_and_a_new_one_for_each_call():
    fast, x = compiled(lambda x: functional.dropout(x, 0.25), "cpu"), torch.ones(4000, requires_grad=True)
    y = fast(x)
    assert torch.equal(torch.autograd.grad(y.sum(), x)[0], y)
    assert 900 < (y == 0).sum() < 1100 and not torch.equal(fast(x), y)


def test_a_compiled_optimizer_step_follows_eagers():
    ours = copy.deepcopy(theirs := nn.Linear(3, 2))
    steps = [torch.optim.AdamW(module.parameters(), 0.1).step for module in (theirs, ours)]
    for module, step in ((theirs, steps[0]), (ours, compiled(lambda: steps[1]()))):
        for _ in range(3):
            module.zero_grad()
            module(torch.ones(3)).square().sum().backward()
            step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_a_write_to_an_input_with_a_history_is_left_to_pytorch_saying_so():
    weight = torch.ones(3, requires_grad=True)
    h = weight * 2
    with pytest.warns(baton.BatonWarning, match="PyTorch runs this graph.* writes to an input"):
        compiled(lambda h: h[1:].mul_(3))(h)
    assert torch.autograd.grad(h.sum(), weight)[0].tolist() == [2, 6, 6]


def test_a_backward_pass_can_be_repeated_after_one_that_freed_its_graph():
    fast, x = compiled(lambda x: (x @ x).sin().sum()), torch.randn(3, 3, requires_grad=True)
    (first,), y = torch.autograd.grad(fast(x), x), fast(x)
    for _ in range(2):
        torch.testing.assert_close(torch.autograd.grad(y, x, retain_graph=True)[0], first)


def test_attention_in_float16_has_gradients_where_its_products_would_overflow():
    exact = [(100 * torch.rand(1, 2, 3, 64)).half().double().requires_grad_() for _ in range(3)]
    narrow = [x.detach().half().requires_grad_() for x in exact]

    def function(*x):
        return attend(*x, scale=1e-4)

    (_, found), (_, expected) = (
        value_and_gradients(compiled(function), narrow),
        value_and_gradients(function, exact),
    )
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours - theirs).abs().max() < 5e-3 * theirs.abs().max()


def test_pieces_of_one_product_may_be_results_as_a_cache_of_keys_is():
    def function(x):
        query, key = (x @ x).split(2)
        return torch.cat([piece * (query * key).sum() for piece in (query, key)]), query, key.t()

    x, fast = torch.randn(4, 4, requires_grad=True), compiled(function)
    found, expected = (torch.autograd.grad(sum(y.sum() for y in f(x)), x) for f in (fast, function))
    torch.testing.assert_close(found, expected)


def test_a_slice_that_stops_short_of_its_storage_is_compiled_after_a_graph_break():
    def function(x):
        y = (x * x)[:, :3]
        torch._dynamo.graph_break()
        return y.sin()

    inputs = [torch.randn(2, 5, requires_grad=True)]
    torch.testing.assert_close(
        value_and_gradients(compiled(function), inputs), value_and_gradients(function, inputs)
    )


def test_a_result_whose_size_is_the_sum_of_two_numbers_in_tensors_has_a_gradient():
    def function(x, before, after):
        return functional.pad(x.sin(), (before, after), "reflect").square()

    inputs, fast = [torch.randn(2, 3, 7, requires_grad=True)], compiled(function)
    for before, after in torch.tensor([[2, 3], [4, 0]]):
        found, expected = (
            value_and_gradients(functools.partial(f, before=before, after=after), inputs)
            for f in (fast, function)
        )
        torch.testing.assert_close(found, expected)


def test_an_average_pool_whose_gradient_is_a_sum_of_phases_compiles_to_machine_code():
    def function(x):
        return functional.avg_pool2d(x, (1, 7), (1, 3), ceil_mode=True)

    inputs = [torch.randn(1, 2, 1, 9, requires_grad=True)]
    torch.testing.assert_close(
        value_and_gradients(compiled(function, "cpu"), inputs), value_and_gradients(function, inputs)
    )
