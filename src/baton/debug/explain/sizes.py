"""Counts and the arena in numbers, at the extents that a segment had in the run that the report is for."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from baton import scalar
from baton.compiler.options import SegmentPlan
from baton.graph import Node, Var
from baton.graph.types import tensors_in
from baton.runtime.profile import Shapes
from baton.runtime.program import TensorSpec
from baton.scalar import Extent

_ASSUMED = 64


def symbols_of_inputs(specs: Sequence[TensorSpec], inputs: Mapping[str, Any]) -> dict[str, int]:
    """Return the value that `inputs` give to each symbolic extent of the model's inputs, by its name."""
    return {
        name: int(n)
        for spec in specs
        for name, n in zip(spec.shape, getattr(inputs.get(spec.name), "shape", ()), strict=False)
        if isinstance(name, str) and name.isidentifier()
    }


class Extents:
    """The values of a segment's symbols in each of its calls.

    `shapes` counts the calls of the timed run by the shapes of their inputs. For a segment that was not
    timed, only the symbols of the model's own inputs are `known`.
    """

    def __init__(self, params: Sequence[Var], shapes: Mapping[Shapes, int], known: Mapping[str, int]) -> None:
        extents = [n for param in params for n in param.shape]
        places = {n: i for i, n in enumerate(extents) if isinstance(n, scalar.Var)}
        self._calls: list[tuple[dict[Any, int], int]] = [
            ({symbol: sum(each, ())[i] for symbol, i in places.items()}, count)
            for each, count in shapes.items()
        ] or [({symbol: known[symbol.name] for symbol in places if symbol.name in known}, 1)]

    def unknown(self, extent: Extent) -> set[str]:
        return {symbol.name for symbol in scalar.variables(extent) if symbol not in self._calls[0][0]}

    def largest(self, extent: Extent) -> int:
        """Return the greatest value in any call, with a guess for each unknown symbol."""
        guesses: dict[Any, int] = dict.fromkeys(scalar.variables(extent), _ASSUMED)
        return max(int(scalar.evaluate(extent, guesses | values)) for values, _ in self._calls)

    def mean(self, extent: Extent) -> float | None:
        """Return the mean value over the calls, or None if a symbol is unknown."""
        if self.unknown(extent):
            return None
        total = sum(count * int(scalar.evaluate(extent, values)) for values, count in self._calls)
        return total / sum(count for _, count in self._calls)

    def named(self) -> dict[str, tuple[int, int]]:
        """Return the least and the greatest value of each known symbol."""
        taken = {symbol.name: [values[symbol] for values, _ in self._calls] for symbol in self._calls[0][0]}
        return {name: (min(values), max(values)) for name, values in taken.items()}


def arena_of(plan: SegmentPlan, extents: Extents) -> dict[str, Any]:
    """Slots lie in the order of their first use, as the segment's prologue lays them out."""
    slots = {slot: number for number, slot in enumerate(dict.fromkeys(plan.slots.values()))}
    sizes = [extents.largest(slot.size) for slot in slots]
    last_use = {x: at for at, step in enumerate(plan.steps) for x in (*plan.reads[step], *plan.writes[step])}
    values = [
        {
            "slot": slots[plan.slots[value]],
            "first": at,
            "last": last_use[value],
            "type": _type_of(*value),
            "bytes": extents.largest(plan.sizes[value]),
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
