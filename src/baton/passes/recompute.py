"""Compute a cheap value again for each of its readers, where storing it would cost a pass through memory.

A batch norm that trains subtracts each channel's mean, and reads the result once to sum its squares and
once to scale it. Those are different kernels, so fusion alone would store a second copy of the image.
"""

from __future__ import annotations

from dataclasses import replace

from baton import ops
from baton.graph import Call, Function, Node, Var, walk
from baton.graph.expr import rebuild, users


def recompute_centring(function: Function) -> Function:
    """Give each call its own copy of `image - per_channel`. It must follow the last removal of repeats."""
    readers = users(walk(function.body))
    shared = {n for n in readers if _centres_an_image(n) and len(set(readers[n])) > 1}
    # There is a gain only if the image itself is stored in any case.
    shared = {n for n in shared if isinstance(x := n.operands[0], Var) or len(set(readers[x])) > 1}

    def change(old: Node, new: Node) -> Node:
        if not isinstance(old, Call) or shared.isdisjoint(old.args):
            return new
        copies = {y: replace(y) for x, y in zip(old.args, new.operands, strict=True) if x in shared}
        return new.with_operands(tuple([copies.get(y, y) for y in new.operands]))

    return function.with_body(rebuild(function.body, change)) if shared else function


def _centres_an_image(n: Node) -> bool:
    if n.head is not ops.subtract or n.rank < 4:
        return False
    image, means = n.operands
    return (
        image.shape == n.shape != means.shape
        and means.rank == n.rank
        and {*means.shape[2:4], means.shape[0]} == {1}
    )
