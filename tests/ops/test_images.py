"""Transposed convolution, resizing and sampling against ONNX Runtime."""

import itertools

import numpy as np
import pytest

import baton
from baton import graph, ops
from baton.graph.reference import apply_definition
from baton.ops.interpolation import MODES
from baton.ops.resizing import CROP, ROUNDINGS
from tests.frontends.onnx.models import by_runtime, model_of
from tests.support import assert_same


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def onnx_answer(name, *operands, opset=20, **attrs):
    """None stands for an operand that is left out."""
    given = {f"x{i}": x for i, x in enumerate(operands) if x is not None}
    spelled = ", ".join(f"{key}={value!r}" for key, value in attrs.items()).replace("'", '"')
    names = ", ".join("" if x is None else f"x{i}" for i, x in enumerate(operands))
    return by_runtime(model_of("", f"y = {name}<{spelled}>({names})", opset=opset, **given), {})[0]


def check(expected, op, *operands, **attrs):
    """The reference gives the answer, and so does the expansion, whether or not it sees constants."""
    call = op(*map(graph.constant, operands), **attrs)
    assert_same(graph.evaluate(call), expected)
    assert_same(apply_definition(op, operands, call.attrs), expected)
    assert_same(graph.evaluate(op.expand(call.args, call.attrs, None)), expected)


@pytest.mark.parametrize("seed", range(30))
def test_conv_transpose(seed):
    random = np.random.default_rng(seed)
    rank, groups = random.integers(1, 3, 2).tolist()
    size, strides, dilation = (random.integers(1, end, rank).tolist() for end in (5, 4, 3))
    padding, extra = random.integers(0, 3, (2, rank)), random.integers(0, strides).tolist()
    x, w = normal(2, 4, *(5, 6)[:rank]), normal(4, 3, *size)
    if seed % 3 == 0:
        w.flat[[1, -1]] = np.nan, np.inf  # They reach only the pixels that they are laid on.
    shared = {"strides": strides, "output_padding": extra}
    pads = padding.ravel().tolist()
    expected = onnx_answer("ConvTranspose", x, w, dilations=dilation, group=groups, pads=pads, **shared)
    check(expected, ops.conv_transpose, x, w, dilation=dilation, groups=groups, padding=padding.T, **shared)


@pytest.mark.parametrize("norm", [2.0, 0.0])
def test_computed_weights_are_convolved_only_if_they_come_out_finite(norm):
    x, v = normal(1, 2, 5), normal(2, 3, 4)
    norms = np.array([1.0, norm], "float32").reshape(2, 1, 1)
    call = ops.conv_transpose(graph.constant(x), ops.divide(*map(graph.constant, (v, norms))), strides=[2])
    expansion = call.op.expand(call.args, call.attrs, None)
    assert any(n.head is ops.conv for n in graph.walk(expansion)) == bool(norm)
    with np.errstate(divide="ignore"):
        assert_same(graph.evaluate(expansion), onnx_answer("ConvTranspose", x, v / norms, strides=[2]))


_ONNX_NAMES = {
    "coordinates": "coordinate_transformation_mode",
    "rounding": "nearest_mode",
    "cubic_a": "cubic_coeff_a",
    "extrapolation": "extrapolation_value",
}
_FILTERS = [
    *({"mode": "nearest", "rounding": rounding} for rounding in ROUNDINGS),
    {"mode": "linear"},
    {"mode": "cubic"},
    {"mode": "cubic", "cubic_a": -0.5, "exclude_outside": 1},
]


def onnx_resize(*operands, **attrs):
    return onnx_answer("Resize", *operands, **{_ONNX_NAMES.get(name, name): v for name, v in attrs.items()})


@pytest.mark.parametrize("how", _FILTERS, ids=str)
@pytest.mark.parametrize(
    "coordinates", ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
)
def test_resize_to_sizes(how, coordinates):
    x = normal(1, 2, 5, 8)
    for sizes in [(9, 3), (10, 1)]:
        expected = onnx_resize(x, None, None, np.array([1, 2, *sizes]), coordinates=coordinates, **how)
        check(expected, ops.resize, x, axes=(2, 3), sizes=sizes, coordinates=coordinates, **how)


