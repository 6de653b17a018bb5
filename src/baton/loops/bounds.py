"""Every memory access is proved in bounds, or checked when it runs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from baton import scalar
from baton.base.rewrite import RuleSet, rule
from baton.base.span import located
from baton.loops import ir
from baton.scalar import Buffer, Checked, Expr, Extent, Facts, Load, Op, Prim
from baton.scalar.simplify import facts_of_operand


def is_inside(position: Expr, extent: Extent, facts: Facts) -> bool:
    if isinstance(position, Checked) and position.limit is scalar.as_expr(extent):
        return True
    # The outermost of fused loops is a chain of quotients, which is easier to bound multiplied out.
    while isinstance(position, Prim) and position.op is Op.FLOORDIV and facts.prove(position.args[1] > 0):
        position, divisor = position.args
        extent *= divisor
    return facts.prove(position >= 0) and facts.prove(position < extent)


@rule(Load)
def check_unproved_index(element: Load, facts: Facts) -> Expr:
    return _with_checks(element, facts)


def _with_checks(element: Load, facts: Facts) -> Expr:
    buffer, indices = element.buffer, list(element.indices)
    for axis, (position, extent) in enumerate(zip(indices, buffer.shape, strict=True)):
        if not is_inside(position, extent, facts):
            indices[axis] = scalar.checked(position, extent, f"the index on axis {axis} of {buffer.name}")
    return Load(buffer, tuple(indices))


_GUARD = RuleSet[Expr, Facts]([check_unproved_index], facts_of_operand)


def guard_expr(e: Expr, facts: Facts) -> Expr:
    return _GUARD.rewrite(e, facts) if e.reads_memory else e


def guard_accesses(kernel: ir.Kernel) -> ir.Kernel:
    """Add a run-time check to each index that cannot be proved in bounds."""
    return replace(kernel, body=_guard(kernel.body, kernel.facts))


def guard_reads(root: ir.Stmt, facts: Facts, buffers: set[Buffer]) -> ir.Stmt:
    """The same for some buffers only."""

    @rule(Load)
    def check_if_chosen(element: Load, facts: Facts) -> Expr:
        return _with_checks(element, facts) if element.buffer in buffers else element

    rules = RuleSet[Expr, Facts]([check_if_chosen], facts_of_operand)
    if buffers.isdisjoint(ir.free(root)):
        return root
    return _guard(root, facts, lambda e, known: e if buffers.isdisjoint(e.uses) else rules.rewrite(e, known))


def _guard(stmt: ir.Stmt, facts: Facts, guard: Callable[[Expr, Facts], Expr] = guard_expr) -> ir.Stmt:
    with located(stmt.span):
        exprs = [guard(e, facts) for e in stmt.exprs]
    children = [_guard(child, stmt.facts_of_child(i, facts), guard) for i, child in enumerate(stmt.children)]
    return stmt.rebuilt(tuple(exprs), tuple(children))
