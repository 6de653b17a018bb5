"""Compile a function of tensors whole, and compare it with eager PyTorch."""

import torch
from torch.utils._pytree import tree_leaves

import baton
from baton.frontends.torch.tensors import shared_tensor


class _Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return tree_leaves(self.function(*inputs))


def compiled(function, *inputs, dynamic=None):
    """Return `function` exported and compiled. `dynamic` has the symbolic axes of each input."""
    shapes = dynamic and (tuple([dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for axes in dynamic]),)
    model = baton.compile(torch.export.export(_Calling(function), inputs, dynamic_shapes=shapes))
    return lambda *inputs: [shared_tensor(y) for y in model.run_in_order([*inputs])]


def assert_as_eager(function, *inputs, run=None, rtol=1e-11, atol=1e-12):
    actual = (run or compiled(function, *inputs))(*inputs)
    expected = tree_leaves(function(*inputs))
    torch.testing.assert_close(actual, expected, rtol=rtol, atol=atol, equal_nan=True)
