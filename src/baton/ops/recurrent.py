"""Recurrent layers, each one kernel whatever its number of steps.

They share their operands' layout. `x` [steps, batch, gates, hidden] is what the input and the biases add to
each gate, which one matrix product can give for all steps. `r` [gates, panels, hidden, width] multiplies the
hidden state from the right: see `in_panels`. The states are [batch, hidden]. An item's state stands still,
and its output is zero, from step `lengths[item]` on. They give every step's output, then the last states.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from baton import scalar
from baton.base.dtype import Array, dtype_of, int64
from baton.graph import Node, between, f16, f32, f64, i32, i64, rejected, sample, symbol
from baton.loops import LoopKind
from baton.ops.core import op
from baton.ops.elementwise import FLOATS, INTEGERS
from baton.ops.padding import pad
from baton.ops.recurrent_cells import SCALAR, SIGMOID, TANH, Activation, Cell, gru_cell, lstm_cell, rnn_cell
from baton.ops.shape import reshape, transpose
from baton.tensor import Tensor, dims, require, require_shape, same_dtype
from baton.tensor.script import allocate, cast, const_range, output, parallel, script, vectorize
from baton.tensor.script.intrinsics import Grid

_LANES = 16
_TOTALS = 8
"""How many vectors of sums a product keeps in registers."""

_FEWEST_THREADED = 192
"""Hidden units. From about here, one core's cache does not hold the weights of every gate."""

_tile = functools.partial(Grid, LoopKind.UNROLLED)


def in_panels(r: Node) -> Node:
    """Matrices [gates, hidden, hidden] cut into panels of columns, each in the order in which it is read."""
    gates, hidden, _ = r.shape
    panels = scalar.ceildiv(hidden, _LANES)
    padded = pad(r, 0, padding=((0, 0), (0, 0), (0, panels * _LANES - hidden)))
    return transpose(reshape(padded, shape=(gates, hidden, panels, _LANES)), axes=(0, 2, 1, 3))


@script
def _multiply(left: Any, r: Any, first_gate: int, end_gate: int, products: Any) -> None:
    """`products[:, gate] = left @ r[gate]`, a few panels at a time. Those past the end repeat the last."""
    (rows, hidden), (_, panels, _, width) = left.shape, r.shape
    together = _TOTALS // rows
    if isinstance(panels, int):
        together = scalar.ceildiv(max(panels, 1), scalar.ceildiv(max(panels, 1), together))
    is_large = isinstance(hidden, int) and hidden >= _FEWEST_THREADED
    for number in (parallel if is_large else range)(end_gate - first_gate):
        gate = first_gate + number
        for first in range(0, panels, together):
            totals = allocate((rows, together, width), left.dtype)
            for row, n in _tile((rows, together)):
                for lane in vectorize(width):
                    totals[row, n, lane] = 0
            for k in range(hidden):
                for row, n in _tile((rows, together)):
                    for lane in vectorize(width):
                        weight = r[gate, min(first + n, panels - 1), k, lane]
                        totals[row, n, lane] += left[row, k] * cast(weight, left.dtype)
            for row, n in _tile((rows, together)):
                for lane in vectorize(width):
                    products[row, gate, min(first + n, panels - 1) * width + lane] = totals[row, n, lane]


@script
def _steps(
    cell: Cell, x: Any, r: Any, lengths: Any, initial: Any, constants: Any, rows: int, reverse: bool
) -> Any:
    """Each task takes a few `rows` of the batch through every step. Those past its end repeat the last."""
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
                        given = [cast(x[t, item, k, j], wide) for k in const_range(gates)]
                        sums = [products[row, k, j] for k in const_range(gates)]
                        gated[row, j] = cell.last_gates_input(given, sums, states[0][row, j])
                _multiply(gated, r, gates - 1, gates, products)
            for row in range(rows):
                item = task * rows + row
                if item < batch:
                    if t < cast(lengths[item], int64):
                        for start in range(0, hidden, _LANES):
                            for lane in vectorize(_LANES):
                                j = start + lane
                                if j < hidden:
                                    _advance(cell, x, (t, item), products, states, constants, row, j)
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


@script
def _advance(
    cell: Cell, x: Any, place: Any, products: Any, states: Any, constants: Any, row: Any, j: Any
) -> None:
    given = [cast(x[*place, k, j], products.dtype) for k in const_range(cell.gates)]
    sums = [products[row, k, j] for k in const_range(cell.gates)]
    fixed = [
        cast(constants[k, j], products.dtype) for k in const_range(constants.shape[0] if constants else 0)
    ]
    following = cell.advance(given, sums, [state[row, j] for state in states], fixed)
    if len(states) == 1:
        states[0][row, j] = following[0]
    else:
        states[0][row, j], states[1][row, j] = following


def _define(
    cell: Cell,
    x: Tensor,
    r: Tensor,
    lengths: Tensor,
    states: list[Tensor],
    fixed: Tensor | None,
    reverse: bool,
) -> tuple[Tensor, ...]:
    _, batch, gates, hidden = dims(x, rank=4)
    same_dtype(x, r, *states, *filter(None, [fixed]), kinds=FLOATS)
    same_dtype(lengths, kinds=INTEGERS)
    require(gates == cell.gates, f"x must have {cell.gates} gates, but has {gates}")
    width = dims(r, rank=4)[3]
    require(isinstance(width, int) and width > 0, f"the width of r's panels must be known, not {width}")
    require_shape(r, (cell.gates, scalar.ceildiv(hidden, width), hidden, width), "r")
    require_shape(lengths, (batch,), "lengths")
    for state in states:
        require_shape(state, (batch, hidden), "a state")
    rows = max(1, min(batch, 4)) if isinstance(batch, int) else 2
    return tuple(_steps(cell, x, r, lengths, states, fixed, rows, reverse))


