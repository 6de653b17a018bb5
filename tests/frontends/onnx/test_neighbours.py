"""Irregular operators over their attributes, ranks and versions, against an independent runtime.

Every combination runs on the reference target, and the first of each test is compiled too.
"""

import itertools

import numpy as np
import pytest

import baton
from baton.frontends.onnx import import_model
from tests.frontends.onnx.models import assert_agrees_at, by_reference, by_runtime, model_of, random_inputs
from tests.support import assert_same


def check(
    inputs, calls, outputs="y", opset=21, oracle=by_runtime, given=None, tolerance=None, **initializers
):
    for number, call in enumerate(calls):
        model = model_of(inputs, f"{outputs} = {call}", outputs, opset, **initializers)
        arrays = random_inputs(model, n=2, h=5, w=6) | (given or {})
        expected = oracle(model, arrays)
        for target in ("reference", "cpu")[: 1 if number else 2]:
            try:
                assert_same(list(baton.compile(model, target).run(arrays).values()), expected, tolerance)
            except AssertionError as error:
                error.add_note(f"{call} on {target}")
                raise


def each(template, *choices):
    return [template.format(*values) for values in itertools.product(*choices)]


ALIGNMENTS = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resize(mode):
    template = f'Resize<mode="{mode}", ' + 'coordinate_transformation_mode="{}">(x, "", {})'
    calls = each(template, ALIGNMENTS, ["up", "down", '"", sizes'])
    scales = {"up": [1, 1, 1.5, 1.75], "down": [1, 1, 0.7, 0.6], "sizes": [1, 2, 3, 11]}
    check("float[1, 2, h, w] x", calls, tolerance=1e-4, **scales)


def test_resize_on_chosen_axes_keeping_the_aspect_ratio():
    template = (
        'Resize<mode="linear", antialias={}, axes=[-1, 1], keep_aspect_ratio_policy="{}">(x, "", "", s)'
    )
    calls = each(template, [1, 0], ["not_larger", "not_smaller", "stretch"])
    check("float[2, 7, 9] x", calls, oracle=by_reference, s=[4, 5])


def test_resize_of_a_region():
    cropping = 'coordinate_transformation_mode="tf_crop_and_resize", extrapolation_value=7.0'
    template = 'Resize<mode="{}", ' + cropping + '>(x, roi, "", s)'
    check("float[h, w] x", each(template, ["linear", "nearest"]), roi=[0.1, -0.2, 0.8, 1.1], s=[4, 7])


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_old_versions_of_resize(mode):
    image, scales = "float[1, 2, h, w] x", {"up": [1, 1, 2, 1.5], "mixed": [1, 1, 0.6, 2.5]}
    check(image, [f'Upsample<mode="{mode}", scales=[1.0, 1.0, 2.0, 3.0]>(x)'], opset=7)
    check(image, [f'Upsample<mode="{mode}">(x, up)'], opset=9, **scales)
    check(image, each('Resize<mode="{}">(x, {})', [mode], ["mixed", "up"]), opset=10, **scales)
    calls = [f'Resize<mode="{mode}">(x, none, none, s)']
    check(image, calls, opset=11, none=np.zeros(0, np.float32), s=[1, 2, 3, 7])


def test_resizing_a_symbolic_image_by_a_plain_scale_is_one_segment():
    model = model_of("float[n, 3, h, w] x", 'y = Resize(x, "", s)', s=[1, 1, 2, 0.5])
    assert str(import_model(model).main.body.type) == "f32[n, 3, h * 2, w // 2]"
    assert len(baton.compile(model).program.segments) == 1


def test_transposed_convolution():
    geometry = [
        "strides=[2, 3], pads=[1, 0, 2, 1], output_padding=[1, 2]",
        "dilations=[2, 1], strides=[1, 2]",
        *each('strides=[2, 2], auto_pad="{}"', ["SAME_UPPER", "SAME_LOWER", "VALID"]),
        *each("strides=[2, 2], output_shape={}", [[10, 12], [8, 11], [12, 13]]),
    ]
    inputs = "float[n, 4, h, w] x, float[4, 3, 3, 3] k, float[6] b"
    check(inputs, each("ConvTranspose<group=2, {}>(x, k, b)", geometry))
    check("float[1, 2, w] x, float[2, 1, 4] k", ["ConvTranspose<strides=[2], pads=[1, 1]>(x, k)"], opset=9)


def test_deformable_convolution():
    inputs = "float[1, 4, 4, 4] x, float[2, 2, 2, 2] k, float[1, 16, 2, 4] o, float[2] b, float[1, 8, 2, 4] m"
    template = "DeformConv<group=2, offset_group=2, strides=[2, 1], pads=[0, 1, 0, 0]>(x, k, o{})"
    check(inputs, each(template, [", b, m", "", ', "", m']), oracle=by_reference)


