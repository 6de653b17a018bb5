"""The choices that a contraction leaves open, and which of them a GPU allows."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from baton.backends.choices import Choice, Estimate
from baton.backends.cuda.target import CudaTarget
from baton.backends.plans import Decision
from baton.base.dtype import DType

PADDING_BYTES = 16
"""The gap after each row of a tile in shared memory, which puts eight rows in different groups of banks."""

MOST_PLAIN_ADDITIONS = 512
"""A longer sum is compensated. That doubles the accumulators, so the usual layers go without."""

TENSOR_CORE_DEPTH = 32
"""The bytes of each row that one of their instructions sums."""

PANEL_BYTES = 128
"""The length of a row in a tile that warpgroups read. A longer step has several such panels, and no gaps."""

WARPGROUP_ROWS = 64

_WARPGROUP_TILES = (
    *((64, n) for n in (16, 32, 64, 96, 128, 256)),
    *((128, n) for n in (32, 64, 96, 128, 192, 256)),
    *((256, n) for n in (64, 128)),
)
_TILES = ((128, 128), (128, 64), (64, 128), (64, 64), (64, 32), (32, 64), (32, 32))
_FEWEST_STEPS_SPLIT = 4
_ESTIMATES_SHOWN = 5


@dataclass(frozen=True)
class Plan:
    """How to compute one contraction on a GPU."""

    rows: int
    columns: int
    """A block's tile of the result has this many rows and columns."""
    depth: int
    """The bytes of each row that one step of the pipeline copies."""
    stages: int
    """The steps that are in shared memory or on their way there."""
    splits: int = 1
    """The number of blocks that share one tile's sum (split-K)."""
    warpgroups: bool = False
    """Whether Hopper's `wgmma` multiplies, with four warps for each 64 rows."""

    @property
    def unfinished(self) -> int:
        """The products under way at a barrier. One keeps the tensor cores busy, but holds its slot."""
        return int(self.warpgroups and self.stages > 3)

    @property
    def lead(self) -> int:
        """How many steps the copies are ahead of the products."""
        return self.stages - 1 - self.unfinished

    def shared_bytes(self, transposed: tuple[bool, bool] = (False, False)) -> int:
        """Each line of a tile is padded, and a transposed one has a line for each 16-bit term."""
        sides = zip((self.rows, self.columns), transposed, strict=True)
        lines = (
            0
            if self.warpgroups
            else sum(self.depth // 2 if is_transposed else n for n, is_transposed in sides)
        )
        return self.stages * ((self.rows + self.columns) * self.depth + lines * PADDING_BYTES)


@dataclass(frozen=True)
class Problem:
    """The estimated size of a batch of matrix products. Only speed depends on it."""

    items: int
    rows: int
    columns: int
    depth: int
    """The length of the sum, in bytes of an operand."""
    operand: DType
    accumulator: DType
    uses_tensor_cores: bool
    is_static: bool
    is_depth_static: bool
    transposed: tuple[bool, bool] = (False, False)
    """Whether the tile of each operand has a line for each term."""

    def threads(self, plan: Plan) -> int:
        return 2 * plan.rows if plan.warpgroups else 128 if self.uses_tensor_cores else 256


def candidates(problem: Problem, target: CudaTarget) -> Iterator[Plan]:
    """Yield each plan that fits the GPU's registers and shared memory."""
    shapes = list(itertools.product(_TILES, (64, 128, 256), (2, 3, 4), [False]))
    if target.has_warpgroups and problem.uses_tensor_cores and problem.operand.size == 2:
        shapes = list(itertools.product(_WARPGROUP_TILES, (128, 256), (2, 3, 4, 6, 8), [True]))
    for (rows, columns), depth, stages, warpgroups in shapes:
        if warpgroups and problem.transposed[1] and columns * problem.operand.size % PANEL_BYTES:
            continue
        steps = math.ceil(problem.depth / depth)
        splits = [
            n for n in (2, 3, 4, 6, 8, 16) if problem.is_static and steps >= n * _FEWEST_STEPS_SPLIT // 2
        ]
        for count in (1, *splits):
            plan = Plan(rows, columns, depth, stages, count, warpgroups)
            additions = (
                math.ceil(steps / count)
                * depth
                // (TENSOR_CORE_DEPTH if problem.uses_tensor_cores else problem.operand.size)
            )
            is_long = not problem.is_depth_static or additions > MOST_PLAIN_ADDITIONS
            # The accumulators, which compensation doubles, may take half of a thread's registers and of all.
            held = rows * columns * problem.accumulator.size * (1 + is_long)
            fits_registers = held <= min(problem.threads(plan) * 512, 1 << 17)
            if fits_registers and plan.shared_bytes(problem.transposed) <= target.tile_bytes:
                yield plan


def describe_plan(decision: Decision) -> Choice:
    if (chosen := decision.plan) is None:
        return Choice("Tile", "none", "The product is too thin for tiles.")
    costs = decision.costs
    ranked = sorted(costs, key=costs.__getitem__)
    # The best plan of each shape of tile says more than the near ties among pipelines would.
    best = {(plan.rows, plan.columns): plan for plan in reversed(ranked)} | {
        (chosen.rows, chosen.columns): chosen
    }
    shown = [plan for plan in ranked if plan in best.values()]
    estimates = [Estimate(_name(plan), costs[plan], plan == chosen) for plan in shown[:_ESTIMATES_SHOWN]]
    return Choice(
        "Tile",
        f"{_name(chosen)}, {chosen.stages} stages of {chosen.depth} bytes a row",
        decision.reason,
        estimates,
    )


def _name(plan: Plan) -> str:
    return f"{plan.rows}\N{MULTIPLICATION SIGN}{plan.columns}" + f", sum in {plan.splits}" * (plan.splits > 1)
