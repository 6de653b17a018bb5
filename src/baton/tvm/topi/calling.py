"""Relay's Python functions, made to take and give tensors."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from baton import graph, scalar, tensor
from baton.base.dtype import DType
from baton.base.errors import ShapeError, UnsupportedError
from baton.base.span import here
from baton.ops.tracing import as_tensors
from baton.tensor import show
from baton.tvm.ir.base import face_of
from baton.tvm.ir.expr import as_node
from baton.tvm.te.tensor import Tensor
from baton.tvm.tir.expr import native, native_shape, native_value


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


def renamed(function: Callable[..., Any], *names: str) -> Callable[..., Any]:
    """The same function, with topi's `names` for its first parameters."""
    signature = inspect.signature(function)
    parameters = list(signature.parameters.values())
    theirs = {name: parameter.name for name, parameter in zip(names, parameters, strict=False)}

    @functools.wraps(function)
    def by_topis_names(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **{theirs.get(key, key): value for key, value in kwargs.items()})

    parameters[: len(names)] = [old.replace(name=name) for name, old in zip(names, parameters, strict=False)]
    by_topis_names.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    return by_topis_names


def shaped_as(result: Tensor, declared: Any, parameter: str) -> Tensor:
    """Some functions may be told the shape of their result, which follows from their other arguments here."""
    if declared is not None and len(declared):
        shape, actual = native_shape(declared), result.tensor.shape
        message = f"{parameter} is {show(shape)}, but the result has the shape {show(actual)}"
        differs = [scalar.Facts().prove(~scalar.equal(a, b)) for a, b in zip(shape, actual, strict=False)]
        if len(shape) != len(actual) or any(differs):
            raise ShapeError(message, span=here())
    return result


def require_plain_layout(rewritten_layout: Any, original_shape: Any) -> None:
    """TVM's tuners may repack a weight, and then say so with these."""
    if rewritten_layout or original_shape:
        problem = "Baton cannot read a weight in a layout that one of TVM's tuners rewrote"
        raise UnsupportedError(problem, span=here(), hint="pass the weight as it was")


def as_tensor(value: Any, dtype: DType | None = None) -> Tensor:
    """A number or a scalar expression is a tensor of rank 0."""
    if isinstance(value, Tensor):
        return value if dtype in (None, value.tensor.dtype) else value.astype(str(dtype))
    element = scalar.cast(native(value), dtype) if dtype else native_value(value)
    return Tensor(tensor.compute((), lambda: element, "scalar"))
