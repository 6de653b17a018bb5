"""The values that are not tensors. A tuple is a Python tuple."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from baton.base.dtype import Array
from baton.base.errors import InputError


@dataclass(slots=True, eq=False, repr=False)
class Data:
    """A value of an algebraic data type."""

    tag: int
    constructor: str
    fields: tuple[Any, ...]

    def __repr__(self) -> str:
        return f"<{self.constructor} of {len(self.fields)} fields>"


@dataclass(slots=True, eq=False, repr=False)
class Reference:
    """A mutable cell."""

    value: Any


def shape_witness(extents: Array) -> Array:
    """Return an empty tensor that carries extents, read from data, as its shape."""
    try:
        return np.empty((*extents.tolist(), 0), np.bool_)
    except (ValueError, OverflowError):
        problem = "has a negative extent" if (extents < 0).any() else "is too large"
        raise InputError(f"the shape {extents.tolist()} {problem}") from None
