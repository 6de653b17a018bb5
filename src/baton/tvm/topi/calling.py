"""Relay's Python functions, made to take and give tensors."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from baton import graph, scalar, tensor
from baton.base.dtype import DType
from baton.ops.tracing import as_tensors
from baton.tvm.ir.base import face_of
from baton.tvm.ir.expr import as_node
from baton.tvm.te.tensor import Tensor
from baton.tvm.tir.expr import native, native_value

_FIRST_OPERAND = ("x", "a", "data", "input", "Input", "array", "a_tuple")
"""topi has many names for it."""


def on_tensors(function: Callable[..., Any], name: str | None = None) -> Callable[..., Any]:
    """`function` builds Relay expressions. What it is given as tensors stands in them as variables."""
    label = name or function.__name__

    @functools.wraps(function)
    def traced(*args: Any, **kwargs: Any) -> Any:
        inputs: dict[graph.Var, tensor.Tensor] = {}

        def as_expression(value: Any) -> Any:
            if isinstance(value, list | tuple):
                return list(map(as_expression, value))
            if not isinstance(value, Tensor):
                return value
            x = value.tensor
            inputs[var := graph.Var(x.name, type=graph.TensorType(x.shape, x.dtype))] = x
            return face_of(var)

        args = args or tuple([kwargs.pop(key) for key in _FIRST_OPERAND if key in kwargs][:1])
        built = function(*map(as_expression, args), **{key: as_expression(x) for key, x in kwargs.items()})
        result = as_tensors(as_node(built), inputs, label)
        return list(map(Tensor, result)) if isinstance(result, tuple) else Tensor(result)

    return traced


def all_on_tensors(functions: Mapping[str, Any]) -> dict[str, Callable[..., Any]]:
    """For the names of one of Relay's modules of operators."""
    own = ("as_operand", "call", "dynamic_call", "function_for", "functions_in", "refusing")
    return {
        name: on_tensors(f, name)
        for name, f in functions.items()
        if inspect.isfunction(f) and not name.startswith("_") and name not in own
    }


def as_tensor(value: Any, dtype: DType | None = None) -> Tensor:
    """A number or a scalar expression is a tensor of rank 0."""
    if isinstance(value, Tensor):
        return value if dtype in (None, value.tensor.dtype) else value.astype(str(dtype))
    element = scalar.cast(native(value), dtype) if dtype else native_value(value)
    return Tensor(tensor.compute((), lambda: element, "scalar"))
