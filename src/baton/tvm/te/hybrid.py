"""`te.hybrid.script`: TVM's names in Baton's kernel script."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from baton import scalar, tensor
from baton.base.dtype import ELEMENT_TYPES, dtype_of
from baton.loops import LoopKind
from baton.loops.verify import MOST_THREADS
from baton.scalar import Expr, Op
from baton.tensor import script as language
from baton.tensor.script.function import Script, leaves
from baton.tensor.script.intrinsics import EXTREMES, Loop, float_function, tracing
from baton.tensor.script.source import Dialect
from baton.tvm.error import raised_as
from baton.tvm.te.tensor import Tensor, labels
from baton.tvm.tir.expr import PrimExpr


def bound_loop(tag: str, *bounds: Any) -> Loop:
    return replace(Loop.of(LoopKind.SERIAL, *bounds), tag=tag)


def adopt(value: Any) -> Any:
    """Baton's value for one of TVM's. A literal of the default types becomes a Python number."""
    if type(value) in (tuple, list):
        return type(value)(map(adopt, value))
    if not isinstance(value, PrimExpr):
        return value.tensor if isinstance(value, Tensor) else value
    if not isinstance(e := value.expr, scalar.Const):
        return e
    return e.value if value.dtype in ("int32", "int64", "float32") else e.dtype.numpy.type(e.value)


def _either_way(op: Op, in_python: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda x: scalar.apply(op, x) if isinstance(x, Expr) else in_python(x)


def _round(x: Any) -> Any:
    is_float = x.dtype.is_float if isinstance(x, Expr) else isinstance(x, float | np.floating)
    return float_function(Op.RINT)(x) if is_float else x


def _popcount(x: Any) -> Any:
    return type(x)((int(x) % (1 << 8 * np.asarray(x).itemsize)).bit_count())


def _limit(sign: int) -> Callable[[Any], Any]:
    def limit(dtype: Any) -> Any:
        kind = dtype_of(dtype)
        return language.cast(
            sign * math.inf if kind.is_float else kind.highest if sign > 0 else kind.lowest, kind
        )

    return limit


_sqrt, _exp = float_function(Op.SQRT), float_function(Op.EXP)
_FUNCTIONS = (Op.SQRT, Op.EXP, Op.LOG, Op.TANH, Op.FLOOR, Op.CEIL, Op.ERF, Op.SIN, Op.COS)

_NAMES = {
    "output_tensor": lambda shape, dtype="float32", scope="global": language.output(shape, dtype),
    **{
        name: getattr(language, name)
        for name in ("allocate", "const_range", "parallel", "unroll", "vectorize")
    },
    "bind": bound_loop,
    "max_num_threads": lambda allow_none=True: MOST_THREADS,
    **{dtype.name: functools.partial(language.cast, dtype=dtype) for dtype in ELEMENT_TYPES[1:]},
    **{op.value: float_function(op) for op in _FUNCTIONS},
    **EXTREMES,
    "rsqrt": lambda x: 1 / _sqrt(x),
    "sigmoid": lambda x: 1 / (1 + _exp(-x)),
    "power": pow,
    "popcount": _either_way(Op.POPCOUNT, _popcount),
    "round": _round,
    "ceil_div": lambda a, b: (a + b - 1) // b,
    "likely": lambda condition: condition,
    "inf": _limit(1),
    "ninf": _limit(-1),
}

_HYBRID = Dialect(_NAMES, adopt, starts_zeroed=True)


class HybridScript(Script):
    def __call__(self, *args: Any, **named: Any) -> Any:
        if tracing.get() is not None:
            return super().__call__(*args, **named)
        given = list(leaves([args, list(named.values())]))
        args, named = adopt(args), {name: adopt(value) for name, value in named.items()}
        if given and not any(isinstance(x, Tensor | tensor.Tensor | PrimExpr) for x in given):
            return self.as_python(*args, **named)
        with raised_as(ValueError):
            result = super().__call__(*args, **named)
        outputs = list(leaves(result))
        if not outputs or not isinstance(outputs[0], tensor.Tensor):
            return result
        labels[outputs[0]] = {"name": self.source.tree.name}
        return Tensor(outputs[0]) if len(outputs) == 1 else list(map(Tensor, outputs))


def script(pyfunc: Callable[..., Any]) -> HybridScript:
    """On NumPy arrays the function runs as Python. On tensors it gives tensors."""
    return HybridScript(pyfunc, _HYBRID)
