"""`T`: the names that a `@T.prim_func` uses."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from baton import scalar
from baton.base.dtype import ELEMENT_TYPES, dtype_of
from baton.base.errors import UnsupportedError
from baton.base.span import here
from baton.loops import LoopKind
from baton.scalar import Load, Op
from baton.tensor import script as language
from baton.tensor.script.expressions import truth
from baton.tensor.script.intrinsics import Loop, float_function
from baton.tvm.runtime.ndarray import dtype_name
from baton.tvm.script.blocks import axis, block, draft, init, where
from baton.tvm.script.kernels import BufferType as Buffer
from baton.tvm.script.kernels import Handle as handle
from baton.tvm.script.kernels import ScalarType, decl_buffer, evaluate, macro, match_buffer, prim_func, ret
from baton.tvm.te.hybrid import adopt, bound_loop
from baton.tvm.tir import calls, op, reduction
from baton.tvm.tir.buffer import Buffer as BufferFace
from baton.tvm.tir.hints import require_only_hints
from baton.tvm.tir.stmt import Stmt

__all__ = [
    "Buffer",
    "axis",
    "block",
    "decl_buffer",
    "evaluate",
    "handle",
    "init",
    "macro",
    "match_buffer",
    "prim_func",
    "ret",
    "where",
]


def _ignoring_dtype(function: Callable[..., Any]) -> Callable[..., Any]:
    """In older TVMScript, a call also said what type it gave."""
    return lambda *args, **named: function(
        *args, **{key: x for key, x in named.items() if not args or key != "dtype"}
    )


globals().update({name: _ignoring_dtype(getattr(op, name)) for name in op.__all__})
globals().update({dtype.name: ScalarType(dtype) for dtype in ELEMENT_TYPES})
globals().update(min=reduction.min, max=reduction.max)

_PYTHON_TRUTH = {scalar.TRUE: True, scalar.FALSE: False}

fma, expm1 = float_function(Op.FMA), float_function(Op.EXPM1)


def var(dtype: Any, name: str = "") -> Any:
    return ScalarType(dtype_of(dtype_name(dtype)))()


def Cast(dtype: Any, value: Any, span: object = None) -> scalar.Expr:
    return scalar.cast(adopt(value), dtype_of(dtype_name(dtype)))


IntImm = FloatImm = Cast


def cast(value: Any, dtype: Any, span: object = None) -> scalar.Expr:
    return Cast(dtype, value)


def if_then_else(cond: Any, t: Any, f: Any, span: object = None, dtype: object = None) -> scalar.Expr:
    return scalar.select(truth(cond), t, f)


Select = if_then_else


def _loop(kind: LoopKind, start: Any, stop: Any = None, *, annotations: Iterable[str] | None = None) -> Loop:
    require_only_hints(annotations or ())
    return Loop.of(kind, start) if stop is None else Loop.of(kind, start, stop)


serial, parallel, vectorized, unroll = (
    functools.partial(_loop, kind) for kind in LoopKind if kind is not LoopKind.THREADS
)


def thread_binding(
    start: Any, stop: Any = None, thread: str | None = None, *, annotations: Iterable[str] | None = None
) -> Loop:
    require_only_hints(annotations or ())
    if isinstance(stop, str):
        stop, thread = None, stop
    return bound_loop(thread or "", start, *([] if stop is None else [stop]))


def grid(*extents: Any) -> Any:
    return language.grid(extents) if len(extents) != 1 else serial(*extents)


alloc_buffer = decl_buffer


def allocate(
    extents: Any,
    dtype: Any = "float32",
    scope: str = "global",
    condition: Any = None,
    annotations: Any = None,
) -> Any:
    """Where `condition` is false TVM allocates nothing, so a program cannot tell that Baton does."""
    return decl_buffer(extents, dtype, scope=scope)


def block_attr(attrs: Iterable[str]) -> None:
    require_only_hints(attrs)


def meta_var(value: Any) -> Any:
    """A value that is known while compiling stays one anyway."""
    return value


def attr(node: Any, attr_key: str, value: Any) -> AbstractContextManager[None]:
    require_only_hints([attr_key])
    if attr_key in ("thread_extent", "virtual_thread"):
        raise UnsupportedError(f"{attr_key!r} is not a loop here", span=here(), hint="use `T.thread_binding`")
    return nullcontext()


def func_attr(attrs: Mapping[str, Any]) -> None:
    draft().attrs.update(
        {key: _PYTHON_TRUTH.get(x, x) if isinstance(x, scalar.Const) else x for key, x in attrs.items()}
    )


def _calling(call: Callable[..., Any]) -> Callable[..., Any]:
    """A call that is a statement is emitted where it stands."""

    def emit(*args: Any) -> Any:
        result = call(*(BufferFace(x) if isinstance(x, scalar.Buffer) else x for x in args))
        return draft().builder.emit(result.native) if isinstance(result, Stmt) else result

    return emit


call_packed, call_pure_extern = _calling(calls.call_packed), _calling(calls.call_pure_extern)
tvm_storage_sync = _calling(calls.tvm_storage_sync)


def call_extern(*args: Any) -> Any:
    """Equal expressions are one, so a call that a statement makes again is given a variable of its own."""
    function, result = draft(), adopt(call_pure_extern(*args))
    if result in function.called:
        return function.builder.let("called", result)
    function.called.update([] if result is None else [result])
    return result


def assume(cond: Any) -> None:
    """It is checked: when the function is called if it is about the parameters, and otherwise here."""
    function, test = draft(), scalar.as_condition(truth(cond))
    is_about_parameters = not function.trace.depth and not function.open and test.uses <= function.known
    if is_about_parameters:
        function.assumes.append(test)
    else:
        function.builder.check(test, f"the function assumes `{test}`")


def checked(value: Any, limit: Any, what: str = "an index") -> scalar.Expr:
    """Baton's own: `value` as an index, which stops the program unless it is below `limit`."""
    return scalar.checked(value, limit, what)


def prefetch(element: Load) -> None:
    draft().builder.prefetch(element)
