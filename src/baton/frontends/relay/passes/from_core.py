"""Respell core operators as Relay's, so that Relay's passes and patterns recognise an imported model.

It assumes a typed function. A call stays as it is unless Relay has an operator with the same meaning that
accepts these operands and gives the same type.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from baton import graph
from baton.base.errors import ShapeError
from baton.base.span import located
from baton.frontends.relay.passes.calls import call, has_same_type, is_call, is_static
from baton.graph import Call, Constant, Function, Node, TensorType

_SAME_NAME = """
    subtract multiply divide floor_divide floor_mod trunc_mod power maximum minimum equal not_equal less
    less_equal greater greater_equal bitwise_and bitwise_or bitwise_xor bitwise_not left_shift right_shift
    negative abs sign isnan isinf floor ceil trunc sqrt rsqrt exp log log2 log10 erf sin cos tan asin acos
    atan sinh cosh tanh asinh acosh atanh sigmoid where transpose
"""
_IN_NN = "relu leaky_relu softmax log_softmax dense"
_REDUCTIONS = {"sum": "sum", "product": "prod", "max": "max", "min": "min", "mean": "mean"}


def respell_as_relay(function: Function) -> Function:
    return function.with_body(graph.transform(function.body, _respelled))


def _respelled(n: Node) -> Node:
    if not (isinstance(n, Call) and isinstance(n.type, TensorType) and n.op.name in _SPELLINGS):
        return n
    try:
        with located(n.span):
            found = _SPELLINGS[n.op.name](*n.args, **n.attrs)
    except ShapeError:
        return n
    return found if found is not None and has_same_type(found, n) else n


def _window(x: Node, strides: Any, padding: Any, dilation: Any) -> dict[str, Any] | None:
    """Relay's attributes for it, unless it has too many axes, or padding that is negative or not known."""
    rank = x.rank - 2
    ends = [pair[end] for end in (0, 1) for pair in padding or [(0, 0)] * rank]
    if rank not in (1, 2, 3) or not all(isinstance(n, int) and n >= 0 for n in ends):
        return None
    return {"strides": strides or (1,) * rank, "padding": ends, "dilation": dilation or (1,) * rank}


def _conv(x: Node, w: Node, *, groups: int, **geometry: Any) -> Node | None:
    if not ((window := _window(x, **geometry)) and is_static(w)):
        return None
    return call(
        f"nn.conv{x.rank - 2}d", x, w, **window, groups=groups, channels=w.shape[0], kernel_size=w.shape[2:]
    )


def _pool(kind: str, x: Node, size: Any, geometry: dict[str, Any], **attrs: Any) -> Node | None:
    if not ((window := _window(x, **geometry)) and all(isinstance(n, int) for n in size)):
        return None
    return call(f"nn.{kind}_pool{x.rank - 2}d", x, pool_size=size, **window, **attrs)


def _average_pool(x: Node, *, size: Any, counted_padding: Any, **geometry: Any) -> Node | None:
    counts = any(pair != (0, 0) for pair in counted_padding or ())
    if counts and counted_padding != geometry["padding"]:
        return None
    return _pool("avg", x, size, geometry, count_include_pad=counts)


def _reduction(name: str, x: Node, *, axes: Any, keepdims: bool) -> Node | None:
    if name in ("mean", "max") and keepdims and x.rank == 4 and axes == (2, 3):
        return call("nn.global_avg_pool2d" if name == "mean" else "nn.global_max_pool2d", x)
    return call(name, x, axis=axes, keepdims=keepdims) if axes else None


def _add(a: Node, b: Node) -> Node:
    if is_call(a, "nn.conv1d", "nn.conv2d", "nn.conv3d"):
        channels = a.shape[1]
        if b.shape[::-1] in [(*[1] * (a.rank - 2), channels, *batch) for batch in ([], [1])]:
            if isinstance(b, Constant):
                return call("nn.bias_add", a, graph.constant(b.value.ravel()))
            if is_call(b, "reshape") and b.args[0].rank == 1:
                return call("nn.bias_add", a, b.args[0])
    return call("add", a, b)


def _matmul(a: Node, b: Node) -> Node | None:
    if a.rank == b.rank == 3:
        return call("nn.batch_matmul", a, b, transpose_b=False)
    if a.rank < 2 or b.rank != 2:
        return None
    weight = graph.constant(b.value.T) if isinstance(b, Constant) else call("transpose", b, axes=(1, 0))
    return call("nn.dense", a, weight)


def _batch_norm(*operands: Node, **attrs: Any) -> Node:
    return graph.items(call("nn.batch_norm", *operands, **attrs))[0]


def _layer_norm(x: Node, scale: Node, bias: Node, *, axes: Any, epsilon: float) -> Node | None:
    if axes != (x.rank - 1,) or not scale.shape == bias.shape == x.shape[-1:]:
        return None
    return call("nn.layer_norm", x, scale, bias, epsilon=epsilon)


def _clip(x: Node, *bounds: Node) -> Node | None:
    values = [float(b.value) for b in bounds if isinstance(b, Constant) and not b.rank and x.dtype.is_float]
    if len(values) < 2 or not values[0] <= values[1]:
        return None
    return call("clip", x, a_min=values[0], a_max=values[1])


def _reshape(x: Node, *, shape: Any) -> Node | None:
    is_plain = all(isinstance(n, int) and n > 0 for n in shape)
    return call("reshape", x, newshape=shape) if is_plain else None


_BY_SHORT_NAME: dict[str, Callable[..., Node | None]] = {
    **{name: partial(call, name) for name in _SAME_NAME.split()},
    **{name: partial(call, f"nn.{name}") for name in _IN_NN.split()},
    **{f"reduce_{ours}": partial(_reduction, theirs) for ours, theirs in _REDUCTIONS.items()},
    "add": _add,
    "average_pool": _average_pool,
    "batch_norm": _batch_norm,
    "cast": lambda x, dtype: call("cast", x, dtype=str(dtype)),
    "clip": _clip,
    "concatenate": lambda *parts, axis: call("concatenate", graph.Tuple(parts), axis=axis),
    "conv": _conv,
    "layer_norm": _layer_norm,
    "matmul": _matmul,
    "max_pool": lambda x, size, **geometry: _pool("max", x, size, geometry),
    "reshape": _reshape,
}
_SPELLINGS = {f"core.{name}": spell for name, spell in _BY_SHORT_NAME.items()}
