"""PyTorch's symbolic numbers, as extents or as 0-d tensors.

Every symbolic number in a traced graph comes with its formula in the program's symbols. Translating that
formula stands in for converting the nodes that computed it.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import sympy
import torch

from baton import graph, ops, scalar
from baton.base.dtype import DType, bool_, float64, int64
from baton.base.errors import UnsupportedError
from baton.base.node import post_order
from baton.frontends.bindings import Bindings
from baton.frontends.builders import reshape
from baton.graph import Node
from baton.ops.creation import extent_as_value
from baton.ops.elementwise import as_dtype
from baton.scalar import Expr, Extent

Symbolic = torch.SymInt | torch.SymFloat | torch.SymBool

# By the name of a formula's class: what it does to extents, and what it does to tensors.
_FUNCTIONS: dict[str, tuple[Callable[..., Any] | None, Callable[..., Node]]] = {
    "Add": (operator.add, ops.add),
    "Mul": (operator.mul, ops.multiply),
    "Max": (scalar.maximum, ops.maximum),
    "Min": (scalar.minimum, ops.minimum),
    "Abs": (abs, ops.abs_),
    **dict.fromkeys(["FloorDiv", "CleanDiv"], (operator.floordiv, ops.floor_divide)),
    **dict.fromkeys(["Mod", "PythonMod"], (operator.mod, ops.floor_mod)),
    **dict.fromkeys(["Pow", "PowByNatural", "FloatPow"], (None, ops.power)),
    **dict.fromkeys(["FloatTrueDiv", "IntTrueDiv"], (None, ops.divide)),
    **dict.fromkeys(["ToFloat", "Identity"], (None, lambda x: x)),
    **dict.fromkeys(["FloorToInt", "floor"], (None, ops.floor)),
    **dict.fromkeys(["CeilToInt", "ceiling"], (None, ops.ceil)),
    **dict.fromkeys(["TruncToInt", "TruncToFloat"], (None, ops.trunc)),
    "RoundToInt": (None, ops.rint),
    **{
        f"OpaqueUnaryFn_{name}": (None, getattr(ops, name))
        for name in ("sqrt", "exp", "log", "log2", "sin", "cos", "tan", "sinh", "cosh", "tanh", "atan")
    },
    "Equality": (scalar.equal, ops.equal),
    "Unequality": (lambda a, b: a.ne(b), ops.not_equal),
    "StrictLessThan": (operator.lt, ops.less),
    "LessThan": (operator.le, ops.less_equal),
    "StrictGreaterThan": (operator.gt, ops.greater),
    "GreaterThan": (operator.ge, ops.greater_equal),
    **dict.fromkeys(["And", "BitwiseFn_bitwise_and"], (operator.and_, ops.bitwise_and)),
    **dict.fromkeys(["Or", "BitwiseFn_bitwise_or"], (operator.or_, ops.bitwise_or)),
    "Not": (operator.invert, ops.bitwise_not),
}
_ROUNDINGS: dict[str, Callable[[Expr, Expr], Expr]] = {
    "FloorToInt": operator.floordiv,
    "CeilToInt": lambda a, b: (a + b - 1) // b,
    "TruncToInt": lambda a, b: scalar.apply(scalar.Op.TRUNCDIV, a, b),
}
_FINEST_FRACTION = 1 << 10
"""An extent times a multiple of one over this is exact in float64, so integers give the same answer."""


def symbols_in(traced: Any) -> set[sympy.Symbol]:
    """Return the symbols in a traced number, in a traced tensor's shape, or in a list of those."""
    if isinstance(traced, tuple | list):
        return {symbol for x in traced for symbol in symbols_in(x)}
    if isinstance(traced, torch.Tensor):
        return symbols_in(traced.shape)
    return set(traced.node.expr.free_symbols) if isinstance(traced, Symbolic) else set()


class _NeedsFloats(Exception):
    """A formula is not index arithmetic."""


