"""Multiply once by weights laid side by side, where several products share their left operand.

This is the fused QKV projection of attention. Only products that are reshaped next are merged: their slices
of the result cost nothing, and they have no epilogue to lose but a bias and a cast.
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
    siblings: dict[Hashable, list[list[Call]]] = {}
    for n, after in readers.items():
        is_only_reshaped = {x.head for x in after} == {ops.reshape}
        if is_only_reshaped and (chain := _chain_to(n, readers)):
            product, steps = chain[0], tuple([(call.op, call.dtype) for call in chain])
            siblings.setdefault((product.args[0], steps, _kind_of(product)), []).append(chain)
    siblings_of = {chain[-1]: chains for chains in siblings.values() if len(chains) > 1 for chain in chains}
    rebuilt: dict[Node, Node] = {}
    slices: dict[Node, Node] = {}

    def change(old: Node, new: Node) -> Node:
        if old in siblings_of and old not in slices:
            slices.update(_merged(siblings_of[old], rebuilt[siblings_of[old][0][0].args[0]]))
        rebuilt[old] = slices.get(old, new)
        return rebuilt[old]

    return function.with_body(rebuild(function.body, change))


def _chain_to(n: Node, readers: dict[Node, list[Node]]) -> list[Call] | None:
    """Match `n` as a product by a constant matrix, then perhaps a constant bias, then perhaps a cast."""
    chain = [n]
    if n.head is ops.cast:
        chain.insert(0, n.operands[0])
    if (biased := chain[0]).head is ops.add:
        product, bias = biased.operands
        if not (isinstance(bias, Constant) and bias.shape == n.shape[-1:] and product.type is biased.type):
            return None
        chain.insert(0, product)
    if chain[0].head not in (ops.matmul, ops.packed_dense) or any(len(readers[x]) > 1 for x in chain[:-1]):
        return None
    calls = [x for x in chain if isinstance(x, Call)]
    return calls if all(isinstance(x, Constant) for x in calls[0].args[1:]) and _kind_of(calls[0]) else None


def _kind_of(product: Call) -> Hashable:
    """Return what is equal for weights that can lie side by side, or None if these can lie beside none."""
    if product.op is ops.matmul:
        return product.args[1].rank == 2 or None
    kind = PackedMatrix.read_by(product).kind
    return kind and (kind, product.attrs["activations"])


def _merged(chains: list[list[Call]], x: Node) -> dict[Node, Node]:
    """Multiply `x` by the weights of all the projections at once, and return each one's slice."""
    products, *later = zip(*chains, strict=True)
    projections = [chain[-1] for chain in chains]
    with located(products[0].span):
        if products[0].op is ops.matmul:
            whole: Node = ops.matmul(
                x, fold_or_defer(ops.concatenate(*(each.args[1] for each in products), axis=1))
            )
        else:
            matrix = PackedMatrix.stacked(list(map(PackedMatrix.read_by, products)))
            whole = matrix.applied_to(x, products[0].attrs["activations"])
    for calls in later:
        with located(calls[0].span):
            if calls[0].op is ops.add:
                whole = ops.add(whole, fold_or_defer(ops.concatenate(*(n.args[1] for n in calls), axis=0)))
            else:
                whole = ops.cast(whole, dtype=calls[0].dtype)
    with located(projections[0].span):
        starts = itertools.accumulate((n.shape[-1] for n in projections), initial=0)
        return {
            n: ops.slice_(whole, starts=[*[0] * (n.rank - 1), start], sizes=n.shape, steps=[1] * n.rank)
            for n, start in zip(projections, starts, strict=False)
        }
