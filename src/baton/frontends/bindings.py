"""Names for the extents that depend on data.

A `Let` gives an extent a symbol for the length of its body. Here that body is the rest of the model,
so the nodes that follow compute with such an extent exactly as they do with a symbolic batch.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from baton import ops, scalar
from baton.base.dtype import int64
from baton.frontends.random_keys import RandomKeys
from baton.graph import Call, Let, Node, Var, items
from baton.graph.types import naming_unknowns
from baton.ops.elementwise import as_dtype
from baton.runtime.limits import LARGEST_TENSOR
from baton.scalar import Extent


@dataclass
class Region:
    """A graph, or a branch of one. Its symbols mean nothing outside it."""

    variables: dict[Node, Var] = field(default_factory=dict)
    by_meaning: dict[Hashable, Node] = field(default_factory=dict)
    readings: dict[tuple[Node, bool], list[Extent]] = field(default_factory=dict)

    def around(self, result: Node) -> Node:
        """`result` for use outside the region, where its symbols are `ANY`."""
        for value, var in reversed(self.variables.items()):
            result = Let(var, value, result, span=value.span)
        return result


class Bindings:
    def __init__(self) -> None:
        self._regions: list[Region] = []
        self._halves: set[scalar.Var] = set()
        self.random_keys = RandomKeys()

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
        # Exporters repeat a NonZero for each use of a mask, and the counts should be seen to be equal.
        key = (value.op, value.args, value.attrs) if isinstance(value, Call) else value
        for region in self._regions:
            if key in region.by_meaning:
                return region.by_meaning[key]
        assert value.type is not None
        named, symbols = naming_unknowns(value.type)
        if not symbols:
            return value
        region = self._regions[-1]
        var = region.variables[value] = region.by_meaning[key] = Var("named", type=named)
        return var

    def read(self, value: Node, signed: bool = False) -> list[Extent]:
        """An integer vector or scalar as extents. Unless `signed`, a negative one stops the program."""
        for region in self._regions:
            if (value, signed) in region.readings:
                return region.readings[value, signed]
        vector = value if value.rank else ops.reshape(value, shape=(1,))
        found = self._read_signed(vector) if signed else self._read_shape(vector)
        self._regions[-1].readings[value, signed] = found
        return found

    def is_signed_reading(self, extent: Extent) -> bool:
        """Whether `extent` is worked out from what `read` gave as `signed`."""
        return not self._halves.isdisjoint(scalar.variables(extent))

    def settled(self, shape: Sequence[Extent]) -> list[Extent]:
        """`shape` with a plain symbol for each formula on signed readings, which later types would repeat."""
        formulas = list(dict.fromkeys(filter(self.is_signed_reading, shape)))
        symbols = self._read_shape(ops.extents(values=formulas)) if formulas else []
        return [symbols[formulas.index(n)] if n in formulas else n for n in shape]

    def _read_shape(self, vector: Node) -> list[Extent]:
        return list(self.named(ops.read_extents(vector)).shape[:-1])

    def _read_signed(self, vector: Node) -> list[Extent]:
        """A symbol is never negative, so each is the difference of two. They stop at the longest axis."""
        count = int(vector.shape[0])
        column = ops.reshape(as_dtype(vector, int64), shape=(count, 1))
        above = ops.clip(column, 0, LARGEST_TENSOR)
        below = ops.negative(ops.clip(column, -LARGEST_TENSOR, 0))
        halves = ops.reshape(ops.concatenate(above, below, axis=1), shape=(2 * count,))
        # One at a time: as a single shape, their product would be too large for a tensor.
        pairs = [self._read_shape(pair) for pair in items(ops.split(halves, sizes=[2] * count, axis=0))]
        self._halves.update(scalar.variables(*(half for pair in pairs for half in pair)))
        return [positive - negative for positive, negative in pairs]
