"""The rules of the loop IR. A kernel that passes can be compiled and cannot corrupt memory."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator, Sequence
from typing import NoReturn

from baton import scalar
from baton.base.dtype import bool_, index
from baton.base.errors import BatonError, VerifyError
from baton.base.forks import cached_property
from baton.loops import ir
from baton.loops.bounds import guard_expr
from baton.loops.dependence import race
from baton.loops.ir import LoopKind
from baton.loops.printer import LoopPrinter, text_of
from baton.scalar import Buffer, Checked, Const, Expr, Facts, Reduce, Var
from baton.scalar.expr import origins

MOST_LANES = 256
MOST_THREADS = 1024
MOST_UNROLLED = 1 << 14
"""The most copies of one statement that unrolling may make."""


def verify(kernel: ir.Kernel, *, accesses: bool = True, races: bool = True) -> None:
    """Check scopes, types and loop kinds, then (optionally) that accesses are in bounds and do not race."""
    _Verifier(kernel, accesses, races).check(kernel.body, {*kernel.params, *kernel.scalars}, kernel.facts)


def faults(kernel: ir.Kernel) -> dict[ir.Stmt, str]:
    """The first statement that breaks a rule of scopes, types or loop kinds, with its problem."""
    verifier = _Verifier(kernel, accesses=False, races=False)
    with contextlib.suppress(BatonError):
        verifier.check(kernel.body, {*kernel.params, *kernel.scalars}, Facts())
    return verifier.faults


def loop_problem(loop: ir.For, facts: Facts | None) -> str | None:
    """Why `loop` cannot be of its kind. Races are looked for if there are `facts`."""
    name, kind = loop.var.name, loop.kind
    if kind in (LoopKind.VECTORIZED, LoopKind.UNROLLED) and not isinstance(loop.extent, Const):
        return f"cannot {kind.value} the loop {name}: its extent, {loop.extent}, is not a constant"
    if kind is LoopKind.THREADS and not isinstance(loop.extent, Const):
        return f"the loop {name} needs a known number of threads, not {loop.extent}"
    if kind is LoopKind.UNROLLED and (copies := _copies(loop)) > MOST_UNROLLED:
        return f"unrolling the loop {name} makes {copies} copies; the limit is {MOST_UNROLLED}"
    if kind is LoopKind.VECTORIZED:
        if int(loop.extent) > MOST_LANES:
            return f"the vector loop {name} has {loop.extent} lanes; the limit is {MOST_LANES}"
        for inner in ir.walk(loop.body):
            if isinstance(inner, ir.For) and inner.kind.is_concurrent:
                return f"the vector loop {name} contains the {inner.kind.name.lower()} loop {inner.var.name}"
            if isinstance(inner, ir.Call):
                return f"the vector loop {name} calls {inner.name}"
        for buffer in ir.allocated(loop):
            if scalar.variables(*buffer.shape):
                return f"the vector loop {name} allocates {buffer}, whose size is not a constant"
    if facts and kind.is_concurrent and (pair := race(loop, facts)):
        first, second = (f"{'writes' if access.writes else 'reads'} {access.element}" for access in pair)
        return f"the {kind.name.lower()} loop {name} may race: one iteration {first} and a later one {second}"
    return None


def verify_launches(kernel: ir.Kernel) -> None:
    """The limit holds only on a GPU. A CPU runs any number of threads as a loop."""
    for loop in ir.walk(kernel.body):
        if isinstance(loop, ir.For) and (count := _threads(loop)) > MOST_THREADS:
            problem = (
                f"the loop {loop.var.name} needs {count} threads in a block; the limit is {MOST_THREADS}"
            )
            raise VerifyError(problem, span=loop.span, hint="split it, and give the outer loop to the blocks")


def _threads(stmt: ir.Stmt) -> int:
    if not (isinstance(stmt, ir.For) and stmt.kind is LoopKind.THREADS and isinstance(stmt.extent, Const)):
        return 1
    return int(stmt.extent) * _threads(stmt.body)


def _copies(stmt: ir.Stmt) -> int:
    unrolled = isinstance(stmt, ir.For) and stmt.kind is LoopKind.UNROLLED and isinstance(stmt.extent, Const)
    return (int(stmt.exprs[0]) if unrolled else 1) * max(map(_copies, stmt.children), default=1)


class _Verifier:
    def __init__(self, kernel: ir.Kernel, accesses: bool, races: bool) -> None:
        self._kernel, self._accesses, self._races = kernel, accesses, races
        self.faults: dict[ir.Stmt, str] = {}

    @cached_property
    def _printer(self) -> LoopPrinter:
        """It knows each variable by the name that the printed kernel gives it."""
        printer = LoopPrinter()
        list(printer.kernel(self._kernel))
        return printer

    def check(self, stmt: ir.Stmt, scope: set[Var | Buffer], facts: Facts) -> None:
        buffers = stmt.buffers if isinstance(stmt, ir.Allocate) else ()
        shapes = [scalar.as_expr(extent) for buffer in buffers for extent in buffer.shape]
        hinted = [stmt.buffer[stmt.indices]] if isinstance(stmt, ir.Prefetch) else []
        passed = [b[[0] * b.rank] for b in stmt.buffers] if isinstance(stmt, ir.Call) else []
        for e in (*stmt.exprs, *shapes, *hinted, *passed):
            if undefined := e.uses - scope:
                self._fail_undefined(stmt, e, undefined, buffers)
        if any(extent.reads_memory for extent in shapes):
            self._fail(stmt, "the shape of a buffer reads memory; name the extent with a `let` first")
        self._check_types(stmt)
        if self._accesses:
            self._check_accesses(stmt, facts)
        if isinstance(stmt, ir.For) and (problem := loop_problem(stmt, facts if self._races else None)):
            self._fail(stmt, problem)
        defined = (stmt.var,) if isinstance(stmt, ir.For | ir.Let) else buffers
        if again := scope.intersection(defined):
            self._fail(stmt, f"{self._printer.name(again.pop())} is defined again inside its own scope")
        scope.update(defined)
        for position, child in enumerate(stmt.children):
            proving = self._accesses or self._races
            self.check(child, scope, stmt.facts_of_child(position, facts) if proving else facts)
        scope.difference_update(defined)

    def _check_types(self, stmt: ir.Stmt) -> None:
        match stmt:
            case ir.Store(target, value) | ir.Let(target, value):
                expected = [(value, target.dtype)]
            case ir.Accumulate(targets, values, reducer):
                if not len(targets) == len(values) == len(reducer.identity):
                    self._fail(stmt, f"the reducer {reducer.name} folds {len(reducer.identity)} values")
                expected = list(zip(stmt.exprs, [e.dtype for e in reducer.identity] * 2, strict=True))
            case ir.If(condition) | ir.While(condition) | ir.Assert(condition):
                expected = [(condition, bool_)]
            case ir.Call() | ir.Intrinsic():
                expected = []
            case _:
                expected = [(e, index) for e in stmt.exprs]
        for e, dtype in expected:
            if e.dtype is not dtype:
                self._fail(stmt, f"`{self._printer.expr(e)}` is {e.dtype} where {dtype} is needed")
        for e in scalar.walk(*stmt.exprs):
            if isinstance(e, Reduce):
                self._fail(stmt, f"the reduction `{e}` was not lowered to loops")

    def _check_accesses(self, stmt: ir.Stmt, facts: Facts) -> None:
        for e in stmt.exprs:
            guarded = guard_expr(e, facts)
            if guarded is not e:
                present: set[Expr] = set(scalar.walk(e))
                check = next(c for c in scalar.walk(guarded) if isinstance(c, Checked) and c not in present)
                low, high = facts.bounds(check.value)
                value, limit = map(self._printer.expr, check.operands)
                reach = f"`{value}` spans [{low}, {high}] and the extent is {limit}"
                self._fail(stmt, f"{check.site.what} may be out of bounds: {reach}")

    def _fail_undefined(
        self, stmt: ir.Stmt, use: Expr, undefined: Collection[Var | Buffer], allocated: Sequence[Buffer]
    ) -> NoReturn:
        names = ", ".join(sorted(map(self._printer.name, undefined)))
        notes = [
            x for var in scalar.variables(use) if var in undefined for x in self._about(var, use, allocated)
        ]
        verb = "is" if len(undefined) == 1 else "are"
        is_from_outside = set(undefined) <= set(ir.free(self._kernel.body))
        hint = f"add {names} to the arguments of {self._kernel.name}" if is_from_outside else None
        self._fail(
            stmt,
            f"{names} {verb} used in `{self._printer.expr(use)}` but {verb} not defined there",
            notes,
            hint,
        )

    def _about(self, var: Var, use: Expr, allocated: Sequence[Buffer]) -> Iterator[str]:
        """Which buffers an undefined variable belongs to, and where it was made."""
        name = self._printer.name(var)
        indexed = [e.buffer for e in scalar.walk(use) if isinstance(e, scalar.Load) and var in e.uses]
        yield from (f"{name} is in an index of {buffer}" for buffer in dict.fromkeys(indexed))
        yield from (f"{name} is in the shape of {b}" for b in allocated if var in scalar.variables(*b.shape))
        if (site := origins.get(var)) and site.origin:
            place, *source = site.origin.excerpt()
            yield from [f"{name} is {site.what}, made at {place}", *source]

    def _fail(
        self, stmt: ir.Stmt, problem: str, notes: Sequence[str] = (), hint: str | None = None
    ) -> NoReturn:
        self.faults[stmt] = problem
        raise VerifyError(
            problem,
            span=stmt.span,
            hint=hint,
            notes=[*notes, *text_of(self._kernel, {stmt: "here"}).splitlines()],
        )
