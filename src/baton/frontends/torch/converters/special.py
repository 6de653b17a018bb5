"""Special functions and orthogonal polynomials. All are worked out in float64."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from baton import ops
from baton.base.dtype import float64, int64
from baton.frontends.control import iterated
from baton.frontends.formulas import Formula, floor, sin, where
from baton.frontends.special import bessel, gamma, normal
from baton.frontends.special.incomplete_gamma import incomplete_gamma
from baton.frontends.torch.operation import Operand, Operation, converts, filled, tensor
from baton.graph import Node
from baton.ops.elementwise import as_dtype

_BESSEL: dict[str, Callable[..., Formula]] = {
    "special_bessel_j{}": bessel.bessel_j,
    "special_bessel_y{}": bessel.bessel_y,
    "special_modified_bessel_i{}": bessel.bessel_i,
    "special_modified_bessel_k{}": bessel.bessel_k,
    "special_i{}e": partial(bessel.bessel_i, scaled=True),
    "special_scaled_modified_bessel_k{}": partial(bessel.bessel_k, scaled=True),
}
_FUNCTIONS: dict[str, Callable[..., Formula]] = {
    "lgamma": gamma.lgamma,
    "digamma": gamma.digamma,
    "special_zeta": gamma.zeta,
    "igamma": partial(incomplete_gamma, upper=False),
    "igammac": partial(incomplete_gamma, upper=True),
    "erfc": normal.erfc,
    "erfinv": normal.erfinv,
    "special_erfcx": normal.erfcx,
    "special_log_ndtr": normal.log_ndtr,
    "special_ndtri": normal.ndtri,
    "i0": partial(bessel.bessel_i, 0),
    "special_i1": partial(bessel.bessel_i, 1),
    "special_spherical_bessel_j0": bessel.spherical_bessel_j0,
    **{name.format(n): partial(function, n) for name, function in _BESSEL.items() for n in (0, 1)},
}


def _formulas(call: Operation, *operands: Operand) -> list[Formula]:
    return [Formula.of(x) for x in call.wide(*operands)]


@converts(*_FUNCTIONS)
def special_function(call: Operation, *operands: Operand) -> Node:
    return _FUNCTIONS[call.name](*_formulas(call, *operands)).node


@converts("polygamma")
def polygamma(call: Operation, n: int, operand: Node) -> Node:
    (x,) = _formulas(call, operand)
    y = gamma.polygamma(n, x)
    if n != 1:
        return y.node
    # At these poles PyTorch gives (π / sin πx)², which is finite because πx is rounded.
    angle = Formula.of(ops.multiply(*call.wide(operand, math.pi)))
    return where((x < 0) & x.eq(floor(x)), (math.pi / sin(angle)) ** 2, y).node


Recurrence = Callable[[Formula, Formula, Formula, Formula], Formula]
"""From x, k and the polynomials of degrees k - 1 and k, it gives that of degree k + 1."""

_CHEBYSHEV = {"t": (1, 0), "u": (2, 0), "v": (2, -1), "w": (2, 1)}
_POLYNOMIALS: dict[str, tuple[tuple[int, int], Recurrence]] = {
    # Each has the slope and the intercept of its polynomial of degree 1, and its recurrence.
    "special_hermite_polynomial_h": ((2, 0), lambda x, k, p, q: 2 * x * q - 2 * k * p),
    "special_hermite_polynomial_he": ((1, 0), lambda x, k, p, q: x * q - k * p),
    "special_laguerre_polynomial_l": ((-1, 1), lambda x, k, p, q: ((2 * k + 1 - x) * q - k * p) / (k + 1)),
    "special_legendre_polynomial_p": ((1, 0), lambda x, k, p, q: ((2 * k + 1) * x * q - k * p) / (k + 1)),
    **{
        f"special_{shifted}chebyshev_polynomial_{kind}": (line, lambda x, k, p, q: 2 * x * q - p)
        for kind, line in _CHEBYSHEV.items()
        for shifted in ("", "shifted_")
    },
}


@converts(*_POLYNOMIALS)
def orthogonal_polynomial(call: Operation, argument: Operand, degree: Operand) -> Node:
    """The recurrence runs up to the greatest degree. One that is negative, or no int64, gives 0."""
    (slope, intercept), recurrence = _POLYNOMIALS[call.name]
    x, n = _formulas(call, argument, degree)
    x = 2 * x - 1 if "shifted" in call.name else x
    degrees = as_dtype(where(abs(n) < 2.0**63, n, -1).node, int64)

    def step(i: Node, p: Node, q: Node) -> list[Node]:
        following = recurrence(x, Formula.of(i) + 1, Formula(p), Formula(q)).node
        # It overflows where PyTorch's does, which makes the later ones NaN.
        rounded = as_dtype(as_dtype(following, call.dtype.accumulator), float64)
        return [ops.where(ops.less(i, degrees), q, p), ops.where(ops.isinf(rounded), rounded, following)]

    count = degree if isinstance(degree, int) else ops.reduce_max(degrees, axes=range(degrees.rank))
    first = [filled(y, call.shape, float64) for y in (1, (slope * x + intercept).node)]
    y, _ = iterated(call.context.bindings, count, first, step, [x.node, degrees], unrolled=32)
    return ops.where(ops.less(degrees, 0), tensor(0, float64), y)
