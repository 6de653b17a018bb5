"""A view is another shape for the elements of a buffer, in row-major order."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from baton import scalar
from baton.loops import ir
from baton.loops.bounds import guard_reads
from baton.scalar import Buffer, Expr, Facts


def resolve_views(body: ir.Stmt, bases: Mapping[Buffer, Buffer], facts: Facts) -> ir.Stmt:
    """Access each view's base instead. An index must still be inside the view, so it is checked first."""

    def in_base(view: Buffer, indices: Sequence[Expr]) -> Sequence[Expr]:
        return scalar.unravel(scalar.ravel(indices, view.shape), bases[view].shape)

    return ir.replace_buffers(guard_reads(body, facts, set(bases)), bases, in_base) if bases else body
