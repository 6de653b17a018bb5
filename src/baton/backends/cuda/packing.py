"""Lay out each contraction's operands so that its sum runs along their rows, in whole 16-byte copies.

For a convolution that means channels last, which is the blocked layout with one block.
"""

from __future__ import annotations

import dataclasses

from baton import ops, scalar
from baton.backends.cuda.plans import Plan, Problem
from baton.backends.cuda.target import CudaTarget
from baton.backends.cuda.templates.contractions import matrices_of
from baton.backends.cuda.templates.tiles import Arithmetic
from baton.backends.groups import Group
from baton.backends.products import narrow_operands, products_of_rows
from baton.base.dtype import DType, float32
from baton.graph import Call, Constant, Function, Fusion, Node, Var, Vocabulary, f32, sample, substitute, walk
from baton.ops.elementwise import as_dtype
from baton.ops.windows import Padding, Window
from baton.runtime.cuda.arrays import VECTOR_BYTES
from baton.scalar import Expr
from baton.tensor import Tensor, compute, sum_over

op = Vocabulary("cuda.").op


@op(fusion=Fusion.CONTRACTION, samples=[sample(f32[2, 3, 8], f32[7, 8], dtype=float32, plan=None)])
def row_products(a: Tensor, b: Tensor, *, dtype: DType, plan: tuple[int, ...] | None) -> Tensor:
    """Multiply `a` [..., m, k] by the transpose of `b` [n, k]."""
    return products_of_rows(a, b, dtype)


@op(
    fusion=Fusion.CONTRACTION,
    samples=[
        sample(
            f32[1, 1, 5, 8],
            f32[6, 1, 2, 4],
            strides=(2,),
            padding=((1, 0),),
            dilation=(1,),
            groups=2,
            dtype=float32,
            plan=None,
        )
    ],
)
def channels_last_conv(
    x: Tensor,
    w: Tensor,
    *,
    strides: tuple[int, ...],
    padding: Padding,
    dilation: tuple[int, ...],
    groups: int,
    dtype: DType,
    plan: tuple[int, ...] | None,
) -> Tensor:
    """Convolve `x` [n, 1, *image, c] with `w` [f, 1, *window, c / groups], in the NHWC layout."""
    (batch, _, *image, _), (filters, _, *size, depth) = x.shape, w.shape
    window, wide = Window.of(size, strides, padding, dilation), dtype.accumulator

    def element(n: Expr, _: Expr, *rest: Expr) -> Expr:
        *pixel, f = rest
        first = f // (filters // groups) * depth if groups > 1 else 0

        def product(*step: Expr) -> Expr:
            source = window.source(pixel, step[:-1])
            value = scalar.select(scalar.in_range(source, image), x[n, 0, *source, first + step[-1]], 0)
            return value.cast(wide) * w[f, 0, *step].cast(wide)

        return sum_over((*size, depth), product).cast(dtype)

    return compute((batch, 1, *window.output_shape(image), filters), element)


def planned_calls(function: Function) -> list[Call]:
    """Return the contractions whose operands are laid out for tiles."""
    return [n for n in walk(function.body) if isinstance(n, Call) and _is_packed(n)]


def _is_packed(call: Call) -> bool:
    if call.op not in (ops.conv, ops.matmul) or 0 in (*call.args[0].shape, *call.args[1].shape):
        return False
    x, w = call.args
    if call.op is ops.conv:
        return w.tensor_type.is_static and isinstance(x.shape[1], int)
    # Only a packed product can take narrow operands and give wide sums.
    is_wanted = isinstance(w, Constant) or (isinstance(w.shape[0], int) and bool(narrow_operands(call)))
    return is_wanted and w.rank == 2 and x.shape[-1] == w.shape[0]


def packed(call: Call, target: CudaTarget, precision: str | None, plan: Plan | None) -> Node:
    """Rewrite a contraction on operands that have the type to multiply in, and the sum along their rows."""
    (x, w), groups = narrow_operands(call) or call.args, call.attrs.get("groups", 1)
    # A depthwise convolution never reaches the tensor cores, so narrowing it would only lose precision.
    is_depthwise = groups > 1 and w.shape[1] == 1
    operand = Arithmetic.of(
        x.dtype, call.dtype.accumulator, None if is_depthwise else precision, target
    ).operand
    attrs = {"dtype": call.dtype, "plan": plan and dataclasses.astuple(plan)}

    def rows(y: Node) -> Node:
        missing = -int(y.shape[-1]) % (VECTOR_BYTES // operand.size) if groups == 1 else 0
        y = as_dtype(y, operand)
        return ops.pad(y, 0, padding=[*[(0, 0)] * (y.rank - 1), (0, missing)]) if missing else y

    if call.op is ops.matmul:
        return row_products(rows(x), rows(ops.transpose(w, axes=(1, 0))), **attrs)
    window = Window.of(w.shape[2:], *(call.attrs[name] for name in ("strides", "padding", "dilation")))
    geometry = {"strides": window.strides, "padding": window.padding, "dilation": window.dilation}
    operands = [rows(ops.to_blocks(y, block=y.shape[1])) for y in (x, w)]
    return ops.from_blocks(channels_last_conv(*operands, **geometry, groups=groups, **attrs))


def problem_of(call: Call, target: CudaTarget, precision: str | None) -> Problem | None:
    """Return the size of a planned call as its template will see it, or None if it is too thin for tiles."""
    result = packed(call, target, precision, None)
    product = result if result.head is row_products else result.operands[0]
    params = {x: Var("x", type=x.type) for x in product.operands}
    group = Group(Function(tuple(params.values()), substitute(product, params)))
    if not (m := matrices_of(group, group.anchors[0])):
        return None
    return m.problem(Arithmetic.of(m.dtype, m.fold.dtype, precision, target))
