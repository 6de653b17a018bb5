"""Evaluate operator calls on NumPy arrays. Constant folding and the interpreter both come here."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from baton import loops, scalar, tensor
from baton.base.dtype import Array
from baton.base.errors import BatonError, BoundsError, InputError, ShapeError, VerifyError
from baton.base.out_of_memory import require_room_for_blas
from baton.base.span import Span, located
from baton.graph.attrs import Attrs
from baton.graph.expr import Var
from baton.graph.operator import Fusion, Operator
from baton.graph.types import TupleType, Type, admits, tensors_in, type_of_array
from baton.runtime.limits import too_large
from baton.tensor.broadcast import copy_of

Value = Array | tuple[Any, ...]
Evaluator = Callable[[Operator, Sequence[Value], Attrs, Span | None], Value]


def type_of_value(value: Value) -> Type:
    return TupleType(tuple(map(type_of_value, value))) if isinstance(value, tuple) else type_of_array(value)


def apply_operator(op: Operator, values: Sequence[Value], attrs: Attrs, span: Span | None = None) -> Value:
    """The result of one call. `attrs` has no symbols left in it."""
    if op.on_containers:
        return _on_containers(op, values, attrs, span)
    types = tuple(map(type_of_value, values))
    try:
        typing = op.typing(types, attrs, span)
    except ShapeError as error:
        # The program was well typed, so it is the extents of this run that do not fit.
        raise InputError(f"{op.short_name}: {error.message}", span=span, notes=error.notes) from None
    for t in tensors_in(typing.result):
        if t.is_too_large:
            raise InputError(too_large(t), span=span)
    if op.fusion is Fusion.CONTRACTION:
        # A reference may widen its operands and its result to twice their size.
        sizes = [t.bytes for t in tensors_in(TupleType((*types, typing.result))) if t.is_static]
        require_room_for_blas(2 * sum(map(int, sizes)))
    try:
        with np.errstate(all="ignore"), located(span):
            result = _as_value((op.reference or _by_definition(op, attrs))(*values, **attrs))
    except BatonError as error:
        error.locate(span)
        raise
    except (ValueError, IndexError):
        if op.is_composite and op.reference and typing.is_staged:
            # No type has vouched for extents that come from data. The expansion says what is wrong with them.
            with located(span):
                apply_definition(op, values, attrs)
        raise
    if not admits(expected := typing.result, type_of_value(result)):
        problem = f"the reference of {op} gave {type_of_value(result)}, but its definition gives {expected}"
        raise VerifyError(problem, span=span)
    return result


def _on_containers(op: Operator, values: Sequence[Any], attrs: Attrs, span: Span | None) -> Value:
    assert op.reference is not None
    try:
        result: Value = op.reference(*values, **attrs)
    except BatonError as error:
        error.locate(span)
        raise
    return result


def _as_value(result: Any) -> Value:
    return tuple(map(_as_value, result)) if isinstance(result, tuple | list) else np.asarray(result)


def _by_definition(op: Operator, attrs: Attrs) -> Any:
    return lambda *values, **_: apply_definition(op, values, attrs)


def apply_definition(op: Operator, values: Sequence[Value], attrs: Attrs) -> Value:
    """The result by the operator's expansion, or by its compute definition on the loop evaluator."""
    types = list(map(type_of_value, values))
    if op.is_composite:
        from baton.graph.interpreter import evaluate  # It calls operators, and they it.

        params = [Var("operand", type=t) for t in types]
        return evaluate(op.expand(params, attrs, None), dict(zip(params, values, strict=True)))  # type: ignore[no-any-return]
    operands = op.placeholders(types)
    result = op.compute(operands, attrs)
    outputs = [copy_of(x) for x in (result if isinstance(result, tuple) else [result])]
    arrays = [np.empty([scalar.evaluate(n, {}) for n in x.shape], x.dtype.numpy) for x in outputs]
    loops.run(tensor.lower([*operands, *outputs]), [*values, *arrays])
    return tuple(arrays) if isinstance(result, tuple) else arrays[0]


def check_indices(indices: Array, limit: int, what: str) -> None:
    """For references: fail as `scalar.checked` does in compiled code."""
    outside = indices[(indices < 0) | (indices >= limit)]
    if outside.size:
        raise BoundsError(f"{what} is {outside.flat[0]}, outside [0, {limit})")
