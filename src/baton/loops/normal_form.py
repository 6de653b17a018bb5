"""A normal form of kernels, which printing as a script and parsing again does not change."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from baton import scalar
from baton.loops import Builder, Kernel, Stmt, ir
from baton.loops.schedule.folds import as_accumulation
from baton.scalar import Buffer, Const, Expr, Load, Var


class Normalised:
    """A copy of a kernel in which each name lasts to the end of its block.

    Its variables are made in the order that they are written, which is also the order of an index's terms.
    """

    def __init__(self, kernel: Kernel) -> None:
        self._new: dict[Var | Buffer, Any] = {}
        self.original: dict[Buffer, Buffer] = {}
        extents = [scalar.as_expr(n) for buffer in kernel.buffers for n in buffer.shape]
        unsigned = [e for e in scalar.walk(*extents) if isinstance(e, Var)]
        for var in [*(p for p in kernel.params if isinstance(p, Var)), *unsigned]:
            self._new.setdefault(var, Var(var.name, var.dtype, signed=var not in unsigned))
        params = [self._buffer(p) if isinstance(p, Buffer) else self._new[p] for p in kernel.params]
        assumes = tuple(map(self._expr, kernel.assumes))
        self.kernel = Kernel(kernel.name, tuple(params), self._block(kernel.body), assumes)

    def _buffer(self, old: Buffer) -> Buffer:
        self._new[old] = new = Buffer(old.name, [self._expr(scalar.as_expr(n)) for n in old.shape], old.dtype)
        self.original[new] = old
        return new

    def _expr(self, root: Expr) -> Expr:
        def renew(e: Expr) -> Any:
            if isinstance(e, Load):
                return Load(self._new.get(e.buffer, e.buffer), e.indices)
            return self._new.get(e, e) if isinstance(e, Var) else e

        return scalar.transform(root, renew)

    def _block(self, stmt: Stmt) -> Stmt:
        self._emit(builder := Builder(), stmt)
        return builder.finish()

    def _emit(self, b: Builder, stmt: Stmt) -> None:
        exprs, outer = tuple(map(self._expr, stmt.exprs)), dict(self._new)
        match stmt:
            case ir.Block(statements):
                for child in statements:
                    self._emit(b, child)
            case ir.If(_, then, otherwise) if isinstance(exprs[0], Const):
                self._emit(b, then if exprs[0] else otherwise)
            case ir.Let(var, _, body):
                self._new[var] = b.let(Var(var.name, var.dtype, signed=True), exprs[0])
                self._emit(b, body)
            case ir.Allocate(buffers, body):
                b.emit(ir.Allocate(tuple(map(self._buffer, buffers)), ir.NOTHING))
                self._emit(b, body)
            case ir.For(var, _, body):
                self._new[var] = Var(var.name)
                b.emit(replace(stmt, var=self._new[var], extent=exprs[0], body=self._block(body)))
            case ir.Accumulate(targets, _, how):
                places: Any = exprs[: len(targets)]
                results = [self._expr(e) for e in stmt.results]
                if len(places) > 1:
                    results = [b.let(how.name, e) for e in results]
                for place, e in zip(places, results, strict=True):
                    b.emit(as_accumulation(ir.Store(place, e, span=stmt.span)))
            case ir.Prefetch() | ir.Call():
                passed = {x: self._new.get(x, x) for x in ir.free(stmt) if isinstance(x, Buffer)}
                b.emit(ir.replace_buffers(stmt.rebuilt(exprs, ()), passed))
            case _:
                b.emit(as_accumulation(stmt.rebuilt(exprs, tuple(map(self._block, stmt.children)))))
        # A use after the end of its scope must stay a fault.
        self._new = outer
