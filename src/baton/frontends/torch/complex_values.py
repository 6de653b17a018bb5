"""A complex tensor is two real ones. At a program's edges they are joined along a last axis of 2."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

from baton import ops
from baton.frontends.builders import item
from baton.frontends.torch.private import tree_leaves
from baton.graph import Node


@dataclass(frozen=True)
class Complex:
    real: Node
    imaginary: Node

    @staticmethod
    def of_pairs(pairs: Node) -> Complex:
        return Complex(item(pairs, 0, axis=-1), item(pairs, 1, axis=-1))

    @property
    def parts(self) -> tuple[Node, Node]:
        return self.real, self.imaginary

    def pairs(self) -> Node:
        return ops.concatenate(*(ops.unsqueeze(x, axes=(-1,)) for x in self.parts), axis=-1)

    def each(self, change: Callable[[Node], Node]) -> Complex:
        return Complex(*map(change, self.parts))


def is_complex(traced: Any) -> bool:
    return isinstance(traced, complex) or (isinstance(traced, torch.Tensor) and traced.is_complex())


def involves_complex(node: fx.Node) -> bool:
    mentioned = tree_leaves([node, node.args, node.kwargs])
    values = [x.meta.get("val") if isinstance(x, fx.Node) else x for x in mentioned]
    return any(map(is_complex, tree_leaves(values)))


def as_reals(value: Any) -> Any:
    """A complex tensor as pairs. Anything else is left alone."""
    is_wanted = isinstance(value, torch.Tensor) and value.is_complex()
    return torch.view_as_real(value.resolve_conj()) if is_wanted else value
