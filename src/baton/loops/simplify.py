"""Simplify each expression with what its loops and conditions imply, and drop what cannot run."""

from __future__ import annotations

from dataclasses import replace

from baton import scalar
from baton.base.dtype import index
from baton.loops import ir
from baton.scalar import Const, Expr, Facts, Op, Var


def simplify(kernel: ir.Kernel) -> ir.Kernel:
    return replace(kernel, body=simplify_stmt(kernel.body, kernel.facts))


def simplify_stmt(stmt: ir.Stmt, facts: Facts) -> ir.Stmt:
    if stmt.exprs:
        stmt = stmt.rebuilt(tuple([scalar.simplify(e, facts) for e in stmt.exprs]), stmt.children)
    match stmt:
        case ir.If(Const() as known, then, otherwise):
            return simplify_stmt(then if known else otherwise, facts)
        case ir.Assert(scalar.TRUE):
            return ir.NOTHING
        case ir.For(var, Const(value=count), body) if count <= 1:
            return simplify_stmt(ir.substitute(body, {var: 0}), facts) if count == 1 else ir.NOTHING
        case ir.Let(var, value, body) if isinstance(value, Const) or (
            is_pure_index(value) and not _is_taken_apart(body, var)
        ):
            # Addresses are analysed as whole sums; a name in the way would hide a stride.
            return simplify_stmt(ir.substitute(body, {var: value}), facts)
    children = [simplify_stmt(child, stmt.facts_of_child(i, facts)) for i, child in enumerate(stmt.children)]
    if isinstance(stmt, ir.For | ir.If | ir.Allocate) and all(child is ir.NOTHING for child in children):
        return ir.NOTHING
    return stmt.rebuilt(stmt.exprs, tuple(children))


def is_pure_index(value: Expr) -> bool:
    return value.dtype is index and not value.reads_memory


def _is_taken_apart(body: ir.Stmt, var: Var) -> bool:
    """A position that is taken apart keeps its name, so that its parts can be seen to add up to it again."""
    parts = scalar.walk(*(e for stmt in ir.walk(body) for e in stmt.exprs))
    return any(e.head is Op.FLOORMOD and e.operands[0] is var for e in parts)
