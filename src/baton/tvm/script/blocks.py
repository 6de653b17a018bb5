"""TVMScript's blocks. The loop IR has none: a reduction is one nest to start it and one to accumulate."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from baton import scalar
from baton.base.errors import ShapeError
from baton.base.span import here
from baton.loops import Builder, Stmt, ir
from baton.loops.builder import closed
from baton.loops.schedule.places import guarded
from baton.scalar import Buffer, Expr, Var
from baton.tensor.script.intrinsics import Trace
from baton.tvm.script.returns import Returns
from baton.tvm.tir.blocks import ROOT, unused_name
from baton.tvm.tir.function import Block


@dataclass
class DraftBlock:
    name: str
    parent: str | None
    is_first: Expr = scalar.TRUE
    """Whether each reduction axis is at its start."""
    predicate: Expr = scalar.TRUE
    init: Stmt = ir.NOTHING
    body: Stmt = ir.NOTHING

    def found_in(self, function: Stmt) -> Block | None:
        """Find it in the finished function, whose statements have been rebuilt but have kept their spans."""
        local, own = ir.allocated(self.body), list(ir.walk(self.body))
        results = [stmt for stmt in own if any(x.buffer not in local for x in stmt.writes)]
        stores = [x for last in results[-1:] for x in ir.walk(function) if x.writes and x.span is last.span]
        spans = {id(stmt.span) for stmt in own if isinstance(stmt, ir.For)}
        loops = frozenset(x.var for x in ir.walk(function) if isinstance(x, ir.For) and id(x.span) in spans)
        return Block(stores[-1].writes[0].buffer, stores[-1].span, self.parent, loops) if stores else None


@dataclass
class Draft:
    """What the `T` functions have said about the PrimFunc being traced."""

    trace: Trace
    returns: Returns
    attrs: dict[str, Any] = field(default_factory=dict)
    assumes: list[Expr] = field(default_factory=list)
    symbols: dict[str, Var] = field(default_factory=dict)
    known: set[Var] = field(default_factory=set)
    """The variables that have a value."""
    blocks: dict[str, DraftBlock] = field(default_factory=dict)
    open: list[DraftBlock] = field(default_factory=list)
    inits: set[Stmt] = field(default_factory=set)
    views: dict[Buffer, Buffer] = field(default_factory=dict)
    """Buffers that were declared on the data of another."""
    called: set[Expr] = field(default_factory=set)
    """The calls of C functions that the present statement has made."""
    strided: set[Buffer] = field(default_factory=set)
    """Temporaries that were given a layout. They are dense all the same, which only a view could tell."""

    @property
    def builder(self) -> Builder:
        return self.trace.builder

    @property
    def block(self) -> DraftBlock:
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
    parent = next((outer.name for outer in reversed(function.open) if outer.name != ROOT), None)
    own = DraftBlock(name if name == ROOT else unused_name(name or "block", function.blocks), parent)
    if name != ROOT:
        function.blocks[own.name] = own
    function.open.append(own)
    with function.builder.collecting() as statements:
        yield
    function.open.pop()

    # Wherever they are written, the predicate guards the whole block, and `T.init()` comes first.
    if own.init is not ir.NOTHING:
        function.inits.add(start := ir.If(own.is_first, own.init, span=own.init.span))
        statements.insert(_after_definitions(statements, ir.free(start)), start)
    position = _after_definitions(statements, own.predicate.uses)
    own.body = closed([*statements[:position], guarded([own.predicate], closed(statements[position:]))])
    function.builder.emit(own.body)
    for total in ir.written(own.init):
        function.trace.gpu.add_reduction(function.views.get(total, total), scalar.variables(own.is_first))


def _after_definitions(statements: Sequence[Stmt], needed: Collection[Var | Buffer]) -> int:
    """The first position among `statements` at which all that is `needed` has been defined."""

    def defines(stmt: Stmt) -> bool:
        made = (
            stmt.buffers if isinstance(stmt, ir.Allocate) else [stmt.var] if isinstance(stmt, ir.Let) else []
        )
        return any(thing in needed for thing in made)

    return max((position for position, stmt in enumerate(statements, 1) if defines(stmt)), default=0)


@contextmanager
def init() -> Iterator[None]:
    own = draft().block
    with draft().builder.collecting() as statements:
        yield
    own.init = ir.sequence([own.init, closed(statements)])


def where(predicate: Any) -> None:
    draft().block.predicate &= scalar.as_condition(predicate)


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
