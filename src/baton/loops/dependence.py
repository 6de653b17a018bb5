"""Can two iterations touch the same element? Parallel loops, vector loops and reordering all ask."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from baton import scalar
from baton.base.dtype import index, int64
from baton.loops import ir
from baton.loops.digits import determine
from baton.loops.simplify import is_pure_index
from baton.scalar import Buffer, Checked, Expr, Facts, Load, Op, Reducer, Var, normal
from baton.scalar.facts import without_loads

_UNKNOWN = Buffer("unknown", (), int64)


@dataclass(frozen=True, slots=True)
class Access:
    element: Load
    stmt: ir.Stmt
    writes: bool
    path: tuple[ir.Stmt, ...]
    """The statements from the root down to `stmt`."""

    @property
    def reducer(self) -> Reducer | None:
        return self.stmt.reducer if self.writes and isinstance(self.stmt, ir.Accumulate) else None

    @property
    def loops(self) -> list[ir.For]:
        return [stmt for stmt in self.path[:-1] if isinstance(stmt, ir.For)]


def accesses(root: ir.Stmt, above: tuple[ir.Stmt, ...] = ()) -> Iterator[Access]:
    path = (*above, root)
    yield from (Access(e, root, False, path) for e in scalar.walk(*root.inputs) if isinstance(e, Load))
    yield from (Access(target, root, True, path) for target in root.writes)
    if isinstance(root, ir.Call):
        for buffer in root.buffers:
            # It may touch any element, which is what an index read from memory says.
            anywhere = buffer[[_UNKNOWN[()]] * buffer.rank]
            yield Access(anywhere, root, buffer in root.outputs, path)
    for child in root.children:
        yield from accesses(child, path)


def race(loop: ir.For, facts: Facts) -> tuple[Access, Access] | None:
    """Two accesses that may collide if the loop's iterations run at the same time."""

    def is_told_apart(access: Access) -> bool:
        inside = facts
        for stmt, child in itertools.pairwise(access.path):
            if not isinstance(stmt, ir.If) or stmt.then is not stmt.otherwise:
                inside = stmt.facts_of_child(stmt.children.index(child), inside)
        lets = [stmt for stmt in access.path if isinstance(stmt, ir.Let) and is_pure_index(stmt.value)]
        named = {let.var: let.value for let in lets}
        return determine(access.element.indices, loop.var, _fresh_names(loop), named, inside)

    return conflict(
        loop, facts, lambda first, second: first[loop.var] < second[loop.var], is_safe=is_told_apart
    )


def conflict(
    root: ir.Stmt,
    facts: Facts,
    related: Callable[[Mapping[Var, Var], Mapping[Var, Var]], Expr],
    folds_commute: bool = False,
    is_safe: Callable[[Access], bool] = lambda _: False,
) -> tuple[Access, Access] | None:
    """Two accesses, one a write, that may reach one element from iterations that are `related`.

    `is_safe` is a quicker test that an access never meets itself.
    """
    shared = ir.written(root).difference(ir.allocated(root))
    by_buffer: dict[Buffer, list[Access]] = {}
    for access in accesses(root):
        if access.element.buffer in shared:
            by_buffer.setdefault(access.element.buffer, []).append(access)
    first, second = _fresh_names(root), _fresh_names(root)
    for group in by_buffer.values():
        earlier, later = ([_instance(access, names) for access in group] for names in (first, second))
        for a, (a_indices, a_known) in zip(group, earlier, strict=True):
            for b, (b_indices, b_known) in zip(group, later, strict=True):
                if not (a.writes or b.writes) or (folds_commute and a.reducer and a.reducer is b.reducer):
                    continue
                if a is b and is_safe(a):
                    continue
                known = [related(first, second), *a_known, *b_known]
                if _may_meet(a_indices, b_indices, a.element.buffer, known, facts):
                    return a, b
    return None


def overwritten(earlier: ir.Stmt, later: ir.Stmt, facts: Facts) -> Buffer | None:
    """A buffer of which `later` may write an element that `earlier` reads."""
    suspects = ir.read(earlier) & ir.written(later)
    reads = [a for a in accesses(earlier) if a.element.buffer in suspects]
    writes = [a for a in accesses(later) if a.element.buffer in suspects and a.writes]
    for read, write in itertools.product(reads, writes):
        if (buffer := read.element.buffer) is write.element.buffer:
            a, a_known = _instance(read, _fresh_names(earlier))
            b, b_known = _instance(write, _fresh_names(later))
            if _may_meet(a, b, buffer, a_known + b_known, facts):
                return buffer
    return None


def _fresh_names(root: ir.Stmt) -> dict[Var, Var]:
    """For one execution of the statements in `root`, its own copy of each variable that they define."""
    return {stmt.var: stmt.var.copy() for stmt in ir.walk(root) if isinstance(stmt, ir.For | ir.Let)}


