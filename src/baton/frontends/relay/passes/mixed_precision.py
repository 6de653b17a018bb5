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
    narrowing = _Narrowing(narrow)
    body = rebuild(function.body, narrowing.change)
    if keeps_result or (result := narrowing.left_narrow(body)) is body:
        return function.with_body(body)
    return replace(function, body=result, result=None, type=None)


class _Narrowing:
    def __init__(self, narrow: DType) -> None:
        self._narrow = narrow
        self._narrowed: dict[Node, Node] = {}
        """For each cast back to a value's own dtype, the narrow value."""
        self._casts: dict[Node, Node] = {}

    def change(self, _: Node, n: Node) -> Node:
        if isinstance(n, GetItem) and isinstance(n.tuple, Tuple):
            return n.tuple.fields[n.index]
        with located(n.span):
            if is_call(n, *_ALWAYS.split()) and self._is_wide(n) and all(x.dtype.is_float for x in n.args):
                attrs = n.attrs | {"out_dtype": self._narrow.name}
                return self._up(n.op(*map(self._down, n.args), **attrs), n)
            if is_call(n, *_FOLLOWING.split()) and self._follows(n):
                return self._up(n.op(*map(self._down, n.args), **n.attrs), n)
        return n

    def left_narrow(self, n: Node) -> Node:
        if isinstance(n, Tuple):
            return n.with_operands(tuple(map(self.left_narrow, n.fields)))
        return self._narrowed.get(n, n)

    def _is_wide(self, x: Node) -> bool:
        return isinstance(x.type, TensorType) and x.dtype.is_float and x.dtype.bits > self._narrow.bits

    def _down(self, x: Node) -> Node:
        if isinstance(x, Tuple):
            return Tuple(tuple(map(self._down, x.fields)))
        if not self._is_wide(x):
            return x
        return self._narrowed.get(x) or self._casts.setdefault(x, as_dtype(x, self._narrow))

    def _up(self, value: Node, original: Node) -> Node:
        if not isinstance(original.type, TensorType):
            return Tuple(tuple(map(self._up, items(value), items(original))))
        if (restored := as_dtype(value, original.dtype)) is not value:
            self._narrowed[restored] = value
        return restored

    def _follows(self, n: Call) -> bool:
        wide = [y for x in n.args for y in items(x) if self._is_wide(y)]
        are_spelled_out = all(isinstance(x, Tuple) or isinstance(x.type, TensorType) for x in n.args)
        return (
            are_spelled_out
            and any(y in self._narrowed for y in wide)
            and all(y in self._narrowed or _can_narrow(y, self._narrow) for y in wide)
        )


def _can_narrow(x: Node, narrow: DType) -> bool:
    """A variable can, and a constant that fits: a mask of -1e9 would become an infinity in float16."""
    if not isinstance(x, Constant):
        return isinstance(x, Var)
    with np.errstate(over="ignore"):
        return bool((np.isfinite(x.value.astype(narrow.numpy)) == np.isfinite(x.value)).all())
