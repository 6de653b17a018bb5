"""A function's inputs and outputs, as its callers see them."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import Any

from baton.base.errors import ShapeError, UnsupportedError
from baton.base.node import post_order
from baton.graph import ANY, Function, Module, TensorType, TupleType, Type, walk
from baton.graph.containers import OptionalType, SequenceType
from baton.runtime.limits import DEEPEST_TUPLE
from baton.runtime.program import ANY_SHAPE, Signature, TensorSpec

_PASSABLE = (TensorType, SequenceType, OptionalType)


def spec_of(name: str, t: Type) -> TensorSpec:
    """Describe an input or an output of a type in the runtime's terms."""
    if isinstance(t, OptionalType):
        return replace(spec_of(name, t.value), is_optional=True)
    if isinstance(t, SequenceType):
        shape_of_each = spec_of(name, t.element).shape if t.element else ANY_SHAPE
        return TensorSpec(name, t.dtype.numpy, shape_of_each, is_sequence=True)
    assert isinstance(t, TensorType)
    shape = [n if isinstance(n, int) else "?" if n is ANY else str(n) for n in t.shape]
    return TensorSpec(name, t.dtype.numpy, tuple(shape))


def signature_of(function: Function, routine: int = 0) -> Signature:
    """Describe a function's inputs and outputs, with their tuples flattened."""
    inputs: list[TensorSpec] = []
    params = tuple([_describe(param.name, param.type, inputs) for param in function.params])
    types = [t for t in _leaves(function.result or function.body.type) if isinstance(t, _PASSABLE)]
    names = function.attrs.get("output_names", ())
    names = names if len(names) == len(types) else [f"output_{i}" for i in range(len(types))]
    outputs = tuple(map(spec_of, names, types))
    # A pass may have bound the seed, or added an input after it.
    has_seed = inputs and inputs[-1].name == function.attrs.get("seed")
    seeds = function.attrs.get("seeds", "fresh") if has_seed else ""
    return Signature(
        routine, tuple([param.name for param in function.params]), tuple(inputs), outputs, params, seeds
    )


def _describe(name: str, t: Type | None, inputs: list[TensorSpec]) -> Any:
    """Describe a parameter for `Signature.params`, and add its tensors to `inputs`."""
    if isinstance(t, _PASSABLE):
        inputs.append(spec_of(name, t))
        return len(inputs) - 1
    if isinstance(t, TupleType):
        return tuple([_describe(f"{name}.{i}", part, inputs) for i, part in enumerate(t.fields)])
    return None


def require_tensors(function: Function) -> None:
    """Refuse a function that a `Model` cannot run.

    Its inputs and outputs must be tensors, or sequences or optionals of them, and its inputs' names must
    differ.
    """
    types = [
        leaf for t in (*(param.type for param in function.params), function.body.type) for leaf in _leaves(t)
    ]
    for t in types:
        if not isinstance(t, _PASSABLE):
            problem = f"a model's inputs and outputs are tensors, but main has one of type {t}"
            raise UnsupportedError(
                problem, span=function.span, hint="run it with `baton.tvm.relay.create_executor`"
            )
    names = [spec.name for spec in signature_of(function).inputs]
    for name, count in Counter(names).items():
        if count > 1:
            raise ShapeError(f"{count} of the inputs are called {name!r}", span=function.span)


def require_shallow_tuples(module: Module) -> None:
    """Refuse tuples that are nested too deeply to be taken apart on Python's stack."""
    depths: dict[Type, int] = {}

    def unmeasured(t: Type) -> list[Type]:
        return [part for part in t.parts if part not in depths]

    for n in walk(*module.functions.values()):
        if isinstance(n.type, TupleType) and n.type not in depths:
            for t in post_order(list[Type]([n.type]), unmeasured):
                depths[t] = 1 + max(map(depths.__getitem__, t.parts), default=-1)
            if depths[n.type] > DEEPEST_TUPLE:
                problem = f"tuples are nested more than {DEEPEST_TUPLE} deep"
                raise UnsupportedError(problem, span=n.span, hint="use one flat tuple, or a data type")


def _leaves(t: Type | None) -> list[Type | None]:
    pending, found = [t], []
    while pending:
        if isinstance(t := pending.pop(), TupleType):
            pending += reversed(t.fields)
        else:
            found.append(t)
    return found
