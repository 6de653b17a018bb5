"""TVM's scalar expressions, over Baton's. Here `==` builds a comparison, and an index shows as an int32."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any
from weakref import WeakSet

import numpy as np

from baton import scalar
from baton.base.display import Displayed
from baton.base.dtype import dtype_of, index, int32, int64
from baton.base.errors import ShapeError
from baton.base.span import here
from baton.graph import ANY
from baton.scalar import Op
from baton.scalar.expr import origins
from baton.tvm.error import TVMValueError
from baton.tvm.runtime.ndarray import dtype_name

truncating_division = ContextVar("truncating_division", default=False)
"""Whether `/` is allowed on integers, as it was under the old spellings."""

made_the_old_way: WeakSet[scalar.Var | scalar.Buffer] = WeakSet()
"""The variables and tensors with which it is allowed anywhere."""

size_variables: WeakSet[scalar.Var] = WeakSet()
"""Those that TVM itself knows not to be negative."""

_INDEX_TYPES = ("int32", "int64")


def promoted(*operands: Any) -> list[scalar.Expr]:
    """At one type: a float wins over an integer, else the wider does. A Python number has 32 bits."""
    shown = list(map(as_prim, operands))
    if all(x.expr.dtype is index for x in shown):
        return [x.expr for x in shown]
    dtype = max((dtype_of(x.dtype) for x in shown), key=lambda t: (t.is_float, t.bits, not t.is_signed))
    return [scalar.cast(native(x), dtype) for x in operands]


def applied(how: Op | Callable[..., scalar.Expr], *operands: Any) -> Any:
    """One of Baton's operations, on TVM's expressions and with TVM's types."""
    args = promoted(*operands)
    result = scalar.apply(how, *args) if isinstance(how, Op) else how(*args)
    shown = list(map(as_prim, operands))
    if result.dtype is int64 and all(x.dtype == "int32" for x in shown):
        result = result.cast(int32)  # Baton does on 64-bit data what is not index arithmetic.
    return prim(result, *shown)


def _divide(a: scalar.Expr, b: scalar.Expr) -> scalar.Expr:
    if a.dtype.is_float:
        return scalar.apply(Op.DIV, a, b)
    if not truncating_division.get() and not any(x in made_the_old_way for x in a.uses | b.uses):
        hint = "write `//` to round down, or `tir.truncdiv` to round towards zero"
        raise ShapeError("`/` does not say how to round a quotient of integers", span=here(), hint=hint)
    return scalar.apply(Op.TRUNCDIV, a, b)


def _binary(how: Op | Callable[[Any, Any], scalar.Expr], swapped: bool = False) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: Any) -> Any:
        if not isinstance(other, PrimExpr | int | float | np.number | np.bool_):
            return NotImplemented
        return applied(how, other, self) if swapped else applied(how, self, other)

    return method


class PrimExpr(Displayed):
    __array_priority__ = 100

    expr: scalar.Expr
    dtype: str

    def __repr__(self) -> str:
        return repr(self.expr)

    def script(self, **options: object) -> str:
        return str(self.expr)

    def __hash__(self) -> int:
        return hash(self.expr)

    def __bool__(self) -> bool:
        """`a == b` in a Python condition asks whether they are the same, as a dictionary does."""
        if isinstance(self.expr, scalar.Prim) and self.expr.op in (Op.EQ, Op.NE):
            return (self.expr.args[0] is self.expr.args[1]) == (self.expr.op is Op.EQ)
        if isinstance(self.expr, scalar.Const):
            return bool(self.expr)
        hint = "write `te.all`, `te.any` and `te.if_then_else` for `and`, `or` and `if`"
        raise TVMValueError(f"the value of `{self}` is not known while compiling", span=here(), hint=hint)

    def __neg__(self) -> Any:
        return prim(-self.expr, self)

    def __abs__(self) -> Any:
        return prim(abs(self.expr), self)

    def __invert__(self) -> Any:
        return prim(~self.expr, self)

    def astype(self, dtype: Any, span: object = None) -> Any:
        name = dtype_name(dtype)
        is_still_an_index = self.expr.dtype is index and name in _INDEX_TYPES
        return _wrapped(self.expr if is_still_an_index else self.expr.cast(dtype_of(name)), name)

    def same_as(self, other: object) -> bool:
        return isinstance(other, PrimExpr) and other.expr is self.expr

    def as_baton(self) -> scalar.Expr:
        return self.expr

    __add__, __radd__ = _binary(Op.ADD), _binary(Op.ADD, True)
    __sub__, __rsub__ = _binary(Op.SUB), _binary(Op.SUB, True)
    __mul__, __rmul__ = _binary(Op.MUL), _binary(Op.MUL, True)
    __truediv__, __rtruediv__ = _binary(_divide), _binary(_divide, True)
    __floordiv__, __rfloordiv__ = _binary(Op.FLOORDIV), _binary(Op.FLOORDIV, True)
    __mod__, __rmod__ = _binary(Op.FLOORMOD), _binary(Op.FLOORMOD, True)
    __pow__, __rpow__ = _binary(Op.POW), _binary(Op.POW, True)
    __and__, __rand__ = _binary(Op.AND), _binary(Op.AND, True)
    __or__, __ror__ = _binary(Op.OR), _binary(Op.OR, True)
    __xor__, __rxor__ = _binary(Op.XOR), _binary(Op.XOR, True)
    __lshift__, __rlshift__ = _binary(Op.SHL), _binary(Op.SHL, True)
    __rshift__, __rrshift__ = _binary(Op.SHR), _binary(Op.SHR, True)
    __lt__, __gt__ = _binary(Op.LT), _binary(Op.LT, True)
    __le__, __ge__ = _binary(Op.LE), _binary(Op.LE, True)
    __eq__ = equal = _binary(Op.EQ)
    __ne__ = _binary(Op.NE)


