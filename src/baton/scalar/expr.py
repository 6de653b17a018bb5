"""Scalar expressions.

All but variables are interned, so `is` and `==` compare structure; `a.eq(b)` builds a comparison.
Build them with the operators and with `scalar.build`, which keep indices in normal form.
"""

from __future__ import annotations

import enum
import itertools
import struct
from collections.abc import Iterable
from dataclasses import field
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

from baton.base.display import Displayed, shortened
from baton.base.dtype import DType, dtype_of, index
from baton.base.errors import ShapeError
from baton.base.node import Interned, Weak, node
from baton.base.span import Span, here

Operand: TypeAlias = "Expr | int | float"
Extent: TypeAlias = "Expr | int"
"""An index: a Python integer where it is known, an expression where it is not."""


class Op(enum.Enum):
    """What a `Prim` computes. `scalar.meaning` defines each."""

    ADD, SUB, MUL, DIV, NEG, POW, FMA = "add", "sub", "mul", "div", "neg", "pow", "fma"
    FLOORDIV, FLOORMOD, TRUNCDIV, TRUNCMOD = "floordiv", "floormod", "truncdiv", "truncmod"
    MIN, MAX, ABS = "min", "max", "abs"
    BROADCAST = "broadcast"
    AND, OR, XOR, NOT, SHL, SHR, POPCOUNT = "and", "or", "xor", "not", "shl", "shr", "popcount"
    LT, LE, EQ, NE = "lt", "le", "eq", "ne"
    SELECT, CAST, BITCAST = "select", "cast", "bitcast"
    FLOOR, CEIL, TRUNC, RINT, SQRT = "floor", "ceil", "trunc", "rint", "sqrt"
    EXP, EXPM1, LOG, LOG1P, LOG2, LOG10, ERF = "exp", "expm1", "log", "log1p", "log2", "log10", "erf"
    SIN, COS, TAN, ASIN, ACOS, ATAN, ATAN2 = "sin", "cos", "tan", "asin", "acos", "atan", "atan2"
    SINH, COSH, TANH, ASINH, ACOSH, ATANH = "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"

    __hash__ = object.__hash__  # Enum's own is Python code, and every interning calls it.


_NOTHING: frozenset[Any] = frozenset()


class Buffer(Weak, Displayed):
    """A dense, row-major array that expressions can read. Indexing one builds a `Load`."""

    __slots__ = ("dtype", "name", "shape")

    def __init__(self, name: str, shape: Iterable[Extent], dtype: DType) -> None:
        self.name = name
        self.shape = tuple(map(as_extent, shape))
        self.dtype = dtype

    @property
    def rank(self) -> int:
        return len(self.shape)

    def __getitem__(self, where: Any) -> Load:
        return build.load(self, where if isinstance(where, tuple | list) else (where,))

    def __repr__(self) -> str:
        return f"{self.name}: {self.dtype.short}[{printer.Printer().listed(self.shape)}]"

    __iter__ = None  # Or Python would iterate by indexing, for ever.


