"""A kernel being scheduled, with the trace of what has been done to it."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from baton.base.display import Displayed
from baton.base.errors import ScheduleError, VerifyError
from baton.base.span import here
from baton.loops import ir
from baton.loops.ir import Kernel, LoopKind
from baton.loops.schedule import nests, stages, sweeps, temporaries
from baton.loops.schedule.places import find_loop
from baton.loops.schedule.sweeps import Sweep
from baton.loops.verify import verify
from baton.scalar import Buffer, Expr, Var


class Schedule(Displayed):
    """A kernel under a sequence of loop transformations.

    Loops are known by their variables, and stages by the buffers that they compute.

    Each primitive applies at once. One that is refused leaves the schedule as it was.
    """

    def __init__(self, kernel: Kernel) -> None:
        if not isinstance(kernel, Kernel):
            raise ScheduleError(f"expected a kernel, not {kernel!r}", span=here(), hint="`lower` gives one")
        self.kernel = kernel
        self.trace: list[str] = []
        self._moved: dict[Buffer, Buffer] = {}
        self._whole: set[Buffer] = set()
        """The buffers whose spatial loops are known to reach each element exactly once."""
        self._review(ir.written(kernel.body))

    def copy(self) -> Schedule:
        """Return an independent schedule in the same state."""
        other = copy.copy(self)
        other.trace, other._moved, other._whole = list(self.trace), dict(self._moved), set(self._whole)
        return other

    def __repr__(self) -> str:
        return f"<Schedule of {self.kernel.name}, {len(self.trace)} steps>"

    def __str__(self) -> str:
        return str(self.kernel)

    def loops(self, buffer: Buffer, *, initial: bool = False) -> list[Var]:
        """Return the stage's own loops round its last write (or its `initial` one), outermost first."""
        return [loop.var for loop in Sweep.of(self.kernel, self.current(buffer), initial=initial).loops]

    def extent(self, loop: Var) -> Expr:
        return find_loop(self.kernel, loop).loop.extent

    def current(self, buffer: Buffer) -> Buffer:
        """What stands for `buffer` now: `compute_at` replaces a buffer by a smaller one, for example."""
        if not isinstance(buffer, Buffer):
            raise ScheduleError(f"expected a tensor or a buffer, not {buffer!r}", span=here())
        while buffer in self._moved:
            buffer = self._moved[buffer]
        return buffer

    def split(self, loop: Var, factor: int | None = None, *, parts: int | None = None) -> tuple[Var, Var]:
        """Split a loop in two: an inner one of `factor` steps, or else an outer one of `parts`."""
        with self._step("split", loop, factor or f"parts={parts}"):
            self.kernel, loops = nests.split(self.kernel, loop, factor, parts)
        return loops

    def fuse(self, *loops: Var) -> Var:
        """Replace directly nested loops by one, and return it."""
        with self._step("fuse", *loops):
            around = [Sweep.of(self.kernel, buffer) for buffer in self._whole]
            self.kernel, fused = nests.fuse(self.kernel, loops)
        for sweep in around:
            if len({sweep.is_spatial(loop) for loop in sweep.loops if loop.var in loops}) > 1:
                self._whole.remove(sweep.stage.buffer)
        return fused

    def add_unit_loop(self, buffer: Buffer) -> Var:
        """Add a loop of one iteration, for a stage that has none to schedule."""
        with self._step("add_unit_loop", buffer):
            self.kernel, loop = nests.add_unit_loop(self.kernel, self.current(buffer))
        return loop

    def reorder(self, *loops: Var) -> None:
        """Put loops of one nest in this order. The others keep their places."""
        with self._step("reorder", *loops, may_race=True):
            self.kernel = nests.reorder(self.kernel, loops)

    def vectorize(self, loop: Var) -> None:
        """Run a loop's iterations as the lanes of a vector."""
        self._mark("vectorize", loop, LoopKind.VECTORIZED)

    def unroll(self, loop: Var) -> None:
        """Repeat a loop's body in the code, once for each iteration."""
        self._mark("unroll", loop, LoopKind.UNROLLED)

    def parallel(self, loop: Var) -> None:
        """Share a loop's iterations among a CPU's threads, or across a GPU's grid."""
        self._mark("parallel", loop, LoopKind.PARALLEL)

    def threads(self, loop: Var) -> None:
        """Give each iteration to one thread of a GPU's block. The parallel loops around it are the blocks."""
        self._mark("threads", loop, LoopKind.THREADS)

    def inline(self, buffer: Buffer) -> None:
        """Compute each element where it is read, and store none."""
        with self._step("inline", buffer, may_race=True):
            self.kernel = stages.inline(self.kernel, self.current(buffer))

    def compute_at(self, buffer: Buffer, loop: Var) -> None:
        """In each iteration of `loop`, compute and store just the part of `buffer` that it reads."""
        with self._step("compute_at", buffer, loop, may_race=True):
            self.kernel = stages.compute_at(self.kernel, self.current(buffer), loop)

    def consume_at(self, buffer: Buffer, loop: Var) -> None:
        """In each iteration of `loop`, go on to compute the part of `buffer` that its results allow.

        This is TVM's `reverse_compute_at`.
        """
        with self._step("consume_at", buffer, loop, may_race=True):
            buffer = self.current(buffer)
            producer = self._known_whole(sweeps.producer_in(self.kernel, buffer, loop))
            sweep = Sweep.of(self.kernel, buffer)
            self.kernel = sweeps.consume_at(self.kernel, buffer, producer, loop)
        if not all(map(sweep.is_spatial, sweep.loops)):
            self._whole.discard(buffer)

    def absorb(self, buffer: Buffer) -> None:
        """Inline the elementwise stage `buffer` into its producer, which is then no longer stored.

        This is TVM's `reverse_compute_inline`.
        """
        with self._step("absorb", buffer, may_race=True):
            buffer = self.current(buffer)
            producer = self._known_whole(sweeps.producer_in(self.kernel, buffer, None))
            self.kernel = sweeps.absorb(self.kernel, buffer, producer)
        self._moved[producer] = buffer

    def initialize_at(self, buffer: Buffer, loop: Var | None = None) -> None:
        """Give a reduction its first values just before `loop`, by default its outermost reduction loop.

        The new loops copy the reduction's own, so vectorise and unroll those first.
        """
        with self._step("initialize_at", buffer, loop):
            self.kernel = sweeps.initialize_at(self.kernel, self._known_whole(self.current(buffer)), loop)

    def shrink(self, buffer: Buffer) -> None:
        """Store `buffer` in the innermost loop whose iterations share none of it, and only their part."""
        with self._step("shrink", buffer):
            self.kernel = stages.shrink(self.kernel, self.current(buffer))

    def cache_read(self, buffer: Buffer, readers: Buffer | Sequence[Buffer]) -> Buffer:
        """Make a copy of `buffer`, which the stages of `readers` read instead, and return it."""
        readers = readers if isinstance(readers, Sequence) else [readers]
        with self._step("cache_read", buffer, *readers):
            current = list(map(self.current, readers))
            self.kernel, cache = temporaries.cache_read(self.kernel, self.current(buffer), current)
        self._review([cache])
        return cache

    def cache_write(self, buffer: Buffer, *together: Buffer) -> Buffer:
        """Return a new buffer that takes over the computation and its loops.

        `buffer` becomes a copy of it.
        """
        with self._step("cache_write", buffer):
            buffers = list(map(self.current, (buffer, *together)))
            self.kernel, caches = temporaries.cache_write(self.kernel, buffers, self._whole)
        self._whole.update([cache for cache, old in zip(caches, buffers, strict=True) if old in self._whole])
        self._review(buffers)
        return caches[0]

    def rfactor(self, loop: Var, axis: int = -1) -> Buffer:
        """Give each iteration of a reduction loop a total of its own, along `axis` of a new buffer."""
        with self._step("rfactor", loop, may_race=True):
            totals = ir.written(find_loop(self.kernel, loop).stmt)
            self.kernel, partials = temporaries.rfactor(self.kernel, loop, axis)
        self._review([*totals, *partials])
        return partials[0]

    def rename(self, old: Buffer, new: Buffer) -> None:
        """Use `new`, which has the same shape and dtype, wherever `old` is."""
        self.kernel = replace(self.kernel, body=ir.replace_buffers(self.kernel.body, {old: new}))
        self._follow({old: new})

    def _review(self, buffers: Iterable[Buffer]) -> None:
        for buffer in buffers:
            self._whole.discard(buffer)
            with suppress(ScheduleError):
                if Sweep.of(self.kernel, buffer).is_plain:
                    self._whole.add(buffer)

    def _known_whole(self, buffer: Buffer) -> Buffer:
        if buffer not in self._whole:
            raise ScheduleError(f"the loops of {buffer.name} are not known to reach each element once")
        return buffer

    def _follow(self, moves: Mapping[Buffer, Buffer]) -> None:
        self._moved.update(moves)
        self._whole = {moves.get(buffer, buffer) for buffer in self._whole} & ir.written(self.kernel.body)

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
        # A step that resizes a buffer makes a new one of the same name, and keeps the order of the old.
        old, new = ir.allocated(before.body), ir.allocated(self.kernel.body)
        added, moves = [buffer for buffer in new if buffer not in old], {}
        for gone in (buffer for buffer in old if buffer not in new):
            if successor := next((buffer for buffer in added if buffer.name == gone.name), None):
                moves[gone] = added.pop(added.index(successor))
        self._follow(moves)
        self.trace.append(f"{primitive}({', '.join(str(getattr(x, 'name', x)) for x in arguments)})")
