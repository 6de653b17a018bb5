"""Multiply two activations in the way that they lie in memory, where a model transposes one first.

Tensor cores take a 16-bit operand either way, so its transpose need not be stored. Wider operands are copied
to a tile quickly only if the sum runs along their rows, which is worth a transpose if they are read often.
"""

from __future__ import annotations

from baton import ops
from baton.backends.cuda.packing import op, planned_calls
from baton.backends.cuda.target import CudaTarget
from baton.backends.typical import estimate
from baton.base.span import located
from baton.graph import Call, Function, Fusion, Node, f32, sample
from baton.graph.expr import rebuild
from baton.passes.attention import attention_groups
from baton.scalar import Expr
from baton.tensor import Tensor, axes_of, broadcast_indices, compute, sum_over

_FEWEST_ROWS_TRANSPOSED = 256
"""With this many rows on the left, the right operand is read by several blocks."""


@op(
    fusion=Fusion.CONTRACTION,
    samples=[
        sample(f32[2, 3, 8], f32[7, 8], transposed=(False, True)),
        sample(f32[2, 8, 3], f32[2, 8, 7], transposed=(True, False)),
    ],
)
def transposed_products(a: Tensor, b: Tensor, *, transposed: tuple[bool, bool]) -> Tensor:
    """Multiply matrices, either of which may be given `transposed`. `a` has the whole batch."""
    left, right = (slice(None, None, -1 if is_transposed else 1) for is_transposed in transposed)
    batch, (rows, depth), (_, columns) = a.shape[:-2], a.shape[-2:][left], b.shape[-2:][right]

    def element(*point: Expr) -> Expr:
        *item, i, j = point
        other, wide = broadcast_indices(b.shape[:-2], batch, item), a.dtype.accumulator

        def product(k: Expr) -> Expr:
            return a[*item, *[i, k][left]].cast(wide) * b[*other, *[k, j][right]].cast(wide)

        return sum_over(depth, product).cast(a.dtype)

    return compute((*batch, rows, columns), element)


def absorb_transposes(function: Function, target: CudaTarget) -> Function:
    """Rewrite the products that are neither packed nor part of attention."""
    taken = {*planned_calls(function), *(call for group in attention_groups(function) for call in group)}

    def change(old: Node, call: Node) -> Node:
        if call.head is not ops.matmul or old in taken:
            return call
        a, b = call.operands
        if a.shape[:-2] != call.shape[:-2] or a.shape[-1] != b.shape[-2]:
            return call
        is_narrow = target.has_tensor_cores and a.dtype.is_float and a.dtype.size == 2
        with located(call.span):
            left, right = _before_transpose(a) if is_narrow else None, _before_transpose(b)
            if not (right or is_narrow) and estimate(a.shape[-2]) >= _FEWEST_ROWS_TRANSPOSED:
                right = ops.transpose(b, axes=_last_two_exchanged(b))
            return (
                transposed_products(left or a, right or b, transposed=(bool(left), bool(right)))
                if left or right
                else call
            )

    return function.with_body(rebuild(function.body, change))


def _last_two_exchanged(x: Node) -> tuple[int, ...]:
    return *range(x.rank - 2), x.rank - 1, x.rank - 2


def _before_transpose(x: Node) -> Node | None:
    if (
        isinstance(x, Call)
        and x.op is ops.transpose
        and axes_of(x.attrs["axes"], x.rank) == _last_two_exchanged(x)
    ):
        return x.args[0]
    return None
