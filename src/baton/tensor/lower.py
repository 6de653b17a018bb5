"""Tensor expressions to loops: one plain nest for each tensor, for schedules to start from."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from baton import scalar
from baton.base.errors import ShapeError
from baton.base.node import post_order
from baton.base.span import here, located
from baton.loops import Builder, Kernel, ir
from baton.scalar import Buffer, Expr, Extent, Reduce, Var
from baton.tensor.compute import Compute, Procedure, Tensor, companions, sources


def lower(
    params: Sequence[Tensor | Var], name: str = "main", assumes: Sequence[Expr] = (), *, in_place: bool = True
) -> Kernel:
    """Return a kernel that computes those of `params` that have a definition from those that have none.

    With `in_place`, a tensor that is a reduction and nothing more accumulates in its own elements, so
    its reduction loops can be reordered with the others. Otherwise each element has a local total.
    """
    if not isinstance(params, Sequence) or not all(isinstance(x, Buffer | Var) for x in params):
        raise ShapeError(f"expected a list of tensors and variables, not {params!r}", span=here())
    builder = Builder()
    computed: list[Tensor] = []
    for group in groups(param for param in params if isinstance(param, Tensor)):
        match group[0].definition:
            case None:
                if group[0] not in params:
                    problem = f"{name} needs {group[0]}, which is not among its parameters"
                    raise ShapeError(problem, span=here())
                continue
            case Compute(axes, _, span):
                with located(span):
                    emit_nest(builder, group, axes, bodies_of(group), in_place)
            case Procedure(_, body):
                builder.emit(body)
        computed += group
    local = tuple([tensor for tensor in computed if tensor not in params])
    body = builder.finish()
    return Kernel(name, tuple(params), ir.Allocate(local, body) if local else body, tuple(assumes))


def groups(outputs: Iterable[Tensor]) -> Iterable[tuple[Tensor, ...]]:
    """The tensors that the outputs need, with those computed at once together, each after its sources."""
    return post_order(
        map(companions, outputs), lambda group: [companions(x) for t in group for x in sources(t)]
    )


def bodies_of(group: Iterable[Tensor]) -> list[Expr]:
    return [tensor.definition.body for tensor in group if isinstance(tensor.definition, Compute)]


def whole_reduction(bodies: Sequence[Expr]) -> Reduce | None:
    """The reduction whose parts `bodies` are, or that they fold into a value of their own."""
    found = _reduction_and_start(bodies)
    return found[0] if found else None


def _reduction_and_start(bodies: Sequence[Expr]) -> tuple[Reduce, Sequence[Expr]] | None:
    first = bodies[0]
    for fold in (first, *first.operands[-1:]):
        if isinstance(fold, Reduce) and len(fold.values) == len(bodies):
            how = fold.reducer
            parts = [Reduce(how, fold.axes, fold.extents, fold.values, n) for n in range(len(bodies))]
            if list(bodies) == parts:
                return fold, how.identity
            start = first.operands[:1]
            if len(bodies) == 1 and start[0].dtype is fold.dtype and how.combined(start, parts) == (first,):
                return fold, start
    return None


def emit_nest(
    b: Builder,
    targets: Sequence[Buffer],
    axes: Sequence[Var],
    bodies: Sequence[Expr],
    in_place: bool = True,
    row: Sequence[Expr] = (),
    shape: Sequence[Extent] | None = None,
) -> None:
    """Fill each target with its body, or only its `row`, which fixes the axes before `axes`."""
    shape = targets[0].shape[len(row) :] if shape is None else shape
    if not (in_place and (found := _reduction_and_start(bodies))):
        with b.grid(shape, axes):
            for target, body in zip(targets, bodies, strict=True):
                b.store(target[(*row, *axes)], body)
        return
    fold, starts = found
    with b.grid(shape, [axis.name for axis in axes]) as point:
        for target, start in zip(targets, starts, strict=True):
            b.store(target[(*row, *point)], scalar.substitute(start, dict(zip(axes, point, strict=True))))
    # Several tensors may share one reduction axis, but a loop is known by its variable.
    fresh = {axis: axis.copy() for axis in fold.axes}
    extents = [scalar.substitute(extent, fresh) for extent in fold.extents]
    with b.grid(shape, axes), b.grid(extents, fresh.values()):
        values = [scalar.substitute(value, fresh) for value in fold.values]
        b.accumulate([target[(*row, *axes)] for target in targets], values, fold.reducer, from_reduction=True)
