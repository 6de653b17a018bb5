"""Recurrent layers, each one kernel whatever its number of steps.

They share their operands' layout. `x` [steps, batch, gates, hidden] is what the input and the biases add to
each gate, which one matrix product can give for all steps. `r` [gates, panels, hidden, width] multiplies the
hidden state from the right: see `in_panels`. The states are [batch, hidden]. An item's state stands still,
and its output is zero, from step `lengths[item]` on. They give every step's output, then the last states.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from baton import scalar
from baton.base.dtype import Array, dtype_of, int64
from baton.graph import Node, between, f16, f32, f64, i32, i64, rejected, sample, symbol
from baton.ops.core import op
from baton.ops.elementwise import FLOATS, INTEGERS
from baton.ops.padding import pad
from baton.ops.recurrent_cells import SCALAR, SIGMOID, TANH, Activation, Cell, gru_cell, lstm_cell, rnn_cell
from baton.ops.shape import reshape, transpose
from baton.tensor import Tensor, dims, require, require_shape, same_dtype
from baton.tensor.script import allocate, cast, const_range, output, parallel, script

_PANEL_WIDTH = 16


def in_panels(r: Node) -> Node:
    """Cut matrices [gates, hidden, hidden] into panels of columns, padding the last panel with zeros."""
    gates, hidden, _ = r.shape
    panels = scalar.ceildiv(hidden, _PANEL_WIDTH)
    padded = pad(r, 0, padding=((0, 0), (0, 0), (0, panels * _PANEL_WIDTH - hidden)))
    return transpose(reshape(padded, shape=(gates, hidden, panels, _PANEL_WIDTH)), axes=(0, 2, 1, 3))


@script
def _multiply(left: Any, r: Any, first_gate: int, end_gate: int, products: Any) -> None:
    """Set `products[gate]` to `left @ r[gate]` for a range of gates."""
    hidden, width = r.shape[2:]
    for j in parallel(hidden):
        for gate in range(first_gate, end_gate):
            accumulator = cast(0, left.dtype)
            for k in range(hidden):
                accumulator += left[k] * cast(r[gate, j // width, k, j % width], left.dtype)
            products[gate, j] = accumulator


@script
def _steps(cell: Cell, x: Any, r: Any, lengths: Any, initial: Any, constants: Any, reverse: bool) -> Any:
    """Take each item of the batch through every step. Within a step, its hidden units are independent."""
    (steps, batch, gates, hidden), wide = x.shape, x.dtype.accumulator
    y = output((steps, batch, hidden), x.dtype)
    finals = [output((batch, hidden), x.dtype) for _ in initial]
    for item in parallel(batch):
        states = [allocate((hidden,), wide) for _ in initial]
        products = allocate((gates, hidden), wide)
        for j in parallel(hidden):
            for n in const_range(len(states)):
                states[n][j] = initial[n][item, j]
        for step in range(steps):
            t = steps - 1 - step if reverse else step
            _multiply(states[0], r, 0, gates if cell.last_gates_input is None else gates - 1, products)
            if cell.last_gates_input is not None:
                gated = allocate((hidden,), wide)
                for j in parallel(hidden):
                    gated[j] = gated_state(cell, x, (t, item), products, states, (), j)
                _multiply(gated, r, gates - 1, gates, products)
            for j in parallel(hidden):
                if t < cast(lengths[item], int64):
                    advance_unit(cell, x, (t, item), products, states, constants, (), j)
                    y[t, item, j] = states[0][j]
                else:
                    y[t, item, j] = 0
        for j in parallel(hidden):
            for n in const_range(len(states)):
                finals[n][item, j] = states[n][j]
    return [y, *finals]


@script
def gated_state(cell: Cell, x: Any, place: Any, products: Any, states: Any, row: Any, j: Any) -> Any:
    """Give what the last gate's product takes in place of unit `j`'s state. See `advance_unit`."""
    given = [cast(x[*place, k, j], products.dtype) for k in const_range(cell.gates)]
    sums = [products[*row, k, j] for k in const_range(cell.gates)]
    assert cell.last_gates_input is not None
    return cell.last_gates_input(given, sums, states[0][*row, j])


@script
def advance_unit(
    cell: Cell, x: Any, place: Any, products: Any, states: Any, constants: Any, row: Any, j: Any
) -> None:
    """Update the states of hidden unit `j`.

    `place` is the step and the item of the batch. `row` is the leading indices of `products` and `states`.
    """
    given = [cast(x[*place, k, j], products.dtype) for k in const_range(cell.gates)]
    sums = [products[*row, k, j] for k in const_range(cell.gates)]
    fixed = [
        cast(constants[k, j], products.dtype) for k in const_range(constants.shape[0] if constants else 0)
    ]
    following = cell.advance(given, sums, [state[*row, j] for state in states], fixed)
    if len(states) == 1:
        states[0][*row, j] = following[0]
    else:
        states[0][*row, j], states[1][*row, j] = following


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
    return tuple(_steps(cell, x, r, lengths, states, fixed, reverse))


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
    """Run a plain recurrent layer: `h = f(x + h @ r)` at each step. `clip` bounds what goes into `f`."""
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
    """Run a GRU layer, with gates in the order update, reset, candidate.

    `bias` [1, hidden] is added to the candidate's product.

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
    """Run an LSTM layer, with gates in the order input, output, forget, candidate.

    `peepholes` [3, hidden] weigh the cell state `c` into the first three.

    If `coupled`, the forget gate is one minus the input gate.
    """
    if peepholes is not None:
        require_shape(peepholes, (3, dims(x, rank=4)[3]), "peepholes")
    return _define(lstm_cell(SCALAR, activations, clip, coupled), x, r, lengths, [h, c], peepholes, reverse)
