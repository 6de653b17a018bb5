"""Scalar expressions as CUDA C. An index is 32 bits wide wherever its bounds allow, which is far quicker."""

from __future__ import annotations

import math
from collections import ChainMap, Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from baton import scalar
from baton.backends.artifacts import Fault
from baton.backends.cuda.codegen.storage import SHUFFLE
from baton.base.dtype import DType, bool_, float16, float32, float64, index
from baton.base.errors import UnsupportedError
from baton.base.names import Names
from baton.base.node import Recursion, each, post_order, trampoline
from baton.scalar import Buffer, Checked, Const, Expr, Facts, Foreign, Load, Op, Prim, Sum, Var, meaning

_INFIX = {
    Op.ADD: "+", Op.SUB: "-", Op.MUL: "*", Op.DIV: "/",
    Op.LT: "<", Op.LE: "<=", Op.EQ: "==", Op.NE: "!=",
    Op.AND: "&", Op.OR: "|", Op.XOR: "^",
}  # fmt: skip
_ON_INTEGERS = {Op.MIN: "lesser", Op.MAX: "greater", Op.ABS: "magnitude"}
_ON_FLOATS = {Op.ABS: "fabs", Op.TRUNCMOD: "fmod"}
_MATHS = {
    *(op.value for op in meaning.FLOAT_FUNCTIONS if op is not Op.DIV),
    *("pow", "fabs", "fmod", "fmin", "fmax", "exp2", "cbrt"),
    *("hypot", "erfc", "lgamma", "tgamma", "round", "copysign"),
}
_MADE_EXACT = {"pow", "exp2", "log2", "log10", "cbrt", "hypot", "tgamma"}
"""maths.cuh has versions of these that are exact wherever the result can be represented."""

_LONGEST = 72
"""An expression of more characters than this gets a name."""

_Known = ChainMap[Expr, str]


def type_name(dtype: DType) -> str:
    return "i64" if dtype is index else dtype.short


