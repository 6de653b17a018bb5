"""Outputs belong to the caller, so each must be written by a kernel of its own."""

from __future__ import annotations

from baton import ops
from baton.backends.fused import storage_of
from baton.base.span import located
from baton.graph import Constant, Function, Node, Tuple, Var, items


def own_results(function: Function) -> Function:
    """Make the body a flat tuple, with a copy of each result that is an input, a constant or a repeat."""
    results: list[Node] = []
    taken: set[Node] = set()
    for result in leaves(function.body):
        if isinstance(source := storage_of(result), Var | Constant) or source in taken:
            with located(result.span):
                result = ops.broadcast_to(result, shape=result.shape)
        taken.add(source)
        results.append(result)
    return Function(function.params, Tuple(tuple(results)), attrs=function.attrs, span=function.span)


def leaves(value: Node) -> list[Node]:
    """Return the tensors in a nest of tuples, from left to right."""
    fields = items(value)
    return fields if fields == [value] else [leaf for field in fields for leaf in leaves(field)]
