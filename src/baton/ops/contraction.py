"""Einstein summation, as a chain of matrix products."""

from __future__ import annotations

import functools
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from baton import scalar
from baton.base.dtype import Array, dtype_of
from baton.graph import Node, f16, f32, f64, i32, rejected, sample
from baton.ops.binary import multiply
from baton.ops.core import composite
from baton.ops.elementwise import NUMBERS, as_dtype
from baton.ops.linear import matmul
from baton.ops.reduction import reduce_sum
from baton.ops.shape import broadcast_to, reshape, squeeze, transpose
from baton.ops.views import diagonal
from baton.scalar import Extent
from baton.tensor import broadcast_shapes, require, require_equal, same_dtype

Label = str | int
"""A letter, or an axis under an ellipsis, counted back from its end."""

_SUBSCRIPTS = r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*"
_EQUATION = re.compile(rf"{_SUBSCRIPTS}(,{_SUBSCRIPTS})*(->{_SUBSCRIPTS})?")


def _labels(subscripts: str, hidden: int) -> list[Label]:
    before, ellipsis, after = subscripts.partition("...")
    return [*before, *range(-hidden if ellipsis else 0, 0), *after]


def _parse(equation: str, ranks: Sequence[int]) -> tuple[list[list[Label]], list[Label]]:
    """The labels of each operand's axes, and of the result's."""
    equation = equation.replace(" ", "")
    require(bool(_EQUATION.fullmatch(equation)), f"{equation!r} is not an equation like 'ij,jk->ik'")
    left, arrow, right = equation.partition("->")
    parts = left.split(",")
    require(len(parts) == len(ranks), f"{equation!r} has {len(parts)} terms for {len(ranks)} operands")
    inputs = [
        _labels(part, rank - sum(map(str.isalpha, part))) for part, rank in zip(parts, ranks, strict=True)
    ]
    for part, labels, rank in zip(parts, inputs, ranks, strict=True):
        require(len(labels) == rank, f"{part!r} does not label the axes of a tensor of rank {rank}")
    counts = Counter(label for labels in inputs for label in labels)
    lone = sorted(label for label, count in counts.items() if count == 1 and isinstance(label, str))
    output = _labels(right if arrow else "..." + "".join(lone), sum(isinstance(x, int) for x in counts))
    message = f"the result {right!r} must use the operands' labels, each at most once"
    require(len(counts.keys() & output) == len(output), message)
    return inputs, output


@dataclass(frozen=True)
class _Term:
    value: Node
    labels: list[Label]

    @property
    def extents(self) -> dict[Label, Extent]:
        return dict(zip(self.labels, self.value.shape, strict=True))

    def without_repeats(self) -> _Term:
        """A label that occurs twice selects a diagonal."""
        value, labels = self.value, self.labels
        for label in (Counter(labels) - Counter(set(labels))).elements():
            first, second, *_ = [axis for axis, other in enumerate(labels) if other == label]
            a, b = value.shape[first], value.shape[second]
            require_equal(a, b, f"the diagonal {label!r} needs equal extents, not {a} and {b}")
            value = diagonal(value, axes=(first, second))
            labels = [*(x for axis, x in enumerate(labels) if axis not in (first, second)), label]
        return _Term(value, labels)

    def broadcast(self, extents: dict[Label, Extent], output: Collection[Label]) -> _Term:
        """Give each label its full extent, or drop a label of the result that is known to be broadcast.

        Dropping one that is summed would change the order of the sum, which must be the same whether the
        extent is known to be 1 or only turns out to be.
        """
        places = enumerate(self.extents.items())
        dropped = [axis for axis, (x, n) in places if n == 1 and extents[x] != 1 and x in output]
        labels = [x for axis, x in enumerate(self.labels) if axis not in dropped]
        value = squeeze(self.value, axes=dropped) if dropped else self.value
        shape = tuple([extents[x] for x in labels])
        return _Term(value if value.shape == shape else broadcast_to(value, shape=shape), labels)

    def summed_to(self, kept: Collection[Label]) -> _Term:
        axes = [axis for axis, x in enumerate(self.labels) if x not in kept]
        value = reduce_sum(self.value, axes=axes) if axes else self.value
        return _Term(value, [x for x in self.labels if x in kept])

    def grouped(self, *groups: Sequence[Label]) -> Node:
        """The value with one axis for each group of labels. A label that it lacks has extent 1."""
        order = [self.labels.index(x) for group in groups for x in group if x in self.labels]
        value = self.value if order == sorted(order) else transpose(self.value, axes=order)
        shape = tuple([scalar.volume(self.extents.get(x, 1) for x in group) for group in groups])
        return value if value.shape == shape else reshape(value, shape=shape)

    def arranged(self, labels: Sequence[Label]) -> Node:
        return self.grouped(*([x] for x in labels))


