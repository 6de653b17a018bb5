"""What a script may call. Each works in plain Python too, on NumPy's arrays and numbers."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from baton import scalar
from baton.base import numerics
from baton.base.dtype import DType, bool_, dtype_of, float32, index, int64
from baton.base.errors import ShapeError
from baton.loops import Builder, LoopKind
from baton.scalar import Buffer, Expr, Op, meaning
from baton.tensor.compute import Tensor


@dataclass
class Trace:
    """The loops written so far, for one script and those that it calls."""

    stored: Mapping[Hashable, DType]
    """The names that need storage, by where they are first assigned."""
    builder: Builder = field(default_factory=Builder)
    outputs: list[Tensor] = field(default_factory=list)
    writable: set[Buffer] = field(default_factory=set)
    depth: int = 0
    """How many loops and branches are open."""
    calls: int = 0


tracing: ContextVar[Trace | None] = ContextVar("trace", default=None)


def allocate(shape: Sequence[Any], dtype: Any = float32, scope: str = "local") -> Any:
    """A buffer that lives to the end of the enclosing block. Its elements start undefined."""
    if (trace := tracing.get()) is None:
        return np.zeros(shape, dtype_of(dtype).numpy)
    b = trace.builder
    extents = [
        b.let("extent", scalar.checked(n, scalar.LARGEST_EXTENT, "an extent")) if _is_data(n) else n
        for n in shape
    ]
    trace.writable.add(buffer := b.allocate("local", extents, dtype_of(dtype)))
    return buffer


def output(shape: Sequence[Any], dtype: Any = float32) -> Any:
    """A tensor for the script to fill and return."""
    if (trace := tracing.get()) is None or trace.depth:
        return allocate(shape, dtype)
    if any(map(_is_data, shape)):
        raise ShapeError(
            "the shape of an output cannot depend on data", hint="also return how much of it is used"
        )
    trace.outputs.append(tensor := Tensor("out", shape, dtype_of(dtype)))
    trace.writable.add(tensor)
    return tensor


def _is_data(extent: Any) -> bool:
    return isinstance(extent, Expr) and (extent.dtype is not index or extent.reads_memory)


@dataclass(frozen=True)
class Loop:
    """Python's `range`, with bounds that need not be known, and a kind."""

    kind: LoopKind
    start: Any
    stop: Any
    step: int = 1

    @staticmethod
    def of(kind: LoopKind, *bounds: Any) -> Loop:
        return Loop(kind, *((0, *bounds) if len(bounds) == 1 else bounds))

    def __iter__(self) -> Iterator[int]:
        return iter(range(self.start, self.stop, self.step))


parallel = functools.partial(Loop.of, LoopKind.PARALLEL)
vectorize = functools.partial(Loop.of, LoopKind.VECTORIZED)
unroll = functools.partial(Loop.of, LoopKind.UNROLLED)


@dataclass(frozen=True)
class Grid:
    """Nested loops over a shape of any rank. Their variables come as one tuple."""

    kind: LoopKind
    shape: Sequence[Any]

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        return itertools.product(*map(range, self.shape))


grid = functools.partial(Grid, LoopKind.SERIAL)
parallel_grid = functools.partial(Grid, LoopKind.PARALLEL)


def const_range(*bounds: int) -> list[int]:
    """A loop that runs while compiling, so that its variable may pick from a Python list."""
    return list(range(*bounds))


def cast(value: Any, dtype: Any) -> Any:
    to = dtype_of(dtype)
    if tracing.get() is None:
        return numerics.convert(np.asarray(value), to)[()]
    return scalar.cast(value, to)


def as_float(value: Any) -> Any:
    return value.cast(float32) if isinstance(value, Expr) and not value.dtype.is_float else value


def float_function(op: Op) -> Callable[..., Any]:
    def function(*values: Any) -> Any:
        if any(isinstance(value, Expr) for value in values):
            return scalar.apply(op, *map(as_float, values))
        return meaning.FLOAT_FUNCTIONS[op](*map(np.asarray, values))[()]

    return function


def _extreme(pick: Callable[[Any, Any], Expr]) -> Callable[..., Expr]:
    return lambda *values: functools.reduce(pick, values if len(values) > 1 else values[0])


def _converter(dtype: DType, op: Op | None = None) -> Callable[[Expr], Expr]:
    def convert(x: Expr) -> Expr:
        return (scalar.apply(op, x) if op and x.dtype.is_float else x).cast(dtype)

    return lambda x: x if x.dtype is index and dtype is int64 else convert(x)


ON_EXPRESSIONS: dict[Any, Callable[..., Any]] = {
    min: _extreme(scalar.minimum),
    max: _extreme(scalar.maximum),
    int: _converter(int64),
    round: _converter(int64, Op.RINT),
    math.floor: _converter(int64, Op.FLOOR),
    math.ceil: _converter(int64, Op.CEIL),
    math.isnan: lambda x: x.ne(x),
    bool: _converter(bool_),
    float: as_float,
    **{
        getattr(module, op.value): float_function(op)
        for module in (np, math)
        for op in meaning.FLOAT_FUNCTIONS
        if hasattr(module, op.value) and (module is np or op not in (Op.FLOOR, Op.CEIL))
    },
}
"""What Python's own functions mean when an argument is not known while compiling."""
