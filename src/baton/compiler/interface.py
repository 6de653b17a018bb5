"""A function's inputs and outputs, as its callers see them."""

from __future__ import annotations

from baton.graph import ANY, Function, TensorType
from baton.graph.types import tensors_in
from baton.runtime.program import TensorSpec


def spec_of(name: str, t: TensorType) -> TensorSpec:
    shape = [n if isinstance(n, int) else "?" if n is ANY else str(n) for n in t.shape]
    return TensorSpec(name, t.dtype.numpy, tuple(shape))


def inputs_of(function: Function) -> tuple[TensorSpec, ...]:
    return tuple([spec_of(param.name, param.tensor_type) for param in function.params])


def outputs_of(function: Function) -> tuple[TensorSpec, ...]:
    assert function.body.type is not None
    types, names = list(tensors_in(function.body.type)), function.attrs.get("output_names", ())
    names = names if len(names) == len(types) else [f"output_{i}" for i in range(len(types))]
    return tuple(map(spec_of, names, types))
