"""Operators that users define. What one can fuse with is read from its definition, not taken on trust."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from baton import scalar
from baton.graph import Attrs, Fusion, Node, Operator
from baton.tensor import Compute, Procedure, Tensor, broadcast_indices
from baton.tensor.compute import stages


def fusing_expansion(
    name: str, definition: Callable[..., Any], reference: Callable[..., Any] | None = None, fuses: bool = True
) -> Callable[..., Node]:
    """A composite's definition: a call of the primitive that has `definition`, and fuses as it allows."""

    @functools.cache
    def primitive(fusion: Fusion) -> Operator:
        return Operator(name=name, definition=definition, fusion=fusion, reference=reference)

    @functools.wraps(definition)
    def expand(*operands: Node, **attrs: Any) -> Node:
        opaque = primitive(Fusion.OPAQUE)
        result = opaque.compute(opaque.placeholders([x.tensor_type for x in operands]), Attrs(attrs))
        # Fusion knows what `keepdims` means for the core reductions only.
        is_understood = fuses and isinstance(result, Tensor) and "keepdims" not in attrs
        return primitive(_fusion_of(result) if is_understood else Fusion.OPAQUE)(*operands, **attrs)

    return expand


def _fusion_of(result: Any) -> Fusion:
    if any(isinstance(tensor.definition, Procedure) for tensor in stages([result])):
        return Fusion.OPAQUE
    definitions = {x: x.definition for x in stages([result]) if isinstance(x.definition, Compute)}
    parts = [(x, e) for x, definition in definitions.items() for e in scalar.walk(definition.body)]
    if reducing := {x for x, e in parts if isinstance(e, scalar.Reduce)}:
        return Fusion.REDUCTION if reducing == {result} else Fusion.OPAQUE
    in_place = [
        _reads_in_place(e, x.shape, definitions[x].axes) for x, e in parts if isinstance(e, scalar.Load)
    ]
    return Fusion.ELEMENTWISE if in_place and all(in_place) else Fusion.MOVEMENT


def _reads_in_place(load: scalar.Load, shape: Sequence[scalar.Extent], point: Sequence[scalar.Expr]) -> bool:
    source = load.buffer.shape
    if len(source) > len(shape) or any(
        a not in (1, b) for a, b in zip(source[::-1], shape[::-1], strict=False)
    ):
        return False
    wanted = map(scalar.as_expr, broadcast_indices(source, shape, point))
    return all(i is j or extent == 1 for i, j, extent in zip(load.indices, wanted, source, strict=True))
