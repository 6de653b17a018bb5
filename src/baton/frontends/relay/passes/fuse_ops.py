"""Gather Relay's calls into functions marked `Primitive`, by Relay's rules.

A call joins its readers if they are all in one group. A contraction takes the elementwise calls that follow
it, a reduction those that precede it, and rearrangements fuse with each other and with elementwise calls.
The compiler opens these groups and forms its own: see `passes.fuse`.
"""

from __future__ import annotations

from dataclasses import dataclass

from baton.base.node import post_order
from baton.frontends.relay.passes.calls import is_call
from baton.frontends.relay.passes.fusion_classes import fusion_of
from baton.graph import Call, Constant, Function, Fusion, GetItem, Node, TensorType, Tuple
from baton.graph.expr import PRIMITIVE, is_primitive, users
from baton.graph.outline import outlined
from baton.graph.scopes import Scopes

LARGEST_GROUP = 256
_ANNOTATIONS = ("annotation.stop_fusion", "annotation.checkpoint", "on_device")


@dataclass(eq=False)
class _Group:
    result: Call
    members: set[Node]


def fuse_ops(function: Function, largest: int = LARGEST_GROUP) -> Function:
    """Afterwards each call but an annotation is in a group of at most `largest`."""
    if is_primitive(function):
        return function
    nodes = [*post_order([function.body], lambda n: () if is_primitive(n) else n.operands), function]
    groups = {group.result: group.members for group in _Grouping(function, nodes).groups(largest)}
    done: dict[Node, Node] = {}
    for n in nodes[:-1]:
        if isinstance(n, Call) and n in groups:
            scalars = {x for m in groups[n] for x in m.operands if isinstance(x, Constant) and not x.rank}
            done[n] = outlined(n, groups[n] | scalars if largest > 1 else groups[n], done, PRIMITIVE, "p")
        else:
            done[n] = n if is_primitive(n) else n.with_operands(tuple([done[x] for x in n.operands]))
    return function.with_body(done[function.body])


class _Grouping:
    def __init__(self, function: Function, nodes: list[Node]) -> None:
        self._readers, self._home = users(nodes), Scopes(function).home
        self._fusion: dict[Node, Fusion] = {
            n: fusion_of(n) for n in nodes if isinstance(n, Call) and not is_call(n, *_ANNOTATIONS)
        }
        self._anchor: dict[Node, Node] = {}
        """For a contraction and each call of its epilogue, that contraction."""
        for n in nodes:
            self._classify(n)
        self._nodes = nodes

    def _classify(self, n: Node) -> None:
        if isinstance(n, Tuple) or (isinstance(n, GetItem) and self._fusion.get(n.tuple) is Fusion.MOVEMENT):
            self._fusion[n] = Fusion.MOVEMENT
        elif self._fusion.get(n) is Fusion.CONTRACTION:
            self._anchor[n] = n
        if n in self._anchor and all(self._follows(n, reader) for reader in self._readers[n]):
            for reader in self._readers[n]:
                self._anchor.setdefault(reader, self._anchor[n])

    def _follows(self, n: Node, reader: Node) -> bool:
        are_tensors = isinstance(n.type, TensorType) and isinstance(reader.type, TensorType)
        return self._fusion.get(reader) is Fusion.ELEMENTWISE and are_tensors and n.shape == reader.shape

    def groups(self, largest: int) -> set[_Group]:
        group_of: dict[Node, _Group] = {}
        for n in reversed([n for n in self._nodes if n in self._fusion]):
            group, *others = {group_of.get(reader) for reader in self._readers[n]}
            if group and not others and len(group.members) < largest and self._can_join(n, group):
                group.members.add(n)
                group_of[n] = group
            elif isinstance(n, Call):
                group_of[n] = _Group(n, {n})
        return set(group_of.values())

    def _can_join(self, n: Node, group: _Group) -> bool:
        readers = self._readers[n]
        if self._home[n] is not self._home[group.result]:
            return False
        if n in self._anchor:
            return all(self._anchor.get(reader) is self._anchor[n] for reader in readers)
        if any(self._fusion[reader] in (Fusion.OPAQUE, Fusion.CONTRACTION) for reader in readers):
            return False
        if self._fusion[n] is Fusion.MOVEMENT:
            return group.result not in self._anchor and self._fusion[group.result] is not Fusion.REDUCTION
        return self._fusion[n] is Fusion.ELEMENTWISE
