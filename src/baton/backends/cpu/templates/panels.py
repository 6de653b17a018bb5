"""The panels of a contraction's right operand: packed beforehand, or by each task as it needs them.

Weights that change between calls must be packed on every call. A task that packs its own panel writes it
only to the cache, and has fetched it from memory while it multiplied by the panel before.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from baton import scalar
from baton.backends.axes import flat_position
from baton.backends.cpu.operators import half_of, place_in_step, word_of
from baton.backends.cpu.templates.generic import nest
from baton.backends.cpu.templates.tiles import Stretch
from baton.backends.cpu.templates.vectors import VectorBuilder
from baton.backends.groups import Group
from baton.base.dtype import bfloat16, uint32
from baton.graph import Call
from baton.loops import ir
from baton.scalar import Buffer, Expr, Extent, Load


class Panels:
    """The second operand of `anchor`, as [..., panels, *steps, width * dot]. `leading` axes name a panel."""

    def __init__(self, group: Group, anchor: Call, leading: int) -> None:
        operand, self._dot = anchor.args[1], anchor.attrs["dot"]
        self._whole, self._element = group.tensors[operand], group.element(operand)
        self.steps, self.width = operand.shape[leading:-1], int(operand.shape[-1]) // self._dot
        self.are_packed_by_tasks = isinstance(operand, Call)
        # A pair of bfloat16 moves as one word, which halves the shuffles that transpose it.
        self._in_words = operand.dtype is bfloat16 and self._dot == 2
        shape = [*self.steps, self.width if self._in_words else operand.shape[-1]]
        self._own = Buffer("panel", shape, uint32 if self._in_words else operand.dtype)

    def read(self, panel: Sequence[Extent], step: Sequence[Extent], column: Expr, part: int) -> Expr:
        place = place_in_step(column, part, self.width, self._dot)
        if not self.are_packed_by_tasks:
            return self._whole[*panel, *step, place]
        return half_of(self._own[*step, column], part) if self._in_words else self._own[*step, place]

    def pack(self, b: VectorBuilder, panel: Sequence[Extent]) -> None:
        """Emit the packing of the panel that `read` is to read, in the rest of the open scope."""
        b.emit(ir.Allocate((self._own,), ir.NOTHING))
        *step, last = axes = [scalar.Var("i") for _ in self._own.shape]
        value = functools.partial(self._value, panel, step)
        stored = word_of(value(2 * last), value(2 * last + 1)) if self._in_words else value(last)
        nest(b, self._own[axes], stored, dict(zip(axes, self._own.shape, strict=True)), threaded=False)

    def following(self, panel: Sequence[Extent]) -> Stretch | None:
        """Return the memory that the next panel lies in, or is packed from, if that is regular enough."""
        *outer, number = panel
        zeros = [0] * len(self.steps)
        first, second = (_loads(self._value([*outer, n], zeros, 0)) for n in (number, number + 1))
        if not self.are_packed_by_tasks:
            return Stretch(second[0])
        if not len(first) == len(second) == 1:
            return None
        start, end = (flat_position(e.buffer, e.indices) for e in (first[0], second[0]))
        run, size = (
            scalar.as_extent(scalar.simplify(end - start)),
            scalar.volume([*self.steps, self.width, self._dot]),
        )
        if run == size:
            return Stretch(second[0])
        whole = scalar.volume(second[0].buffer.shape)
        if not (isinstance(run, int) and isinstance(size, int) and isinstance(whole, int) and run > 0):
            return None
        # Each row of the source has a run of every panel.
        is_regular = (
            size % run == 0 and whole % (size // run) == 0 and set(self._whole.shape[: len(outer)]) <= {1}
        )
        return Stretch(second[0], run, whole // (size // run)) if is_regular else None

    def _value(self, panel: Sequence[Extent], step: Sequence[Extent], place: Extent) -> Expr:
        return self._element.at([scalar.as_expr(i) for i in (*panel, *step, place)])


def _loads(e: Expr) -> list[Load]:
    return [x for x in scalar.walk(e) if isinstance(x, Load)]
