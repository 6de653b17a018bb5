"""Multiply once by weights laid side by side, where several products share their left operand.

This is the fused QKV projection of attention. Only products that are reshaped next are merged: their slices
of the result cost nothing, and they have no epilogue to lose but a bias.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable

from baton import ops
from baton.base.span import located
from baton.graph import Call, Constant, Function, Node, walk
from baton.graph.expr import rebuild, users
from baton.ops.packed_weights import PackedMatrix
from baton.passes.fold_constants import fold_or_defer


def merge_projections(function: Function) -> Function:
    """Replace the products of one tensor by several constant matrices with slices of a single product."""
    readers = users(walk(function.body))
    siblings: dict[Hashable, list[Call]] = {}
    for n, after in readers.items():
        is_only_reshaped = {x.head for x in after} == {ops.reshape}
        if isinstance(n, Call) and is_only_reshaped and (product := _product_of(n, readers)):
            siblings.setdefault((product.args[0], n is product, _kind_of(product)), []).append(n)
    siblings_of = {
        n: projections for projections in siblings.values() if len(projections) > 1 for n in projections
    }
    slices: dict[Node, Node] = {}

    def change(old: Node, new: Node) -> Node:
        if old in siblings_of and old not in slices:
            product = new.operands[0] if new.head is ops.add else new
            slices.update(_merged(siblings_of[old], product.operands[0]))
        return slices.get(old, new)

    return function.with_body(rebuild(function.body, change))


def _product_of(n: Call, readers: dict[Node, list[Node]]) -> Call | None:
    """Return the product by a constant matrix that `n` is, or that `n` adds a constant bias to."""
    has_bias = n.op is ops.add and isinstance(n.args[1], Constant) and n.args[1].shape == n.shape[-1:]
    product = n.args[0] if has_bias else n
    if not (isinstance(product, Call) and product.op in (ops.matmul, ops.packed_dense)):
        return None
    if has_bias and (len(readers[product]) > 1 or product.type is not n.type):
        return None
    return product if all(isinstance(x, Constant) for x in product.args[1:]) and _kind_of(product) else None


def _kind_of(product: Call) -> Hashable:
    """Return what is equal for weights that can lie side by side, or None if these can lie beside none."""
    if product.op is ops.matmul:
        return product.args[1].rank == 2 or None
    kind = PackedMatrix.read_by(product).kind
    return kind and (kind, product.attrs["activations"])


def _merged(projections: list[Call], x: Node) -> dict[Node, Node]:
    """Multiply `x` by the weights of all the projections at once, and return each one's slice."""
    products = [y for n in projections if isinstance(y := n.args[0] if n.op is ops.add else n, Call)]
    with located(products[0].span):
        if products[0].op is ops.matmul:
            whole: Node = ops.matmul(
                x, fold_or_defer(ops.concatenate(*(each.args[1] for each in products), axis=1))
            )
        else:
            matrix = PackedMatrix.stacked(list(map(PackedMatrix.read_by, products)))
            whole = matrix.applied_to(x, products[0].attrs["activations"])
    with located(projections[0].span):
        if projections[0].op is ops.add:
            whole = ops.add(whole, fold_or_defer(ops.concatenate(*(n.args[1] for n in projections), axis=0)))
        starts = itertools.accumulate((n.shape[-1] for n in projections), initial=0)
        return {
            n: ops.slice_(whole, starts=[*[0] * (n.rank - 1), start], sizes=n.shape, steps=[1] * n.rank)
            for n, start in zip(projections, starts, strict=False)
        }
