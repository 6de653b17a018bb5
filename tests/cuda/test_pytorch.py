"""PyTorch's tensors on the GPU, and `torch.compile` for them. The emulator cannot stand in for PyTorch."""

import functools

import numpy as np
import pytest

import baton
from baton import graph, ops


@pytest.fixture
def compiled(real_gpu):
    """`torch.compile` with Baton, which need not be installed."""
    import torch

    from baton.api.torch_backend import backend

    torch.manual_seed(0)
    torch.compiler.reset()
    with torch.no_grad():
        yield functools.partial(torch.compile, backend=backend)


@pytest.mark.parametrize("freeze", [False, True])
def test_torch_compile_follows_its_tensors_to_the_gpu(freeze, compiled):
    import torch

    layers = torch.nn.Conv2d(3, 8, 3), torch.nn.BatchNorm2d(8), torch.nn.ReLU()
    module = torch.nn.Sequential(*layers).eval().to("cuda", torch.float64)
    x = torch.randn(2, 3, 9, 9, dtype=torch.float64, device="cuda")
    fast, before = compiled(module, fullgraph=True, options={"freeze": freeze}), module(x)
    torch.testing.assert_close(fast(x), before)
    module[0].weight.data.mul_(2)
    torch.testing.assert_close(fast(x), before if freeze else module(x))


def test_a_view_and_its_base_stay_together_across_a_graph_break(compiled):
    import torch

    def function(x):
        view = (y := x + 1)[:2]
        if x.sum() > 0:
            view.zero_()
        return y

    assert compiled(function)(torch.arange(4.0, device="cuda")).tolist() == [0, 0, 3, 4]


def test_operators_that_pytorch_fuses_only_on_a_gpu(compiled):
    import torch

    lstm, gru = (cell(4, 5).to("cuda") for cell in (torch.nn.LSTMCell, torch.nn.GRUCell))

    def function(x, image, grid):
        return lstm(x), gru(x), torch.nn.functional.grid_sample(image, grid, align_corners=True)

    given = [torch.randn(shape, device="cuda") for shape in ((3, 4), (1, 2, 5, 5), (1, 3, 3, 2))]
    torch.testing.assert_close(compiled(function, fullgraph=True)(*given), function(*given))


def test_kernels_write_pytorchs_tensors_in_place(real_gpu):
    import torch

    from tests.cuda.test_kernels import reversing

    x, y = torch.randn(3, 96, device="cuda"), torch.empty(3, 96, device="cuda")
    (kernel := baton.kernels.compile(reversing(96), "cuda"))(x, y)
    assert np.array_equal(y.cpu(), x.flip(1).cpu())
    with pytest.raises(baton.InputError, match="so it must be contiguous"):
        kernel(x, torch.empty(96, 3, device="cuda").T)


def test_pytorch_shares_tensors_in_the_order_of_its_stream(real_gpu):
    import torch

    x = graph.Var("x", type=graph.f32["n"])
    model = baton.compile(graph.Module.of([x], ops.add(x, 1)), "cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        given = torch.zeros(1 << 24, device="cuda")
        for _ in range(200):
            given += 1
        assert torch.from_dlpack(model(given)).unique().tolist() == [201]


def test_an_output_that_pytorch_changes_is_read_after_the_change(real_gpu):
    import torch

    x = graph.Var("x", type=graph.f32["n"])
    model = baton.compile(graph.Module.of([x], ops.add(x, 1)), "cuda")
    for stream in (torch.cuda.default_stream(), torch.cuda.Stream()):
        with torch.cuda.stream(stream):
            shared = torch.from_dlpack(y := model(torch.zeros(1 << 24, device="cuda")))
            for _ in range(200):
                shared += 1
            assert np.unique(model(y).numpy()).tolist() == [202]


def test_torch_compile_takes_tensors_where_they_lie_in_the_order_of_their_stream(compiled):
    import torch

    def function(x, y, scale):
        return (x + y) * scale, x.sum(0)

    fast, whole = compiled(function, fullgraph=True), torch.zeros(1 << 22, device="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        for start in (0, 1, 4, 3, 0):
            for _ in range(20):
                whole += torch.randint(-3, 4, whole.shape, device="cuda")
            given = whole[start:][:4096].view(64, 64), whole[-4096:].view(64, 64).T, torch.tensor(start + 1.0)
            torch.testing.assert_close(fast(*given), function(*given))


@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
def test_a_training_step_has_eagers_gradients(dtype, compiled):
    import torch
    from torch import nn

    encoder = nn.TransformerEncoderLayer(32, 2, 64, dropout=0, batch_first=True)
    module = (
        nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.GELU(), nn.Flatten(2), encoder)
        .cuda()
        .double()
    )
    x, target = (torch.randn(shape, device="cuda").double() for shape in ((4, 3, 6, 10), (4, 8, 32)))

    def gradients(run, dtype):
        with torch.enable_grad():
            module.to(dtype)
            found = torch.autograd.grad((run(x.to(dtype)) * target).sum(), list(module.parameters()))
        return torch.cat([y.double().flatten() for y in found])

    exact, narrow = gradients(module, torch.float64), getattr(torch, dtype)
    ours, theirs = (
        (gradients(run, narrow) - exact).norm() for run in (compiled(module, fullgraph=True), module)
    )
    assert ours <= 2 * theirs + 1e-9 * exact.norm()
