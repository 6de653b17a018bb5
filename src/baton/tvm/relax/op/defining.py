"""Relax's operators are composites called `relax.NAME`, so a program prints as it was written."""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable
from typing import Any

from baton import graph
from baton.base.span import here
from baton.graph.operator import find_operator
from baton.tvm.error import TVMTypeError
from baton.tvm.ir.attrs import native_attr
from baton.tvm.relax.expr import as_node, shown
from baton.tvm.relax.struct_info import ShapeExpr

_composite = graph.Vocabulary("relax.").composite


def operator(name: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Decorates an expansion that has Relax's signature, and gives the function that Relax's users call.

    The parameters that are declared as `Node` are the operands, and the rest are the attributes.
    """

    def define(expansion: Callable[..., Any]) -> Callable[..., Any]:
        signature = inspect.signature(expansion)
        operands = [key for key, p in signature.parameters.items() if p.annotation == "Node"]

        def definition(*values: graph.Node, **attrs: Any) -> Any:
            return expansion(**dict(zip(operands, values, strict=True)), **attrs)

        parameters = [
            p if key in operands else p.replace(kind=p.KEYWORD_ONLY)
            for key, p in signature.parameters.items()
        ]
        leading = list(itertools.takewhile(operands.__contains__, signature.parameters))
        vars(definition).update(
            __signature__=inspect.Signature(sorted(parameters, key=lambda p: p.kind)),
            operands_by_name=operands[len(leading) :],
        )
        op = _composite(name=name)(definition)

        @functools.wraps(expansion)
        def function(*args: Any, **kwargs: Any) -> Any:
            try:
                given = signature.bind(*args, **kwargs).arguments
            except TypeError as error:
                hint = f"it is called as {name}({', '.join(signature.parameters)})"
                raise TVMTypeError(f"{name}: {error}", span=here(), hint=hint) from None
            values = [as_node(given.pop(key)) for key in operands]
            return shown(op(*values, **{key: _attribute(x) for key, x in given.items()}))

        function.__name__ = function.__qualname__ = name.rpartition(".")[2]
        return function

    return define


def _attribute(value: Any) -> Any:
    return value.extents if isinstance(value, ShapeExpr) else native_attr(value)


def relay(name: str, /, *operands: graph.Node | float, **attrs: Any) -> graph.Node:
    """A call of Relay's operator."""
    return find_operator(name)(*operands, **attrs)
