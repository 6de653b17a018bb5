"""Recurrent layers (RNN, GRU, LSTM), with each step's matrix product on a register tile."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from baton import ops, scalar
from baton.backends.cpu.target import CpuTarget
from baton.backends.cpu.templates.generic import nest
from baton.backends.cpu.templates.vectors import VectorBuilder
from baton.backends.groups import Group, Member
from baton.base.dtype import int64
from baton.base.span import located
from baton.graph import Operator
from baton.loops import LoopKind, Stmt, ir
from baton.ops.recurrent import advance_unit, gated_state
from baton.ops.recurrent_cells import SCALAR, Cell, gru_cell, lstm_cell, rnn_cell
from baton.tensor import Compute
from baton.tensor.script import allocate, cast, const_range, output, parallel, script, vectorize
from baton.tensor.script.intrinsics import Grid

LAYERS: dict[Operator, tuple[Callable[..., Cell], int]] = {
    ops.rnn: (rnn_cell, 1),
    ops.gru: (gru_cell, 1),
    ops.lstm: (lstm_cell, 2),
}
"""For each operator, what makes its cell, and how many states it has."""

_LANES = 16
_ACCUMULATORS = 8
"""How many vectors of sums a product keeps in registers."""

_FEWEST_THREADED = 192
"""From about this many hidden units, one core's cache does not hold the weights of every gate."""

_unrolled_grid = functools.partial(Grid, LoopKind.UNROLLED)


def recurrent(group: Group, target: CpuTarget) -> Stmt:
    """Take a few items of the batch through all the steps, multiplying their states on a register tile."""
    (call,), b, stored = group.members, VectorBuilder(target), group.stored()
    (make_cell, count), attrs = LAYERS[call.op], dict(call.attrs)
    x, r, lengths, *rest = (group.tensors[operand] for operand in call.args)
    rows = max(1, min(batch, 4)) if isinstance(batch := x.shape[1], int) else 2
    reverse, constants = attrs.pop("reverse"), next(iter(rest[count:]), None)
    with located(Member(0)):
        results = _steps(make_cell(SCALAR, **attrs), x, r, lengths, rest[:count], constants, rows, reverse)
    # An operand that is a constant of one element is no parameter of the kernel, so it needs a buffer.
    for operand, value in stored.items():
        if isinstance(value, Compute):
            nest(b, operand[value.axes], value.body, dict(zip(value.axes, operand.shape, strict=True)), False)
    b.emit(ir.replace_buffers(results[0].definition.body, dict(zip(results, group.outputs, strict=True))))
    return group.with_temporaries(stored, b.finish())


@script
def _multiply(left: Any, r: Any, first_gate: int, end_gate: int, products: Any) -> None:
    """Set `products[:, gate]` to `left @ r[gate]`, a few panels at a time.

    A tile that runs past the last panel repeats it.
    """
    (rows, hidden), (_, panels, _, width) = left.shape, r.shape
    together = _ACCUMULATORS // rows
    if isinstance(panels, int):
        together = scalar.ceildiv(max(panels, 1), scalar.ceildiv(max(panels, 1), together))
    is_large = isinstance(hidden, int) and hidden >= _FEWEST_THREADED
    for number in (parallel if is_large else range)(end_gate - first_gate):
        gate = first_gate + number
        for first in range(0, panels, together):
            accumulators = allocate((rows, together, width), left.dtype)
            for row, n in _unrolled_grid((rows, together)):
                for lane in vectorize(width):
                    accumulators[row, n, lane] = 0
            for k in range(hidden):
                for row, n in _unrolled_grid((rows, together)):
                    for lane in vectorize(width):
                        weight = r[gate, min(first + n, panels - 1), k, lane]
                        accumulators[row, n, lane] += left[row, k] * cast(weight, left.dtype)
            for row, n in _unrolled_grid((rows, together)):
                for lane in vectorize(width):
                    products[row, gate, min(first + n, panels - 1) * width + lane] = accumulators[
                        row, n, lane
                    ]


@script
def _steps(
    cell: Cell, x: Any, r: Any, lengths: Any, initial: Any, constants: Any, rows: int, reverse: bool
) -> Any:
    """Take a few `rows` of the batch through every step in each task. Rows past its end repeat the last."""
    (steps, batch, gates, hidden), wide = x.shape, x.dtype.accumulator
    y = output((steps, batch, hidden), x.dtype)
    finals = [output((batch, hidden), x.dtype) for _ in initial]
    for task in parallel(scalar.ceildiv(batch, rows)):
        states = [allocate((rows, hidden), wide) for _ in initial]
        products = allocate((rows, gates, r.shape[1] * r.shape[3]), wide)
        for row in range(rows):
            for j in range(hidden):
                for n in const_range(len(states)):
                    states[n][row, j] = initial[n][min(task * rows + row, batch - 1), j]
        for step in range(steps):
            t = steps - 1 - step if reverse else step
            _multiply(states[0], r, 0, gates if cell.last_gates_input is None else gates - 1, products)
            if cell.last_gates_input is not None:
                gated = allocate((rows, hidden), wide)
                for row in range(rows):
                    item = min(task * rows + row, batch - 1)
                    for j in range(hidden):
                        gated[row, j] = gated_state(cell, x, (t, item), products, states, (row,), j)
                _multiply(gated, r, gates - 1, gates, products)
            for row in range(rows):
                item = task * rows + row
                if item < batch:
                    if t < cast(lengths[item], int64):
                        for start in range(0, hidden, _LANES):
                            for lane in vectorize(_LANES):
                                j = start + lane
                                if j < hidden:
                                    advance_unit(cell, x, (t, item), products, states, constants, (row,), j)
                                    y[t, item, j] = states[0][row, j]
                    else:
                        for j in range(hidden):
                            y[t, item, j] = 0
        for row in range(rows):
            if task * rows + row < batch:
                for j in range(hidden):
                    for n in const_range(len(states)):
                        finals[n][task * rows + row, j] = states[n][row, j]
    return [y, *finals]
