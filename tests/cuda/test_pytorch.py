"""PyTorch's tensors on the GPU, and `torch.compile` for them. The emulator cannot stand in for PyTorch."""

import numpy as np
import pytest

import baton
from baton import graph, ops


def test_torch_compile_follows_its_tensors_to_the_gpu(real_gpu):
    import torch

    from baton.api.torch_backend import backend

    layers = torch.nn.Conv2d(3, 8, 3), torch.nn.BatchNorm2d(8), torch.nn.ReLU()
    module, x = torch.nn.Sequential(*layers).eval().double().cuda(), torch.randn(2, 3, 9, 9).double().cuda()
    fast = torch.compile(module, backend=backend, fullgraph=True)
    with torch.no_grad():
        for _ in range(2):
            torch.testing.assert_close(fast(x), module(x))
            module[0].weight.data.mul_(2)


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
