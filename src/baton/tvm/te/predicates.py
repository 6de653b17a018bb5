"""`set_store_predicate`: a condition round a stage's stores, which its schedule then carries along."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from baton import scalar
from baton.base.errors import ScheduleError
from baton.base.span import here, located
from baton.loops import ir
from baton.loops import schedule as engine
from baton.loops.schedule.places import guarded
from baton.loops.schedule.sweeps import Sweep
from baton.scalar import Expr, Var
from baton.tvm.te.stage import Stage
from baton.tvm.te.tensor import ComputeOp
from baton.tvm.tir.reduction import IterVar


def replay_under_predicate(
    target: engine.Schedule, stage: Stage, loops: dict[Var, Var], threads: Mapping[Var, tuple[Stage, IterVar]]
) -> None:
    """Replay the stage's steps, having guarded its stores. `threads` has the axis that each is bound to."""
    assert stage.store_predicate is not None
    predicate, span = stage.store_predicate
    with located(span):
        if not isinstance(stage.op, ComputeOp):
            raise ScheduleError(f"set_store_predicate: {stage.op.name} is not a compute", span=here())
        test = scalar.all_of(_on_axes(part, stage, threads) for part in scalar.conjuncts(predicate))
        # An axis that a later call makes has no loop yet. Until then, it stands among the parameters.
        params, later = target.kernel.params, [x.variable for call in stage.calls for x in call.outputs]
        target.kernel = replace(target.kernel, params=(*params, *later))
        _guard(target, stage, scalar.substitute(test, loops))
        for call in stage.calls:
            call.replay(target, loops)
            made = {axis.variable: loops[axis.variable] for axis in call.outputs}
            target.kernel = replace(target.kernel, body=ir.substitute(target.kernel.body, made))
        target.kernel = replace(target.kernel, params=params)


def _guard(target: engine.Schedule, stage: Stage, test: Expr) -> None:
    place = Sweep.of(target.kernel, target.current(stage.buffers[0])).place
    if len(stage.buffers) > 1 and not isinstance(place.stmt, ir.Accumulate):  # Each output has a store.
        place = place.parent or place
    target.kernel = place.replaced(guarded([test], place.stmt))


def _on_axes(test: Expr, stage: Stage, threads: Mapping[Var, tuple[Stage, IterVar]]) -> Expr:
    """One condition of the predicate, with the axes of the stage in place of the threads bound to them."""
    named = {var: threads[var] for var in scalar.variables(test) if var in threads}
    own = {var: axis.variable for var, (owner, axis) in named.items() if owner is stage and _is_spatial(axis)}
    if len(own) == len(named):
        return scalar.substitute(test, own)
    # The other threads all hold the same value, and the condition only chooses which of them stores it.
    if test.uses != named.keys() - own.keys():
        problem = f"set_store_predicate: `{test}` mixes the threads that share an element with other values"
        raise ScheduleError(problem, span=here(), hint="join two conditions with `te.all`")
    return scalar.as_expr(not scalar.Facts().prove(~test))


def _is_spatial(axis: IterVar) -> bool:
    return axis.iter_type != IterVar.CommReduce
