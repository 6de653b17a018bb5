"""What is known, while importing, of the elements of tensors.

Exporters compute shapes with ordinary operators: Shape, then Gather, Mul and Concat, then Reshape. Following
that arithmetic on symbolic extents turns it into attributes, so that one compile serves every size.
It is followed on demand and on core operators, so converters need do nothing to take part.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from baton import ops, scalar
from baton.base.dtype import Array, DType, bool_, index, int64
from baton.base.node import post_order
from baton.frontends.onnx import ratios
from baton.graph import Call, Constant, GetItem, Node, Operator, TensorType, Var, constant
from baton.graph.reference import apply_operator
from baton.graph.types import tensors_in
from baton.ops.elementwise import as_dtype
from baton.scalar import Expr, Extent, Facts, Op, normal

_MOST_ELEMENTS = 1 << 22
_LONGEST_SHAPE = 64


@dataclass(frozen=True)
class Unknown:
    reason: str
    """Completes "it must be known, but ..."."""


class KnownValues:
    """Elements are held in NumPy arrays. One with a symbol in it has dtype `object`, and no other has."""

    def __init__(self) -> None:
        self._values: dict[Node, Any] = {}
        self._symbolic: set[Node] = set()

    def contents(self, value: Node) -> Array | Unknown:
        for n in post_order([value], lambda n: () if n in self._values else n.operands):
            if n not in self._values:
                found = _evaluate(n, [self._values[operand] for operand in n.operands])
                if isinstance(found, Unknown):
                    return found
                self._values[n] = found
        contents: Array = self._values[value]
        return contents

    def elements(self, value: Node) -> list[Extent | None]:
        """Those of an integer vector, with None for each that is not known. A shape is often partly known."""
        found: list[Extent | None] = []
        pending = [value]
        while pending:
            if not isinstance(contents := self.contents(part := pending.pop()), Unknown):
                found += contents.ravel().tolist()
            elif part.head is ops.concatenate or (part.head is ops.cast and _keeps_extents(part)):
                pending += reversed(part.operands)
            else:
                found += [None] * math.prod(map(int, part.shape))
        return found

    def tensor(self, elements: Any, dtype: DType = int64) -> Node:
        """A graph value that holds an extent, or an array of them."""
        array = np.array(elements, object)
        if not any(isinstance(element, Expr) for element in array.flat):
            return constant(array, dtype)
        vector = as_dtype(ops.extents(values=array.ravel()), dtype)
        value = vector if array.ndim == 1 else ops.reshape(vector, shape=array.shape)
        self._values[value] = array
        self._symbolic.add(value)
        return value

    def folded(self, result: Node, inputs: Sequence[Node]) -> Node:
        """`result` without its history, if that is shape arithmetic.

        So `shape[-1]` is a constant wherever that extent is known, even if the batch is not.
        """
        others = [x for x in inputs if x not in self._symbolic]
        if len(others) == len(inputs) or not all(isinstance(x, Constant) for x in others):
            return result
        if not isinstance(result.type, TensorType):
            return result
        if not result.dtype.is_integer or not _is_within(result, _LONGEST_SHAPE):
            return result
        elements = self.contents(result)
        return result if isinstance(elements, Unknown) else self.tensor(elements, result.dtype)


def _evaluate(n: Node, operands: list[Any]) -> Any:
    match n:
        case Constant(array):
            return array
        case Var(name):
            return Unknown(f"it depends on the elements of the input {name!r}")
        case Call(op) if op.on_containers:
            return Unknown("it comes out of a sequence or an optional")
        case GetItem(_, position):
            return operands[0][position]
        case Call(op, _, attrs) if op is ops.extents:
            return _settled(np.array(attrs["values"], object), n)
        case Call(op, _, attrs) if not attrs.symbols and _is_within(n, _MOST_ELEMENTS):
            if not any(map(_is_symbolic, operands)):
                return apply_operator(op, operands, attrs, n.span)
            if (result := _apply_to_symbols(n, operands)) is not None:
                return result
    return Unknown(f"Baton cannot work out {n.span}")


def _is_within(value: Node, elements: int) -> bool:
    assert value.type is not None
    return all(t.is_static and math.prod(map(int, t.shape)) <= elements for t in tensors_in(value.type))


def _is_symbolic(array: Array) -> bool:
    return bool(array.dtype == object)


def _settled(elements: Any, value: Node) -> Array:
    """The elements of `value` simplified, and in its own dtype if no symbol is left."""
    array = np.asarray(np.frompyfunc(_simplified, 1, 1)(elements), object)
    if any(isinstance(element, Expr | ratios.Ratio) for element in array.flat):
        return array
    return (array if value.dtype.is_float else array.astype(np.int64)).astype(value.dtype.numpy)


def _simplified(element: Extent) -> Extent:
    if not isinstance(element, Expr):
        return element
    if element.dtype is index:
        return scalar.as_extent(scalar.simplify(element))
    verdict = Facts().decide(element)
    return element if verdict is None else verdict


def _apply_to_symbols(call: Call, operands: list[Array]) -> Any:
    """None where the operator, or the dtype, is not one of shape arithmetic."""
    op, x = call.op, operands[0]
    if op in _REARRANGING:
        return (
            _rearrange(call, operands, []) if op is ops.concatenate else _rearrange(call, [x], operands[1:])
        )
    if op is ops.cast and (_keeps_extents(call) or call.dtype is call.args[0].dtype):
        return x
    if call.dtype.is_float or any(operand.dtype.is_float for operand in call.args):
        return None if (exact := ratios.apply(call, operands)) is None else _settled(exact, call)
    if op in _REDUCING and call.dtype is not bool_:
        fold = np.frompyfunc(_ARITHMETIC[_REDUCING[op]], 2, 1)
        folded = functools.reduce(
            lambda total, axis: fold.reduce(total, axis, keepdims=True), call.attrs["axes"], x
        )
        return _settled(folded.reshape(tuple(map(int, call.shape))), call)
    function = (_LOGIC if call.args[-1].dtype is bool_ else _ARITHMETIC).get(op)
    if function is None:
        return None
    return _settled(np.frompyfunc(function, len(operands), 1)(*operands), call)


def _keeps_extents(cast: Node) -> bool:
    """An extent is taken to fit any type of 32 bits or more: a model that casts one assumes so too."""
    return cast.operands[0].dtype.is_integer and cast.dtype.kind == "int" and cast.dtype.bits >= 32


def _rearrange(call: Call, data: Sequence[Array], indices: Sequence[Array]) -> Any:
    """The operator's own reference moves the elements' positions, and the elements follow."""
    if any(map(_is_symbolic, indices)):
        return None
    elements = np.concatenate([x.astype(object).ravel() for x in data])
    ends = np.cumsum([x.size for x in data])
    positions = [np.arange(end - x.size, end).reshape(x.shape) for x, end in zip(data, ends, strict=True)]
    moved = apply_operator(call.op, [*positions, *indices], call.attrs, call.span)
    if isinstance(moved, tuple):
        return tuple([_settled(elements[part], call.args[0]) for part in moved])
    return _settled(elements[moved], call)


def _primitive(op: Op) -> Callable[..., Expr]:
    return functools.partial(scalar.apply, op)


def cancelled(dividend: Extent, divisor: Extent) -> Extent | None:
    """The quotient with no division in it, if they visibly divide. ONNX leaves a divisor of 0 undefined."""
    above, below = scalar.as_expr(dividend), scalar.as_expr(divisor)
    for atom, coefficient in normal.split(below)[0].items():
        guess = normal.take_multiples(above, atom * coefficient)[0]
        if guess * below is above:
            return scalar.as_extent(guess)
    return None


def _divide(a: Extent, b: Extent) -> Extent:
    """Extents are seldom negative, and a plain quotient can equal those in other operators' types."""
    if (quotient := cancelled(a, b)) is not None:
        return quotient
    is_plain = Facts().prove(scalar.all_of([a >= 0, b >= 0]))
    return scalar.apply(Op.FLOORDIV if is_plain else Op.TRUNCDIV, a, b)


