"""Quantised values are eager PyTorch's to the bit, at ties and beyond the range of the codes too."""

import math

import pytest
import torch
import torch.ao.quantization.fx._decomposed

import baton
from tests.frontends.torch.comparing import assert_as_eager, compiled

aten, decomposed = torch.ops.aten, torch.ops.quantized_decomposed
TIES = torch.arange(-300.0, 300).view(3, 200) * 0.05
SCALES, ZEROS = torch.tensor([0.1, 0.3, 0.02]), torch.tensor([3, -20, 0], dtype=torch.int32)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_fake_quantisation(dtype):
    def function(x, scales, zeros):
        return (
            aten.fake_quantize_per_tensor_affine_cachemask(x, 0.1, 127, 0, 255),
            torch.fake_quantize_per_tensor_affine(x, scales[1], zeros[1], -128, 127),
            aten.fake_quantize_per_channel_affine_cachemask(x, scales, zeros, 0, -128, 127),
            torch.fake_quantize_per_channel_affine(x.t(), scales, zeros + 0.25, 1, -128, 127),
            aten._fake_quantize_learnable_per_tensor_affine(x, scales[:1], zeros[:1] + 0.6, -8, 7),
            aten._fake_quantize_learnable_per_channel_affine(x, scales, zeros + 0.6, 0, -8, 7),
        )

    x = TIES.to(dtype, copy=True)
    x[1, :2] = torch.tensor([1e6, -math.inf])
    assert_as_eager(function, x, SCALES, ZEROS, rtol=0 if dtype is torch.float32 else 1e-7, atol=0)


def test_a_zero_point_that_is_no_code_is_refused():
    run = compiled(
        lambda x, z: torch.fake_quantize_per_channel_affine(x, SCALES, z, 0, 0, 255), TIES, ZEROS.abs()
    )
    with pytest.raises(baton.InputError, match="zero_point"):
        run(TIES, ZEROS)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_quantising_and_dequantising(dtype):
    def function(x, scales, zeros):
        codes, by_row = (-128, 127, torch.int8), (scales[:, None], zeros[:, None])
        by_group = [y.repeat(1, 4) for y in by_row]
        results = []
        for quantize, dequantize, parameters, last in [
            (decomposed.quantize_per_tensor, decomposed.dequantize_per_tensor, (0.1, 3, *codes), ()),
            (
                decomposed.quantize_per_tensor,
                decomposed.dequantize_per_tensor,
                (scales[1], zeros[1], *codes),
                (),
            ),
            (
                decomposed.quantize_per_channel,
                decomposed.dequantize_per_channel,
                (scales, zeros, 0, *codes),
                (),
            ),
            (decomposed.quantize_per_token, decomposed.dequantize_per_token, (*by_row, *codes), [x.dtype]),
            (
                decomposed.quantize_per_channel_group,
                decomposed.dequantize_per_channel_group,
                (*by_group, *codes, 50),
                [x.dtype],
            ),
        ]:
            results += [q := quantize(x, *parameters), dequantize(q, *parameters, *last)]
        return results

    assert_as_eager(function, TIES, SCALES.to(dtype), ZEROS.long(), rtol=0, atol=0)


def test_words_and_their_pieces_are_views_of_each_other():
    def function(words):
        pieces = words.view(torch.uint8) + 1
        return pieces, pieces.view(torch.int64), words.view(torch.int16), TIES.view(torch.bfloat16)[:, 1::2]

    assert_as_eager(function, torch.tensor([[-(2**31), -2], [0x12345678, 255]], dtype=torch.int32))
