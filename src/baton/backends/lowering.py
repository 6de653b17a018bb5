"""The last loop passes, which every back end runs. They leave checked accesses to flat buffers."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from baton import scalar
from baton.backends.axes import flat_position
from baton.base.errors import VerifyError
from baton.loops import Builder, Kernel, LoopKind, Stmt, ir, verify
from baton.loops.bounds import guard_accesses
from baton.loops.simplify import is_pure_index, simplify, simplify_stmt
from baton.scalar import Buffer, Expr, Facts, Op, Prim, Var


@dataclass(frozen=True)
class Instructions:
    """The hooks by which a back end selects its instructions in `lower`."""

    legalize: Callable[[Expr], Expr]
    select: Callable[[Stmt], Stmt | None] = lambda _: None
    """Returns the final form of a statement, if there is an instruction for all of it."""
    improve: Callable[[Stmt], Stmt] = lambda stmt: stmt
    """Is applied to each other statement, once that is lowered."""


def guarded(kernel: Kernel, thorough: bool) -> Kernel:
    """Simplify a kernel, and add a check to each access that is not proved in bounds."""
    # LLVM ends the process on some bad input, so scopes and types are checked even when not `thorough`.
    verify(kernel, accesses=False, races=False)
    # Without a loop, as in a segment's prologue, the proofs would cost far more than they could save.
    has_loops = any(isinstance(stmt, ir.For | ir.While) for stmt in ir.walk(kernel.body))
    result = guard_accesses(simplify(kernel) if has_loops else kernel)
    if thorough:
        _verify_either(result, kernel)
    return result


def _verify_either(guarded: Kernel, written: Kernel) -> None:
    """Verify a kernel, accepting a proof of no races from before or after it was simplified.

    Simplifying may spell one extent two ways in two branches, which hides that they do not race.
    """
    try:
        verify(guarded)
    except VerifyError:
        verify(guarded, races=False)
        verify(written, accesses=False)


def flatten_buffers(kernel: Kernel) -> Kernel:
    """Make each of a kernel's buffers one-dimensional."""
    new = {old: Buffer(old.name, [scalar.volume(old.shape)], old.dtype) for old in kernel.buffers}
    body = flattened(kernel.body, new | {old: flat(old) for old in ir.allocated(kernel.body)})
    return replace(kernel, params=(*(new[buffer] for buffer in kernel.buffers), *kernel.scalars), body=body)


def flat(buffer: Buffer) -> Buffer:
    """Return a one-dimensional buffer of the same size. A negative extent counts as 0."""
    extents = [scalar.simplify(scalar.maximum(extent, 0)) for extent in buffer.shape]
    return Buffer(buffer.name, [scalar.volume(extents)], buffer.dtype)


def flattened(body: Stmt, new: Mapping[Buffer, Buffer]) -> Stmt:
    """Replace buffers by the one-dimensional ones in `new`, and their indices by offsets."""
    return ir.replace_buffers(body, new, lambda old, indices: [flat_position(old, indices)])


def lower(stmt: Stmt, facts: Facts, instructions: Instructions) -> Stmt:
    """Lower a statement on flat buffers to the form that code is written from.

    It leaves no accumulations, no nests of parallel loops, and only legal expressions.
    """
    if isinstance(stmt, ir.Let) and is_pure_index(stmt.value) and not _is_quotient(stmt.value):
        body = ir.substitute(stmt.body, {stmt.var: stmt.value})
        if _is_in_a_quotient(stmt.body, stmt.var):
            # A quotient that flattening did not cancel may be the same in every lane, which spares a gather.
            body = simplify_stmt(body, facts)
        return lower(body, facts, instructions)
    if selected := instructions.select(stmt):
        return selected
    if isinstance(stmt, ir.Accumulate):
        stmt = _as_stores(stmt)
    elif isinstance(stmt, ir.For) and stmt.kind is LoopKind.PARALLEL:
        stmt = collapsed(stmt, facts)
    elif isinstance(stmt, ir.Allocate):
        stmt = _with_legal_sizes(stmt, instructions.legalize)
    exprs = map(instructions.legalize, stmt.exprs)
    children = [
        lower(child, stmt.facts_of_child(i, facts), instructions) for i, child in enumerate(stmt.children)
    ]
    return instructions.improve(stmt.rebuilt(tuple(exprs), tuple(children)))


def _with_legal_sizes(allocation: ir.Allocate, legalize: Callable[[Expr], Expr]) -> Stmt:
    """Legalise the extents of allocated buffers, which are not among their statement's expressions."""
    resized = {
        old: Buffer(old.name, [size], old.dtype)
        for old in allocation.buffers
        if isinstance(extent := old.shape[0], Expr) and (size := legalize(extent)) is not extent
    }
    return ir.replace_buffers(allocation, resized) if resized else allocation


def _is_quotient(e: Expr) -> bool:
    """Return whether `e` is a quotient or a remainder.

    A name keeps a division out of the loops below it. Anything else is better seen in the addresses.
    """
    return e.head in (Op.FLOORDIV, Op.FLOORMOD)


def _is_in_a_quotient(body: Stmt, var: Var) -> bool:
    exprs = [e for stmt in ir.walk(body) for e in stmt.exprs if var in e.uses]
    return any(_is_quotient(e) and var in e.uses for e in scalar.walk(*exprs))


def collapsed(outermost: ir.For, facts: Facts) -> ir.For:
    """Fuse directly nested loops of one kind into a single loop."""
    loops = [outermost]
    while (
        isinstance(inner := loops[-1].body, ir.For)
        and inner.kind is outermost.kind
        and inner.extent.uses.isdisjoint(loop.var for loop in loops)
    ):
        loops.append(inner)
    if len(loops) == 1:
        return outermost
    extents = [scalar.simplify(scalar.maximum(loop.extent, 0), facts) for loop in loops]
    builder, task = Builder(), Var("task")
    for loop, position in zip(loops, scalar.unravel(task, extents), strict=True):
        builder.let(loop.var, position)
    builder.emit(loops[-1].body)
    return replace(outermost, var=task, extent=scalar.as_expr(scalar.volume(extents)), body=builder.finish())


def _as_stores(fold: ir.Accumulate) -> Stmt:
    match fold.results:
        case (Prim(Op.ADD, (total, Prim(Op.MUL, (a, b)))),) if total.dtype.is_float:
            # Only sums fuse their multiplications: elsewhere the result would depend on what was inlined.
            return ir.Store(fold.targets[0], scalar.apply(Op.FMA, a, b, total), span=fold.span)
    builder = Builder()
    results = [builder.let("total", result) for result in fold.results]
    for target, result in zip(fold.targets, results, strict=True):
        builder.store(target, result)
    return builder.finish()
