"""Apply graph operators to tensors: composites are expanded, and primitives give their definitions.

The result is a few tensor expressions that can be scheduled, or be part of another operator's definition.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from baton import scalar, tensor
from baton.base.dtype import Array, dtype_of
from baton.base.errors import UnsupportedError
from baton.base.node import post_order
from baton.base.span import here
from baton.graph import (
    Attrs,
    Call,
    Constant,
    GetItem,
    Node,
    Operator,
    TensorType,
    Tuple,
    TupleType,
    Type,
    Var,
)
from baton.ops.slicing import pick_piece
from baton.tensor import Compute, Tensor
from baton.tensor.broadcast import copy_of
from baton.tensor.compute import companions, inline, sources

Value = Tensor | tuple[Any, ...]


def apply_to_tensors(op: Operator, *operands: Value, **attrs: Any) -> Any:
    """What `op` computes from `operands`, as a tensor or a tuple of them."""
    params = [Var("operand", type=_type_of(x)) for x in operands]
    return as_tensors(op(*params, **attrs), dict(zip(params, operands, strict=True)), op.short_name)


def as_tensors(root: Node, inputs: Mapping[Var, Value], name: str) -> Any:
    """The value of straight-line code, given that of each variable. The results are new tensors."""
    given = {x for value in inputs.values() for x in _leaves(value)}
    result = _value_of(root, inputs)
    outputs: list[Tensor] = []
    for x in _leaves(result):
        outputs.append(copy_of(x) if x in given or x in outputs else x)
    _merge_stages(outputs, given)
    for position, x in enumerate(outputs):
        x.name = name if len(outputs) == 1 else f"{name}_{position}"
    return tuple(outputs) if isinstance(result, tuple) else outputs[0]


def _leaves(value: Value) -> list[Tensor]:
    return [x for part in value for x in _leaves(part)] if isinstance(value, tuple) else [value]


def _type_of(value: Value) -> Type:
    if isinstance(value, tuple):
        return TupleType(tuple(map(_type_of, value)))
    return TensorType(value.shape, value.dtype)


def _value_of(root: Node, inputs: Mapping[Var, Value]) -> Value:
    values = dict[Node, Any](inputs.items())
    for n in post_order([root], lambda n: n.operands):
        match n:
            case Var() if n in values:
                pass
            case Constant(array):
                values[n] = _table(array)
            case Tuple(fields):
                values[n] = tuple([values[x] for x in fields])
            case GetItem(whole, position):
                values[n] = values[whole][position]
            case Call(op, args, attrs):
                values[n] = _applied(op, [values[x] for x in args], attrs)
            case _:
                raise UnsupportedError(f"a tensor expression cannot contain {n!r}", span=here())
    result: Value = values[root]
    return result


def _applied(op: Operator, operands: Sequence[Any], attrs: Attrs) -> Value:
    params = tuple([Var("operand", type=_type_of(x)) for x in operands])
    if op.typing(tuple(map(_type_of, operands)), attrs, here()).is_staged:
        problem = f"{op.short_name}: the shape of a tensor expression cannot depend on data"
        raise UnsupportedError(problem, span=here(), hint="call the operator in a graph")
    if op.is_composite:
        return _value_of(op.expand(params, attrs, here()), dict(zip(params, operands, strict=True)))
    result = op.compute(operands, attrs)
    if isinstance(result, Tensor) and result not in operands:
        result.name = op.short_name
    return result


def _table(array: Array) -> Tensor:
    """A kernel has no data of its own, so the elements are in its code."""
    is_uniform = array.tobytes() == array.ravel()[:1].tobytes() * array.size
    entries = (array.ravel()[:1] if is_uniform else array.ravel()).tolist() or [0]
    numbers = [scalar.const(entry, dtype_of(array.dtype)) for entry in entries]

    def element(*point: scalar.Expr) -> scalar.Expr:
        return pick_piece(
            scalar.as_expr(scalar.ravel(point, array.shape)), range(len(numbers)), numbers.__getitem__
        )

    return tensor.compute(array.shape, element, "constant")


def _merge_stages(outputs: Sequence[Tensor], given: set[Tensor]) -> None:
    """Inline the new stages wherever that repeats no work, so that `dense` is one reduction."""
    stages = list(post_order(outputs, lambda x: [] if x in given else sources(x)))
    readers: dict[Tensor, list[Tensor]] = {x: [] for x in stages}
    for reader in stages:
        for x in [] if reader in given else sources(reader):
            readers[x].append(reader)
    inlined: dict[Tensor, Compute] = {}
    for x in stages:
        if x not in given and isinstance(x.definition, Compute) and len(companions(x)) == 1:
            axes, body, span = x.definition.axes, inline(x.definition.body, inlined), x.definition.span
            x.definition = Compute(axes, body, span)
            if x not in outputs and all(
                _is_free_in(reader, x, body, len(readers[x])) for reader in readers[x]
            ):
                inlined[x] = x.definition


def _is_free_in(reader: Tensor, x: Tensor, body: scalar.Expr, readers: int) -> bool:
    if not isinstance(reader.definition, Compute):
        return False
    if isinstance(body, scalar.Load) or not body.reads_memory:
        return True
    outer = reader.definition.body
    reads = [e for e in scalar.walk(outer) if isinstance(e, scalar.Load) and e.buffer is x]
    if readers > 1 or len(reads) > 1 or scalar.volume(x.shape) != scalar.volume(reader.shape):
        return False
    # A reduction can be scheduled only while it is the whole of a definition.
    return isinstance(outer, scalar.Load) if has_reduction(body) else not has_reduction(outer)


def has_reduction(body: scalar.Expr) -> bool:
    return any(isinstance(e, scalar.Reduce) for e in scalar.walk(body))
