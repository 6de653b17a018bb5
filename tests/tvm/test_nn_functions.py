"""The functions of `relay.nn` and `relay.image`, by position and by keyword, against NumPy."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from baton import tvm
from baton.tvm import relay
from tests.tvm.calls import Dynamic, case, check, f32, floats, i32


def windows(x, size, stride=1, dilation=1, pad=0, fill=0):
    """[batch, channels, *places, *window], with the same geometry on each axis."""
    rank = x.ndim - 2
    padded = np.pad(x, [(0, 0)] * 2 + [(pad, pad)] * rank, constant_values=fill)
    view = sliding_window_view(padded, [(size - 1) * dilation + 1] * rank, range(2, x.ndim))
    return view[:, :, *[np.s_[::stride]] * rank, *[np.s_[::dilation]] * rank]


def last(count):
    return tuple(range(-count, 0))


def convolved(x, w, *geometry):
    rank = x.ndim - 2
    products = np.tensordot(windows(x, w.shape[-1], *geometry), w, [(1, *last(rank)), (1, *last(rank))])
    return np.moveaxis(products, -1, 1)


def spread(x, stride, fill=0):
    result = np.full([*x.shape[:2], *((n - 1) * stride + 1 for n in x.shape[2:])], fill, x.dtype)
    result[:, :, *[np.s_[::stride]] * (x.ndim - 2)] = x
    return result


def enlarged(x, *factors):
    for axis, factor in enumerate(factors, x.ndim - len(factors)):
        x = x.repeat(factor, axis)
    return x


def channels_last(x):
    return np.moveaxis(x, 1, -1)


def normalised(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 0.1)


def cases_of_rank(n):
    x, w, axes = floats(1, 2, *[4] * n), floats(3, 2, *[2] * n), "DHW"[-n:]
    first, layouts = f"NC{axes}", {"layout": f"N{axes}C", "out_layout": ""}
    one, two = (1,) * n, (2,) * n
    conv = {"strides": two, "padding": 1, "dilation": two, "groups": 1, "channels": 3, "kernel_size": two}
    conv |= {"data_layout": f"N{axes}C", "kernel_layout": f"OI{axes}", "out_layout": first}
    yield case(
        f"nn.conv{n}d", convolved(x, w, 2, 2, 1), data=channels_last(x), weight=w, **conv, out_dtype="float32"
    )
    yield case(f"nn.conv{n}d", convolved(x, w), data=x, weight=w)
    conv |= {"padding": (0,) * n + one, "dilation": 1, "data_layout": first, "kernel_layout": f"IO{axes}"}
    expected = convolved(spread(x, 2), np.flip(w, last(n)), 1, 1, 1)
    yield case(
        f"nn.conv{n}d_transpose",
        expected,
        data=x,
        weight=w.swapaxes(0, 1),
        **conv,
        output_padding=one,
        out_dtype="",
    )
    pool = {"data": channels_last(x), "pool_size": two, "strides": (3,) * n, "dilation": two, "padding": one}
    pool |= {**layouts, "ceil_mode": False}
    yield case(f"nn.max_pool{n}d", channels_last(windows(x, 2, 3, 2, 1, -np.inf).max(last(n))), **pool)
    yield case(
        f"nn.avg_pool{n}d",
        channels_last(windows(x, 2, 3, 2, 1).mean(last(n))),
        **pool,
        count_include_pad=True,
    )
    for kind, fold in [("max", np.max), ("avg", np.mean)]:
        whole, halves = fold(x, last(n), keepdims=True), fold(windows(x, 2, 2), last(n))
        yield case(f"nn.global_{kind}_pool{n}d", channels_last(whole), data=channels_last(x), **layouts)
        yield case(
            f"nn.adaptive_{kind}_pool{n}d",
            channels_last(halves),
            data=channels_last(x),
            output_size=two,
            **layouts,
        )
    resize = {
        "roi": None,
        "layout": first,
        "method": "nearest_neighbor",
        "coordinate_transformation_mode": "asymmetric",
    }
    resize |= {
        "rounding_method": "floor",
        "cubic_alpha": -0.5,
        "cubic_exclude": 0,
        "extrapolation_value": 0.0,
    }
    size = Dynamic((8, 8)) if n == 2 else (8,) * n
    yield case(f"image.resize{n}d", enlarged(x, *two), data=x, size=size, **resize, out_dtype="float32")


x, w, grad, a, b = floats(2, 4, 4, 4), floats(3, 4, 2, 2), floats(2, 3, 3, 3), floats(3, 4), floats(5, 4)
gamma, beta, mean, variance = floats(4, 4, low=0.5)
affine, ending = {"data": x, "gamma": gamma, "beta": beta}, {"epsilon": 0.1, "center": False, "scale": True}
conv = {"strides": (1, 1), "padding": (0, 0), "dilation": (1, 1)}
shape = {"groups": 1, "channels": 3, "kernel_size": (2, 2)}
layouts = {"data_layout": "NCHW", "kernel_layout": "OIHW"}
pooled = windows(x, 2, 2).max(last(2))
pool = {"out_grad": pooled, "data": x, "pool_size": (2, 2), "strides": (2, 2), "padding": (0, 0)}
pool |= {"layout": "NCHW", "out_layout": "", "ceil_mode": False}
soft = np.exp(a) / np.exp(a).sum(0)
widths = ((0, 0), (0, 1), (1, 2), (2, 0))
squares = sliding_window_view(np.pad(a**2, [(0, 0), (1, 1)]), 3, 1).sum(-1)
in_batch = np.pad(x, [(0, 0), (1, 1), (0, 0), (0, 0)], constant_values=7).reshape(2, 3, 2, 4, 4)
grid = f32([np.meshgrid(*[np.linspace(-1, 1, 4)] * 2)] * 2)
ramp = f32([[[[0, 3], [6, 9]]]])
smooth = np.add.outer(2 * np.arange(4.0), np.arange(4.0))[None, None]


def per_channel(v):
    return v[:, None, None]


CASES = [
    *(each for rank in (1, 2, 3) for each in cases_of_rank(rank)),
    case(
        "nn.deformable_conv2d",
        convolved(x, w),
        data=x,
        offset=np.zeros((2, 8, 3, 3), "float32"),
        weight=w,
        **conv,
        deformable_groups=1,
        **shape,
        **layouts,
        out_layout="",
        out_dtype="",
    ),
    case(
        "nn.conv2d_backward_weight",
        np.einsum("nchwij,nohw->ocij", windows(x, 2), grad),
        grad=grad,
        data=x,
        **conv,
        **shape,
        grad_layout="NCHW",
        **layouts,
        out_dtype="",
    ),
    case("nn.dense", a @ b.T, data=a, weight=b, units=5, out_dtype="float32"),
    case(
        "nn.matmul",
        a @ b.T,
        tensor_a=a.T,
        tensor_b=b,
        units=5,
        out_dtype="",
        transpose_a=True,
        transpose_b=True,
    ),
    case(
        "nn.batch_matmul",
        x[0].mT @ x[1, :1],
        tensor_a=x[0],
        tensor_b=x[1, :1],
        out_dtype="",
        transpose_a=True,
        transpose_b=False,
    ),
    case("nn.bias_add", x + beta, data=x, bias=beta, axis=-1),
    case("nn.max_pool2d_grad", x * (x == enlarged(pooled, 2, 2)), **pool),
    case("nn.avg_pool2d_grad", enlarged(pooled, 2, 2) / 4, **pool, count_include_pad=False),
    case("nn.relu", np.maximum(x, 0), data=x),
    case("nn.leaky_relu", np.maximum(x, x / 4), data=x, alpha=0.25),
    case("nn.prelu", np.where(x > 0, x, x * gamma), data=x, alpha=gamma, axis=3),
    case("nn.softmax", soft, data=a, axis=0),
    case("nn.fast_softmax", soft, data=a, axis=0),
    case("nn.log_softmax", np.log(soft), data=a, axis=0),
    case("nn.batch_flatten", x.reshape(2, -1), data=x),
    case("nn.dropout", x, data=x, rate=0.3),
    case("nn.dropout_raw", [x, np.ones_like(x)], data=x, rate=0.3),
    case(
        "nn.batch_norm",
        [(x - mean) / np.sqrt(variance + 0.1) * gamma, mean, variance],
        **affine,
        moving_mean=mean,
        moving_var=variance,
        axis=3,
        **ending,
    ),
    case("nn.layer_norm", normalised(x, 1) * per_channel(gamma), **affine, axis=1, **ending),
    case("nn.instance_norm", normalised(x, (1, 2)) * gamma, **affine, axis=3, **ending),
    case(
        "nn.group_norm",
        normalised(x.reshape(2, 2, -1), 2).reshape(x.shape) * per_channel(gamma),
        **affine,
        num_groups=2,
        axis=1,
        **ending,
    ),
    case(
        "nn.lrn", a / (1.5 + 0.3 * squares / 3) ** 0.5, data=a, size=3, axis=1, bias=1.5, alpha=0.3, beta=0.5
    ),
    case(
        "nn.l2_normalize", a / np.sqrt(np.maximum((a**2).sum(1, keepdims=True), 4)), data=a, eps=4.0, axis=[1]
    ),
    case(
        "nn.pad",
        np.pad(x, widths, constant_values=7),
        data=x,
        pad_width=Dynamic(widths),
        pad_value=7,
        pad_mode="constant",
    ),
    case("nn.pad", np.pad(x, widths, "edge"), data=x, pad_width=widths, pad_value=f32(0), pad_mode="edge"),
    case("nn.mirror_pad", np.pad(x, widths, "reflect"), data=x, pad_width=widths, mode="REFLECT"),
    case("nn.dilate", spread(x, 2, 7), data=x, strides=(1, 1, 2, 2), dilation_value=7.0),
    case(
        "nn.upsampling",
        enlarged(x, 2, 3),
        data=x,
        scale_h=Dynamic(2, "float32"),
        scale_w=Dynamic(3, "float32"),
    ),
    case(
        "nn.upsampling",
        smooth,
        data=ramp,
        scale_h=2,
        scale_w=2,
        layout="NCHW",
        method="bilinear",
        align_corners=True,
    ),
    case(
        "nn.upsampling3d",
        enlarged(x[None], 2, 1, 3),
        data=x[None],
        **{f"scale_{axis}": Dynamic(n, "float32") for axis, n in zip("dhw", (2, 1, 3), strict=True)},
        layout="NCDHW",
        method="nearest_neighbor",
        coordinate_transformation_mode="asymmetric",
    ),
    case(
        "nn.depth_to_space",
        x.reshape(2, 2, 2, 4, 4).transpose(0, 3, 1, 4, 2).reshape(2, 1, 8, 8),
        data=x,
        block_size=2,
        layout="NCHW",
        mode="CRD",
    ),
    case(
        "nn.space_to_depth",
        x.reshape(2, 2, 2, 2, 2, 4).swapaxes(2, 3).reshape(2, 2, 2, 16),
        data=x,
        block_size=2,
        layout="NHWC",
    ),
    case(
        "nn.space_to_batch_nd",
        np.moveaxis(in_batch, 2, 0).reshape(4, 3, 4, 4),
        data=x,
        block_shape=[2],
        paddings=[[1, 1]],
        pad_value=7,
    ),
    case(
        "nn.batch_to_space_nd",
        x,
        data=np.moveaxis(in_batch, 2, 0).reshape(4, 3, 4, 4),
        block_shape=[2],
        crops=[[1, 1]],
    ),
    case("nn.fifo_buffer", np.concatenate([b[3:], a]), data=a, buffer=b, axis=0),
    case(
        "nn.correlation",
        (x * x[::-1]).mean(1, keepdims=True),
        data1=x,
        data2=x[::-1],
        kernel_size=1,
        max_displacement=0,
        stride1=1,
        stride2=1,
        padding=0,
        is_multiply=True,
        layout="NCHW",
    ),
    case("nn.cross_entropy", -(a * np.log(soft)).sum() / 3, predictions=soft, targets=a),
    case("nn.cross_entropy_with_logits", -(a * soft).sum() / 3, predictions=soft, targets=a),
    case(
        "nn.nll_loss",
        -(a[0, 3] * gamma[3] + a[2, 0] * gamma[0]),
        predictions=a,
        targets=i32([3, 1, 0]),
        weights=gamma,
        reduction="sum",
        ignore_index=1,
    ),
    case(
        "image.resize",
        smooth,
        data=ramp,
        size=(4, 4),
        layout="NCHW",
        method="bilinear",
        coordinate_transformation_mode="align_corners",
    ),
    case(
        "image.crop_and_resize",
        smooth,
        data=ramp,
        boxes=f32([[0, 0, 1, 1]]),
        box_indices=i32([0]),
        crop_size=(4, 4),
        layout="NCHW",
        method="bilinear",
        extrapolation_value=0,
        out_dtype="float32",
    ),
    case(
        "image.dilation2d",
        (windows(x, 2, 2) + w[0][:, None, None]).max(last(2)),
        data=x,
        weight=w[0],
        strides=(2, 2),
        padding=(0, 0),
        dilations=(1, 1),
        data_layout="NCHW",
        kernel_layout="IHW",
        out_dtype="",
    ),
    case("image.affine_grid", grid, data=f32([np.eye(2, 3)] * 2), target_shape=(4, 4)),
    case(
        "image.grid_sample",
        x.mT,
        data=x,
        grid=grid[:, ::-1],
        method="bilinear",
        layout="NCHW",
        padding_mode="border",
        align_corners=True,
    ),
]


@pytest.mark.parametrize(("path", "expected", "arguments"), CASES)
def test_function_agrees_with_numpy(path, expected, arguments):
    check(path, expected, arguments)


@pytest.mark.parametrize(
    ("arguments", "meaning"),
    [
        (((1, 1), "NHWC", True), {"padding": 1, "layout": "NHWC", "ceil_mode": True}),
        (((0, 1),), {"padding": (0, 1)}),
        (((1, 1, 2, 2),), {"padding": (1, 1, 2, 2)}),
        (((2, 2),), {"dilation": 2}),
        (((2, 2), (1, 1)), {"dilation": 2, "padding": 1}),
    ],
)
def test_a_pool_takes_the_old_order_where_it_can_be_told(arguments, meaning):
    data = relay.var("data")
    for pool in (relay.nn.max_pool2d, relay.nn.avg_pool2d):
        tvm.ir.assert_structural_equal(pool(data, 3, 2, *arguments), pool(data, 3, 2, **meaning))
