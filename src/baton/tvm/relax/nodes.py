"""Marks that let a graph print as the Relax that built it. They mean nothing to the compiler."""

from __future__ import annotations

from baton import graph
from baton.base.node import node


@node
class RelaxFunction(graph.Function):
    pass


@node
class Local(graph.Var):
    """Bound in a dataflow block, and for use only there."""


@node
class Output(graph.Var):
    """Bound in a dataflow block, and for use after it too."""


def blocks_of(body: graph.Node) -> list[tuple[bool, list[graph.Let]]]:
    """The bindings in runs, each with whether it is a dataflow block."""
    blocks: list[tuple[bool, list[graph.Let]]] = []
    while isinstance(body, graph.Let):
        is_dataflow = isinstance(body.var, Local | Output)
        if not blocks or blocks[-1][0] != is_dataflow:
            blocks.append((is_dataflow, []))
        blocks[-1][1].append(body)
        body = body.body
    return blocks
