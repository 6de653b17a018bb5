"""Recurrences: tensors whose rows are computed from their own earlier rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from baton import scalar
from baton.base.errors import ShapeError
from baton.base.span import here, located
from baton.loops import Builder
from baton.scalar import Buffer, Expr, Facts, Load, Var
from baton.scalar.simplify import facts_of_operand
from baton.tensor.compute import Compute, Tensor, inline, procedure, sources, stages
from baton.tensor.lower import emit_nest
from baton.tensor.requirements import show


def scan(
    firsts: Sequence[Tensor], updates: Sequence[Tensor], states: Sequence[Tensor], names: Sequence[str]
) -> tuple[tuple[Tensor, ...], dict[Tensor, Buffer]]:
    """Each result starts with the rows of its `first`. The rest are its `update`, which reads the `states`,
    placeholders for the results, at earlier rows.

    Also gives the buffer that each tensor inside the recurrence is computed into, in that order.
    """
    for first, update, state in zip(firsts, updates, states, strict=True):
        _require_alike(first, update, state, firsts[0], states[0])
    results = [Tensor(name, state.shape, state.dtype) for name, state in zip(names, states, strict=True)]
    cell = _cell(updates, states)
    homes: dict[Tensor, Buffer] = dict(zip(firsts, results, strict=True))
    start, length = firsts[0].shape[0], states[0].shape[0]

    def fill(b: Builder) -> None:
        for first, result in zip(firsts, results, strict=True):
            axes, body = _definition(first, fresh=firsts.count(first) > 1)
            emit_nest(b, [result], axes, [body], shape=[scalar.minimum(start, length), *first.shape[1:]])
        with b.loop(length - start, "step") as step:
            now, facts = step + start, Facts().within(step, length - start)
            steps = [(x, b.allocate(x.name, x.shape[1:], x.dtype), ()) for x in cell if x not in updates]
            rows = {x: buffer for x, buffer, _ in steps}
            homes.update([*rows.items(), *zip(updates, results, strict=True)])
            for x, buffer, row in [*steps, *((x, y, (now,)) for x, y in zip(updates, results, strict=True))]:
                (time, *axes), body = cell[x].axes, cell[x].body
                with located(cell[x].span):
                    body = scalar.substitute(body, {time: now})
                    _require_earlier(body, states, now, facts)
                    body = _redirected(body, dict(zip(states, results, strict=True)), rows)
                    emit_nest(b, [buffer], axes, [body], row=row)

    return procedure(results, fill), homes


def _require_alike(first: Tensor, update: Tensor, state: Tensor, lead: Tensor, lead_state: Tensor) -> None:
    wanted = [(first, (*lead.shape[:1], *state.shape[1:])), (update, state.shape)]
    for x, shape in [*wanted, (state, (*lead_state.shape[:1], *state.shape[1:]))]:
        if not x.rank or x.shape != shape or x.dtype is not state.dtype:
            raise ShapeError(f"a scan needs {x} to be {state.dtype.short}{show(shape)}", span=here())
    if not isinstance(update.definition, Compute) or state.definition:
        raise ShapeError("the update of a scan must be a compute, and its state a placeholder", span=here())


def _definition(x: Tensor, fresh: bool) -> tuple[Sequence[Var], Expr]:
    if isinstance(x.definition, Compute) and not fresh:
        return x.definition.axes, x.definition.body
    axes = [Var("i") for _ in x.shape]
    return axes, x[axes]


def _cell(updates: Sequence[Tensor], states: Sequence[Tensor]) -> dict[Tensor, Compute]:
    """What depends on the states and is computed a row at a time. The rest of that is inlined."""
    cell: dict[Tensor, Compute] = {}
    for x in stages(updates):
        if x in updates or any(source in cell or source in states for source in sources(x)):
            if not isinstance(x.definition, Compute):
                raise ShapeError(
                    f"{x.name} depends on the state of a scan, so it must be a compute", span=here()
                )
            cell[x] = x.definition
    for x in reversed(list(cell)):
        reads = [(y, e) for y, how in cell.items() for e in scalar.walk(how.body) if isinstance(e, Load)]
        is_by_row = x.rank and all(e.indices[0] is cell[y].axes[0] for y, e in reads if e.buffer is x)
        if x in updates or not is_by_row or x.shape[0] != states[0].shape[0]:
            expanded = {x: cell[x] if x in updates else cell.pop(x)}
            cell = {y: Compute(how.axes, inline(how.body, expanded), how.span) for y, how in cell.items()}
    return cell


def _require_earlier(body: Expr, states: Sequence[Tensor], now: Expr, facts: Facts) -> None:
    pending, seen = [(body, facts)], set[tuple[Expr, Facts]]()
    while pending:
        e, known = item = pending.pop()
        if item in seen or e.uses.isdisjoint(states):
            continue
        seen.add(item)
        if isinstance(e, Load) and e.buffer in states and not known.prove(e.indices[0] < now):
            raise ShapeError(f"row {now} of a scan reads {e}, which may not be an earlier row", span=here())
        pending += [(x, facts_of_operand(e, n, known)) for n, x in enumerate(e.operands)]


def _redirected(body: Expr, whole: Mapping[Tensor, Tensor], rows: Mapping[Tensor, Buffer]) -> Expr:
    def redirect(e: Expr) -> Expr:
        if isinstance(e, Load) and isinstance(source := e.buffer, Tensor):
            return rows[source][e.indices[1:]] if source in rows else whole.get(source, source)[e.indices]
        return e

    return scalar.transform(body, redirect)
