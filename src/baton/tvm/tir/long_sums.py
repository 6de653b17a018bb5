"""Compensate the long sums of tensor expressions, once their loops have been scheduled.

The statement that adds a term stays as the schedule left it. Between runs of additions, the totals that it
has touched are carried into a second buffer, which is added back after the sum's outermost loop. Doing this
last keeps it out of the schedule's way, and out of the loops that `tvm.lower` shows.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial

from baton import scalar
from baton.backends.compensation import Runs, carry, needs_compensation
from baton.loops import Builder, Kernel, LoopKind, ir
from baton.loops.dependence import race
from baton.loops.schedule.places import Place, find
from baton.loops.simplify import simplify
from baton.scalar import Buffer, Expr, Extent, Load, Op, Var

_MOST_PLAIN_ADDITIONS = 64
_MOST_PLAIN_NARROW_ADDITIONS = 8
"""A total of 16 bits has few digits to lose."""
_MOST_PLAIN_PRODUCTS = 1024
"""A matrix product is limited by arithmetic, so it can spare less time for carries."""
_LARGEST_TILE = 1 << 16


def compensate_sums(kernel: Kernel) -> Kernel:
    """Return a kernel in which the error of a reduction's sum does not grow with its length."""
    if not any(map(_is_pending, ir.walk(kernel.body))):
        return kernel
    kernel = simplify(kernel)  # A position that has a name would hide which loops a total depends on.
    while places := find(kernel, _is_pending):
        kernel = _compensate(places[0])
    return kernel


def _compensate(pending: Place) -> Kernel:
    assert isinstance(pending.stmt, ir.Accumulate)
    fold = replace(pending.stmt, from_reduction=False)
    place = find(pending.replaced(fold), lambda stmt: stmt is fold)[0]
    found = next(_sums_around(place, fold), None)
    return found.compensated() if found else place.kernel


def _is_pending(stmt: ir.Stmt) -> bool:
    return isinstance(stmt, ir.Accumulate) and stmt.from_reduction and bool(_summed(stmt))


def _summed(fold: ir.Accumulate) -> list[Load]:
    """Return the totals of floats that are only added to. A user's reducer may have some among others."""
    how = fold.reducer
    results = how.combined(how.totals, how.items)
    return [
        target
        for target, total, item, result in zip(fold.targets, how.totals, how.items, results, strict=True)
        if target.dtype.is_float
        and result in (total + item, item + total)
        and sum(total in each.uses for each in results) == 1
    ]


def _longest_run(fold: ir.Accumulate) -> int:
    products = [e.operands for e in scalar.walk(*fold.values) if e.head is Op.MUL and e.dtype.is_float]
    if any(a is not b and a.reads_memory and b.reads_memory for a, b in products):
        return _MOST_PLAIN_PRODUCTS
    is_narrow = any(total.dtype is not total.dtype.accumulator for total in _summed(fold))
    return _MOST_PLAIN_NARROW_ADDITIONS if is_narrow else _MOST_PLAIN_ADDITIONS


def _sums_around(place: Place, fold: ir.Accumulate) -> Iterator[_Sum]:
    """Yield each way to compensate `fold`, starting with the one that takes in the most loops."""
    totals = {target.buffer for target in fold.targets}
    outer = [Place(place.kernel, place.path[:depth]) for depth in range(1, len(place.path))]
    for start, top in enumerate(outer):
        others = [stmt for stmt in ir.walk(top.stmt) if stmt is not fold and stmt.writes]
        is_alone = totals.isdisjoint([*ir.read(top.stmt), *(x.buffer for s in others for x in s.writes)])
        if isinstance(top.stmt, ir.For) and is_alone:
            if any(_revisits(x, fold) for x in outer[start:]):
                found: _Sum = _FusedSum(fold, place, outer[start:])
            else:
                found = _Sum(fold, place, outer[start:])
            if found.is_plain and found.is_long:
                yield found


