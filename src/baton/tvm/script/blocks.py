"""TVMScript's blocks. The loop IR has none: a reduction is one nest to start it and one to accumulate."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from baton import scalar
from baton.base.errors import ShapeError
from baton.base.span import here
from baton.loops import Builder, Stmt, ir
from baton.scalar import Buffer, Expr, Var
from baton.tensor.script.intrinsics import Trace
from baton.tvm.tir.blocks import ROOT


@dataclass
class OpenBlock:
    stack: ExitStack
    is_first: Expr = scalar.TRUE
    """Whether each reduction axis is at its start."""


@dataclass
class Draft:
    """What the `T` functions have said about the PrimFunc being traced."""

    trace: Trace
    attrs: dict[str, Any] = field(default_factory=dict)
    assumes: list[Expr] = field(default_factory=list)
    symbols: dict[str, Var] = field(default_factory=dict)
    known: set[Var] = field(default_factory=set)
    """The variables that have a value."""
    blocks: dict[str, Buffer] = field(default_factory=dict)
    open: list[OpenBlock] = field(default_factory=list)
    inits: set[Stmt] = field(default_factory=set)
    views: dict[Buffer, Buffer] = field(default_factory=dict)
    """Buffers that were declared on the data of another."""

    @property
    def builder(self) -> Builder:
        return self.trace.builder

    @property
    def block(self) -> OpenBlock:
        if not self.open:
            raise ShapeError("this belongs in a `with T.block(...)`", span=here())
        return self.open[-1]

    def symbol(self, name: str) -> Var:
        return self.symbols.setdefault(name, Var(name))


drafting: ContextVar[Draft | None] = ContextVar("draft", default=None)


def draft() -> Draft:
    if (found := drafting.get()) is None:
        raise ShapeError("this belongs in a `@T.prim_func`", span=here())
    return found


@contextmanager
def block(name: str = "", no_realize: bool = False) -> Iterator[None]:
    function = draft()

    def record(body: Stmt) -> Stmt:
        local = ir.allocated(body)
        results = [t.buffer for stmt in ir.walk(body) for t in stmt.writes if t.buffer not in local]
        if name not in ("", ROOT) and results:
            function.blocks[name] = results[-1]
        return body

    with function.builder.scope(record), ExitStack() as stack:
        function.open.append(OpenBlock(stack))
        yield
        function.open.pop()


@contextmanager
def init() -> Iterator[None]:
    function, span = draft(), here()

    def conditional(body: Stmt) -> Stmt:
        function.inits.add(stmt := ir.If(function.block.is_first, body, span=span))
        return stmt

    with function.builder.scope(conditional):
        yield


def where(predicate: Any) -> None:
    draft().block.stack.enter_context(draft().builder.when(predicate))


class axis:
    """A block's axis is only another name for its value."""

    @staticmethod
    def spatial(dom: Any, binding: Any, dtype: str = "int32") -> Any:
        draft().block  # noqa: B018  (it refuses outside a block)
        return binding

    @staticmethod
    def reduce(dom: Any, binding: Any, dtype: str = "int32") -> Any:
        draft().block.is_first &= scalar.equal(binding, dom[0] if isinstance(dom, tuple | list) else 0)
        return binding

    @staticmethod
    def remap(kinds: str, bindings: list[Any], dtype: str = "int32") -> Any:
        if len(kinds) != len(bindings) or set(kinds) - set("SR"):
            raise ShapeError(f"expected an S or an R for each of {len(bindings)} loops, not {kinds!r}")
        for kind, value in zip(kinds, map(scalar.as_expr, bindings), strict=True):
            counter = dict.fromkeys(scalar.variables(value)[-1:], 0)
            (axis.reduce if kind == "R" else axis.spatial)([scalar.substitute(value, counter)], value)
        return bindings if len(bindings) > 1 else bindings[0]

    S = scan = opaque = spatial
    R = reduce
