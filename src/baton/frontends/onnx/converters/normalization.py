"""Normalisations, softmax among them."""

from __future__ import annotations

from collections.abc import Sequence

from baton import graph, ops
from baton.frontends.builders import as_float, as_matrix, flattened, reshape
from baton.frontends.onnx.contrib import FLOATS
from baton.frontends.onnx.converters.windows import lp_norm
from baton.frontends.onnx.operation import Operation
from baton.frontends.onnx.registry import converts, converts_contrib
from baton.frontends.onnx.tensors import element_type
from baton.graph import Node
from baton.ops.elementwise import as_dtype
from baton.ops.shape import require_broadcast
from baton.tensor import axis_of, dims, require_shape, same_dtype


@converts("Softmax", "LogSoftmax")
def softmax(node: Operation) -> Node:
    x, normalize = node[0], ops.softmax if node.operator == "Softmax" else ops.log_softmax
    axis = axis_of(node.attrs["axis"], x.rank)
    if node.version >= 13 or axis == x.rank - 1:
        return normalize(x, axis=axis)
    return reshape(normalize(as_matrix(x, axis), axis=1), x.shape)


@converts("Hardmax")
def hardmax(node: Operation) -> Node:
    x, axis = node[0], axis_of(node.attrs["axis"], node[0].rank)
    if node.version < 13:
        x, axis = as_matrix(x, axis), 1
    on, off = (graph.constant(value, x.dtype) for value in (1, 0))
    return reshape(
        ops.one_hot(ops.argmax(x, axis=axis), on, off, depth=x.shape[axis], axis=axis), node[0].shape
    )


@converts("LpNormalization")
def lp_normalization(node: Operation) -> Node:
    x, axes = as_float(node[0]), (node.attrs["axis"],)
    norm = lp_norm(x, node.choice("p", 2, 1), lambda y: ops.reduce_sum(y, axes=axes, keepdims=True))
    return as_dtype(ops.where(ops.equal(norm, 0), 0, ops.divide(x, norm)), node[0].dtype)


@converts("BatchNormalization")
def batch_normalization(node: Operation) -> list[Node]:
    x, *parameters = node.operands
    if x.rank == 1 or not node.attrs.get("spatial", 1):
        # Every element of an item is then a channel of its own.
        x = as_matrix(x, 1)
        parameters = [flattened(p) for p in parameters]
    running = []
    if node.attrs.get("training_mode", node.output_count > 1):
        moments = [flattened(y) for y in _moments(x, [0, *range(2, x.rank)])]
        for old, new in zip(parameters[2:], moments, strict=True):
            change = ops.multiply(ops.subtract(new, as_dtype(old, new.dtype)), 1 - node.attrs["momentum"])
            running.append(as_dtype(ops.add(as_dtype(old, new.dtype), change), old.dtype))
        parameters[2:] = moments
    result = ops.batch_norm(*_in_one_dtype(x, *parameters), epsilon=node.attrs["epsilon"], axis=1)
    return [reshape(as_dtype(result, x.dtype), node[0].shape), *running]


@converts("InstanceNormalization")
def instance_normalization(node: Operation) -> Node:
    # The scale's length is usually known, even where the data's number of channels is a symbol.
    (channels,) = dims(node[1], rank=1)
    return ops.group_norm(*node.operands, groups=int(channels), epsilon=node.attrs["epsilon"])


@converts("GroupNormalization")
def group_normalization(node: Operation) -> Node:
    x, *parameters = node.operands
    groups = node.attrs["num_groups"]
    if node.version < 21 and groups > 0:
        # Scale and bias had an entry for each group, not each channel.
        size = dims(x, min_rank=2)[1] // groups
        columns = [ops.broadcast_to(reshape(p, (groups, 1)), shape=(groups, size)) for p in parameters]
        parameters = [reshape(column, (groups * size,)) for column in columns]
    return ops.group_norm(x, *parameters, groups=groups, epsilon=node.attrs["epsilon"])


