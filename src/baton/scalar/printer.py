"""Scalar expressions as Python text."""

from __future__ import annotations

import keyword
import math
import struct
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from baton.base.dtype import bool_, float32, float64, index
from baton.base.names import Names
from baton.base.node import post_order
from baton.scalar.expr import Buffer, Checked, Const, Expr, Foreign, Load, Op, Prim, Reduce, Reducer, Sum, Var

_CHOICE, _COMPARISON, _OR, _XOR, _AND, _SHIFT, _SUM, _PRODUCT, _PREFIX, ATOM = range(10)
INFIX = {
    Op.LT: ("<", _COMPARISON),
    Op.LE: ("<=", _COMPARISON),
    Op.EQ: ("==", _COMPARISON),
    Op.NE: ("!=", _COMPARISON),
    Op.OR: ("|", _OR),
    Op.XOR: ("^", _XOR),
    Op.AND: ("&", _AND),
    Op.SHL: ("<<", _SHIFT),
    Op.SHR: (">>", _SHIFT),
    Op.ADD: ("+", _SUM),
    Op.SUB: ("-", _SUM),
    Op.MUL: ("*", _PRODUCT),
    Op.DIV: ("/", _PRODUCT),
    Op.FLOORDIV: ("//", _PRODUCT),
    Op.FLOORMOD: ("%", _PRODUCT),
}
_LONGEST_REPEATED = 80
"""Characters. A longer part that is used twice gets a name, as in `(t := ..., t * t)[-1]`."""

# Python's parser refuses 200 nested parentheses, and a few thousand terms in a row.
_DEEPEST_INDEX = 64
_LONGEST_RUN = 256

_MOST_PARTS_IN_BRIEF = 40

Text = tuple[str, int]
"""Source, and how tightly its outermost operator binds."""


