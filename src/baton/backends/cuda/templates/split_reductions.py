"""Cut a long reduction that has few results into parts, so that it has work for the whole GPU.

One launch reduces each part, and the next reduces their results. The cuts depend only on the shapes, so the
result is the same in every call.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from baton import scalar
from baton.backends.axes import is_contiguous, merge_last_axes
from baton.backends.cuda.target import CudaTarget
from baton.backends.groups import reductions_in
from baton.backends.typical import estimate
from baton.scalar import Buffer, Expr, Extent, Reduce, Var
from baton.tensor import Compute

_SHORTEST_FOR_A_BLOCK, _SHORTEST_FOR_A_THREAD = 1 << 13, 16
"""The fewest terms in a part, if a block or if a thread reduces it."""

_FEWEST_TERMS = 1 << 17
"""With fewer in all, a second launch would cost more than it saves."""

_FEWEST_PARTS, _MOST_PARTS = 4, 1024

_UNKNOWN_LENGTH = 1 << 20
"""What to expect of a symbolic reduction to one result, which would otherwise have a single block."""


@dataclass(frozen=True)
class Split:
    parts: Mapping[Buffer, Compute]
    """One for each value that the reduction folds. Their first axis numbers the parts."""
    rest: Compute


def split_reduction(definition: Compute, shape: Sequence[Extent], target: CudaTarget) -> Split | None:
    """Split the one reduction of a definition, or return None if that would not pay."""
    folds = reductions_in(definition.body)
    if len({(e.reducer, e.axes, e.values) for e in folds}) != 1 or not (fold := folds[0]).axes:
        return None
    is_sure = set(folds) <= set(scalar.walk_unconditional(definition.body))
    if not is_sure or not set(definition.axes).isdisjoint(scalar.variables(*fold.extents)):
        return None
    axes, extents, values = merge_last_axes(fold.axes, list(map(scalar.as_extent, fold.extents)), fold.values)
    cut = max(range(len(axes)), key=lambda i: estimate(extents[i]))
    count = _count_of_parts(shape, extents, cut, is_contiguous(values, axes[-1]), target)
    if count < _FEWEST_PARTS:
        return None
    part, size = Var("part"), scalar.ceildiv(extents[cut], count)
    position = part * size + axes[cut]
    terms = [
        scalar.select(position < extents[cut], scalar.substitute(value, {axes[cut]: position}), identity)
        for value, identity in zip(values, fold.reducer.identity, strict=True)
    ]
    inside = scalar.Facts().within(part, count).within(axes[cut], size)
    terms = [scalar.simplify(term, inside) for term in terms]
    extents[cut] = size
    parts = {
        Buffer("parts", [count, *shape], term.dtype): Compute(
            (part, *definition.axes), _folded(fold, axes, extents, terms, n), definition.span
        )
        for n, term in enumerate(terms)
    }
    number = Var("part")
    results = [buffer[number, *definition.axes] for buffer in parts]
    totals: dict[Expr, Expr] = {e: _folded(fold, [number], [count], results, e.part) for e in folds}
    rest = scalar.transform(definition.body, lambda e: totals.get(e, e))
    return Split(parts, Compute(definition.axes, rest, definition.span))


def _folded(
    like: Reduce, axes: Sequence[Var], extents: Sequence[Extent], values: Sequence[Expr], part: int
) -> Expr:
    return Reduce(like.reducer, tuple(axes), tuple(map(scalar.as_expr, extents)), tuple(values), part)


def _count_of_parts(
    shape: Sequence[Extent], extents: Sequence[Extent], cut: int, is_along: bool, target: CudaTarget
) -> int:
    """Return a power of two. Where the terms lie `is_along` memory a block takes each part, else a thread."""
    results, whole = max(estimate(scalar.volume(shape)), 1), scalar.volume(extents)
    is_unknown = results == 1 and not isinstance(whole, int)
    length = max(estimate(whole), _UNKNOWN_LENGTH * is_unknown)
    if results * length < _FEWEST_TERMS:
        return 1
    wanted, shortest = (4, _SHORTEST_FOR_A_BLOCK) if is_along else (2048, _SHORTEST_FOR_A_THREAD)
    most = min(wanted * target.processors // results, length // shortest, _MOST_PARTS)
    if isinstance(extent := extents[cut], int):
        most = min(most, extent)
    return 1 << max(most, 1).bit_length() - 1
