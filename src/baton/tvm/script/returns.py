"""`return` in a PrimFunc. A kernel has no result, so it is given two more parameters, which its caller hides.

One takes the value. The other says that there is one, and keeps the rest of the function from running.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from baton import scalar
from baton.base.dtype import DType, bool_
from baton.base.errors import ShapeError
from baton.base.span import here
from baton.loops import Builder, Kernel, Stmt, ir
from baton.loops.schedule.places import guarded
from baton.scalar import Buffer, Load, Var
from baton.tensor.script.bindings import storage_type
from baton.tvm.runtime.kernels import RESULT, RETURNED


class Returns:
    def __init__(self, declared: DType | None) -> None:
        self._result = Buffer(RESULT, (), declared) if declared else None
        self._is_declared = declared is not None
        self._returned = Buffer(RETURNED, (), bool_)

    def emit(self, builder: Builder, value: Any) -> None:
        dtype = storage_type(value)
        self._result = self._result or Buffer(RESULT, (), dtype)
        if (
            dtype is not self._result.dtype
            and not self._is_declared
            and isinstance(value, scalar.Expr | float)
        ):
            problem = f"the function returns both {self._result.dtype} and {dtype}"
            raise ShapeError(problem, span=here(), hint="declare its type, as in `-> T.float32`")
        builder.store(self._result[()], scalar.cast(value, self._result.dtype))
        builder.store(self._returned[()], True)

    def added_to(self, kernel: Kernel, bound: Collection[Var]) -> Kernel:
        """`bound` has the loops that are bound to a GPU's blocks and threads."""
        if self._result is None or self._returned not in ir.written(kernel.body):
            return kernel
        for loop in ir.walk(kernel.body):
            if isinstance(loop, ir.For) and loop.var in bound and self._returned in ir.written(loop):
                problem = "one thread cannot return for the whole function"
                raise ShapeError(problem, span=loop.span, hint="put the rest of its work under an `if`")
        params = (*kernel.params, self._result, self._returned)
        return replace(kernel, params=params, body=self._stopping(kernel.body))

    def _stopping(self, stmt: Stmt) -> Stmt:
        """Guard whatever could run after a `return` in `stmt`."""
        if self._returned not in ir.written(stmt):
            return stmt
        goes_on = ~self._returned[()]
        match stmt:
            case ir.Block(statements):
                end = next(n for n, child in enumerate(statements, 1) if self._returned in ir.written(child))
                *earlier, returning = statements[:end]
                rest = [guarded([goes_on], self._stopping(ir.sequence(statements[end:])))]
                return ir.sequence([*earlier, self._stopping(returning), *(rest if statements[end:] else [])])
            case ir.For(body=body):
                return replace(stmt, body=guarded([goes_on], self._stopping(body)))
            case ir.While(condition, body):
                return replace(
                    stmt, condition=scalar.select(goes_on, condition, False), body=self._stopping(body)
                )
        return stmt.rebuilt(stmt.exprs, tuple(map(self._stopping, stmt.children)))


def without_guards(kernel: Kernel) -> Kernel:
    """Drop the guards, for printing: a store to the result prints as a `return`, which implies them."""
    returned = kernel.params[-1]

    def as_false(e: scalar.Expr) -> scalar.Expr:
        return scalar.FALSE if isinstance(e, Load) and e.buffer is returned else e

    def unguarded(stmt: Stmt) -> Stmt:
        if any(target.buffer is returned for target in stmt.writes):
            return ir.NOTHING
        exprs = tuple([scalar.transform(e, as_false) for e in stmt.exprs])
        return stmt.rebuilt(exprs, tuple(map(unguarded, stmt.children)))

    return replace(kernel, body=unguarded(kernel.body))
