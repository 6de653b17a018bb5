"""What a group does with a contraction's result, as a function of its value at one point."""

from __future__ import annotations

from collections.abc import Sequence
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
    result: Tensor
    definition: Compute

    @staticmethod
    def of(group: Group, anchor: Node, result: Node | None = None) -> Epilogue:
        """Return the epilogue from `anchor` to `result`, which by default is the group's own.

        Fusion has made sure that it reads the anchor at the same point only.
        """
        last, source = result or group.members[-1], group.tensors[anchor]
        return Epilogue(source, group.tensors[last], group.element(last, [source]))

    @property
    def is_costly(self) -> bool:
        """Whether it has a function such as `exp`, which takes many instructions."""
        return any(
            e.head in meaning.FLOAT_FUNCTIONS and e.head not in _CHEAP
            for e in scalar.walk(self.definition.body)
        )

    def value(self, point: Sequence[Expr], accumulator: Expr) -> Expr:
        """Return the result at `point`, given the contraction's accumulator there."""
        rounded = accumulator.cast(self.anchor.dtype)
        return scalar.transform(
            self.definition.at(point),
            lambda e: rounded if isinstance(e, Load) and e.buffer is self.anchor else e,
        )

    def store(self, b: Builder, point: Sequence[Expr], accumulator: Expr) -> None:
        b.store(self.result[point], self.value(point, accumulator))
