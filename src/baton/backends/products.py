"""What the back ends share in laying out the operands of matrix products and convolutions."""

from __future__ import annotations

import numpy as np

from baton import ops
from baton.base.dtype import DType, bfloat16, float16, float32
from baton.graph import Call, Constant, Node, TensorType
from baton.graph.deferred import derived
from baton.scalar import Expr
from baton.tensor import Tensor, compute, sum_over

_VIEWS = (ops.flip, ops.reshape, ops.slice_, ops.transpose)


def narrow_operands(call: Call) -> tuple[Node, Node] | None:
    """Return the 16-bit operands of a float32 contraction, if its own are just those widened.

    That is how a front end asks for the sums before they are rounded, to add a bias to them.
    """
    x, w = call.args
    for dtype in (float16, bfloat16) if call.dtype is float32 and not isinstance(x, Constant) else ():
        if (left := _before_widening(x, dtype)) and (right := _before_widening(w, dtype)):
            return left, right
    return None


def _before_widening(w: Node, dtype: DType) -> Node | None:
    if isinstance(w, Constant):  # Its cast has been folded.
        wide = w.elements()
        with np.errstate(all="ignore"):
            is_exact = np.array_equal(wide.astype(dtype.numpy).astype(np.float32), wide)
        return derived(TensorType(w.shape, dtype), lambda x: x.astype(dtype.numpy), w) if is_exact else None
    if isinstance(w, Call) and w.op in _VIEWS and (inner := _before_widening(w.args[0], dtype)):
        return w.op(inner, **w.attrs)
    if isinstance(w, Call) and _pads_with_zeros(w) and (inner := _before_widening(w.args[0], dtype)):
        return ops.pad(inner, 0, **w.attrs)
    return w.operands[0] if w.head is ops.cast and w.operands[0].dtype is dtype else None


def _pads_with_zeros(call: Call) -> bool:
    return call.op is ops.pad and isinstance(fill := call.args[1], Constant) and not any(fill.value.tobytes())


def products_of_rows(a: Tensor, b: Tensor, dtype: DType) -> Tensor:
    """Multiply `a` [..., m, k] by the transpose of `b` [n, k]."""
    wide = dtype.accumulator

    def element(*point: Expr) -> Expr:
        *row, j = point
        return sum_over(b.shape[1], lambda k: a[*row, k].cast(wide) * b[j, k].cast(wide)).cast(dtype)

    return compute((*a.shape[:-1], b.shape[0]), element)
