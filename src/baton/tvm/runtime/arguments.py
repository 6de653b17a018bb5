"""From the values that a TVM script passes to those that Baton's executors take."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from baton.base.errors import InputError
from baton.base.node import Recursion, each, trampoline
from baton.base.span import here
from baton.compiler.interface import spec_of
from baton.graph import Constructor, DataType, Module, RefType, TensorType, TupleType, Type, evaluate
from baton.graph.types import substitute_types
from baton.runtime.arguments import checked_arrays, in_order, nested
from baton.runtime.cuda.arrays import DeviceArray
from baton.runtime.program import Signature
from baton.runtime.values import Data, Reference
from baton.tvm.runtime.container import ADT, RefValue, shown
from baton.tvm.runtime.ndarray import NDArray


def arguments_for(
    signature: Signature,
    source: Module | None,
    name: str,
    by_position: Sequence[Any],
    by_name: Mapping[str, Any],
    stay_on_device: bool = False,
) -> list[Any]:
    """Checked all the way down, since native code trusts them. That takes the `source` module's types."""
    values = in_order(signature.names, by_position, by_name)
    given = list(zip(signature.params, values, signature.names, strict=True))
    tensors = [x for description, value, label in given for x in _tensors(description, value, label, source)]
    if stay_on_device:
        tensors = [x.data if isinstance(x, NDArray) else x for x in tensors]
    arrays = checked_arrays(signature.inputs, tensors, DeviceArray if stay_on_device else None)
    return [
        trampoline(_converted(value, source[name].params[position].type, source, label))
        if source and not _is_tensors(description)
        else nested(description, arrays)
        for position, (description, value, label) in enumerate(given)
    ]


def _tensors(description: Any, value: Any, label: str, source: Module | None) -> Iterator[Any]:
    if isinstance(description, int):
        yield _plain(value, source)
    elif description is not None:
        for part, field in zip(description, _fields(value, len(description), label), strict=True):
            yield from _tensors(part, field, label, source)
    elif source is None:
        problem = f"the input {label!r} is not a tensor, and a saved program has no types to check it by"
        raise InputError(problem, span=here(), hint="run what `relay.vm.compile` gave, without saving it")


def _is_tensors(description: Any) -> bool:
    return all(map(_is_tensors, description)) if isinstance(description, tuple) else description is not None


def _plain(value: Any, source: Module | None) -> Any:
    """A closed Relay expression stands for its value, and a NumPy scalar for a Python number."""
    if hasattr(value, "as_baton"):
        return evaluate(value.as_baton(), module=source)
    return value.item() if isinstance(value, np.generic) else value


def _fields(value: Any, count: int, label: str) -> Sequence[Any]:
    value = _plain(value, None)
    if not isinstance(value, tuple | list | ADT) or len(value) != count:
        raise InputError(f"the input {label!r} needs {count} fields where it has {value!r}", span=here())
    return value


def _converted(value: Any, t: Type | None, source: Module, label: str) -> Recursion[Any]:
    value = _plain(value, source)
    value = shown(value) if isinstance(value, Data | Reference) else value
    if isinstance(t, TensorType):
        return checked_arrays([spec_of(label, t)], [value])[0]
    if isinstance(t, TupleType):
        parts = zip(_fields(value, len(t.fields), label), t.fields, strict=True)
        return (yield from each(_converted(*part, source, label) for part in parts))
    if isinstance(t, RefType) and isinstance(value, RefValue):
        return Reference((yield _converted(value.value, t.value, source, label)))
    if isinstance(t, DataType) and isinstance(value, ADT) and (found := constructor_of(value, t, source)):
        constructor, types = found
        return Data(value.tag, constructor.name, (yield _converted(value, TupleType(types), source, label)))
    raise InputError(f"the input {label!r} needs a {t} where it has {value!r}", span=here())


def constructor_of(value: ADT, t: DataType, module: Module) -> tuple[Constructor, tuple[Type, ...]] | None:
    """The one that the value's tag names, if any, and the types of its fields."""
    data = module.definition_of(t.name)
    if value.tag not in range(len(data.constructors)):
        return None
    constructor, known = data.constructors[value.tag], dict(zip(data.params, t.args, strict=True))
    return constructor, substitute_types(TupleType(constructor.fields), known).parts
