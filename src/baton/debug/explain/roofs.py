"""How fast this CPU can multiply and add, and how fast it can read: the roofs of a roofline."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from baton.backends.cpu.target import CpuTarget
from baton.base.dtype import float32
from baton.compiler.kernel import compile_kernel
from baton.loops import Builder, Kernel, LoopKind
from baton.runtime.memory import aligned_bytes
from baton.scalar import Buffer, Expr

_CHAINS, _TASKS = 12, 64
_BEYOND_THE_CACHES = 256 << 20


class Probe:
    """Threads that each keep independent chains of vector sums in registers, over rows of their own."""

    def __init__(self, target: CpuTarget, tasks: int, rows: int, sweeps: int, multiplies: bool) -> None:
        lanes, b = target.lanes(float32), Builder()
        values = Buffer("values", [tasks, rows, _CHAINS, lanes], float32)

        def each_total(body: Callable[[Expr, Expr], None]) -> None:
            with (
                b.loop(_CHAINS, "c", LoopKind.UNROLLED) as c,
                b.loop(lanes, "l", LoopKind.VECTORIZED) as lane,
            ):
                body(c, lane)

        def term(c: Expr, lane: Expr) -> Expr:
            return values[task, row, 0, lane] * 0.75 if multiplies else values[task, row, c, lane]

        with b.loop(tasks, "task", LoopKind.PARALLEL) as task:
            totals = b.allocate("totals", values.shape[2:], float32)
            each_total(lambda *at: b.store(totals[at], values[task, 0, *at]))
            with b.loop(sweeps, "sweep"), b.loop(rows, "row") as row:
                each_total(lambda *at: b.add_to(totals[at], term(*at)))
            each_total(lambda *at: b.store(values[task, 0, *at], totals[at]))
        self._kernel = compile_kernel(Kernel("probe", (values,), b.finish()), target, target.cores)
        shape = (tasks, rows, _CHAINS, lanes)
        self._values = aligned_bytes(int(np.prod(shape)) * float32.size).view(np.float32).reshape(shape)
        self._values.fill(1)
        self._work = sweeps * (2 * self._values.size if multiplies else self._values.nbytes)

    @staticmethod
    def of_arithmetic(target: CpuTarget, sweeps: int = 20_000) -> Probe:
        """Its rate is in operations, with a multiply-add as two."""
        return Probe(target, _TASKS, 1, sweeps, multiplies=True)

    @staticmethod
    def of_reading(target: CpuTarget, tasks: int, task_bytes: int, sweeps: int) -> Probe:
        """Its rate is in bytes."""
        rows = max(task_bytes // (_CHAINS * target.vector_bytes), 1)
        return Probe(target, tasks, rows, sweeps, multiplies=False)

    def rate(self, seconds: float, typical: Callable[[Sequence[float]], float] = min) -> float:
        times, end = list[float](), time.perf_counter() + seconds
        while len(times) < 3 or time.perf_counter() < end:
            self._values[:, 0] = 1
            start = time.perf_counter()
            self._kernel(self._values)
            times.append(time.perf_counter() - start)
        return self._work / typical(times)


@dataclass(frozen=True)
class Roofs:
    operations: float
    """A second, in float32."""
    memory: float
    """Bytes read a second."""
    cache: float
    """The same, from the second-level cache."""


def measure_roofs(target: CpuTarget, seconds: float) -> Roofs:
    """The best of many runs, which are short where they can be, so that some go undisturbed."""
    return Roofs(
        Probe.of_arithmetic(target, 3000 * target.cores).rate(seconds / 3),
        Probe.of_reading(target, _TASKS, _BEYOND_THE_CACHES // _TASKS, 1).rate(seconds / 3),
        Probe.of_reading(target, target.cores, target.l2_bytes // 4, 256).rate(seconds / 3),
    )
