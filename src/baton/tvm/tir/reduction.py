"""Axes, and the reducers that fold values over them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from baton import scalar
from baton.base.errors import ShapeError
from baton.base.span import here
from baton.scalar import Expr, Reduce, Reducer, reducers
from baton.tvm.tir import op
from baton.tvm.tir.expr import (
    PrimExpr,
    Var,
    as_prim,
    native,
    native_condition,
    native_value,
    never_negative,
    prim,
)


class Range:
    def __init__(self, begin: Any, end: Any = None, span: object = None) -> None:
        begin, end = (0, begin) if end is None else (begin, end)
        self.min, self.extent = as_prim(begin), as_prim(end) - begin

    @staticmethod
    def from_min_extent(min_value: Any, extent: Any, span: object = None) -> Range:
        return Range(min_value, as_prim(min_value) + extent)

    def __repr__(self) -> str:
        return f"Range({self.min}, {self.min + self.extent})"


class IterVar(PrimExpr):
    """A variable with its range. Two that have one variable are the same axis."""

    DataPar, ThreadIndex, CommReduce, Ordered, Opaque = range(5)

    def __init__(self, dom: Any, var: Any, iter_type: int, thread_tag: str = "", span: object = None) -> None:
        self.var = Var(var or "iter") if var is None or isinstance(var, str) else as_prim(var)
        self.dom = dom if dom is None or isinstance(dom, Range) else Range(*dom)
        self.expr, self.dtype = self.var.expr, self.var.dtype
        self.iter_type, self.thread_tag = iter_type, thread_tag
        never_negative(self.expr)  # It is the counter of a loop, and `_fold` adds the start of its range.

    @property
    def variable(self) -> scalar.Var:
        assert isinstance(self.expr, scalar.Var)
        return self.expr

    def __repr__(self) -> str:
        return f"IterVar({self.var}, {self.dom})"


def reduce_axis(dom: Any, name: str = "rv", thread_tag: str = "", span: object = None) -> IterVar:
    return IterVar(dom, name, IterVar.CommReduce, thread_tag)


def thread_axis(dom: Any = None, tag: str = "", name: str = "", span: object = None) -> IterVar:
    dom, tag = (None, dom) if isinstance(dom, str) else (dom, tag)
    if not tag:
        raise ShapeError("a thread axis needs a tag, such as 'threadIdx.x'", span=here())
    return IterVar(dom, name or tag.replace(".", "_"), IterVar.ThreadIndex, tag)


def comm_reducer(
    fcombine: Callable[[Any, Any], Any], fidentity: Callable[..., Any], name: str = "reduce"
) -> Callable[..., Any]:
    def make(values: Sequence[Expr], is_tuple: bool) -> Reducer:
        def combine(totals: Sequence[Expr], items: Sequence[Expr]) -> list[Expr]:
            sides = [list(map(prim, side)) if is_tuple else prim(side[0]) for side in (totals, items)]
            return _like(values, fcombine(*sides), "fcombine")

        identity = fidentity(*(value.dtype.name for value in values))
        return reducers.reducer(name, combine, _like(values, identity, "fidentity"))

    return _reducing(make, fcombine)


def _like(values: Sequence[Expr], given: Any, role: str) -> list[Expr]:
    parts = listed(given)
    if len(parts) != len(values):
        raise ShapeError(f"{role} gives {len(parts)} values, but {len(values)} are reduced", span=here())
    return [scalar.cast(native(part), value.dtype) for part, value in zip(parts, values, strict=True)]


def _reducing(
    make: Callable[[Sequence[Expr], bool], Reducer], pair: Callable[..., Any]
) -> Callable[..., Any]:
    def reduce(expr: Any, axis: Any = None, where: Any = None, init: Any = None, *args: Any) -> Any:
        # With no axis to reduce, `max(a, b)` is the larger of the two.
        if not isinstance(axis, list | tuple) and getattr(axis, "iter_type", None) != IterVar.CommReduce:
            if axis is None:
                raise ShapeError("a reduction needs an axis", span=here(), hint="make one with `reduce_axis`")
            return functools.reduce(pair, [x for x in (axis, where, init, *args) if x is not None], expr)
        values, is_tuple = list(map(native_value, listed(expr))), isinstance(expr, list | tuple)
        parts = _fold(make(values, is_tuple), values, listed(axis), where, init)
        return tuple(parts) if is_tuple else parts[0]

    return reduce


def _fold(how: Reducer, values: Sequence[Expr], axes: Sequence[Any], where: Any, init: Any) -> list[Any]:
    for axis in axes:
        if not isinstance(axis, IterVar) or axis.iter_type != IterVar.CommReduce:
            raise ShapeError(f"cannot reduce over {axis!r}", span=here(), hint="make it with `reduce_axis`")
    if where is not None:
        test = native_condition(where)
        values = [scalar.select(test, x, neutral) for x, neutral in zip(values, how.identity, strict=True)]
    # Baton's loops start at zero.
    shifted = {axis.variable: axis.variable + _position(axis.dom.min.expr) for axis in axes}
    items = tuple([scalar.substitute(value, shifted) for value in values])
    extents = tuple([scalar.substitute(axis.dom.extent.expr, shifted) for axis in axes])
    totals: Sequence[Expr] = [Reduce(how, tuple(shifted), extents, items, part) for part in range(len(items))]
    if init is not None and listed(init):
        totals = how.combined(_like(values, init, "init"), totals)
    return list(map(prim, totals))


def _position(start: Expr) -> Expr:
    is_index = start.dtype.kind == "index"
    return start if is_index else scalar.checked(start, scalar.LARGEST_EXTENT, "the start of a reduction")


def listed(things: Any) -> list[Any]:
    return list(things) if isinstance(things, list | tuple) else [things]


def _standard(name: str, pair: Callable[..., Any]) -> Callable[..., Any]:
    return _reducing(lambda values, _: reducers.standard(name, values[0].dtype), pair)


sum, min, max = _standard("sum", op.add), _standard("min", op.Min), _standard("max", op.Max)
