"""Scalar expressions as LLVM values.

Inside a vector loop an expression is either uniform, and stays a scalar, or varies with the lane. Code
runs under a mask of active lanes, and is skipped when none is: so uniform loads and checks are safe.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections import ChainMap, Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from baton import scalar
from baton.backends.artifacts import Fault
from baton.backends.cpu.codegen.arithmetic import calls_libm, primitive
from baton.backends.cpu.codegen.dots import Dot, Reloaded, dot, element_type
from baton.backends.cpu.codegen.memory import Place, load
from baton.backends.cpu.codegen.module import ModuleText
from baton.backends.cpu.codegen.shuffles import load_shuffled
from baton.backends.cpu.codegen.text import FunctionText, Value, literal, suffix, type_name
from baton.base.dtype import bool_, index, int64, uint32, uint64
from baton.base.node import Recursion, each, post_order, trampoline
from baton.runtime import abi
from baton.runtime.abi import Status, Word
from baton.scalar import (
    Buffer,
    Checked,
    Const,
    Expr,
    Facts,
    Foreign,
    Load,
    Op,
    Prim,
    Sum,
    Var,
    foreign,
    normal,
)

_Known = ChainMap[Expr, Value]


class ExpressionWriter:
    """Writes the expressions of one LLVM function, tracking its variables, lanes and mask."""

    def __init__(self, module: ModuleText, faults: dict[Fault, int], read_only: set[Buffer]) -> None:
        self.module, self.code = module, FunctionText(module.target, module.declarations)
        self.faults, self.read_only = faults, read_only
        self.values: dict[Var, Value] = {}
        self.pointers: dict[Buffer, str] = {}
        self.heap: list[str] = []
        """What must be freed before an early return."""
        self.lane: Var | None = None
        self.lanes = 1
        self.mask: Value | None = None
        self.varying: set[Var | Buffer] = set()
        """The lane, the variables computed from it, and the buffers of which each lane has its own."""
        self._depths: dict[Var | Buffer, int] = {}
        self._bindings = itertools.count(1)
        self._signs = Facts()
        self._reloads = Counter[str]()

    def bind(self, var: Var, value: Value) -> None:
        self.values[var] = value
        self._depths[var] = 0 if value.known is not None else next(self._bindings)
        if value.lanes > 1:
            self.varying.add(var)

    def value(self, e: Expr) -> Value:
        return trampoline(self._value(e, ChainMap()))

    def place(self, buffer: Buffer, position: Expr) -> Place:
        return trampoline(self._place(buffer, position, ChainMap()))

    def _value(self, e: Expr, known: _Known) -> Recursion[Value]:
        if isinstance(e, Const):
            return literal(e.value, e.dtype)
        if isinstance(e, Var):
            return self.values[e]
        if e in known:
            return known[e]
        match e:
            case Sum():
                total, offset = yield self._sum(e, known)
                result = self._plus(total, literal(offset, index))
            case Load(buffer, (position,)):
                result = yield self._load(buffer, position, known)
            case Reloaded(element):
                result = yield self._reload(element, known)
            case Dot(so_far, left, right):
                words = yield from each(self._word(x, known) for x in (left, right))
                total = yield self._value(so_far, known)
                result = dot(self.code, self.module.target, element_type(right), total, *words)
            case Prim(Op.SELECT) if _is_guard(e, known):
                result = yield self._choose(e, known)
            case Prim(op, args):
                values = list((yield from each(self._value(arg, known) for arg in args)))
                divides = e.dtype is index and op in (Op.FLOORDIV, Op.FLOORMOD)
                result = self._divide(e, *values) if divides else primitive(self.code, op, values, e.dtype)
            case Foreign(_, args):
                result = self._foreign(e, (yield from each(self._value(arg, known) for arg in args)))
            case Checked(value, limit):
                result = self._checked(
                    e, (yield self._value(value, known)), (yield self._value(limit, known))
                )
        known[e] = result
        return result

    def _load(self, buffer: Buffer, position: Expr, known: _Known) -> Recursion[Value]:
        unchanging = buffer in self.read_only
        if buffer not in self.varying and (pattern := self._pattern(position)):
            start, offsets = pattern
            origin = yield self._place(buffer, start, known)
            total, constant = yield self._sum(start, known)
            readable = range(min(offsets), max(offsets) + 1)
            if total.known == 0 and isinstance(size := buffer.shape[0], int):
                # Pieces that start where the stores did let LLVM keep a local buffer in registers.
                readable = range(-constant, size - constant)
            if min(offsets) in readable and max(offsets) in readable:
                value = load_shuffled(self.code, origin, offsets, readable, self.mask, unchanging=unchanging)
                if value is not None:
                    return value
        return load(self.code, (yield self._place(buffer, position, known)), self.mask, unchanging=unchanging)

    def _pattern(self, position: Expr) -> tuple[Expr, tuple[int, ...]] | None:
        """Return a uniform start and each lane's offset from it, if known and not simply in a row."""
        if self.lane is None:
            return None
        terms = {x: weight for x, weight in normal.split(position)[0].items() if x.uses & self.varying}
        if terms in ({}, {self.lane: 1}) or any(x.uses != {self.lane} or not _is_total(x) for x in terms):
            return None
        apart = normal.join(terms)
        return position - apart, _in_each_lane(apart, self.lane, self.lanes)

    def _foreign(self, e: Foreign, values: Sequence[Value]) -> Value:
        foreign.find(e.name, [e.dtype, *(x.dtype for x in values)])
        lanes = range(max((x.lanes for x in values), default=1))
        # Two statements that call a function alike may each want a call, as with `rand`.
        calls = [
            self.code.call(type_name(e.dtype), e.name, *(self.code.lane(x, n) for x in values), pure=False)
            for n in lanes
        ]
        return self.code.pack([Value(text, e.dtype) for text in calls])

    def _reload(self, element: Load, known: _Known) -> Recursion[Value]:
        """Emit a load that LLVM cannot merge with another, by adding a zero that it cannot see."""
        code, place = self.code, (yield self._place(element.buffer, element.indices[0], known))
        version = code.pure(
            f"load i64, ptr {code.pure(f'getelementptr i64, ptr %call, i64 {Word.VERSION:d}')}"
        )
        zero = code.pure(
            f"mul i64 {code.pure(f'xor i64 {version}, {abi.VERSION}')}, {self._reloads[place.pointer]}"
        )
        self._reloads[place.pointer] += 1
        return load(
            code,
            place._replace(pointer=code.pure(f"getelementptr i8, ptr {place.pointer}, i64 {zero}")),
            None,
        )

    def _word(self, first: Load, known: _Known) -> Recursion[Value]:
        place = yield self._place(first.buffer, first.indices[0], known)
        words = place._replace(dtype=uint32, stride=literal(1, index))
        return load(self.code, words, self.mask, unchanging=first.buffer in self.read_only)

    def _sum(self, e: Expr, known: _Known) -> Recursion[tuple[Value, int]]:
        """Return the variable part and the constant.

        Outer variables come first, so LLVM can hoist their sum.
        """
        terms, offset = normal.split(e)
        total = literal(0, index)
        for atom in sorted(terms, key=self._depth):
            value: Value = yield self._value(atom, known)
            if value.known is not None:
                offset += value.known * terms[atom]
                continue
            if terms[atom] != 1:
                scale = literal(terms[atom], index, value.lanes)
                value = value._replace(text=self.code.pure(f"mul nsw {value}, {scale.text}"))
            total = self._plus(total, value)
        return total, offset

    def _depth(self, e: Expr) -> float:
        return max((self._depths.get(used, math.inf) for used in e.uses), default=0)

    def _plus(self, a: Value, b: Value) -> Value:
        if a.known == 0 or b.known == 0:
            return b if a.known == 0 else a
        a, b = (self.code.splat(x, max(a.lanes, b.lanes)) for x in (a, b))
        return a._replace(text=self.code.pure(f"add nsw {a}, {b.text}"))

    def _divide(self, e: Prim, a: Value, b: Value) -> Value:
        """Emit floor division of indices, which is unsigned division where the signs are known."""
        quotient, divisor = e.op is Op.FLOORDIV, b.known or 0
        if a.known is not None and divisor:
            return literal(a.known // divisor if quotient else a.known % divisor, index)
        if divisor > 0 and divisor.bit_count() == 1:
            operand = literal(divisor.bit_length() - 1 if quotient else divisor - 1, index)
            return primitive(self.code, Op.SHR if quotient else Op.AND, [a, operand], index)
        if all(self._signs.bounds(arg)[0] >= 0 for arg in e.args):
            unsigned = [x._replace(dtype=uint64) for x in (a, b)]
            return primitive(self.code, Op.TRUNCDIV if quotient else Op.TRUNCMOD, unsigned, index)
        x, y = Var("x", int64), Var("y", int64)
        self.values.update({x: a._replace(dtype=int64), y: b._replace(dtype=int64)})
        return self.value(self.module.legalize(scalar.apply(e.op, x, y)))._replace(dtype=index)

    def _place(self, buffer: Buffer, position: Expr, known: _Known) -> Recursion[Place]:
        if self.lane is not None and buffer in self.varying:
            position = position * self.lanes + self.lane
        stride, start = (
            normal.take_multiples(position, self.lane) if self.lane is not None else (None, position)
        )
        if stride is None or not self.varying.isdisjoint(stride.uses | start.uses):
            stride, start = scalar.as_expr(0), position
        total, offset = yield self._sum(start, known)
        element, pointer = f"i{8 * buffer.dtype.size}", self.pointers[buffer]
        # The constant goes last, where it becomes the displacement of an addressing mode.
        for part in (total, literal(offset, index)):
            if part.known != 0:
                base = "ptr" if part is total or total.lanes == 1 else f"<{total.lanes} x ptr>"
                pointer = self.code.pure(f"getelementptr {element}, {base} {pointer}, {part}")
        if total.lanes > 1:
            return Place(pointer, buffer.dtype, self.lanes, None)
        step = yield self._value(stride, known)
        return Place(pointer, buffer.dtype, 1 if step.known == 0 else self.lanes, step)

    def _choose(self, e: Prim, known: _Known) -> Recursion[Value]:
        """Emit a choice whose sides must not be evaluated unless they are picked."""
        test = yield self._value(e.args[0], known)
        sides = []
        for side, condition in zip(e.args[1:], (test, self.negated(test)), strict=True):
            if not _has_effects(side, known):
                sides.append((yield self._value(side, known)))
                continue
            with self.where(condition) as skipped_from:
                value = yield self._value(side, known.new_child())
                taken_from = self.code.block
            merged = f"phi {value.type} [{value.text}, %{taken_from}], [zeroinitializer, %{skipped_from}]"
            sides.append(value._replace(text=self.code.effect(merged)))
        return primitive(self.code, Op.SELECT, [test, *sides], e.dtype)

    def negated(self, condition: Value) -> Value:
        return primitive(self.code, Op.NOT, [condition], bool_)

    def active(self, condition: Value) -> Value:
        """Return `condition`, made false in the lanes that are masked off."""
        if self.mask is None or condition.lanes == 1:
            return condition
        return primitive(self.code, Op.SELECT, [self.mask, condition, literal(0, bool_)], bool_)

    @contextmanager
    def where(self, condition: Value) -> Iterator[str]:
        """Run the code written within only in the lanes where `condition` holds.

        It yields the label of the block that may jump past that code.
        """
        outer, condition = self.mask, self.active(condition)
        some = self.code.any(condition)
        before = self.code.block
        with self.code.when(some):
            self.mask = condition if condition.lanes > 1 else outer
            yield before
            self.mask = outer

    def _checked(self, e: Checked, value: Value, limit: Value) -> Value:
        position = primitive(self.code, Op.CAST, [value], index)
        if self._signs.bounds(e.limit)[0] < 0:  # A temporary of a negative extent is empty.
            limit = primitive(self.code, Op.MAX, [limit, literal(0, index)], index)
        # As unsigned numbers, negative positions are beyond every limit.
        unsigned = [x._replace(dtype=uint64) for x in (limit, position)]
        outside = primitive(self.code, Op.LE, unsigned, bool_)
        self.fail_if(outside, Fault(e.site.what, e.site.origin, is_index=True), position, limit)
        return position

    def fail_if(self, broken: Value, fault: Fault, *evidence: Value) -> None:
        """Emit a run-time check. `evidence` is the index and its limit, for a bounds check."""
        number = self.faults.setdefault(fault, len(self.faults) + 1)
        broken = self.active(broken)
        with self.leaving_if(self.code.any(broken), str(Status.FAILED_CHECK.value)):
            first: Any = 0
            if broken.lanes > 1:
                count = f"llvm.experimental.cttz.elts.i64.{suffix(bool_, broken.lanes)}"
                first = self.code.call("i64", count, broken, "i1 false")
            shown = [str(self.code.lane(x, first)) for x in evidence] or [f"{type_name(index)} 0"] * 2
            self.code.do(f"call void @baton.fault(ptr %call, i64 {number}, {', '.join(shown)})")

    @contextmanager
    def leaving_if(self, condition: str, status: str) -> Iterator[None]:
        """Return `status` early if `condition` holds, after the code that is written within."""
        leave, stay = self.code.fresh("leave"), self.code.fresh("stay")
        self.code.do(f"br i1 {condition}, label %{leave}, label %{stay}, !prof !0")
        self.code.begin(leave)
        with self.code.region():
            yield
        for pointer in self.heap:
            self.code.call("void", "free", f"ptr {pointer}")
        self.code.do(f"ret i32 {status}")
        self.code.begin(stay)


def _is_total(e: Expr) -> bool:
    """Return whether it has a value in every lane, active or not."""
    return not any(isinstance(part, Checked | Foreign) for part in scalar.walk(e))


@functools.lru_cache(maxsize=16)
def _in_each_lane(e: Expr, lane: Var, lanes: int) -> tuple[int, ...]:
    return tuple([scalar.evaluate(e, {lane: number}) for number in range(lanes)])


def _pending(e: Expr, known: _Known) -> Iterator[Expr]:
    return post_order([] if e in known else [e], lambda part: [x for x in part.operands if x not in known])


def _has_effects(e: Expr, known: _Known) -> bool:
    return any(isinstance(part, Load | Checked) or calls_libm(part) for part in _pending(e, known))


def _is_guard(choice: Prim, known: _Known) -> bool:
    """Return whether a choice must be a branch, because a side is unsafe or slow to evaluate.

    A condition on data proved no load in bounds, so under one only checks and slow calls are skipped.
    """
    test, *sides = choice.args
    on_data = all(part.reads_memory for whole in (test, ~test) for part in scalar.conjuncts(whole))
    risky = Checked if on_data else Checked | Load
    evaluated = set(_pending(test, known))
    parts = [part for side in sides for part in _pending(side, known) if part not in evaluated]
    return any(isinstance(part, risky) or calls_libm(part) for part in parts)
