"""Write LLVM IR as text, which is ten times faster than building llvmlite's objects."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from baton.backends.cpu.target import CpuTarget
from baton.base.dtype import DType, bool_, float32, float64


class Value(NamedTuple):
    """A scalar or vector operand of an LLVM instruction."""

    text: str
    dtype: DType
    lanes: int = 1

    @property
    def type(self) -> str:
        return type_name(self.dtype, self.lanes)

    @property
    def is_literal(self) -> bool:
        return not self.text.startswith("%")

    @property
    def known(self) -> int | None:
        """The value of an integer literal."""
        return int(self.text) if self.text.lstrip("-").isdigit() else None

    def __str__(self) -> str:
        return f"{self.type} {self.text}"


def type_name(dtype: DType, lanes: int = 1) -> str:
    """Return LLVM's name for a type.

    Floats of 16 bits are carried as integers, since for some of their uses LLVM calls a library that may be
    absent.
    """
    element = "float" if dtype is float32 else "double" if dtype is float64 else f"i{dtype.bits}"
    return element if lanes == 1 else f"<{lanes} x {element}>"


def suffix(dtype: DType, lanes: int = 1) -> str:
    """Return the type as the name of an overloaded intrinsic spells it."""
    element = f"{'f' if dtype in (float32, float64) else 'i'}{dtype.bits}"
    return element if lanes == 1 else f"v{lanes}{element}"


def literal(value: float, dtype: DType, lanes: int = 1) -> Value:
    if dtype in (float32, float64):
        text = "0x" + struct.pack(">d", value).hex().upper()
    elif dtype.is_float:
        text = str(int(dtype.numpy.type(value).view("int16")))
    else:
        text = str(bool(value)).lower() if dtype is bool_ else str(int(value))
    return Value(text if lanes == 1 else f"splat ({type_name(dtype)} {text})", dtype, lanes)


def _fence_of(x: Value) -> str:
    return f"call {x.type} @llvm.arithmetic.fence.{suffix(x.dtype, x.lanes)}({x})"


class FunctionText:
    """The body of one function. An instruction without effects is written once wherever it dominates."""

    def __init__(self, target: CpuTarget, declarations: dict[str, None]) -> None:
        self.target = target
        self._declarations = declarations
        self._entry: list[str] = []
        self._lines: list[str] = ["start:"]
        self._numbers = itertools.count()
        self._available: dict[str, str] = {}
        self.block = "start"

    def finish(self, header: str) -> str:
        return "\n".join([f"{header} {{", *self._entry, "  br label %start", *self._lines, "}"])

    def fresh(self, stem: str) -> str:
        return f"{stem}.{next(self._numbers)}"

    def do(self, instruction: str) -> None:
        """Emit an instruction that has no result."""
        self._lines.append("  " + instruction)

    def effect(self, instruction: str) -> str:
        """Emit an instruction, and return the name of its result."""
        name = "%" + self.fresh("t")
        self._lines.append(f"  {name} = {instruction}")
        return name

    def pure(self, instruction: str) -> str:
        """Return the result of an instruction without effects, emitting it only if no equal one dominates."""
        name = self._available.get(instruction)
        if name is None:
            name = self._available[instruction] = self.effect(instruction)
        return name

    def call(self, result: str, function: str, *arguments: object, pure: bool = True) -> str:
        """Call, and declare, an intrinsic or a C function. Each argument is spelled with its type."""
        if not function.startswith("llvm."):  # LLVM declares its own.
            types = ", ".join(str(argument).rpartition(" ")[0] for argument in arguments)
            self._declarations[f"declare {result} @{function}({types})"] = None
        instruction = f"call {result} @{function}({', '.join(map(str, arguments))})"
        if result == "void":
            self.do(instruction)
            return ""
        return self.pure(instruction) if pure else self.effect(instruction)

    def fence(self, x: Value) -> Value:
        """Return the same float, hidden from LLVM's patterns. It costs no instruction."""
        return x if x.is_literal else x._replace(text=self.pure(_fence_of(x)))

    def as_fenced(self, x: Value) -> Value:
        """Return what `fence` gave for `x`, if that dominates this place, and otherwise `x`."""
        return x._replace(text=self._available.get(_fence_of(x), x.text))

    def stack(self, type: str) -> str:
        """Reserve stack space, once however many loops enclose this place, and return its address."""
        name = "%" + self.fresh("local")
        self._entry.append(f"  {name} = alloca {type}, align 64")
        return name

    def begin(self, label: str) -> None:
        self._lines.append(f"{label}:")
        self.block = label

    def later(self) -> int:
        """Leave room for a phi, whose operands are not known yet. `fill` writes it."""
        self._lines.append("")
        return len(self._lines) - 1

    def fill(self, room: int, instruction: str) -> None:
        self._lines[room] = "  " + instruction

    @contextmanager
    def region(self) -> Iterator[None]:
        """Enclose code that may not run, so that nothing after it reuses its values."""
        count = len(self._available)
        yield
        while len(self._available) > count:
            self._available.popitem()

    @contextmanager
    def when(self, condition: str) -> Iterator[None]:
        then, after = self.fresh("then"), self.fresh("after")
        self.do(f"br i1 {condition}, label %{then}, label %{after}")
        self.begin(then)
        with self.region():
            yield
        self.do(f"br label %{after}")
        self.begin(after)

    @contextmanager
    def counting(self, start: str, stop: str, turns: int = 32) -> Iterator[str]:
        """Open a loop over [start, stop). A guess at its `turns` guides LLVM's register allocation."""
        body, after, counter = self.fresh("loop"), self.fresh("after"), "%" + self.fresh("i")
        self.do(f"br i1 {self.pure(f'icmp slt i64 {start}, {stop}')}, label %{body}, label %{after}")
        before = self.block
        self.begin(body)
        room = self.later()
        with self.region():
            yield counter
        following = self.effect(f"add nsw i64 {counter}, 1")
        more = self.effect(f"icmp slt i64 {following}, {stop}")
        weights = f'!prof !{{!"branch_weights", i32 {min(max(turns - 1, 1), 4096)}, i32 1}}'
        self.do(f"br i1 {more}, label %{body}, label %{after}, {weights}")
        self.fill(room, f"{counter} = phi i64 [{start}, %{before}], [{following}, %{self.block}]")
        self.begin(after)

    def splat(self, value: Value, lanes: int) -> Value:
        if value.lanes == lanes:
            return value
        if value.is_literal:
            return Value(f"splat ({value})", value.dtype, lanes)
        vector = type_name(value.dtype, lanes)
        first = self.pure(f"insertelement {vector} poison, {value}, i64 0")
        spread = self.pure(
            f"shufflevector {vector} {first}, {vector} poison, <{lanes} x i32> zeroinitializer"
        )
        return Value(spread, value.dtype, lanes)

    def lane(self, value: Value, number: int | str) -> Value:
        return (
            value
            if value.lanes == 1
            else Value(self.pure(f"extractelement {value}, i64 {number}"), value.dtype)
        )

    def pack(self, elements: list[Value]) -> Value:
        vector = Value("poison", elements[0].dtype, len(elements))
        for number, element in enumerate(elements if len(elements) > 1 else ()):
            vector = vector._replace(text=self.pure(f"insertelement {vector}, {element}, i64 {number}"))
        return vector if len(elements) > 1 else elements[0]

    def any(self, mask: Value) -> str:
        if mask.lanes == 1:
            return mask.text
        return self.call("i1", f"llvm.vector.reduce.or.{suffix(bool_, mask.lanes)}", mask)
