"""Square tiles, for a tensor whose operands lie in memory along another axis than it does.

Vectors are read along the operands' axis, turned in registers, and written along the result's.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from baton import scalar
from baton.backends.axes import step_along
from baton.backends.cpu.templates.vectors import VectorBuilder
from baton.base.node import post_order
from baton.loops import LoopKind
from baton.scalar import Buffer, Expr, Extent, Facts, Load, Op, Prim, Var

Point = Mapping[Var, Expr]

_NEAR = range(-2, 3)
"""Steps that cost only a shuffle or two."""


@dataclass(frozen=True)
class Transposition:
    """How to compute a tensor in square tiles that are transposed in registers."""

    down: Var
    """The axis that the operands lie along."""
    across: Var
    lanes: int
    turned: Sequence[Expr]
    """The parts of the value that are computed along `down`."""

    @staticmethod
    def of(value: Expr, loops: Mapping[Var, Extent], lanes: int) -> Transposition | None:
        """Find a transposition that helps, if there is one. The result lies along the last of `loops`."""
        *others, across = loops
        long = [axis for axis, n in loops.items() if not isinstance(n, int) or 2 * n >= lanes]
        if across not in long or len(long) == 1:
            return None
        facts, loads = _within(loops), [e for e in scalar.walk(value) if isinstance(e, Load)]
        scattered = {e for e in loads if step_along(e, across, lanes, facts) not in _NEAR}
        for down in reversed([axis for axis in others if axis in long] if scattered else []):
            steps = {e: step_along(e, down, lanes, facts) for e in loads}
            in_a_row = {e for e in scattered if steps[e] in _NEAR and steps[e]}
            if turned := _largest_parts(value, in_a_row, {e for e in loads if steps[e] not in _NEAR}):
                return Transposition(down, across, lanes, turned)
        return None

    def tile(
        self, b: VectorBuilder, target: Load, value: Expr, loops: Mapping[Var, Extent], at: Point
    ) -> None:
        """Emit one tile.

        `at` counts whole tiles along `down` and `across`, and elements along the other axes.
        """
        lanes = self.lanes

        def each_element(rows: Var, columns: Var, body: Callable[[Expr, Expr, Point], None]) -> None:
            def masked(lane: Expr) -> None:
                with b.when((column := at[columns] * lanes + lane) < loops[columns]):
                    body(row, lane, {**at, rows: position, columns: b.let("position", column)})

            with b.loop(scalar.minimum(lanes, loops[rows] - at[rows] * lanes), "row") as row:
                position = b.let("position", at[rows] * lanes + row)
                b.vector(lanes, masked)

        def fill(row: Expr, lane: Expr, point: Point) -> None:
            for part, tile in filled.items():
                b.store(tile[row, lane], scalar.substitute(part, point))

        def finish(row: Expr, lane: Expr, point: Point) -> None:
            rest = _replaced(value, {part: tile[row, lane] for part, tile in turned.items()})
            place = target.buffer[[scalar.substitute(i, point) for i in target.indices]]
            b.store(place, scalar.substitute(rest, point))

        filled = {part: b.allocate("filled", [lanes, lanes], part.dtype) for part in self.turned}
        each_element(self.across, self.down, fill)
        turned = {part: _turned(b, tile) for part, tile in filled.items()}
        each_element(self.down, self.across, finish)


def with_longest_run(
    loops: Mapping[Var, Extent], exprs: Sequence[Expr]
) -> tuple[dict[Var, Extent], Sequence[Expr]]:
    """Make one axis of the outer ones that a copy's source lies along, whatever their order in the result.

    A filter's taps are too few to fill a tile, but with its channels they are many. `exprs` is the target
    and the value.
    """
    loads, facts = [e for e in scalar.walk(exprs[1]) if isinstance(e, Load)], _within(loops)
    outer = {axis: n for axis, n in list(loops.items())[:-1] if isinstance(n, int) and n > 1}
    if len(loads) != 1 or len(outer) < 2 or exprs[1].head not in (Load, Op.CAST):
        return dict(loops), exprs
    by_step = {step_along(loads[0], axis, n, facts): axis for axis, n in outer.items()}
    run: dict[Var, int] = {}
    step = 1 if 1 in by_step else -1
    while (axis := by_step.get(step)) is not None:
        run, step = {axis: outer[axis], **run}, step * outer[axis]
    if len(run) < 2:
        return dict(loops), exprs
    merged = Var("run")
    parts = dict(zip(run, scalar.unravel(merged, [*run.values()]), strict=True))
    *others, across = (item for item in loops.items() if item[0] not in run)
    return dict([*others, (merged, abs(step)), across]), [scalar.substitute(e, parts) for e in exprs]


def _within(loops: Mapping[Var, Extent]) -> Facts:
    facts = Facts()
    for axis, extent in loops.items():
        facts = facts.within(axis, extent)
    return facts


def _turned(b: VectorBuilder, tile: Buffer) -> Buffer:
    """Transpose a tile by exchanging the bits of its row and column.

    Each pair takes one shuffle of two rows.
    """
    lanes = int(tile.shape[0])
    bits = [2] * (lanes.bit_length() - 1)
    for bit in range(len(bits)):
        before, tile = tile, b.allocate("turned", tile.shape, tile.dtype)
        with (
            b.loop(lanes, "row", LoopKind.UNROLLED) as row,
            b.loop(lanes, "lane", LoopKind.VECTORIZED) as lane,
        ):
            i, j = (list(scalar.unravel(x, bits)) for x in (row, lane))
            i[bit], j[bit] = j[bit], i[bit]
            b.store(tile[row, lane], before[scalar.ravel(i, bits), scalar.ravel(j, bits)])
    return tile


def _largest_parts(value: Expr, wanted: set[Load], unwanted: set[Load]) -> list[Expr]:
    """Return the largest parts of `value` that always run, and have a `wanted` load and no `unwanted` one."""
    gains, loses = set[Expr](wanted), set[Expr](unwanted)
    for e in scalar.walk(value):
        for found in (gains, loses):
            if not found.isdisjoint(e.operands):
                found.add(e)
    good = {e for e in gains - loses if e.dtype.kind != "index"}
    return [e for e in post_order([value], lambda e: () if e in good else _always_evaluated(e)) if e in good]


def _always_evaluated(e: Expr) -> Sequence[Expr]:
    return () if not isinstance(e, Prim) else e.args[:1] if e.op is Op.SELECT else e.args


def _replaced(value: Expr, new: Mapping[Expr, Expr]) -> Expr:
    done = dict(new)
    for e in post_order([value], lambda e: () if e in new else e.operands if isinstance(e, Prim) else ()):
        if e not in new:
            done[e] = (
                e.with_operands(tuple([done.get(x, x) for x in e.operands])) if isinstance(e, Prim) else e
            )
    return done[value]
