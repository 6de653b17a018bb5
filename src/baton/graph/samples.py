"""Example calls that an operator carries. Its tests are generated from them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from baton import scalar
from baton.base.dtype import Array, bool_
from baton.graph.types import TensorType, Type, type_of_array


@dataclass(frozen=True)
class Between:
    """An operand whose values are drawn from [low, high)."""

    type: TensorType
    low: float
    high: float


@dataclass(frozen=True)
class Holding:
    """An operand that is a sequence or an optional, with the value that it has."""

    type: Type
    value: Any


Operand = TensorType | Between | Holding | Array


@dataclass(frozen=True)
class Sample:
    operands: tuple[Operand | tuple[Operand, ...], ...]
    """A type is filled with random values; an array is used as it is."""
    attrs: dict[str, Any]
    rejection: str | None = None
    """If the call must be refused, a pattern that the message contains."""


def sample(*operands: Operand | tuple[Operand, ...], **attrs: Any) -> Sample:
    """Describe an example call. A type among the operands is filled with random values."""
    return Sample(operands, attrs)


def rejected(*operands: Operand | tuple[Operand, ...], match: str, **attrs: Any) -> Sample:
    """Describe a call that must be refused, with a message that contains the pattern `match`."""
    return Sample(operands, attrs, match)


def between(type: TensorType, low: float, high: float) -> Between:
    """Describe an operand whose values are drawn from [low, high)."""
    return Between(type, low, high)


def type_of_operand(operand: Operand) -> Type:
    if isinstance(operand, np.ndarray):
        return type_of_array(operand)
    return operand.type if isinstance(operand, Between | Holding) else operand


def draw(operand: Operand, extents: dict[scalar.Var, int], random: np.random.Generator) -> Any:
    """Values for an operand, given the values of its symbolic extents."""
    if isinstance(operand, np.ndarray):
        return operand
    if isinstance(operand, Holding):
        return operand.value
    t = operand.type if isinstance(operand, Between) else operand
    shape = [scalar.evaluate(extent, extents) for extent in t.shape]  # type: ignore[arg-type]
    if isinstance(operand, Between):
        values = random.uniform(operand.low, operand.high, shape)
        return np.asarray(values if t.dtype.is_float else np.floor(values)).astype(t.dtype.numpy)
    if t.dtype.is_float:
        return np.asarray(random.standard_normal(shape)).astype(t.dtype.numpy)
    low, high = (0, 2) if t.dtype is bool_ else (-9 if t.dtype.is_signed else 0, 10)
    return np.asarray(random.integers(low, high, shape)).astype(t.dtype.numpy)
