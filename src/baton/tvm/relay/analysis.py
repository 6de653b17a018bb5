"""`relay.analysis`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any

from baton import graph
from baton.base.node import post_order
from baton.frontends.relay.language.normal_forms import bind_effects
from baton.frontends.relay.passes.fuse_ops import fuse_ops
from baton.graph import analysis, coverage
from baton.graph.control import binders
from baton.graph.equality import structural_hash
from baton.graph.expr import is_primitive
from baton.tvm.ir.adt import pattern_of
from baton.tvm.ir.base import face_of, unwrapped
from baton.tvm.ir.expr import as_node
from baton.tvm.ir.module import IRModule, as_module
from baton.tvm.relay.transform.standard import typed


def free_vars(expr: Any) -> Any:
    return face_of(graph.free_vars(as_node(expr)))


def bound_vars(expr: Any) -> Any:
    return face_of(analysis.bound_vars(as_node(expr)))


def all_vars(expr: Any) -> Any:
    return face_of(analysis.all_vars(as_node(expr)))


def free_type_vars(expr: Any, mod: IRModule | None = None) -> Any:
    return face_of(analysis.free_type_vars(unwrapped(expr)))


def bound_type_vars(expr: Any, mod: IRModule | None = None) -> Any:
    return face_of(analysis.bound_type_vars(unwrapped(expr)))


def all_type_vars(expr: Any, mod: IRModule | None = None) -> Any:
    return face_of(analysis.all_type_vars(unwrapped(expr)))


def well_formed(expr: Any) -> bool:
    return analysis.is_well_scoped(as_node(expr))


def check_constant(expr: Any) -> bool:
    return all(isinstance(n, graph.Constant | graph.Tuple) for n in graph.walk(as_node(expr)))


def post_order_visit(expr: Any, fvisit: Callable[[Any], object]) -> None:
    """As in TVM, it also visits operators and the variables that are bound."""

    def parts(n: Any) -> list[Any]:
        if isinstance(n, graph.Let):
            return [n.value, n.var, n.body]
        if isinstance(n, graph.Call):
            return [n.op, *n.args]
        return [*binders(n), *n.operands] if isinstance(n, graph.Function) else getattr(n, "operands", [])

    for n in post_order([as_node(expr)], parts):
        fvisit(face_of(n))


def unmatched_cases(match: Any, mod: IRModule | None = None) -> list[Any]:
    cases = coverage.unmatched_cases(unwrapped(match), mod.native if mod else graph.Module())
    return list(map(pattern_of, cases))


def list_op_freqs(mod: Any) -> dict[str, int]:
    return Counter(n.op.name for n in graph.walk(as_module(mod).main) if isinstance(n, graph.Call))


def extract_fused_functions(mod: Any) -> dict[str, Any]:
    """The distinct groups of `main`, by their structural hashes."""
    fused = fuse_ops(bind_effects(typed(as_module(mod))).main)
    groups = filter(is_primitive, graph.walk(typed(as_module(mod).with_function("main", fused)).main))
    return {str(structural_hash(group)): face_of(group) for group in groups}
