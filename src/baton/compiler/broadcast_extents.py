"""Pass a kernel the extent of each undecided broadcast as an argument of its own.

Written out, such an extent is a choice among the minimum and the maximum of several symbols, and every
proof in the kernel would split on each. All that a kernel needs is that each of them is the whole or 1.
"""

from __future__ import annotations

import itertools

from baton import scalar
from baton.loops import Kernel, ir
from baton.scalar import Buffer, Expr, Var, normal
from baton.tensor.broadcast import are_compatible, members_of


def name_broadcast_extents(kernel: Kernel) -> tuple[Kernel, dict[Var, Expr]]:
    """The kernel with new scalar parameters, and the value of each."""
    buffers = [*kernel.buffers, *ir.allocated(kernel.body)]
    extents = [n for buffer in buffers for n in buffer.shape if not isinstance(n, int)]
    given = set(kernel.scalars)
    names = {
        e: Var("broadcast")
        for e in scalar.walk(*extents, *kernel.assumes)
        if len(members_of(e)) > 1 and e.uses <= given
    }
    if not names:
        return kernel, {}

    def named(e: Expr) -> Expr:
        return scalar.transform(e, lambda part: names.get(part, part))

    implied: set[Expr] = set()
    facts = []
    for whole, name in names.items():
        members = members_of(whole)
        parts = [*normal.in_order(members), *(e for e in names if members_of(e) < members)]
        facts += [named(part).eq(name) | named(part).eq(1) for part in parts]
        implied.update(itertools.starmap(are_compatible, itertools.permutations(parts, 2)))
    assumes = (*facts, *(named(condition) for condition in kernel.assumes if condition not in implied))

    new = {
        old: Buffer(old.name, [scalar.as_extent(named(scalar.as_expr(n))) for n in old.shape], old.dtype)
        for old in buffers
    }
    body = ir.map_exprs(ir.replace_buffers(kernel.body, new), named)
    params: list[Buffer | Var] = [
        *(new[buffer] for buffer in kernel.buffers),
        *kernel.scalars,
        *names.values(),
    ]
    return Kernel(kernel.name, tuple(params), body, assumes), {name: e for e, name in names.items()}
