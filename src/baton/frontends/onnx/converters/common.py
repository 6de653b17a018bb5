"""Lists in attributes, as several converters read them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from baton.base.errors import ShapeError
from baton.ops.windows import Padding

T = TypeVar("T")


def explicit_padding(pads: Sequence[int] | None, count: int) -> Padding | None:
    """ONNX lists what goes before each of `count` axes, and then what goes after each."""
    if not pads:
        return None
    require_length(pads, 2 * count, "pads")
    return tuple(zip(pads[:count], pads[count:], strict=True))


def require_length(values: Sequence[T], count: int, name: str) -> Sequence[T]:
    if len(values) != count:
        raise ShapeError(f"{name} must have {count} entries, but is {list(values)}")
    return values
