"""Loops that were written for a GPU's threads, as loop IR with the same meaning on any target.

Such a program tags loops with the axes of a launch, such as `threadIdx.x`, and gives its buffers a scope. Its
threads run side by side. Each has its own `local` buffers, those of a block have its `shared` ones in common,
and they wait for each other wherever one may use what another has written there.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

from baton import scalar
from baton.base.errors import ScheduleError, UnsupportedError
from baton.loops import ir
from baton.loops.binding import bound_where_safe, kind_of_tag
from baton.loops.ir import Kernel, LoopKind, Stmt
from baton.loops.lockstep import Exchanges, Fission, has_barrier, one_for_each_thread
from baton.loops.schedule.places import find, shares_between_iterations
from baton.loops.schedule.stages import shrink
from baton.scalar import Buffer, Expr, Var

_EVERY_AXIS = ("",)
_SHARERS = {"shared": _EVERY_AXIS, "warp": ("threadIdx.x",), "local": ()}


@dataclass
class GpuProgram:
    """What a program has said of its loops and buffers, which `lowered` then carries out."""

    tags: dict[Var, str] = field(default_factory=dict)
    _sharers: dict[Buffer, tuple[str, ...]] = field(default_factory=dict)
    """For a buffer with a scope, how the tags begin of the threads that have one copy of it between them."""
    _exchanged: set[Buffer] = field(default_factory=set)
    """Global buffers that threads compute together, and so wait for as they do for shared ones."""

    def set_scope(self, buffer: Buffer, scope: str) -> None:
        if (kind := scope.partition(".")[0]) in _SHARERS:
            self._sharers[buffer] = _SHARERS[kind]

    def add_reduction(self, total: Buffer, loops: Collection[Var]) -> None:
        """If some of the `loops` are of threads, those add to one `total`, even if it is a local buffer."""
        tags = [tag for var in loops if kind_of_tag(tag := self.tags.get(var, "")) is LoopKind.THREADS]
        if total in self._sharers:
            self._sharers[total] += tuple(tags)
        elif tags:
            self._exchanged.add(total)

    def lowered(self, body: Stmt, assumes: tuple[Expr, ...] = ()) -> Stmt:
        """The tagged loops take their kinds where they cannot race. The others run in order."""
        if not self.tags and not has_barrier(body):
            return body
        kernel = Kernel("", (), self._unified(body, {}), assumes)
        threads = self._threads(kernel.body)
        kernel = replace(kernel, body=self._hoisted(kernel.body, threads))
        for buffer in ir.allocated(kernel.body):
            if self._sharers.get(buffer, _EVERY_AXIS) != _EVERY_AXIS:
                kernel, buffer = self._sunk(kernel, buffer, threads)
                for tag in dict.fromkeys(threads.values()):
                    kernel, buffer = self._separated(kernel, buffer, tag, threads)
        shared = self._exchanged.union(buffer for buffer, sharers in self._sharers.items() if sharers)
        waiting = Exchanges(threads, shared, kernel.facts).with_barriers(kernel.body)
        kernel = replace(kernel, body=_without_barriers(self._cut(waiting, threads)))
        # Only now are the loops round the barriers outside the threads, so that a tile can be stored in them.
        for buffer in ir.allocated(kernel.body):
            if self._sharers.get(buffer):
                kernel, _ = self._sunk(kernel, buffer, threads)
        kinds = {var: kind for var, tag in self.tags.items() if (kind := kind_of_tag(tag))}
        return bound_where_safe(kernel.body, kinds, kernel.facts)

    def _unified(self, stmt: Stmt, around: Mapping[str, ir.For]) -> Stmt:
        """A loop inside another of its tag is the same threads again, as in a cooperative fetch."""
        if isinstance(stmt, ir.For) and kind_of_tag(tag := self.tags.get(stmt.var, "")):
            outer = around.get(tag)
            unscoped = ir.written(stmt).difference(self._sharers, ir.allocated(stmt))
            # A global buffer that a thread allocates is its alone, so it must also fill all of it.
            if outer and outer.extent is stmt.extent and unscoped.isdisjoint(ir.allocated(outer)):
                self._exchanged |= unscoped
                return self._unified(ir.substitute(stmt.body, {stmt.var: outer.var}), around)
            around = {tag: stmt, **around}
        return stmt.rebuilt(stmt.exprs, tuple([self._unified(child, around) for child in stmt.children]))

    def _threads(self, body: Stmt) -> dict[Var, str]:
        """The loops whose iterations run side by side within a block, each with the name of its axis.

        Virtual threads take turns, unless each writes its own part of a shared buffer.
        """
        places = [x for stmt in ir.walk(body) for x in stmt.writes if self._sharers.get(x.buffer)]
        dividing = scalar.variables(*places)
        return {
            var: tag if kind_of_tag(tag) else f"{tag} {var.serial}"
            for var, tag in self.tags.items()
            if kind_of_tag(tag) is LoopKind.THREADS or (not kind_of_tag(tag) and var in dividing)
        }

    def _hoisted(self, stmt: Stmt, threads: Mapping[Var, str], lifted: list[Buffer] | None = None) -> Stmt:
        """Allocate what threads have in common outside their loops. `lifted` collects it on the way there."""
        if lifted is None and isinstance(stmt, ir.For) and stmt.var in threads:
            found: list[Buffer] = []
            loop = self._hoisted(stmt, threads, found)
            return ir.Allocate(tuple(found), loop) if found else loop
        if lifted is not None and isinstance(stmt, ir.Allocate):
            lifted += [buffer for buffer in stmt.buffers if self._sharers.get(buffer)]
            stmt = replace(stmt, buffers=tuple([x for x in stmt.buffers if x not in lifted]))
        return stmt.rebuilt(stmt.exprs, tuple([self._hoisted(x, threads, lifted) for x in stmt.children]))

    def _sunk(self, kernel: Kernel, buffer: Buffer, threads: Mapping[Var, str]) -> tuple[Kernel, Buffer]:
        """Allocate it inside the loops whose iterations each have their own, and only the part used."""
        sharers = self._sharers[buffer]
        owners = [var for var in self.tags if var not in threads or not threads[var].startswith(sharers)]
        if not any(
            isinstance(x, ir.For) and x.var in self.tags and buffer in ir.free(x)
            for x in ir.walk(kernel.body)
        ):
            return kernel, buffer
        with suppress(ScheduleError):  # It is used by more than one loop, and stays where it is.
            before, kernel = ir.allocated(kernel.body), shrink(kernel, buffer, owners)
            (buffer,) = set(ir.allocated(kernel.body)).difference(before)
            self._sharers[buffer] = sharers
        return kernel, buffer

    def _separated(
        self, kernel: Kernel, buffer: Buffer, tag: str, threads: dict[Var, str]
    ) -> tuple[Kernel, Buffer]:
        """Give each thread along `tag` its own copy of a buffer that is allocated outside their loops."""
        loops = [
            place
            for place in find(kernel, lambda x: isinstance(x, ir.For) and threads.get(x.var) == tag)
            if buffer in ir.free(place.stmt)
        ]
        if tag.startswith(self._sharers[buffer]) or not any(
            shares_between_iterations(x, buffer) for x in loops
        ):
            return kernel, buffer
        count = functools.reduce(scalar.maximum, [place.loop.extent for place in loops])
        wide, *_ = [one_for_each_thread(buffer, count, place.loop) for place in loops]
        self._sharers[wide] = self._sharers[buffer]

        def widened(stmt: Stmt) -> Stmt:
            if any(target.buffer is buffer for target in stmt.writes):  # Every thread makes this store.
                stmt = ir.For(thread := Var("thread"), count, stmt, span=stmt.span)
                self.tags[thread] = threads[thread] = tag
            if (
                isinstance(loop := stmt, ir.For)
                and threads.get(own := loop.var) == tag
                and buffer in ir.free(loop)
            ):
                return ir.replace_buffers(loop, {buffer: wide}, lambda _, indices: (own, *indices))
            if (not stmt.children and buffer in ir.free(stmt)) or any(buffer in e.uses for e in stmt.exprs):
                problem = f"each thread has its own {buffer.name}, but it is read outside the loops of {tag}"
                raise UnsupportedError(problem, span=stmt.span, hint='give it the scope "shared"')
            if isinstance(stmt, ir.Allocate):
                stmt = replace(stmt, buffers=tuple([wide if x is buffer else x for x in stmt.buffers]))
            return stmt.rebuilt(stmt.exprs, tuple(map(widened, stmt.children)))

        return replace(kernel, body=widened(kernel.body)), wide

    def _cut(self, stmt: Stmt, threads: dict[Var, str]) -> Stmt:
        stmt = stmt.rebuilt(stmt.exprs, tuple([self._cut(child, threads) for child in stmt.children]))
        if not (isinstance(stmt, ir.For) and stmt.var in threads and has_barrier(stmt)):
            return stmt
        loops = (fission := Fission(stmt)).cut(stmt.body)
        for piece in fission.pieces:
            self.tags[piece], threads[piece] = self.tags[stmt.var], threads[stmt.var]
        return loops


def _without_barriers(stmt: Stmt) -> Stmt:
    """The end of a loop of threads is barrier enough, and a GPU's back end places its own."""
    if isinstance(stmt, ir.Barrier):
        return ir.NOTHING
    return stmt.rebuilt(stmt.exprs, tuple(map(_without_barriers, stmt.children)))
