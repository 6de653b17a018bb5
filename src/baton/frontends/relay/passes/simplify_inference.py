"""Write the normalisations as arithmetic, and drop dropout. Narrow floats are normalised in float32."""

from __future__ import annotations

from collections.abc import Sequence

from baton.base.rewrite import rule
from baton.frontends.relay.passes.calls import along, applying, as_dtype, call, named, take_known_field
from baton.graph import Call, Node, Tuple


@rule(*named("nn.dropout"))
def drop_dropout(dropout: Call, _: None) -> Node:
    return Tuple((dropout.args[0], call("ones_like", dropout.args[0])))


@rule(*named("nn.batch_norm"))
def expand_batch_norm(norm: Call, _: None) -> Node:
    """One multiplication and one addition, by vectors that do not depend on the data."""
    (x, gamma, beta, mean, variance), attrs = _widened(norm), norm.attrs
    scale = call("divide", 1, call("sqrt", call("add", variance, attrs["epsilon"])))
    scale = call("multiply", scale, gamma) if attrs["scale"] else scale
    shift = call("multiply", call("negative", mean), scale)
    shift = call("add", shift, beta) if attrs["center"] else shift
    scaled = call("multiply", x, along(scale, attrs["axis"], x.rank))
    result = call("add", scaled, along(shift, attrs["axis"], x.rank))
    return Tuple((as_dtype(result, norm.args[0].dtype), *norm.args[3:]))


@rule(*named("nn.layer_norm"))
def expand_layer_norm(norm: Call, _: None) -> Node:
    x, gamma, beta = _widened(norm)
    return _affine(norm, _standardized(norm, x, [norm.attrs["axis"]]), gamma, beta)


@rule(*named("nn.instance_norm"))
def expand_instance_norm(norm: Call, _: None) -> Node:
    x, gamma, beta = _widened(norm)
    return _affine(norm, _standardized(norm, x, _all_but_batch_and(norm, x.rank)), gamma, beta)


@rule(*named("nn.group_norm"))
def expand_group_norm(norm: Call, _: None) -> Node:
    x, gamma, beta = _widened(norm)
    # The codes keep the axes before the channels, split those in two, and keep the rest.
    codes = [0] * (norm.attrs["axis"] % x.rank) + [-4, norm.attrs["num_groups"], -1, -2]
    groups = _standardized(norm, call("reshape", x, newshape=codes), _all_but_batch_and(norm, x.rank + 1))
    return _affine(norm, call("reshape_like", groups, x), gamma, beta)


@rule(*named("nn.l2_normalize"))
def expand_l2_normalize(norm: Call, _: None) -> Node:
    (x,) = _widened(norm)
    if norm.attrs["axis"] == ():
        squares = call("multiply", x, x)
    else:
        squares = call("sum", call("multiply", x, x), axis=norm.attrs["axis"], keepdims=True)
    return as_dtype(call("divide", x, call("sqrt", call("maximum", squares, norm.attrs["eps"]))), norm.dtype)


def _widened(norm: Call) -> list[Node]:
    return [as_dtype(x, norm.args[0].dtype.accumulator) for x in norm.args]


def _all_but_batch_and(norm: Call, rank: int) -> list[int]:
    return [axis for axis in range(1, rank) if axis != norm.attrs["axis"] % norm.rank]


def _standardized(norm: Call, x: Node, axes: Sequence[int]) -> Node:
    # To a reduction, no axes would mean all of them.
    over = {"axis": axes or range(x.rank), "exclude": not axes, "keepdims": True}
    mean = call("mean", x, **over)
    deviation = call("sqrt", call("add", call("variance", x, mean, **over), norm.attrs["epsilon"]))
    return call("divide", call("subtract", x, mean), deviation)


def _affine(norm: Call, x: Node, gamma: Node, beta: Node) -> Node:
    axis = norm.attrs["axis"]
    x = call("multiply", x, along(gamma, axis, x.rank)) if norm.attrs["scale"] else x
    x = call("add", x, along(beta, axis, x.rank)) if norm.attrs["center"] else x
    return as_dtype(x, norm.dtype)


simplify_inference = applying(
    take_known_field,
    drop_dropout,
    expand_batch_norm,
    expand_layer_norm,
    expand_instance_norm,
    expand_group_norm,
    expand_l2_normalize,
)
