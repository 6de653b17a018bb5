"""The loop IR: statements over buffers.

There are no vector types. A `VECTORIZED` loop says that its iterations run as the lanes of one vector,
so templates, epilogues, the verifier and the evaluator all speak of single elements.

Nor has a GPU a meaning of its own. A parallel loop that contains `THREADS` loops is a grid of blocks. Each of
those loops ends before the next statement begins, and what a block allocates outside them, its threads share.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Iterator, Mapping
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
    """Stop the program with `complaint` unless the condition holds."""

    condition: Expr
    complaint: str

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


def walk(root: Stmt) -> Iterator[Stmt]:
    """Every statement, in the order written."""
    pending = [root]
    while pending:
        yield (stmt := pending.pop())
        pending += reversed(stmt.children)


def map_exprs(root: Stmt, change: Callable[[Expr], Expr]) -> Stmt:
    return root.rebuilt(tuple(map(change, root.exprs)), tuple([map_exprs(c, change) for c in root.children]))


def substitute(root: Stmt, values: Mapping[Var, Any]) -> Stmt:
    """Replace variables, in the shapes of local buffers too."""
    resized = {
        old: Buffer(old.name, [scalar.substitute_extent(extent, values) for extent in old.shape], old.dtype)
        for old in allocated(root)
        if not values.keys().isdisjoint(scalar.variables(*old.shape))
    }
    return map_exprs(
        replace_buffers(root, resized) if resized else root, lambda e: scalar.substitute(e, values)
    )


def replace_buffers(
    root: Stmt,
    new: Mapping[Buffer, Buffer],
    reindex: Callable[[Buffer, tuple[Expr, ...]], Iterable[Expr]] = lambda old, indices: indices,
) -> Stmt:
    """Turn each access `old[i]` into `new[old][reindex(old, i)]`, and allocate the new where the old were."""

    def redirect(e: Expr) -> Expr:
        if isinstance(e, Load) and e.buffer in new:
            return new[e.buffer][tuple(reindex(e.buffer, e.indices))]
        return e

    def within(e: Expr) -> bool:
        return not new.keys().isdisjoint(e.uses)

    exprs = tuple([scalar.transform(e, redirect, within) for e in root.exprs])
    if isinstance(root, Prefetch) and root.buffer in new:
        return Prefetch(new[root.buffer], tuple(reindex(root.buffer, exprs)), span=root.span)
    if isinstance(root, Call):
        arguments = tuple([new.get(x, x) if isinstance(x, Buffer) else x for x in root.arguments])
        root = replace(root, arguments=arguments, outputs=frozenset([new.get(x, x) for x in root.outputs]))
    if isinstance(root, Allocate):
        root = replace(root, buffers=tuple([new.get(buffer, buffer) for buffer in root.buffers]))
    return root.rebuilt(exprs, tuple([replace_buffers(child, new, reindex) for child in root.children]))


def allocated(root: Stmt) -> list[Buffer]:
    return [buffer for stmt in walk(root) if isinstance(stmt, Allocate) for buffer in stmt.buffers]


def written(root: Stmt) -> set[Buffer]:
    stored = {target.buffer for stmt in walk(root) for target in stmt.writes}
    return stored.union(*(call.outputs for call in calls(root)))


def calls(root: Stmt) -> list[Call]:
    return [stmt for stmt in walk(root) if isinstance(stmt, Call)]


def read(root: Stmt) -> set[Buffer]:
    """The buffers that are read other than by accumulating into them."""
    reads = [
        e for s in walk(root) for e in (*s.exprs[len(s.writes) :], *(i for t in s.writes for i in t.indices))
    ]
    loaded = {used for e in reads for used in e.uses if isinstance(used, Buffer)}
    return loaded.union(*(call.buffers for call in calls(root)))


def free(root: Stmt) -> list[Var | Buffer]:
    """The variables and buffers that come from outside, in a reproducible order."""
    used: dict[Var | Buffer, None] = {}
    bound: set[Var | Buffer] = set()
    for stmt in walk(root):
        if isinstance(stmt, For | Let):
            bound.add(stmt.var)
        elif isinstance(stmt, Allocate):
            bound.update(stmt.buffers)
            used.update(dict.fromkeys(scalar.variables(*(n for b in stmt.buffers for n in b.shape))))
        elif isinstance(stmt, Prefetch):
            used[stmt.buffer] = None
        elif isinstance(stmt, Call):
            used.update(dict.fromkeys(stmt.buffers))
        for e in scalar.walk(*stmt.exprs):
            if isinstance(e, Var | Load):
                used[e if isinstance(e, Var) else e.buffer] = None
    return [thing for thing in used if thing not in bound]