def _reference(make_cell: Callable[..., Cell], state_count: int) -> Callable[..., list[Array]]:
    def reference(
        x: Array, r: Array, lengths: Array, *rest: Array, reverse: bool, **attrs: Any
    ) -> list[Array]:
        cell, dtype, wide = make_cell(np, **attrs), x.dtype, dtype_of(x.dtype).accumulator.numpy
        x, r, *others = (array.astype(wide) for array in (x, r, *rest))
        r = r.swapaxes(1, 2).reshape(len(r), r.shape[2], r.shape[1] * r.shape[3])[..., : r.shape[2]]
        states, constants = others[:state_count], [row for array in others[state_count:] for row in array]
        y = np.zeros((len(x), *states[0].shape), wide)
        for t in range(len(x))[:: -1 if reverse else 1]:
            given, products = x[t].swapaxes(0, 1), states[0] @ r
            runs = (t < lengths.astype(np.int64))[:, None]
            if cell.last_gates_input:
                products[-1] = cell.last_gates_input(given, products, states[0]) @ r[-1]
            following = cell.advance(given, products, states, constants)
            states = [np.where(runs, new, old) for new, old in zip(following, states, strict=True)]
            y[t] = np.where(runs, states[0], 0)
        return [array.astype(dtype) for array in (y, *states)]

    return reference


@op(
    reference=_reference(rnn_cell, 1),
    samples=[
        sample(f32[3, 2, 1, 19], between(f32[1, 2, 19, 16], -0.3, 0.3), np.array([3, 1]), f32[2, 19]),
        sample(
            f64["t", "n", 1, 2], f64[1, 1, 2, 2], between(i32["n"], 0, 6), f64["n", 2], reverse=True, clip=0.5
        ),
        sample(f16[0, 1, 1, 2], f16[1, 1, 2, 4], i64[1], f16[1, 2], activations=(("elu", 0.5, 0.0),)),
        rejected(f32[3, 2, 1, 4], f32[1, 1, 5, 4], i64[2], f32[2, 4], match="r has shape"),
    ],
)
def rnn(
    x: Tensor,
    r: Tensor,
    lengths: Tensor,
    h: Tensor,
    *,
    activations: tuple[Activation, ...] = (TANH,),
    clip: float | None = None,
    reverse: bool = False,
) -> tuple[Tensor, ...]:
    """`h = f(x + h @ r)` at each step. `clip` bounds what goes into a gate's activation."""
    return _define(rnn_cell(SCALAR, activations, clip), x, r, lengths, [h], None, reverse)


@op(
    reference=_reference(gru_cell, 1),
    samples=[
        sample(f32[3, 5, 3, 2], f32[3, 1, 2, 4], between(i64[5], 0, 4), f32[5, 2], f32[1, 2]),
        sample(
            f32[2, 1, 3, "h"],
            f32[3, (symbol("h") + 3) // 4, "h", 4],
            np.array([2]),
            f32[1, "h"],
            f32[1, "h"],
            reset_last=True,
        ),
        rejected(f32[3, 1, 4, 2], f32[3, 1, 2, 2], i64[1], f32[1, 2], f32[1, 2], match="3 gates"),
    ],
)
def gru(
    x: Tensor,
    r: Tensor,
    lengths: Tensor,
    h: Tensor,
    bias: Tensor,
    *,
    activations: tuple[Activation, ...] = (SIGMOID, TANH),
    clip: float | None = None,
    reset_last: bool = False,
    reverse: bool = False,
) -> tuple[Tensor, ...]:
    """Gates in the order update, reset, candidate. `bias` [1, hidden] is added to the candidate's product.

    The reset gate scales the state that goes into that product, or with `reset_last` the sum that comes out.
    """
    require_shape(bias, (1, dims(x, rank=4)[3]), "bias")
    return _define(gru_cell(SCALAR, activations, clip, reset_last), x, r, lengths, [h], bias, reverse)


@op(
    reference=_reference(lstm_cell, 2),
    samples=[
        sample(f32[3, 2, 4, 3], f32[4, 2, 3, 2], np.array([2, 3]), f32[2, 3], f32[2, 3], reverse=True),
        sample(
            f32["t", 1, 4, 2], f32[4, 1, 2, 2], np.array([9]), f32[1, 2], f32[1, 2], f32[3, 2], coupled=True
        ),
        rejected(f32[3, 1, 4, 2], f32[4, 1, 2, 2], i64[1], f32[1, 2], f32[2, 2], match="a state has shape"),
    ],
)
def lstm(
    x: Tensor,
    r: Tensor,
    lengths: Tensor,
    h: Tensor,
    c: Tensor,
    peepholes: Tensor | None = None,
    *,
    activations: tuple[Activation, ...] = (SIGMOID, TANH, TANH),
    clip: float | None = None,
    coupled: bool = False,
    reverse: bool = False,
) -> tuple[Tensor, ...]:
    """Gates in the order input, output, forget, candidate. `peepholes` [3, hidden] show the first three `c`.

    If `coupled`, the forget gate is one minus the input gate.
    """
    if peepholes is not None:
        require_shape(peepholes, (3, dims(x, rank=4)[3]), "peepholes")
    return _define(lstm_cell(SCALAR, activations, clip, coupled), x, r, lengths, [h, c], peepholes, reverse)
