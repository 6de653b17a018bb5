"""`baton.operator`, which defines a custom operator."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from baton.base.errors import BatonError
from baton.base.span import here
from baton.graph import OPERATORS, Node, Operator, Vocabulary
from baton.graph.samples import Sample
from baton.ops.custom import fusing_expansion

_defined: set[str] = set()


def operator(
    definition: Callable[..., Any] | None = None,
    *,
    name: str | None = None,
    reference: Callable[..., Any] | None = None,
    gradient: Callable[..., Sequence[Node | None]] | None = None,
    samples: Sequence[Sample] = (),
) -> Any:
    """Make an operator of a function from tensors to tensors. docs/custom-operators.md shows how."""

    def define(function: Callable[..., Any]) -> Operator:
        full_name = name or f"user.{function.__name__}"
        # Defining one's own again is what running a notebook's cell twice does.
        if full_name in OPERATORS and full_name not in _defined:
            raise BatonError(f"there is already an operator called {full_name!r}", span=here())
        _defined.add(full_name)
        register = Vocabulary().composite(
            name=full_name, reference=reference, gradient=gradient, samples=samples
        )
        return register(fusing_expansion(full_name, function, reference))

    return define(definition) if definition else define
