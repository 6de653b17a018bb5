"""Move a reshape of a matrix product's rows to its left operand, where it costs nothing.

Exporters flatten a batch before a product and restore it after, which would cut the product off from the
activation and the residual that could be its epilogue.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping

from baton import ops
from baton.base.span import located
from baton.graph import Call, Function, Fusion, Node, Tuple, walk
from baton.graph.expr import rebuild, users

_LONGEST_CHAIN = 4


def hoist_reshapes(function: Function) -> Function:
    """Rewrite `reshape(a @ b + bias)` as `reshape(a) @ b + bias`, where an elementwise call follows."""
    function = _returning_views(function)
    readers = users(walk(function.body))

    def change(old: Node, new: Node) -> Node:
        if old.head is not ops.reshape or old.rank < 2 or old.shape[-1:] != old.operands[0].shape[-1:]:
            return new
        chain = _chain(old.operands[0], new.operands[0], readers)
        has_epilogue = any(isinstance(n, Call) and n.op.fusion is Fusion.ELEMENTWISE for n in readers[old])
        # Without columns, a reshape may change the number of rows.
        if not (chain and has_epilogue) or old.shape[-1] == 0:
            return new
        *steps, product = chain
        with located(product.span):
            a, b = product.args
            result = ops.matmul(ops.reshape(a, shape=(*new.shape[:-1], a.shape[-1])), b)
        for step, before in zip(reversed(steps), reversed(chain), strict=False):
            result = step.op.call(
                tuple([result if x is before else x for x in step.args]), step.attrs, step.span
            )
        return result if result.type is new.type else new

    return function.with_body(rebuild(function.body, change))


def _returning_views(function: Function) -> Function:
    """Return a product as a view of its reshape, which is then its only reader.

    A training step saves the product as it was before the reshape.
    """
    if not isinstance(results := function.body, Tuple):
        return function
    readers = users(walk(results))

    def view(x: Node) -> Node:
        others = [n for n in readers[x] if n is not results]
        if [n.head for n in others] != [ops.reshape] or not _chain(x, x, ChainMap({x: others}, readers)):
            return x
        with located(x.span):
            return ops.reshape(others[0], shape=x.shape)

    return function.with_body(results.with_operands(tuple(map(view, results.fields))))


def _chain(old: Node, new: Node, readers: Mapping[Node, list[Node]]) -> list[Call]:
    """Return the calls from `new` back to a product by one matrix, or nothing if there is no such chain.

    Those on the way are elementwise, and their other operands are the same for every row. `old` is `new` as
    it was before the pass, by which `readers` knows it.
    """
    chain: list[Call] = []
    while (
        isinstance(new, Call)
        and old.head is new.op
        and len(readers[old]) == 1
        and len(chain) < _LONGEST_CHAIN
    ):
        chain.append(new)
        if new.op is ops.matmul and new.args[1].rank == 2:
            return chain
        by_row = [i for i, x in enumerate(new.args) if x.rank > 1]
        if (
            new.op.fusion is not Fusion.ELEMENTWISE
            or len(by_row) != 1
            or new.args[by_row[0]].shape != new.shape
        ):
            break
        old, new = old.operands[by_row[0]], new.args[by_row[0]]
    return []
