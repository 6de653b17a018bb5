"""The choices that a contraction leaves open, and the cost model that makes them when tuning has not."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from baton import ops, scalar
from baton.backends.cpu.operators import PAIRED
from baton.backends.cpu.target import CpuTarget
from baton.backends.products import narrow_operands
from baton.backends.typical import estimate
from baton.base.dtype import DType, float32
from baton.graph import Call, Constant
from baton.scalar import Extent

_FETCHING = 8
"""How many multiplications of vectors a core does while memory delivers one vector to it."""

PACKING_IN_ROWS = 10
"""What it takes to pack one vector as the model runs: as much as multiplying this many rows by it."""

_TRANSPOSING = 64
"""What it takes to transpose one vector of a result, and to lose its epilogue, in the same units."""

_BALANCING = 24
"""What it takes to prepare one vector of a row for pairing, in the same units."""

_FEWEST_PAIRED_WEIGHTS = 1 << 16
_FEWEST_PAIRED_ROWS = 8


@dataclass(frozen=True)
class Plan:
    """How to compute one contraction on a CPU. Zero and None leave a choice to the template."""

    width: int
    """The columns of a panel of weights, and so of the register tile."""
    winograd: int = 0
    """The side of an output tile of Winograd's algorithm, or 0 for the direct one."""
    height: int = 0
    """The rows of the register tile."""
    band: int = 0
    """The number of register tiles in one thread's task."""
    by_panel: bool | None = None
    """Whether threads share out the panels rather than the rows."""
    paired: bool = False
    """Whether to use Winograd's inner product."""
    transposed: bool = False
    """Whether to compute the result's transpose, so that the left operand is the one that is packed."""

    @property
    def schedule(self) -> dict[str, int | None]:
        """The fields that reach the template as attributes of the packed call."""
        return {"height": self.height, "band": self.band, "by_panel": self.by_panel}


def estimates(call: Call, target: CpuTarget, exact: bool, speed: int = 1) -> dict[Plan, float]:
    """Return the cost of each plan that the cost model considers.

    With `exact`, plans do just the multiplications that are written. One instruction does `speed` of them in
    each lane.
    """
    plan = Plan(panel_width(_columns(call), call.dtype, target))
    # A panel that a task packs should stay in its cache, beside the source of the next.
    is_large = _depth(call) * plan.width * float32.size // speed > target.l2_bytes // 2
    if is_large and not isinstance(call.args[1], Constant):
        plan = Plan(min(plan.width, 2 * target.lanes(float32)))
    plans = [plan]
    if can_be_transposed(call, speed):
        plans.insert(0, Plan(panel_width(scalar.volume(call.shape[:-1]), float32, target), transposed=True))
    if not exact:
        plans += [replace(plan, winograd=side) for side in winograd_sides(call, target)]
        if target.has_spare_adders and can_be_paired(call):
            plans.append(Plan(2 * target.lanes(float32), paired=True))
    return {plan: _cost(call, plan, target, speed) for plan in plans}


