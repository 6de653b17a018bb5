"""Run loop IR in Python, one element at a time. This defines what a kernel means."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from baton.base.errors import InputError
from baton.loops import ir
from baton.scalar import Buffer, Load, Var, evaluate, foreign
from baton.scalar.evaluate import check_position

# Fresh storage holds this, so that a read of an element that was never written shows.
_POISON = 0x7F


def run(kernel: ir.Kernel, arguments: Sequence[Any], extents: Mapping[Var, int] | None = None) -> None:
    """Run on arrays and numbers given in the order of `kernel.params`."""
    environment: dict[Var | Buffer, Any] = dict(zip(kernel.params, arguments, strict=True))
    for buffer in kernel.buffers:
        for extent, actual in zip(buffer.shape, environment[buffer].shape, strict=True):
            if isinstance(extent, Var):
                environment.setdefault(extent, actual)
    environment.update((extents or {}).items())
    _execute(kernel.body, environment)


def _execute(stmt: ir.Stmt, environment: dict[Var | Buffer, Any]) -> None:
    match stmt:
        case ir.Store(target, value):
            _write(target, evaluate(value, environment), environment)
        case ir.Accumulate(targets):
            results = [evaluate(result, environment) for result in stmt.results]
            for target, result in zip(targets, results, strict=True):
                _write(target, result, environment)
        case ir.Assert(condition, message) if not evaluate(condition, environment):
            raise InputError(message, span=stmt.span)
        case ir.Call(name, arguments, function=function):
            values = [
                environment[x] if isinstance(x, Buffer) else evaluate(x, environment) for x in arguments
            ]
            if function is None:
                foreign.call(name, values, [x.dtype for x in arguments], None)
            else:
                function(*values)
        case ir.Intrinsic(body=body):
            _execute(body, environment)
        case ir.Block(statements):
            for child in statements:
                _execute(child, environment)
        case ir.For(var, extent, body):
            for iteration in range(evaluate(extent, environment)):
                environment[var] = iteration
                _execute(body, environment)
        case ir.While(condition, body):
            while evaluate(condition, environment):
                _execute(body, environment)
        case ir.If(condition, then, otherwise):
            _execute(then if evaluate(condition, environment) else otherwise, environment)
        case ir.Let(var, value, body):
            environment[var] = evaluate(value, environment)
            _execute(body, environment)
        case ir.Allocate(buffers, body):
            for buffer in buffers:
                array = np.empty([max(0, evaluate(n, environment)) for n in buffer.shape], buffer.dtype.numpy)
                array.reshape(-1).view(np.uint8).fill(_POISON)
                environment[buffer] = array
            _execute(body, environment)


def _write(target: Load, value: Any, environment: dict[Var | Buffer, Any]) -> None:
    array = environment[target.buffer]
    position = tuple([evaluate(i, environment) for i in target.indices])
    check_position(target.buffer, position, array.shape)
    array[position] = value
