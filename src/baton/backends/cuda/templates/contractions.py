"""Any sum of products of two operands as a batch of matrix products, with its group's epilogue.

The definition says which axes are rows, which columns and which the batch: those that one operand, the other,
or both depend on. So a convolution, in whatever layout, is a matrix product with no code of its own.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from baton import scalar
from baton.backends.axes import is_contiguous
from baton.backends.choices import Choice
from baton.backends.cuda.costs import estimates
from baton.backends.cuda.plans import Plan, Problem, describe_plan
from baton.backends.cuda.target import CudaTarget
from baton.backends.cuda.templates.elements import ThreadBuilder, each_element, lanes_for
from baton.backends.cuda.templates.tiles import Arithmetic, Operand, Product, tile
from baton.backends.epilogues import Epilogue
from baton.backends.groups import Group, reductions_in
from baton.backends.plans import decisions
from baton.backends.typical import estimate
from baton.base.dtype import DType
from baton.graph import Call
from baton.loops import LoopKind, Stmt
from baton.scalar import Const, Expr, Extent, Load, Op, Reduce, Var
from baton.tensor import Compute

_THINNEST = 4
"""With fewer rows or columns than this, a group of threads for each result reads memory better."""

_Axes = dict[Var, Extent]
_Point = dict[Var, Expr]


@dataclass(frozen=True)
class Matrices:
    """A contraction seen as a batch of matrix products (an implicit GEMM)."""

    items: _Axes
    sides: tuple[_Axes, _Axes]
    """The rows and the columns. The result's last axis is the last of the columns."""
    point: list[Expr]
    """The result's indices in terms of all those."""
    fold: Reduce
    factors: tuple[Expr, Expr]

    @staticmethod
    def of(definition: Compute, shape: Sequence[Extent]) -> Matrices | None:
        """Sort the axes of a sum of products into batch, rows and columns, or else return None."""
        point: list[Expr] = [
            axis if n != 1 else scalar.as_expr(0) for axis, n in zip(definition.axes, shape, strict=True)
        ]
        axes = {axis: n for axis, n in zip(definition.axes, shape, strict=True) if n != 1}
        for position, axis in enumerate(definition.axes):
            if size := _group_size(definition.body, axis, shape[position]):
                group, member = Var("group"), Var("member")
                point[position] = group * size + member
                axes = {
                    y: m
                    for x, n in axes.items()
                    for y, m in ([(group, n // size), (member, size)] if x is axis else [(x, n)])
                }
        facts = scalar.Facts().assuming(*(axis < n for axis, n in axes.items()))
        folds = reductions_in(scalar.simplify(definition.at(point), facts))
        if (
            len(folds) != 1
            or folds[0].reducer.name != "sum"
            or folds[0].values[0].head is not Op.MUL
            or not axes
        ):
            return None
        x, y = (e.operands[0] if e.head is Op.CAST else e for e in folds[0].values[0].operands)
        x, y = (y, x) if list(axes)[-1] in x.uses else (x, y)
        rows, columns = (
            {a: n for a, n in axes.items() if a in one.uses and a not in other.uses}
            for one, other in ((x, y), (y, x))
        )
        items = {axis: n for axis, n in axes.items() if axis not in rows and axis not in columns}
        return Matrices(items, (rows, columns), point, folds[0], (x, y))

    @property
    def shape(self) -> tuple[Extent, Extent]:
        return scalar.volume(self.sides[0].values()), scalar.volume(self.sides[1].values())

    @property
    def steps(self) -> _Axes:
        steps = {axis: scalar.as_extent(n) for axis, n in zip(self.fold.axes, self.fold.extents, strict=True)}
        return {axis: n for axis, n in steps.items() if n != 1}

    @property
    def dtype(self) -> DType:
        return self.factors[0].dtype if self.factors[0].dtype is self.factors[1].dtype else self.fold.dtype

    @property
    def suit_tiles(self) -> bool:
        return all(
            not isinstance(n, int) or n >= _THINNEST
            for n in (*self.shape, scalar.volume(self.steps.values()))
        )

    def transposed_sides(self, how: Arithmetic) -> tuple[bool, bool]:
        """Return which operands lie in memory across the sum. Tensor cores can take 16-bit ones that way."""

        def lies_along(factor: Expr, axes: _Axes) -> bool:
            return bool(axes) and is_contiguous([factor], [*axes][-1])

        can_transpose = how.uses_tensor_cores and how.operand.size == 2
        left, right = (
            can_transpose and lies_along(factor, axes) and not lies_along(factor, self.steps)
            for factor, axes in zip(self.factors, self.sides, strict=True)
        )
        return left, right

    def problem(self, how: Arithmetic) -> Problem:
        sizes = [
            scalar.volume(self.items.values()),
            *self.shape,
            scalar.volume([*self.steps.values(), how.operand.size]),
        ]
        items, rows, columns, depth = (n if isinstance(n, int) else estimate(n) for n in sizes)
        are_static = [isinstance(n, int) for n in sizes]
        return Problem(
            items,
            rows,
            columns,
            depth,
            how.operand,
            how.accumulator,
            how.uses_tensor_cores,
            all(are_static),
            are_static[-1],
            self.transposed_sides(how),
        )


def _group_size(body: Expr, axis: Var, extent: Extent) -> int | None:
    """Return the size of the equal groups that `axis` is divided into, as in a grouped convolution."""
    divisors = {e.operands[1] for e in scalar.walk(body) if e.head is Op.FLOORDIV and e.operands[0] is axis}
    size = int(divisor) if len(divisors) == 1 and isinstance(divisor := divisors.pop(), Const) else None
    return size if size and isinstance(extent, int) and extent > size and extent % size == 0 else None


def matrices_of(group: Group, anchor: Call) -> Matrices | None:
    """Return a contraction as matrix products, or None if it is not one or is too thin for tiles."""
    found = Matrices.of(group.element(anchor), anchor.shape)
    return found if found and found.suit_tiles else None


def contraction(group: Group, target: CudaTarget, precision: str | None) -> Stmt | None:
    """A block computes one tile of a matrix product, through a pipeline in shared memory."""
    b, (anchor,) = ThreadBuilder(), group.anchors
    if len(group.outputs) > 1 or not (m := matrices_of(group, anchor)):
        return None
    how, epilogue = Arithmetic.of(m.dtype, m.fold.dtype, precision, target), Epilogue.of(group, anchor)
    group.choices.append(_describe_arithmetic(how))
    if anchor.attrs.get("plan"):
        plan = Plan(*anchor.attrs["plan"])
    else:  # A product of two activations is not packed, and its shape is known only once it is fused.
        decision = next(decisions(estimates(m.problem(how), target)))
        plan = decision.plan
        group.choices.append(describe_plan(decision))
    *outer, last = m.sides[1].values()
    multiplier = how.multiplier(b, plan)
    stored = group.outputs[0].dtype if plan.splits == 1 else how.accumulator
    transposed = m.transposed_sides(how)
    lanes = math.gcd(lanes_for(last, stored.size), 2 if transposed[1] else multiplier.grid[1])

    def point_of(row: Expr, column: Expr) -> list[Expr]:
        # A vector never straddles two runs of the last axis, but proofs would not see that for themselves.
        *leading, vector = scalar.unravel(column // lanes, [*outer, last // lanes])
        at = dict(zip(m.sides[1], [*leading, vector * lanes + column % lanes], strict=True)) | _unravelled(
            row, m.sides[0]
        )
        return [scalar.substitute(i, at) for i in m.point]

    def finish(row: Expr, column: Expr, accumulator: Expr) -> None:
        if plan.splits == 1:
            epilogue.store(b, point_of(row, column), accumulator)
        else:
            b.store(parts[split, *point_of(row, column)], accumulator)

    def later_reads(row: Expr, column: Expr) -> list[Load]:
        value = epilogue.value(point_of(row, column), scalar.const(0, how.accumulator))
        loads = [e for e in scalar.walk_unconditional(value) if isinstance(e, Load)]
        return [e for e in loads if e.buffer.shape == anchor.shape and plan.splits == 1]

    job = Product(_operand(m, 0, transposed[0]), _operand(m, 1, transposed[1]), finish, lanes, later_reads)
    tiles = [scalar.ceildiv(m.shape[0], plan.rows), scalar.ceildiv(m.shape[1], plan.columns)]
    if plan.splits > 1:
        parts = b.allocate("parts", [plan.splits, *anchor.shape], how.accumulator)
    with (
        b.when(scalar.all_of(n > 0 for n in anchor.shape)),
        b.grid(list(m.items.values()), m.items, LoopKind.PARALLEL),
        b.grid([plan.splits, *tiles], ["split", "row", "column"], LoopKind.PARALLEL) as (split, row, column),
    ):
        tile(b, job, multiplier, plan, (row * plan.rows, column * plan.columns), split)
    if plan.splits > 1:
        axes = [Var("i") for _ in anchor.shape]
        accumulator = sum((parts[n, *axes] for n in range(1, plan.splits)), parts[0, *axes])
        each_element(
            b,
            group.outputs[0][axes],
            epilogue.value(axes, accumulator),
            dict(zip(axes, anchor.shape, strict=True)),
        )
    return b.finish()


def _describe_arithmetic(how: Arithmetic) -> Choice:
    if how.uses_tensor_cores:
        why = f"The operands' type, or the precision asked for, allows it. Sums are in {how.accumulator}."
        return Choice("Arithmetic", f"tensor cores, in {how.operand}", why)
    why = "Tensor cores need sm_80 or later, and 16-bit floats or a precision that allows narrowing."
    return Choice("Arithmetic", f"each thread's own, in {how.operand}", why)


def _unravelled(position: Expr, axes: _Axes) -> dict[Var, Expr]:
    return dict(zip(axes, scalar.unravel(position, list(axes.values())), strict=True))


def _operand(m: Matrices, side: int, is_transposed: bool) -> Operand:
    def element(at: _Point) -> Expr:
        return scalar.substitute(m.factors[side], dict.fromkeys(m.fold.axes, scalar.as_expr(0)) | at)

    def by(rows: _Axes, steps: _Axes) -> Operand:
        return Operand(
            lambda row, step: element(_unravelled(row, rows) | dict(zip(steps, step, strict=True))),
            scalar.volume(rows.values()),
            list(steps.values()),
        )

    return replace(
        by(m.sides[side], m.steps), transposed=by(m.steps, m.sides[side]) if is_transposed else None
    )
