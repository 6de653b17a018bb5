"""The types of sequences and optionals.

They have no parts, and no symbols: a container may outlive any extent's name, so it forgets them.
"""

from __future__ import annotations

from baton.base.dtype import DType
from baton.base.node import Interned, node
from baton.graph.types import ANY, TensorType, Type, forgetting, symbols_in


@node
class SequenceType(Type, metaclass=Interned):
    """Tensors of one dtype. Build one with `sequence_type`."""

    dtype: DType
    element: TensorType | None
    """None if the tensors have no rank in common, or if there are none."""
    is_empty: bool

    def __repr__(self) -> str:
        return f"sequence({self.element or self.dtype.short})"


@node
class OptionalType(Type, metaclass=Interned):
    """A tensor or a sequence, or nothing. Build one with `optional_type`."""

    value: Type

    def __repr__(self) -> str:
        return f"optional({self.value})"


def sequence_type(element: TensorType) -> SequenceType:
    return SequenceType(element.dtype, _nameless(element), False)


def optional_type(value: Type) -> OptionalType:
    if isinstance(value, OptionalType):
        return value
    return OptionalType(_nameless(value) if isinstance(value, TensorType) else value)


def _nameless(t: TensorType) -> TensorType:
    result = forgetting(t, symbols_in(t))
    assert isinstance(result, TensorType)
    return result


def common_type(a: Type, b: Type) -> Type | None:
    """The most exact type that holds the values of both, if any does."""
    if isinstance(a, OptionalType) or isinstance(b, OptionalType):
        value = common_type(optional_type(a).value, optional_type(b).value)
        return value and optional_type(value)
    if isinstance(a, SequenceType) and isinstance(b, SequenceType) and a.dtype is b.dtype:
        if a.is_empty or b.is_empty:
            return b if a.is_empty else a
        return SequenceType(a.dtype, a.element and b.element and _common_tensor(a.element, b.element), False)
    return _common_tensor(a, b) if isinstance(a, TensorType) and isinstance(b, TensorType) else None


def _common_tensor(a: TensorType, b: TensorType) -> TensorType | None:
    if a.dtype is not b.dtype or a.rank != b.rank:
        return None
    return TensorType(tuple([m if m == n else ANY for m, n in zip(a.shape, b.shape, strict=True)]), a.dtype)
