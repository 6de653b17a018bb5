"""A kernel being scheduled, with the trace of what has been done to it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from baton.base.errors import ScheduleError, VerifyError
from baton.base.span import here
from baton.loops import ir
from baton.loops.ir import Kernel, LoopKind
from baton.loops.schedule import nests, stages, temporaries
from baton.loops.schedule.places import Stage, find, find_loop
from baton.loops.verify import verify
from baton.scalar import Buffer, Expr, Var


class Schedule:
    """Loops are known by their variables, and stages by the buffers that they compute.

    Each primitive applies at once. One that is refused leaves the schedule as it was.
    """

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.trace: list[str] = []
        self._moved: dict[Buffer, Buffer] = {}

    def __repr__(self) -> str:
        return f"<Schedule of {self.kernel.name}, {len(self.trace)} steps>"

    def __str__(self) -> str:
        return str(self.kernel)

    def loops(self, buffer: Buffer, *, initial: bool = False) -> list[Var]:
        """The stage's own loops round its last write (or its `initial` one), outermost first."""
        stage = Stage.of(self.kernel, self.current(buffer))
        writes = find(self.kernel, lambda stmt: any(target.buffer is stage.buffer for target in stmt.writes))
        path = writes[0 if initial else -1].path[len(stage.scope.place.path) - 1 :]
        return [stmt.var for stmt in path if isinstance(stmt, ir.For)]

    def extent(self, loop: Var) -> Expr:
        return find_loop(self.kernel, loop).loop.extent

    def current(self, buffer: Buffer) -> Buffer:
        """What stands for `buffer` now: `compute_at` replaces a buffer by a smaller one, for example."""
        while buffer in self._moved:
            buffer = self._moved[buffer]
        return buffer

    def split(self, loop: Var, factor: int | None = None, *, parts: int | None = None) -> tuple[Var, Var]:
        """An outer and an inner loop: the inner of `factor` steps, or the outer of `parts`."""
        with self._step("split", loop, factor or f"parts={parts}"):
            self.kernel, loops = nests.split(self.kernel, loop, factor, parts)
        return loops

    def fuse(self, *loops: Var) -> Var:
        """One loop in place of several that are directly nested."""
        with self._step("fuse", *loops):
            self.kernel, fused = nests.fuse(self.kernel, loops)
        return fused

    def reorder(self, *loops: Var) -> None:
        """Put loops of one nest in this order. The others keep their places."""
        with self._step("reorder", *loops, may_race=True):
            self.kernel = nests.reorder(self.kernel, loops)

    def vectorize(self, loop: Var) -> None:
        self._mark("vectorize", loop, LoopKind.VECTORIZED)

    def unroll(self, loop: Var) -> None:
        self._mark("unroll", loop, LoopKind.UNROLLED)

    def parallel(self, loop: Var) -> None:
        self._mark("parallel", loop, LoopKind.PARALLEL)

    def inline(self, buffer: Buffer) -> None:
        """Compute each element where it is read, and store none."""
        with self._step("inline", buffer.name, may_race=True):
            self.kernel = stages.inline(self.kernel, self.current(buffer))

    def compute_at(self, buffer: Buffer, loop: Var) -> None:
        """In each iteration of `loop`, compute and store just the part of `buffer` that it reads."""
        with self._step("compute_at", buffer.name, loop, may_race=True):
            self.kernel = stages.compute_at(self.kernel, self.current(buffer), loop)

    def cache_read(self, buffer: Buffer, readers: Sequence[Buffer]) -> Buffer:
        """A copy of `buffer`, which the stages of `readers` read instead."""
        with self._step("cache_read", buffer.name, *(reader.name for reader in readers)):
            current = list(map(self.current, readers))
            self.kernel, cache = temporaries.cache_read(self.kernel, self.current(buffer), current)
        return cache

    def cache_write(self, buffer: Buffer) -> Buffer:
        """A new buffer that takes over the computation and its loops. `buffer` becomes a copy of it."""
        with self._step("cache_write", buffer.name):
            self.kernel, cache = temporaries.cache_write(self.kernel, self.current(buffer))
        return cache

    def rfactor(self, loop: Var, axis: int = -1) -> Buffer:
        """Give each iteration of a reduction loop a total of its own, along `axis` of a new buffer."""
        with self._step("rfactor", loop, may_race=True):
            self.kernel, partials = temporaries.rfactor(self.kernel, loop, axis)
        return partials[0]

    def _mark(self, primitive: str, loop: Var, kind: LoopKind) -> None:
        with self._step(primitive, loop):
            self.kernel = nests.mark(self.kernel, loop, kind)

    @contextmanager
    def _step(self, primitive: str, *arguments: object, may_race: bool = False) -> Iterator[None]:
        before = self.kernel
        try:
            yield
            # A step can break what an earlier one checked, by moving code into a loop that is marked.
            if any(
                isinstance(s, ir.For) and s.kind is not LoopKind.SERIAL for s in ir.walk(self.kernel.body)
            ):
                verify(self.kernel, accesses=False, races=may_race)
        except (ScheduleError, VerifyError) as refusal:
            self.kernel = before
            raise ScheduleError(f"{primitive}: {refusal.message}", span=here(), hint=refusal.hint) from None
        # A step that resizes buffers makes new ones, and allocates them in the order of the old.
        old, new = ir.allocated(before.body), ir.allocated(self.kernel.body)
        self._moved.update(
            zip([b for b in old if b not in new], [b for b in new if b not in old], strict=False)
        )
        self.trace.append(f"{primitive}({', '.join(map(str, arguments))})")
