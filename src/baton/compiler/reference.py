"""The `reference` target: a model that the interpreter runs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from baton.base.dtype import Array
from baton.compiler.interface import inputs_of, outputs_of
from baton.graph import Module
from baton.graph.interpreter import Interpreter
from baton.passes.expand import expand_composites
from baton.passes.zero_divisors import warn_of_zero_divisors
from baton.runtime.model import Model


def reference_model(module: Module) -> Model:
    warn_of_zero_divisors(expand_composites(module.main))
    interpreter = Interpreter(module)

    def run(inputs: Sequence[Array]) -> list[Array]:
        # Copies, since a result may be a view of an input or of a constant.
        return [np.array(x, order="C") for x in _leaves(interpreter.call("main", inputs))]

    return Model(inputs_of(module.main), outputs_of(module.main), run)


def _leaves(value: Any) -> list[Any]:
    return [leaf for field in value for leaf in _leaves(field)] if isinstance(value, tuple) else [value]
