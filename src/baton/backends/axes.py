"""Analyse how the axes of a tensor expression step through memory, which decides its generic loops."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from baton import scalar
from baton.backends.groups import reductions_in
from baton.base.rewrite import RuleSet
from baton.scalar import Buffer, Const, Expr, Extent, Facts, Load, Reduce, Var, normal
from baton.scalar.simplify import facts_of_operand, join_quotient_and_remainder
from baton.tensor import Compute, Tensor

_JOIN = RuleSet[Expr, Facts]([join_quotient_and_remainder], facts_of_operand)
_LONGEST_UNROLLED = 49
_SHORTEST_VECTORIZED = 8


def row_axes(stored: Mapping[Tensor, Compute], outputs: Sequence[Tensor]) -> int:
    """Count the leading axes along which each stage reads the other stages only at its own position."""

    def is_shared(axis: int) -> bool:
        return all(
            axis < x.rank
            and x.shape[axis] == outputs[0].shape[axis]
            and all(
                x.shape[axis] == 1 or e.indices[axis : axis + 1] == (definition.axes[axis],)
                for e in scalar.walk(definition.body)
                if isinstance(e, Load) and e.buffer in stored
            )
            for x, definition in stored.items()
        )

    return next((axis for axis in range(outputs[0].rank) if not is_shared(axis)), outputs[0].rank)


def loads_of(buffer: Buffer, definition: Compute) -> list[Load]:
    return [e for e in scalar.walk(definition.body) if isinstance(e, Load) and e.buffer is buffer]


def reads_own_point(definition: Compute, shape: Sequence[Extent], buffer: Buffer) -> bool:
    """Return whether each element of a tensor of `shape` reads no element of `buffer` but the same one."""
    return all(
        buffer.shape == tuple(shape)
        and all(i is axis or n == 1 for i, axis, n in zip(e.indices, definition.axes, shape, strict=True))
        for e in loads_of(buffer, definition)
    )


def is_one_sweep(stored: Mapping[Tensor, Compute]) -> bool:
    """Return whether one loop nest with no reductions could compute the same element of every stage."""
    return len({x.shape for x in stored}) == 1 and all(
        not reductions_in(definition.body)
        and all(reads_own_point(definition, x.shape, other) for other in stored)
        for x, definition in stored.items()
    )


def is_short(e: Reduce) -> bool:
    """Return whether a reduction has few enough terms to unroll."""
    count = scalar.volume(e.extents)
    return isinstance(count, int) and 0 < count <= _LONGEST_UNROLLED


def is_long(e: Reduce) -> bool:
    """Return whether a reduction's innermost loop could fill a vector."""
    if not e.axes:
        return False
    length = scalar.as_extent(merge_last_axes(e.axes, e.extents, e.values)[1][-1])
    return not isinstance(length, int) or length >= _SHORTEST_VECTORIZED


def flat_position(buffer: Buffer, indices: Sequence[Expr]) -> Expr:
    """Return an element's row-major offset. An axis that was split by `//` and `%` is made whole again."""
    not_empty = Facts().assuming(*(extent > 0 for extent in buffer.shape))
    return _JOIN.rewrite(scalar.ravel(indices, buffer.shape), not_empty)


def is_contiguous(values: Iterable[Expr], axis: Var) -> bool:
    """Return whether each load in `values` reads the same element, or the next, when `axis` steps by one."""
    for e in scalar.walk(*values):
        if isinstance(e, Load) and axis in e.uses:
            stride, rest = normal.take_multiples(flat_position(e.buffer, e.indices), axis)
            if stride is not scalar.as_expr(1) or axis in rest.uses:
                return False
    return True


def step_along(load: Load, axis: Var, run: int, facts: Facts) -> int | None:
    """Return the stride of `load` as `axis` steps through an aligned `run`, or None if it varies."""
    if axis not in load.uses:
        return 0
    whole, step = Var("whole"), Var("step")
    position = scalar.simplify(flat_position(load.buffer, load.indices), facts)
    position = scalar.substitute(position, {axis: whole * run + step})
    stride, rest = normal.take_multiples(scalar.simplify(position, facts.within(step, run)), step)
    return int(stride) if isinstance(stride, Const) and step not in rest.uses else None


def merge_last_axes(
    axes: Sequence[Var], extents: Sequence[Extent], values: Sequence[Expr]
) -> tuple[list[Var], list[Extent], list[Expr]]:
    """Make one axis of as many of the last as every load steps through as one."""
    first = len(axes) - 1
    while first > 0 and _are_adjacent(axes[first - 1], axes[first], extents[first], values):
        first -= 1
    if first >= len(axes) - 1:
        return list(axes), list(extents), list(values)
    merged = Var("_".join(axis.name for axis in axes[first:]))
    # The quotients and remainders cancel once the buffers are flattened.
    parts = dict(zip(axes[first:], scalar.unravel(merged, extents[first:]), strict=True))
    values = [scalar.substitute(value, parts) for value in values]
    return [*axes[:first], merged], [*extents[:first], scalar.volume(extents[first:])], values


def fewest_axes(
    loops: Mapping[Var, Extent], values: Sequence[Expr]
) -> tuple[list[Var], list[Extent], list[Expr]]:
    """Drop the loops of one iteration, and then apply `merge_last_axes`."""
    kept = {axis: extent for axis, extent in loops.items() if extent != 1}
    single = {axis: 0 for axis in loops if axis not in kept}
    return merge_last_axes([*kept], [*kept.values()], [scalar.substitute(e, single) for e in values])


def _are_adjacent(outer: Var, inner: Var, extent: Extent, values: Sequence[Expr]) -> bool:
    def hide(e: Expr) -> Expr:
        if not (isinstance(e, Load) and outer in e.indices and inner in e.indices):
            return e
        a, b = e.indices.index(outer), e.indices.index(inner)
        if a > b or scalar.volume(e.buffer.shape[a + 1 : b + 1]) != scalar.as_extent(extent):
            return e
        return e.buffer[[0 if axis in (a, b) else i for axis, i in enumerate(e.indices)]]

    return all(scalar.transform(value, hide).uses.isdisjoint((outer, inner)) for value in values)