class Expr(Weak, Displayed):
    __slots__ = ("height", "reads_memory", "uses")
    __array_priority__ = 100  # So that a NumPy scalar on the left defers to us.

    dtype: DType
    uses: frozenset[Var | Buffer]
    """The free variables, and the buffers read."""
    reads_memory: bool
    height: int
    """How many operations are nested on the longest path down to a variable or a constant."""

    def __post_init__(self) -> None:
        uses, height, reads_memory, others = _NOTHING, 0, False, []
        for operand in self.operands:
            if operand.height >= height:
                height = operand.height + 1
            reads_memory = reads_memory or operand.reads_memory
            more = operand.uses
            if not uses:
                uses = more
            elif not more <= uses:
                others.append(more)
        self.uses = uses.union(*others) if others else uses
        self.height, self.reads_memory = height, reads_memory

    @property
    def head(self) -> object:
        return type(self)

    @property
    def operands(self) -> tuple[Expr, ...]:
        return ()

    def with_operands(self, operands: tuple[Expr, ...]) -> Expr:
        return self if operands == self.operands else build.rebuild(self, operands)

    def __repr__(self) -> str:
        return shortened(str(self))

    def __str__(self) -> str:
        return printer.Printer().expr(self)

    def __bool__(self) -> bool:
        raise ShapeError(
            f"the value of `{self}` is not known while compiling",
            span=here(),
            hint="write `&`, `|`, `~` and `select` for `and`, `or`, `not` and `if`",
        )

    def __index__(self) -> int:
        raise ShapeError(f"`{self}` is symbolic, but a known integer is needed here", span=here())

    def cast(self, dtype: DType | str) -> Expr:
        return build.cast(self, dtype_of(dtype))

    # fmt: off
    def eq(self, other: Operand) -> Expr: return build.apply(Op.EQ, self, other)
    def ne(self, other: Operand) -> Expr: return build.apply(Op.NE, self, other)
    def __lt__(self, other: Operand) -> Expr: return build.apply(Op.LT, self, other)
    def __le__(self, other: Operand) -> Expr: return build.apply(Op.LE, self, other)
    def __gt__(self, other: Operand) -> Expr: return build.apply(Op.LT, other, self)
    def __ge__(self, other: Operand) -> Expr: return build.apply(Op.LE, other, self)
    def __neg__(self) -> Expr: return build.apply(Op.NEG, self)
    def __abs__(self) -> Expr: return build.apply(Op.ABS, self)
    def __invert__(self) -> Expr: return build.apply(Op.NOT, self)
    def __add__(self, other: Operand) -> Expr: return build.apply(Op.ADD, self, other)
    def __radd__(self, other: Operand) -> Expr: return build.apply(Op.ADD, other, self)
    def __sub__(self, other: Operand) -> Expr: return build.apply(Op.SUB, self, other)
    def __rsub__(self, other: Operand) -> Expr: return build.apply(Op.SUB, other, self)
    def __mul__(self, other: Operand) -> Expr: return build.apply(Op.MUL, self, other)
    def __rmul__(self, other: Operand) -> Expr: return build.apply(Op.MUL, other, self)
    def __truediv__(self, other: Operand) -> Expr: return build.apply(Op.DIV, self, other)
    def __rtruediv__(self, other: Operand) -> Expr: return build.apply(Op.DIV, other, self)
    def __floordiv__(self, other: Operand) -> Expr: return build.apply(Op.FLOORDIV, self, other)
    def __rfloordiv__(self, other: Operand) -> Expr: return build.apply(Op.FLOORDIV, other, self)
    def __mod__(self, other: Operand) -> Expr: return build.apply(Op.FLOORMOD, self, other)
    def __rmod__(self, other: Operand) -> Expr: return build.apply(Op.FLOORMOD, other, self)
    def __pow__(self, other: Operand) -> Expr: return build.apply(Op.POW, self, other)
    def __rpow__(self, other: Operand) -> Expr: return build.apply(Op.POW, other, self)
    def __and__(self, other: Operand) -> Expr: return build.apply(Op.AND, self, other)
    def __rand__(self, other: Operand) -> Expr: return build.apply(Op.AND, other, self)
    def __or__(self, other: Operand) -> Expr: return build.apply(Op.OR, self, other)
    def __ror__(self, other: Operand) -> Expr: return build.apply(Op.OR, other, self)
    def __xor__(self, other: Operand) -> Expr: return build.apply(Op.XOR, self, other)
    def __rxor__(self, other: Operand) -> Expr: return build.apply(Op.XOR, other, self)
    def __lshift__(self, other: Operand) -> Expr: return build.apply(Op.SHL, self, other)
    def __rlshift__(self, other: Operand) -> Expr: return build.apply(Op.SHL, other, self)
    def __rshift__(self, other: Operand) -> Expr: return build.apply(Op.SHR, self, other)
    def __rrshift__(self, other: Operand) -> Expr: return build.apply(Op.SHR, other, self)
    # fmt: on


@node
class Var(Expr):
    """A variable, distinct from every other of the same name. Indices are 0 or more unless `signed`."""

    name: str
    dtype: DType = index
    signed: bool = field(default=False, kw_only=True)
    serial: int = field(default_factory=itertools.count().__next__, init=False)

    def __post_init__(self) -> None:
        self.height, self.reads_memory = 0, False

    @property
    def uses(self) -> frozenset[Var | Buffer]:  # type: ignore[override]
        # Were it stored, the variable would refer to itself, and wait for a full collection to be freed.
        return frozenset((self,))

    def copy(self) -> Var:
        return Var(self.name, self.dtype, signed=self.signed)


