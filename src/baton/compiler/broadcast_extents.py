"""Pass a kernel its complicated extents as arguments of their own, which the segment's prologue computes.

An extent may depend on everything before it in the model: a broadcast of a hundred symbols, a sum of as many,
or a nest of one quotient for each layer. A kernel needs only to know how its own extents relate to each
other. With a name for the rest, the cost of compiling it does not depend on where in the model it is.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from baton import graph, scalar
from baton.backends.groups import members_of as members_of_group
from baton.base.dtype import index
from baton.base.node import post_order
from baton.graph import Function, Node
from baton.graph.expr import rebuild
from baton.graph.types import map_extents
from baton.loops import Kernel, ir
from baton.scalar import Buffer, Checked, Expr, Facts, Op, Prim, Var
from baton.scalar.broadcasts import members_of
from baton.scalar.horizon import atoms_beyond_horizon
from baton.scalar.simplify import stand_ins
from baton.scalar.totals import LONGEST_SUM, formulas_in_long_sum, name_totals
from baton.tensor.broadcast import are_compatible

_MOST_MEMBERS = 2
"""A broadcast of more extents than this is usually a link of a chain."""


def name_given_broadcasts(function: Function) -> tuple[Function, dict[Var, Expr]]:
    """Give a group a symbol for each broadcast that it is given and has nothing else in common with.

    The groups along a chain of broadcasts are then equal, and share a kernel. Return each symbol's value too.
    """
    extents = {n for x in function.params for n in x.shape if isinstance(n, Expr)}
    wholes = [n for n in extents if n.head is Op.BROADCAST and len(n.uses) > _MOST_MEMBERS]
    if len(wholes) != 1:
        return function, {}
    (whole,), name = wholes, Var("broadcast")
    others = [*(n.uses for n in extents - {whole}), *(x.attrs.symbols for x in members_of_group(function))]
    if not all(map(whole.uses.isdisjoint, others)):
        return function, {}
    params: dict[Node, Node] = {
        x: replace(x, type=map_extents(x.tensor_type, lambda n: name if n is whole else n))
        for x in function.params
    }
    body = rebuild(function.body, lambda _, new: new, params)
    renamed = tuple([x for x in params.values() if isinstance(x, graph.Var)])
    return Function(renamed, body, attrs=function.attrs, span=function.span), {name: whole}


def name_broadcast_extents(kernel: Kernel) -> tuple[Kernel, dict[Var, Expr]]:
    """Return the kernel with new scalar parameters, and the value of each in terms of the old ones."""
    values: dict[Var, Expr] = {}
    if kernel.scalars:
        for step in (_name_broadcasts, _name_deep_atoms, _name_long_sums):
            kernel, new = step(kernel)
            values |= {name: scalar.substitute(value, values) for name, value in new.items()}
    return kernel, {name: values[name] for name in kernel.scalars if name in values}


def _name_broadcasts(kernel: Kernel) -> tuple[Kernel, dict[Var, Expr]]:
    """Replace each broadcast of extents by a scalar parameter.

    All that a kernel needs to know of it is that each of its members is the whole or 1.
    """
    given = set(kernel.scalars)

    def parts_of(roots: Iterable[Expr]) -> list[Expr]:
        return list(post_order(roots, lambda e: () if e.head is Op.BROADCAST else e.operands))

    def broadcasts_in(parts: Iterable[Expr]) -> list[Expr]:
        return [e for e in parts if e.head is Op.BROADCAST and e.uses <= given]

    parts = parts_of(_exprs_of(kernel))
    wholes = broadcasts_in(parts)
    assumes = [c for c in kernel.assumes if not _is_implied(c, wholes)]
    parts = list(dict.fromkeys([*parts, *parts_of(assumes)]))
    if not (wholes := broadcasts_in(parts)):
        return kernel, {}
    extents = [e for e in parts if e.dtype is index and e.uses and e.uses <= given]
    for whole in wholes:
        members = [e for e in extents if e is not whole and members_of(e) <= members_of(whole)]
        assumes += [e.eq(whole) | e.eq(1) for e in members]
    names, known = stand_ins(wholes, kernel.facts)
    return _rewritten(kernel, names, [*assumes, *known]), {name: e for e, name in names.items()}


def _is_implied(condition: Expr, wholes: Iterable[Expr]) -> bool:
    """Return whether `condition` says only that two parts of one of the broadcasts are compatible."""
    match condition:
        case Prim(Op.OR, (Prim(Op.OR, (Prim(Op.EQ, (a, b)), _)), _)) if condition is are_compatible(a, b):
            return any(members_of(a) <= members_of(x) and members_of(b) <= members_of(x) for x in wholes)
    return False


def _name_deep_atoms(kernel: Kernel) -> tuple[Kernel, dict[Var, Expr]]:
    """Name the parts of the kernel's extents that are too far down, or too many, for proofs to look into."""
    given = set(kernel.scalars)
    parts = post_order([*_exprs_of(kernel), *kernel.assumes], lambda e: () if e.uses <= given else e.operands)
    pieces = [x for buffer in kernel.buffers for n in buffer.shape for x in formulas_in_long_sum(n)]
    # A kernel spans only a few layers, so its horizon is nearer than a whole model's.
    deep = atoms_beyond_horizon((e for e in parts if e.uses <= given), shallow=4, levels=2)
    named = dict.fromkeys([*deep, *pieces])
    # A check may be in a branch or a loop that never runs, so it cannot move to the prologue.
    if not named or any(isinstance(e, Checked) for e in scalar.walk(*named)):
        return kernel, {}
    names, known = stand_ins(named, Facts())
    return _rewritten(kernel, names, [*kernel.assumes, *known]), {name: e for e, name in names.items()}


def _name_long_sums(kernel: Kernel) -> tuple[Kernel, dict[Var, Expr]]:
    """Name the total of symbols that appear only added together, as the pieces of a concatenation do."""
    if len(given := set(kernel.scalars)) <= LONGEST_SUM:
        return kernel, {}
    new, values = name_totals([*_exprs_of(kernel), *kernel.assumes], given)
    return (_rewritten(kernel, new, kernel.assumes) if new else kernel), values


def _exprs_of(kernel: Kernel) -> list[Expr]:
    """List the extents of the kernel's buffers and the expressions of its statements."""
    buffers = [*kernel.buffers, *ir.allocated(kernel.body)]
    extents = [n for buffer in buffers for n in buffer.shape if not isinstance(n, int)]
    return [*extents, *(e for stmt in ir.walk(kernel.body) for e in stmt.exprs)]


def _rewritten(kernel: Kernel, new: Mapping[Expr, Expr], assumes: Sequence[Expr]) -> Kernel:
    """Replace some extents throughout a kernel. The symbols that only they used are no longer passed."""

    def named(e: Expr) -> Expr:
        return scalar.replace(e, new)

    buffers = {
        old: Buffer(old.name, [n if isinstance(n, int) else named(n) for n in old.shape], old.dtype)
        for old in (*kernel.buffers, *ir.allocated(kernel.body))
    }
    body = ir.replace_buffers(ir.map_exprs(kernel.body, named), buffers)
    scalars = [x for x in ir.free(body) if isinstance(x, Var)]
    params: list[Buffer | Var] = [*(buffers[x] for x in kernel.buffers), *scalar.variables(*scalars)]
    return Kernel(kernel.name, tuple(params), body, tuple(map(named, assumes)))