class _Literal(PrimExpr):
    @property
    def value(self) -> Any:
        assert isinstance(self.expr, scalar.Const)
        return self.expr.value

    def __hash__(self) -> int:
        return hash(self.value)

    def __repr__(self) -> str:
        return repr(self.value)


class IntImm(_Literal, int):  # type: ignore[misc]
    """It is a Python integer too, so a shape can be handed to NumPy as it is."""

    def __new__(cls, dtype: Any, value: Any, span: object = None) -> IntImm:
        name = dtype_name(dtype)
        literal = scalar.const(operator.index(value), index if name in _INDEX_TYPES else dtype_of(name))
        self = int.__new__(cls, literal.value)
        self.expr, self.dtype = literal, name
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return IntImm, (self.dtype, self.value)


class FloatImm(_Literal):
    def __init__(self, dtype: Any, value: Any, span: object = None) -> None:
        self.dtype = dtype_name(dtype)
        self.expr = scalar.const(value, dtype_of(self.dtype))

    def __float__(self) -> float:
        return float(self.value)


class Var(PrimExpr):
    """An integer variable may be negative, unless a shape has named it. Then each call checks it."""

    def __init__(self, name: str = "tindex", dtype: Any = "int32", span: object = None) -> None:
        self.dtype = dtype_name(dtype)
        is_index = self.dtype in (*_INDEX_TYPES, "handle")
        self.expr = scalar.Var(name, index if is_index else dtype_of(self.dtype), signed=is_index)
        origins[self.expr] = scalar.Site("a variable", (made := here()) and made.resolve())

    @property
    def name(self) -> str:
        assert isinstance(self.expr, scalar.Var)
        return self.expr.name


class SizeVar(Var):
    def __init__(self, name: str = "size", dtype: Any = "int32", span: object = None) -> None:
        super().__init__(name, dtype)
        size_variables.update(never_negative(self.expr))


def never_negative(*extents: scalar.Extent) -> list[scalar.Var]:
    """Let proofs take the variables of these extents to be 0 or more. What was proved before still holds."""
    for var in (variables := scalar.variables(*extents)):
        var.signed = False  # type: ignore[misc]
    return variables


class Any_(PrimExpr):
    """An extent that is not known until the program runs."""

    def __init__(self, span: object = None) -> None:
        self.expr, self.dtype = ANY, "int32"


def prim(e: scalar.Expr | int, *sources: object) -> Any:
    """Baton's expression as TVM's. An index shows as the widest of the `sources` that it was made from."""
    e = scalar.as_expr(e)
    is_wide = any(getattr(x, "dtype", None) == "int64" for x in sources if isinstance(x, PrimExpr))
    is_wide = is_wide or (isinstance(e, scalar.Const) and not e.dtype.is_float and abs(e.value) >= 2**31)
    return _wrapped(e, _INDEX_TYPES[is_wide] if e.dtype is index else e.dtype.name)


def _wrapped(e: scalar.Expr, dtype: str) -> Any:
    if isinstance(e, scalar.Const):
        return (FloatImm if e.dtype.is_float else IntImm)(dtype, e.value)
    result = object.__new__(Any_ if e is ANY else Var if isinstance(e, scalar.Var) else PrimExpr)
    result.expr, result.dtype = e, dtype
    return result


def native(value: Any) -> Any:
    """TVM's expression as Baton's. A Python number stays one, so that it is exact beside any type."""
    if isinstance(value, PrimExpr):
        return value.expr
    if hasattr(value, "asobject"):
        return native(value.asobject())
    return value.item() if isinstance(value, np.generic) else value


def as_prim(value: Any) -> PrimExpr:
    shown = prim(value) if isinstance(value, scalar.Expr) else convert(value)
    shown = shown.asobject() if hasattr(shown, "asobject") else shown
    if not isinstance(shown, PrimExpr):
        raise ShapeError(f"expected a number or a scalar expression, not {value!r}", span=here())
    return shown


def native_value(value: Any) -> scalar.Expr:
    """As data rather than as a position: an index takes the type that it shows."""
    shown = as_prim(value)
    return shown.expr.cast(dtype_of(shown.dtype))


def native_condition(value: Any) -> scalar.Expr:
    """As in C, a number is true unless it is zero."""
    e = as_prim(value).expr
    return e if e.dtype.kind == "bool" else e.ne(0)


def native_shape(shape: Any) -> tuple[scalar.Extent, ...]:
    extents = shape if isinstance(shape, list | tuple | np.ndarray) else [shape]
    # TVM takes a whole number that is a float, such as `n / 32`.
    whole = [int(n) if isinstance(n, float) and n.is_integer() else n for n in map(native, extents)]
    never_negative(*(result := tuple(map(scalar.as_extent, whole))))
    return result


def const(value: Any, dtype: Any = None, span: object = None) -> Any:
    value = value.value if isinstance(value, _Literal) else native(value)
    if dtype is None:
        return prim(scalar.as_expr(value))
    return FloatImm(dtype, value) if dtype_of(dtype_name(dtype)).is_float else IntImm(dtype, int(value))


def convert(value: Any, span: object = None) -> Any:
    if isinstance(value, list | tuple):
        return list(map(convert, value))
    if isinstance(value, Mapping):
        return {key: convert(item) for key, item in value.items()}
    is_number = isinstance(value, int | float | np.number | np.bool_) and not isinstance(value, PrimExpr)
    return const(value) if is_number else value
