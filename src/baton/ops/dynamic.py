"""Extents that depend on data."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from baton import scalar
from baton.base.dtype import bool_
from baton.base.errors import ShapeError
from baton.graph import ANY, Let, Node, TensorType, Var, f32, i64, rejected, sample, symbol
from baton.graph.types import naming_unknowns
from baton.ops.core import composite, op
from baton.ops.elementwise import INTEGERS
from baton.runtime.values import shape_witness
from baton.tensor import Tensor, dims, placeholder, require, same_dtype
from baton.tensor.requirements import collecting_requirements


@op(
    reference=shape_witness,
    samples=[
        sample(np.array([3, 0, 2])),
        sample(np.array([5], np.uint8)),
        rejected(f32[2], match="kind int or uint"),
        rejected(i64["n"], match="rank must be known"),
    ],
)
def read_extents(values: Tensor) -> Tensor:
    """Return a tensor with no elements, of shape `[*values, 0]`. No kernel computes it: the executor does."""
    same_dtype(values, kinds=INTEGERS)
    (count,) = dims(values, rank=1)
    if not isinstance(count, int):
        raise ShapeError(f"a rank must be known while compiling, but this shape has {count} extents")
    return placeholder([ANY] * count + [0], bool_)


@composite(
    reference=lambda x, condition, complaint: x,
    samples=[
        sample(f32["n"], condition=symbol("n") > 2, complaint="too short"),
        rejected(f32[2], condition=False, complaint="too short", match="too short"),
    ],
)
def provided(x: Node, *, condition: scalar.Expr | bool, complaint: str) -> Node:
    """Return `x`, if a condition on extents holds.

    Otherwise the program stops with the message `complaint`.
    """
    require(condition, complaint)
    return x


def with_extents(values: Node, build: Callable[..., Node]) -> Node:
    """Return `build(*extents)`, where the extents are symbols for the elements of an integer vector.

    A negative element is an error when the program runs. Outside `build` the symbols are `ANY`.
    """
    witness = read_extents(values)
    symbols = [scalar.Var("extent") for _ in witness.shape[:-1]]
    return Let(Var("extents", type=TensorType((*symbols, 0), bool_)), witness, _checking(build, *symbols))


def with_named_extents(value: Node, build: Callable[[Node], Node]) -> Node:
    """Return `build(value)`, with a symbol in place of each `ANY`, so that `build` can use the extents."""
    assert value.type is not None
    named, symbols = naming_unknowns(value.type)
    var = Var("named", type=named)
    return Let(var, value, _checking(build, var)) if symbols else build(value)


def _checking(build: Callable[..., Node], *arguments: object) -> Node:
    """What `build` requires of a symbol can only be checked where that has a value."""
    with collecting_requirements() as requirements:
        result = build(*arguments)
    for requirement in requirements:
        result = provided(result, condition=requirement.condition, complaint=requirement.message)
    return result
