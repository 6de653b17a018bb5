"""Under `torch.compile`, PyTorch runs the operators that Baton lacks, and Baton the rest."""

import warnings

import pytest
import torch

import baton


@torch.library.custom_op("tests::halves", mutates_args=())
def halves(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    return x / 2, x[x > 0].clone()


@halves.register_fake
def _(x):
    return torch.empty_like(x), x.new_empty(torch.library.get_ctx().new_dynamic_size())


@torch.library.custom_op("tests::double_", mutates_args=["x"])
def double_(x: torch.Tensor) -> None:
    x.mul_(2)


def with_a_size_from_data(x):
    half, positive = halves(x.exp() - 1)
    return half + positive.sum(), positive * 3


def with_a_write(x):
    double_(y := x + 1)
    return y.t(), y.sum(0)


def through_views(x):
    y = (x * 2).t()[1:]
    z = torch.special.airy_ai(y.abs() + 2)
    return z, z.view_as(z) + 0, (z + y).reshape(x.shape[0], -1), torch.special.airy_ai(z + 1).t()


PROGRAMS = {
    "tests.halves": with_a_size_from_data,
    "tests.double_": with_a_write,
    "aten.special_airy_ai": through_views,
    "aten._to_copy": lambda x: x.sin().to(torch.float8_e4m3fn).float() + 1,
    "aten.linalg_matrix_exp": lambda x: (
        torch.cond(x.sum() > 0, torch.matrix_exp, torch.cos, [x.t() @ x / 9]) * 2
    ),
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_missing_operator_runs_between_compiled_parts_with_one_warning(name, dynamic):
    torch.manual_seed(0)
    torch.compiler.reset()
    parts = []
    options = {"target": "reference", "passes": [lambda module: parts.append(module) or module]}
    fast = torch.compile(PROGRAMS[name], backend="baton", fullgraph=True, dynamic=dynamic, options=options)
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always", baton.BatonWarning)
        for x in (torch.randn(4, 3), torch.randn(6 if dynamic else 4, 3)):
            torch.testing.assert_close(fast(x), PROGRAMS[name](x), check_stride=True)
    (warning,) = [x for x in warned if x.category is baton.BatonWarning]
    assert name in str(warning.message) and warning.filename == __file__
    assert len(parts) == (3 if name == "aten.special_airy_ai" else 2)


def test_a_backward_pass_may_lack_an_operator_too():
    torch.compiler.reset()
    x = torch.rand(2, 3, 3, dtype=torch.float64, requires_grad=True)

    def function(x):
        return torch.matrix_exp(x * 2).sin().sum()

    with pytest.warns(baton.BatonWarning, match="matrix_exp"):
        found = torch.autograd.grad(torch.compile(function, backend="baton")(x), x)
    torch.testing.assert_close(found, torch.autograd.grad(function(x), x))
