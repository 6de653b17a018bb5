"""Write loop IR the way it prints: `with b.loop(n) as i: b.store(y[i], x[i] * 2)`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace

from baton import scalar
from baton.base.dtype import DType, index
from baton.base.errors import ShapeError
from baton.base.node import Recursion, each, trampoline
from baton.base.span import here
from baton.loops import ir
from baton.loops.ir import LoopKind, Stmt
from baton.scalar import Buffer, Expr, Extent, Load, Op, Operand, Prim, Reduce, Reducer, Var, reducers


class Builder:
    def __init__(self) -> None:
        # An `Allocate` or `Let` is listed with an empty body; it takes the rest of its scope.
        self._scopes: list[list[Stmt]] = [[]]

    def finish(self) -> Stmt:
        return closed(self._scopes[0])

    def emit(self, stmt: Stmt) -> None:
        self._scopes[-1].append(stmt)

    @contextmanager
    def collecting(self) -> Iterator[list[Stmt]]:
        """Keep statements aside, in the list that this gives, instead of emitting them."""
        statements: list[Stmt] = []
        self._scopes.append(statements)
        try:
            yield statements
        finally:
            self._scopes.pop()

    @contextmanager
    def scope(self, wrap: Callable[[Stmt], Stmt] = lambda body: body) -> Iterator[None]:
        """Collect statements, then emit `wrap` of them."""
        with self.collecting() as body:
            yield
        self.emit(wrap(closed(body)))

    @contextmanager
    def loop(self, extent: Extent, var: str | Var = "i", kind: LoopKind = LoopKind.SERIAL) -> Iterator[Var]:
        counter, limit, span = Var(var) if isinstance(var, str) else var, self.lowered(extent), here()
        if limit.dtype is not index:
            count = scalar.maximum(limit, 0)
            limit = self.let("count", scalar.checked(count, scalar.LARGEST_EXTENT, "the length of a loop"))
        with self.scope(lambda body: ir.For(counter, limit, body, kind, span=span)):
            yield counter

    @contextmanager
    def grid(
        self,
        extents: Sequence[Extent],
        names: Iterable[str | Var] | None = None,
        kind: LoopKind = LoopKind.SERIAL,
    ) -> Iterator[tuple[Var, ...]]:
        """Nested loops. Parallel loops that are nested directly share out all their points together."""
        with ExitStack() as stack:
            loops = zip(extents, ["i"] * len(extents) if names is None else names, strict=True)
            yield tuple([stack.enter_context(self.loop(n, label, kind)) for n, label in loops])

    @contextmanager
    def when(self, condition: Expr | bool) -> Iterator[None]:
        test, span = self.lowered(scalar.as_condition(condition)), here()
        with self.scope(lambda body: ir.If(test, body, span=span)):
            yield

    @contextmanager
    def otherwise(self) -> Iterator[None]:
        last = self._scopes[-1][-1] if self._scopes[-1] else None
        if not isinstance(last, ir.If) or last.otherwise is not ir.NOTHING:
            raise ShapeError("`otherwise` must come straight after `when`", span=here())
        self._scopes[-1].pop()
        with self.scope(lambda body: replace(last, otherwise=body)):
            yield

    @contextmanager
    def repeat_while(self, condition: Expr) -> Iterator[None]:
        test, span = scalar.as_condition(condition), here()
        with self.scope(lambda body: ir.While(test, body, span=span)):
            yield

    def allocate(self, name: str, shape: Sequence[Extent], dtype: DType) -> Buffer:
        """A buffer that lives to the end of the current scope."""
        buffer = Buffer(name, shape, dtype)
        self.emit(ir.Allocate((buffer,), ir.NOTHING))
        return buffer

    def variable(self, name: str, value: Expr) -> Load:
        """A scalar that can be stored to."""
        cell = self.allocate(name, (), value.dtype)[()]
        self.store(cell, value)
        return cell

    def let(self, var: str | Var, value: Operand) -> Var:
        """Evaluate `value` here, once."""
        e = self.lowered(value)
        var = Var(var, e.dtype, signed=True) if isinstance(var, str) else var
        self.emit(ir.Let(var, e, ir.NOTHING))
        return var

    def store(self, target: Load, value: Operand) -> None:
        if not isinstance(value, Expr) or value.dtype is index:
            value = scalar.cast(value, target.dtype)
        if value.dtype is not target.dtype:
            raise ShapeError(
                f"cannot store a {value.dtype} in {target.buffer}", span=here(), hint="cast it first"
            )
        self.emit(ir.Store(target, self.lowered(value)))

    def add_to(self, target: Load, value: Expr) -> None:
        self.accumulate([target], [value], reducers.standard("sum", target.dtype))

    def accumulate(
        self, targets: Sequence[Load], values: Sequence[Expr], reducer: Reducer, from_reduction: bool = False
    ) -> None:
        items = tuple(map(self.lowered, values))
        self.emit(ir.Accumulate(tuple(targets), items, reducer, from_reduction=from_reduction))

    def check(self, condition: Expr | bool, message: str) -> None:
        self.emit(ir.Assert(self.lowered(scalar.as_condition(condition)), message))

    def prefetch(self, element: Load) -> None:
        self.emit(ir.Prefetch(element.buffer, element.indices))

    def intrinsic(self, name: str, *operands: Load) -> AbstractContextManager[None]:
        return self.scope(lambda body: ir.Intrinsic(name, operands, body))

    def lowered(self, value: Operand) -> Expr:
        """Emit the loops of each reduction in `value`, and return it in terms of their totals."""
        root = scalar.as_expr(value)
        reducing: set[Expr] = set()
        for e in scalar.walk(root):
            if isinstance(e, Reduce) or not reducing.isdisjoint(e.operands):
                reducing.add(e)
        return trampoline(self._lower(root, reducing, {}))

    def fold(self, e: Reduce, kind: LoopKind = LoopKind.SERIAL) -> Sequence[Expr]:
        """Emit the loops of one reduction, and give each part of its result."""
        totals = [self.variable(e.reducer.name, identity) for identity in e.reducer.identity]
        fresh = {axis: axis.copy() for axis in e.axes}
        with self.grid([scalar.substitute(n, fresh) for n in e.extents], fresh.values(), kind):
            values = [scalar.substitute(value, fresh) for value in e.values]
            self.accumulate(totals, values, e.reducer, from_reduction=True)
        return totals

    def _lower(self, e: Expr, reducing: set[Expr], done: dict[Expr, Expr]) -> Recursion[Expr]:
        if e not in reducing or e in done:
            return done.get(e, e)
        if isinstance(e, Reduce):
            for part, total in enumerate(self.fold(e)):
                done[Reduce(e.reducer, e.axes, e.extents, e.values, part)] = total
        elif isinstance(e, Prim) and e.op is Op.SELECT:
            # A side that is not picked must not run: the condition may be what keeps it in bounds.
            test = yield self._lower(e.args[0], reducing, done)
            cell = self.allocate("chosen", (), e.dtype)[()]
            sides = [scalar.transform(side, lambda part: done.get(part, part)) for side in e.args[1:]]
            with self.when(test):
                self.store(cell, sides[0])
            with self.otherwise():
                self.store(cell, sides[1])
            done[e] = cell
        else:
            done[e] = e.with_operands((yield from each(self._lower(x, reducing, done) for x in e.operands)))
        return done[e]


def closed(statements: list[Stmt]) -> Stmt:
    """Join what a builder has collected. Each `Let` and `Allocate` takes what follows it as its body."""
    rest: list[Stmt] = []
    for stmt in reversed(statements):
        if isinstance(stmt, ir.Let) and stmt.body is ir.NOTHING:
            rest = [replace(stmt, body=ir.sequence(reversed(rest)))]
        elif isinstance(stmt, ir.Allocate) and stmt.body is ir.NOTHING:
            rest = [_allocate_around(stmt, rest[::-1])]
        else:
            rest.append(stmt)
    return ir.sequence(reversed(rest))


def _allocate_around(stmt: ir.Allocate, body: list[Stmt]) -> Stmt:
    """Merge with the next allocation of the scope, so that many locals do not nest deeply."""
    if body and isinstance(last := body[-1], ir.Allocate):
        return replace(stmt, buffers=stmt.buffers + last.buffers, body=ir.sequence([*body[:-1], last.body]))
    return replace(stmt, body=ir.sequence(body))
