"""The caller's own arrays, which `Model.run` writes its outputs into."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from baton.base.dtype import Array
from baton.base.errors import InputError, did_you_mean
from baton.runtime.memory import allocate
from baton.runtime.program import TensorSpec


def checked_destinations(specs: Sequence[TensorSpec], out: Any, inputs: Sequence[Any]) -> list[Array | None]:
    """Check `out`, and return an array or None for each output. Shapes are checked later, when known."""
    if not isinstance(out, Mapping):
        raise InputError(f"out must be a mapping from output names to arrays, not a {type(out).__name__}")
    by_name = {spec.name: spec for spec in specs}
    given = [x for value in inputs for x in (value if isinstance(value, list | tuple) else [value])]
    others = [x for x in given if isinstance(x, np.ndarray)]
    for name, array in out.items():
        if name not in by_name:
            problem = f"there is no output {name!r}; the outputs are {', '.join(map(repr, by_name))}"
            raise InputError(problem, hint=did_you_mean(str(name), by_name))
        spec = by_name[name]
        if spec.is_sequence or spec.is_optional:
            raise InputError(f"out can take only tensors, not {spec}")
        if not isinstance(array, np.ndarray) or not array.flags.writeable:
            raise InputError(f"out[{name!r}] must be a writable NumPy array")
        if array.dtype != spec.dtype:
            raise InputError(f"out[{name!r}] must be {spec.dtype}, but is {array.dtype}")
        if any(np.may_share_memory(array, x) and np.shares_memory(array, x) for x in others):
            raise InputError(f"out[{name!r}] overlaps an input or another output")
        others.append(array)
    return [out.get(spec.name) for spec in specs]


def place_for(shape: tuple[int, ...], dtype: np.dtype[np.generic], destination: Array | None) -> Array:
    """Return the array for native code to write an output in: its destination if that fits, or a new one."""
    if destination is not None and destination.shape == shape and destination.flags.carray:
        return destination
    return allocate(shape, dtype)


def delivered(
    specs: Sequence[TensorSpec], results: list[Any], destinations: Sequence[Array | None]
) -> list[Any]:
    """Copy each result that is not in its destination already."""
    for spec, result, array in zip(specs, results, destinations, strict=True):
        if array is not None and array.shape != result.shape:
            problem = f"out[{spec.name!r}] must have shape {list(result.shape)}, but has {list(array.shape)}"
            raise InputError(problem)
    for position, array in enumerate(destinations):
        if array is not None and array is not results[position]:
            array[...], results[position] = results[position], array
    return results
