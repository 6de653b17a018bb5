"""The vectorised, threaded loops of any group that no other template claims.

The elements of a tensor expression are independent, so these need no dependence analysis.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from baton import scalar
from baton.backends.axes import (
    fewest_axes,
    is_contiguous,
    is_long,
    is_one_sweep,
    is_short,
    merge_last_axes,
    row_axes,
)
from baton.backends.cpu.target import CpuTarget
from baton.backends.cpu.templates import vectors
from baton.backends.cpu.templates.transposing import Transposition, with_longest_run
from baton.backends.cpu.templates.vectors import VectorBuilder
from baton.backends.groups import Group, reductions_in
from baton.base.steps import takes
from baton.loops import LoopKind, Stmt, ir
from baton.scalar import Buffer, Expr, Extent, Load, Op, Prim, Var, normal
from baton.tensor import Compute, Procedure, Tensor

SMALLEST_THREADED = 1 << 15
"""The fewest element operations worth threads. Less is over before another core could fetch its data."""

_SMALLEST_TASK = 256
_LONGEST_RUN = 4096


def generic(group: Group, target: CpuTarget) -> Stmt:
    """Write vectorised, threaded loops for any group."""
    b, stored = VectorBuilder(target), group.stored()
    computes = {x: definition for x, definition in stored.items() if isinstance(definition, Compute)}
    if len(computes) == len(stored) == len(group.outputs) > 1 and is_one_sweep(computes):
        axes = [scalar.Var("i") for _ in group.outputs[0].shape]
        stores = {x[axes]: definition.at(axes) for x, definition in computes.items()}
        nest_of_several(b, stores, dict(zip(axes, group.outputs[0].shape, strict=True)), True)
        return b.finish()
    if len(computes) == len(stored) > 1 and (shared := row_axes(computes, group.outputs)):
        _by_rows(b, computes, group.outputs, shared)
        return b.finish()
    for definition in dict.fromkeys(stored.values()):
        if isinstance(definition, Procedure):
            b.emit(definition.body)
        else:
            x = next(x for x in computes if computes[x] is definition)
            nest(
                b, x[definition.axes], definition.body, dict(zip(definition.axes, x.shape, strict=True)), True
            )
    return group.with_temporaries(stored, b.finish())


def _by_rows(
    b: VectorBuilder, stored: Mapping[Tensor, Compute], outputs: Sequence[Tensor], shared: int
) -> None:
    """Take each row through every stage while it is in the cache."""
    work = sum(_work(x.shape, definition.body) for x, definition in stored.items())
    with _tasks(b, outputs[0].shape[:shared], work >= SMALLEST_THREADED) as row:
        local: dict[Buffer, Buffer] = {
            x: b.allocate(x.name, x.shape[shared:], x.dtype) for x in stored if x not in outputs
        }
        with b.scope(lambda body: ir.replace_buffers(body, local, lambda _, indices: indices[shared:])):
            for x, definition in stored.items():
                point = (*row, *definition.axes[shared:])
                inner = dict(zip(definition.axes[shared:], x.shape[shared:], strict=True))
                nest(b, x[point], definition.at(point), inner, False)


def nest(b: VectorBuilder, target: Load, value: Expr, loops: Mapping[Var, Extent], threaded: bool) -> None:
    """Store `value` to `target` at each point of `loops`."""
    nest_of_several(b, {target: value}, loops, threaded)


def nest_of_several(
    b: VectorBuilder, stores: Mapping[Load, Expr], loops: Mapping[Var, Extent], threaded: bool
) -> None:
    """Do each of `stores` in turn, at each point of `loops`."""
    # Merged axes are taken apart by dividing by their extents, which proofs must know to be positive.
    symbolic = [extent for extent in loops.values() if not isinstance(extent, int)]
    with b.when(scalar.all_of(extent > 0 for extent in symbolic)):
        _nonempty_nest(b, stores, loops, threaded)


def _nonempty_nest(
    b: VectorBuilder, stores: Mapping[Load, Expr], loops: Mapping[Var, Extent], threaded: bool
) -> None:
    work = sum(_work(list(loops.values()), value) for value in stores.values())
    threaded = threaded and work >= SMALLEST_THREADED
    axes, extents, exprs = fewest_axes(loops, [e for pair in stores.items() for e in pair])
    if len(axes) > 1 and len(stores) == 1 and _by_tiles(b, axes, extents, exprs, threaded):
        return
    lanes = _lanes(b, axes[-1], extents[-1], exprs[1::2]) if axes else None

    def store(*point: Expr) -> None:
        point = (*point[:-1], b.let("position", point[-1])) if point else point
        here = [scalar.substitute(e, dict(zip(axes, point, strict=True))) for e in exprs]
        for place, element in zip(here[::2], here[1::2], strict=True):
            assert isinstance(place, Load)
            b.store(place, element)

    if lanes is None:
        with _tasks(b, extents, threaded) as point:
            store(*point)
    elif threaded and _is_one_long_row(extents, b.target):
        with _tasks(b, [*extents[:-1], scalar.ceildiv(extents[-1], _LONGEST_RUN)], True) as (*outer, run):
            start = run * _LONGEST_RUN
            length = scalar.as_extent(scalar.minimum(extents[-1] - start, _LONGEST_RUN))
            b.vectors(length, lanes, lambda i: store(*outer, start + i))
    else:
        with _tasks(b, extents[:-1], threaded, extents[-1]) as point:
            interior = scalar.substitute(_interior(exprs[1], axes[-1]), dict(zip(axes, point, strict=False)))
            _apart(b, interior, lambda: b.vectors(extents[-1], lanes, lambda i: store(*point, i)))


def _by_tiles(
    b: VectorBuilder, axes: Sequence[Var], extents: Sequence[Extent], exprs: Sequence[Expr], threaded: bool
) -> bool:
    """Write the nest as a transposition, if it is one."""
    if not all(map(is_short, reductions_in(exprs[1]))):
        return False
    outer, lengths, exprs = merge_last_axes(axes[:-1], extents[:-1], exprs)
    loops = dict(zip([*outer, axes[-1]], [*lengths, extents[-1]], strict=True))
    loops, (target, value) = with_longest_run(loops, exprs)
    if not (
        (plan := Transposition.of(value, loops, b.lanes_for(value))) and takes("template", "transposing")
    ):
        return False
    tiled = (plan.down, plan.across)
    # The hardware prefetches only a few streams of reads, so each is followed to its end.
    loops = {a: n for a, n in loops.items() if a is not plan.down} | {plan.down: loops[plan.down]}
    counts = [scalar.ceildiv(n, plan.lanes) if axis in tiled else n for axis, n in loops.items()]
    with _tasks(b, counts, threaded) as point:
        assert isinstance(target, Load)
        plan.tile(b, target, value, loops, dict(zip(loops, point, strict=True)))
    return True


def _lanes(b: VectorBuilder, axis: Var, extent: Extent, values: Sequence[Expr]) -> int | None:
    """Return how many elements to compute at once, or None if it is better to vectorise their reductions."""
    folds = [e for value in values for e in reductions_in(value)]
    is_narrow = isinstance(extent, int) and extent < 4
    if any(is_long(e) and (is_narrow or not is_contiguous(e.values, axis)) for e in folds):
        return None
    return b.lanes_for(*values) * (1 if all(map(is_short, folds)) else vectors.CHAINS)


def _is_one_long_row(extents: Sequence[Extent], target: CpuTarget) -> bool:
    rows, length = scalar.volume(extents[:-1]), extents[-1]
    return (
        isinstance(rows, int)
        and rows < 4 * target.cores
        and not (isinstance(length, int) and length <= _LONGEST_RUN)
    )


@contextmanager
def _tasks(
    b: VectorBuilder, extents: Sequence[Extent], threaded: bool, each: Extent | None = None
) -> Iterator[tuple[Var, ...]]:
    """Open loops over `extents`, in parallel if `threaded`.

    The last few stay inside a task if one point, of `each` elements, is too little work.
    """
    shared = len(extents) if threaded else 0
    while shared > 1 and isinstance(each, int) and each < _SMALLEST_TASK:
        shared -= 1
        each *= extents[shared]
    kind = LoopKind.PARALLEL if shared else LoopKind.SERIAL
    with b.grid(extents[:shared], kind=kind) as outer, b.grid(extents[shared:]) as inner:
        yield (*outer, *inner)


def _interior(value: Expr, lane_axis: Var) -> Expr:
    """Return a condition under which no window of `value` reaches into its padding."""
    tests = []
    for fold in reductions_in(value):
        choices = [e for e in scalar.walk(*fold.values) if isinstance(e, Prim) and e.op is Op.SELECT]
        for test in (test for e in choices for test in scalar.conjuncts(e.args[0])):
            if test.head in (Op.LT, Op.LE) and not test.reads_memory and lane_axis not in test.uses:
                # It holds for every tap if it does for the one that is nearest to failing.
                weights = normal.split(test.operands[0] - test.operands[1])[0]
                taps = zip(fold.axes, fold.extents, strict=True)
                tests.append(
                    scalar.substitute(test, {r: n - 1 if weights.get(r, 0) > 0 else 0 for r, n in taps})
                )
    return scalar.all_of(test for test in tests if test.uses <= value.uses)


def _apart(b: VectorBuilder, condition: Expr, write: Callable[[], None]) -> None:
    """Write the same code twice, so that the copy under `condition` can be simplified by it."""
    with b.when(condition):
        write()
    if condition is not scalar.TRUE:
        with b.otherwise():
            write()


def _work(shape: Sequence[Extent], value: Expr) -> float:
    count = scalar.volume([*shape, sum(scalar.volume(e.extents) for e in reductions_in(value)) + 1])
    return count if isinstance(count, int) else float("inf")
