"""A traced graph's placeholders as typed variables."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import sympy
import torch

from baton import graph
from baton.base.dtype import bool_, float64, int64
from baton.base.span import NodeSpan
from baton.frontends.torch.symbols import Symbolic
from baton.frontends.torch.tensors import element_type
from baton.graph import TensorType, Var
from baton.graph.types import with_extents
from baton.passes.fix_shapes import checked_shapes, fixed_symbols

_NUMBER_TYPES = {torch.SymInt: int64, torch.SymFloat: float64, torch.SymBool: bool_}


def declare_inputs(
    traced: Mapping[str, torch.Tensor | Symbolic],
    shapes: Mapping[str, Sequence[int]] | None = None,
    names: Mapping[sympy.Symbol, sympy.Symbol] | None = None,
) -> dict[str, Var]:
    """A symbolic number is a 0-d tensor. An extent such as `2*s0` is a symbol with that for its name."""
    types = {name: _type_of(value, names or {}) for name, value in traced.items()}
    fixed = fixed_symbols(types, checked_shapes(shapes or {}, list(types)))
    return {
        name: Var(name, type=with_extents(t, fixed), span=NodeSpan("the PyTorch program", name, "input"))
        for name, t in types.items()
    }


def _type_of(value: Any, names: Mapping[sympy.Symbol, sympy.Symbol]) -> TensorType:
    if not isinstance(value, torch.Tensor):
        return graph.tensor_type((), _NUMBER_TYPES[type(value)])
    formulas = [n if isinstance(n, int) else n.node.expr.xreplace(names) for n in value.shape]
    shape = [int(n) if isinstance(n, int) or n.is_Integer else graph.symbol(str(n)) for n in formulas]
    return graph.tensor_type([*shape, *[2] * value.is_complex()], element_type(value.dtype))
