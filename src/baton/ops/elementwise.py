"""Choice and conversion, and how the other elementwise operators are defined."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from baton import scalar
from baton.base import numerics
from baton.base.accuracy import Accuracy
from baton.base.dtype import (
    ELEMENT_TYPES,
    Array,
    DType,
    bfloat16,
    bool_,
    float16,
    float32,
    float64,
    index,
    int8,
    int32,
    int64,
    uint8,
    uint32,
    uint64,
)
from baton.graph import Fusion, Node, Operator, boolean, f16, f32, i64, rejected, sample, tensor_type, u8
from baton.graph.samples import Sample
from baton.ops.core import op
from baton.ops.edge_values import edge_pairs, edges
from baton.ops.gradients import Gradient, broadcasting, no_gradient
from baton.scalar import Expr, Op
from baton.tensor import Tensor, elementwise, require, same_dtype

FLOATS, INTEGERS = "float", "int uint"
NUMBERS, BITS, ANYTHING = "int uint float", "bool int uint", "bool int uint float"

_SAMPLED = {
    "float": [float32, float64, float16, bfloat16],
    "int": [int32, int64],
    "uint": [uint8],
    "bool": [bool_],
}
_elementwise_op = functools.partial(op, fusion=Fusion.ELEMENTWISE)


def unary(
    name: str,
    element: Op | Callable[[Expr], Expr],
    reference: Callable[[Array], Array],
    doc: str,
    kinds: str = FLOATS,
    samples: Sequence[Sample] = (),
    gradient: Callable[[Node, Node, Node], Node | None] | None = None,
    accuracy: Accuracy = Accuracy.RELATIVE,
) -> Operator:
    """Define the operator that applies `element` to each element of a tensor of one of the `kinds`."""

    def definition(x: Tensor) -> Tensor:
        same_dtype(x, kinds=kinds)
        return elementwise(_as_function(element), x)

    definition.__doc__ = doc
    usual, *_, unusual = dtypes = _sampled_dtypes(kinds)
    samples = [
        *(sample(edges(dtype)) for dtype in dtypes),
        sample(tensor_type([2, "n"], usual if usual.is_float else unusual)),
        *samples,
        *_refusals(kinds, operands=1),
    ]
    listed = (lambda g, y, x: [gradient(g, y, x)]) if gradient else None
    define = _elementwise_op(
        name=name, reference=reference, accuracy=accuracy, gradient=listed, samples=samples
    )
    return define(definition)


def binary(
    name: str,
    element: Op | Callable[[Expr, Expr], Expr],
    reference: Callable[[Array, Array], Array],
    doc: str,
    kinds: str = NUMBERS,
    samples: Sequence[Sample] = (),
    gradient: Gradient | None = None,
    accuracy: Accuracy = Accuracy.RELATIVE,
) -> Operator:
    """Define the operator that broadcasts two tensors of one dtype and applies `element` to each pair."""

    def definition(a: Tensor, b: Tensor) -> Tensor:
        same_dtype(a, b, kinds=kinds)
        return elementwise(_as_function(element), a, b)

    definition.__doc__ = doc
    usual, *_ = dtypes = _sampled_dtypes(kinds)
    samples = [
        *(sample(*edge_pairs(dtype)) for dtype in dtypes),
        sample(tensor_type([2, 1], usual), tensor_type(["n"], usual)),
        *samples,
        *_refusals(kinds, operands=2),
    ]
    summed = gradient and broadcasting(gradient)
    define = _elementwise_op(
        name=name, reference=reference, accuracy=accuracy, gradient=summed, samples=samples
    )
    return define(definition)


def _as_function(element: Op | Callable[..., Expr]) -> Callable[..., Expr]:
    return (lambda *operands: scalar.apply(element, *operands)) if isinstance(element, Op) else element


def _sampled_dtypes(kinds: str) -> list[DType]:
    return [dtype for kind, dtypes in _SAMPLED.items() if kind in kinds.split() for dtype in dtypes]


def _refusals(kinds: str, operands: int) -> list[Sample]:
    wrong = [dtypes[0] for kind, dtypes in _SAMPLED.items() if kind not in kinds.split()]
    return [rejected(*[tensor_type([3], dtype)] * operands, match=f"not {dtype}") for dtype in wrong]


@op(
    fusion=Fusion.ELEMENTWISE,
    accuracy=Accuracy.EXACT,
    reference=np.where,
    gradient=broadcasting(lambda g, _, test, x, y: [None, where(test, g, 0), where(test, 0, g)]),
    samples=[
        sample(boolean[21], edges(float32), f32[21]),
        sample(boolean["n", 1], i64[3], i64[()]),
        sample(boolean[()], f16[2, 3], f16[3]),
        sample(boolean[19], boolean[19], boolean[19]),
        sample(boolean[0], u8[2, 1], u8[1]),
        rejected(u8[3], f32[3], f32[3], match="kind bool"),
        rejected(boolean[3], f32[3], i64[3], match="one dtype"),
    ],
)
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """`x` where `condition` holds and `y` elsewhere, broadcasting all three."""
    same_dtype(condition, kinds="bool")
    same_dtype(x, y)
    return elementwise(scalar.select, condition, x, y)


def require_element_type(dtype: DType) -> None:
    require(dtype in ELEMENT_TYPES, f"dtype must be one of Baton's element types, not {dtype!r}")


_AROUND_INTEGER_LIMITS = np.array(
    [s * (2.0**n + d) for n in (31, 32, 63, 64) for s in (1, -1) for d in (0, -1)]
)


@op(
    fusion=Fusion.ELEMENTWISE,
    accuracy=Accuracy.EXACT,
    reference=lambda x, dtype: numerics.convert(x, dtype),
    gradient=lambda g, y, x, dtype: [as_dtype(g, x.dtype) if x.dtype.is_float and dtype.is_float else None],
    samples=[
        *(sample(edges(float32), dtype=dtype) for dtype in ELEMENT_TYPES),
        *(sample(edges(dtype), dtype=float32) for dtype in ELEMENT_TYPES if dtype is not float32),
        *(sample(_AROUND_INTEGER_LIMITS, dtype=dtype) for dtype in (int32, int64, uint32, uint64, float16)),
        sample(edges(int64), dtype=uint8),
        sample(edges(int8), dtype=uint64),
        sample(edges(uint8), dtype=int32),
        sample(edges(int32), dtype=bool_),
        sample(edges(bool_), dtype=int8),
        sample(edges(float16), dtype=bfloat16),
        sample(edges(bfloat16), dtype=int8),
        sample(f32["n", 0], dtype=int32),
        sample(i64[()], dtype=float64),
        rejected(f32[3], dtype=index, match="element types"),
    ],
)
def cast(x: Tensor, *, dtype: DType) -> Tensor:
    """Convert to `dtype`. Integers wrap; a float that does not fit an integer saturates, and NaN gives 0."""
    require_element_type(dtype)
    return elementwise(lambda element: element.cast(dtype), x)


@op(
    fusion=Fusion.ELEMENTWISE,
    accuracy=Accuracy.EXACT,
    reference=lambda x, dtype: x.view(dtype.numpy),
    gradient=no_gradient,
    samples=[
        sample(edges(float32), dtype=int32),
        sample(edges(float64).view(np.uint64), dtype=float64),
        sample(f16["n"], dtype=bfloat16),
        sample(u8[()], dtype=int8),
        rejected(f32[2], dtype=int64, match="sizes differ"),
        rejected(u8[2], dtype=bool_, match="sizes differ"),
    ],
)
def bitcast(x: Tensor, *, dtype: DType) -> Tensor:
    """Reinterpret the bits of `x` as another dtype of the same size."""
    require_element_type(dtype)
    return elementwise(lambda element: scalar.bitcast(element, dtype), x)


def as_dtype(x: Node, dtype: DType) -> Node:
    """`x` in `dtype`, with a cast only if one is needed."""
    return x if x.dtype is dtype else cast(x, dtype=dtype)


def wide_floats(*operands: Node) -> list[Node]:
    """Operands of one float dtype, narrow ones as float32, so that a formula of many steps rounds once."""
    wide = same_dtype(*operands, kinds=FLOATS).accumulator
    return [as_dtype(x, wide) for x in operands]


def in_float64(formula: Callable[..., Array]) -> Callable[..., Array]:
    """For references: evaluate `formula` in float64, and round to the dtype of the first operand."""

    def reference(*operands: Array, **attrs: object) -> Array:
        return np.asarray(formula(*(x.astype(np.float64) for x in operands), **attrs)).astype(
            operands[0].dtype
        )

    return reference
