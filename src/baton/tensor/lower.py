"""Tensor expressions to loops: one plain nest for each tensor, for schedules to start from."""

from __future__ import annotations

from collections.abc import Sequence

from baton import scalar
from baton.base.errors import ShapeError
from baton.base.span import here, located
from baton.loops import Builder, Kernel, ir
from baton.scalar import Expr, Reduce, Var
from baton.tensor.compute import Compute, Procedure, Tensor, stages


def lower(
    params: Sequence[Tensor | Var], name: str = "main", assumes: Sequence[Expr] = (), *, in_place: bool = True
) -> Kernel:
    """A kernel that computes those of `params` that have a definition from those that have none.

    With `in_place`, a tensor that is a reduction and nothing more accumulates in its own elements, so
    its reduction loops can be reordered with the others. Otherwise each element has a local total.
    """
    builder = Builder()
    temporaries: list[Tensor] = []
    emitted: set[Procedure] = set()
    for tensor in stages(param for param in params if isinstance(param, Tensor)):
        match tensor.definition:
            case None if tensor not in params:
                raise ShapeError(f"{name} needs {tensor}, which is not among its parameters", span=here())
            case Compute() as definition:
                temporaries.append(tensor)
                with located(definition.span):
                    _emit_compute(builder, tensor, definition, in_place)
            case Procedure(outputs, body) as definition if definition not in emitted:
                emitted.add(definition)
                temporaries += outputs
                builder.emit(body)
    local = tuple([tensor for tensor in temporaries if tensor not in params])
    body = builder.finish()
    return Kernel(name, tuple(params), ir.Allocate(local, body) if local else body, tuple(assumes))


def _emit_compute(b: Builder, tensor: Tensor, definition: Compute, in_place: bool) -> None:
    body = definition.body
    if not (in_place and isinstance(body, Reduce) and len(body.values) == 1):
        with b.grid(tensor.shape, definition.axes) as point:
            b.store(tensor[point], body)
        return
    with b.grid(tensor.shape, [axis.name for axis in definition.axes]) as point:
        b.store(tensor[point], body.reducer.identity[0])
    # Several tensors may share one reduction axis, but a loop is known by its variable.
    fresh = {axis: axis.copy() for axis in body.axes}
    extents = [scalar.substitute(extent, fresh) for extent in body.extents]
    with b.grid(tensor.shape, definition.axes) as point, b.grid(extents, fresh.values()):
        b.accumulate([tensor[point]], [scalar.substitute(body.values[0], fresh)], body.reducer)
