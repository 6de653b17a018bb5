"""The ways to define a tensor."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from baton import scalar, tensor
from baton.base.dtype import dtype_of
from baton.base.errors import ShapeError
from baton.base.names import Names
from baton.base.span import here
from baton.loops import ir
from baton.tensor.compute import Procedure, define, define_together
from baton.tensor.gradient import gradient as adjoints
from baton.tensor.lower import groups
from baton.tensor.scan import scan as recurrence
from baton.tvm.runtime.ndarray import dtype_name
from baton.tvm.te.tensor import Tensor, labels
from baton.tvm.tir.buffer import Buffer, bind_layouts
from baton.tvm.tir.expr import const as tir_const
from baton.tvm.tir.expr import native_shape, native_value, prim
from baton.tvm.tir.function import Block, PrimFunc, native_param
from baton.tvm.tir.reduction import listed
from baton.tvm.tir.stmt import native_stmt

_tag = ContextVar("tag", default="")


@contextmanager
def tag_scope(tag: str) -> Iterator[None]:
    """The tag of the operations that are made in a `with` block, or in a decorated function."""
    token = _tag.set(tag)
    try:
        yield
    finally:
        _tag.reset(token)


def const(value: Any, dtype: Any = "int32", span: object = None) -> Any:
    """Unlike `tir.const`, it does not take its type from the value."""
    if isinstance(value, float) and not value.is_integer() and not dtype_of(dtype_name(dtype)).is_float:
        raise ShapeError(
            f"{value} is not a whole number, as an {dtype} must be", span=here(), hint="pass a dtype"
        )
    return tir_const(value, dtype)


def placeholder(shape: Any, dtype: Any = None, name: str = "placeholder") -> Tensor:
    return Tensor(tensor.placeholder(native_shape(shape), dtype_of(dtype_name(dtype or "float32")), name))


def compute(
    shape: Any,
    fcompute: Callable[..., Any],
    name: str = "compute",
    tag: str = "",
    attrs: Any = None,
    varargs_names: Sequence[str] | None = None,
) -> Any:
    extents, parameters = native_shape(shape), inspect.getfullargspec(fcompute)
    taken = parameters.args[inspect.ismethod(fcompute) :]
    names = taken[: len(extents)]
    if parameters.varargs:
        names += varargs_names or [f"i{axis}" for axis in range(len(names), len(extents))]
    if len(names) != len(extents) or len(taken) - len(parameters.defaults or ()) > len(names):
        raise ShapeError(
            f"the shape has {len(extents)} axes, but the function takes {len(taken)}", span=here()
        )
    axes = tuple(map(scalar.Var, names))
    bodies = list(map(native_value, listed(fcompute(*map(prim, axes)))))
    if len(bodies) == 1:
        return _labelled([define(name, extents, axes, bodies[0])], name, tag, attrs)
    return _labelled(define_together(_names(name, len(bodies)), extents, axes, bodies), name, tag, attrs)


def scan(
    init: Any,
    update: Any,
    state_placeholder: Any,
    inputs: Any = None,
    name: str = "scan",
    tag: str = "",
    attrs: Any = None,
) -> Any:
    firsts, updates, states = ([*map(_native_tensor, listed(x))] for x in (init, update, state_placeholder))
    if not len(firsts) == len(updates) == len(states):
        raise ShapeError("a scan needs one init and one update for each state", span=here())
    outputs, homes = recurrence(firsts, updates, states, _names(name, len(states)))
    results = _labelled(outputs, name, tag, attrs)
    # An output is noted by its position, or its own label would keep it alive.
    labels[outputs[0]]["homes"] = {x: outputs.index(y) if y in outputs else y for x, y in homes.items()}
    return list(results) if len(outputs) > 1 else results


def extern(
    shape: Any,
    inputs: Sequence[Tensor],
    fcompute: Callable[[list[Buffer], list[Buffer]], Any],
    name: str = "extern",
    dtype: Any = None,
    in_buffers: Any = None,
    out_buffers: Any = None,
    tag: str = "",
    attrs: Any = None,
) -> Any:
    is_several = isinstance(shape, list | tuple) and shape and isinstance(shape[0], list | tuple)
    shapes, read = shape if is_several else [shape], list(map(_native_tensor, inputs))
    dtypes = listed(dtype) if dtype is not None else [b.dtype for b in listed(out_buffers or [])]
    dtypes = dtypes or list({x.dtype.name for x in read})
    if len(dtypes) not in (1, len(shapes)) or (dtype is None and not out_buffers and len(dtypes) > 1):
        raise ShapeError(f"cannot tell the dtype of each output of {name}", span=here(), hint="pass `dtype=`")
    outputs = [
        placeholder(extents, dtypes[n % len(dtypes)], label).tensor
        for n, (extents, label) in enumerate(zip(shapes, _names(name, len(shapes)), strict=True))
    ]
    ins, outs = (
        _buffers_for(read, in_buffers, "in_buffers"),
        _buffers_for(outputs, out_buffers, "out_buffers"),
    )
    body = native_stmt(fcompute(ins, outs))
    body, _, demands = bind_layouts(body, list(zip(ins + outs, read + outputs, strict=True)))
    checks = [ir.Assert(test, f"the buffers declared for {name} need `{test}`") for test in demands]
    definition = Procedure(tuple(outputs), ir.sequence([*checks, _only_reading(body, read)]))
    for output in outputs:
        output.definition = definition
    results = _labelled(outputs, name, tag, attrs)
    return list(results) if len(outputs) > 1 else results


def _only_reading(stmt: ir.Stmt, inputs: Sequence[tensor.Tensor]) -> ir.Stmt:
    """A call does not say which of its arguments it writes, but an `extern` does."""
    if isinstance(stmt, ir.Call):
        return replace(stmt, outputs=stmt.outputs.difference(inputs))
    return stmt.rebuilt(stmt.exprs, tuple([_only_reading(child, inputs) for child in stmt.children]))


def _buffers_for(tensors: Sequence[tensor.Tensor], declared: Any, role: str) -> list[Buffer]:
    buffers = list(map(Buffer, tensors)) if declared is None else listed(declared)
    if len(buffers) != len(tensors):
        raise ShapeError(f"there are {len(tensors)} tensors, but {len(buffers)} {role}", span=here())
    return buffers


def gradient(output: Tensor, inputs: Any, head: Tensor | None = None) -> list[Tensor]:
    wanted = list(map(_native_tensor, listed(inputs)))
    seed = None if head is None else _native_tensor(head)
    return list(map(Tensor, adjoints(_native_tensor(output), wanted, seed)))


def create_prim_func(ops: Sequence[Any], index_dtype_override: Any = None) -> PrimFunc:
    kernel = tensor.lower(
        [p if isinstance(p, scalar.Var) else _native_tensor(p) for p in map(native_param, ops)]
    )
    computed = [group[0] for group in groups(p for p in kernel.params if isinstance(p, tensor.Tensor))]
    names = Names()
    blocks = {names.fresh(Tensor(x).op.name): Block(x) for x in computed if x.definition}
    return PrimFunc.over(kernel, {"global_symbol": "main", "tir.noalias": True}, blocks)


def _native_tensor(value: Any) -> tensor.Tensor:
    found = value.tensor if isinstance(value, Tensor) else value
    if not isinstance(found, tensor.Tensor):
        raise ShapeError(f"expected a tensor, not {value!r}", span=here())
    return found


def _names(name: str, count: int) -> list[str]:
    return [name] if count == 1 else [f"{name}_v{n}" for n in range(count)]


def _labelled(outputs: Sequence[tensor.Tensor], name: str, tag: str, attrs: Any) -> Any:
    labels[outputs[0]] = {"name": name, "tag": tag or _tag.get(), "attrs": dict(attrs or {})}
    return Tensor(outputs[0]) if len(outputs) == 1 else tuple(map(Tensor, outputs))
