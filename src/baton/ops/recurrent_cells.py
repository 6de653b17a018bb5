"""What one unit of a recurrent layer computes in one step, on NumPy arrays or on scalar expressions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from baton import scalar
from baton.scalar import Op
from baton.tensor import require, require_one_of

Activation = tuple[str, float, float]
"""A name in `ACTIVATIONS`, alpha and beta."""

SIGMOID, TANH = ("sigmoid", 0.0, 0.0), ("tanh", 0.0, 0.0)

ACTIVATIONS: dict[str, Callable[..., Any]] = {
    "relu": lambda m, x, a, b: m.maximum(x, 0),
    "tanh": lambda m, x, a, b: m.tanh(x),
    "sigmoid": lambda m, x, a, b: 1 / (1 + m.exp(-x)),
    "affine": lambda m, x, a, b: a * x + b,
    "leakyrelu": lambda m, x, a, b: m.where(x < 0, a * x, x),
    "thresholdedrelu": lambda m, x, a, b: m.where(x < a, 0, x),
    "scaledtanh": lambda m, x, a, b: a * m.tanh(b * x),
    "hardsigmoid": lambda m, x, a, b: m.minimum(m.maximum(a * x + b, 0), 1),
    "elu": lambda m, x, a, b: m.where(x < 0, a * m.expm1(x), x),
    "softsign": lambda m, x, a, b: x / (1 + abs(x)),
    "softplus": lambda m, x, a, b: m.maximum(x, 0) + m.log1p(m.exp(-abs(x))),
}
"""`m` is NumPy, or the same functions on scalar expressions."""

SCALAR = SimpleNamespace(
    maximum=scalar.maximum,
    minimum=scalar.minimum,
    where=scalar.select,
    **{f.value: functools.partial(scalar.apply, f) for f in (Op.TANH, Op.EXP, Op.EXPM1, Op.LOG1P)},
)


@dataclass(frozen=True)
class Cell:
    """One step of one unit. Its functions take each gate's `x` and product, the states, and the constants."""

    gates: int
    advance: Callable[..., Sequence[Any]]
    """Gives the next states, of which the first is the output."""
    last_gates_input: Callable[..., Any] | None = None
    """What the last gate's product takes in place of the hidden state. It sees the other gates' products."""


def _functions(m: Any, activations: Sequence[Activation], count: int, clip: float | None) -> list[Any]:
    require(len(activations) == count, f"there must be {count} activations, not {len(activations)}")

    def function(name: str, alpha: float, beta: float) -> Callable[..., Any]:
        require_one_of("an activation", name, ACTIVATIONS)

        def apply(x: Any, clips: bool = True) -> Any:
            bounded = m.minimum(m.maximum(x, -clip), clip) if clips and clip is not None else x
            return ACTIVATIONS[name](m, bounded, alpha, beta)

        return apply

    return [function(*activation) for activation in activations]


def rnn_cell(m: Any, activations: Sequence[Activation], clip: float | None) -> Cell:
    (f,) = _functions(m, activations, 1, clip)
    return Cell(1, lambda x, products, states, constants: [f(x[0] + products[0])])


def gru_cell(m: Any, activations: Sequence[Activation], clip: float | None, reset_last: bool) -> Cell:
    f, g = _functions(m, activations, 2, clip)

    def advance(x: Any, products: Any, states: Any, constants: Any) -> list[Any]:
        update, recalled = f(x[0] + products[0]), products[2] + constants[0]
        candidate = g(x[2] + (f(x[1] + products[1]) * recalled if reset_last else recalled))
        return [(1 - update) * candidate + update * states[0]]

    return Cell(3, advance, None if reset_last else lambda x, products, h: f(x[1] + products[1]) * h)


def lstm_cell(m: Any, activations: Sequence[Activation], clip: float | None, coupled: bool) -> Cell:
    f, g, h = _functions(m, activations, 3, clip)

    def advance(x: Any, products: Any, states: Any, peepholes: Any) -> list[Any]:
        def gate(k: int, cell: Any) -> Any:
            total = x[k] + products[k]
            return f(total + peepholes[k] * cell if len(peepholes) else total)

        entering = gate(0, states[1])
        kept = 1 - entering if coupled else gate(2, states[1])
        cell = kept * states[1] + entering * g(x[3] + products[3])
        return [gate(1, cell) * h(cell, clips=False), cell]

    return Cell(4, advance)
