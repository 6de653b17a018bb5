"""TVMScript's scopes, which are lexical where Python's are not.

The body of a loop, of a branch or of a `with` is a scope. Assigning there to a name from further out makes a
new name, which shadows the outer one until the scope ends.
"""

from __future__ import annotations

import ast
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

from baton.base.errors import warn
from baton.base.span import here
from baton.scalar import Expr
from baton.tensor.script.expressions import OPERATORS
from baton.tensor.script.intrinsics import Trace
from baton.tensor.script.source import Source
from baton.tensor.script.statements import Tracer


class ScopedTracer(Tracer):
    def __init__(self, source: Source, trace: Trace) -> None:
        super().__init__(source, trace)
        self._scopes: list[dict[str, bool]] = []
        """For each open scope, the names that it has bound, and whether each shadows another."""

    def run(self, arguments: Mapping[str, Any]) -> Any:
        self._scopes.append(dict.fromkeys(arguments, False))
        return super().run(arguments)

    @contextmanager
    def _scope(self) -> Iterator[None]:
        before = dict(self._names)
        self._scopes.append({})
        yield
        for name, shadows in self._scopes.pop().items():
            if shadows and name in before:
                self._names[name] = before[name]
            elif shadows:  # It shadowed a global, or a variable of the enclosing Python function.
                del self._names[name]

    @contextmanager
    def _inside(self, kind: str) -> Iterator[None]:
        with super()._inside(kind), self._scope():
            yield

    def _statement(self, node: ast.stmt) -> Any:
        if isinstance(node, ast.For | ast.While):
            self._warn_of_lost_totals(node)
        with self._inside("block") if isinstance(node, ast.With) else nullcontext():
            return super()._statement(node)

    def _branch(self, test: Expr | bool, then: list[ast.stmt], otherwise: list[ast.stmt]) -> Any:
        # A branch that is chosen while compiling leaves no `if` behind, but is a scope all the same.
        with self._scope():
            return super()._branch(test, then, otherwise)

    def _assign_name(self, name: str, site: Hashable, value: Any, afresh: bool) -> None:
        *enclosing, own = self._scopes
        if name not in own:
            is_global = name in self._outer and name not in self._names
            own[name] = is_global or any(name in scope for scope in enclosing)
            afresh = afresh or own[name]
        super()._assign_name(name, site, value, afresh)

    def _update(self, target: ast.expr, op: ast.operator, value: Any) -> None:
        """`total += x` changes the variable itself, from whichever scope."""
        if isinstance(target, ast.Name) and target.id in self._names:
            updated = OPERATORS[type(op)](self.value(target), value)
            super()._assign_name(target.id, (self._call, target), updated, afresh=False)
        else:
            super()._update(target, op, value)

    def _warn_of_lost_totals(self, loop: ast.For | ast.While) -> None:
        """`total = total + x` at the end of a loop's body binds a name that nothing can read."""
        match loop.body[-1]:
            case ast.Assign([ast.Name(name)]) if any(name in scope for scope in self._scopes):
                problem = f"this loop ends by binding a new {name}, which leaves the outer {name} as it was"
                warn(f"{problem}; to keep a total, write `{name} += ...` or store it in a buffer", here())
