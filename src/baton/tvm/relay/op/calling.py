"""Relay's Python functions, made from its operators' own signatures: operands first, then attributes."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from baton import graph
from baton.base.errors import did_you_mean
from baton.base.span import here
from baton.frontends.relay.ops.static_forms import STATIC_FORMS
from baton.graph import OPERATORS
from baton.graph.operator import find_operator
from baton.tvm.error import TVMTypeError
from baton.tvm.ir.attrs import native_attr
from baton.tvm.ir.base import face_of
from baton.tvm.ir.expr import Constant, Expr, TupleWrapper, as_node, as_nodes, const
from baton.tvm.runtime.ndarray import dtype_name

_MISSING = inspect.Parameter.empty
_LISTS = (list, tuple, Iterator)
_PER_AXIS = ("strides", "dilation", "dilations", "kernel_size", "pool_size", "output_padding")


def call(name: str, /, *operands: Any, **attrs: Any) -> Any:
    """A list among the operands is a tuple."""
    op = find_operator(name)
    args = tuple([graph.Tuple(as_nodes(x)) if isinstance(x, _LISTS) else as_node(x) for x in operands])
    values = {key: _attribute(key, value) for key, value in attrs.items()}
    if isinstance(default := op.defaults.get("strides"), tuple) and "padding" in op.defaults:
        _spell_out_windows(values, len(default))
    return face_of(graph.Call(op, args, op.bind(len(args), values)))


def _attribute(name: str, value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple([_attribute(name, each) for each in value])
    if isinstance(value, Expr):
        if not isinstance(value, Constant):
            raise TVMTypeError(f"{name} must be known while compiling, but is {value!r}", span=here())
        value = value.native.value
    return dtype_name(value) if name.endswith("dtype") and value else native_attr(value)


def _spell_out_windows(attrs: dict[str, Any], rank: int) -> None:
    """One value for each axis, and for padding one for each end of each."""
    for name in (*_PER_AXIS, "padding"):
        if isinstance(value := attrs.get(name), int):
            attrs[name] = (value,) * rank
    if isinstance(padding := attrs.get("padding"), tuple) and len(padding) in (1, rank):
        attrs["padding"] = padding * (2 * rank // len(padding))


def dynamic_call(name: str, operands: Sequence[Any], dynamic: dict[str, Any], **attrs: Any) -> Any:
    """`dyn.NAME` if one of the `dynamic` attributes is an expression and not a constant; else `NAME`."""
    if not any(isinstance(x, Expr) and not isinstance(x, Constant) for x in dynamic.values()):
        return call(name, *operands, **dynamic, **attrs)
    return call(f"dyn.{name}", *operands, *map(as_operand, dynamic.values()), **attrs)


def as_operand(value: Any, dtype: Any = None) -> Any:
    """For the operands that Python may give as plain numbers."""
    return value if isinstance(value, Expr | TupleWrapper) else const(np.asarray(native_attr(value)), dtype)


def static_if_possible(expr: Any) -> Any:
    return face_of(STATIC_FORMS[expr.native.op](expr.native)) or expr


def function_for(name: str, results: int | None = None, dynamic: Sequence[str] = ()) -> Callable[..., Any]:
    """`results` is the length of its tuple, if it gives one. Attributes in `dynamic` may be expressions."""
    op = OPERATORS[name]
    defaults = {p.name: p.default for p in op.signature.parameters.values()}

    def function(*by_position: Any, **by_name: Any) -> Any:
        given = _bound(name, defaults, by_position, by_name)
        attrs = {key: given.pop(key) for key in op.defaults}
        operands = [x for key, x in given.items() if not (x is None and defaults[key] is None)]
        result = dynamic_call(name, operands, {key: attrs.pop(key) for key in dynamic}, **attrs)
        return result if results is None else TupleWrapper(result, results)

    function.__name__ = function.__qualname__ = name.rpartition(".")[2]
    function.__doc__ = op.definition.__doc__
    parameters = [
        inspect.Parameter(key, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=x)
        for key, x in defaults.items()
    ]
    function.__signature__ = inspect.Signature(parameters, __validate_parameters__=False)  # type: ignore[attr-defined]
    return function


def _bound(
    name: str, defaults: dict[str, Any], by_position: Sequence[Any], by_name: dict[str, Any]
) -> dict[str, Any]:
    usage = f"it is called as {name}({', '.join(defaults)})"
    if len(by_position) > len(defaults):
        raise TVMTypeError(f"{name} got {len(by_position)} arguments", span=here(), hint=usage)
    given = dict(zip(defaults, by_position, strict=False))
    for key in by_name:
        if key in given or key not in defaults:
            problem = f"{name} got {key!r} twice" if key in given else f"{name} has no parameter {key!r}"
            raise TVMTypeError(problem, span=here(), hint=did_you_mean(key, defaults) or usage)
    bound = defaults | given | by_name
    for key, value in bound.items():
        if value is _MISSING:
            raise TVMTypeError(f"{name} needs {key!r}", span=here(), hint=usage)
    return bound


def functions_in(namespace: str, **special: Callable[..., Any]) -> dict[str, Callable[..., Any]]:
    """A function for each of Relay's operators whose name is `namespace.NAME`, unless `special` has one."""
    names = [name for name in OPERATORS if name.rpartition(".")[0] == namespace]
    return {name.rpartition(".")[2]: function_for(name) for name in names} | special
