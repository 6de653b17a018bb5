"""Run convolutions and matrix products in a narrow float, and keep their results in it where that is safe.

Other calls get the dtypes that they had, and so do variables and the results of functions and branches.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from baton.base.dtype import DType
from baton.base.span import located
from baton.frontends.relay.passes.calls import as_dtype, is_call
from baton.graph import Call, Constant, Function, GetItem, Node, TensorType, Tuple, Var, items
from baton.graph.expr import rebuild

_ALWAYS = (
    "nn.conv1d nn.conv2d nn.conv3d nn.conv1d_transpose nn.conv2d_transpose nn.conv3d_transpose "
    "nn.dense nn.matmul nn.batch_matmul"
)
_FOLLOWING = (
    "add subtract multiply divide maximum minimum negative abs clip where copy sqrt sigmoid tanh "
    "reshape squeeze expand_dims transpose layout_transform concatenate split stack strided_slice take tile "
    "repeat max min nn.batch_flatten nn.bias_add nn.relu nn.leaky_relu nn.prelu nn.dropout nn.pad "
    "nn.max_pool1d nn.max_pool2d nn.max_pool3d nn.avg_pool1d nn.avg_pool2d nn.avg_pool3d "
    "nn.global_max_pool2d nn.adaptive_max_pool2d nn.upsampling"
)
"""These are narrow if what they read is. They neither add many terms nor grow as `exp` does."""


def to_mixed_precision(function: Function, narrow: DType, keeps_result: bool = False) -> Function:
    """Unless `keeps_result`, a result of `function` that was computed in `narrow` is left in it."""
    narrowed: dict[Node, Node] = {}
    """For each cast back to a value's own dtype, the narrow value."""
    casts: dict[Node, Node] = {}

    def is_wide(x: Node) -> bool:
        return isinstance(x.type, TensorType) and x.dtype.is_float and x.dtype.bits > narrow.bits

    def down(x: Node) -> Node:
        if isinstance(x, Tuple):
            return Tuple(tuple(map(down, x.fields)))
        return (narrowed.get(x) or casts.setdefault(x, as_dtype(x, narrow))) if is_wide(x) else x

    def up(value: Node, original: Node) -> Node:
        if not isinstance(original.type, TensorType):
            return Tuple(tuple(map(up, items(value), items(original))))
        if (restored := as_dtype(value, original.dtype)) is not value:
            narrowed[restored] = value
        return restored

    def follows(n: Call) -> bool:
        wide = [y for x in n.args for y in items(x) if is_wide(y)]
        are_spelled_out = all(isinstance(x, Tuple) or isinstance(x.type, TensorType) for x in n.args)
        return (
            are_spelled_out
            and any(y in narrowed for y in wide)
            and all(y in narrowed or _can_narrow(y, narrow) for y in wide)
        )

    def change(_: Node, n: Node) -> Node:
        if isinstance(n, GetItem) and isinstance(n.tuple, Tuple):
            return n.tuple.fields[n.index]
        with located(n.span):
            if is_call(n, *_ALWAYS.split()) and is_wide(n) and all(x.dtype.is_float for x in n.args):
                return up(n.op(*map(down, n.args), **(n.attrs | {"out_dtype": narrow.name})), n)
            if is_call(n, *_FOLLOWING.split()) and follows(n):
                return up(n.op(*map(down, n.args), **n.attrs), n)
        return n

    def left_narrow(n: Node) -> Node:
        return (
            n.with_operands(tuple(map(left_narrow, n.fields))) if isinstance(n, Tuple) else narrowed.get(n, n)
        )

    body = rebuild(function.body, change)
    if keeps_result or (result := left_narrow(body)) is body:
        return function.with_body(body)
    return replace(function, body=result, result=None, type=None)


def _can_narrow(x: Node, narrow: DType) -> bool:
    """A variable can, and a constant that fits: a mask of -1e9 would become an infinity in float16."""
    if not isinstance(x, Constant):
        return isinstance(x, Var)
    with np.errstate(over="ignore"):
        return bool((np.isfinite(x.value.astype(narrow.numpy)) == np.isfinite(x.value)).all())