class Symbols:
    def __init__(self, bindings: Bindings) -> None:
        self._bindings = bindings
        self._extents: dict[sympy.Symbol, Extent] = {}
        self._data: dict[sympy.Symbol, tuple[Node, bool]] = {}
        """Numbers that are in a tensor, and whether each may be negative."""
        self._solutions: dict[sympy.Basic, sympy.Basic] = {}
        """What stands for a term of an input's extent, if the extent does not tell each of its symbols."""

    def knows(self, number: Any) -> bool:
        return not self._unknowns(number)

    def has_extents(self, formula: sympy.Basic) -> bool:
        return bool(formula.free_symbols <= self._extents.keys())

    def _unknowns(self, number: Any) -> list[sympy.Symbol]:
        symbols = number.node.expr.free_symbols if isinstance(number, Symbolic) else ()
        return [s for s in symbols if s not in self._extents and s not in self._data]

    def learn(self, size: Any, extent: Extent) -> None:
        """Take it that `size`, which may be `2 * n + 1` for a new symbol n, is `extent`."""
        if len(unknowns := self._unknowns(size)) == 1:
            offset, term = size.node.expr.as_coeff_Add()
            factor, symbol = term.as_coeff_Mul()
            if symbol == unknowns[0]:
                self._extents[symbol] = scalar.as_extent((extent - int(offset)) // int(factor))

    def learn_as_a_whole(self, size: Any, extent: Extent) -> None:
        """Take it that `size` is `extent`, though it is a formula such as `m + n` of unknown symbols."""
        if unknowns := self._unknowns(size):
            formula, whole = size.node.expr, sympy.Dummy(integer=True, nonnegative=True)
            term = next(x for x in formula.as_ordered_terms() if x.has(*unknowns))
            self._solutions.setdefault(term, whole - (formula - term))
            self._extents[whole] = extent

    def learn_from_data(self, number: Any, value: Node) -> None:
        """Take it that `number` is the one element of `value`."""
        for symbol in self._unknowns(number):
            if number.node.expr == symbol:
                bounds = number.node.shape_env.var_to_range.get(symbol)
                vector = reshape(as_dtype(value, int64 if symbol.is_integer else float64), (1,))
                self._data[symbol] = vector, bounds is None or bool(bounds.lower < 0)
            elif isinstance(number, torch.SymBool):  # Its formula is `symbol == 1`.
                self._data[symbol] = reshape(as_dtype(value, int64), (1,)), False

    def shape(self, sizes: Sequence[Any]) -> list[Extent]:
        return list(map(self.extent, sizes))

    def extent(self, number: Any) -> Extent:
        """Of an integer or a boolean. What depends on data is read while the program runs."""
        if not isinstance(number, Symbolic):
            return int(number)
        return scalar.as_extent(self.formula(number.node.expr))

    def formula(self, root: sympy.Basic) -> Expr:
        root = root.xreplace(self._solutions)
        done: dict[sympy.Basic, Expr] = {}
        for e in post_order([root], lambda e: e.args if _is_on_integers(e) else ()):
            try:
                done[e] = scalar.as_expr(self._step(e, done))
            except _NeedsFloats:
                value = self._tensor(e)
                (read,) = self._bindings.read(reshape(as_dtype(value, int64), (1,)), not _is_natural(e))
                done[e] = scalar.equal(read, 1) if value.dtype is bool_ else scalar.as_expr(read)
        return done[root]

    def _step(self, e: sympy.Basic, done: dict[sympy.Basic, Expr]) -> Extent | bool:
        name = type(e).__name__
        if e.is_Integer or e in (sympy.true, sympy.false):
            return int(e) if e.is_Integer else bool(e)
        if e in self._extents:
            return self._extents[e]
        if e in self._data:
            return self._bindings.read(*self._data[e])[0]
        if name in _ROUNDINGS:
            return _ROUNDINGS[name](*self._fraction(e.args[0]))
        if _is_on_integers(e):
            args = [done[arg] for arg in e.args]
            if e.is_Pow or name == "PowByNatural":
                if e.args[1].is_Integer and e.args[1] > 0:
                    return scalar.volume(args[:1] * int(e.args[1]))
            elif (function := _FUNCTIONS.get(name, (None,))[0]) is not None:
                return functools.reduce(function, args) if len(args) > 1 else function(*args)
        raise _NeedsFloats

    def _fraction(self, e: sympy.Basic) -> tuple[Expr, Expr]:
        """The numerator and the positive denominator of a float that is exactly their quotient."""
        factor, rest = e.as_coeff_Mul()
        ratio, name = Fraction(float(factor)), type(rest).__name__
        if name == "ToFloat" and ratio.denominator <= _FINEST_FRACTION:
            return self.formula(rest.args[0]) * ratio.numerator, scalar.as_expr(ratio.denominator)
        if name == "IntTrueDiv" and ratio == 1 and rest.args[1].is_positive:
            return self.formula(rest.args[0]), self.formula(rest.args[1])
        raise _NeedsFloats

    def depends_on_data(self, number: Symbolic) -> bool:
        return not self._data.keys().isdisjoint(number.node.expr.free_symbols)

    def tensor(self, number: Symbolic) -> Node:
        """As a 0-d int64, float64 or bool."""
        return self._tensor(number.node.expr.xreplace(self._solutions))

    def _tensor(self, root: sympy.Basic) -> Node:
        done: dict[sympy.Basic, Node] = {}
        for e in post_order([root], lambda e: e.args):
            if type(e).__name__ == "ExprCondPair":
                continue
            dtype, args = _dtype_of(e), [done[arg] for arg in e.args if arg in done]
            if isinstance(e, sympy.Piecewise):
                value = as_dtype(done[e.args[-1].expr], dtype)
                for case in reversed(e.args[:-1]):
                    value = ops.where(done[case.cond], as_dtype(done[case.expr], dtype), value)
            elif e in self._extents:
                value = extent_as_value(self._extents[e], int64)
            elif e in self._data:
                value = reshape(self._data[e][0], ())
            elif e.is_Atom and not e.is_Symbol:
                value = graph.constant({bool_: bool, int64: int, float64: float}[dtype](e), dtype)
            elif type(e).__name__ in _FUNCTIONS:
                if float64 in (dtype, *(x.dtype for x in args)):
                    args = [as_dtype(x, float64) for x in args]
                function = _FUNCTIONS[type(e).__name__][1]
                value = functools.reduce(function, args) if len(args) > 1 else function(*args)
            else:
                raise UnsupportedError(f"Baton cannot work out {e} from the program's inputs")
            done[e] = as_dtype(value, dtype)
        return done[root]


def _dtype_of(e: sympy.Basic) -> DType:
    return bool_ if not isinstance(e, sympy.Expr) else int64 if e.is_integer else float64


def _is_natural(e: sympy.Basic) -> bool:
    return _dtype_of(e) is bool_ or bool(e.is_nonnegative)


def _is_on_integers(e: sympy.Basic) -> bool:
    is_function = bool(e.args) and not isinstance(e, sympy.Piecewise)
    return is_function and all(_dtype_of(x) is not float64 for x in (e, *e.args))
