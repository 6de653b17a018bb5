"""Relax's operators are composites called `relax.NAME`, so a program prints as it was written."""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from baton import graph
from baton.frontends.relay import ops  # noqa: F401  (Relax's operators expand into Relay's)
from baton.graph.operator import find_operator
from baton.graph.samples import Sample

_composite = graph.Vocabulary("relax.").composite

Function = Callable[..., Any]

SIGNATURES: dict[graph.Operator, inspect.Signature] = {}
"""The signature of each operator's Python function, in which an attribute may come before an operand."""


def operator(
    name: str, *, reference: Function, samples: Sequence[Sample], doc: str | None = None, **parts: Any
) -> Callable[[Function], graph.Operator]:
    """Define an operator by an expansion that has the signature of Relax's Python function.

    The parameters that are declared as `Node` are the operands, and the rest are the attributes. As in every
    vocabulary, the reference and the samples have the operands first and the attributes by name. `doc`
    stands for the docstring of an expansion that serves several operators.
    """

    def define(expansion: Function) -> graph.Operator:
        expansion.__doc__ = doc or expansion.__doc__
        signature = inspect.signature(expansion)
        operands = [key for key, p in signature.parameters.items() if p.annotation == "Node"]

        def definition(*values: graph.Node, **attrs: Any) -> Any:
            return expansion(**dict(zip(operands, values, strict=True)), **attrs)

        parameters = [
            p if key in operands else p.replace(kind=p.KEYWORD_ONLY)
            for key, p in signature.parameters.items()
        ]
        leading = list(itertools.takewhile(operands.__contains__, signature.parameters))
        definition.__doc__ = expansion.__doc__
        vars(definition).update(
            __signature__=inspect.Signature(sorted(parameters, key=lambda p: p.kind)),
            operands_by_name=operands[len(leading) :],
        )
        op = _composite(name=name, reference=reference, samples=samples, **parts)(definition)
        SIGNATURES[op] = signature
        return op

    return define


def call(name: str, /, *operands: graph.Node | float, **attrs: Any) -> graph.Node:
    """Call an operator by its name in text, in which Relay's have no prefix."""
    return find_operator(name)(*operands, **attrs)


def reference_of(name: str) -> Function:
    """Return another operator's reference, with that operator's defaults for the attributes left out."""
    op = find_operator(name)
    assert op.reference is not None
    return functools.partial(op.reference, **op.defaults)
