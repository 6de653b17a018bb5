"""Multiply the integers themselves, where a model dequantises both operands of a product first.

That is how static quantisation is usually stored. It comes before folding, which would leave float weights.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from baton import ops
from baton.base.dtype import Array, float32, int8, int32, uint8
from baton.base.rewrite import RuleSet, rule
from baton.graph import Call, Constant, Function, Node, constant, walk
from baton.passes.fold_constants import fold_constants

_MOST_PRODUCTS = 1 << 15
"""This many products of 255 by 255 cannot overflow an int32."""

_LARGEST_SCALE = 2.0**30
"""Between this and its inverse, no product or quotient of three scales overflows or vanishes."""


@dataclass(eq=False)
class _Known:
    constants: set[Node] = field(default_factory=set)
    products: set[Node] = field(default_factory=set)
    """The products that this pass has made: the integer sums times their scale."""

    def scale(self, x: Node) -> Array | None:
        folded = fold_constants(Function((), x)).body if x in self.constants else None
        if not isinstance(folded, Constant):
            return None
        is_fair = (folded.value > 1 / _LARGEST_SCALE) & (folded.value < _LARGEST_SCALE)
        return folded.value if is_fair.all() else None


class _Dequantized(NamedTuple):
    steps: Node
    scale: Array
    """It has the same rank as `steps`."""


def _dequantized(x: Node, known: _Known) -> _Dequantized | None:
    """Match `x` as `(bytes - zero) * scale`."""
    if isinstance(x, Call) and x.op is ops.transpose and x.args[0].head is ops.multiply:
        inner, axes = _dequantized(x.args[0], known), x.attrs["axes"]
        return inner and _Dequantized(ops.transpose(inner.steps, axes=axes), inner.scale.transpose(axes))
    if x.head is not ops.multiply or x.dtype is not float32 or x.operands[0].type is not x.type:
        return None
    centred, factor = x.operands
    terms = centred.operands if centred.head is ops.subtract else (centred,)
    sources = {term.operands[0].dtype if term.head is ops.cast else None for term in terms}
    if sources not in ({int8}, {uint8}) or (scale := known.scale(factor)) is None:
        return None
    first, *zero = (ops.cast(term.operands[0], dtype=int32) for term in terms)
    return _Dequantized(ops.subtract(first, *zero) if zero else first, np.array(scale, ndmin=x.rank))


@rule(ops.conv, ops.matmul)
def multiply_integers(call: Call, known: _Known) -> Node | None:
    """Rewrite a product of two dequantised operands as a product of integers, times one scale."""
    (x, w), is_conv = call.args, call.op is ops.conv
    if (
        w not in known.constants
        or not w.tensor_type.is_static
        or 0 in w.shape
        or not (is_conv or w.rank == 2)
    ):
        return None
    _, depth, *window = map(int, w.shape if is_conv else w.shape[::-1])
    # Fewer channels would not fill the words that the instructions multiply.
    if depth % 4 or not 8 <= depth <= _MOST_PRODUCTS // math.prod(window):
        return None
    if not ((left := _dequantized(x, known)) and (right := _dequantized(w, known))):
        return None
    if left.scale.size != 1 or right.scale.size != right.scale.shape[0 if is_conv else 1]:
        return None
    sums = ops.cast(call.op(left.steps, right.steps, **call.attrs), dtype=float32)
    product = ops.multiply(sums, constant(left.scale.item() * right.scale.reshape(-1, *[1] * len(window))))
    known.products.add(product)
    return product


@rule(ops.divide)
def divide_the_scale(call: Call, known: _Known) -> Node | None:
    """Fold a requantising division into the product's scale, since it costs more than a short product."""
    value, divisor = call.args
    product, *bias = value.operands if value.head is ops.add else (value,)
    if product not in known.products or not known.constants.issuperset(bias) or known.scale(divisor) is None:
        return None
    sums, scale = product.operands
    scaled = ops.multiply(sums, ops.divide(scale, divisor))
    return ops.add(scaled, ops.divide(bias[0], divisor)) if bias else scaled


_RULES = RuleSet[Node, _Known]([multiply_integers, divide_the_scale])


def multiply_quantized(function: Function) -> Function:
    """Rewrite the products of a statically quantised (QDQ) model to multiply integers."""
    known = _Known()
    for n in walk(function.body):
        if isinstance(n, Constant) or (isinstance(n, Call) and known.constants.issuperset(n.args)):
            known.constants.add(n)
    return function.with_body(_RULES.rewrite(function.body, known))
