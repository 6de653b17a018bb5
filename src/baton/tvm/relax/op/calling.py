"""The Python functions that call Relax's operators, which `frontends.relax` defines."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from baton import graph
from baton.base.span import here
from baton.frontends.relax.ops.vocabulary import SIGNATURES
from baton.tvm.error import TVMTypeError
from baton.tvm.ir.attrs import native_attr
from baton.tvm.relax.expr import Constant, as_node, shown
from baton.tvm.relax.struct_info import ShapeExpr


def functions_in(namespace: str) -> dict[str, Callable[..., Any]]:
    """Return, by name, a function for each operator of a namespace such as "relax.nn"."""
    functions = [function_of(op) for op in SIGNATURES if op.name.rpartition(".")[0] == namespace]
    return {function.__name__: function for function in functions}


def function_of(op: graph.Operator) -> Callable[..., Any]:
    """Return the function that calls `op` on Relax's values, with the signature that it has in TVM."""
    signature, name = SIGNATURES[op], op.name.removeprefix("relax.")
    operands = [key for key in signature.parameters if key not in op.defaults]

    def function(*args: Any, **kwargs: Any) -> Any:
        try:
            given = signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            hint = f"it is called as {name}({', '.join(signature.parameters)})"
            raise TVMTypeError(f"{name}: {error}", span=here(), hint=hint) from None
        values = [as_node(given.pop(key)) for key in operands]
        return shown(op(*values, **{key: _attribute(key, x) for key, x in given.items()}))

    function.__name__ = function.__qualname__ = name.rpartition(".")[2]
    function.__doc__ = op.definition.__doc__
    vars(function).update(__signature__=signature)
    return function


def _attribute(name: str, value: Any) -> Any:
    """Return an argument as the graph keeps it."""
    if isinstance(value, ShapeExpr):
        return value.extents
    if isinstance(value, Constant) and isinstance(number := value.native, graph.Constant) and not number.rank:
        return number.value.item()
    # TVMScript prints a dtype that was left out as "void".
    return None if name.endswith("dtype") and value == "void" else native_attr(value)
