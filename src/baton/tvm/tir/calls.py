"""Calls of Python functions and of C functions."""

from __future__ import annotations

from typing import Any

import numpy as np

from baton import scalar
from baton.base.dtype import dtype_of
from baton.base.errors import UnsupportedError
from baton.base.span import here
from baton.loops import ir
from baton.tvm.runtime.ndarray import NDArray, dtype_name
from baton.tvm.runtime.registry import get_global_func
from baton.tvm.tir import op
from baton.tvm.tir.buffer import Buffer, Pointer
from baton.tvm.tir.expr import native_value, prim
from baton.tvm.tir.stmt import Stmt


def call_packed(name: str, *args: Any, span: object = None) -> Stmt:
    """The function is looked up when it is called, so it may be registered later."""

    def call(*values: Any) -> None:
        function, given = (
            get_global_func(name),
            (NDArray(x) if isinstance(x, np.ndarray) else x for x in values),
        )
        assert function is not None
        function(*[x if isinstance(x, str) else next(given) for x in args])

    return _statement(name, [_argument(x) for x in args if not isinstance(x, str)], call)


def call_extern(dtype: Any, func_name: str, *args: Any, span: object = None) -> Any:
    """With a pointer among the arguments it is a statement, and has no value."""
    arguments = list(map(_argument, args))
    numbers = [x for x in arguments if isinstance(x, scalar.Expr)]
    if len(numbers) < len(arguments) or dtype in ("", "void", "handle"):
        return _statement(func_name, arguments, None)
    return prim(scalar.Foreign(func_name, tuple(numbers), dtype_of(dtype_name(dtype))))


call_pure_extern = call_extern


def call_intrin(dtype: Any, func_name: str, *args: Any, span: object = None) -> Any:
    if (name := func_name.removeprefix("tir.").replace("fabs", "abs")) == "tvm_storage_sync":
        return tvm_storage_sync(*args)
    if name not in op.__all__:
        raise UnsupportedError(f"Baton does not have the intrinsic {func_name!r}", span=here())
    return getattr(op, name)(*args).astype(dtype)


def tvm_storage_sync(storage_scope: str) -> Stmt:
    """Make the threads of a block wait for each other."""
    if storage_scope == "global":
        problem = "Baton has no barrier for all the blocks of a launch"
        raise UnsupportedError(problem, span=here(), hint="end the loop over the blocks, and begin another")
    return Stmt(ir.Barrier())


def _argument(value: Any) -> scalar.Expr | scalar.Buffer:
    found = value.asobject() if hasattr(value, "asobject") else value
    found = found.buffer if isinstance(found, Pointer) else found
    return found.native if isinstance(found, Buffer) else native_value(found)


def _statement(name: str, arguments: list[scalar.Expr | scalar.Buffer], function: Any) -> Stmt:
    return Stmt(ir.Call.of(name, arguments, [x for x in arguments if isinstance(x, scalar.Buffer)], function))