def _may_meet(a: list[Expr], b: list[Expr], buffer: Buffer, known: list[Expr], facts: Facts) -> bool:
    if facts.excludes(*map(Expr.eq, a, b), *known):
        return False
    if (same := _equal_dividends(a, b, known, facts)) and facts.excludes(*same, *known):
        return False
    # The prover loses its way in the quotients of a fused loop, but in an address they cancel.
    inside = facts.assuming(*known)
    divided = [axis for axis, i in enumerate(a) if i.head in (Op.FLOORDIV, Op.FLOORMOD)]
    for axes in (slice(None), *([slice(divided[0], divided[-1] + 1)] if divided else [])):
        addresses = [scalar.simplify(scalar.ravel(i[axes], buffer.shape[axes]), inside) for i in (a, b)]
        if facts.excludes(scalar.equal(*addresses), *known):
            return False
    tiles = [_tiles_of(x, y, inside) for x, y in zip(a, b, strict=True)]
    same = _equal_dividends([x for x, _ in tiles], [y for _, y in tiles], known, facts, by_constants=True)
    if same and facts.excludes(*same, *known):
        return False
    # One axis may be enough, where the others' quotients would only use up the prover's effort.
    if len(a) > 1 and any(facts.excludes(x.eq(y), *known) for x, y in zip(a, b, strict=True)):
        return False
    simpler = _without_nested_quotients(claims := [*map(Expr.eq, a, b), *known])
    return simpler == claims or not facts.excludes(*simpler)


def _without_nested_quotients(claims: list[Expr]) -> list[Expr]:
    """Put an unknown in place of each quotient of a quotient, such as the tiles in half of an extent.

    Their definitions can use up the prover's effort, and mostly have no bearing on which iteration is which.
    """
    unknowns: dict[Expr, Expr] = {}

    def change(e: Expr) -> Expr:
        if e.head is Op.FLOORDIV and any(x.head is Op.FLOORDIV for x in scalar.walk(e.operands[0])):
            return unknowns.setdefault(e, Var("quotient", signed=not Facts().prove(e >= 0)))
        return e

    return [scalar.transform(claim, change) for claim in claims]


def _tiles_of(a: Expr, b: Expr, facts: Facts) -> tuple[Expr, Expr]:
    """Return the numbers of two positions' tiles, if those are of one size, and otherwise the positions."""
    size = max(normal.split(a)[0].values(), default=1)
    parts = [normal.take_multiples(x, scalar.as_expr(size)) for x in (a, b)] if size > 1 else []
    if parts and all(low >= 0 and high < size for low, high in (facts.bounds(rest) for _, rest in parts)):
        return parts[0][0], parts[1][0]
    return a, b


def _equal_dividends(
    a: list[Expr], b: list[Expr], known: list[Expr], facts: Facts, by_constants: bool = False
) -> list[Expr]:
    """Equal quotients and remainders have equal dividends, which is not linear if the divisor is a symbol.

    The prover mostly sees it for constant divisors, so those are looked at only with `by_constants`.
    """
    same = list(map(Expr.eq, a, b))

    def are_equal(x: Expr, y: Expr) -> bool:
        return x.eq(y) in same or (
            facts.excludes(x < y, *same, *known) and facts.excludes(y < x, *same, *known)
        )

    # The dividend of an outer remainder is the quotient that an inner one needs.
    ours, theirs = ([e for e in scalar.walk(*side) if e.head is Op.FLOORMOD] for side in (a, b))
    for _ in ours:
        count = len(same)
        for (x, d), (y, e) in itertools.product(*([r.operands for r in side] for side in (ours, theirs))):
            is_new = d is e and (by_constants or not isinstance(d, scalar.Const)) and x.eq(y) not in same
            if is_new and are_equal(x // d, y // d) and are_equal(x % d, y % d):
                same.append(x.eq(y))
        if len(same) == count:
            break
    return same[len(a) :]


def _instance(access: Access, names: Mapping[Var, Var]) -> tuple[list[Expr], list[Expr]]:
    """The indices of one execution of an access, and what holds whenever it executes."""
    known: list[Expr] = []

    def rename(e: Expr) -> Expr:
        # Memory may differ between the two executions, so each load is an unknown of its own.
        abstract, bounds = without_loads(scalar.substitute(e, names))
        known.extend(bounds)
        return abstract

    for stmt, child in zip(access.path, access.path[1:], strict=False):
        match stmt:
            case ir.For(var, extent):
                known.append(names[var] < rename(extent))
            case ir.Let(var, value) if var.dtype is index:
                known.append(names[var].eq(rename(value)))
            case ir.If(condition, then, otherwise) if then is not otherwise:
                tests = scalar.conjuncts(condition if child is then else ~condition)
                known.extend(scalar.substitute(test, names) for test in tests if not test.reads_memory)
    return [rename(_unchecked(i)) for i in access.element.indices], known


def _unchecked(i: Expr) -> Expr:
    """An index that has passed its check is what was checked, which says more unless that is data."""
    return i.value if isinstance(i, Checked) and i.value.dtype is index and not i.value.reads_memory else i
