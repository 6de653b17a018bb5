"""What a group does with a contraction's result, as a function of its value at one point."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from baton import scalar
from baton.backends.groups import Group
from baton.graph import Node
from baton.loops import Builder
from baton.scalar import Expr, Load, Op, meaning
from baton.tensor import Compute, Tensor

_CHEAP = {Op.DIV, Op.FMA, Op.FLOOR, Op.CEIL, Op.TRUNC, Op.RINT, Op.SQRT}


@dataclass(frozen=True)
class Epilogue:
    """The elementwise operators that are fused after a contraction, such as a bias and an activation."""

    anchor: Tensor
    results: Mapping[Tensor, Compute]
    """There are several where a value on the way is needed too, as by a backward pass."""

    @staticmethod
    def of(group: Group, anchor: Node, result: Node | None = None) -> Epilogue:
        """Return the epilogue from `anchor` to `result`, or by default to each of the group's results.

        Fusion has made sure that it reads the anchor at the same point only.
        """
        source, own = group.tensors[anchor], zip(group.outputs, group.results, strict=True)
        pairs = [(group.tensors[result], result)] if result else own
        return Epilogue(source, {x: group.element(last, [source]) for x, last in pairs})

    @property
    def is_costly(self) -> bool:
        """Whether it has a function such as `exp`, which takes many instructions."""
        parts = scalar.walk(*(definition.body for definition in self.results.values()))
        return any(e.head in meaning.FLOAT_FUNCTIONS and e.head not in _CHEAP for e in parts)

    def values(self, point: Sequence[Expr], accumulator: Expr) -> dict[Tensor, Expr]:
        """Return each result at `point`, given the contraction's accumulator there."""
        rounded = accumulator.cast(self.anchor.dtype)

        def change(e: Expr) -> Expr:
            return rounded if isinstance(e, Load) and e.buffer is self.anchor else e

        return {x: scalar.transform(definition.at(point), change) for x, definition in self.results.items()}

    def value(self, point: Sequence[Expr], accumulator: Expr) -> Expr:
        """Return the only result at `point`."""
        (value,) = self.values(point, accumulator).values()
        return value

    def store(self, b: Builder, point: Sequence[Expr], accumulator: Expr) -> None:
        for x, value in self.values(point, accumulator).items():
            b.store(x[point], value)