def _contract(a: _Term, b: _Term, kept: set[Label]) -> _Term:
    a, b = a.summed_to(kept.union(b.labels)), b.summed_to(kept.union(a.labels))
    batch = [x for x in a.labels if x in b.labels and x in kept]
    summed = [x for x in a.labels if x not in kept]
    rows, columns = [x for x in a.labels if x not in b.labels], [x for x in b.labels if x not in a.labels]
    labels = [*batch, *rows, *columns]
    if not summed:
        return _Term(multiply(a.arranged(labels), b.arranged(labels)), labels)
    leading = [[x] for x in batch]
    product = matmul(a.grouped(*leading, rows, summed), b.grouped(*leading, summed, columns))
    return _Term(reshape(product, shape=[(a.extents | b.extents)[x] for x in labels]), labels)


_Factor = tuple[Array, set[int]]
"""For the reference: a term's values, and the positions of the labels that it has."""


def einsum_reference(*operands: Array, equation: str) -> Array:
    """Multiply in pairs, and sum each label as soon as no later operand has it.

    The order decides what an infinity becomes. It follows from the equation alone, and not from the extents.
    """
    inputs, output = _parse(equation, [x.ndim for x in operands])
    # Every term gets an axis for each label, those of the result first.
    order = list(dict.fromkeys([*output, *(x for labels in inputs for x in labels)]))
    every, wide = list(range(len(order))), dtype_of(operands[0].dtype).accumulator.numpy
    owned = [list(map(order.index, labels)) for labels in inputs]
    values = [
        np.expand_dims(np.einsum(x.astype(wide), own, sorted({*own})), [*{*every} - {*own}])
        for x, own in zip(operands, owned, strict=True)
    ]
    extents = np.broadcast_shapes(*(x.shape for x in values))

    def summed(*factors: _Factor, later: Sequence[_Factor]) -> _Factor:
        """Multiply the factors, and sum each of their labels that neither the result nor `later` has."""
        own = {axis for _, axes in factors for axis in axes}
        finished = own.difference(every[: len(output)], *(axes for _, axes in later))
        if not finished:
            return functools.reduce(np.multiply, [x for x, _ in factors]), own
        total = np.einsum(*(part for x, _ in factors for part in (x, every)), sorted({*every} - finished))
        return np.expand_dims(total, [*finished]), own - finished

    # They are copies, since NumPy takes a factor of stride 0 out of the sum.
    total, *pending = [
        (np.broadcast_to(x, [n if axis in own else 1 for axis, n in enumerate(extents)]).copy(), {*own})
        for x, own in zip(values, owned, strict=True)
    ]
    while pending:
        term, *pending = pending
        pair = summed(total, later=[term, *pending]), summed(term, later=[total, *pending])
        total = summed(*pair, later=pending)
    result, _ = summed(total, later=[])
    return np.array(result).reshape(extents[: len(output)]).astype(operands[0].dtype)


@composite(
    reference=einsum_reference,
    samples=[
        sample(f32[3, 4], f32[4, 5], equation="ij,jk"),
        sample(f32["n", 2, 3, 4], f32["n", "m", 3, 4], equation="bqhd, bkhd -> bhqk"),
        sample(f64[2, 1, 3, 4], f64[5, 4, 2], equation="...ij,...jk->...ik"),
        sample(f32[2, 3], f32[3, 4], f32[4, 2], equation="ij,jk,ki->"),
        sample(i32[3, 2, 3, 3], equation="ijii->ji"),
        sample(f32["n", "n"], equation="ii"),
        sample(f16[3], f16[2], f16[()], equation="b,a,"),
        sample(*(np.full(2, x, np.float16) for x in (1e3, 1e3, 1e-3)), equation="i,i,i->i"),
        sample(f32[2, 1], f32[3, 4], equation="ij,jk->i"),
        sample(f32[2, 3], equation="...i->i"),
        sample(f32[2, 0], f32[0, 3], equation="ij,jk->ki"),
        rejected(f32[2, 3], f32[4, 5], equation="ij,jk", match="do not broadcast"),
        rejected(f32[2, 3], equation="ii", match="equal extents"),
        rejected(f32[2, 3], equation="ijk", match="rank 2"),
        rejected(f32[2, 3], equation="ij->k", match="operands' labels"),
        rejected(f32[2], equation="i,i", match="2 terms for 1"),
        rejected(f32[2], equation="i.", match="not an equation"),
    ],
)
def einsum(*operands: Node, equation: str) -> Node:
    """Sum products of elements as NumPy's `einsum` does, taking the operands from left to right."""
    inputs, output = _parse(equation, [x.rank for x in operands])
    dtype = same_dtype(*operands, kinds=NUMBERS)
    # A product of two may overflow a narrow float where that of all three does not.
    wide = [as_dtype(x, dtype.accumulator) if len(operands) > 2 else x for x in operands]
    terms = [_Term(*pair).without_repeats() for pair in zip(wide, inputs, strict=True)]
    extents: dict[Label, Extent] = {}
    for term in terms:
        for label, extent in term.extents.items():
            (extents[label],) = broadcast_shapes([extents.get(label, 1)], [extent])
    total, *pending = [term.broadcast(extents, output) for term in terms]
    while pending:
        term, *pending = pending
        total = _contract(total, term, set(output).union(*(later.labels for later in pending)))
    return as_dtype(total.summed_to(output).arranged(output), dtype)
