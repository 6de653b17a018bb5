"""The start of every segment: bind and check extents, then lay out the arena. It works on the call block."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence

from baton import ops, scalar
from baton.base.dtype import float64, index, int64
from baton.base.errors import ShapeError, UnsupportedError
from baton.base.node import post_order
from baton.base.span import located
from baton.compiler.memory import Slot
from baton.graph import Function, Node, TensorType, Var, walk
from baton.graph.operator import requirements_of
from baton.graph.types import tensors_in
from baton.loops import Builder, Kernel
from baton.runtime.abi import VERSION, Word
from baton.runtime.limits import LARGEST_ARENA, LARGEST_TENSOR, too_large
from baton.runtime.program import CallLayout
from baton.scalar import Buffer, Checked, Const, Expr, Extent, Load, Op, Prim, Sum, brief
from baton.tensor import show

_TALLEST_REPEATED = 3
"""A value of at most this height is computed again where it is needed. A taller one gets a variable."""

_MOST_IN_REGISTERS = 64
"""Further variables stay in memory. Thousands of live values take LLVM quadratic time to allocate."""

_VARIABLES_PER_ARRAY = 1024


def prologue_of(
    written: Function, fused: Function, layout: CallLayout, words: Mapping[Slot | Expr, int]
) -> Kernel:
    """Write a segment's prologue, given its function before and after the passes.

    `words` says where in the call block to leave each slot's address and each scalar's value.
    """
    call = Buffer("call", [layout.private + len(words)], int64)
    b = _Writer(call)
    _bind_inputs(b, fused.params, [call[word] for word in range(layout.input_extents, layout.output_extents)])
    # What the program as written requires is checked even if a pass has since removed the need.
    _check_requirements(b, [*walk(written.body), *walk(fused.body)])
    assert fused.body.type is not None
    for word, extent in enumerate(
        [n for t in tensors_in(fused.body.type) for n in t.shape], layout.output_extents
    ):
        b.store(call[word], b.value_of(extent))
    offset = b.variable("offset", scalar.const(0, int64))
    for thing, word in words.items():
        if isinstance(thing, Slot):
            b.store(call[word], call[Word.ARENA] + offset)
            b.store(offset, offset + b.value_of(thing.size))
        else:
            b.store(call[word], b.value_of(thing))
    if any(isinstance(thing, Slot) for thing in words):
        b.check(
            offset <= LARGEST_ARENA,
            f"the intermediate tensors need more than the limit of {LARGEST_ARENA} bytes",
        )
    b.store(call[Word.ARENA_BYTES], offset)
    return Kernel("prologue", (call,), b.finish())


def _bind_inputs(b: _Writer, params: Sequence[Var], given: Sequence[Expr]) -> None:
    places = [(param, axis, extent) for param in params for axis, extent in enumerate(param.shape)]
    rest = []
    for (param, axis, extent), actual in zip(places, given, strict=True):
        if isinstance(extent, scalar.Var) and extent not in b.symbols:
            b.bind(extent, scalar.checked(actual, scalar.LARGEST_EXTENT, f"the extent {extent}"))
        else:
            rest.append((param, axis, extent, actual))
    for param, axis, extent, actual in rest:
        with located(param.span):
            _require_bound(scalar.as_expr(extent), b, param)
            b.check(actual.eq(b.value_of(extent)), f"axis {axis} of {param.name!r} must be {brief(extent)}")


def _check_requirements(b: _Writer, nodes: Iterable[Node]) -> None:
    checked: set[object] = set()
    for n in nodes:
        with located(n.span):
            for requirement in requirements_of(n):
                if requirement.condition not in checked:
                    checked.add(requirement.condition)
                    _require_bound(requirement.condition, b, n)
                    culprit = "" if n.head is ops.provided else f"{n.head.short_name}: "  # type: ignore[attr-defined]
                    b.check(b.value_of(requirement.condition), culprit + requirement.message)
            if isinstance(n.type, TensorType) and n.type not in checked:
                checked.add(n.type)
                _check_size(b, n)


def _check_size(b: _Writer, n: Node) -> None:
    t = n.tensor_type
    message = too_large(f"{t.dtype.short}{show(t.shape)}")
    if t.is_too_large:
        raise UnsupportedError(message, span=n.span)
    if not t.is_static:
        for extent in t.shape:
            _require_bound(scalar.as_expr(extent), b, n)
        # In floats, since it is here to catch the products that would wrap.
        factors = [scalar.cast(scalar.maximum(b.value_of(extent), 1), float64) for extent in t.shape]
        b.check(math.prod(factors, start=t.dtype.size) <= LARGEST_TENSOR, message)


def _require_bound(e: Expr, b: _Writer, n: Node) -> None:
    for symbol in e.uses.difference(b.symbols):
        raise ShapeError(f"the extent {symbol.name} is not that of any axis of an input", span=n.span)


class _Writer(Builder):
    """Writes straight-line code that computes each extent once, as an int64.

    Later extents are built on earlier ones, so writing each out in full would take quadratic space. Values
    are kept in local variables instead of `Let`s, which would nest as deeply as the model is long.
    """

    def __init__(self, call: Buffer) -> None:
        super().__init__()
        self.symbols: set[Expr] = set()
        self._values: dict[Expr, Expr] = {}
        self._partial_sums: dict[tuple[Expr | None, Expr, int], Expr] = {}
        self._may_fail: set[Expr] = set()
        self._call = call
        self._variables = self._new_variables()

    def bind(self, symbol: scalar.Var, value: Expr) -> None:
        self.symbols.add(symbol)
        self._values[symbol] = self._stored(value)

    def value_of(self, extent: Extent) -> Expr:
        """Return an index, or a condition on indices, in terms of the values computed so far."""
        root = scalar.as_expr(extent)
        for e in post_order([root], lambda e: () if e in self._values else e.operands):
            if e not in self._values:
                # A check may be on the side of a choice that is not taken, so it must stay where it is.
                if isinstance(e, Checked) or not self._may_fail.isdisjoint(e.operands):
                    self._may_fail.add(e)
                self._values[e] = self._translated(e)
        return self._values[root]

    def _translated(self, e: Expr) -> Expr:
        operands = [self._values[x] for x in e.operands]
        match e:
            case Const() if e.dtype is index:
                return scalar.const(e.value, int64)
            case Sum():
                return self._sum(e, operands)
            case Checked():
                return scalar.cast(Checked(operands[0], operands[1], e.site), int64)
            case Prim(Op.MUL) if e.dtype is index:
                value = functools.reduce(operator.mul, operands)
            case Prim(Op.FLOORDIV, (_, Const(value=divisor))) if (
                e.dtype is index and divisor.bit_count() == 1
            ):
                value = operands[0] >> divisor.bit_length() - 1
            case _:
                value = e.with_operands(tuple(operands))
        return self._kept_small(value, e)

    def _sum(self, e: Sum, operands: Sequence[Expr]) -> Expr:
        """Add the terms from the left, so that the starts of consecutive pieces share their additions."""
        total: Expr | None = None
        for value, (_, coefficient) in zip(operands, e.terms, strict=True):
            key = total, value, coefficient
            if key not in self._partial_sums:
                term = value if coefficient == 1 else value * scalar.const(coefficient, int64)
                self._partial_sums[key] = term if total is None else self._kept_small(total + term, e)
            total = self._partial_sums[key]
        assert total is not None
        return total + scalar.const(e.offset, int64) if e.offset else total

    def _kept_small(self, value: Expr, source: Expr) -> Expr:
        is_large = value.height > _TALLEST_REPEATED and value.dtype is int64
        return self._stored(value) if is_large and source not in self._may_fail else value

    def _stored(self, value: Expr) -> Expr:
        written, read = next(self._variables)
        self.store(written, value)
        return read

    def _new_variables(self) -> Iterator[tuple[Load, Load]]:
        """Yield the place to write each new variable, and the same place as it is read."""
        first = self.allocate("extents", [_MOST_IN_REGISTERS], int64)
        yield from ((first[i], first[i]) for i in range(_MOST_IN_REGISTERS))
        # The entry point has checked the version, so this is a zero that LLVM cannot see through.
        difference = scalar.checked(self._call[Word.VERSION] - VERSION, _VARIABLES_PER_ARRAY, "the version")
        zero = self.let(scalar.Var("zero"), difference)
        while True:
            array = self.allocate("extents", [2 * _VARIABLES_PER_ARRAY], int64)
            yield from ((array[zero + i], array[i]) for i in range(_VARIABLES_PER_ARRAY))
