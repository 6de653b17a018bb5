"""Local identities on Relay's operators. Each holds for every value, NaN and signed zeros included."""

from __future__ import annotations

import numpy as np

from baton.base.dtype import DType
from baton.base.rewrite import rule
from baton.frontends.relay.ops.arguments import nearest
from baton.frontends.relay.passes.calls import (
    applying,
    as_dtype,
    call,
    has_same_type,
    is_call,
    is_static,
    named,
    take_known_field,
)
from baton.frontends.relay.passes.fold_constants import fold
from baton.frontends.relay.passes.transposes import TRANSPOSE_RULES
from baton.graph import ANY, Call, Constant, Node, constant
from baton.passes.algebra import NEUTRAL, is_filled_with, operand_orders

_RESHAPES = "reshape contrib_reverse_reshape squeeze expand_dims nn.batch_flatten"


@rule(*named(f"{_RESHAPES} broadcast_to collapse_sum_to tile"))
def drop_change_to_same_shape(n: Call, _: None) -> Node | None:
    return n.args[0] if has_same_type(n, n.args[0]) else None


@rule(*named(_RESHAPES))
def merge_reshapes(n: Call, _: None) -> Node | None:
    (x,) = n.args
    return _reshaped(x.args[0], n) if is_call(x, *_RESHAPES.split()) and is_static(n) else None


def _reshaped(x: Node, like: Node) -> Node:
    return call("reshape", x, newshape=like.shape, allowzero=0 in like.shape)


@rule(*named("zeros_like ones_like full_like reshape_like collapse_sum_like broadcast_to_like"))
def spell_out_static_shape(n: Call, _: None) -> Node | None:
    """The operand that only gave a shape is then not needed."""
    name = n.op.name.removesuffix("_like")
    if not is_static(n):
        return None
    if name in ("zeros", "ones", "full"):
        return call(name, *n.args[1:], shape=n.shape, dtype=n.dtype.name)
    if name == "reshape":
        return _reshaped(n.args[0], n)
    return call("collapse_sum_to" if name == "collapse_sum" else name, n.args[0], shape=n.shape)


@rule(*named("cast cast_like"))
def simplify_cast(n: Call, _: None) -> Node | None:
    x = n.args[0]
    if is_call(x, "cast") and x.dtype is not n.dtype and _is_transparent(x.args[0].dtype, x.dtype):
        return as_dtype(x.args[0], n.dtype)
    return as_dtype(x, n.dtype) if x.dtype is n.dtype or n.op.name == "cast_like" else None


def _is_transparent(source: DType, middle: DType) -> bool:
    """Whether casting by way of `middle` changes nothing. A float saturates where an integer wraps."""
    if source.is_float:
        return middle.is_float and middle.bits > source.bits
    return not middle.is_float and middle.lowest <= source.lowest and source.highest <= middle.highest


@rule(*named("clip"))
def merge_clips(n: Call, _: None) -> Node | None:
    (x,) = n.args
    if not is_call(x, "clip"):
        return None

    def converted(bound: float) -> float:
        """Return the bound that `clip` uses: a tiny one may become a zero, and as a bool -1 exceeds 0."""
        value: float = nearest(bound, n.dtype).item()
        return value

    lows, highs = ([n.attrs[name], x.attrs[name]] for name in ("a_min", "a_max"))
    # Which zero a bound of zero leaves depends on the order, unless both calls have the same one.
    zeros = {repr(bound) for bound in map(converted, lows + highs) if bound == 0}
    if len(zeros) > 1 or not all(converted(low) < converted(high) for low in lows for high in highs):
        return None
    return call("clip", x.args[0], a_min=max(lows, key=converted), a_max=min(highs, key=converted))


def _fill_of(n: Node) -> Node | None:
    """The scalar that a tensor is made by repeating."""
    if is_call(n, "zeros", "ones", "zeros_like", "ones_like"):
        return constant(n.op.name.startswith("ones"), n.dtype)
    if is_call(n, "full", "full_like") and not n.args[-1].rank:
        return fold(as_dtype(n.args[-1], n.dtype))
    return None


def _keeps_shape(n: Call, x: Node, other: Node) -> bool:
    """Whether broadcasting against `other` leaves `x` as it is."""
    is_its_own = is_call(other, "zeros_like", "ones_like", "full_like") and other.args[0] is x
    return is_its_own or (x.shape == n.shape and ANY not in other.shape)


@rule(*named("add subtract multiply divide maximum minimum power"))
def broadcast_the_fill(n: Call, _: None) -> Node | None:
    x, y = n.args
    if (fill := _fill_of(y)) and _keeps_shape(n, x, y):
        return n.op(x, fill)
    return n.op(fill, y) if (fill := _fill_of(x)) and _keeps_shape(n, y, x) else None


@rule(*named(" ".join(NEUTRAL)))
def drop_neutral_operand(n: Call, _: None) -> Node | None:
    for x, y in operand_orders(n):
        if is_filled_with(_fill_of(y) or y, NEUTRAL[n.op.name]):
            if _keeps_shape(n, x, y):
                return x
            if is_static(n):
                return call("broadcast_to", x, shape=n.shape)
    return None


@rule(*named("multiply"))
def multiply_integer_by_zero(n: Call, _: None) -> Node | None:
    is_zero = n.dtype.is_integer and is_static(n) and any(is_filled_with(x, 0) for x in n.args)
    return call("zeros", shape=n.shape, dtype=n.dtype.name) if is_zero else None


@rule(*named("add multiply"))
def gather_integer_constants(n: Call, _: None) -> Node | None:
    """Integers wrap, so they associate. Floats round and overflow, so they do not."""
    for inner, b in operand_orders(n):
        if n.dtype.is_integer and isinstance(b, Constant) and is_call(inner, n.op.name):
            for x, a in operand_orders(inner):
                if isinstance(a, Constant) and np.broadcast(a.value, b.value).size <= max(
                    a.value.size, b.value.size
                ):
                    return n.op(x, fold(n.op(a, b)))
    return None


@rule(*named("divide"))
def use_reciprocal_root(n: Call, _: None) -> Node | None:
    one, root = n.args
    is_reciprocal = is_call(root, "sqrt") and is_filled_with(one, 1) and _keeps_shape(n, root, one)
    return call("rsqrt", *root.operands) if is_reciprocal else None


simplify_expr = applying(
    take_known_field,
    drop_change_to_same_shape,
    merge_reshapes,
    spell_out_static_shape,
    simplify_cast,
    merge_clips,
    drop_neutral_operand,
    broadcast_the_fill,
    multiply_integer_by_zero,
    gather_integer_constants,
    use_reciprocal_root,
    *TRANSPOSE_RULES,
)