class Printer:
    """Remembers the names that it has given, so that one printer can serve a whole function."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self._names = Names([*keyword.kwlist, *reserved])

    def name(self, thing: Var | Buffer | Reducer) -> str:
        return self._names.of(thing, thing.name)

    def listed(self, roots: Iterable[Expr | int]) -> str:
        return ", ".join(map(self.expr, roots))

    def expr(self, root: Expr | int) -> str:
        if isinstance(root, int):
            return str(root)
        parts = list(post_order([root], lambda e: e.operands))
        uses = Counter(operand for e in parts for operand in e.operands)
        texts: dict[Expr, Text] = {}
        depths: dict[Expr, int] = {}
        definitions = []
        for e in parts:
            text, _ = texts[e] = self._node(e, [texts[operand] for operand in e.operands])
            if root.height >= _DEEPEST_INDEX and e.dtype is index:
                depths[e] = 1 + max([depths.get(operand, 0) for operand in e.operands], default=0)
            is_too_deep = depths.get(e, 0) >= _DEEPEST_INDEX
            # Written out at each use, a chain of shared parts would double in length with each link.
            if is_too_deep or (uses[e] > 1 and len(text) > _LONGEST_REPEATED):
                depths[e] = 0
                texts[e] = (name := self._names.of(e, "t")), ATOM
                definitions.append(f"{name} := {text}")
        return f"({', '.join([*definitions, texts[root][0]])})[-1]" if definitions else texts[root][0]

    def outline(self, e: Expr, levels: int) -> Text:
        """Write only the outermost `levels` of operations."""
        if len(e.operands) > (_MOST_PARTS_IN_BRIEF if levels else 0):
            return "...", ATOM
        return self._node(e, [self.outline(operand, levels - 1) for operand in e.operands])

    def _node(self, e: Expr, parts: Sequence[Text]) -> Text:
        listed = ", ".join(text for text, _ in parts)
        match e:
            case Var():
                return self.name(e), ATOM
            case Const():
                return _literal(e)
            case Sum():
                return _sum(e, parts)
            case Load():
                return f"{self.name(e.buffer)}[{listed or '()'}]", ATOM
            case Foreign():
                return (
                    f"call_extern({', '.join(filter(None, [repr(str(e.dtype)), repr(e.name), listed]))})",
                    ATOM,
                )
            case Checked():
                is_plain = e.site.what.startswith(("the index on axis", "an index"))
                return f"checked({listed}{'' if is_plain else f', {e.site.what!r}'})", ATOM
            case Reduce():
                count = len(e.axes)
                loops = " ".join(
                    f"for {self.name(k)} in range({n})" for k, (n, _) in zip(e.axes, parts, strict=False)
                )
                values = ", ".join(text for text, _ in parts[count:])
                if len(e.values) == 1:
                    return f"{e.reducer.name}({values} {loops})", ATOM
                return f"{e.reducer.name}(({values}) {loops})[{e.part}]", ATOM
            case Prim(Op.SELECT):
                test, then, otherwise = (_within(part, _COMPARISON) for part in parts)
                return f"{then} if {test} else {otherwise}", _CHOICE
            case Prim(Op.CAST):
                return f"{e.dtype}({listed})", ATOM
            case Prim(Op.BITCAST):
                return f"bitcast({listed}, {e.dtype})", ATOM
            case Prim(Op.NEG | Op.NOT):
                return ("-" if e.op is Op.NEG else "~") + _within(parts[0], _PREFIX), _PREFIX
            case Prim(op) if op in INFIX:
                symbol, level = INFIX[op]
                first = _within(parts[0], level + (level == _COMPARISON))
                return f" {symbol} ".join([first, *(_within(part, level + 1) for part in parts[1:])]), level
        assert isinstance(e, Prim)
        return f"{e.op.value}({listed})", ATOM


def brief(extent: Expr | int) -> str:
    """Return the text of an extent for a message, with `...` for the inner parts of a very large one."""
    if not isinstance(extent, Expr):
        return str(extent)
    parts = dict.fromkeys([extent])
    pending = [extent]
    while pending and len(parts) <= _MOST_PARTS_IN_BRIEF:
        new = [x for x in pending.pop().operands[: _MOST_PARTS_IN_BRIEF + 1] if x not in parts]
        parts.update(dict.fromkeys(new))
        pending += new
    return str(extent) if len(parts) <= _MOST_PARTS_IN_BRIEF else Printer().outline(extent, levels=3)[0]


def _within(part: Text, level: int) -> str:
    return part[0] if part[1] >= level else f"({part[0]})"


def _literal(e: Const) -> Text:
    if e.dtype is bool_:
        return str(bool(e.value)), ATOM
    if isinstance(e.literal, bytes) and math.isnan(e.value) and e.literal != struct.pack("d", math.nan):
        return f"{e.dtype}('nan', {struct.unpack('Q', e.literal)[0]:#x})", ATOM
    digits = str(np.float32(e.value)) if e.dtype.is_float and e.dtype is not float64 else repr(e.value)
    if e.dtype is index or (e.dtype is float32 and np.isfinite(e.value)):
        return digits, _PREFIX if digits.startswith("-") else ATOM
    return f"{e.dtype}({digits if np.isfinite(float(e.value)) else repr(digits)})", ATOM


def _sum(e: Sum, parts: Sequence[Text]) -> Text:
    pieces = [
        (c < 0, _within(part, _PRODUCT) + (f" * {abs(c)}" if abs(c) != 1 else ""))
        for part, (_, c) in zip(parts, e.terms, strict=True)
    ]
    if e.offset:
        pieces.append((e.offset < 0, str(abs(e.offset))))
    pieces.sort(key=lambda piece: piece[0])
    while len(pieces) > _LONGEST_RUN:
        starts = range(0, len(pieces), _LONGEST_RUN)
        pieces = [(False, f"({_signed_terms(pieces[i : i + _LONGEST_RUN])})") for i in starts]
    return _signed_terms(pieces), _SUM if len(pieces) > 1 else _PRODUCT


def _signed_terms(pieces: Sequence[tuple[bool, str]]) -> str:
    (negated, text), *rest = pieces
    if negated:
        text = f"-{text}" if text.isidentifier() else f"-({text})"
    return text + "".join(f" {'-' if minus else '+'} {piece}" for minus, piece in rest)