_REARRANGING = {
    *(ops.reshape, ops.transpose, ops.squeeze, ops.unsqueeze, ops.broadcast_to, ops.tile, ops.flip),
    *(ops.concatenate, ops.split, ops.slice_, ops.take, ops.take_along, ops.gather_nd),
}

_REDUCING = {
    ops.reduce_sum: ops.add,
    ops.reduce_product: ops.multiply,
    ops.reduce_max: ops.maximum,
    ops.reduce_min: ops.minimum,
}

_ARITHMETIC: dict[Operator, Callable[..., Any]] = {
    ops.add: operator.add,
    ops.subtract: operator.sub,
    ops.multiply: operator.mul,
    ops.divide: _divide,
    ops.floor_divide: _primitive(Op.FLOORDIV),
    ops.floor_mod: _primitive(Op.FLOORMOD),
    ops.trunc_mod: _primitive(Op.TRUNCMOD),
    ops.negative: operator.neg,
    ops.abs_: abs,
    ops.maximum: scalar.maximum,
    ops.minimum: scalar.minimum,
    ops.clip: lambda x, low, high: scalar.minimum(scalar.maximum(x, low), high),
    ops.equal: scalar.equal,
    ops.less: operator.lt,
    ops.less_equal: operator.le,
    ops.greater: operator.gt,
    ops.greater_equal: operator.ge,
    ops.where: scalar.select,
}

_LOGIC: dict[Operator, Callable[..., Any]] = {
    ops.bitwise_not: _primitive(Op.NOT),
    ops.bitwise_and: _primitive(Op.AND),
    ops.bitwise_or: _primitive(Op.OR),
}
