"""The passes that a back end adds to the pipeline, as text before and after."""

import functools

import numpy as np

from baton.backends.cpu.joining import join_depthwise
from baton.backends.cpu.quantized import multiply_quantized
from baton.backends.cuda.target import CudaTarget
from baton.backends.interface import backend_of
from baton.compiler.planning import pack_contractions
from baton.passes.fold_constants import fold_constants
from tests.passes.graphs import AVX2, assert_keeps, assert_rewrites, weights

W = weights(4, 7).value


def folding_after(step, **options):
    """A pass leaves it to folding to work out its constants."""
    return lambda function: fold_constants(step(function, **options))


def test_a_cpu_packs_weights_into_panels_of_whole_vectors():
    assert_rewrites(
        folding_after(pack_contractions, backend=backend_of(AVX2, level=2)),
        "%x: Tensor[(3, 4), float32]",
        "core.matmul(%x, $w)",
        'cpu.packed_matmul(%x, $panels, columns=7, dtype="float32", height=0, band=0, by_panel=None)',
        w=W,
        panels=np.pad(W, [(0, 0), (0, 1)])[None],
    )


def test_a_gpu_transposes_weights_so_that_both_operands_are_read_along_rows():
    w = weights(8, 7).value
    assert_rewrites(
        folding_after(pack_contractions, backend=backend_of(CudaTarget.parse("cuda -arch=sm_80"))),
        "%x: Tensor[(3, 8), float32]",
        "core.matmul(%x, $w)",
        'cuda.row_products(%x, $rows, dtype="float32", plan=None)',
        w=w,
        rows=w.T,
    )


BYTES = np.arange(-12, 12, dtype=np.int8).reshape(8, 3)
DEQUANTIZED = """
    %centred = core.subtract(core.cast(%x, dtype="float32"), core.cast(5u8, dtype="float32"));
    core.matmul(core.multiply(%centred, 0.5f), core.multiply(core.cast($bytes, dtype="float32"), $scales))
"""


def test_dequantised_operands_are_multiplied_as_integers_and_scaled_once():
    scales = np.float32([1, 2, 4])
    assert_rewrites(
        folding_after(multiply_quantized),
        "%x: Tensor[(2, 8), uint8]",
        DEQUANTIZED,
        """
        %sums = core.matmul(core.subtract(core.cast(%x, dtype="int32"), 5), $integers);
        core.multiply(core.cast(%sums, dtype="float32"), $products)
        """,
        bytes=BYTES,
        scales=scales,
        integers=BYTES.astype(np.int32),
        products=scales / 2,
    )


def test_a_scale_that_varies_along_the_sum_keeps_the_product_in_floats():
    scales = np.arange(1, 9, dtype=np.float32)[:, None]
    assert_keeps(multiply_quantized, "%x: Tensor[(2, 8), uint8]", DEQUANTIZED, bytes=BYTES, scales=scales)


IMAGE, PANELS, TAPS = (
    f"Tensor[{shape}, float32]" for shape in [(1, 1, 3, 3, 8), (1, 1, 1, 1, 1, 8, 8), (1, 1, 3, 3, 8)]
)
PARAMS = f"%x: {IMAGE}, %w: {PANELS}, %taps: {TAPS}"
WIDENING = """core.tanh(cpu.blocked_conv(
    %a, %b, filters=8, block=8, strides=[1, 1], dilation=[1, 1], dtype="float32",
    height=0, band=0, by_panel=None
))"""
WINDOW = "strides=[1, 1], padding=[[1, 1], [1, 1]], dilation=[1, 1]"
GROUPS = f"""
    %first = fn (%a: {IMAGE}, %b: {PANELS}, Primitive=1) {{ {WIDENING} }};
    %second = fn (%a: {IMAGE}, %c: {TAPS}, Primitive=1) {{ cpu.depthwise_conv(%a, %c, {WINDOW}) }};
    %wide = %first(%x, %w);
"""
join = functools.partial(join_depthwise, target=AVX2)


def test_a_depthwise_convolution_joins_the_group_that_makes_its_input():
    assert_rewrites(
        join,
        PARAMS,
        f"{GROUPS} %second(%wide, %taps)",
        f"""
        %both = fn (%a: {IMAGE}, %b: {PANELS}, %c: {TAPS}, Primitive=1) {{
            cpu.depthwise_conv({WIDENING}, %c, {WINDOW})
        }};
        %both(%x, %w, %taps)
        """,
    )


def test_the_groups_stay_apart_if_the_wide_image_has_another_reader():
    assert_keeps(join, PARAMS, f"{GROUPS} (%wide, %second(%wide, %taps))")
