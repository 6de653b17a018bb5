"""The cost model, which chooses a contraction's plan when tuning has not. It counts an H100's cycles."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping

from baton.backends.cuda.plans import Plan, Problem, candidates
from baton.backends.cuda.target import CudaTarget

_WARPGROUP_RATE, _TENSOR_CORE_RATE, _THREAD_RATE = 3600, 2300, 330
"""How many results a multiprocessor takes one byte further along their sums in a cycle."""

_SHARED_BYTES_PER_CYCLE, _COPIED_BYTES_PER_CYCLE, _STORED_RESULTS_PER_CYCLE = 128, 40, 6

_LATENCY = 900
"""From asking for a tile until it is in shared memory."""

_BARRIER = 120
"""What a block loses at each step, unless another block on its multiprocessor fills the gap."""

_SECOND_LAUNCH = 2600

_REGISTERS, _OTHER_REGISTERS = 1 << 16, 50
"""Those of a multiprocessor, and those that a thread needs beside its accumulators."""


@functools.lru_cache(maxsize=256)
def estimates(problem: Problem, target: CudaTarget) -> Mapping[Plan, float]:
    return {plan: _cost(plan, problem, target) for plan in candidates(problem, target)}


def _cost(plan: Plan, problem: Problem, target: CudaTarget) -> float:
    """Estimate the time of the busiest multiprocessor. It takes as many blocks at once as fit."""
    area, steps = plan.rows * plan.columns, max(math.ceil(problem.depth / plan.depth / plan.splits), 1)
    tiles = problem.items * math.ceil(problem.rows / plan.rows) * math.ceil(problem.columns / plan.columns)
    blocks = max(math.ceil(tiles * plan.splits / target.processors), 1)
    multiplying = _multiplying(plan, problem)
    copying = (plan.rows + plan.columns) * plan.depth / _COPIED_BYTES_PER_CYCLE
    storing = area / _STORED_RESULTS_PER_CYCLE * (2 if plan.splits > 1 else 1)
    waiting = (_LATENCY + copying) / plan.lead if steps > plan.stages else 0
    alone = _LATENCY + steps * max(multiplying + _BARRIER / (1 + plan.unfinished), copying, waiting) + storing

    def wave(together: int) -> float:
        """Blocks that run together hide each other's waits, but share the units."""
        busy = together * (steps * max(multiplying, copying) + storing / 2)
        return alone if together == 1 else max(alone, busy) + min(alone, busy) / 5

    most = _most_together(plan, problem, target, steps)
    total = blocks // most * wave(most) + (wave(blocks % most) if blocks % most else 0)
    if plan.splits > 1:
        total += _SECOND_LAUNCH + tiles * plan.splits * area * 4 / _COPIED_BYTES_PER_CYCLE / target.processors
    return total + plan.stages


def _multiplying(plan: Plan, problem: Problem) -> float:
    """Return the cycles of one step, by the slower of its arithmetic and its reads of shared memory."""
    area = plan.rows * plan.columns
    if plan.warpgroups:
        rate, lines = _WARPGROUP_RATE, plan.rows + area / 64
    elif problem.uses_tensor_cores:
        rate, lines = _TENSOR_CORE_RATE, 2 * (plan.rows + plan.columns)
    else:
        rate, lines = _THREAD_RATE, 8 * (plan.rows + plan.columns)
    return plan.depth * max(area / rate, lines / _SHARED_BYTES_PER_CYCLE)


def _most_together(plan: Plan, problem: Problem, target: CudaTarget, steps: int) -> int:
    """Return how many blocks a multiprocessor has the shared memory and the registers for."""
    shared = plan.shared_bytes(problem.transposed) * min(steps / plan.stages, 1)
    registers = (
        plan.rows * plan.columns * problem.accumulator.size // 4 + problem.threads(plan) * _OTHER_REGISTERS
    )
    return max(min(int(target.processor_shared_bytes // shared), _REGISTERS // registers), 1)
