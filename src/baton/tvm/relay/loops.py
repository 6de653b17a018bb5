"""Loops, as recursive functions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from baton.tvm.ir.expr import Function, If, Let, Tuple, Var


def while_loop(cond: Callable[..., Any], loop_vars: Sequence[Any], loop_bodies: Callable[..., Any]) -> Let:
    """A function from the variables' first values to a tuple of their last."""
    loop = Var("while_loop")
    state = [Var(getattr(x, "name_hint", f"arg{i}"), x._checked_type_) for i, x in enumerate(loop_vars)]
    return Let(loop, Function(state, If(cond(*state), loop(*loop_bodies(*state)), Tuple(state))), loop)