@node
class Const(Expr, metaclass=Interned):
    """A float is held as the bytes of a double, so that 0.0, -0.0 and NaN intern correctly."""

    dtype: DType
    literal: int | bytes

    @property
    def value(self) -> Any:
        return struct.unpack("d", self.literal)[0] if isinstance(self.literal, bytes) else self.literal

    def __bool__(self) -> bool:
        return bool(self.value)

    def __index__(self) -> int:
        return int(self.value)


@node
class Sum(Expr, metaclass=Interned):
    """An index in normal form: `offset + Σ coefficient * atom`. See `scalar.normal`."""

    terms: tuple[tuple[Expr, int], ...]
    offset: int

    @property
    def dtype(self) -> DType:  # type: ignore[override]
        return index

    @property
    def operands(self) -> tuple[Expr, ...]:
        return tuple([atom for atom, _ in self.terms])


@node
class Prim(Expr, metaclass=Interned):
    """A primitive operation. `SELECT` evaluates only the side that it picks."""

    op: Op
    args: tuple[Expr, ...]
    dtype: DType

    @property
    def head(self) -> object:
        return self.op

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.args


@node
class Load(Expr, metaclass=Interned):
    buffer: Buffer
    indices: tuple[Expr, ...]

    def __post_init__(self) -> None:
        Expr.__post_init__(self)
        self.uses, self.reads_memory = self.uses | {self.buffer}, True

    @property
    def dtype(self) -> DType:  # type: ignore[override]
        return self.buffer.dtype

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.indices


@node
class Foreign(Expr, metaclass=Interned):
    """The value of a C function of numbers. It must be pure: calls are merged, repeated and dropped."""

    name: str
    args: tuple[Expr, ...]
    dtype: DType

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.args


@node
class Site(Weak, metaclass=Interned):
    """What to say when a run-time check fails: `what` is out of range, in `origin` if that is known."""

    what: str
    origin: Span | None


origins: WeakKeyDictionary[Var, Site] = WeakKeyDictionary()
"""For the variables that users made, what each is and where, in case one is left undefined."""


@node
class Checked(Expr, metaclass=Interned):
    """`value` as an index, stopping the program unless `0 <= value < limit`.

    This is the only way from data to an index.
    """

    value: Expr
    limit: Expr
    site: Site

    @property
    def dtype(self) -> DType:  # type: ignore[override]
        return index

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.value, self.limit


@node
class Reducer:
    """A commutative, associative way to fold tuples: `results` of `totals` and `items`."""

    name: str
    totals: tuple[Var, ...]
    items: tuple[Var, ...]
    results: tuple[Expr, ...]
    identity: tuple[Expr, ...]

    def __repr__(self) -> str:
        return f"<Reducer {self.name} of {', '.join(e.dtype.name for e in self.identity)}>"

    def combined(self, totals: Iterable[Expr], items: Iterable[Expr]) -> tuple[Expr, ...]:
        bound = dict(zip(self.totals + self.items, (*totals, *items), strict=True))
        return tuple([build.substitute(result, bound) for result in self.results])


@node
class Reduce(Expr, metaclass=Interned):
    """Part `part` of folding `values` over every point of `axes`. Lowering turns it into loops."""

    reducer: Reducer
    axes: tuple[Var, ...]
    extents: tuple[Expr, ...]
    values: tuple[Expr, ...]
    part: int

    def __post_init__(self) -> None:
        Expr.__post_init__(self)
        self.uses = self.uses.difference(self.axes)

    @property
    def dtype(self) -> DType:  # type: ignore[override]
        return self.values[self.part].dtype

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.extents + self.values


def as_extent(value: Any) -> Extent:
    """A known index as a Python integer; an unknown one as it is."""
    if isinstance(value, Expr) and not isinstance(value, Const):
        if value.dtype is not index:
            raise ShapeError(f"an extent must be an index, but `{value}` is {value.dtype}", span=here())
        return value
    if not hasattr(value, "__index__"):
        raise ShapeError(f"an extent must be an integer, not {value!r}", span=here())
    return int(value)


# These modules build and print nodes, and the nodes' operators call them.
from baton.scalar import build, printer  # noqa: E402
