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
from baton.base.dtype import ELEMENT_TYPES, DType, bool_, dtype_of, float32, index, int64
from baton.base.errors import ShapeError
from baton.base.span import here
from baton.loops import Builder, LoopKind
from baton.loops.gpu_program import GpuProgram
from baton.scalar import Buffer, Expr, Op, Prim, Var, meaning
from baton.tensor.compute import Tensor


@dataclass
class Trace:
    """The loops written so far, for one script and those that it calls."""

    stored: Mapping[Hashable, DType]
    """The names that need storage, by where they are first assigned."""
    builder: Builder = field(default_factory=Builder)
    outputs: list[Tensor] = field(default_factory=list)
    writable: set[Buffer] = field(default_factory=set)
    variables: set[Buffer] = field(default_factory=set)
    """The storage of names."""
    unnamed: set[Buffer | Var] = field(default_factory=set)
    """Each takes the name that it is first assigned to."""
    gpu: GpuProgram = field(default_factory=GpuProgram)
    depth: int = 0
    """How many loops and branches are open."""
    calls: int = 0


tracing: ContextVar[Trace | None] = ContextVar("trace", default=None)


def allocate(shape: Sequence[Any], dtype: Any = float32, scope: str = "global") -> Any:
    """Return a buffer that lives to the end of the enclosing block. `scope` is for TVM's bound loops."""
    if (trace := tracing.get()) is None:
        return np.zeros(shape, dtype_of(dtype).numpy)
    b = trace.builder
    extents = [
        b.let("extent", scalar.checked(n, scalar.LARGEST_EXTENT, "an extent")) if _is_data(n) else n
        for n in _extents(shape)
    ]
    trace.writable.add(buffer := b.allocate("local", extents, dtype_of(dtype)))
    trace.unnamed.add(buffer)
    trace.gpu.set_scope(buffer, scope)
    return buffer


def output(shape: Sequence[Any], dtype: Any = float32) -> Any:
    """Return a tensor for the script to fill and return."""
    if (trace := tracing.get()) is None or trace.depth:
        return allocate(shape, dtype)
    if any(map(_is_data, shape := _extents(shape))):
        raise ShapeError(
            "the shape of an output cannot depend on data", hint="also return how much of it is used"
        )
    trace.outputs.append(tensor := Tensor("out", shape, dtype_of(dtype)))
    trace.writable.add(tensor)
    trace.unnamed.add(tensor)
    return tensor


def _extents(shape: Any) -> list[Any]:
    extents = list(map(as_index, shape if isinstance(shape, tuple | list) else [shape]))
    if any(isinstance(n, int) and n < 0 for n in extents):
        raise ShapeError(f"the shape {extents} has a negative extent")
    return extents


def as_index(value: Any) -> Any:
    """An index that was only cast to a wide integer, or a known integer, is not data."""
    match value:
        case scalar.Const(dtype) if dtype.is_integer:
            return value.value
        case Prim(Op.CAST, (inner,), dtype) if inner.dtype is index and dtype.is_integer and dtype.bits >= 32:
            return inner
    return value


def _is_data(extent: Any) -> bool:
    return isinstance(extent, Expr) and (extent.dtype is not index or extent.reads_memory)


@dataclass(frozen=True)
class Loop:
    """Python's `range`, with bounds that need not be known, and a kind."""

    kind: LoopKind
    start: Any
    stop: Any
    step: int = 1
    tag: str = ""
    """The axis of a GPU's launch that it is bound to, such as `threadIdx.x`."""

    @staticmethod
    def of(kind: LoopKind, *bounds: Any) -> Loop:
        if not 1 <= len(bounds) <= 3:
            raise ShapeError(f"a loop takes 1 to 3 bounds, not {len(bounds)}", span=here())
        for bound in bounds:
            if not (bound.dtype.is_integer if isinstance(bound, Expr) else hasattr(bound, "__index__")):
                raise ShapeError(f"the bounds of a loop must be integers, and `{bound}` is not", span=here())
        return Loop(kind, *map(as_index, (0, *bounds) if len(bounds) == 1 else bounds))

    def __iter__(self) -> Iterator[int]:
        return iter(range(self.start, self.stop, self.step))


parallel = functools.partial(Loop.of, LoopKind.PARALLEL)
vectorize = functools.partial(Loop.of, LoopKind.VECTORIZED)
threads = functools.partial(Loop.of, LoopKind.THREADS)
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
    """Loop while compiling, so that the variable may pick from a Python list."""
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
        result = meaning.FLOAT_FUNCTIONS[op](*map(np.asarray, values))[()]
        # A Python number takes the type of the data beside it, and so must its square root.
        return result if any(isinstance(value, np.generic) for value in values) else float(result)

    return function


def _extreme(pick: Callable[[Any, Any], Expr]) -> Callable[..., Expr]:
    return lambda *values: functools.reduce(pick, values if len(values) > 1 else values[0])


def _passing_nan_on(builtin: Callable[..., Any]) -> Callable[..., Any]:
    def pick(*values: Any) -> Any:
        values = values if len(values) > 1 else tuple(values[0])
        if any(isinstance(value, Expr) for value in values):
            return ON_EXPRESSIONS[builtin](values)
        return next((value for value in values if value != value), builtin(values))

    return pick


EXTREMES = {"min": _passing_nan_on(min), "max": _passing_nan_on(max)}
"""Python's own give an answer that depends on which side a NaN is on."""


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
    **dict.fromkeys([math.isnan, np.isnan], lambda x: x.ne(x)),
    **dict.fromkeys([math.fabs, np.abs], abs),
    **dict.fromkeys([math.pow, np.power], pow),
    np.minimum: scalar.minimum,
    np.maximum: scalar.maximum,
    **{dtype.numpy.type: functools.partial(scalar.cast, dtype=dtype) for dtype in ELEMENT_TYPES},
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
