"""The threads of any group that no other template claims."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from baton import scalar
from baton.backends.axes import is_contiguous, is_long, row_axes
from baton.backends.cuda.target import WARP, CudaTarget
from baton.backends.cuda.templates.elements import ThreadBuilder, each_element, lanes_for
from baton.backends.cuda.templates.split_reductions import split_reduction
from baton.backends.cuda.templates.thread_groups import ThreadGroup, through_rows
from baton.backends.groups import Group, inlined, reductions_in
from baton.backends.typical import estimate
from baton.loops import Builder, LoopKind, Stmt, ir
from baton.scalar import Buffer, Extent, Load, Reduce, Var
from baton.tensor import Compute, Procedure, Tensor

_BLOCK = 128
_LONGEST_LONE_ROW = 1 << 15
"""Where rows are few and have more elements than this, each stage is better off with a whole grid."""


def generic(group: Group, target: CudaTarget) -> Stmt:
    """Write the launches of any group, with a thread for each element, or several for each reduction."""
    b, stored = ThreadBuilder(), group.stored()
    computes = {x: definition for x, definition in stored.items() if isinstance(definition, Compute)}
    if len(computes) == len(stored) > 1 and (axes := _as_rows(computes, group.outputs, target)) is not None:
        whole = inlined(computes)
        _by_thread_groups(b, {x: whole[x] for x in group.outputs}, axes, target)
        return b.finish()
    for definition in dict.fromkeys(stored.values()):
        if isinstance(definition, Procedure):
            b.emit(definition.body)
            continue
        x = next(x for x in computes if computes[x] is definition)
        if split := split_reduction(definition, x.shape, target):
            b.emit(ir.Allocate(tuple(split.parts), ir.NOTHING))
            _write(b, split.parts, target)
            definition = split.rest
        _write(b, {x: definition}, target)
    return group.with_temporaries(stored, b.finish())


def _write(b: Builder, results: Mapping[Buffer, Compute], target: CudaTarget) -> None:
    """Write one launch. Several results have one shape, and are the parts of one reduction."""
    (x, definition), *others = results.items()
    if others or _wants_thread_groups(x, definition, target):
        _by_thread_groups(b, results, x.rank, target)
    else:
        each_element(b, x[definition.axes], definition.body, dict(zip(definition.axes, x.shape, strict=True)))


def _as_rows(stored: Mapping[Tensor, Compute], outputs: Sequence[Tensor], target: CudaTarget) -> int | None:
    """Return how many leading axes number the rows, if each reduction is long and once for each row."""
    axes = row_axes(stored, outputs)
    is_lone = estimate(scalar.volume(outputs[0].shape[:axes])) < target.processors // 4
    if is_lone and estimate(scalar.volume(outputs[0].shape[axes:])) > _LONGEST_LONE_ROW:
        return None
    whole = inlined(stored)
    sure = set(scalar.walk_unconditional(*(whole[x].body for x in outputs)))
    are_sure = all(fold in sure and is_long(fold) for x in outputs for fold in reductions_in(whole[x].body))
    are_per_row = all(set(x.shape[axes:]) <= {1} for x, d in stored.items() if reductions_in(d.body))
    return axes if are_sure and are_per_row else None


def _wants_thread_groups(x: Buffer, definition: Compute, target: CudaTarget) -> bool:
    """Return whether several threads should share each reduction.

    A thread for each result does well only if they are many, and neighbours read neighbouring elements.
    """
    folds = [fold for fold in reductions_in(definition.body) if estimate(scalar.volume(fold.extents)) >= WARP]
    axes = [axis for axis, extent in zip(definition.axes, x.shape, strict=True) if extent != 1]
    is_few = estimate(scalar.volume(x.shape)) < 64 * target.processors
    return any(
        is_long(fold)
        and (
            is_few or (is_contiguous(fold.values, fold.axes[-1]) and not is_contiguous(fold.values, axes[-1]))
        )
        for fold in folds
    )


def _by_thread_groups(b: Builder, results: Mapping[Buffer, Compute], axes: int, target: CudaTarget) -> None:
    shape, folds = (
        next(iter(results)).shape[:axes],
        [e for d in results.values() for e in reductions_in(d.body)],
    )
    rows = scalar.volume(shape)
    lanes = min(map(_lanes_of, folds), default=1)
    size = _threads_per_row(estimate(rows), [scalar.volume(fold.extents) for fold in folds], lanes, target)
    thread_group = ThreadGroup(Var("thread"), max(size, _BLOCK), size, lanes)
    per_block = thread_group.threads // size
    with (
        b.when(scalar.all_of(n > 0 for n in shape)),
        b.loop(scalar.ceildiv(rows, per_block), "block", LoopKind.PARALLEL) as block,
    ):
        row = block * per_block + thread_group.number
        stores = []
        for x, definition in results.items():
            inner = {
                axis: n for axis, n in zip(definition.axes[axes:], x.shape[axes:], strict=True) if n != 1
            }
            point = [
                *scalar.unravel(row, shape),
                *(axis if axis in inner else 0 for axis in definition.axes[axes:]),
            ]
            stores.append((x[point], definition.at(point), inner))
        through_rows(b, thread_group, row < rows, stores)


def _lanes_of(fold: Reduce) -> int:
    """Return how many neighbouring terms of a reduction are best read together."""
    if not fold.axes:
        return 1
    loads = [e for e in scalar.walk(*fold.values) if isinstance(e, Load) and fold.axes[-1] in e.uses]
    sizes = [e.dtype.size for e in loads if is_contiguous([e], fold.axes[-1])]
    return lanes_for(scalar.as_extent(fold.extents[-1]), min(sizes)) if sizes else 1


def _threads_per_row(rows: int, lengths: Sequence[Extent], lanes: int, target: CudaTarget) -> int:
    """Choose the threads for each row: a warp, unless rows are short, or few and long."""
    length = max((n if isinstance(n, int) else 256 for n in lengths), default=1)
    vectors = length // lanes
    size = 8 if vectors <= 8 or length <= 32 else 16 if vectors <= 16 else WARP
    while size < 1024 and (length > 32 * size or (vectors > size and rows * size < 256 * target.processors)):
        size *= 2
    return size
