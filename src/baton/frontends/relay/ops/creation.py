"""Relay's operators that make a tensor from a shape and a few numbers."""

from __future__ import annotations

from typing import Any

import numpy as np

from baton import ops, scalar
from baton.base import numerics
from baton.base.accuracy import Accuracy
from baton.base.dtype import Array, DType, dtype_of, float64, int64
from baton.base.errors import InputError
from baton.frontends.relay.ops.arguments import (
    Shape,
    as_scalar,
    as_tuple,
    dtype_or,
    fields_of,
    nearest,
    vector_of,
)
from baton.frontends.relay.ops.static_forms import STATIC_FORMS, dynamic_form
from baton.frontends.relay.ops.vocabulary import composite
from baton.graph import (
    Attrs,
    Call,
    Constant,
    Node,
    between,
    boolean,
    constant,
    f32,
    i32,
    i64,
    rejected,
    sample,
    tensor_type,
)
from baton.graph.reference import apply_operator
from baton.ops.creation import extent_as_value
from baton.ops.elementwise import NUMBERS, as_dtype
from baton.ops.masks import as_positions
from baton.scalar import Extent
from baton.tensor import require, require_one_of, require_shape, same_dtype


def _filled(value: Node, shape: Shape, dtype: DType) -> Node:
    require_shape(value, (), "the fill value")
    return ops.broadcast_to(as_dtype(value, dtype), shape=as_tuple(shape))


def _constant_fills(name: str, value: int) -> None:
    def static(*, shape: Shape, dtype: str) -> Node:
        return _filled(constant(value, dtype), shape, dtype_of(dtype))

    def dynamic(extents: Node, *, shape: object = None, dtype: str) -> Node:
        return ops.with_extents(extents, lambda *known: static(shape=known, dtype=dtype))

    def like(data: Node) -> Node:
        return static(shape=data.shape, dtype=data.dtype.name)

    static.__doc__ = f"A tensor of {name}."
    dynamic.__doc__ = f"A tensor of {name}, whose shape is an operand."
    like.__doc__ = f"A tensor of {name} with the type of `data`."
    operator = composite(
        name=name,
        reference=lambda shape, dtype: np.full(shape, value, dtype_of(dtype).numpy),
        samples=[
            sample(shape=(2, 3), dtype="float32"),
            sample(shape=4, dtype="bool"),
            rejected(shape=(-1,), dtype="int8", match="negative extent"),
        ],
    )(static)
    dynamic_form(operator, "shape", samples=[sample(np.array([2, 3]), dtype="int32")])(dynamic)
    samples = [sample(f32[2, "n"]), sample(boolean[()])]
    composite(name=f"{name}_like", reference=lambda data: np.full_like(data, value), samples=samples)(like)


_constant_fills("zeros", 0)
_constant_fills("ones", 1)


def _full_reference(fill_value: Array, *, shape: Any, dtype: str | None) -> Array:
    return np.full(shape, numerics.convert(fill_value, dtype_or(dtype, dtype_of(fill_value.dtype))))


@composite(
    reference=_full_reference,
    samples=[
        sample(f32[()], shape=(2, 3)),
        sample(i32[()], dtype="float16"),
        rejected(f32[3], shape=(3,), match="fill value has shape"),
    ],
)
def full(fill_value: Node, *, shape: Shape = (), dtype: str | None = "") -> Node:
    """A tensor of `shape` filled with a scalar, in `dtype` or else in its own."""
    return _filled(fill_value, shape, dtype_or(dtype, fill_value.dtype))


@dynamic_form(
    full,
    "shape",
    samples=[
        sample(f32[()], np.array([3, 0, 2], np.int32), dtype="int8"),
        rejected(f32[()], i64["n"], match="rank must be known"),
    ],
)
def dyn_full(fill_value: Node, extents: Node, *, shape: object = None, dtype: str | None = "") -> Node:
    """`full`, with the shape as an operand."""
    return ops.with_extents(extents, lambda *known: full(fill_value, shape=known, dtype=dtype))


