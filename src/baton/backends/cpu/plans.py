"""The choices that a contraction leaves open, and the cost model that makes them when tuning has not."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from baton import ops, scalar
from baton.backends.cpu.target import CpuTarget
from baton.base.dtype import DType, float32
from baton.graph import Call, Constant
from baton.scalar import Extent

_BYTES_PER_PRODUCT = 8
"""What memory delivers to a core in the time that it multiplies two vectors."""


@dataclass(frozen=True)
class Plan:
    """Zero and None leave a choice to the template."""

    width: int
    """The columns of a panel of weights, and so of the register tile."""
    winograd: int = 0
    """The side of an output tile of Winograd's algorithm, or 0 for the direct one."""
    height: int = 0
    """The rows of the register tile."""
    band: int = 0
    """The register tiles of a task."""
    by_panel: bool | None = None
    """Whether threads share out the panels rather than the rows."""

    @property
    def schedule(self) -> dict[str, int | None]:
        return {"height": self.height, "band": self.band, "by_panel": self.by_panel}


def key_of(call: Call) -> str:
    """The same for calls that the same plan suits."""
    operands = [f"{'constant ' * isinstance(x, Constant)}{x.type}" for x in call.args]
    return f"{call.op.short_name}({', '.join(filter(None, [*operands, str(call.attrs)]))})"


def default_plan(call: Call, target: CpuTarget, exact: bool) -> Plan:
    """An `exact` plan does the multiplications that are written."""
    plan = Plan(panel_width(_columns(call), call.dtype, target))
    sides = [0] if exact else [0, *winograd_sides(call, target)]
    return (
        replace(plan, winograd=min(sides, key=lambda side: _cost(call, side, target))) if sides[1:] else plan
    )


def candidates(call: Call, target: CpuTarget, exact: bool) -> Iterator[Plan]:
    """Every plan that is worth measuring."""
    lanes = target.lanes(call.dtype.accumulator)
    needed = math.ceil(estimate(_columns(call)) / lanes)
    for vectors in range(1, min(needed, target.registers // 6 + 1) + 1):
        most = most_rows(vectors, target)
        sides = [0] if exact else [0, *winograd_sides(call, target)]
        heights = [0, *range(max(most // 2, 1), most + 1)]
        for choices in itertools.product(sides, heights, [0, 1, 2, 4, 8, 32], [None, False, True]):
            yield Plan(vectors * lanes, *choices)


def panel_width(columns: Extent, dtype: DType, target: CpuTarget) -> int:
    """The widest panel that wastes few columns on padding."""
    lanes, most = target.lanes(dtype.accumulator), 4 if target.registers >= 32 else 3
    if not isinstance(columns, int):
        return 2 * lanes
    needed = math.ceil(columns / lanes)
    # A narrower tile loads more for each multiplication, which costs about this much.
    return lanes * min(range(most, 0, -1), key=lambda v: math.ceil(needed / v) * v * (1 + 0.25 / v**2))


def most_rows(vectors: int, target: CpuTarget) -> int:
    """Beside the totals, the registers hold one row of the panel and one broadcast element."""
    return min((target.registers - vectors - 1) // vectors, 14)


def estimate(extent: Extent) -> int:
    """A guess that only speed depends on."""
    return max(1, scalar.evaluate(extent, dict.fromkeys(scalar.variables(extent), 32)))


def winograd_sides(call: Call, target: CpuTarget) -> list[int]:
    """The output tiles for which the transforms have 4 or 6 points. More would round too coarsely."""
    if call.op is not ops.conv or call.dtype is not float32 or call.attrs["groups"] != 1:
        return []
    w, lanes = call.args[1], target.lanes(float32)
    steps = {*(call.attrs["strides"] or ()), *(call.attrs["dilation"] or ())}
    if not isinstance(w, Constant) or steps - {1} or any(n % lanes for n in w.value.shape[:2]):
        return []
    return {(3, 3): [2, 4], (5, 5): [2]}.get(w.value.shape[2:], [])


def _columns(call: Call) -> Extent:
    w = call.args[1]
    return w.shape[0] // call.attrs["groups"] if call.op is ops.conv else w.shape[-1]


def _cost(call: Call, side: int, target: CpuTarget) -> float:
    """In multiplications of vectors. Weights come from memory: a network's do not fit in the cache."""
    filters, channels, size, _ = map(estimate, call.args[1].shape)
    batch, _, *image = [
        1 if axis == 0 and not isinstance(n, int) else estimate(n) for axis, n in enumerate(call.shape)
    ]
    tiles, points = (
        batch * math.prod(math.ceil(n / (side or 1)) for n in image),
        (size + max(side - 1, 0)) ** 2,
    )
    transforms = 6 * tiles * points * (channels + filters) if side else 0
    weights = points * channels * filters
    return (tiles * weights + transforms) / target.lanes(
        float32
    ) + weights * float32.size / _BYTES_PER_PRODUCT
