"""Floats of 8 bits or fewer, and integers of 4 or 2, which Baton has no dtypes for.

Such a tensor is held as float32 or int8, whose elements are only ever values of the emulated type.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
import onnx

from baton import graph, ops
from baton.base.dtype import Array, DType, float32, float64, int8, int32, int64
from baton.base.errors import UnsupportedError
from baton.graph import Node
from baton.ops.elementwise import as_dtype

_READERS = {
    *("Cast", "CastLike", "DequantizeLinear", "GatherBlockQuantized", "QuantizeLinear"),
    *("IsInf", "IsNaN", "Shape", "Size"),
}
_MOVERS = {"Concat", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"}


@dataclass(frozen=True)
class EmulatedType:
    name: str
    numpy: np.dtype[Any]

    @property
    def holder(self) -> DType:
        return float32 if self.name.startswith("float") else int8

    @property
    def limits(self) -> Any:
        info: Any = ml_dtypes.finfo if self.holder.is_float else ml_dtypes.iinfo
        return info(self.numpy)

    def rounded(self, x: Node, saturate: bool = True, mode: str = "up") -> Node:
        """As Cast converts. `mode` is for the type that has only powers of two."""
        if not self.holder.is_float:
            low, high = int(self.limits.min), int(self.limits.max)
            if x.dtype.is_float:  # As in any cast to an integer type, floats saturate and integers wrap.
                return ops.clip(as_dtype(x, int8), low, high)
            return as_dtype(
                ops.add(ops.bitwise_and(ops.subtract(as_dtype(x, int64), low), high - low), low), int8
            )
        if self.limits.nmant == 0:
            return as_dtype(self._power_of_two(as_dtype(x, float64), saturate, mode), float32)
        return as_dtype(
            self._nearest(as_dtype(x, x.dtype.accumulator if x.dtype.is_float else float64), saturate),
            float32,
        )

    def _nearest(self, x: Node, saturate: bool) -> Node:
        largest = float(self.limits.max)
        power = ops.clip(_leading_power(x), float(self.limits.smallest_normal), 2.0**self.limits.maxexp)
        spacing = ops.multiply(power, float(self.limits.eps))
        y: Node = ops.multiply(ops.rint(ops.divide(x, spacing)), spacing)
        infinity, nan, negative_zero = np.array([math.inf, math.nan, -0.0]).astype(self.numpy).tolist()
        if saturate or math.isfinite(infinity):
            y = ops.clip(y, -largest, largest)
        else:
            y = ops.where(ops.greater(ops.abs_(y), largest), ops.multiply(y, infinity), y)
        if not math.isnan(nan):
            y = ops.where(ops.isnan(y), nan, y)
        return y if math.copysign(1, negative_zero) < 0 else ops.where(ops.equal(y, 0), 0, y)

    def _power_of_two(self, x: Node, saturate: bool, mode: str) -> Node:
        x, below = ops.abs_(x), _leading_power(x)
        goes_up = {"up": ops.greater(x, below), "nearest": ops.greater_equal(x, ops.multiply(below, 1.5))}
        y = ops.where(goes_up[mode], ops.multiply(below, 2), below) if mode in goes_up else below
        within = ops.where(ops.isnan(x), x, ops.clip(y, float(self.limits.min), float(self.limits.max)))
        return within if saturate else ops.where(ops.equal(within, y), y, math.nan)


def _leading_power(x: Node) -> Node:
    """The exponent's bits alone, so the largest power of two that is no more than the magnitude."""
    bits = int64 if x.dtype is float64 else int32
    mask = int(np.array(math.inf, x.dtype.numpy).view(bits.numpy))
    return ops.bitcast(ops.bitwise_and(ops.bitcast(x, dtype=bits), mask), dtype=x.dtype)


EMULATED_TYPES = {
    code: EmulatedType(name.lower(), onnx.helper.tensor_dtype_to_np_dtype(code))
    for name, code in onnx.TensorProto.DataType.items()
    if name.startswith(("FLOAT8", "FLOAT6", "FLOAT4")) or name.removeprefix("U") in ("INT2", "INT4")
}
"""By ONNX's numbers."""


class EmulatedValues:
    """Which of a model's values stand for emulated tensors."""

    def __init__(self) -> None:
        self._types: dict[Node | None, EmulatedType] = {}

    def type_of(self, value: Node | None) -> EmulatedType | None:
        return self._types.get(value)

    def marked(self, value: Node, emulated: EmulatedType | None) -> Node:
        """Nothing else may be using `value` as an ordinary tensor."""
        if emulated:
            self._types[value] = emulated
        return value

    def widened(self, value: Node, dtype: DType) -> Node:
        """An ordinary tensor, which is a node of its own even if `dtype` is the holder's."""
        return ops.cast(value, dtype=dtype) if value in self._types else as_dtype(value, dtype)

    def constant(self, array: Array) -> Node:
        emulated = next((t for t in EMULATED_TYPES.values() if t.numpy == array.dtype), None)
        return self.marked(
            graph.constant(array.astype(emulated.holder.numpy) if emulated else array), emulated
        )

    def passed_through(self, operator: str, inputs: list[Node | None]) -> EmulatedType | None:
        """The type of a result that only moves emulated elements. Arithmetic on them is refused."""
        emulated = next(filter(None, map(self.type_of, inputs)), None)
        if emulated and operator not in _READERS | _MOVERS:
            raise _refusal(f"an input of {operator}", emulated)
        return emulated if operator in _MOVERS else None

    def require_ordinary(self, value: Node, owner: str) -> None:
        if emulated := self.type_of(value):
            raise _refusal(owner, emulated)


def _refusal(owner: str, emulated: EmulatedType) -> UnsupportedError:
    problem = f"{owner} is a {emulated.name} tensor, which Baton does not support there"
    return UnsupportedError(problem, hint="cast or dequantise it first")
