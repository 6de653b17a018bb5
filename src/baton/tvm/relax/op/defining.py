"""Relax's operators are composites called `relax.NAME`, so a program prints as it was written."""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from baton import graph
from baton.base.span import here
from baton.graph.operator import find_operator
from baton.graph.samples import Sample
from baton.tvm.error import TVMTypeError
from baton.tvm.ir.attrs import native_attr
from baton.tvm.relax.expr import Constant, as_node, shown
from baton.tvm.relax.struct_info import ShapeExpr

_composite = graph.Vocabulary("relax.").composite

Function = Callable[..., Any]


def operator(
    name: str, *, reference: Function, samples: Sequence[Sample], doc: str | None = None, **parts: Any
) -> Callable[[Function], Function]:
    """Decorate an expansion that has Relax's signature, and give the function that Relax's users call.

    The parameters that are declared as `Node` are the operands, and the rest are the attributes. As in every
    vocabulary, the reference and the samples have the operands first and the attributes by name. `doc`
    stands for the docstring of an expansion that serves several operators.
    """

    def define(expansion: Function) -> Function:
        expansion.__doc__ = doc or expansion.__doc__
        signature = inspect.signature(expansion)
        operands = [key for key, p in signature.parameters.items() if p.annotation == "Node"]

        def definition(*values: graph.Node, **attrs: Any) -> Any:
            return expansion(**dict(zip(operands, values, strict=True)), **attrs)

        parameters = [
            p if key in operands else p.replace(kind=p.KEYWORD_ONLY)
            for key, p in signature.parameters.items()
        ]
        leading = list(itertools.takewhile(operands.__contains__, signature.parameters))
        definition.__doc__ = expansion.__doc__
        vars(definition).update(
            __signature__=inspect.Signature(sorted(parameters, key=lambda p: p.kind)),
            operands_by_name=operands[len(leading) :],
        )
        op = _composite(name=name, reference=reference, samples=samples, **parts)(definition)

        @functools.wraps(expansion)
        def function(*args: Any, **kwargs: Any) -> Any:
            try:
                given = signature.bind(*args, **kwargs).arguments
            except TypeError as error:
                hint = f"it is called as {name}({', '.join(signature.parameters)})"
                raise TVMTypeError(f"{name}: {error}", span=here(), hint=hint) from None
            values = [as_node(given.pop(key)) for key in operands]
            return shown(op(*values, **{key: _attribute(key, x) for key, x in given.items()}))

        function.__name__ = function.__qualname__ = name.rpartition(".")[2]
        return function

    return define


def _attribute(name: str, value: Any) -> Any:
    """Return an argument as the graph keeps it."""
    if isinstance(value, ShapeExpr):
        return value.extents
    if isinstance(value, Constant) and isinstance(number := value.native, graph.Constant) and not number.rank:
        return number.value.item()
    # TVMScript prints a dtype that was left out as "void".
    return None if name.endswith("dtype") and value == "void" else native_attr(value)


def call(name: str, /, *operands: graph.Node | float, **attrs: Any) -> graph.Node:
    """Call an operator by its name in text, in which Relay's have no prefix."""
    return find_operator(name)(*operands, **attrs)


def reference_of(name: str) -> Function:
    """Return another operator's reference, with that operator's defaults for the attributes left out."""
    op = find_operator(name)
    assert op.reference is not None
    return functools.partial(op.reference, **op.defaults)
