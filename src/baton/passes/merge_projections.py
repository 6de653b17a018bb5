"""Multiply once by weights laid side by side, where several products share their left operand.

This is the fused QKV projection of attention. Only products that are reshaped next are merged: their slices
of the result cost nothing, and they have no epilogue to lose but a bias.
"""

from __future__ import annotations

import itertools

from baton import ops
from baton.base.span import located
from baton.graph import Call, Constant, Function, Node, walk
from baton.graph.expr import rebuild, users
from baton.passes.fold_constants import fold


def merge_projections(function: Function) -> Function:
    """Replace the products of one tensor by several constant matrices with slices of a single product."""
    readers = users(walk(function.body))
    siblings: dict[tuple[Node, bool], list[Call]] = {}
    for n, after in readers.items():
        is_only_reshaped = {x.head for x in after} == {ops.reshape}
        if isinstance(n, Call) and is_only_reshaped and (product := _product_of(n, readers)):
            siblings.setdefault((product.args[0], n is product), []).append(n)
    siblings_of = {
        n: projections for projections in siblings.values() if len(projections) > 1 for n in projections
    }
    slices: dict[Node, Node] = {}

    def change(old: Node, new: Node) -> Node:
        if old in siblings_of and old not in slices:
            product = new if new.head is ops.matmul else new.operands[0]
            slices.update(_merged(siblings_of[old], product.operands[0]))
        return slices.get(old, new)

    return function.with_body(rebuild(function.body, change))


def _product_of(n: Call, readers: dict[Node, list[Node]]) -> Call | None:
    """Return the product by a constant matrix that `n` is, or that `n` adds a constant bias to."""
    has_bias = n.op is ops.add and isinstance(n.args[1], Constant) and n.args[1].shape == n.shape[-1:]
    product = n.args[0] if has_bias else n
    if not (isinstance(product, Call) and product.op is ops.matmul):
        return None
    if has_bias and (len(readers[product]) > 1 or product.type is not n.type):
        return None
    return product if isinstance(product.args[1], Constant) and product.args[1].rank == 2 else None


def _merged(projections: list[Call], x: Node) -> dict[Node, Node]:
    """Multiply `x` by the weights of all the projections at once, and return each one's slice."""
    products = [n if n.op is ops.matmul else n.args[0] for n in projections]
    with located(products[0].span):
        whole = ops.matmul(x, fold(ops.concatenate(*(product.operands[1] for product in products), axis=1)))
    with located(projections[0].span):
        if projections[0].op is ops.add:
            whole = ops.add(whole, fold(ops.concatenate(*(n.args[1] for n in projections), axis=0)))
        starts = itertools.accumulate((n.shape[-1] for n in projections), initial=0)
        return {
            n: ops.slice_(whole, starts=[*[0] * (n.rank - 1), start], sizes=n.shape, steps=[1] * n.rank)
            for n, start in zip(projections, starts, strict=False)
        }
