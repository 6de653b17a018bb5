"""Move a constant scale for each channel into the weights of the convolution or dense layer beside it.

A scale passes through the addition of a bias and, if it is positive, through a rectifier or a maximum.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from baton.base.dtype import Array
from baton.base.span import located
from baton.frontends.relay.passes.calls import call, is_call
from baton.frontends.relay.passes.fold_constants import fold
from baton.graph import Call, Constant, Function, Node, constant, walk
from baton.graph.expr import rebuild, users
from baton.passes.algebra import SCALABLE, along_axis, as_channel_vector, hides_sign_of_zero, operand_orders

_LAYERS = ("nn.conv1d", "nn.conv2d", "nn.conv3d", "nn.dense")
_RECTIFIERS = ("nn.relu", "nn.leaky_relu")
_SUMS = ("add", "subtract", "nn.bias_add")

_LARGEST_SCALE = 2.0**32
"""A scale beyond this, or below its inverse, could make ordinary weights overflow or vanish."""


@dataclass(frozen=True)
class _Offer:
    """A value can do without being scaled along `axis`, because weights can be scaled instead."""

    axis: int
    only_positive: bool = False


def fold_scales_backward(function: Function) -> Function:
    """`layer(x, w) * s` becomes `layer(x, w * s)`."""
    readers = users(walk(function))
    offers: dict[Node, _Offer] = {}
    folded: dict[Node, tuple[Node, Array]] = {}

    def offered(n: Node) -> _Offer | None:
        return offers.get(n) if len(readers[n]) == 1 else None

    for n in readers:
        if _is_layer(n) and (axis := _channel_axis(n, "O")) is not None:
            offers[n] = _Offer(axis)
        elif is_call(n, *_RECTIFIERS) and (offer := offered(n.args[0])):
            offers[n] = replace(offer, only_positive=True)
        elif is_call(n, *_SUMS):
            terms = [offered(x) for x in n.args if not _is_bias(x, n)]
            if (offer := _common(terms)) and _adds_along(n, offer.axis):
                offers[n] = offer
        elif is_call(n, "multiply"):
            for x, factor in operand_orders(n):
                shows_sign = not all(map(_ignores_sign_of_zero, readers[n]))
                offer = offered(x)
                if offer and (scale := _scale(n, x, factor, offer, shows_sign)) is not None:
                    offers[n], folded[n] = offer, (x, scale)

    owed: dict[Node, Array] = {}
    for n in reversed(readers):
        if n in folded:
            owed[folded[n][0]] = folded[n][1] * owed.get(n, 1)
        elif n in owed and not _is_layer(n):
            owed.update({x: owed[n] for x in n.operands if not _is_bias(x, n)})

    def change(old: Node, new: Node) -> Node:
        if old in folded:
            return new.operands[old.operands.index(folded[old][0])]
        return _absorbing(old, new, owed[old], offers[old].axis, "O") if old in owed else new

    return function.with_body(rebuild(function.body, change))


def fold_scales_forward(function: Function) -> Function:
    """`layer(x * s, w)` becomes `layer(x, w * s)`."""
    readers = users(walk(function))
    offers: dict[Node, _Offer] = {}

    def offered(x: Node, reader: Node) -> _Offer | None:
        if not isinstance(reader, Call) or reader.args.count(x) > 1:
            return None
        if _is_layer(reader) and x is reader.args[0] and (axis := _channel_axis(reader, "I")) is not None:
            return _Offer(axis)
        if not (offer := offers.get(reader)):
            return None
        if is_call(reader, *_RECTIFIERS):
            return replace(offer, only_positive=True)
        if is_call(reader, *_SUMS) and [y for y in reader.args if not _is_bias(y, reader)] == [x]:
            return offer if _adds_along(reader, offer.axis) else None
        return None

    for n in reversed(readers):
        if offer := _common([offered(n, reader) for reader in readers[n]]):
            offers[n] = offer

    owed: dict[Node, Array] = {}

    def change(old: Node, new: Node) -> Node:
        if is_call(old, "multiply") and old in offers:
            for side in (0, 1):
                if (scale := _scale(old, old.args[side], old.args[1 - side], offers[old])) is not None:
                    owed[old] = scale
                    return new.operands[side]
        source = next((x for x in old.operands if x in owed), None)
        if source is None:
            return new
        if _is_layer(old):
            return _absorbing(old, new, owed[source], offers[source].axis, "I")
        owed[old] = owed[source]
        return _absorbing(old, new, 1 / owed[source], offers[source].axis, "I")

    return function.with_body(rebuild(function.body, change))


def _common(offers: list[_Offer | None]) -> _Offer | None:
    made = list(filter(None, offers))
    if len(made) < len(offers) or len({offer.axis for offer in made}) != 1:
        return None
    return _Offer(made[0].axis, any(offer.only_positive for offer in made))


def _adds_along(total: Call, axis: int) -> bool:
    """A plain sum broadcasts along any axis; `nn.bias_add` names one."""
    return bool(total.attrs.get("axis", axis) % total.rank == axis)


def _is_layer(n: Node) -> bool:
    return is_call(n, *_LAYERS) and n.dtype in SCALABLE and all(x.dtype is n.dtype for x in n.args)


def _is_bias(x: Node, total: Node) -> bool:
    return is_call(total, *_SUMS) and (isinstance(x, Constant) or x.shape != total.shape)


def _ignores_sign_of_zero(reader: Node) -> bool:
    added = [x.value for x in reader.operands if isinstance(x, Constant)] if is_call(reader, "add") else []
    return any(hides_sign_of_zero(value).all() for value in added)


def _weight_axis(layer: Call, side: str) -> int:
    """Where the weight has the channels of the input ("I") or of the output ("O")."""
    return str(layer.attrs.get("kernel_layout", "OI")).index(
        "O" if layer.attrs.get("groups", 1) > 1 else side
    )


def _channel_axis(layer: Node, side: str) -> int | None:
    """Where the input or the output has its channels, if they line up with one axis of the weight."""
    assert isinstance(layer, Call)
    x, attrs = layer if side == "O" else layer.args[0], layer.attrs
    layout = (side == "O" and attrs.get("out_layout")) or attrs.get("data_layout")
    axis: int = layout.index("C") if layout else x.rank - 1
    channels = layer.args[1].shape[_weight_axis(layer, side)]
    lines_up = isinstance(channels, int) and x.shape[axis] == channels
    return axis if lines_up and (side == "O" or attrs.get("groups", 1) in (1, channels)) else None


def _scale(product: Call, x: Node, factor: Node, offer: _Offer, shows_sign: bool = False) -> Array | None:
    """`factor` as a vector along the offer's axis, if that is what it is and the offer covers it."""
    if is_call(factor, "expand_dims", "reshape"):
        factor = fold(factor)
    if x.type is not product.type or (vector := as_channel_vector(factor, offer.axis, x.rank)) is None:
        return None
    size = vector if offer.only_positive or shows_sign else abs(vector)
    return vector if ((size > 1 / _LARGEST_SCALE) & (size < _LARGEST_SCALE)).all() else None


def _absorbing(old: Node, new: Node, scale: Array, axis: int, side: str) -> Node:
    """`new`, with its weight or its bias multiplied by `scale`."""

    def scaled(x: Node, axis: int, rank: int) -> Node:
        return fold(call("multiply", x, constant(along_axis(scale, axis, rank), x.dtype)))

    assert isinstance(old, Call)
    with located(old.span):
        if _is_layer(old):
            x, w = new.operands
            return new.with_operands((x, scaled(w, _weight_axis(old, side), w.rank)))
        place = (0, 1) if old.op.name == "nn.bias_add" else (axis, old.rank)
        pairs = zip(old.args, new.operands, strict=True)
        return new.with_operands(tuple([scaled(y, *place) if _is_bias(x, old) else y for x, y in pairs]))