@composite(
    reference=lambda data, fill_value: _full_reference(fill_value, shape=data.shape, dtype=data.dtype.name),
    samples=[sample(f32[2, "n"], f32[()]), sample(i64[3], i32[()])],
)
def full_like(data: Node, fill_value: Node) -> Node:
    """A tensor with the type of `data`, filled with a scalar."""
    return _filled(fill_value, data.shape, data.dtype)


_ZERO_STEP = "the step cannot be 0"


def _range_length(start: Any, stop: Any, step: Any) -> int:
    """For Python numbers. A length that is not a number is 0."""
    length = -((start - stop) // step) if isinstance(step, int) else np.ceil((stop - start) / step)
    return int(min(length, int64.highest)) if length > 0 else 0


def _arange_reference(first: Array, limit: Array, delta: Array, *, dtype: str, **known: Any) -> Array:
    bounds = [known["start"], known["stop"], known["step"]]
    given = (first, limit, delta) if None in bounds else (nearest(x, dtype_of(dtype)) for x in bounds)
    start, stop, step = (x.item() for x in given)
    if step == 0:
        raise InputError(_ZERO_STEP)
    wide = float64 if isinstance(step, float) else int64
    counts = apply_operator(ops.iota, [], Attrs({"extent": _range_length(start, stop, step), "dtype": wide}))
    return np.asarray(first.astype(wide.numpy) + delta.astype(wide.numpy) * counts).astype(first.dtype)


def _range_sample(start: float, stop: float, step: float, dtype: str, *, known: bool = False) -> Any:
    attrs = {"start": start, "stop": stop, "step": step} if known else {}
    return sample(*(np.array(x, dtype) for x in (start, stop, step)), dtype=dtype, **attrs)


@composite(
    accuracy=Accuracy.NORMWISE,
    reference=_arange_reference,
    infer=lambda *_, dtype, **__: [tensor_type((), dtype)] * 3,
    samples=[
        *(
            _range_sample(*bounds, known=known)
            for known in (False, True)
            for bounds in [
                (0, 1, 0.1, "float32"),
                (0, 0.3, 0.1, "float32"),
                (20, 1, -1.5, "float64"),
                (0, 0.9, 0.3, "float64"),
                (-100, 101, 50, "int8"),
                (2**60 + 7, 2**60, -3, "int64"),
                (5, 2, 1, "uint8"),
            ]
        ),
        rejected(i32[()], i32[()], i32[()], match="must be float32"),
        rejected(f32[()], f32[()], f32[()], start=0, stop=1, step=0, match=_ZERO_STEP),
    ],
)
def arange(
    first: Node,
    limit: Node,
    delta: Node,
    *,
    start: float | None = None,
    stop: float | None = None,
    step: float | None = None,
    dtype: str = "float32",
) -> Node:
    """`first`, `first + delta`, ... short of `limit`. The attributes repeat the operands that are known."""
    kind = same_dtype(first, limit, delta, kinds=NUMBERS)
    require(kind is dtype_of(dtype), f"start, stop and step must be {dtype}, not {kind}")
    wide = float64 if kind.is_float else int64
    first, limit, delta = (as_dtype(as_scalar(x), wide) for x in (first, limit, delta))

    def build(length: Extent, moving: Extent) -> Node:
        require(moving > 0, _ZERO_STEP)
        return as_dtype(ops.add(first, ops.multiply(ops.iota(extent=length, dtype=wide), delta)), kind)

    if start is not None and stop is not None and step is not None:
        start, stop, step = (nearest(x, kind).item() for x in (start, stop, step))
        return build(_range_length(start, stop, step) if step else 0, int(step != 0))
    moving = as_dtype(ops.not_equal(delta, 0), int64)
    if kind.is_float:
        # As in NumPy, the quotient is rounded first. The exact one would put 0.9 in a range of 0.3s to 0.9.
        length = as_dtype(ops.ceil(ops.divide(ops.subtract(limit, first), delta)), int64)
    else:
        length = ops.negative(ops.floor_divide(ops.subtract(first, limit), delta))
    return ops.with_extents(vector_of(ops.multiply(ops.maximum(length, 0), moving), moving), build)


def _known_range(call: Call) -> Node | None:
    values = [x.value.item() for x in call.args if isinstance(x, Constant)]
    known = dict(zip(("start", "stop", "step"), values, strict=False))
    if len(known) < 3 or all(call.attrs[name] is not None for name in known):
        return None
    return arange.call(call.args, call.attrs | known, call.span)


STATIC_FORMS[arange] = _known_range


def _one_hot_reference(indices: Array, on: Array, off: Array, *, depth: int, axis: int, dtype: str) -> Array:
    result = np.full((*indices.shape, depth), numerics.convert(off, dtype_of(dtype)))
    inside = (indices >= 0) & (indices < depth)
    result[inside, indices[inside]] = numerics.convert(on, dtype_of(dtype))
    return np.moveaxis(result, -1, axis)


@composite(
    reference=_one_hot_reference,
    samples=[
        sample(between(i32[2, "n"], -2, 6), f32[()], f32[()], depth=4, dtype="float32"),
        sample(between(i64[3, 2], 0, 3), i32[()], i32[()], depth=3, axis=1, dtype="float16"),
        rejected(i32[3], f32[()], f32[()], depth=3, axis=2, dtype="float32", match="no axis 2"),
    ],
)
def one_hot(
    indices: Node, on_value: Node, off_value: Node, *, depth: Extent = 1, axis: int = -1, dtype: str
) -> Node:
    """Insert an `axis` that is on at each index and off elsewhere: all off, for an index out of range."""
    on, off = (as_dtype(as_scalar(x), dtype_of(dtype)) for x in (on_value, off_value))
    return ops.one_hot(indices, on, off, depth=depth, axis=axis)


@dynamic_form(
    one_hot,
    "depth",
    read=np.ndarray.item,
    samples=[sample(between(i32[3], 0, 5), f32[()], f32[()], np.array(4), depth=0, axis=0, dtype="float32")],
)
def dyn_one_hot(
    indices: Node,
    on_value: Node,
    off_value: Node,
    extent: Node,
    *,
    depth: object = 0,
    axis: int = -1,
    dtype: str,
) -> Node:
    """`one_hot`, with the depth as an operand."""
    return ops.with_extents(
        vector_of(as_positions(extent)),
        lambda known: one_hot(indices, on_value, off_value, depth=known, axis=axis, dtype=dtype),
    )


@composite(
    reference=lambda data, indexing: np.meshgrid(*data, indexing=indexing),
    samples=[
        sample((f32[2], f32["n"], f32[()])),
        sample((i32[2], i32[3], i32[4]), indexing="xy"),
        sample((f32[3],), indexing="xy"),
        rejected(f32[2], match="must be a tuple"),
        rejected((f32[2, 2],), match="scalar or a vector"),
        rejected((f32[2],), indexing="yx", match="indexing must be"),
    ],
)
def meshgrid(data: Node, *, indexing: str = "ij") -> tuple[Node, ...]:
    """Broadcast each vector of a tuple along an axis of its own. "xy" swaps the first two axes."""
    require_one_of("indexing", indexing, ("ij", "xy"))
    vectors = fields_of(data)
    require(all(x.rank <= 1 for x in vectors), "each operand must be a scalar or a vector")
    order = list(range(len(vectors)))
    if indexing == "xy":
        order[:2] = reversed(order[:2])
    shape = [scalar.volume(vectors[i].shape) for i in order]
    return tuple(
        ops.broadcast_to(ops.reshape(x, shape=[shape[axis], *[1] * (len(shape) - 1 - axis)]), shape=shape)
        for x, axis in zip(vectors, order, strict=True)
    )


@composite(
    reference=lambda data, dtype: np.array(data.shape).astype(dtype_of(dtype).numpy),
    samples=[sample(f32[2, "n"]), sample(boolean[()], dtype="int64")],
)
def shape_of(data: Node, *, dtype: str = "int32") -> Node:
    """The shape of `data`, as a vector."""
    return as_dtype(ops.shape_of(data), dtype_of(dtype))


@composite(
    reference=lambda data, dtype: np.array(data.size).astype(dtype_of(dtype).numpy),
    samples=[sample(f32[2, "n"]), sample(i32[()], dtype="float32")],
)
def ndarray_size(data: Node, *, dtype: str = "int32") -> Node:
    """The number of elements of `data`, as a scalar."""
    return extent_as_value(scalar.volume(data.shape), dtype_of(dtype))
