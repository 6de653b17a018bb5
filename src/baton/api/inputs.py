"""The inputs that a user gives to `check`, `explain` or `tune`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from baton.runtime.arguments import checked_arrays
from baton.runtime.program import Signature
from baton.runtime.seeds import repeatable_inputs


def given_inputs(signature: Signature, inputs: Any) -> dict[str, Any]:
    """Return checked inputs by name, given a mapping, a list or tuple in order, or the only input.

    The commands give a function instead, which reads from their file the arrays that the model has a use for.
    """
    if callable(inputs):
        specs = signature.inputs
        inputs = inputs(specs[:-1], specs[-1]) if signature.seeds else inputs(specs, None)
    if isinstance(inputs, Mapping):
        values = repeatable_inputs(signature, (), inputs)
    else:
        values = repeatable_inputs(signature, inputs if isinstance(inputs, list | tuple) else [inputs], {})
    arrays = checked_arrays(signature.inputs, values)
    return {spec.name: x for spec, x in zip(signature.inputs, arrays, strict=True)}
