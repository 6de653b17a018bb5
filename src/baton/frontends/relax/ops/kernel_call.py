"""`relax.call_tir`, which names a kernel of its module. Building the module links the two."""

from __future__ import annotations

from typing import Any

from baton import graph
from baton.base.errors import UnsupportedError
from baton.base.span import Span
from baton.graph import ANY, OPERATORS, Operator
from baton.graph.operator import Typing


class _CallTir(Operator):
    def typing(self, types: tuple[graph.Type, ...], attrs: graph.Attrs, span: Span | None = None) -> Typing:
        results = [
            graph.tensor_type([ANY if n is None else n for n in shape], dtype)
            for shape, dtype in zip(attrs["shapes"], attrs["dtypes"], strict=True)
        ]
        return Typing(
            results[0] if len(results) == 1 else graph.TupleType(tuple(results)), (), is_staged=True
        )


def _unlinked(*args: graph.Node, kernel: str, shapes: Any, dtypes: Any, values: Any = ()) -> graph.Node:
    raise UnsupportedError(
        f"the kernel {kernel} is not part of the graph", hint="build the module with `relax.build`"
    )


CALL_TIR = OPERATORS["relax.call_tir"] = _CallTir(
    name="relax.call_tir", definition=_unlinked, is_composite=True
)
