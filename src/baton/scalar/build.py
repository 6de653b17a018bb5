"""Constructors of scalar expressions. They check types, fold constants and normalise indices."""

from __future__ import annotations

import functools
import operator
import struct
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from baton.base.dtype import DType, bool_, float32, float64, index, int32, int64
from baton.base.errors import ShapeError
from baton.base.node import post_order
from baton.base.span import here
from baton.scalar import meaning, normal
from baton.scalar.expr import (
    Buffer,
    Checked,
    Const,
    Expr,
    Extent,
    Foreign,
    Load,
    Op,
    Operand,
    Prim,
    Reduce,
    Site,
    Sum,
    Var,
    as_extent,
)

COMPARISONS = (Op.LT, Op.LE, Op.EQ, Op.NE)
_ON_BOOLEANS = (*COMPARISONS, Op.AND, Op.OR, Op.XOR, Op.NOT, Op.MIN, Op.MAX)

LARGEST_EXTENT = 1 << 48
"""No extent reaches this, which leaves index arithmetic room never to wrap."""

TRUE, FALSE = Const(bool_, 1), Const(bool_, 0)


def const(value: Any, dtype: DType) -> Const:
    """`value` rounded, or wrapped, to `dtype`."""
    if dtype.is_float:
        with np.errstate(over="ignore"):
            return Const(dtype, struct.pack("d", float(np.array(float(value)).astype(dtype.numpy))))
    if dtype is bool_ or dtype is index:
        return Const(dtype, int(bool(value) if dtype is bool_ else value))
    if isinstance(value, float):
        return Const(dtype, meaning.compute(Op.CAST, [value], float64, dtype))
    lowest = int(dtype.lowest)
    return Const(dtype, (int(value) - lowest) % (1 << dtype.bits) + lowest)


def as_expr(value: Any) -> Expr:
    """A lone Python integer is an index, and a lone Python float a float32."""
    if isinstance(value, Expr):
        return value
    if type(value) is int:
        return Const(index, value)
    if isinstance(value, bool | np.bool_):
        return TRUE if value else FALSE
    if isinstance(value, int | np.integer):
        return Const(index, int(value))
    if isinstance(value, float | np.floating):
        return const(value, float32)
    raise ShapeError(f"expected a number or a scalar expression, not {value!r}", span=here())


def unify(*operands: Operand) -> tuple[Expr, ...]:
    """Bring operands to one type. Python numbers and indices take the type of the data beside them."""
    exprs = tuple([x if isinstance(x, Expr) else as_expr(x) for x in operands])
    first = exprs[0].dtype
    for e in exprs:
        if e.dtype is not first:
            return _promoted(operands, exprs)
    return exprs


def _promoted(operands: tuple[Operand, ...], exprs: tuple[Expr, ...]) -> tuple[Expr, ...]:
    typed = [x.dtype for x in operands if isinstance(x, Expr) and x.dtype is not index]
    dtype = max(typed, key=lambda t: (t.is_float, t.bits, not t.is_signed), default=index)
    if not dtype.is_float and any(e.dtype.is_float for e in exprs):
        dtype = float32
    elif not dtype.is_float and dtype is not index and dtype.bits < 32:
        # A narrow type would lose the high bits of a position, or of a literal that does not fit.
        positions = [e for e in exprs if e.dtype is index]
        if dtype is bool_ or not all(isinstance(e, Const) and _fits(e.value, dtype) for e in positions):
            dtype = int32
    return tuple([cast(x, dtype) for x in operands])


def _fits(value: int, dtype: DType) -> bool:
    return dtype.lowest <= value <= dtype.highest


def cast(value: Operand, dtype: DType) -> Expr:
    if not isinstance(value, Expr):
        as_expr(value)
        return const(value, dtype)
    if value.dtype is dtype:
        return value
    if isinstance(value, Const):
        return const(
            meaning.compute(Op.CAST, [value.value], value.dtype, int64 if dtype is index else dtype), dtype
        )
    if dtype is index:
        raise ShapeError(
            f"`{value}` is {value.dtype}; it becomes an index only through `checked`", span=here()
        )
    return Prim(Op.CAST, (value,), dtype)


def bitcast(value: Expr, dtype: DType) -> Expr:
    """The same bits as another type."""
    if value.dtype.bits != dtype.bits or index in (dtype, value.dtype):
        raise ShapeError(f"cannot reinterpret {value.dtype} as {dtype}: their sizes differ", span=here())
    return value if value.dtype is dtype else Prim(Op.BITCAST, (value,), dtype)