def _revisits(loop: Place, fold: ir.Accumulate) -> bool:
    """Whether a loop moves between totals and also adds to each again, as one fused from both kinds does."""
    if not (isinstance(loop.stmt, ir.For) and loop.stmt.kind is LoopKind.SERIAL):
        return False
    parts = scalar.walk(*fold.targets[0].indices)
    is_fused = any(e.head in (Op.FLOORDIV, Op.FLOORMOD) and loop.stmt.var in e.uses for e in parts)
    return is_fused and race(loop.stmt, loop.facts) is not None


def _ceiling(loop: Place) -> Extent:
    """Return a loop's extent, or a number in place of the formula for the last tile's."""
    most = loop.facts.bounds(loop.loop.extent)[1]
    return max(int(most), 0) if most <= _LARGEST_TILE else scalar.as_extent(loop.loop.extent)


@dataclass(frozen=True)
class _Sum:
    """A fold, with the statements round it as far as a loop in which nothing else uses its totals."""

    fold: ir.Accumulate
    place: Place
    around: Sequence[Place]

    @property
    def spatial(self) -> list[Place]:
        """The loops that move from one total to another."""
        used = self.fold.targets[0].uses
        return [x for x in self.around if isinstance(x.stmt, ir.For) and x.loop.var in used]

    @property
    def reducing(self) -> list[Place]:
        """The loops that add to the same total in each iteration."""
        used = self.fold.targets[0].uses
        return [x for x in self.around if isinstance(x.stmt, ir.For) and x.loop.var not in used]

    @property
    def varying(self) -> set[Var | Buffer]:
        """What has no meaning, or another value, once the loops that reduce are left out."""
        found: set[Var | Buffer] = {*ir.written(self.around[0].stmt), *(x.loop.var for x in self.reducing)}
        for stmt in (x.stmt for x in self.around):
            if isinstance(stmt, ir.Let) and not found.isdisjoint(stmt.value.uses):
                found.add(stmt.var)
        return found

    @property
    def is_plain(self) -> bool:
        """Whether the spatial loops alone lead to the totals, and a buffer can have an element for each."""
        inner = {x.stmt.var for x in self.around if isinstance(x.stmt, ir.For | ir.Let)}
        positions = [*self.fold.targets[0].indices, *(x.loop.extent for x in self.spatial)]
        return (
            all(self.varying.isdisjoint(e.uses) for e in positions)
            and inner.isdisjoint(scalar.variables(*map(_ceiling, self.spatial)))
            and all(x.loop.kind not in (LoopKind.PARALLEL, LoopKind.THREADS) for x in self.reducing)
            and not any(isinstance(x.stmt, ir.While | ir.Intrinsic) for x in self.around)
        )

    @property
    def is_long(self) -> bool:
        """Whether the outermost loop is one of a sum that may need a carry."""
        return self.around[0] in self.reducing and self.cut is not None

    @property
    def cut(self) -> tuple[Place, int] | None:
        """The innermost serial loop that may be too long, and the additions in one of its iterations."""
        most, additions = _longest_run(self.fold), scalar.as_extent(1)
        for loop in reversed(self.reducing):
            inner, additions = additions, scalar.volume([additions, _ceiling(loop)])
            is_long = needs_compensation(_summed(self.fold)[0].dtype, additions, most)
            if is_long and loop.loop.kind is LoopKind.SERIAL:
                return loop, min(inner, most) if isinstance(inner, int) else most
        return None

    def compensated(self) -> Kernel:
        b, point = Builder(), [x.loop.var for x in self.spatial]
        shape = list(map(_ceiling, self.spatial))
        pairs = [(total, _carried(b, total, shape)[point]) for total in _summed(self.fold)]
        self._for_each_total(b, 0, pairs, _start)
        b.emit(self._in_runs(pairs))
        self._for_each_total(b, 0, pairs, _add_back)
        return self.around[0].replaced(b.finish())

    def _in_runs(self, pairs: Sequence[tuple[Load, Load]]) -> ir.Stmt:
        """Return the sum's loops, with a carry between each two runs."""
        assert self.cut
        b, (cut, inner) = Builder(), self.cut
        outer = [x.loop.var for x in self.reducing[: self.reducing.index(cut)]]
        between = partial(self._for_each_total, b, self.around.index(cut), pairs, _carry)
        extents = [*[1] * len(outer), scalar.as_extent(cut.loop.extent), inner]
        with Runs(extents, _longest_run(self.fold), between).loops(b, outer, 1) as point:
            b.emit(ir.substitute(cut.loop.body, {cut.loop.var: point[-1]}))
        return self._with(cut, b.finish())

    def _with(self, old: Place, new: ir.Stmt) -> ir.Stmt:
        """Return the outermost loop, with a statement in it replaced."""
        return Place(old.kernel, old.path[len(self.around[0].path) - 1 :]).replaced(new).body

    def _for_each_total(
        self,
        b: Builder,
        start: int,
        pairs: Sequence[tuple[Load, Load]],
        step: Callable[[Builder, Load, Load], None],
    ) -> None:
        """Emit `step` in a copy of the spatial loops and their conditions, from `around[start]` in."""
        fresh: dict[Var, Expr] = {}
        inside, varying = self.place.path[len(self.around[start].path) :], self.varying
        with ExitStack() as stack:
            stack.enter_context(b.scope())
            for place, child in zip(self.around[start:], inside, strict=True):
                match place.stmt:
                    case ir.For(var, extent, _, kind) if place in self.spatial:
                        loop = b.loop(scalar.substitute(extent, fresh), var.copy(), kind)
                        fresh[var] = stack.enter_context(loop)
                    case ir.Let(var, value) if var not in varying:
                        fresh[var] = b.let(var.copy(), scalar.substitute(value, fresh))
                    case ir.If(condition, then):
                        tests = scalar.conjuncts(condition if child is then else ~condition)
                        kept = scalar.all_of([test for test in tests if varying.isdisjoint(test.uses)])
                        stack.enter_context(b.when(scalar.substitute(kept, fresh)))
            for pair in pairs:
                step(b, *(x.buffer[[scalar.substitute(i, fresh) for i in x.indices]] for x in pair))


