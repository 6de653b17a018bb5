"""The `reference` target: the interpreter, with the warnings that compiling would give."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from baton.compiler.interface import signature_of
from baton.compiler.routines import Dataflow
from baton.compiler.segmentation import split_into_segments
from baton.graph import Module
from baton.graph.interpreter import Interpreter
from baton.passes.expand import expand_composites
from baton.passes.zero_divisors import warn_of_zero_divisors
from baton.runtime.arguments import leaves
from baton.runtime.model import Model


def checked_interpreter(module: Module, entry: str = "main") -> Interpreter:
    """Return an interpreter for a module, after giving the warnings that compiling it would."""
    for routine in split_into_segments(module, [entry]):
        for segment in routine.code:
            if isinstance(segment, Dataflow):
                warn_of_zero_divisors(expand_composites(segment.function()))
    return Interpreter(module)


def reference_model(module: Module) -> Model:
    """Return a `Model` that runs on the operators' NumPy references."""
    return Model(signature_of(module.main), functools.partial(_run, checked_interpreter(module)))


def _run(interpreter: Interpreter, args: Sequence[Any]) -> Any:
    # Copies, since a result may be one of the program's own constants.
    return tuple(
        [x.copy() if isinstance(x, np.ndarray) else x for x in leaves(interpreter.call("main", args))]
    )
