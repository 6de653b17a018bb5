"""Checks on the values of a tensor, for front ends whose frameworks refuse what Baton's operators define."""

from __future__ import annotations

import numpy as np

from baton import scalar
from baton.base.dtype import Array, bool_, int64
from baton.base.errors import InputError
from baton.graph import Fusion, Node, between, constant, f32, i32, i64, rejected, sample, symbol, u8
from baton.graph.reference import check_indices
from baton.loops import Builder
from baton.ops.core import op
from baton.ops.elementwise import INTEGERS, where
from baton.ops.gradients import no_gradient
from baton.ops.reduction import reduce_min
from baton.scalar import Extent
from baton.tensor import Tensor, elementwise, placeholder, require_shape, same_dtype
from baton.tensor.compute import procedure


def _in_bounds_reference(indices: Array, *, limit: int, what: str) -> Array:
    check_indices(indices, limit, what)
    return indices.astype(np.int64)


@op(
    fusion=Fusion.ELEMENTWISE,
    reference=_in_bounds_reference,
    gradient=no_gradient,
    samples=[
        sample(between(i64[2, 19], 0, 5), limit=5),
        sample(between(i32["n"], 0, 5), limit=symbol("n"), what="the class"),
        sample(u8[3], limit=256),
        sample(i64[0], limit=0),
        rejected(f32[3], limit=5, match="kind int or uint"),
    ],
)
def in_bounds(indices: Tensor, *, limit: Extent, what: str = "the index") -> Tensor:
    """`indices` as int64. One outside [0, `limit`) stops the program, with a message that calls it `what`."""
    same_dtype(indices, kinds=INTEGERS)
    return elementwise(lambda index: scalar.checked(index, limit, what).cast(int64), indices)


def _assertion_reference(condition: Array, *, message: str) -> Array:
    if not condition:
        raise InputError(message)
    return condition


@op(
    reference=_assertion_reference,
    gradient=no_gradient,
    samples=[
        sample(np.array(True), message="it does not hold"),
        rejected(np.ones(2, bool), message="it does not hold", match="condition has shape"),
        rejected(f32[()], message="it does not hold", match="kind bool"),
    ],
)
def assertion(condition: Tensor, *, message: str) -> Tensor:
    """True. If the 0-d `condition` is false, the program stops with `message` instead."""
    same_dtype(condition, kinds="bool")
    require_shape(condition, (), "condition")
    passed = placeholder((), bool_, "passed")

    def fill(b: Builder) -> None:
        b.check(condition[()], message)
        b.store(passed[()], condition[()])

    return procedure([passed], fill)[0]


def only_if(x: Node, condition: Node, message: str) -> Node:
    """Return `x`, for which the program stops with `message` unless every element of `condition` is true."""
    everywhere = reduce_min(condition, axes=range(condition.rank)) if condition.rank else condition
    # The graph is pure, so a check runs only if a result depends on it.
    return where(assertion(everywhere, message=message), x, constant(0, x.dtype))
