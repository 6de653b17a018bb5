"""When a rewrite of arithmetic is exact. The pipeline's passes and Relay's both decide by these rules.

An operator goes by its `short_name` here, which for arithmetic is the same in both vocabularies.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from baton.base.dtype import Array, float32, float64
from baton.graph import Call, Constant, Node
from baton.ops.windows import Padding

# `x + 0.0` is not x when x is -0.0, but `x + -0.0` always is.
NEUTRAL = {"add": -0.0, "subtract": 0.0, "multiply": 1, "divide": 1, "power": 1}
"""For each operator, the second operand that leaves the first as it is."""

SCALABLE = (float32, float64)
"""The dtypes of weights that a scale may be folded into. Narrower ones would round too coarsely."""


def operand_orders(call: Call) -> Iterator[tuple[Node, ...]]:
    """Yield the operands of a binary call as they are, and then swapped if it is a sum or a product."""
    yield call.args
    if call.op.short_name in ("add", "multiply"):
        yield call.args[::-1]


def is_filled_with(x: Node, value: float) -> bool:
    """Whether `x` is a constant that has just the bits of `value` in every element."""
    if not isinstance(x, Constant) or not x.size:
        return False
    wanted, elements = np.array(value).astype(x.dtype.numpy).tobytes(), x.elements()
    return elements.flat[0].tobytes() == wanted and elements.tobytes() == wanted * x.size


def as_channel_vector(x: Node, axis: int, rank: int) -> Array | None:
    """Return a constant as a float64 vector, if it varies only along `axis` when broadcast to `rank` axes."""
    if not isinstance(x, Constant):
        return None
    moved = np.moveaxis(np.array(x.value, np.float64, ndmin=rank), axis, 0)
    return moved.reshape(-1) if moved.size == len(moved) else None


def along_axis(vector: Array, axis: int, rank: int) -> Array:
    """Reshape `vector` to broadcast along `axis` of a tensor that has `rank` axes."""
    return vector.reshape(-1, *[1] * (rank - 1 - axis % rank))


def hides_sign_of_zero(addend: Array) -> Array:
    """Return where adding `addend` gives the same result for +0 as for -0.

    A sum that comes to zero is +0 whatever its terms' signs. So folding a negative scale into the terms
    turns a -0 into +0, which is allowed only if such an addition follows.
    """
    return np.asarray((addend != 0) | ~np.signbit(addend))


def merged_padding(explicit: Sequence[tuple[int, int]], own: Padding) -> Padding | None:
    """Return the padding with which a window also does the work of a `pad` before it, if it can.

    `explicit` is the padding of that `pad`, for the batch, the channels and then the other axes. `own` is
    the window's, for the axes that it slides along, which come first among the others.
    """
    end = 2 + len(own)
    if {*explicit[:2], *explicit[end:]} != {(0, 0)}:
        return None
    if not all(isinstance(n, int) and n >= 0 for pair in explicit for n in pair):
        return None
    return tuple([(a + c, b + d) for (a, b), (c, d) in zip(own, explicit[2:end], strict=True)])
