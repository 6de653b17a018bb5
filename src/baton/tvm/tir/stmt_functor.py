"""`tir.stmt_functor`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from baton import scalar
from baton.loops import ir
from baton.tvm.tir.expr import as_prim, native, prim
from baton.tvm.tir.stmt import Stmt


def substitute(node: Any, vmap: Mapping[Any, Any]) -> Any:
    values = {native(var): native(value) for var, value in vmap.items()}
    if isinstance(node, Stmt):
        return Stmt(ir.substitute(node.native, values))
    return prim(scalar.substitute(as_prim(node).expr, values), node)
