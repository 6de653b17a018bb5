"""Check what a caller passes against what a model expects."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from baton.base.dtype import Array
from baton.base.errors import InputError, did_you_mean
from baton.base.out_of_memory import lack_of_memory
from baton.runtime.containers import TensorList
from baton.runtime.dlpack import shared_array
from baton.runtime.memory import allocate
from baton.runtime.program import ANY_SHAPE, TensorSpec

_C_ORDER_ALIGNED = 0x101
"""Bits of an array's flags, as NumPy's C interface defines them."""


def in_order(names: Sequence[str], by_position: Sequence[Any], by_name: Mapping[str, Any]) -> Sequence[Any]:
    """Match arguments, given by position and by name, to `names`, and return them in that order."""
    if not by_name and len(by_position) == len(names):
        return by_position
    if not by_position and list(by_name) == names:
        return list(by_name.values())
    expected = f"the inputs are {', '.join(map(repr, names)) or 'none'}"
    if len(by_position) > len(names):
        raise InputError(f"expected {len(names)} inputs, but got {len(by_position)}", hint=expected)
    given = dict(zip(names, by_position, strict=False))
    for name, value in by_name.items():
        if name not in names:
            raise InputError(f"there is no input {name!r}; {expected}", hint=did_you_mean(str(name), names))
        if name in given:
            raise InputError(f"the input {name!r} was given both by position and by name")
        given[name] = value
    if missing := [name for name in names if name not in given]:
        raise InputError(f"no value was given for {', '.join(map(repr, missing))}", hint=expected)
    return [given[name] for name in names]


def checked_arrays(
    specs: Sequence[TensorSpec], values: Sequence[Any], as_they_are: type[Any] | None = None
) -> list[Array]:
    """Check inputs' dtypes and shapes, and return them as contiguous arrays, copied only where need be."""
    arrays: list[Any] = []
    bound: dict[str, tuple[int, str]] = {}
    for spec, value in zip(specs, values, strict=True):
        if spec.is_optional and value is None:
            arrays.append(None)
            continue
        if spec.is_sequence:
            arrays.append(_as_sequence(spec, value))
            continue
        array = _of_dtype(spec, value) if type(value) is as_they_are else as_array(spec, value)
        if array.shape != spec.shape:
            _check_shape(spec, array.shape, bound)
        arrays.append(array)
    return arrays


def forms_of(values: Sequence[Any]) -> list[Any]:
    """Return all that `checked_arrays` looks at in each array, so that a repeated check can be skipped."""
    return [(x.shape, x.dtype, x.flags.num & _C_ORDER_ALIGNED) for x in values if type(x) is np.ndarray]


def _as_sequence(spec: TensorSpec, value: Any) -> TensorList:
    if not isinstance(value, list | tuple):
        raise InputError(f"the input {spec.name!r} must be a list of arrays, not a {type(value).__name__}")
    arrays = []
    for position, item in enumerate(value):
        element = replace(spec, name=f"{spec.name}[{position}]")
        arrays.append(array := as_array(element, item))
        if spec.shape != ANY_SHAPE:
            _check_shape(element, array.shape, {})
    return TensorList(arrays)


def _of_dtype(spec: TensorSpec, array: Array) -> Array:
    if array.dtype != spec.dtype and array.dtype.name != spec.dtype.name:
        problem = f"the input {spec.name!r} must be {spec.dtype}, but is {array.dtype}"
        if array.dtype.kind == "c":
            raise InputError(problem, hint="give its parts as a last axis of 2, as `torch.view_as_real` does")
        raise InputError(problem, hint=f"convert it with .astype('{spec.dtype}')")
    return array


def as_array(spec: TensorSpec, value: Any) -> Array:
    """Convert one input to a contiguous, aligned array, and check its dtype."""
    try:
        array = _of_dtype(spec, value if type(value) is np.ndarray else _converted(spec, value))
    except MemoryError as error:
        raise lack_of_memory(error) from None
    flags = array.flags
    if flags.c_contiguous and flags.aligned and array.dtype.isnative:
        return array
    (copy := allocate(array.shape, spec.dtype))[...] = array
    return copy


def _converted(spec: TensorSpec, value: Any) -> Array:
    try:
        is_foreign = hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray)
        array = shared_array(value) if is_foreign else np.asarray(value)
    except (TypeError, ValueError, RuntimeError, BufferError) as error:
        raise InputError(f"the input {spec.name!r} is not an array: {error}") from None
    if array.dtype.kind in "OUS":
        raise InputError(
            f"the input {spec.name!r} must be an array of {spec.dtype}, not a {type(value).__name__}"
        )
    if not hasattr(value, "dtype") and array.dtype.kind != "c":
        # Python's numbers have no dtype of their own; they take the input's if that only rounds them.
        with np.errstate(all="ignore"):
            converted = array.astype(spec.dtype)
        if "float" in spec.dtype.name or np.array_equal(converted, array):
            return converted
    return array


def _check_shape(spec: TensorSpec, shape: tuple[int, ...], bound: dict[str, tuple[int, str]]) -> None:
    pairs = list(zip(spec.shape, shape, strict=False))
    if len(shape) != len(spec.shape) or any(isinstance(wanted, int) and wanted != n for wanted, n in pairs):
        wanted_text = ", ".join(map(str, spec.shape))
        raise InputError(f"the input {spec.name!r} must have shape [{wanted_text}], but has {list(shape)}")
    for axis, (wanted, extent) in enumerate(pairs):
        if isinstance(wanted, str) and wanted != "?":
            here = f"axis {axis} of {spec.name!r}"
            earlier, there = bound.setdefault(wanted, (extent, here))
            if earlier != extent:
                raise InputError(f"the extent {wanted} is {earlier} on {there} but {extent} on {here}")


def nested(description: Any, arrays: Sequence[Array]) -> Any:
    """Arrange arrays in tuples as `Signature.params` describes."""
    if description is None:
        raise InputError(
            "the program takes a value that is not a tensor", hint="run it on the virtual machine"
        )
    return (
        arrays[description]
        if isinstance(description, int)
        else tuple([nested(part, arrays) for part in description])
    )


def leaves(value: Any) -> list[Any]:
    """Flatten a nest of tuples into a list."""
    return [leaf for field in value for leaf in leaves(field)] if isinstance(value, tuple) else [value]


def owned(results: list[Any], inputs: Sequence[Any]) -> list[Any]:
    """Make results the caller's own, by copying each that is a view, an input or a repeat."""
    taken = set(map(id, inputs))
    taken.update(id(x) for given in inputs if isinstance(given, TensorList) for x in given)
    for position, result in enumerate(results):
        if isinstance(result, TensorList):
            results[position] = [np.array(x, order="C") for x in result]
        elif result is not None and (result.base is not None or id(result) in taken):
            results[position] = np.array(result, order="C")
        taken.add(id(result))
    return results
