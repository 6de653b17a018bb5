"""Reductions: how to fold values, and expressions that fold them over a range."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

from baton.base.dtype import DType, int64
from baton.scalar.build import as_expr, cast, const, maximum, minimum
from baton.scalar.expr import Expr, Extent, Operand, Reduce, Reducer, Var

Extents: TypeAlias = "Extent | Sequence[Extent]"

STANDARD = ("sum", "product", "max", "min")


def reducer(
    name: str, combine: Callable[[Sequence[Expr], Sequence[Expr]], Sequence[Expr]], identity: Sequence[Expr]
) -> Reducer:
    """`combine(totals, items)` must be commutative and associative: schedules reorder it."""
    totals, items = (tuple([Var(role, e.dtype) for e in identity]) for role in ("total", "item"))
    results = [cast(result, e.dtype) for result, e in zip(combine(totals, items), identity, strict=True)]
    return Reducer(name, totals, items, tuple(results), tuple(identity))


@functools.cache
def standard(name: str, dtype: DType) -> Reducer:
    """The reducer `sum`, `product`, `max` or `min`."""
    combine, identity = {
        "sum": (Expr.__add__, 0),
        "product": (Expr.__mul__, 1),
        "max": (maximum, dtype.lowest),
        "min": (minimum, dtype.highest),
    }[name]
    return reducer(name, lambda totals, items: [combine(totals[0], items[0])], [const(identity, dtype)])


def is_standard(how: Reducer) -> bool:
    dtype = how.identity[0].dtype
    is_defined = how.name in STANDARD and (dtype.kind != "bool" or how.name in ("max", "min"))
    return is_defined and how is standard(how.name, dtype)


def reduce_over(how: Reducer, extents: Extents, values: Callable[..., Sequence[Expr]]) -> tuple[Expr, ...]:
    """Fold the tuple `values(*point)` over every point of `extents`."""
    axes, limits = _axes(extents)
    items = tuple(values(*axes))
    return tuple([Reduce(how, axes, limits, items, part) for part in range(len(items))])


def _axes(extents: Extents) -> tuple[tuple[Var, ...], tuple[Expr, ...]]:
    limits = tuple(map(as_expr, extents if isinstance(extents, Sequence) else [extents]))
    return tuple([Var("r") for _ in limits]), limits


def _fold(name: str, extents: Extents, value: Callable[..., Operand]) -> Expr:
    axes, limits = _axes(extents)
    item = as_expr(value(*axes))
    item = item.cast(int64) if item.dtype.kind == "index" else item
    return Reduce(standard(name, item.dtype), axes, limits, (item,), 0)


def sum_over(extents: Extents, value: Callable[..., Operand]) -> Expr:
    """Return the sum of `value(*indices)` over all the indices below `extents`."""
    return _fold("sum", extents, value)


def product_over(extents: Extents, value: Callable[..., Operand]) -> Expr:
    """Return the product of `value(*indices)` over all the indices below `extents`."""
    return _fold("product", extents, value)


def max_over(extents: Extents, value: Callable[..., Operand]) -> Expr:
    """Return the greatest `value(*indices)` over all the indices below `extents`, or NaN if any is.

    Of no values it is the type's lowest, and of booleans whether any is true.
    """
    return _fold("max", extents, value)


def min_over(extents: Extents, value: Callable[..., Operand]) -> Expr:
    """Return the least `value(*indices)` over all the indices below `extents`, or NaN if any is."""
    return _fold("min", extents, value)
