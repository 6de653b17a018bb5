"""Algebraic simplification by local identities. Each holds for every value, NaN and signed zeros included."""

from __future__ import annotations

from baton import ops, scalar
from baton.base.rewrite import RuleSet, rule
from baton.graph import OPERATORS, Call, Function, Node
from baton.ops.windows import Window
from baton.passes.algebra import NEUTRAL, is_filled_with, merged_padding, operand_orders
from baton.tensor import axes_of


@rule(ops.reshape, ops.broadcast_to, ops.cast, ops.bitcast, ops.tile)
def drop_change_to_same_type(call: Call, _: None) -> Node | None:
    return call.args[0] if call.type is call.args[0].type else None


@rule(ops.slice_)
def drop_whole_slice(call: Call, _: None) -> Node | None:
    return call.args[0] if call.type is call.args[0].type and set(call.attrs["steps"]) <= {1} else None


@rule(ops.pad)
def drop_empty_padding(call: Call, _: None) -> Node | None:
    return call.args[0] if set(call.attrs["padding"]) <= {(0, 0)} else None


@rule(ops.concatenate)
def drop_empty_pieces(call: Call, _: None) -> Node | None:
    pieces = [x for x in call.args if x.shape[call.attrs["axis"]] != 0]
    return pieces[0] if len(pieces) == 1 and pieces[0].type is call.type else None


@rule(ops.reshape)
def merge_reshapes(call: Call, _: None) -> Node | None:
    (x,) = call.args
    return ops.reshape(x.operands[0], shape=call.shape) if x.head is ops.reshape else None


@rule(ops.transpose)
def merge_transposes(call: Call, _: None) -> Node | None:
    (x,) = call.args
    if not (isinstance(x, Call) and x.op is ops.transpose):
        return None
    return ops.transpose(x.args[0], axes=[x.attrs["axes"][axis] for axis in call.attrs["axes"]])


@rule(ops.transpose)
def reshape_if_nothing_moves(call: Call, _: None) -> Node | None:
    """Replace a transpose that moves only axes of extent 1 by a reshape, which needs no kernel."""
    (x,) = call.args
    moving = [axis for axis in axes_of(call.attrs["axes"], x.rank) if x.shape[axis] != 1]
    return ops.reshape(x, shape=call.shape) if moving == sorted(moving) else None


@rule(*(OPERATORS[f"core.{name}"] for name in NEUTRAL))
def drop_neutral_operand(call: Call, _: None) -> Node | None:
    neutral = NEUTRAL[call.op.short_name]
    return next(
        (x for x, y in operand_orders(call) if x.type is call.type and is_filled_with(y, neutral)), None
    )


@rule(ops.where)
def decide_choice(call: Call, _: None) -> Node | None:
    """Replace a `where` whose condition is all true or all false by the operand that it picks."""
    condition, x, y = call.args
    picked = x if is_filled_with(condition, True) else y if is_filled_with(condition, False) else None
    return picked and ops.broadcast_to(picked, shape=call.shape)


@rule(ops.conv, ops.max_pool, ops.sum_pool)
def absorb_padding(call: Call, _: None) -> Node | None:
    """Let a convolution or a pool do the work of a `pad` before it, if both pad with the same value."""
    padded, *rest = call.args
    if not (isinstance(padded, Call) and padded.op is ops.pad and padded.attrs["mode"] == "constant"):
        return None
    x, value = padded.args
    if not is_filled_with(value, x.dtype.lowest if call.op is ops.max_pool else 0):
        return None
    rank = x.rank - 2 if call.op is ops.conv else len(call.attrs["size"])
    padding = merged_padding(padded.attrs["padding"], call.attrs["padding"] or ((0, 0),) * rank)
    return None if padding is None else call.op(x, *rest, **(call.attrs | {"padding": padding}))


_LARGEST_WHOLE_WINDOW = 16


@rule(ops.max_pool)
def pool_axis_by_axis(call: Call, _: None) -> Node | None:
    """Split a large max pool into one for each axis: an h by w window then takes h + w reads, not h * w."""
    (x,), window = call.args, Window.of(**call.attrs)
    is_large = isinstance(taps := scalar.volume(window.size), int) and taps > _LARGEST_WHOLE_WINDOW
    if not is_large or taps in window.size or set(window.strides) != {1}:
        return None
    axes = range(len(window.size))
    for axis in reversed(axes):
        size = [window.size[i] if i == axis else 1 for i in axes]
        padding = [window.padding[i] if i == axis else (0, 0) for i in axes]
        x = ops.max_pool(x, size=size, padding=padding, dilation=window.dilation)
    return x


RULES = (
    drop_change_to_same_type,
    drop_whole_slice,
    drop_empty_padding,
    drop_empty_pieces,
    merge_reshapes,
    merge_transposes,
    reshape_if_nothing_moves,
    drop_neutral_operand,
    decide_choice,
    absorb_padding,
    pool_axis_by_axis,
)
_SIMPLIFIER = RuleSet[Node, None](RULES)


def simplify(function: Function) -> Function:
    """Apply `RULES` until none of them applies."""
    return function.with_body(_SIMPLIFIER.rewrite(function.body, None))