def apply(op: Op, *operands: Operand) -> Expr:
    args = unify(*operands)
    dtype = args[0].dtype
    if dtype is index:
        return _on_indices(op, args)
    if op is Op.BROADCAST:
        return select(args[0].eq(1), args[1], args[0])
    if (
        (op in meaning.FLOAT_FUNCTIONS and not dtype.is_float)
        or (op in meaning.BIT_FUNCTIONS and dtype.is_float)
        or (dtype is bool_ and op not in _ON_BOOLEANS)
    ):
        hint = "integers divide with `//`" if op is Op.DIV else None
        raise ShapeError(f"{op.value} is not defined for {dtype}", span=here(), hint=hint)
    result = bool_ if op in COMPARISONS else dtype
    if all(isinstance(arg, Const) for arg in args):
        return const(meaning.compute(op, [arg.value for arg in args], dtype, result), result)  # type: ignore[attr-defined]
    if dtype is bool_ and (simpler := _on_booleans(op, args)) is not None:
        return simpler
    return Prim(op, args, result)


# Proofs and passes do the same sums over and over, and this also keeps their results interned.
@functools.lru_cache(maxsize=1 << 14)
def _on_indices(op: Op, args: tuple[Expr, ...]) -> Expr:
    a, b = args[0], args[-1]
    match op:
        case Op.ADD | Op.SUB:
            return normal.combine([(a, 1), (b, 1 if op is Op.ADD else -1)])
        case Op.NEG:
            return normal.combine([(a, -1)])
        case Op.MUL:
            return functools.reduce(normal.multiply, args)
        case Op.FLOORDIV:
            return normal.floordiv(a, b)
        case Op.FLOORMOD:
            return normal.floormod(a, b)
        case Op.MIN | Op.MAX:
            return normal.extreme(op, a, b)
        case Op.BROADCAST:
            return normal.broadcast(a, b)
        case Op.ABS:
            return normal.extreme(Op.MAX, a, -a)
        case Op.TRUNCDIV:
            return select((a < 0).eq(b < 0), abs(a) // abs(b), -(abs(a) // abs(b)))
        case Op.TRUNCMOD:
            return select(a < 0, -(-a % abs(b)), a % abs(b))
        case Op.LT | Op.LE | Op.EQ | Op.NE:
            difference = a - b
            if isinstance(difference, Const):
                return as_expr(meaning.compute(op, [difference.value, 0], index, bool_))
            return Prim(op, args, bool_)
    # Anything else is not index arithmetic, and so is done on data.
    return apply(op, *[cast(arg, int64) for arg in args])


def _on_booleans(op: Op, args: tuple[Expr, ...]) -> Expr | None:
    match op, args:
        case Op.AND | Op.OR, (a, b):
            neutral = TRUE if op is Op.AND else FALSE
            if a is neutral or a is b:
                return b
            return a if b is neutral or isinstance(a, Const) else b if isinstance(b, Const) else None
        case Op.NOT, (Prim(Op.NOT, (inner,)),):
            return inner
        case Op.NOT, (Prim(Op.EQ | Op.NE as test, pair),):
            return Prim(Op.NE if test is Op.EQ else Op.EQ, pair, bool_)
        case Op.NOT, (Prim(Op.LT | Op.LE as test, (a, b)),) if (
            not a.dtype.is_float
        ):  # NaN is on neither side.
            return Prim(Op.LE if test is Op.LT else Op.LT, (b, a), bool_)
    return None


def select(condition: Expr | bool, then: Operand, otherwise: Operand) -> Expr:
    """Return `then` where `condition` holds, and else `otherwise`.

    Only the side that is picked is evaluated, so the condition may guard its loads.
    """
    test, (a, b) = as_condition(condition), unify(then, otherwise)
    if isinstance(test, Const) or a is b:
        return b if test is FALSE else a
    return Prim(Op.SELECT, (test, a, b), a.dtype)


def as_condition(value: Expr | bool) -> Expr:
    test = as_expr(value)
    if test.dtype is not bool_:
        raise ShapeError(f"a condition must be a bool, but `{test}` is {test.dtype}", span=here())
    return test


def minimum(a: Operand, b: Operand) -> Expr:
    return apply(Op.MIN, a, b)


def maximum(a: Operand, b: Operand) -> Expr:
    return apply(Op.MAX, a, b)


def equal(a: Operand, b: Operand) -> Expr:
    return apply(Op.EQ, a, b)


def all_of(conditions: Iterable[Expr | bool]) -> Expr:
    return functools.reduce(Expr.__and__, map(as_condition, conditions), as_expr(True))


def ceildiv(a: Extent, b: Extent) -> Extent:
    """Divide, rounding up."""
    return as_extent((a + b - 1) // b)


def volume(extents: Iterable[Extent]) -> Extent:
    total: Extent = 1
    for extent in extents:
        total = total * extent
    return as_extent(total)


def ravel(indices: Sequence[Extent], shape: Sequence[Extent]) -> Expr:
    """The row-major position of an element."""
    # Known extents only change the weights of the indices so far, which spares building each partial sum.
    parts: list[tuple[Expr, int]] = []
    for i, extent in zip(indices, shape, strict=True):
        if isinstance(extent, int):
            parts = [(x, weight * extent) for x, weight in parts]
        else:
            parts = [(normal.combine(parts) * extent, 1)]
        parts.append((as_expr(i), 1))
    return normal.combine(parts)


def unravel(position: Extent, shape: Sequence[Extent]) -> tuple[Expr, ...]:
    """The inverse of `ravel`, for a position inside the shape."""
    indices, rest = [], as_expr(position)
    for extent in reversed(shape[1:]):
        indices.append(rest % extent)
        rest = rest // extent
    return (rest, *reversed(indices)) if shape else ()


def checked(value: Operand, limit: Extent, what: str) -> Expr:
    """`value` as an index below `limit`. If it is not, the program stops and the error names `what`."""
    e = as_expr(value)
    if not e.dtype.is_integer:
        raise ShapeError(f"an index must be an integer, but `{e}` is {e.dtype}", span=here())
    return _checked(e, as_expr(limit), Site(what, here()))


def _checked(value: Expr, limit: Expr, site: Site) -> Expr:
    if isinstance(value, Const) and isinstance(limit, Const) and 0 <= value.value < limit.value:
        return as_expr(value.value)
    return Checked(value, limit, site)


def load(buffer: Buffer, indices: Sequence[Any]) -> Load:
    if len(indices) != buffer.rank:
        raise ShapeError(f"{buffer} has {buffer.rank} axes but was given {len(indices)} indices", span=here())
    positions = list(map(as_expr, indices))
    for axis, position in enumerate(positions):
        if position.dtype is not index:
            what = f"the index on axis {axis} of {buffer.name}"
            positions[axis] = checked(position, buffer.shape[axis], what)
    return Load(buffer, tuple(positions))


def rebuild(e: Expr, operands: tuple[Expr, ...]) -> Expr:
    match e:
        case Sum():
            return normal.combine(zip(operands, [c for _, c in e.terms], strict=True), e.offset)
        case Prim(Op.SELECT):
            return select(*operands)
        case Prim(Op.CAST):
            return cast(operands[0], e.dtype)
        case Prim(Op.BITCAST):
            return bitcast(operands[0], e.dtype)
        case Prim():
            return apply(e.op, *operands)
        case Load():
            return Load(e.buffer, operands)
        case Foreign():
            return Foreign(e.name, operands, e.dtype)
        case Checked():
            return _checked(operands[0], operands[1], e.site)
    assert isinstance(e, Reduce)
    return Reduce(e.reducer, e.axes, operands[: len(e.axes)], operands[len(e.axes) :], e.part)


def walk(*roots: Expr) -> Iterable[Expr]:
    """Every distinct subexpression, operands first."""
    return post_order(roots, lambda e: e.operands)


def walk_unconditional(*roots: Expr) -> Iterable[Expr]:
    """The same, without what is only on one side of a choice."""
    return post_order(roots, lambda e: e.operands[:1] if e.head is Op.SELECT else e.operands)


def transform(
    root: Expr, change: Callable[[Expr], Expr], within: Callable[[Expr], bool] | None = None
) -> Expr:
    """Rebuild from the leaves up, passing each node through `change`. `within` prunes the walk."""
    done: dict[Expr, Expr] = {}
    for e in post_order([root], lambda e: filter(within, e.operands) if within else e.operands):
        done[e] = change(e.with_operands(tuple([done.get(x, x) for x in e.operands])))
    return done[root]


def replace(root: Expr, new: Mapping[Expr, Expr]) -> Expr:
    """Replace whole subexpressions, all at once, without looking inside those that are replaced."""
    done: dict[Expr, Expr] = {}
    for e in post_order([root], lambda e: () if e in new else e.operands):
        done[e] = new[e] if e in new else e.with_operands(tuple([done[x] for x in e.operands]))
    return done[root]


def substitute(root: Expr, values: Mapping[Var, Any]) -> Expr:
    """Replace variables, all at once."""

    def affected(e: Expr) -> bool:
        return not values.keys().isdisjoint(e.uses)

    if not affected(root):
        return root
    done: dict[Expr, Expr] = {}
    for e in post_order([root], lambda e: filter(affected, e.operands)):
        if isinstance(e, Var):
            done[e] = cast(values[e], e.dtype)
        else:
            done[e] = e.with_operands(tuple([done.get(x, x) for x in e.operands]))
    return done[root]


def substitute_extent(extent: Extent, values: Mapping[Var, Any]) -> Extent:
    return extent if isinstance(extent, int) else as_extent(substitute(extent, values))


def variables(*extents: Extent) -> list[Var]:
    """The free variables, oldest first."""
    found = {used for e in extents if isinstance(e, Expr) for used in e.uses if isinstance(used, Var)}
    return sorted(found, key=operator.attrgetter("serial"))
