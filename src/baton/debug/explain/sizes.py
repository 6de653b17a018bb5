"""Arithmetic, traffic and the arena in numbers, at the extents of the inputs that the report is for."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from baton import ops, scalar
from baton.compiler.options import SegmentPlan
from baton.graph import Call, Function, Fusion, Node, walk
from baton.graph.expr import users
from baton.graph.types import tensors_in
from baton.runtime.program import TensorSpec
from baton.scalar import Extent

_ASSUMED = 64


class Extents:
    """The values of the inputs' symbols. Any other, such as one that depends on data, is unknown."""

    def __init__(self, specs: Sequence[TensorSpec], inputs: Mapping[str, Any]) -> None:
        self.known: dict[str, int] = {
            name: int(n)
            for spec in specs
            for name, n in zip(spec.shape, getattr(inputs.get(spec.name), "shape", ()), strict=False)
            if isinstance(name, str) and name.isidentifier()
        }

    def unknown(self, extent: Extent) -> set[str]:
        return {symbol.name for symbol in scalar.variables(extent)} - self.known.keys()

    def guess(self, extent: Extent) -> int:
        return int(
            scalar.evaluate(extent, {x: self.known.get(x.name, _ASSUMED) for x in scalar.variables(extent)})
        )

    def value(self, extent: Extent) -> int | None:
        return None if self.unknown(extent) else self.guess(extent)


def bytes_moved(group: Function, extents: Extents) -> int | None:
    """Each operand and result once. Of a table or a sliced operand, only what is taken from it."""
    readers, total = users(walk(group.body)), _bytes(group.body)
    for param in group.params:
        size = _bytes(param)
        if param in readers and all(map(_only_picks, readers[param])):
            size = scalar.minimum(size, sum(map(_bytes, readers[param])))
        total += size
    return extents.value(total)


def _only_picks(n: Node) -> bool:
    return isinstance(n, Call) and (n.op.fusion is Fusion.MOVEMENT or n.op is ops.take)


def _bytes(n: Node) -> Extent:
    return sum(t.bytes for t in tensors_in(n.type)) if n.type else 0


def arena_of(plan: SegmentPlan, extents: Extents) -> dict[str, Any]:
    """Slots lie in the order of their first use, as the segment's prologue lays them out."""
    slots = {slot: number for number, slot in enumerate(dict.fromkeys(plan.slots.values()))}
    sizes = [extents.guess(slot.size) for slot in slots]
    last_use = {x: at for at, step in enumerate(plan.steps) for x in (*plan.reads[step], *plan.writes[step])}
    values = [
        {
            "slot": slots[plan.slots[value]],
            "first": at,
            "last": last_use[value],
            "type": _type_of(*value),
            "bytes": extents.guess(plan.sizes[value]),
        }
        for at, step in enumerate(plan.steps)
        for value in plan.writes[step]
        if value in plan.slots
    ]
    offsets = list(itertools.accumulate(sizes, initial=0))
    return {
        "bytes": offsets[-1],
        "slots": [{"offset": at, "bytes": size} for at, size in zip(offsets, sizes, strict=False)],
        "values": values,
        "assumed": dict.fromkeys(
            sorted({name for slot in slots for name in extents.unknown(slot.size)}), _ASSUMED
        ),
    }


def _type_of(step: Node, position: int) -> str:
    return str(list(tensors_in(step.type))[position]) if step.type and position >= 0 else "scratch"
