"""The inputs that a user gives to `check`, `explain` or `tune`."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from baton.api.compile import reference_with_state
from baton.compiler.interface import signature_of
from baton.compiler.state import state_of
from baton.graph import Module
from baton.runtime.arguments import checked_arrays
from baton.runtime.program import Signature
from baton.runtime.seeds import repeatable_inputs


def given_inputs(signature: Signature, inputs: Any, state: Collection[str] = ()) -> dict[str, Any]:
    """Return checked inputs by name, given a mapping, a list or tuple in order, or the only input.

    The commands give a function instead, which reads from their file the arrays that the model has a use for.
    Those in `state` may be left out.
    """
    specs = signature.inputs
    if callable(inputs):
        inputs = inputs(specs[:-1], specs[-1], state) if signature.seeds else inputs(specs, None, state)
    by_name = inputs if isinstance(inputs, Mapping) else {}
    by_position = () if inputs is by_name else inputs if isinstance(inputs, list | tuple) else [inputs]
    specs = tuple(
        [x for i, x in enumerate(specs) if x.name not in state or x.name in by_name or i < len(by_position)]
    )
    arrays = checked_arrays(specs, repeatable_inputs(replace(signature, inputs=specs), by_position, by_name))
    return {spec.name: x for spec, x in zip(specs, arrays, strict=True)}


def all_inputs(module: Module, inputs: Any) -> dict[str, Any]:
    """Return `given_inputs`, with a new session's value for each state that they leave out."""
    given = given_inputs(signature_of(module.main), inputs, state := state_of(module, None))
    return reference_with_state(module).compiled_call(given)[1] if state else given