def candidates(call: Call, target: CpuTarget, exact: bool) -> Iterator[Plan]:
    """Yield every plan that is worth measuring."""
    lanes = target.lanes(call.dtype.accumulator)
    needed, is_transposable = math.ceil(estimate(_columns(call)) / lanes), can_be_transposed(call)
    for vectors in range(1, min(needed, target.registers // 6 + 1) + 1):
        most, most_paired = most_rows(vectors, target), most_rows(vectors, target, PAIRED)
        sides = [0] if exact else [0, *winograd_sides(call, target)]
        heights = [0, *range(max(most // 2, 1), most + 1)]
        for choices in itertools.product(sides, heights, [0, 1, 2, 4, 8, 32], [None, False, True]):
            yield (plan := Plan(vectors * lanes, *choices))
            if not (exact or plan.winograd) and plan.height <= most_paired and can_be_paired(call):
                yield replace(plan, paired=True)
            if is_transposable:
                yield replace(plan, transposed=True)


def panel_width(columns: Extent, dtype: DType, target: CpuTarget) -> int:
    """Return the widest panel that wastes few columns on padding."""
    lanes, most = target.lanes(dtype.accumulator), 4 if target.registers >= 32 else 3
    if not isinstance(columns, int):
        return 2 * lanes
    needed = math.ceil(columns / lanes)
    # A narrower tile loads more for each multiplication, which costs about this much.
    return lanes * min(range(most, 0, -1), key=lambda v: math.ceil(needed / v) * v * (1 + 0.25 / v**3))


def most_rows(vectors: int, target: CpuTarget, dot: int = 1) -> int:
    """Return the height of the tallest register tile that is `vectors` wide.

    Beside its accumulators, the registers hold a step's weights, and a broadcast element or a pair of sums.
    """
    others = PAIRED * vectors + 4 if dot == PAIRED else vectors + 1
    return max(min((target.registers - others) // vectors, 14), 1)


def winograd_sides(call: Call, target: CpuTarget) -> list[int]:
    """Return the sides of output tile that Winograd's convolution can use for a call.

    The transforms have 4 or 6 points, since more would round too coarsely.
    """
    if call.op is not ops.conv or call.dtype is not float32 or call.attrs["groups"] != 1:
        return []
    w, lanes = call.args[1], target.lanes(float32)
    steps = {*(call.attrs["strides"] or ()), *(call.attrs["dilation"] or ())}
    if not isinstance(w, Constant) or steps - {1} or any(n % lanes for n in map(int, w.shape[:2])):
        return []
    # The guard needs each window to hold a cell that is not all padding.
    if any(n > int(w.shape[-1]) - 2 for pair in call.attrs["padding"] or () for n in pair):
        return []
    return [2, 4] if w.shape[2:] == (3, 3) else [2] if w.shape[2:] == (5, 5) else []


def can_be_paired(call: Call) -> bool:
    """Return whether Winograd's inner product applies to a call, and it is large enough to gain."""
    w, is_conv = call.args[1], call.op is ops.conv
    is_one_matrix = call.attrs["groups"] == 1 if is_conv else w.rank == 2
    rows = scalar.volume([call.shape[0], *call.shape[2:]] if is_conv else call.shape[:-1])
    is_large = isinstance(w, Constant) and w.size >= _FEWEST_PAIRED_WEIGHTS
    return is_large and is_one_matrix and call.dtype is float32 and estimate(rows) >= _FEWEST_PAIRED_ROWS


def is_by_a_transpose(call: Call) -> bool:
    """Return whether a call is a linear layer whose weights are an input, in PyTorch's [out, in] order."""
    if call.op is not ops.matmul:
        return False
    a, b = call.args
    return b.head is ops.transpose and b.rank == 2 and a.shape[-1] == b.shape[0]


def can_be_transposed(call: Call, dot: int = 1) -> bool:
    """Return whether a linear layer's weights can be the tile's rows, which it reads where they lie.

    Narrow ones would first have to be widened, unless an instruction takes `dot` of them at once.
    """
    is_wide = call.dtype is float32 and not narrow_operands(call)
    return is_by_a_transpose(call) and (is_wide or (dot > 1 and call.dtype.is_float))


def _columns(call: Call) -> Extent:
    w = call.args[1]
    return w.shape[0] // call.attrs["groups"] if call.op is ops.conv else w.shape[-1]


def _depth(call: Call) -> int:
    w = call.args[1]
    return estimate(scalar.volume(w.shape[1:]) if call.op is ops.conv else w.shape[-2])


def _cost(call: Call, plan: Plan, target: CpuTarget, speed: int) -> float:
    """Estimate a plan's time, in multiplications of vectors.

    Weights are taken to come from memory, since a network's do not fit in the cache.
    """
    lanes, columns, w = target.lanes(float32), estimate(_columns(call)), call.args[1]
    depth = _depth(call)
    if call.op is ops.conv:
        batch, _, *image = map(estimate, call.shape)
        rows = batch * math.prod(image) * int(call.attrs["groups"])
    else:
        rows = estimate(scalar.volume(call.shape[:-1]))
    if plan.winograd:
        channels, size = map(estimate, w.shape[1:3])
        tiles = batch * math.prod(math.ceil(n / plan.winograd) for n in image)
        points = (size + plan.winograd - 1) ** 2
        weights = points * channels * columns
        return (tiles * (weights + 6 * points * (channels + columns)) + _FETCHING * weights) / lanes
    products, fetching = (n * depth * columns / lanes for n in (rows, _FETCHING))
    if plan.paired:
        return products * 0.7 + rows * (_BALANCING * depth / lanes + 120) + fetching
    if not can_be_transposed(call, speed):
        return (products + fetching) / speed
    if not plan.transposed:
        return (products + fetching) / speed + PACKING_IN_ROWS * depth * columns / lanes
    # The rows are now the lanes of whole vectors, and the weights arrive while the tile multiplies. Narrow
    # ones take a pass of their own.
    products = math.ceil(rows / plan.width) * plan.width * depth * columns / lanes
    moving = rows * (PACKING_IN_ROWS * depth + _TRANSPOSING * columns) / lanes + fetching * (speed > 1)
    return max(products, fetching) / speed + moving
