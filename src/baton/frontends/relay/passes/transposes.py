"""Merge `transpose` and `layout_transform` calls that follow one another."""

from __future__ import annotations

from baton.base.rewrite import rule
from baton.frontends.relay.ops.geometry import permutation
from baton.frontends.relay.passes.calls import call, has_same_type, is_call, named
from baton.graph import Call, Node


def permutation_of(n: Node) -> list[int] | None:
    """For each axis of a call that only permutes them, the axis of its operand."""
    if is_call(n, "transpose"):
        return [axis % n.rank for axis in n.attrs["axes"] or range(n.rank)[::-1]]
    if is_call(n, "layout_transform") and (n.attrs["src_layout"] + n.attrs["dst_layout"]).isalpha():
        return permutation(n.attrs["src_layout"], n.attrs["dst_layout"])
    return None


@rule(*named("transpose layout_transform"))
def drop_identity_permutation(n: Call, _: None) -> Node | None:
    return n.args[0] if permutation_of(n) == list(range(n.rank)) else None


@rule(*named("layout_transform"))
def merge_layout_transforms(n: Call, _: None) -> Node | None:
    (x,) = n.args
    if not (is_call(x, "layout_transform") and x.attrs["dst_layout"] == n.attrs["src_layout"]):
        return None
    source, target = x.attrs["src_layout"], n.attrs["dst_layout"]
    merged = call("layout_transform", x.args[0], src_layout=source, dst_layout=target)
    # Zeros that filled the last block on the way are part of the result.
    if permutation_of(x) is None and not has_same_type(merged, n):
        return None
    return x.args[0] if source == target else merged


@rule(*named("transpose layout_transform"))
def merge_permutations(n: Call, _: None) -> Node | None:
    outer, inner = permutation_of(n), permutation_of(n.args[0])
    if outer is None or inner is None:
        return None
    return call("transpose", *n.args[0].operands, axes=[inner[axis] for axis in outer])


TRANSPOSE_RULES = (drop_identity_permutation, merge_layout_transforms, merge_permutations)
