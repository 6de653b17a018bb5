"""`relay.ir_pass`, of TVM 0.5: passes from an expression to an expression."""

from __future__ import annotations

from typing import Any

from baton.tvm.ir.expr import Function
from baton.tvm.ir.module import IRModule
from baton.tvm.ir.structure import structural_equal, structural_hash
from baton.tvm.relay.analysis import (
    all_vars,
    bound_vars,
    free_type_vars,
    free_vars,
    post_order_visit,
    well_formed,
)
from baton.tvm.relay.transform import gradient
from baton.tvm.transform import STANDARD_PASSES

__all__ = [
    "all_vars",
    "bound_vars",
    "free_type_vars",
    "free_vars",
    "gradient",
    "post_order_visit",
    "structural_hash",
    "well_formed",
]

_EXPRESSION = "the expression"


def _run(name: str, expr: Any, mod: IRModule | None = None, *options: Any) -> Any:
    (whole := mod.clone() if mod else IRModule())[_EXPRESSION] = expr
    result = STANDARD_PASSES[name](*options)(whole)[_EXPRESSION]
    return result if isinstance(expr, Function) else result.body


def infer_type(expr: Any, mod: IRModule | None = None) -> Any:
    return _run("InferType", expr, mod)


def fold_constant(expr: Any) -> Any:
    return _run("FoldConstant", expr)


def simplify_inference(expr: Any) -> Any:
    return _run("SimplifyInference", expr)


def dead_code_elimination(expr: Any) -> Any:
    return _run("DeadCodeElimination", expr)


def fuse_ops(expr: Any, opt_level: int = 1, mod: IRModule | None = None) -> Any:
    return _run("FuseOps", expr, mod, opt_level)


def to_a_normal_form(expr: Any, mod: IRModule | None = None) -> Any:
    return _run("ToANormalForm", expr, mod)


def to_graph_normal_form(expr: Any) -> Any:
    return _run("ToGraphNormalForm", expr)


def alpha_equal(lhs: Any, rhs: Any) -> bool:
    return structural_equal(lhs, rhs)


def graph_equal(lhs: Any, rhs: Any) -> bool:
    """Free variables may differ too."""
    return structural_equal(lhs, rhs, map_free_vars=True)
