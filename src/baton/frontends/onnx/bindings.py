"""Names for the extents that depend on data.

A `Let` gives an extent a symbol for the length of its body. Here that body is the rest of the ONNX graph,
so the nodes that follow compute with such an extent exactly as they do with a symbolic batch.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from baton.graph import Let, Node, Var
from baton.graph.types import naming_unknowns


@dataclass
class Region:
    """A graph, or a branch of one. Its symbols mean nothing outside it."""

    variables: dict[Node, Var] = field(default_factory=dict)

    def around(self, result: Node) -> Node:
        """`result` for use outside the region, where its symbols are `ANY`."""
        for value, var in reversed(self.variables.items()):
            result = Let(var, value, result, span=value.span)
        return result


class Bindings:
    def __init__(self) -> None:
        self._regions: list[Region] = []

    @contextmanager
    def region(self) -> Iterator[Region]:
        """What is built in this block must leave it through `Region.around`."""
        self._regions.append(Region())
        try:
            yield self._regions[-1]
        finally:
            self._regions.pop()

    def named(self, value: Node) -> Node:
        """`value` with a symbol in place of each `ANY`, until the innermost region ends."""
        for region in self._regions:
            if value in region.variables:
                return region.variables[value]
        assert value.type is not None
        named, symbols = naming_unknowns(value.type)
        if not symbols:
            return value
        var = self._regions[-1].variables[value] = Var("named", type=named)
        return var
