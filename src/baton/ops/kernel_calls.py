"""Operators whose definition is a finished kernel, which takes its inputs and then its outputs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from baton import scalar
from baton.base.errors import ShapeError
from baton.base.span import here
from baton.graph import Node, Operator
from baton.loops import Kernel, ir, verify
from baton.ops.custom import fusing_expansion
from baton.scalar import Buffer, Extent, Var
from baton.tensor import Procedure, Tensor, require, show
from baton.tensor.resizing import substitute_extents

Shape = Sequence["Extent | None"]
"""None is an extent that is left to the kernel."""


def operator_of(kernel: Kernel) -> Callable[..., Node]:
    """Its operands are the buffers that are only read, and its results have the kernel's own shapes."""
    written = ir.written(kernel.body)
    outputs = [buffer for buffer in kernel.buffers if buffer in written]
    count = len(kernel.buffers) - len(outputs)
    if not outputs or outputs != kernel.buffers[count:]:
        raise ShapeError(f"{kernel.name} must take its inputs and then at least one output", span=here())
    return functools.partial(kernel_operator(kernel, count), shapes=[[None] * x.rank for x in outputs])


def kernel_operator(kernel: Kernel, operand_count: int, *, by_definitions: bool = False) -> Operator:
    """Its attributes are the `shapes` of the results, and the `values` of the kernel's listed variables.

    `by_definitions` says that the kernel is just its tensors, lowered. The compiler may then schedule and
    fuse them; otherwise the loops run as they are written.
    """
    # The pipeline trusts its own loops not to race, and checks only their accesses.
    verify(kernel, accesses=False)
    buffers, variables = kernel.buffers, [param for param in kernel.params if isinstance(param, Var)]
    tensors = (
        [x for x in buffers if isinstance(x, Tensor)]
        if by_definitions
        else _as_procedure(kernel, operand_count)
    )
    inputs, outputs = tensors[:operand_count], tensors[operand_count:]

    def definition(*operands: Tensor, shapes: Sequence[Shape], values: Sequence[Extent] = ()) -> Any:
        if (len(operands) + len(shapes), len(values)) != (len(buffers), len(variables)):
            problem = f"it takes {len(buffers)} tensors and {len(variables)} numbers"
            raise ShapeError(f"{problem}, but got {len(operands) + len(shapes)} and {len(values)}")
        given = [*(x.shape for x in operands), *shapes]
        known = _bound_extents(buffers, given) | dict(zip(variables, values, strict=True))
        for symbol in kernel.scalars:
            require(
                symbol in known, f"its variable {symbol.name} is no extent of a tensor, and is not passed in"
            )
        for buffer, shape in zip(buffers, given, strict=True):
            wanted = [scalar.substitute_extent(extent, known) for extent in buffer.shape]
            message = f"{buffer.name} must have shape {show(wanted)}, but has {list(shape)}"
            require(len(shape) == len(wanted), message)
            for a, b in zip(shape, wanted, strict=True):
                require(a is None or a == b or scalar.equal(a, b), message)
        for x, buffer in zip(operands, buffers, strict=False):
            require(x.dtype is buffer.dtype, f"{buffer.name} must be {buffer.dtype}, but is {x.dtype}")
        for condition in kernel.assumes:
            require(scalar.substitute(condition, known), f"it assumes `{condition}`")
        results = substitute_extents(outputs, known, dict(zip(inputs, operands, strict=True)))
        return results[0] if len(results) == 1 else results

    return Operator(name=kernel.name, definition=fusing_expansion(kernel.name, definition), is_composite=True)


def _bound_extents(buffers: Sequence[Buffer], shapes: Sequence[Shape]) -> dict[Var, Extent]:
    """Each symbol has the first extent that it stands for."""
    pairs = [
        pair for x, shape in zip(buffers, shapes, strict=True) for pair in zip(x.shape, shape, strict=False)
    ]
    return {symbol: n for symbol, n in reversed(pairs) if isinstance(symbol, Var) and n is not None}


def _as_procedure(kernel: Kernel, operand_count: int) -> list[Tensor]:
    for buffer in ir.written(kernel.body).intersection(kernel.buffers[:operand_count]):
        raise ShapeError(f"{kernel.name} writes to its input {buffer.name}")
    tensors = [Tensor(x.name, x.shape, x.dtype) for x in kernel.buffers]
    body = ir.replace_buffers(kernel.body, dict(zip(kernel.buffers, tensors, strict=True)))
    definition = Procedure(tuple(tensors[operand_count:]), body)
    for output in definition.outputs:
        output.definition = definition
    return tensors
