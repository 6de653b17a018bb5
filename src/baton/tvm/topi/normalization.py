"""The norms of `topi.nn`. Unlike Relay's, most take the axes that they reduce over."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from baton import ops
from baton.graph import Node, constant
from baton.tensor import axes_of, require
from baton.tvm.ir.base import face_of
from baton.tvm.ir.expr import Tuple, const
from baton.tvm.relay.op import FUNCTIONS
from baton.tvm.relay.op import nn as relay_nn
from baton.tvm.relay.op.calling import call
from baton.tvm.tir.reduction import listed
from baton.tvm.topi.calling import on_tensors

__all__ = ["batch_norm", "group_norm", "instance_norm", "layer_norm", "lrn", "rms_norm"]


def _spread(weight: Any, absent: int, x: Node, axes: Sequence[int]) -> Node:
    """A weight that has the `axes` of `x`, in that order, as one that broadcasts against `x`."""
    if weight is None:
        return constant(absent, x.dtype)
    wanted, given = [x.shape[axis] for axis in axes], weight.native
    require(list(given.shape) == wanted, f"a weight must have the shape {wanted}, not {list(given.shape)}")
    in_order = ops.transpose(given, axes=sorted(range(len(axes)), key=axes.__getitem__))
    return ops.reshape(in_order, shape=[n if axis in axes else 1 for axis, n in enumerate(x.shape)])


def _axes(given: Any, x: Node) -> Sequence[int]:
    return axes_of(map(int, listed(given)), x.rank)


def _layer_norm(data: Any, gamma: Any, beta: Any, axis: Any, epsilon: float = 1e-5) -> Any:
    x, axes = data.native, _axes(axis, data.native)
    scale, shift = _spread(gamma, 1, x, axes), _spread(beta, 0, x, axes)
    return face_of(ops.layer_norm(x, scale, shift, axes=axes, epsilon=epsilon))


layer_norm, instance_norm = on_tensors(_layer_norm, "layer_norm"), on_tensors(_layer_norm, "instance_norm")


@on_tensors
def rms_norm(data: Any, weight: Any, axis: Any, epsilon: float = 1e-5) -> Any:
    x, axes = data.native, _axes(axis, data.native)
    return face_of(ops.rms_norm(x, _spread(weight, 1, x, axes), axes=axes, epsilon=epsilon))


@on_tensors
def group_norm(
    data: Any, gamma: Any, beta: Any, num_groups: int, channel_axis: int, axes: Any, epsilon: float = 1e-5
) -> Any:
    x, (channels,) = data.native, _axes(channel_axis, data.native)
    groups, count = int(num_groups), x.shape[channels]
    require(groups > 0 and count % groups == 0, f"{count} channels do not make {groups} equal groups")

    def grouped(value: Node) -> Node:
        """With two axes in place of the channels: the group, and the channel within it."""
        shape = value.shape
        split = [*shape[:channels], groups, count // groups, *shape[channels + 1 :]]
        return ops.reshape(value, shape=split) if shape else value

    reduced = [channels + 1, *(axis + (axis > channels) for axis in _axes(axes, x))]
    scale, shift = grouped(_spread(gamma, 1, x, [channels])), grouped(_spread(beta, 0, x, [channels]))
    result = ops.layer_norm(grouped(x), scale, shift, axes=sorted(reduced), epsilon=epsilon)
    return face_of(ops.reshape(result, shape=x.shape))


@on_tensors
def batch_norm(
    data: Any,
    gamma: Any,
    beta: Any,
    moving_mean: Any,
    moving_var: Any,
    axis: int | None = None,
    epsilon: float | None = None,
    center: bool | None = None,
    scale: bool | None = None,
    training: bool | None = None,
    momentum: float | None = None,
) -> Any:
    """Give the result and the moving statistics. In training it uses the batch's, and moves those."""
    given = {"axis": axis, "epsilon": epsilon, "center": center, "scale": scale}
    options = {name: value for name, value in given.items() if value is not None}
    if not training:
        return relay_nn.batch_norm(data, gamma, beta, moving_mean, moving_var, **options)
    batch = [FUNCTIONS[name](data, options.get("axis", 1), exclude=True) for name in ("mean", "variance")]
    share = 0.1 if momentum is None else momentum
    moved = [
        old * const(1 - share, old.native.dtype) + new * const(share, old.native.dtype)
        for old, new in zip((moving_mean, moving_var), batch, strict=True)
    ]
    return Tuple([relay_nn.batch_norm(data, gamma, beta, *batch, **options)[0], *moved])


@on_tensors
def lrn(data: Any, size: int, axis: int = 1, alpha: float = 1e-4, beta: float = 0.75, bias: float = 2) -> Any:
    return call("nn.lrn", data, size=size, axis=axis, alpha=alpha, beta=beta, bias=bias)
