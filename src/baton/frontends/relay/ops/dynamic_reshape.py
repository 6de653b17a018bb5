"""`dyn.reshape`, which decodes the special extents of `reshape` when the program runs."""

from __future__ import annotations

import numpy as np

from baton import ops
from baton.base.dtype import Array, int64
from baton.base.errors import InputError
from baton.frontends.relay.ops.arguments import entries, integer, vector_of
from baton.frontends.relay.ops.reshaping import COPY, COPY_REST, INFER, MERGE, SPLIT, reshape
from baton.frontends.relay.ops.static_forms import dynamic_form
from baton.graph import Attrs, Node, f32, i32, i64, rejected, sample
from baton.graph.reference import apply_operator
from baton.ops.elementwise import as_dtype
from baton.ops.masks import positions
from baton.scalar import Extent
from baton.tensor import require_equal

_WRONG_RANK = "a shape that is an operand must give as many extents as it has entries"


def _reference(data: Array, codes: Array, *, newshape: object, allowzero: bool) -> Array:
    attrs = Attrs({"newshape": codes.astype(np.int64).tolist(), "allowzero": allowzero})
    result = np.asarray(apply_operator(reshape, [data], attrs))
    if result.ndim != len(codes):
        raise InputError(f"dyn.reshape: {_WRONG_RANK}")
    return result


def _decoded(data: Node, codes: list[Node], allowzero: bool) -> tuple[Node, Node]:
    """`decode_shape` but for the extent to infer: the first `len(codes)` extents, and how many there are."""
    old, axes = ops.extents(values=(*data.shape, -1)), positions(len(codes))
    extents, read, written = integer([0] * len(codes)), integer(0), integer(0)

    def old_extent(axis: Node) -> Node:
        return ops.take(old, ops.minimum(ops.maximum(axis, 0), data.rank), axis=0)

    around = [integer(1), integer(1), *codes, integer(1)]
    for earlier, previous, code, following in zip(around, around[1:], codes, around[3:], strict=False):
        merges, splits, copies_rest = (ops.equal(code, special) for special in (MERGE, SPLIT, COPY_REST))
        is_first_part, is_second_part = ops.equal(previous, SPLIT), ops.equal(earlier, SPLIT)
        whole = old_extent(read)
        part = ops.divide(whole, ops.maximum(ops.where(is_first_part, following, previous), 1))
        infers_part = ops.bitwise_and(ops.equal(code, INFER), ops.bitwise_or(is_first_part, is_second_part))
        extent = code if allowzero else ops.where(ops.equal(code, COPY), whole, code)
        extent = ops.where(infers_part, part, extent)
        extent = ops.where(merges, ops.multiply(whole, old_extent(ops.add(read, 1))), extent)

        # Each entry fills every axis that is left, and later ones write over it.
        ahead = ops.subtract(axes, written)
        filling = ops.where(copies_rest, old_extent(ops.add(read, ahead)), extent)
        extents = ops.where(ops.less(ahead, 0), extents, filling)

        count = ops.where(copies_rest, ops.maximum(ops.subtract(data.rank, read), 0), 1)
        count = ops.where(splits, 0, count)
        read = ops.add(read, ops.where(merges, 2, ops.where(is_first_part, 0, count)))
        written = ops.add(written, count)
    return extents, written


def _inferred_extent(old: Node, others: Node) -> Node:
    """What -1 stands for, given two vectors of extents. Zeros cancel, as they do in `decode_shape`."""
    zeros = [ops.reduce_sum(as_dtype(ops.equal(x, 0), int64), axes=(0,)) for x in (old, others)]
    volumes = [ops.reduce_product(ops.maximum(x, 1), axes=(0,)) for x in (old, others)]
    return ops.where(ops.greater(*zeros), 0, ops.divide(*volumes))


@dynamic_form(
    reshape,
    "newshape",
    reference=_reference,
    samples=[
        sample(f32[2, 3, 4], np.array([4, 0, 2]), newshape=()),
        sample(f32["n", 3, 4], np.array([0, -1, 1, 2], np.int32)),
        sample(i32[2, 3, 4, 5], np.array([-3, 0, -2])),
        sample(f32[6, "n", 2], np.array([-4, -1, 2, -2])),
        sample(f32[0, 4], np.array([0, -1])),
        sample(f32[3, 0], np.array([0, 5]), allowzero=True),
        sample(f32[1], i64[0]),
        rejected(f32[2], i64["n"], match="must be known"),
    ],
)
def dyn_reshape(data: Node, codes: Node, *, newshape: object = None, allowzero: bool = False) -> Node:
    """`reshape`, with the shape as an operand.

    A rank is static, so it is the number of entries. Codes that give another are an error when it runs.
    """
    given, count = _decoded(data, entries(codes, "the shape"), allowzero)
    infers = ops.equal(given, INFER)
    missing = _inferred_extent(ops.shape_of(data), ops.where(infers, 1, given))

    def reshaped(rank: Extent, *shape: Extent) -> Node:
        require_equal(rank, len(shape), _WRONG_RANK)
        return ops.reshape(data, shape=shape)

    extents = ops.concatenate(vector_of(count), ops.where(infers, missing, given), axis=0)
    return ops.with_extents(extents, reshaped)
