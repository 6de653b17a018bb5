"""The typical sizes of symbolic extents. Plans and templates are shaped for them, and work at any size."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from baton import ops, scalar
from baton.graph import Function, walk
from baton.scalar import Expr, Extent, Var

_BATCH, _IMAGE_SIDE, _LENGTH = 1, 224, 128

_sizes: ContextVar[Mapping[Var, int]] = ContextVar("typical sizes", default={})  # noqa: B039


def typical_sizes(function: Function, given: Mapping[str, int]) -> dict[Var, int]:
    """Return the sizes that are `given` by name, and guess the others from how `function` uses them."""
    sizes: dict[Var, int] = {}
    convolutions = [n for n in walk(function.body) if n.head is ops.conv]
    for conv in convolutions:
        sizes |= dict.fromkeys(scalar.variables(*conv.shape[2:]), _IMAGE_SIDE)
    sequences = [x for x in function.params if x.rank > 1 and scalar.variables(*x.shape[1:])]
    for x in (*convolutions, *sequences):
        sizes |= dict.fromkeys(
            set(scalar.variables(x.shape[0])) - set(scalar.variables(*x.shape[1:])), _BATCH
        )
    symbols = scalar.variables(*(n for x in function.params for n in x.shape))
    return sizes | {symbol: given[symbol.name] for symbol in symbols if symbol.name in given}


@contextmanager
def expecting(sizes: Mapping[Var, int]) -> Iterator[None]:
    """Have `estimate` use these sizes within the block."""
    token = _sizes.set(sizes)
    try:
        yield
    finally:
        _sizes.reset(token)


def estimate(extent: Extent, known: dict[Expr, int] | None = None) -> int:
    """Return an extent's typical value, which is at least 1. Only speed may depend on it.

    `known` keeps the values of its parts for later calls, which matters if extents are built on each other.
    """
    if isinstance(extent, int):
        return max(extent, 1)
    return max(1, int(scalar.evaluate(extent, _OrUsualLength(_sizes.get()), known)))


class _OrUsualLength(dict[Any, int]):
    def __missing__(self, symbol: Var) -> int:
        return _LENGTH