class ExpressionWriter:
    """Writes the expressions of one CUDA function, and the lines that they need."""

    def __init__(self, faults: list[Fault], facts: Facts, swizzled: Collection[Buffer]) -> None:
        self.faults, self.facts, self.swizzled = faults, facts, swizzled
        self.lines: list[str] = []
        self.given: dict[Expr, str] = {}
        """Values that are already at hand."""
        self._names, self._depth = Names(), 1
        self._uses = Counter[Expr]()

    def name(self, thing: Var | Buffer) -> str:
        """Return a variable's name in C.

        It ends in an underscore, as no keyword or function of CUDA's does.
        """
        return self._names.of(thing, thing.name) + "_"

    def element(self, buffer: Buffer, position: str) -> str:
        if buffer in self.swizzled:
            position = f"swizzled<{type_name(buffer.dtype)}>({position})"
        return f"{self.name(buffer)}[{position}]"

    def line(self, text: str) -> None:
        self.lines.append("  " * self._depth + text)

    @contextmanager
    def braces(self, header: str = "") -> Iterator[None]:
        self.line(f"{header} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    def named(self, text: str, type: str = "auto") -> str:
        self.line(f"const {type} {(name := self.name(Var('t')))} = {text};")
        return name

    def index_type(self, *parts: Expr) -> str:
        return "i32" if max(map(self._magnitude, parts)) < 2**31 - 2**11 else "i64"

    def _magnitude(self, e: Expr) -> float:
        """Return a bound on an index, and on each partial sum or product on the way to it."""
        if isinstance(e, Sum):
            return abs(e.offset) + sum(
                abs(weight) * max(self._magnitude(atom), 1) for atom, weight in e.terms
            )
        if e.head is Op.MUL:
            return math.prod(max(self._magnitude(factor), 1) for factor in e.operands)
        return max(map(abs, self.facts.bounds(e)))

    def values(self, *roots: Expr) -> list[str]:
        """Return the C text of each expression, after emitting any lines that those need."""
        self._uses = Counter(x for e in scalar.walk(*roots) for x in e.operands)
        known = ChainMap({}, self.given)
        return [trampoline(self._value(e, known)) for e in roots]

    def value(self, e: Expr) -> str:
        return self.values(e)[0]

    def _value(self, e: Expr, known: _Known) -> Recursion[str]:
        if isinstance(e, Const):
            return _literal(e)
        if e in known:
            return known[e]
        if isinstance(e, Var):
            return self.name(e)
        if isinstance(e, Prim) and e.op is Op.SELECT:
            text = yield self._choose(e, known)
        else:
            text = self._combined(e, list((yield from each(self._value(x, known) for x in e.operands))))
        is_named = not text.isidentifier() and (self._uses[e] > 1 or len(text) > _LONGEST)
        known[e] = self.named(text) if is_named else text
        return known[e]

    def _combined(self, e: Expr, args: list[str]) -> str:
        match e:
            case Load(buffer):
                return self.element(buffer, args[0])
            case Sum():
                return _sum(e, self._widened(e, args))
            case Checked():
                position = self.named(args[0], "i64")
                fault = Fault(e.site.what, e.site.origin, is_index=True)
                self.fail_if(f"u64({position}) >= u64(greater<i64>({args[1]}, 0))", fault, position, args[1])
                return f"{self.index_type(e)}({position})"
            case Foreign(name) if name == SHUFFLE or name in _MATHS or name.removesuffix("f") in _MATHS:
                return _call(name, args)
            case Foreign(name):
                raise UnsupportedError(f"a GPU has no C function {name!r}")
        assert isinstance(e, Prim)
        if e.op in (Op.CAST, Op.BITCAST):
            return _converted(e, args[0])
        return self._on_indices(e, args) if e.dtype is index else _primitive(e, args)

    def _widened(self, e: Expr, args: list[str]) -> list[str]:
        return args if self.index_type(e) == "i32" else [f"i64({x})" for x in args]

    def _on_indices(self, e: Prim, args: list[str]) -> str:
        type = self.index_type(e, *e.args)
        if e.op is Op.MUL:
            return f"({' * '.join(self._widened(e, args))})"
        if e.op in (Op.FLOORDIV, Op.FLOORMOD):
            (lowest, _), (least, _) = map(self.facts.bounds, e.args)
            if lowest >= 0 and least > 0:
                unsigned, sign = type.replace("i", "u"), "/" if e.op is Op.FLOORDIV else "%"
                return f"{self.index_type(e)}({unsigned}({args[0]}) {sign} {args[1]})"
        return f"{_ON_INTEGERS.get(e.op, e.op.value)}<{type}>({', '.join(args)})"

    def _choose(self, e: Prim, known: _Known) -> Recursion[str]:
        """Write a choice.

        Only the side that is picked may be evaluated, so the lines of each stay under the condition.
        """
        test, outer = (yield self._value(e.args[0], known)), self.lines
        type = self.index_type(e) if e.dtype is index else type_name(e.dtype)
        is_guard = _has_effects(e.args[1:], known)
        sides = []
        for side in e.args[1:]:
            self.lines = [] if is_guard else outer
            sides.append(((yield self._value(side, known.new_child() if is_guard else known)), self.lines))
        self.lines = outer
        if not is_guard or not any(lines for _, lines in sides):
            return f"{type}({test} ? {sides[0][0]} : {sides[1][0]})"
        self.line(f"{type} {(result := self.name(Var('chosen')))};")
        for header, (value, lines) in zip((f"if ({test})", "else"), sides, strict=True):
            with self.braces(header):
                self.lines += ["  " + line for line in lines]
                self.line(f"{result} = {value};")
        return result

    def fail_if(self, broken: str, fault: Fault, value: str = "0", limit: str = "0") -> None:
        if fault not in self.faults:
            self.faults.append(fault)
        site = self.faults.index(fault) + 1
        self.line(f"if ({broken}) {{ report(fault, step, {site}, {value}, {limit}); {self.leave()} }}")

    def leave(self) -> str:
        """Return the statements with which a thread gives up."""
        raise NotImplementedError


def _has_effects(sides: Sequence[Expr], known: _Known) -> bool:
    parts = post_order(sides, lambda e: () if e in known else e.operands)
    return any(isinstance(e, Load | Checked) and e not in known for e in parts)


def _literal(e: Const) -> str:
    value, dtype = e.value, e.dtype
    if dtype is bool_:
        return "true" if value else "false"
    if dtype is index and abs(value) < 2**31:
        return str(value)
    if dtype.is_float and dtype.size >= 4 and math.isfinite(value):
        return f"{np.float32(value)!s}f" if dtype is float32 else repr(value)
    if not dtype.is_float and abs(value) < 2**31:
        return f"{dtype.short}({value})"
    bits = f"u{8 * dtype.size}({np.array(value, dtype.numpy).view(f'u{dtype.size}').item():#x}u)"
    return f"bitcast<{type_name(dtype)}>({bits})"


def _sum(e: Sum, atoms: list[str]) -> str:
    terms = [(w, x if abs(w) == 1 else f"{x} * {abs(w)}") for (_, w), x in zip(e.terms, atoms, strict=True)]
    terms += [(e.offset, str(abs(e.offset)))] if e.offset else []
    return "(" + " ".join(f"{'-' if w < 0 else '+'} {x}" for w, x in terms).removeprefix("+ ") + ")"


def _converted(e: Prim, x: str) -> str:
    source, type = e.args[0].dtype, type_name(e.dtype)
    if e.op is Op.BITCAST:
        return f"bitcast<{type}>({x})"
    if float16 in (source, e.dtype):
        return f"{'from' if source is float16 else 'to'}_half({x})"
    return f"saturate<{type}>({x})" if source.is_float and e.dtype.is_integer else f"{type}({x})"


def _primitive(e: Prim, args: list[str]) -> str:
    op, source = e.op, e.args[0].dtype
    if op is Op.NOT:
        return f"!{args[0]}" if source is bool_ else f"{source.short}(~{args[0]})"
    if e.dtype is bool_ and source in (float32, float64):
        args = [x if isinstance(arg, Const) else f"fenced({x})" for x, arg in zip(args, e.args, strict=True)]
    if op in _INFIX and (source.is_float or op not in (Op.ADD, Op.SUB, Op.MUL)):
        text = f"({args[0]} {_INFIX[op]} {args[1]})"
        return type_name(e.dtype) + text if op in meaning.BIT_FUNCTIONS else text
    if not source.is_float:
        return f"{_ON_INTEGERS.get(op, op.value)}<{source.short}>({', '.join(args)})"
    if op is Op.NEG:
        return f"(- {args[0]})"
    return _call(_ON_FLOATS.get(op, op.value) + "f" * (source is float32), args)


def _call(function: str, args: list[str]) -> str:
    prefix = "exact_" if function.removesuffix("f") in _MADE_EXACT else ""
    return f"{prefix}{function}({', '.join(args)})"
