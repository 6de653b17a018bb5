"""topi's functions against NumPy and PyTorch."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import baton
from baton import loops, tensor, tvm
from baton.tvm import relay, te, topi
from tests.support import assert_same


def random(*shape):
    return np.random.default_rng(len(shape) + sum(shape)).standard_normal(shape).astype("float32")


def defined(function, arrays):
    inputs = [te.placeholder(x.shape, x.dtype.name) for x in arrays]
    result = function(*inputs)
    return inputs, result if isinstance(result, list) else [result]


def evaluated(function, *arrays):
    """On the loop evaluator."""
    inputs, outputs = defined(function, arrays)
    results = [np.empty(topi.utils.get_const_tuple(y.shape), y.dtype) for y in outputs]
    loops.run(tensor.lower([x.tensor for x in inputs + outputs]), [*arrays, *results])
    return results


def run(schedule, tensors, arrays, shapes=None):
    outputs = tensors[len(arrays) :]
    results = [
        tvm.nd.empty(shape, y.dtype)
        for y, shape in zip(outputs, shapes or [y.shape for y in outputs], strict=True)
    ]
    tvm.build(schedule, tensors, "llvm")(*map(tvm.nd.array, arrays), *results)
    return [y.numpy() for y in results]


def by_torch(function, *arrays, **options):
    return function(*map(torch.tensor, arrays), **options).numpy()


A, B, V, IMAGE, FILTERS = random(3, 4), random(4, 5), random(4), random(1, 2, 5, 6), random(3, 2, 3, 3)
DEPTHWISE, CUBE, WHOLE = random(2, 2, 3, 3), random(2, 3, 4), np.array([[7, -3, 2, 0]], "int32")
CONVOLVED = by_torch(F.conv2d, IMAGE, FILTERS, stride=2, padding=1)

CASES = {
    "exp": (lambda a: topi.exp(x=a), [A], np.exp(A)),
    "add": (topi.add, [A, V], A + V),
    "number": (lambda a: topi.subtract(2, a), [A], 2 - A),
    "promoted": (topi.multiply, [A, WHOLE], A * WHOLE.astype("float32")),
    "integers": (lambda a: topi.floor_divide(a, 2), [WHOLE], WHOLE // 2),
    "greater": (lambda a: topi.greater(a, te.const(0.5, a.dtype)), [A], A > 0.5),
    "where": (topi.where, [A > 0, A, V], np.where(A > 0, A, V)),
    "clip": (lambda a: topi.clip(a, -0.5, 1), [A], A.clip(-0.5, 1)),
    "cast": (lambda a: topi.cast(a, "int8"), [WHOLE], WHOLE.astype("int8")),
    "identity": (topi.identity, [A], A),
    "elemwise_sum": (lambda a, b: topi.elemwise_sum([a, b, a]), [A, A * 2], A * 4),
    "full": (lambda: topi.full((2, 3), "int32", 7), [], np.full((2, 3), 7, "int32")),
    "full_like": (lambda a: topi.full_like(a, 1.5), [A], np.full_like(A, 1.5)),
    "arange": (lambda: topi.arange(1, 9, 3), [], np.arange(1, 9, 3, "float32")),
    "shape": (topi.shape, [A], np.array([3, 4], "int32")),
    "sum": (lambda a: topi.sum(a, axis=(0, 2), keepdims=True), [CUBE], CUBE.sum((0, 2), keepdims=True)),
    "argmax": (lambda a: topi.argmax(a, axis=1), [A], A.argmax(1).astype("int32")),
    "cumsum": (lambda a: topi.cumsum(a, 1), [A], A.cumsum(1)),
    "reshape": (lambda a: topi.reshape(a, (2, 6)), [A], A.reshape(2, 6)),
    "transpose": (topi.transpose, [A], A.T),
    "flip": (lambda a: topi.flip(a, 1), [A], A[:, ::-1]),
    "expand_dims": (lambda a: topi.expand_dims(a, 1), [A], A[:, None]),
    "concatenate": (lambda a, b: topi.concatenate((a, b), 1), [A, A], np.hstack([A, A])),
    "split": (lambda a: topi.split(a, 2, 1), [A], np.split(A, 2, 1)),
    "strided_slice": (lambda a: topi.strided_slice(a, [0, 1], [3, 4], [2, 1]), [A], A[::2, 1:]),
    "take": (lambda a, i: topi.take(a, i, axis=1), [A, WHOLE], A.take(WHOLE, 1, mode="clip")),
    "one_hot": (
        lambda i: topi.one_hot(i, 1, 0, 3, -1, "float32"),
        [WHOLE],
        (WHOLE[..., None] == [0, 1, 2]).astype("float32"),
    ),
    "topk": (lambda a: topi.topk(a, 2), [V], [np.sort(V)[:1:-1], np.argsort(-V)[:2]]),
    "narrow_and_number": (lambda a: topi.add(a, 100), [np.uint8([200])], np.int32([300])),
    "root_of_integers": (topi.sqrt, [np.int32([9])], np.float32([3])),
    "last_argmax": (lambda a: topi.argmax(a, 1, False, True), [np.float32([[3, 1, 3]])], np.int32([2])),
    "argsort": (lambda a: topi.argsort(a, None, 0, 0), [A], np.argsort(-A, 0).astype("float32")),
    "argsort_of_some": (topi.argsort, [np.float32([[3, 2, 1, 0]]), np.int32([3])], np.int32([[2, 1, 0, 3]])),
    "searchsorted": (topi.searchsorted, [np.sort(V), A], np.searchsorted(np.sort(V), A)),
    "argwhere": (
        topi.argwhere,
        [np.zeros((4, 2), "int32"), WHOLE],
        np.int32([[0, 0], [0, 1], [0, 2], [0, 0]]),
    ),
    "adv_index": (lambda a, i: topi.adv_index(a, [i, i]), [A, np.int32([2, 0])], A[[2, 0], [2, 0]]),
    "lrn": (
        lambda x: topi.nn.lrn(x, 3, 1, 0.3, 0.6, 1.5),
        [CUBE[..., None]],
        by_torch(F.local_response_norm, CUBE[..., None], size=3, alpha=0.3, beta=0.6, k=1.5),
    ),
    "instance_norm": (
        lambda x, v: topi.nn.instance_norm(x, v, v, [2]),
        [CUBE, V],
        by_torch(F.instance_norm, CUBE) * V + V,
    ),
    "group_norm": (
        lambda x, v: topi.nn.group_norm(x, v, v, 2, 2, [1], 0.5),
        [CUBE, V],
        by_torch(F.group_norm, CUBE.swapaxes(1, 2), num_groups=2, eps=0.5).swapaxes(1, 2) * V + V,
    ),
    "batch_norm_in_training": (
        lambda a, v: topi.nn.batch_norm(a, v, v, v, v, 1, 0.5, False, None, True, 0.25),
        [A, V],
        [(A - A.mean(0)) / np.sqrt(A.var(0) + 0.5) * V, 0.75 * V + A.mean(0) / 4, 0.75 * V + A.var(0) / 4],
    ),
    "mirror_pad": (
        lambda a: topi.nn.mirror_pad(a, [1, 2], [0, 1]),
        [A],
        np.pad(A, [(1, 0), (2, 1)], "symmetric"),
    ),
    "space_to_batch_and_back": (
        lambda x: topi.nn.batch_to_space_nd(topi.nn.space_to_batch_nd(x, [2], [1], [2], 7), [2], [0], [1]),
        [CUBE],
        np.pad(CUBE, [(0, 0), (1, 1), (0, 0)], constant_values=7),
    ),
    "upsampling_to_a_shape": (
        lambda x: topi.nn.upsampling(x, 1, 1, "NCHW", "bilinear", True, (1, 2, 7, 9)),
        [IMAGE],
        by_torch(F.interpolate, IMAGE, size=(7, 9), mode="bilinear", align_corners=True),
    ),
    "grouped_conv1d": (
        lambda x, w: topi.nn.conv1d(x, w, 1, 0, 1, 2),
        [IMAGE[:, :, 0], FILTERS[:2, :1, 0]],
        by_torch(F.conv1d, IMAGE[:, :, 0], FILTERS[:2, :1, 0], groups=2),
    ),
    "conv2d_nhwc_of_bytes": (
        lambda x: topi.nn.conv2d_nhwc(x, x, 1, 0, 1),
        [np.full((1, 1, 1, 1), 100, "int8")],
        np.full((1, 1, 1, 1), 10000, "float32"),
    ),
    "matmul": (lambda a, b: topi.matmul(a, b, True, True), [B, A], B.T @ A.T),
    "tensordot": (lambda a, b: topi.tensordot(a, b, ([2, 1], [1, 0])), [CUBE, A], np.tensordot(CUBE, A)),
    "einsum": (lambda a, b: topi.einsum("ij,jk->ki", a, b), [A, B], (A @ B).T),
    "relu": (topi.nn.relu, [A], np.maximum(A, 0)),
    "softmax": (topi.nn.softmax, [A], by_torch(F.softmax, A, dim=-1)),
    "layer_norm": (
        lambda a, v: topi.nn.layer_norm(a, v, None, [1]),
        [A, V],
        by_torch(F.layer_norm, A, normalized_shape=[4]) * V,
    ),
    "flatten": (topi.nn.flatten, [CUBE], CUBE.reshape(2, 12)),
    "dense": (topi.nn.dense, [A, A, V[:3]], A @ A.T + V[:3]),
    "batch_matmul": (topi.nn.batch_matmul, [CUBE, CUBE], CUBE @ CUBE.swapaxes(1, 2)),
    "pad": (lambda a: topi.nn.pad(a, [1, 0], [0, 2], 3), [A], np.pad(A, [(1, 0), (0, 2)], constant_values=3)),
    "conv2d": (lambda x, w: topi.nn.conv2d(x, w, 2, "SAME", 1), [IMAGE, FILTERS], CONVOLVED),
    "conv2d_nhwc": (
        lambda x, w: topi.nn.conv2d_nhwc(x, w, (2, 2), (1, 1), 1),
        [IMAGE.transpose(0, 2, 3, 1), FILTERS.transpose(2, 3, 1, 0)],
        CONVOLVED.transpose(0, 2, 3, 1),
    ),
    "depthwise": (
        lambda x, w: topi.nn.depthwise_conv2d_nchw(x, w, 1, 2, 2),
        [IMAGE, DEPTHWISE],
        by_torch(F.conv2d, IMAGE, DEPTHWISE.reshape(4, 1, 3, 3), padding=2, dilation=2, groups=2),
    ),
    "depthwise_nhwc": (
        lambda x, w: topi.nn.depthwise_conv2d_nhwc(x, w, 1, "VALID", 1),
        [IMAGE.transpose(0, 2, 3, 1), DEPTHWISE.transpose(2, 3, 0, 1)],
        by_torch(F.conv2d, IMAGE, DEPTHWISE.reshape(4, 1, 3, 3), groups=2).transpose(0, 2, 3, 1),
    ),
    "conv1d": (
        lambda x, w: topi.nn.conv1d(x, w, 1, "SAME"),
        [IMAGE[:, :, 0], FILTERS[:, :, 0]],
        by_torch(F.conv1d, IMAGE[:, :, 0], FILTERS[:, :, 0], padding=1),
    ),
    "conv3d": (
        lambda x, w: topi.nn.conv3d_ncdhw(x, w, 2, (0, 1, 1), 1, 1),
        [IMAGE[:, :, None], FILTERS[:, :, None]],
        CONVOLVED[:, :, None],
    ),
    "conv2d_transpose": (
        lambda x, w: topi.nn.conv2d_transpose_nchw(x, w, (2, 2), 1, "float32", (1, 0)),
        [CONVOLVED, FILTERS],
        by_torch(F.conv_transpose2d, CONVOLVED, FILTERS, stride=2, padding=1, output_padding=(1, 0)),
    ),
    "pool2d": (
        lambda x: topi.nn.pool2d(x, (3, 3), (2, 2), (1, 1), (1, 1, 1, 1), "avg"),
        [IMAGE],
        by_torch(F.avg_pool2d, IMAGE, kernel_size=3, stride=2, padding=1),
    ),
    "global_pool": (lambda x: topi.nn.global_pool(x, "max"), [IMAGE], IMAGE.max((2, 3), keepdims=True)),
    "resize": (
        lambda x: topi.image.resize2d(x, [0.0] * 4, (3, 4)),
        [IMAGE],
        by_torch(F.interpolate, IMAGE, size=(3, 4), mode="bilinear"),
    ),
    "roi_pool": (
        lambda x, rois: topi.vision.rcnn.roi_pool_nchw(x, rois, 1, 1.0),
        [IMAGE, np.array([[0, 1, 2, 3, 4]], "float32")],
        IMAGE[:, :, 2:5, 1:4].max((2, 3), keepdims=True),
    ),
    "multibox_prior": (
        lambda x: topi.cuda.ssd.multibox_prior(x, [0.5]),
        [random(1, 1, 1, 2)],
        np.array([[[0.125, 0.25, 0.375, 0.75], [0.625, 0.25, 0.875, 0.75]]], "float32"),
    ),
}


def listed(expected):
    return expected if isinstance(expected, list) else [expected]


@pytest.mark.parametrize("name", CASES)
def test_a_function_computes_what_numpy_does(name):
    function, arrays, expected = CASES[name]
    assert_same(evaluated(function, *arrays), listed(expected))


@pytest.mark.parametrize(
    "name", ["promoted", "argmax", "cumsum", "split", "softmax", "dense", "conv2d", "multibox_prior"]
)
def test_the_generic_schedule_keeps_the_answer(name):
    function, arrays, expected = CASES[name]
    inputs, outputs = defined(function, arrays)
    assert_same(run(topi.generic.schedule_injective(outputs), inputs + outputs, arrays), listed(expected))


def test_the_generic_schedule_uses_threads_and_vectors_on_symbolic_extents():
    x = te.placeholder((te.var("n"), te.var("m"), te.var("k")))
    y = topi.add(topi.exp(x), 1)
    schedule = topi.x86.schedule_elemwise(y)
    kinds = [
        s.kind for s in loops.ir.walk(tvm.lower(schedule, [x, y])["main"].native.body) if hasattr(s, "kind")
    ]
    assert kinds.count(loops.LoopKind.PARALLEL) == kinds.count(loops.LoopKind.VECTORIZED) == 1
    assert_same(run(schedule, [x, y], [CUBE], [CUBE.shape]), [np.exp(CUBE) + 1])


def test_dense_is_one_reduction_that_can_be_scheduled():
    (x, w), (y,) = defined(topi.nn.dense, [A, B.T])
    assert y.op.input_tensors == [x, w]
    schedule, (i, j), (k,) = te.create_schedule(y.op), y.op.axis, y.op.reduce_axis
    outer, inner = schedule[y].split(k, factor=3)
    schedule[y].reorder(i, outer, inner, j)
    assert_same(run(schedule, [x, w, y], [A, B.T]), [A @ B])


def test_a_convolution_is_padding_and_then_one_reduction():
    (x, w), (y,) = defined(CASES["conv2d"][0], [IMAGE, FILTERS])
    schedule, (n, f, i, j), (c, u, v) = te.create_schedule(y.op), y.op.axis, y.op.reduce_axis
    schedule[y.op.input_tensors[0]].compute_inline()
    schedule[y].reorder(n, f, c, i, u, v, j)
    schedule[y].parallel(f)
    assert_same(run(schedule, [x, w, y], [IMAGE, FILTERS]), [CONVOLVED])


def test_a_custom_operator_may_be_written_with_topi():
    relay.op.register("topi_gate")
    relay.op.get("topi_gate").add_type_rel("Identity")
    relay.op.register_compute(
        "topi_gate", lambda attrs, xs, _: [topi.multiply(xs[0], topi.nn.softmax(xs[0]))]
    )
    x = relay.var("x", shape=(relay.Any(), 4))
    mod = tvm.IRModule.from_expr(relay.Call(relay.op.get("topi_gate"), [x]))
    assert_same(relay.create_executor("vm", mod).evaluate()(A).numpy(), A * by_torch(F.softmax, A, dim=-1))


@pytest.mark.parametrize(
    ("function", "complaint"),
    [
        (lambda a: topi.tile(a, topi.cast(topi.max(a, 1), "int32")), "cannot depend on data"),
        (lambda a: topi.matmul(a, a), "4 columns"),
        (lambda a: topi.nn.dense(a, a, None, None, "4i"), "layout that one of TVM's tuners rewrote"),
        (
            lambda a: topi.image.resize1d(topi.expand_dims(a, 0), None, [2], output_shape=[1, 3, 5]),
            "output_shape is",
        ),
    ],
)
def test_what_has_no_tensor_expression_is_refused_with_its_line(function, complaint):
    with pytest.raises(baton.BatonError, match=complaint) as caught:
        defined(function, [A])
    assert "test_topi.py" in str(caught.value)
