"""Inverses, solves, and the LU and Cholesky factorisations."""

from __future__ import annotations

from baton import ops
from baton.base.errors import UnsupportedError
from baton.frontends import elimination
from baton.frontends.builders import zeros
from baton.frontends.elimination import diagonal, first_failure, identity, lower_triangle, transposed
from baton.frontends.torch.converters.shapes import cut
from baton.frontends.torch.layouts import is_contiguous
from baton.frontends.torch.operation import Operation, converts
from baton.graph import Node
from baton.ops.elementwise import as_dtype
from baton.ops.masks import positions

_SINGULAR = "the matrix is singular"
_INDEFINITE = "the matrix is not positive-definite"


def _transposed_if(condition: bool, a: Node) -> Node:
    return transposed(a) if condition else a


def _unless_failed(call: Operation, x: Node, info: Node, message: str) -> Node:
    return call.only_if(x, ops.equal(info, 0), f"{call.name}: {message}")


def _zero_on_diagonal(a: Node) -> Node:
    return first_failure(ops.equal(diagonal(a), 0))


@converts("linalg_lu_factor_ex.default")
def lu_factor(call: Operation, a: Node, pivot: bool = True, check_errors: bool = False) -> list[Node]:
    """PyTorch's pivots count from 1."""
    if not pivot:
        raise UnsupportedError("Baton does not support an LU factorisation without pivoting")
    lu, pivots = elimination.lu_factors(call.context.bindings, a)
    info = _zero_on_diagonal(lu)
    return [_unless_failed(call, lu, info, _SINGULAR) if check_errors else lu, ops.add(pivots, 1), info]


def _from_zero(call: Operation, pivots: Node, lu: Node) -> Node:
    return call.in_bounds(ops.subtract(pivots, 1), lu.shape[-2], "the pivot, less 1,")


@converts("lu_unpack.default")
def lu_unpack(call: Operation, lu: Node, pivots: Node, has_factors: bool, has_order: bool) -> list[Node]:
    rows = lu.shape[-2]
    permutation = lower = upper = zeros((0,), lu.dtype)
    if has_order:
        order = elimination.row_order(call.context.bindings, _from_zero(call, pivots, lu), rows)
        permutation = ops.equal(positions(rows, 1), transposed(order))
    if has_factors:
        count = call.context.symbols.extent(call.node.meta["val"][1].shape[-1])
        lower = ops.add(cut(lower_triangle(lu, -1), -1, 0, count), as_dtype(identity(rows, count), lu.dtype))
        upper = cut(transposed(lower_triangle(transposed(lu))), -2, 0, count)
    return [permutation, lower, upper]


@converts("linalg_lu.default")
def lu(call: Operation, a: Node, pivot: bool) -> list[Node]:
    return lu_unpack(call, *lu_factor(call, a, pivot)[:2], True, True)  # type: ignore[no-any-return]


@converts("linalg_lu_solve.default")
def lu_solve(call: Operation, lu: Node, pivots: Node, b: Node, left: bool, adjoint: bool = False) -> Node:
    """x a = b is aᵀ xᵀ = bᵀ."""
    pivots, b = _from_zero(call, pivots, lu), _transposed_if(not left, b)
    x = elimination.lu_solve(call.context.bindings, lu, pivots, b, transpose=left == adjoint)
    return _transposed_if(not left, x)


@converts("_linalg_solve_ex.default")
def solve(call: Operation, a: Node, b: Node, left: bool, check_errors: bool) -> list[Node]:
    lu, pivots, info = lu_factor(call, a, check_errors=check_errors)
    is_vector = b.rank == 1 or b.shape == a.shape[:-1]
    x = lu_solve(call, lu, pivots, ops.unsqueeze(b, axes=(-1,)) if is_vector else b, left)
    return [x, lu, pivots, info]


@converts("linalg_inv_ex.default")
def inverse(call: Operation, a: Node, check_errors: bool) -> list[Node]:
    lu, pivots, info = lu_factor(call, a, check_errors=check_errors)
    return [lu_solve(call, lu, pivots, identity(*a.shape[-2:]), left=True), info]


@converts("_linalg_slogdet.default")
def slogdet(call: Operation, a: Node) -> list[Node]:
    """PyTorch factorises the transpose of a contiguous matrix, and its derivative relies on that."""
    is_transposed = is_contiguous(call.node.all_input_nodes[0].meta["val"])
    lu, pivots, _ = lu_factor(call, _transposed_if(is_transposed, a))
    factors = diagonal(lu)
    is_swapped = ops.not_equal(ops.subtract(pivots, 1), positions(a.shape[-1]))
    signs = ops.where(ops.isnan(factors), 0, ops.sign(ops.where(is_swapped, ops.negative(factors), factors)))
    logarithm = ops.reduce_sum(ops.log(ops.abs_(factors)), axes=(-1,))
    return [ops.reduce_product(signs, axes=(-1,)), logarithm, lu, pivots]


@converts("linalg_solve_triangular.default")
def solve_triangular(call: Operation, a: Node, b: Node, upper: bool, left: bool, unitriangular: bool) -> Node:
    """As in PyTorch, a 0 on the diagonal gives infinities or NaNs, and no error."""
    a, b = (_transposed_if(not left, x) for x in (a, b))
    x = elimination.solve_triangular(call.context.bindings, a, b, upper=upper == left, unit=unitriangular)
    return _transposed_if(not left, x)


@converts("triangular_solve.default")
def triangular_solve(
    call: Operation, b: Node, a: Node, upper: bool, transpose: bool, unit: bool
) -> list[Node]:
    x = solve_triangular(call, _transposed_if(transpose, a), b, upper != transpose, True, unit)
    return [x, ops.broadcast_to(a, shape=(*x.shape[:-2], *a.shape[-2:]))]


@converts("linalg_cholesky_ex.default")
def cholesky_ex(call: Operation, a: Node, upper: bool, check_errors: bool) -> list[Node]:
    factor = elimination.cholesky_factor(call.context.bindings, _transposed_if(upper, a))
    info = first_failure(ops.bitwise_not(ops.greater(diagonal(factor), 0)))
    factor = _unless_failed(call, factor, info, _INDEFINITE) if check_errors else factor
    return [_transposed_if(upper, factor), info]


@converts("cholesky.default")
def cholesky(call: Operation, a: Node, upper: bool) -> Node:
    return cholesky_ex(call, a, upper, True)[0]  # type: ignore[no-any-return]


@converts("cholesky_solve.default")
def cholesky_solve(call: Operation, b: Node, factor: Node, upper: bool) -> Node:
    bindings, lower = call.context.bindings, _transposed_if(upper, factor)
    halfway = elimination.solve_triangular(bindings, lower, b, upper=False)
    return elimination.solve_triangular(bindings, transposed(lower), halfway, upper=True)


@converts("cholesky_inverse.default")
def cholesky_inverse(call: Operation, factor: Node, upper: bool) -> Node:
    factor = _unless_failed(call, factor, _zero_on_diagonal(factor), _SINGULAR)
    return cholesky_solve(call, identity(*factor.shape[-2:]), factor, upper)  # type: ignore[no-any-return]
