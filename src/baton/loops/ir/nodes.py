"""The statements of the loop IR, and the kernel that holds them."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable
from dataclasses import field, replace
from typing import Any

from baton import scalar
from baton.base.display import Displayed, shortened
from baton.base.node import node
from baton.base.span import Span, here
from baton.scalar import Buffer, Expr, Facts, Load, Reducer, Var


class LoopKind(enum.Enum):
    SERIAL = "range"
    PARALLEL = "parallel"
    VECTORIZED = "vectorize"
    UNROLLED = "unroll"
    THREADS = "threads"
    """Those of a block on a GPU. On a CPU it is an ordinary loop."""

    @property
    def is_concurrent(self) -> bool:
        return self not in (LoopKind.SERIAL, LoopKind.UNROLLED)


@node
class Stmt(Displayed):
    span: Span | None = field(default_factory=here, kw_only=True)

    @property
    def exprs(self) -> tuple[Expr, ...]:
        """The expressions of this statement itself, the places that it writes included."""
        return ()

    @property
    def children(self) -> tuple[Stmt, ...]:
        return ()

    @property
    def writes(self) -> tuple[Load, ...]:
        return ()

    @property
    def inputs(self) -> tuple[Expr, ...]:
        """The expressions that it evaluates: of a place that it writes, only the indices."""
        writes = self.writes
        return (*self.exprs[len(writes) :], *(i for target in writes for i in target.indices))

    def rebuilt(self, exprs: tuple[Any, ...], children: tuple[Stmt, ...]) -> Stmt:
        raise NotImplementedError

    def facts_of_child(self, position: int, facts: Facts) -> Facts:
        return facts

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {shortened(str(self))}>"

    def __str__(self) -> str:
        from baton.loops.printer import text_of

        return text_of(self)


@node
class Store(Stmt):
    target: Load
    value: Expr

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return self.target, self.value

    @property
    def writes(self) -> tuple[Load, ...]:
        return (self.target,)

    def rebuilt(self, exprs: tuple[Any, ...], children: tuple[Stmt, ...]) -> Stmt:
        return Store(*exprs, span=self.span)


@node
class Accumulate(Stmt):
    """Fold `values` into `targets`. Unlike stores, these may be reordered among themselves."""

    targets: tuple[Load, ...]
    values: tuple[Expr, ...]
    reducer: Reducer
    from_reduction: bool = field(default=False, kw_only=True)
    """Whether it was lowered from a `Reduce`. Otherwise its author wrote the loops, and chose their order."""

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return self.targets + self.values

    @property
    def writes(self) -> tuple[Load, ...]:
        return self.targets

    @property
    def results(self) -> tuple[Expr, ...]:
        """The new value of each target, in terms of the old ones."""
        return self.reducer.combined(self.targets, self.values)

    def rebuilt(self, exprs: tuple[Any, ...], children: tuple[Stmt, ...]) -> Stmt:
        return replace(self, targets=exprs[: len(self.targets)], values=exprs[len(self.targets) :])


@node
class Prefetch(Stmt):
    """A hint that an element will be read soon. It touches nothing, so it need not be in bounds."""

    buffer: Buffer
    indices: tuple[Expr, ...]

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return self.indices

    def rebuilt(self, exprs: tuple[Any, ...], children: tuple[Stmt, ...]) -> Stmt:
        return replace(self, indices=exprs)


@node
class Barrier(Stmt):
    """Where a block's threads wait for each other. A loop that has none of its own is given those it needs.

    Copies to shared memory that began after the last `pending` barriers may still be under way.
    """

    pending: int = 0

    def rebuilt(self, exprs: tuple[Any, ...], children: tuple[Stmt, ...]) -> Stmt:
        return self


@node
class Intrinsic(Stmt):
    """It means what `body` does. A back end that knows `name` has an instruction for that, which works on the
    memory that starts at each of `operands`."""

    name: str
    operands: tuple[Load, ...]
    body: Stmt

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return self.operands

    @property
    def children(self) -> tuple[Stmt, ...]:
        return (self.body,)

    def rebuilt(self, exprs: tuple[Any, ...], children: tuple[Stmt, ...]) -> Stmt:
        return replace(self, operands=exprs, body=children[0])


@node
class Assert(Stmt):
    """Stop the program with `message` unless the condition holds."""

    condition: Expr
    message: str

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return (self.condition,)

    def rebuilt(self, exprs: tuple[Any, ...], children: tuple[Stmt, ...]) -> Stmt:
        return replace(self, condition=exprs[0])


@node
class Call(Stmt):
    """Leave the kernel for a Python function or, without one, for the C function called `name`.

    A buffer is passed whole: to Python as an array, and to C as a pointer.
    """

    name: str
    arguments: tuple[Expr | Buffer, ...]
    outputs: frozenset[Buffer]
    """The arguments that the function may write to."""
    shapes: tuple[tuple[Expr, ...], ...]
    """Of each argument. They outlast the flattening of the buffers."""
    function: Callable[..., object] | None = None

    @staticmethod
    def of(
        name: str,
        arguments: Iterable[Expr | Buffer],
        outputs: Iterable[Buffer],
        function: Callable[..., object] | None = None,
    ) -> Call:
        given = tuple(arguments)
        shapes = [tuple(map(scalar.as_expr, x.shape)) if isinstance(x, Buffer) else () for x in given]
        return Call(name, given, frozenset(outputs), tuple(shapes), function)

    @property
    def buffers(self) -> list[Buffer]:
        return [x for x in self.arguments if isinstance(x, Buffer)]

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return (
            *(x for x in self.arguments if isinstance(x, Expr)),
            *(n for shape in self.shapes for n in shape),
        )

    def rebuilt(self, exprs: tuple[Any, ...], children: tuple[Stmt, ...]) -> Stmt:
        new = iter(exprs)
        arguments = tuple([next(new) if isinstance(x, Expr) else x for x in self.arguments])
        shapes = tuple([tuple([next(new) for _ in shape]) for shape in self.shapes])
        return replace(self, arguments=arguments, shapes=shapes)


@node
class Block(Stmt):
    statements: tuple[Stmt, ...]

    @property
    def children(self) -> tuple[Stmt, ...]:
        return self.statements

    def rebuilt(self, exprs: tuple[Any, ...], children: tuple[Stmt, ...]) -> Stmt:
        return sequence(children)


@node
class For(Stmt):
    """Run `body` for `var` in `range(extent)`. The extent is evaluated once."""

    var: Var
    extent: Expr
    body: Stmt
    kind: LoopKind = LoopKind.SERIAL

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return (self.extent,)

    @property
    def children(self) -> tuple[Stmt, ...]:
        return (self.body,)

    def rebuilt(self, exprs: tuple[Any, ...], children: tuple[Stmt, ...]) -> Stmt:
        return For(self.var, exprs[0], children[0], self.kind, span=self.span)

    def facts_of_child(self, position: int, facts: Facts) -> Facts:
        return facts.within(self.var, self.extent)


@node
class While(Stmt):
    condition: Expr
    body: Stmt

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return (self.condition,)

    @property
    def children(self) -> tuple[Stmt, ...]:
        return (self.body,)

    def rebuilt(self, exprs: tuple[Any, ...], children: tuple[Stmt, ...]) -> Stmt:
        return While(exprs[0], children[0], span=self.span)

    def facts_of_child(self, position: int, facts: Facts) -> Facts:
        return facts.assuming(self.condition)


NOTHING = Block((), span=None)


@node
class If(Stmt):
    condition: Expr
    then: Stmt
    otherwise: Stmt = field(default_factory=lambda: NOTHING)

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return (self.condition,)

    @property
    def children(self) -> tuple[Stmt, ...]:
        return self.then, self.otherwise

    def rebuilt(self, exprs: tuple[Any, ...], children: tuple[Stmt, ...]) -> Stmt:
        return If(exprs[0], *children, span=self.span)

    def facts_of_child(self, position: int, facts: Facts) -> Facts:
        return facts.assuming(~self.condition if position else self.condition)


@node
class Let(Stmt):
    var: Var
    value: Expr
    body: Stmt

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return (self.value,)

    @property
    def children(self) -> tuple[Stmt, ...]:
        return (self.body,)

    def rebuilt(self, exprs: tuple[Any, ...], children: tuple[Stmt, ...]) -> Stmt:
        return Let(self.var, exprs[0], children[0], span=self.span)

    def facts_of_child(self, position: int, facts: Facts) -> Facts:
        return facts.defining(self.var, self.value)


@node
class Allocate(Stmt):
    """Uninitialised storage for the time of `body`. Inside a loop, each iteration has its own."""

    buffers: tuple[Buffer, ...]
    body: Stmt

    @property
    def children(self) -> tuple[Stmt, ...]:
        return (self.body,)

    def rebuilt(self, exprs: tuple[Any, ...], children: tuple[Stmt, ...]) -> Stmt:
        return Allocate(self.buffers, children[0], span=self.span) if self.buffers else children[0]


@node
class Kernel(Displayed):
    """A function on buffers that do not overlap, unless both are only read."""

    name: str
    params: tuple[Buffer | Var, ...]
    """The variables in the buffers' shapes are parameters too, without being listed."""
    body: Stmt
    assumes: tuple[Expr, ...] = ()
    """Conditions on extents that the caller has checked."""

    @property
    def buffers(self) -> list[Buffer]:
        return [param for param in self.params if isinstance(param, Buffer)]

    @property
    def scalars(self) -> list[Var]:
        listed = [param for param in self.params if isinstance(param, Var)]
        return scalar.variables(*listed, *self.assumes, *(n for buffer in self.buffers for n in buffer.shape))

    @property
    def facts(self) -> Facts:
        return Facts().assuming(*self.assumes)

    def __repr__(self) -> str:
        from baton.loops.printer import LoopPrinter

        return f"<Kernel {shortened(LoopPrinter().signature(self))}>"

    def __str__(self) -> str:
        from baton.loops.printer import text_of
        from baton.loops.verify import faults

        return text_of(self, faults(self))


def sequence(statements: Iterable[Stmt]) -> Stmt:
    flat = [s for given in statements for s in (given.statements if isinstance(given, Block) else (given,))]
    return NOTHING if not flat else flat[0] if len(flat) == 1 else Block(tuple(flat), span=None)