@pytest.mark.parametrize("dtype", ["float", "uint8"])
def test_indices_of_max_pool(dtype):
    geometry = ["strides=[2, 2], pads=[1, 1, 1, 0], ceil_mode=1", "dilations=[2, 1]", 'auto_pad="SAME_LOWER"']
    calls = each("MaxPool<kernel_shape=[2, 3], {}, storage_order={}>(x)", geometry, [0, 1])
    check(f"{dtype}[n, 2, h, w] x", calls, "y, i")


def test_max_unpool_undoes_max_pool():
    pool = "kernel_shape=[2, 2], strides=[2, 2]"
    calls = each(f"MaxPool<{pool}>(x); z = MaxUnpool<{pool}>(y, i" + "{})", [", s"])
    model = model_of("float[1, 2, 5, 7] x", f"y, i = {calls[0]}", "z", s=[1, 2, 5, 7])
    arrays = random_inputs(model)
    assert_same([baton.compile(model)(**arrays)], by_runtime(model, arrays))


def test_grid_sample():
    template = 'GridSample<mode="{}", padding_mode="{}", align_corners={}>(x, g)'
    calls = each(template, ["bilinear", "nearest"], ["zeros", "border", "reflection"], [0, 1])
    check("float[n, 2, h, w] x, float[n, 3, 2, 2] g", calls, opset=16)


def test_affine_grid():
    check("float[2, 2, 3] x", each("AffineGrid<align_corners={}>(x, s)", [0, 1]), s=[2, 1, 3, 4])
    check("float[n, 3, 4] x", each("AffineGrid<align_corners={}>(x, s)", [1, 0]), s=[2, 1, 2, 3, 4])


BOXES = np.array(
    [[0.3, 0.6, 9.2, 7.9], [-5.1, 2.2, 18.3, 9.4], [4.5, 3.5, 4.6, 3.7], [30, 30, 41, 41]], np.float32
)


def test_roi_align():
    template = (
        'RoiAlign<output_height=2, output_width=3, spatial_scale=0.5, mode="{}", sampling_ratio={},'
        'coordinate_transformation_mode="{}">(x, boxes, images)'
    )
    calls = each(template, ["avg"], [0, 2], ["half_pixel", "output_half_pixel"])
    calls += each(template, ["max"], [0, 1], ["half_pixel"])
    check("float[n, 3, h, w] x", calls, boxes=BOXES, images=[0, 1, 1, 0])
    check("float[n, 3, h, w] x", ["RoiAlign(x, boxes, images)"], opset=10, boxes=BOXES, images=[0, 1, 1, 0])


def test_max_roi_pool():
    calls = each("MaxRoiPool<pooled_shape=[2, 3], spatial_scale={}>(x, boxes)", [0.5, 1.0])
    check("float[n, 3, h, w] x", calls, boxes=np.insert(BOXES, 0, [0, 1, 1, 0], axis=1))


@pytest.mark.parametrize("centred", [0, 1])
def test_non_max_suppression(centred):
    random = np.random.default_rng(0)
    boxes = random.uniform(1, 9, (2, 400, 4)).astype(np.float32)
    scores = random.integers(-50, 50, (2, 3, 400)).astype(np.float32)
    rest = [", many, high", ", few, low, low", ", many, low", ", few", ", minus, low"]
    calls = each("NonMaxSuppression<center_point_box={}>(b, s{})", [centred], rest)
    limits = {"many": [2**62], "few": [5], "minus": [-1], "high": [0.7], "low": [0.2]}
    check("float[n, w, 4] b, float[n, 3, w] s", calls, given={"b": boxes, "s": scores}, **limits)


@pytest.mark.parametrize("dtype", ["float", "int64"])
def test_top_k(dtype):
    check(f"{dtype}[n, 9, 4] x", each("TopK<axis={}, largest={}>(x, k)", [1, -1], [1, 0]), "y, i", k=[3])
    check("float[n, 9] x", ["TopK<k=2>(x)"], "y, i", opset=9)


def test_unique():
    x = np.random.default_rng(0).integers(0, 2, (9, 2, 1))
    calls = each("Unique<sorted={}{}>(x)", [0, 1], ["", ", axis=0", ", axis=-2"])
    check("int64[9, 2, 1] x", calls, "y, first, inverse, counts", given={"x": x})


def test_compress_and_non_zero():
    calls = ["Compress(x, c)", "Compress<axis=0>(x, c)", "Compress<axis=-1>(x, c)", "NonZero(c)"]
    check("float[h, w] x, bool[4] c", calls)


