"""Spell things to fold and fuse: a bias as a plain sum, and a widening cast once for each reader."""

from __future__ import annotations

from dataclasses import replace

from baton.base.rewrite import rule
from baton.frontends.relay.passes.calls import along, applying, call, is_call, named
from baton.frontends.relay.passes.fusion_classes import fusion_of
from baton.graph import Call, Function, Fusion, Node
from baton.graph.expr import rebuild


@rule(*named("nn.bias_add"))
def add_bias_by_broadcasting(n: Call, _: None) -> Node:
    return call("add", n.args[0], along(n.args[1], n.attrs["axis"], n.rank))


canonicalize_ops = applying(add_bias_by_broadcasting)


def canonicalize_casts(function: Function) -> Function:
    """Each elementwise reader can then fuse the cast, and load the narrow tensor instead of the wide one."""
    claimed: set[Node] = set()

    def change(old: Node, new: Node) -> Node:
        casts = {x for x in new.operands if is_call(x, "cast") and x.dtype.bits > x.args[0].dtype.bits}
        if not (casts and isinstance(old, Call) and fusion_of(old) is Fusion.ELEMENTWISE):
            return new
        copies: dict[Node, Node] = {x: replace(x) for x in casts & claimed}
        claimed.update(casts)
        return new.with_operands(tuple([copies.get(x, x) for x in new.operands]))

    return function.with_body(rebuild(function.body, change))
