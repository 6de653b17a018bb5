"""Write a sequence of bindings as statements."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from baton.base.span import here
from baton.tvm.error import TVMValueError
from baton.tvm.ir.expr import If, Let, Var


@dataclass
class _Scope:
    bindings: list[tuple[Var, Any]] = field(default_factory=list)
    result: Any = None
    unfinished_if: tuple[Any, Any] | None = None

    def expression(self) -> Any:
        if self.result is None:
            hint = "give the `if_scope` an `else_scope`" if self.unfinished_if else "call `ret`"
            raise TVMValueError("this scope has no result", span=here(), hint=hint)
        result = self.result
        for var, value in reversed(self.bindings):
            result = Let(var, value, result)
        return result


class ScopeBuilder:
    def __init__(self) -> None:
        self._scopes = [_Scope()]

    def let(self, var: Any, value: Any) -> Var:
        """`var` is a variable, a name, or a name and a type."""
        var = Var(*var) if isinstance(var, tuple | list) else Var(var) if isinstance(var, str) else var
        self._scopes[-1].bindings.append((var, value))
        return var  # type: ignore[no-any-return]

    def ret(self, value: Any) -> None:
        if self._scopes[-1].result is not None:
            raise TVMValueError("this scope has a result already", span=here())
        self._scopes[-1].result = value

    @contextmanager
    def if_scope(self, cond: Any) -> Iterator[None]:
        self._scopes.append(_Scope())
        yield
        then = self._scopes.pop().expression()
        self._scopes[-1].unfinished_if = cond, then

    @contextmanager
    def else_scope(self) -> Iterator[None]:
        if (started := self._scopes[-1].unfinished_if) is None:
            raise TVMValueError("an `else_scope` must follow an `if_scope`", span=here())
        self._scopes.append(_Scope())
        yield
        self.ret(If(*started, self._scopes.pop().expression()))

    def get(self) -> Any:
        return self._scopes[-1].expression()
