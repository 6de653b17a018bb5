"""Give symbolic extents the values that the user has chosen."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from baton import scalar
from baton.base.errors import ShapeError, did_you_mean
from baton.graph import (
    ANY,
    Apply,
    Call,
    Constant,
    Function,
    GetItem,
    Global,
    Let,
    Module,
    Node,
    TensorType,
    Tuple,
    Var,
    transform,
    walk,
)
from baton.graph.inference import infer_types
from baton.graph.module import remove_unused_functions
from baton.graph.outline import instance_of
from baton.graph.types import with_extents
from baton.tensor import show

_GENERAL = "main, of any shapes"


def fix_shapes(module: Module, shapes: Mapping[str, Sequence[int]]) -> Module:
    """Give the inputs of a typed module the `shapes` that are named, and infer its types again."""
    main = module.main
    given = checked_shapes(shapes, [param.name for param in main.params])
    values = fixed_symbols({p.name: p.tensor_type for p in main.params if p.name in given}, given)

    def fixed(param: Var) -> Var:
        t = TensorType(tuple(given[param.name]), param.dtype) if param.name in given else param.type
        return replace(param, type=t and with_extents(t, values))

    def retype(n: Node) -> Node:
        return replace(n, attrs=n.attrs.with_extents(values), type=None) if isinstance(n, Call) else n

    params = tuple(map(fixed, main.params))
    module = _with_general_main(module)

    def with_main_body(body: Node) -> Module:
        result = module.with_function("main", Function(params, body, attrs=main.attrs))
        return infer_types(remove_unused_functions(result, [*result.functions.keys() - {_GENERAL}]))

    try:
        body = instance_of(module.main, params, lambda t: with_extents(t, values))
        return with_main_body(transform(body, retype))
    except ShapeError:
        if all(isinstance(n, Var | Constant | Call | Tuple | GetItem | Let) for n in walk(main.body)):
            raise
    # Values that meet, as the sides of an `if` do, may differ in a symbolic extent but not in a known one.
    return with_main_body(Apply(Global(_GENERAL), params))


def _with_general_main(module: Module) -> Module:
    """Add a copy of `main` that keeps its symbolic extents, and redirect the calls of `main` to it."""

    def redirect(n: Node) -> Node:
        return replace(n, name=_GENERAL) if isinstance(n, Global) and n.name == "main" else n

    module = module.with_each(lambda function: transform(function, redirect))
    return module.with_function(_GENERAL, module.main)


def checked_shapes(shapes: Mapping[str, Sequence[int]], names: list[str]) -> dict[str, list[int]]:
    """Return the user's `shapes` as lists of integers, or raise if a name or an extent is wrong."""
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
    """Return the value that the given shapes imply for each symbol in the inputs' declared `types`."""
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
