"""Complex tensors and Fourier transforms, against eager PyTorch."""

import pytest
import torch
from torch import fft, nn
from torch.export import Dim

import baton
from baton.frontends.torch.complex_values import as_reals
from baton.frontends.torch.tensors import shared_tensor
from tests.frontends.torch.test_dynamo import compiled, fresh  # noqa: F401
from tests.frontends.torch.test_exported import export

CLOSE = {"rtol": 1e-4, "atol": 1e-5, "equal_nan": True}


def assert_agrees(model, function, *args):
    actual = list(map(shared_tensor, model.run_in_order(list(map(as_reals, args)))))
    torch.testing.assert_close(actual, list(map(as_reals, function(*args))), **CLOSE)


def test_a_spectrogram_and_its_inverse_at_any_length():
    def function(x):
        window = torch.hamming_window(16)
        z = torch.stft(x, 16, 4, window=window, return_complex=True)
        return z, torch.istft(torch.polar(z.abs().sqrt(), z.angle()), 16, 4, window=window)

    model = baton.compile(export(function, torch.randn(2, 64), dynamic=({0: Dim.DYNAMIC, 1: Dim.DYNAMIC},)))
    for shape in [(2, 64), (3, 101)]:
        assert_agrees(model, function, torch.randn(shape))


def test_transforms_of_each_kind_and_scaling():
    def function(x):
        z = fft.rfft(x)
        return [
            z.angle(),  # Where a real bin is negative, this is pi and never -pi.
            fft.irfft(z.conj(), n=7, dim=0, norm="ortho"),
            fft.irfft2(fft.rfft2(x, norm="forward") * z),
            fft.ifft(fft.fft(x, n=9), dim=0),
            torch.istft(
                torch.stft(x.flatten(), 8, 3, window=x[:, 0] ** 2 + 1, return_complex=True),
                8,
                3,
                window=x[:, 0] ** 2 + 1,
            ),
            fft.fftfreq(5, 0.5),
            fft.rfftfreq(6),
            torch.blackman_window(6, periodic=False),
            torch.bartlett_window(6),
        ]

    x = torch.randn(8, 6)
    assert_agrees(baton.compile(export(function, x), "reference"), function, x)


def test_arithmetic_with_zeros_and_parts_whose_squares_overflow():
    def function(z, w):
        moved = torch.cat([z[1:], w.real]).sum(0, keepdim=True)
        return (
            torch.ones_like(z, dtype=torch.float32),
            z / w,
            z.abs(),
            z.sqrt(),
            (1j - w).log(),
            w**2,
            w**0.5,
            w.exp(),
            w == 1j,
            w @ w,
            moved,
        )

    z = torch.tensor([3e30 - 4e30j, -4 + 0j, 0, 1e-30 + 2e-30j, -1 - 2j])
    w = torch.tensor([1j, 2 - 1j, -3, 1e-30j, 0])
    assert_agrees(baton.compile(export(function, z, w), "reference"), function, z, w)


class Rotary(nn.Module):
    def __init__(self):
        super().__init__()
        self.turns = nn.Buffer(torch.polar(torch.ones(9, 4), torch.randn(9, 4)))

    def forward(self, x, z):
        pairs = torch.view_as_complex(x.reshape(*x.shape[:-1], -1, 2))
        return torch.view_as_real(pairs * self.turns[: x.shape[1]]).flatten(2), (z * z.conj()).T


@torch.no_grad()
def test_torch_compile_takes_and_gives_complex_tensors_and_sees_a_changed_buffer():
    net, x, z = Rotary(), torch.randn(2, 5, 8), torch.randn(2, 3, dtype=torch.complex64)
    fast, _ = compiled(net)
    torch.testing.assert_close(fast(x, z), net(x, z))
    net.turns.mul_(1j)
    torch.testing.assert_close(fast(x, z), net(x, z))


def test_what_has_no_complex_form_is_refused_by_name():
    z = torch.ones(2, dtype=torch.complex64)
    with pytest.raises(baton.UnsupportedError, match=r"aten\.atanh\.default on complex tensors"):
        baton.compile(export(torch.atanh, z))
    with pytest.raises(baton.InputError, match="view_as_real"):
        baton.compile(export(torch.abs, z), "reference")(z)