class _FusedSum(_Sum):
    """A sum whose loops do not separate its totals, so that each addition is followed by a carry."""

    @property
    def spatial(self) -> list[Place]:
        return [x for x in self.around if isinstance(x.stmt, ir.For)]

    @property
    def reducing(self) -> list[Place]:
        return []

    @property
    def is_long(self) -> bool:
        top = self.around[0]
        return top.loop.var not in self.fold.targets[0].uses or _revisits(top, self.fold)

    def compensated(self) -> Kernel:
        b, step = Builder(), Builder()
        pairs = [(x, _carried(b, x, x.buffer.shape)[x.indices]) for x in _summed(self.fold)]
        step.emit(self.fold)
        for pair in pairs:
            _carry(step, *pair)
        self._for_each_total(b, 0, pairs, _start)
        b.emit(self._with(self.place, step.finish()))
        self._for_each_total(b, 0, pairs, _add_back_once)
        return self.around[0].replaced(b.finish())


def _carried(b: Builder, total: Load, shape: Sequence[Extent]) -> Buffer:
    return b.allocate(f"{total.buffer.name}_carried", shape, total.dtype.accumulator)


def _start(b: Builder, total: Load, carried: Load) -> None:
    b.store(carried, -0.0)  # Adding this changes nothing, not even the sign of a zero.


def _carry(b: Builder, total: Load, carried: Load) -> None:
    with b.scope():
        recent = b.variable("recent", total.cast(carried.dtype))
        carry(b, recent, carried)
        b.store(total, recent.cast(total.dtype))


def _add_back(b: Builder, total: Load, carried: Load) -> None:
    b.store(total, (carried + total.cast(carried.dtype)).cast(total.dtype))


def _add_back_once(b: Builder, total: Load, carried: Load) -> None:
    """The loops come to a total many times, and find nothing to add after the first."""
    _add_back(b, total, carried)
    _start(b, total, carried)
