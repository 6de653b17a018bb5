"""Operators on sequences and optionals. No kernel computes them: the executor does.

So each definition maps its operands' types to the type of its result.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from baton.base.dtype import float32
from baton.base.errors import ShapeError, UnsupportedError
from baton.graph import ANY, Operator, TensorType, Type, Vocabulary, boolean, f32, i32, i64, rejected, sample
from baton.graph.containers import OptionalType, SequenceType, common_type, optional_type, sequence_type
from baton.graph.samples import Holding, Sample
from baton.ops.elementwise import INTEGERS
from baton.runtime.containers import FUNCTIONS, TensorList
from baton.tensor import axis_of, dims, require, same_dtype


def _op(*samples: Sample) -> Callable[[Callable[..., Type]], Operator]:
    def define(definition: Callable[..., Type]) -> Operator:
        function = FUNCTIONS[definition.__name__]

        def reference(*values: Any, type: Type | None = None, **attrs: Any) -> Any:
            return function(*values, **attrs)

        return Vocabulary("container.").op(on_containers=True, reference=reference, samples=samples)(
            definition
        )

    return define


_ROW, _LAST = np.array([1, 2], np.float32), np.array(-1)
_ROWS = Holding(sequence_type(f32[2]), TensorList([_ROW, -_ROW, 3 * _ROW]))
_PRESENT, _ABSENT = (Holding(optional_type(f32[2]), value) for value in (_ROW, None))


def _element(sequence: Type) -> TensorType:
    if (element := _sequence(sequence).element) is None:
        raise UnsupportedError("the tensors of the sequence need one rank that is known while compiling")
    return element


def _sequence(t: Type) -> SequenceType:
    if not isinstance(t, SequenceType):
        raise ShapeError(f"expected a sequence, not {t}")
    return t


def _holding(sequence: Type, tensor: Type) -> Type:
    result = common_type(sequence, sequence_type(tensor)) if isinstance(tensor, TensorType) else None
    if result is None:
        raise ShapeError(f"a {sequence} cannot hold a {tensor}")
    return result


def _require_position(position: TensorType) -> None:
    same_dtype(position, kinds=INTEGERS)
    dims(position, rank=0)


@_op(
    sample(f32[2], f32[3], type=SequenceType(float32, None, True)),
    rejected(i32[2], type=_ROWS.type, match="cannot hold"),
)
def sequence_of(*tensors: Type, type: SequenceType) -> Type:
    """A sequence of the operands. `type` is that of the empty sequence which they are added to."""
    result: Type = type
    for tensor in tensors:
        result = _holding(result, tensor)
    return result


@_op(sample(_ROWS), rejected(f32[2], match="expected a sequence"))
def sequence_length(sequence: Type) -> Type:
    """How many tensors there are."""
    _sequence(sequence)
    return i64[()]


@_op(sample(_ROWS, _LAST), rejected(_ROWS, i64[1], match="rank 0"))
def sequence_at(sequence: Type, position: TensorType) -> Type:
    """One tensor. A negative position counts from the end."""
    _require_position(position)
    return _element(sequence)


@_op(sample(_ROWS, f32[5]), sample(_ROWS, f32[2], _LAST), rejected(_ROWS, i32[2], match="cannot hold"))
def sequence_insert(sequence: Type, tensor: Type, position: TensorType | None = None) -> Type:
    """The sequence with one more tensor, which by default is the last."""
    if position is not None:
        _require_position(position)
    return _holding(_sequence(sequence), tensor)


@_op(sample(_ROWS, _LAST), rejected(_ROWS, f32[()], match="kind int or uint"))
def sequence_erase(sequence: Type, position: TensorType) -> Type:
    """The sequence without one of its tensors."""
    _require_position(position)
    return _sequence(sequence)


@_op(sample(_ROWS, axis=0, new_axis=False), sample(_ROWS, axis=1, new_axis=True))
def sequence_join(sequence: Type, if_empty: TensorType | None = None, *, axis: int, new_axis: bool) -> Type:
    """The tensors end to end along `axis`, or stacked along a new one. `axis` is not negative."""
    element = _element(sequence)
    require(axis == axis_of(axis, element.rank + new_axis), "the axis cannot be negative")
    return TensorType((*element.shape[:axis], ANY, *element.shape[axis + (not new_axis) :]), element.dtype)


@_op(sample(f32[2, 3], axis=1, keepdims=False), sample(f32[5, 2], np.array([1, 4]), axis=0, keepdims=True))
def sequence_split(x: TensorType, sizes: TensorType | None = None, *, axis: int, keepdims: bool) -> Type:
    """Parts of `x` with the given sizes, or all but the last of one size. `axis` is not negative.

    Without `sizes` each part has extent 1, and keeps that axis only with `keepdims`.
    """
    if sizes is not None:
        same_dtype(sizes, kinds=INTEGERS)
        require(sizes.rank <= 1, f"sizes must be a scalar or a vector, not {sizes}")
        require(keepdims, "parts of given sizes keep their axis")
    require(axis == axis_of(axis, x.rank), "the axis cannot be negative")
    kept = [1 if sizes is None else ANY] * keepdims
    return sequence_type(TensorType((*x.shape[:axis], *kept, *x.shape[axis + 1 :]), x.dtype))


@_op(sample(type=_ABSENT.type))
def no_value(*, type: OptionalType) -> Type:
    """The empty optional."""
    return type


@_op(sample(_PRESENT), sample(_ABSENT))
def has_value(optional: Type) -> Type:
    """Whether an optional holds a value."""
    return boolean[()]


@_op(sample(_PRESENT), rejected(f32[2], match="expected an optional"))
def value_of(optional: Type) -> Type:
    """What an optional holds. It is an error if that is nothing."""
    if not isinstance(optional, OptionalType):
        raise ShapeError(f"expected an optional, not {optional}")
    return optional.value


@_op(
    sample(f32[2], type=_PRESENT.type),
    sample(_ROWS, type=sequence_type(f32["n"])),
    rejected(i32[2], type=_PRESENT.type, match="is not a"),
)
def widen(value: Type, *, type: Type) -> Type:
    """The same value, as one of a container type that says less about it."""
    require(common_type(value, type) is type, f"a {value} is not a {type}")
    return type