@pytest.mark.parametrize("dtype", ["float", "int32"])
def test_scatters(dtype):
    reductions = ["add", "mul", "max", "min"]
    calls = each('ScatterElements<axis=-1, reduction="{}">(x, i, u)', reductions)
    calls += each('ScatterND<reduction="{}">(x, rows, u)', reductions)
    check(f"{dtype}[h, 3] x, {dtype}[2, 3] u", calls, i=[[0, -3, 2], [1, 1, -1]], rows=[[-1], [4]])
    check(f"{dtype}[h, 3] x, {dtype}[1, 2] u", ["Scatter(x, i, u)"], opset=9, i=[[1, 3]])


def test_scans():
    calls = each("CumSum<exclusive={}, reverse={}>(x, {})", [1, 0], [1, 0], ["first", "last"])
    for dtype in ("double", "int32"):
        check(f"{dtype}[n, 3, w] x", calls, first=0, last=-1)


def test_masks():
    check("int64[n, h, w] x", each("Trilu<upper={}>(x{})", [0, 1], [", k", ""]), k=-2)
    check("float[h, w] x", each("EyeLike<k={}{}>(x)", [1, -2, 9], ["", ", dtype=7"]))
    for opset in (11, 13):
        check("float[n, 3, 4] x", each("Hardmax<axis={}>(x)", [1, 0, -1]), opset=opset)


def test_reverse_sequence():
    calls = ["ReverseSequence(x, lengths)", "ReverseSequence<time_axis=1, batch_axis=0>(x, lengths)"]
    check("float[3, 3, n] x", calls, lengths=[3, 1, 2])


def test_linear_algebra():
    calls = [
        "Det(x)",
        'Einsum<equation="bij,bkj->ki">(x, x)',
        *each("LpNormalization<p={}, axis={}>(x)", [1, 2], [0, -1]),
    ]
    check("float[n, 4, 4] x", calls)


def test_fourier_transforms():
    check(
        "float[n, 6, 5, 2] x",
        each("DFT<inverse={}>(x, {})", [0, 1], ['"", one', "four", "nine"]),
        one=1,
        four=4,
        nine=9,
        tolerance=1e-4,
    )
    check(
        "float[n, 6, 5, 1] x", each("DFT<axis={}, onesided={}>(x)", [1, 2], [1, 0]), opset=17, tolerance=1e-4
    )
    calls = each("DFT<inverse=1, onesided=1>(x{})", ["", ", nine"])
    check("float[2, 5, 2] x", calls, oracle=by_reference, nine=9)


def test_short_time_fourier_transform():
    calls = each("STFT<onesided={}>(x, step, {})", [1, 0], ["window", '"", size'])
    check("float[n, 23, 1] x, float[8] window", calls, step=3, size=6, tolerance=1e-4)


def test_windows_and_mel_weights():
    check("float[1] x", each("{}Window<periodic={}>(size)", ["Hann", "Hamming", "Blackman"], [0, 1]), size=9)
    constants = {"bands": 12, "size": 128, "rate": 16000, "low": 20.0, "high": 7600.0}
    check("float[1] x", ["MelWeightMatrix(bands, size, rate, low, high)"], **constants)


def test_columns_to_image():
    call = "Col2Im<strides=[2, 1], pads=[1, 0, 0, 1], dilations=[1, 2]>(x, image, block)"
    check("float[n, 12, 6] x", [call], image=[5, 5], block=[2, 3])


def test_n_grams():
    template = (
        'TfIdfVectorizer<mode="{}", min_gram_length={}, max_gram_length=2, max_skip_count={},'
        "ngram_counts=[0, 2], pool_int64s=[1, 2, 1, 2, 0, 0],"
        "ngram_indexes=[3, 0, 1, 2], weights=[0.5, 2.0, 3.0, 4.0]>(x)"
    )
    x = np.random.default_rng(0).integers(0, 3, (2, 6)).astype(np.int32)
    check("int32[n, w] x", each(template, ["TFIDF", "TF", "IDF"], [1, 2], [2, 0]), given={"x": x})


def test_a_spelled_out_log_softmax_keeps_a_small_loss():
    body = "m = ReduceMax(x, a); s = Sub(x, m); e = Exp(s); t = ReduceSum(e, a); l = Log(t); y = Sub(s, l)"
    y = baton.compile(model_of("float[2] x", body, a=[0]))(np.array([30, 0], np.float32))
    np.testing.assert_allclose(y, [-np.exp(-30), -30], rtol=1e-5)


def test_an_empty_auto_pad_is_none():
    body = 'y = MaxPool<kernel_shape=[2], strides=[2], ceil_mode=1, auto_pad="">(x)'
    assert_agrees_at(3, model_of("float[1, 2, 5] x", body))
