"""Loads and stores: single, contiguous, strided or scattered, under a mask or not."""

from __future__ import annotations

from typing import NamedTuple

from baton.backends.cpu.codegen.text import FunctionText, Value, literal, suffix, type_name
from baton.base.dtype import DType, bool_, float32, index, uint8

_ALIGNED = "align 1"
"""Weights that PyTorch has mapped from a file may lie at any address, which costs these CPUs nothing."""


class Place(NamedTuple):
    """Where each lane's element is: `stride` elements apart from `pointer`, or at a vector of pointers."""

    pointer: str
    dtype: DType
    lanes: int
    stride: Value | None

    @property
    def stored(self) -> DType:
        return uint8 if self.dtype is bool_ else self.dtype

    @property
    def is_contiguous(self) -> bool:
        return self.lanes == 1 or (self.stride is not None and self.stride.known == 1)


def load(code: FunctionText, place: Place, mask: Value | None, *, unchanging: bool = False) -> Value:
    """Emit a load of each active lane's element. Loads of `unchanging` memory may be reused."""
    dtype, lanes = place.stored, place.lanes
    emit, vector = code.pure if unchanging else code.effect, type_name(dtype, lanes)
    if place.is_contiguous and (mask is None or lanes == 1):
        text = emit(f"load {vector}, ptr {place.pointer}, {_ALIGNED}")
    elif mask is None and place.stride is not None:
        # Separate loads beat the gather instruction on most CPUs.
        elements = [emit(f"load {type_name(dtype)}, ptr {p}, {_ALIGNED}") for p in _each_pointer(code, place)]
        text = code.pack([Value(element, dtype) for element in elements]).text
    else:
        name, pointers = _masked(code, place, "load", "gather")
        arguments = pointers, mask or literal(1, bool_, lanes), literal(0, dtype, lanes)
        text = code.call(vector, name, *arguments, pure=unchanging)
    if place.dtype is bool_:
        text = code.pure(f"icmp ne {vector} {text}, zeroinitializer")
    return Value(text, place.dtype, lanes)


def store(code: FunctionText, place: Place, value: Value, mask: Value | None) -> None:
    """Emit a store of each active lane's element."""
    if value.lanes > place.lanes:  # The loop has no race, so only one lane can be active.
        place = place._replace(lanes=value.lanes)
    value = code.splat(value, place.lanes)
    if place.dtype is bool_:
        value = Value(code.pure(f"zext {value} to {type_name(uint8, value.lanes)}"), uint8, value.lanes)
    if place.is_contiguous and (mask is None or place.lanes == 1):
        code.do(f"store {value}, ptr {place.pointer}, {_ALIGNED}")
    elif mask is None and place.stride is not None:
        for lane, pointer in enumerate(_each_pointer(code, place)):
            code.do(f"store {code.lane(value, lane)}, ptr {pointer}, {_ALIGNED}")
    else:
        name, pointers = _masked(code, place, "store", "scatter")
        if mask is not None and place.is_contiguous and place.stored is not float32 and place.stored.size < 8:
            mask = _hidden(code, mask)
        code.call("void", name, value, pointers, mask or literal(1, bool_, place.lanes))


def _hidden(code: FunctionText, mask: Value) -> Value:
    """Hide a mask's value from LLVM.

    With AVX-512, LLVM forgets to truncate a narrowed value if it sees that one lane alone stores it.
    """
    if mask.lanes > 64:
        return mask
    bits = f"i{mask.lanes}"
    number = code.pure(f"bitcast {mask} to {bits}")
    number = code.pure(f"zext {bits} {number} to i64") if mask.lanes < 64 else number
    number = code.pure(f'call i64 asm "", "=r,0"(i64 {number})')
    number = code.pure(f"trunc i64 {number} to {bits}") if mask.lanes < 64 else number
    return mask._replace(text=code.pure(f"bitcast {bits} {number} to {mask.type}"))


def lane_numbers(lanes: int) -> Value:
    return Value(f"<{', '.join(f'i64 {lane}' for lane in range(lanes))}>", index, lanes)


def _each_pointer(code: FunctionText, place: Place) -> list[str]:
    offsets = [code.pure(f"mul {place.stride}, {lane}") for lane in range(place.lanes)]
    return [
        code.pure(f"getelementptr {type_name(place.stored)}, ptr {place.pointer}, i64 {x}") for x in offsets
    ]


def _masked(code: FunctionText, place: Place, contiguous: str, scattered: str) -> tuple[str, str]:
    """Return the name of a masked intrinsic, and its pointer argument."""
    overload = suffix(place.stored, place.lanes)
    if place.is_contiguous:
        return f"llvm.masked.{contiguous}.{overload}.p0", f"ptr {_ALIGNED} {place.pointer}"
    pointers = place.pointer
    if place.stride is not None:
        offsets = code.pure(f"mul {lane_numbers(place.lanes)}, {code.splat(place.stride, place.lanes).text}")
        offsets = f"{type_name(index, place.lanes)} {offsets}"
        pointers = code.pure(f"getelementptr {type_name(place.stored)}, ptr {pointers}, {offsets}")
    return (
        f"llvm.masked.{scattered}.{overload}.v{place.lanes}p0",
        f"<{place.lanes} x ptr> {_ALIGNED} {pointers}",
    )
