"""Whether two kernels are one program, whatever their variables and buffers are called."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from baton import scalar
from baton.base.dtype import index
from baton.loops import ir
from baton.scalar import Buffer, Checked, Expr, Load, Site, Var


def same_program(a: ir.Kernel, b: ir.Kernel) -> bool:
    pool: dict[tuple[Any, ...], Any] = {}
    return list(_Outline(pool).kernel(a)) == list(_Outline(pool).kernel(b))


def without_sites(root: Expr) -> Expr:
    """Two checks of one value are the same, wherever each was written."""
    nowhere = Site("", None)
    return scalar.transform(
        root, lambda e: Checked(e.value, e.limit, nowhere) if isinstance(e, Checked) else e
    )


class _Outline:
    """Trades a kernel's variables and buffers for a shared pool's, so that `is` compares expressions."""

    def __init__(self, pool: dict[tuple[Any, ...], Any]) -> None:
        self._pool = pool
        self._common: dict[Var | Buffer, Any] = {}

    def kernel(self, kernel: ir.Kernel) -> Iterator[object]:
        yield [self._thing(param) for param in kernel.params]
        yield [self._expr(condition) for condition in kernel.assumes]
        for stmt in ir.walk(ir.map_exprs(kernel.body, without_sites)):
            yield type(stmt), len(stmt.children), self._details(stmt), [*map(self._expr, stmt.exprs)]

    def _details(self, stmt: ir.Stmt) -> object:
        match stmt:
            case ir.For(var, _, _, kind):
                return self._thing(var, is_counter=True), kind
            case ir.Let(var):
                return self._thing(var)
            case ir.Allocate(buffers):
                return [*map(self._thing, buffers)]
            case ir.Prefetch(buffer):
                return self._thing(buffer)
            case ir.Assert(_, detail) | ir.Intrinsic(detail):
                return detail
            case ir.Barrier(pending):
                return pending
            case ir.Accumulate(_, _, how):
                return [*map(self._expr, how.identity + stmt.results)]
            case ir.Call(name, arguments):
                passed = [
                    (self._thing(x), x in stmt.outputs) if isinstance(x, Buffer) else None for x in arguments
                ]
                return name, passed, stmt.function
        return None

    def _thing(self, thing: Var | Buffer, is_counter: bool = False) -> Any:
        if thing not in self._common:
            if isinstance(thing, Var):
                may_be_negative = thing.signed and thing.dtype is index and not is_counter
                key: tuple[Any, ...] = (len(self._common), thing.dtype, may_be_negative)
                fresh: Var | Buffer = thing.copy()
            else:
                shape = tuple([self._expr(scalar.as_expr(extent)) for extent in thing.shape])
                key = (len(self._common), thing.dtype, shape)
                fresh = Buffer(f"b{len(self._common)}", shape, thing.dtype)
            self._common[thing] = self._pool.setdefault(key, fresh)
        return self._common[thing]

    def _expr(self, root: Expr) -> Expr:
        def common(e: Expr) -> Any:
            if isinstance(e, Load):
                return Load(self._thing(e.buffer), e.indices)
            return self._thing(e) if isinstance(e, Var) else e

        return scalar.transform(root, common)