@converts("LayerNormalization")
def layer_normalization(node: Operation) -> list[Node]:
    x, axes, epsilon = node[0], _trailing_axes(node), node.attrs["epsilon"]
    # Adding -0.0 changes nothing, not even the sign of a zero.
    result = ops.layer_norm(x, node[1], node.optional(2) or -0.0, axes=axes, epsilon=epsilon)
    if node.output_count == 1:
        return [result]
    (mean, variance), stash = _moments(x, axes), element_type(node.attrs["stash_type"], "the mean")
    return [result, as_dtype(mean, stash), as_dtype(ops.rsqrt(ops.add(variance, epsilon)), stash)]


@converts("RMSNormalization")
@converts_contrib(
    "SimplifiedLayerNormalization",
    "X:T scale:V -> Y:V inv_std_var:U?",
    {"T": f"{FLOATS} double", "V": f"{FLOATS} double", "U": "float double"},
    domain="",
    axis=-1,
    epsilon=1e-5,
    stash_type=1,
)
def rms_normalization(node: Operation) -> Node:
    """The result has the scale's dtype."""
    operands = _in_one_dtype(*node.operands)
    result = ops.rms_norm(*operands, axes=_trailing_axes(node), epsilon=node.attrs["epsilon"])
    return as_dtype(result, node[1].dtype)


_SKIP_OUTPUTS = "output:T mean:U? inv_std_var:U? input_skip_bias_sum:T?"


@converts_contrib(
    "SkipLayerNormalization",
    f"input:T skip:T gamma:T beta:T? bias:T? -> {_SKIP_OUTPUTS}",
    {"T": FLOATS, "U": "float"},
    epsilon=1e-12,
)
def skip_layer_normalization(node: Operation) -> list[Node | None]:
    x = _with_skip(node, node.optional(4))
    y = ops.layer_norm(x, node[2], node.optional(3) or -0.0, axes=(-1,), epsilon=node.attrs["epsilon"])
    return [y, None, None, x]


@converts_contrib(
    "SkipSimplifiedLayerNormalization",
    f"input:T skip:T gamma:T bias:T? -> {_SKIP_OUTPUTS}",
    {"T": FLOATS, "U": "float"},
    epsilon=1e-12,
)
def skip_rms_normalization(node: Operation) -> list[Node | None]:
    x = _with_skip(node, node.optional(3))
    return [ops.rms_norm(x, node[2], axes=(-1,), epsilon=node.attrs["epsilon"]), None, None, x]


def _with_skip(node: Operation, bias: Node | None) -> Node:
    """Return the sum that is normalised, which is also the next layer's residual."""
    shape = dims(node[0], min_rank=2)
    require_broadcast(node[1].shape, shape)
    for formal, vector in zip(node.schema.inputs[2:], node.inputs[2:], strict=False):
        if vector:
            require_shape(vector, shape[-1:], formal.name)
    return ops.add(ops.add(node[0], bias) if bias else node[0], node[1])


@converts("LRN")
def local_response_normalization(node: Operation) -> Node:
    return ops.local_response_norm(node[0], **node.attrs)


def _moments(x: Node, axes: Sequence[int]) -> tuple[Node, Node]:
    """The mean and the variance."""
    wide = as_float(x)
    mean = ops.reduce_mean(wide, axes=axes, keepdims=True)
    centred = ops.subtract(wide, mean)
    return mean, ops.reduce_mean(ops.multiply(centred, centred), axes=axes, keepdims=True)


def _trailing_axes(node: Operation) -> range:
    return range(axis_of(node.attrs["axis"], node[0].rank), node[0].rank)


def _in_one_dtype(*operands: Node) -> list[Node]:
    """ONNX lets data and parameters differ in precision."""
    if len({x.dtype for x in operands}) == 1:
        return list(operands)
    widest = max((same_dtype(x, kinds="float").accumulator for x in operands), key=lambda dtype: dtype.bits)
    return [as_dtype(x, widest) for x in operands]