@pytest.mark.parametrize("how", _FILTERS, ids=str)
@pytest.mark.parametrize("coordinates", ["half_pixel", "half_pixel_symmetric", "asymmetric"])
def test_resize_by_scales(how, coordinates):
    x, scales = normal(1, 2, 9, 5), np.array([1, 1, 0.6, 1.75], np.float32)
    expected = onnx_resize(x, None, scales, coordinates=coordinates, **how)
    check(
        expected, ops.resize, x, scales, axes=range(4), sizes=expected.shape, coordinates=coordinates, **how
    )


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("exclude_outside", [0, 1])
def test_resize_with_antialiasing(mode, exclude_outside):
    x, scales = normal(1, 2, 11, 9), np.array([1, 1, 0.3, 0.6], np.float32)
    how = {"mode": mode, "antialias": 1, "exclude_outside": exclude_outside}
    check(onnx_resize(x, None, scales, **how), ops.resize, x, scales[2:], axes=(2, 3), sizes=(3, 5), **how)
    expected = onnx_resize(x, None, None, np.array([1, 2, 4, 12]), **how)
    check(expected, ops.resize, x, axes=(2, 3), sizes=(4, 12), **how)


@pytest.mark.parametrize("mode", MODES)
def test_resize_a_region(mode):
    x, roi = normal(1, 2, 5, 8), np.array([[0, 0, 0.1, -0.2], [1, 1, 1.3, 0.9]], np.float32)
    how = {"mode": mode, "coordinates": CROP, "extrapolation": 7.0}
    expected = onnx_resize(x, roi.ravel(), None, np.array([1, 2, 4, 6]), **how)
    check(expected, ops.resize, x, np.ones(2), roi[:, 2:], axes=(2, 3), sizes=(4, 6), **how)


def test_a_scale_of_one_keeps_nan_in_its_own_item():
    x = np.array([[1.0, 2.0], [np.nan, np.inf], [3.0, 4.0]], np.float32)
    check(x, ops.resize, x, np.ones(2, np.float32), axes=(0, 1), sizes=(3, 2), mode="cubic")


@pytest.mark.parametrize(
    ("mode", "padding", "aligned"), list(itertools.product(MODES, ["zeros", "border", "reflection"], [0, 1]))
)
def test_grid_sample(mode, padding, aligned):
    for rank in (2,) if mode == "cubic" else (2, 3):
        x, grid = normal(2, 2, *(4, 5, 3)[:rank]), 1.5 * normal(2, *(3, 6, 2)[:rank], rank)
        expected = onnx_answer("GridSample", x, grid, mode=mode, padding_mode=padding, align_corners=aligned)
        check(expected, ops.grid_sample, x, grid, mode=mode, padding=padding, align_corners=aligned)


def test_deformable_conv():
    x, w, offsets, mask = normal(2, 4, 5, 6), normal(6, 2, 3, 2), normal(2, 24, 3, 5), normal(2, 12, 3, 5)
    theirs = {"strides": [2, 1], "pads": [1, 0, 1, 1], "dilations": [1, 2], "group": 2, "offset_group": 2}
    ours = {
        "strides": (2, 1),
        "padding": ((1, 1), (0, 1)),
        "dilation": (1, 2),
        "groups": 2,
        "offset_groups": 2,
    }
    expected = onnx_answer("DeformConv", x, w, offsets, None, mask, **theirs)
    check(expected, ops.deformable_conv, x, w, offsets, mask, **ours)


@pytest.mark.parametrize("mode", ["DCR", "CRD"])
def test_depth_to_space_and_back(mode):
    x, how = normal(2, 12, 2, 3), {"blocks": (2, 2), "by_channel": mode == "CRD"}
    expected = onnx_answer("DepthToSpace", x, blocksize=2, mode=mode)
    check(expected, ops.depth_to_space, x, **how)
    check(x, ops.space_to_depth, expected, **how)


def test_adaptive_bins_overlap():
    x = np.array([[[1.0, 5.0, 2.0, 8.0, 3.0]]])  # The bins are [0, 2), [1, 4) and [3, 5).
    check(np.array([[[3.0, 5.0, 5.5]]]), ops.adaptive_average_pool, x, sizes=(3,))
    check(np.array([[[5.0, 8.0, 8.0]]]), ops.adaptive_max_pool, x, sizes=(3,))


@pytest.mark.parametrize("level", [0, 3])
def test_a_tie_between_integer_pixels_goes_to_the_even_one(level):
    image = np.random.default_rng(0).integers(-128, 128, (50, 16, 3), "int8")
    x = graph.Var("x", type=graph.i8[image.shape])
    module = graph.Module.of([x], ops.resize(x, axes=(1, 2), sizes=(9, 6), mode="linear"))

    def weights(n, size):
        """Whole numbers, that sum to `2 * size`."""
        centres = np.clip((2 * np.arange(size) + 1) * n - size, 0, 2 * size * (n - 1))
        return np.maximum(2 * size - abs(centres[:, None] - 2 * size * np.arange(n)), 0)

    expected = np.rint(weights(16, 9) @ image.astype(int) @ weights(3, 6).T / (18 * 12))
    for target in ("cpu", "reference"):
        np.testing.assert_array_equal(baton.compile(module, target, opt_level=level)(image), expected)
