"""Give symbolic extents the values that the user has chosen."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from baton import scalar
from baton.base.errors import ShapeError, did_you_mean
from baton.graph import ANY, Call, Function, Node, TensorType, Var
from baton.graph.expr import rebuild
from baton.graph.types import with_extents
from baton.tensor import show


def fix_shapes(function: Function, shapes: Mapping[str, Sequence[int]]) -> Function:
    given = checked_shapes(shapes, [param.name for param in function.params])
    values = fixed_symbols({p.name: p.tensor_type for p in function.params if p.name in given}, given)

    def fixed(param: Var) -> Var:
        t = TensorType(tuple(given[param.name]), param.dtype) if param.name in given else param.type
        return replace(param, type=t and with_extents(t, values))

    def retype(_: Node, n: Node) -> Node:
        return n.op.call(n.args, n.attrs.with_extents(values), n.span) if isinstance(n, Call) else n

    params = {param: fixed(param) for param in function.params}
    return Function(tuple(params.values()), rebuild(function.body, retype, params), attrs=function.attrs)


def checked_shapes(shapes: Mapping[str, Sequence[int]], names: list[str]) -> dict[str, list[int]]:
    if not isinstance(shapes, Mapping):
        raise ShapeError(f"shapes must map inputs' names to their shapes, not be {shapes!r}")
    for name, shape in shapes.items():
        if name not in names:
            raise ShapeError(
                f"shapes names {name!r}, but the model's inputs are {names}",
                hint=did_you_mean(str(name), names),
            )
        if not isinstance(shape, Sequence | np.ndarray) or not all(map(_is_extent, shape)):
            raise ShapeError(f"the shape of {name!r} must be a list of whole numbers, not {shape!r}")
    return {name: list(map(int, shape)) for name, shape in shapes.items()}


def _is_extent(n: object) -> bool:
    return isinstance(n, numbers.Integral) and 0 <= int(n) < scalar.LARGEST_EXTENT


def fixed_symbols(types: Mapping[str, TensorType], given: Mapping[str, list[int]]) -> dict[scalar.Var, int]:
    """The value that the given shapes imply for each symbol in them."""
    fixed: dict[scalar.Var, int] = {}
    fixed_by: dict[scalar.Var, str] = {}
    for name, shape in given.items():
        declared = types[name].shape
        mismatch = f"shapes gives {name!r} as {show(shape)}, but the model declares {show(declared)}"
        if len(shape) != len(declared):
            raise ShapeError(f"{mismatch}, of rank {len(declared)}")
        for axis, (extent, n) in enumerate(zip(declared, shape, strict=True)):
            if extent is ANY:
                continue
            if isinstance(extent, scalar.Var):
                first = fixed_by.setdefault(extent, name)
                if fixed.setdefault(extent, n) != n:
                    raise ShapeError(
                        f"shapes makes {extent} {fixed[extent]} in {first!r} but {n} in {name!r}"
                    )
            elif extent != n:
                raise ShapeError(f"{mismatch}, with axis {axis} fixed at {extent}")
    return fixed
