"""Calls that take or give complex tensors, in terms of their parts."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from baton import ops
from baton.base.dtype import DType, bool_, float64
from baton.frontends.builders import matrix_product, zeros
from baton.frontends.torch.complex_values import Complex, is_complex
from baton.frontends.torch.converters.elementwise import copysign, length_of
from baton.frontends.torch.operation import (
    Operand,
    Operation,
    converter_of,
    converts_complex,
    filled,
    tensor,
)
from baton.graph import Node

Value = Complex | complex | Operand

_LINEAR = {
    (0,): """
        _unsafe_view alias as_strided cat clone cumsum detach diagonal expand flip gather index.Tensor
        index_select lift lift_fresh lift_fresh_copy mean neg permute repeat scalar_tensor select slice
        split_with_sizes squeeze sum unfold unfold_backward unsqueeze view.default
        empty empty_strided empty_permuted prims::broadcast_in_dim prims::squeeze prims::sum prims::view_of
        reflection_pad1d reflection_pad2d reflection_pad3d
        replication_pad1d replication_pad2d replication_pad3d
    """,
    (1,): "full full_like fill",
    (0, 1): "as_strided_scatter diagonal_scatter select_scatter slice_scatter",
    (0, 2): "constant_pad_nd index_put _unsafe_index_put masked_scatter",
    (0, 3): "scatter_add",
    (1, 2): "where.self",
}
"""Operators that treat each part alike, by the positions of the arguments that have parts."""

_LARGEST_UNROLLED_POWER = 8


def _part(value: Any, which: int) -> Any:
    if isinstance(value, Complex):
        return value.parts[which]
    if isinstance(value, list):
        return [_part(x, which) for x in value]
    if isinstance(value, complex):
        return (value.real, value.imag)[which]
    if which == 0:
        return value
    return zeros(value.shape, value.dtype) if isinstance(value, Node) else 0


def _by_parts(positions: tuple[int, ...], call: Operation, *args: Any) -> Any:
    converter = converter_of(call.node.target)
    assert converter is not None
    real, imaginary = (
        converter(call, *(_part(x, which) if i in positions else x for i, x in enumerate(args)))
        for which in (0, 1)
    )
    if not is_complex(call.result):  # It asks for a real dtype.
        return real
    return Complex(real, imaginary) if isinstance(real, Node) else list(map(Complex, real, imaginary))


for _positions, _names in _LINEAR.items():
    converts_complex(*_names.split())(functools.partial(_by_parts, _positions))


def _as_complex(value: Value, dtype: DType) -> Complex:
    return Complex(*(tensor(_part(value, which), dtype) for which in (0, 1)))


def _wide(call: Operation, value: Value) -> Complex:
    return _as_complex(value, call.dtype.accumulator)


def _is_real(value: Value) -> bool:
    return not isinstance(value, Complex | complex)


def _product(z: Complex, w: Complex, times: Callable[[Node, Node], Node] = ops.multiply) -> Complex:
    (a, b), (c, d) = z.parts, w.parts
    return Complex(ops.subtract(times(a, c), times(b, d)), ops.add(times(a, d), times(b, c)))


def _from_polar(magnitude: Node, angle: Node) -> Complex:
    return Complex(ops.cos(angle), ops.sin(angle)).each(lambda x: ops.multiply(magnitude, x))


@converts_complex("view_as_complex")
def view_as_complex(call: Operation, x: Node) -> Complex:
    return Complex.of_pairs(x)


@converts_complex("view_as_real")
def view_as_real(call: Operation, z: Complex) -> Node:
    return z.pairs()


@converts_complex("complex")
def of_parts(call: Operation, real: Node, imaginary: Node) -> Complex:
    return Complex(real, imaginary).each(lambda x: filled(x, call.shape, call.dtype))


@converts_complex("polar")
def polar(call: Operation, magnitude: Node, angle: Node) -> Complex:
    return _from_polar(*call.wide(magnitude, angle))


@converts_complex("_to_copy", "prims::convert_element_type")
def convert(call: Operation, z: Value, *_: Any) -> Complex | Node:
    if is_complex(call.result):
        return _as_complex(z, call.dtype)
    return (
        ops.bitwise_or(*_as_complex(z, bool_).parts)
        if call.dtype is bool_
        else tensor(_part(z, 0), call.dtype)
    )


@converts_complex("copy")
def copy(call: Operation, z: Value, source: Value, *_: Any) -> Any:
    return _by_parts((0, 1), call, z, convert(call, source))


@converts_complex("_conj", "_conj_physical", "conj_physical", "prims::conj", "prims::conj_physical")
def conjugate(call: Operation, z: Complex) -> Complex:
    return Complex(z.real, ops.negative(z.imaginary))


@converts_complex("add", "sub")
def add(call: Operation, z: Value, w: Value, alpha: Value = 1) -> Complex:
    pairs = zip(
        _wide(call, z).parts, (_wide(call, w) if alpha == 1 else mul(call, w, alpha)).parts, strict=True
    )
    return Complex(*((ops.add if call.name == "add" else ops.subtract)(x, y) for x, y in pairs))


@converts_complex("mul", "mm.default", "bmm.default", "matmul")
def mul(call: Operation, z: Value, w: Value) -> Complex:
    times: Any = matrix_product if call.name in ("mm", "bmm", "matmul") else ops.multiply
    a, b = _wide(call, z), _wide(call, w)
    if _is_real(z):
        return b.each(lambda x: times(a.real, x))
    return a.each(lambda x: times(x, b.real)) if _is_real(w) else _product(a, b, times)


@converts_complex("linear")
def linear(call: Operation, x: Complex, w: Complex, bias: Complex | None) -> Complex:
    product = _product(x, w.each(lambda y: ops.transpose(y, axes=range(y.rank)[::-1])), matrix_product)
    return product if bias is None else Complex(*map(ops.add, product.parts, bias.parts))


@converts_complex("div.Tensor", "div.Scalar")
def div(call: Operation, z: Value, w: Value) -> Complex:
    a, b = _wide(call, z), _wide(call, w)
    if _is_real(w):
        return a.each(lambda x: ops.divide(x, b.real))
    # Scaled first, so that the squares neither overflow nor vanish.
    scale = ops.maximum(*b.each(ops.abs_).parts)
    b = b.each(lambda x: ops.divide(x, scale))
    norm = ops.add(*b.each(lambda x: ops.multiply(x, x)).parts)
    quotient = _product(a, conjugate(call, b)).each(lambda x: ops.divide(ops.divide(x, norm), scale))
    is_by_zero = ops.equal(scale, 0)
    pairs = zip(a.parts, quotient.parts, strict=True)
    return Complex(*(ops.where(is_by_zero, ops.divide(x, scale), y) for x, y in pairs))


@converts_complex("reciprocal")
def reciprocal(call: Operation, z: Complex) -> Complex:
    return div(call, 1, z)  # type: ignore[no-any-return]


@converts_complex("abs")
def magnitude(call: Operation, z: Complex) -> Node:
    return length_of(*call.wide(*z.parts))


@converts_complex("angle")
def angle(call: Operation, z: Complex) -> Node:
    return ops.atan2(*call.wide(z.imaginary, z.real))


@converts_complex("exp")
def exp(call: Operation, z: Complex) -> Complex:
    return _exp(_wide(call, z))


def _exp(z: Complex) -> Complex:
    result = _from_polar(ops.exp(z.real), z.imaginary)
    # Otherwise a real power that overflows would have infinity times zero for its other part.
    return Complex(result.real, ops.where(ops.equal(z.imaginary, 0), z.imaginary, result.imaginary))


@converts_complex("log")
def log(call: Operation, z: Complex) -> Complex:
    return _log(_wide(call, z))


def _log(z: Complex) -> Complex:
    return Complex(ops.log(length_of(*z.parts)), ops.atan2(z.imaginary, z.real))


@converts_complex("sqrt")
def sqrt(call: Operation, z: Complex) -> Complex:
    """The larger part comes from a sum, and the other from that, so nothing cancels."""
    x, y = _wide(call, z).parts
    larger = ops.sqrt(ops.add(ops.multiply(magnitude(call, z), 0.5), ops.multiply(ops.abs_(x), 0.5)))
    smaller = ops.where(ops.equal(larger, 0), 0, ops.divide(ops.abs_(y), ops.multiply(larger, 2)))
    is_left = ops.less(x, 0)
    return Complex(
        ops.where(is_left, smaller, larger), copysign(call, ops.where(is_left, larger, smaller), y)
    )


@converts_complex("pow")
def power(call: Operation, base: Value, exponent: Value) -> Complex:
    if isinstance(exponent, int | float) and exponent in range(1, _LARGEST_UNROLLED_POWER + 1):
        return functools.reduce(_product, [_wide(call, base)] * int(exponent))
    # The exponential magnifies the rounding of the logarithm.
    z, w = _as_complex(base, float64), _as_complex(exponent, float64)
    result = _exp(_product(w, _log(z)))
    # The logarithm of 0 would make NaN of these.
    is_one = ops.bitwise_and(ops.equal(w.real, 0), ops.equal(w.imaginary, 0))
    is_zero = ops.bitwise_and(ops.equal(length_of(*z.parts), 0), ops.greater(w.real, 0))
    pairs = zip(_as_complex(is_one, float64).parts, result.parts, strict=True)
    return Complex(*(ops.where(ops.bitwise_or(is_one, is_zero), exact, x) for exact, x in pairs))


@converts_complex("sin", "cos")
def sine_or_cosine(call: Operation, z: Complex) -> Complex:
    x, y = _wide(call, z).parts
    value, slope = (ops.sin(x), ops.cos(x)) if call.name == "sin" else (ops.cos(x), ops.negative(ops.sin(x)))
    return Complex(ops.multiply(value, ops.cosh(y)), ops.multiply(slope, ops.sinh(y)))


@converts_complex("eq", "ne")
def compare(call: Operation, z: Value, w: Value) -> Node:
    dtype = call.common_dtype()
    is_equal = ops.bitwise_and(*map(ops.equal, _as_complex(z, dtype).parts, _as_complex(w, dtype).parts))
    return is_equal if call.name == "eq" else ops.bitwise_not(is_equal)


@converts_complex("isnan", "isinf")
def classify(call: Operation, z: Complex) -> Node:
    return ops.bitwise_or(*z.each(ops.isnan if call.name == "isnan" else ops.isinf).parts)
