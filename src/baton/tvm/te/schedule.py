"""`te.Schedule`, which replays its stages' calls on Baton's engine.

The primitives that add a tensor apply at once, to a kernel in which every tensor is a parameter.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from baton import scalar, tensor
from baton.base.display import Displayed
from baton.base.errors import ScheduleError, ShapeError, warn
from baton.base.span import here, located
from baton.loops import Kernel, ir
from baton.loops import schedule as engine
from baton.loops.schedule.places import Nest, Place, Scope, find, find_loop, scoped, statements_of
from baton.scalar import Buffer, Expr, Reduce, Var
from baton.tensor.compute import Compute
from baton.tensor.lower import groups
from baton.tvm.te.predicates import replay_under_predicate
from baton.tvm.te.stage import Attachment, Stage
from baton.tvm.te.tensor import ComputeOp, Operation, PlaceholderOp, ScanOp, Tensor, operation_of
from baton.tvm.tir.reduction import IterVar, listed


class Schedule(Displayed):
    def __init__(self, ops: Sequence[Operation]) -> None:
        self.outputs = list(ops)
        found = list(groups(output for op in ops for output in op.outputs))
        kernel = tensor.lower([x for group in found for x in group])
        loose = [x for x in ir.free(kernel.body) if x not in kernel.params]
        self._engine = engine.Schedule(replace(kernel, params=(*kernel.params, *loose)))
        self.stages: list[Stage] = []
        """Each after those that it reads."""
        for op in (operation_of(group[0]) for group in found):
            for inner, home in op.homes.items() if isinstance(op, ScanOp) else ():
                self._add_stage(operation_of(inner), [home])
            self._add_stage(op, op.outputs)

    def _add_stage(self, op: Operation, buffers: Sequence[Buffer]) -> None:
        kernel, axes = self._engine.kernel, [axis.variable for axis in op.axis]
        present = {stmt.var for stmt in ir.walk(kernel.body) if isinstance(stmt, ir.For)}
        loops = {axis: axis for axis in axes if axis in present}
        if op.reduce_axis:
            folds = find(kernel, lambda s: isinstance(s, ir.Accumulate) and s.targets[0].buffer is buffers[0])
            around = [stmt.var for place in folds[-1:] for stmt in place.path if isinstance(stmt, ir.For)]
            loops.update(zip([axis.variable for axis in op.reduce_axis][::-1], around[::-1], strict=False))
        self.stages.append(stage := Stage(op, buffers, loops))
        stage.is_output = op in self.outputs

    @property
    def stage_map(self) -> dict[Operation, Stage]:
        return {stage.origin_op: stage for stage in self.stages}

    def __getitem__(self, key: Any) -> Stage:
        op = key.op if isinstance(key, Tensor) else key
        if not isinstance(op, Operation) or (stage := self.stage_map.get(op)) is None:
            hint = f"its stages are {', '.join(stage.op.name for stage in self.stages)}"
            raise ScheduleError(f"{key!r} is not part of this schedule", span=here(), hint=hint)
        return stage

    def __repr__(self) -> str:
        return f"<te.Schedule of {', '.join(stage.op.name for stage in self.stages)}>"

    def script(self, **options: object) -> str:
        """The scheduled loops, as a function of the inputs and the outputs."""
        kernel = self._engine.kernel
        results, written = [x for op in self.outputs for x in op.outputs], ir.written(kernel.body)
        return str(self.replayed([*(x for x in kernel.params if x not in written), *results], "main"))

    def normalize(self) -> Schedule:
        return self

    def cache_read(self, tensor: Tensor, scope: str, readers: Any) -> Tensor:
        source, reading = self[tensor].buffers[tensor.value_index], [self[x] for x in listed(readers)]
        cache = self._engine.cache_read(source, [stage.buffers[0] for stage in reading])
        return self._adopt([cache], f"{tensor.name}_{scope}", scope, min(reading, key=self.stages.index))[0]

    def cache_write(self, tensor: Any, scope: str) -> Any:
        stage = self._computing("cache_write", listed(tensor)[0])
        if any(axis.iter_type == IterVar.CommReduce for call in stage.calls for axis in call.inputs):
            problem = f"cache_write: the reduction of {stage.op.name} has been scheduled, but would move"
            raise ScheduleError(problem, span=here(), hint="call cache_write first, and schedule its result")
        first = self._engine.cache_write(*stage.buffers)
        caches = self._written_with(first)
        results = self._adopt(caches, f"{stage.op.name}_{scope}", scope, stage, stage.op.reduce_axis)
        stage.op, stage.loops = self._read_back(stage.op.outputs, stage.buffers, stage.op.axis, ())
        stage.leaf_iter_vars = [x for x in stage.leaf_iter_vars if x.iter_type != IterVar.CommReduce]
        return results if isinstance(tensor, list | tuple) else results[tensor.value_index]

    def rfactor(self, tensor: Tensor, axis: Any, factor_axis: int = 0) -> Any:
        stage = self._computing("rfactor", tensor)
        reducing = [leaf for leaf in stage.leaf_iter_vars if leaf.iter_type == IterVar.CommReduce]
        rest = [leaf for leaf in reducing if not leaf.same_as(axis)]
        if len(rest) == len(reducing):
            raise ScheduleError(f"rfactor: {axis!r} is not a reduction axis of {stage}", span=here())
        trial, loops = self._engine.copy(), dict(stage.loops)
        for call in stage.calls:
            # As in TVM, what was done to the other axes is forgotten.
            if call.outputs and all(x.iter_type == IterVar.CommReduce for x in call.inputs):
                call.replay(trial, loops)
        if mixed := [leaf for leaf in reducing if leaf.variable not in loops]:
            problem = f"rfactor: {mixed[0].var} runs over the elements of {stage.op.name} as well"
            raise ScheduleError(problem, span=here(), hint="call rfactor before fusing them")
        partial = trial.rfactor(loops[axis.variable], int(factor_axis))
        fold = find(trial.kernel, lambda stmt: any(target.buffer is partial for target in stmt.writes))[-1]
        order = [i for i in fold.stmt.writes[0].indices if isinstance(i, Var)]
        trial.reorder(*order, *(loops[leaf.variable] for leaf in rest))
        self._engine = trial
        results = self._adopt(self._written_with(partial), f"{stage.op.name}_rf", "", stage, rest)
        stage.restart(*self._read_back(stage.op.outputs, stage.buffers, stage.op.axis, ()))
        return results[0] if len(results) == 1 else results

    def _computing(self, primitive: str, key: Any) -> Stage:
        if not isinstance((stage := self[key]).op, ComputeOp):
            raise ScheduleError(f"{primitive}: {stage.op.name} is not a compute", span=here())
        return stage

    def _nest_of(self, buffer: Buffer) -> Nest:
        loops = self._engine.loops(buffer)
        if loops:
            return Nest.at(find_loop(self._engine.kernel, loops[0]).stmt)
        return Nest.at(
            find(self._engine.kernel, lambda s: any(x.buffer is buffer for x in s.writes))[-1].stmt
        )

    def _written_with(self, buffer: Buffer) -> list[Buffer]:
        body = self._nest_of(buffer).body
        return [x.buffer for stmt in statements_of(body) for x in stmt.writes] or [buffer]

    def _adopt(
        self, buffers: Sequence[Buffer], name: str, scope: str, reader: Stage, reduced: Sequence[IterVar] = ()
    ) -> list[Tensor]:
        """Make tensors and a stage of buffers that the engine has added."""
        names = [name] if len(buffers) == 1 else [f"{name}_v{n}" for n in range(len(buffers))]
        made = [
            tensor.Tensor(n.replace(".", "_"), x.shape, x.dtype) for n, x in zip(names, buffers, strict=True)
        ]
        for old, new in zip(buffers, made, strict=True):
            self._engine.rename(old, new)
        op, loops = self._read_back(made, made, (), reduced)
        for output, definition in zip(made, op.definitions, strict=True):
            output.definition = definition
        self.stages.insert(self.stages.index(reader), stage := Stage(op, made, loops))
        stage.scope = scope
        return list(map(Tensor, made))

    def _read_back(
        self,
        outputs: Sequence[tensor.Tensor],
        buffers: Sequence[Buffer],
        axes: Sequence[IterVar],
        reduced: Sequence[IterVar],
    ) -> tuple[ComputeOp, dict[Var, Var]]:
        """The operation that a stage's nest now is, and each axis's loop. It reuses the axes given."""
        nest, rank = self._nest_of(buffers[0]), buffers[0].rank
        fresh = [var.copy() for var in nest.vars]
        spatial = [axis.variable for axis in axes] or fresh[:rank]
        folded = [axis.variable for axis in reduced] or fresh[rank:]
        stores = statements_of(nest.body)
        if len(nest.vars) != rank + len(folded) or not all(stmt.writes for stmt in stores):
            raise ScheduleError(f"{outputs[0].name} is not one plain nest of loops", span=here())
        loops = dict(zip([*spatial, *folded], nest.vars, strict=True))

        def renamed(e: Expr) -> Expr:
            return scalar.substitute(e, {loop: axis for axis, loop in loops.items()})

        bodies = [renamed(stmt.value) for stmt in stores if isinstance(stmt, ir.Store)]
        if isinstance(fold := nest.body, ir.Accumulate):
            pairs = zip(fold.values, fold.reducer.identity, strict=True)
            values = tuple([renamed(scalar.select(scalar.all_of(nest.guards), *pair)) for pair in pairs])
            extents = tuple([renamed(loop.extent) for loop in nest.loops[rank:]])
            bodies = [Reduce(fold.reducer, tuple(folded), extents, values, n) for n in range(len(values))]
        return ComputeOp(outputs, [Compute(tuple(spatial), x, here(), tuple(outputs)) for x in bodies]), loops

    def replayed(self, params: Sequence[Buffer | Var], name: str) -> Kernel:
        """The scheduled kernel, in which each computed tensor that is not among `params` is a temporary."""
        target = self._engine.copy()
        target.kernel = self._with_params(params, name)
        loops = {stage: dict(stage.loops) for stage in self.stages}
        places = {stage: _place_of(stage, params) for stage in self.stages}
        scheduled = []
        for stage, place in places.items():
            if place and not place.parent:
                with located(place.span):
                    target.inline(stage.buffers[0])
            elif not isinstance(stage.op, PlaceholderOp):
                scheduled.append(stage)
        # Consumers first: their loops decide the extents of what is computed inside them.
        for stage in reversed(scheduled):
            if (place := places[stage]) and place.parent and place.axis is not None:
                with located(place.span):
                    loop = loops[place.parent].get(place.axis.variable) if place.parent in scheduled else None
                    if loop is None:
                        problem = (
                            f"compute_at: {place.parent} has no loop {place.axis.var} round {stage.op.name}"
                        )
                        raise ScheduleError(problem, span=here())
                    target.compute_at(stage.buffers[0], loop)
            if stage.store_predicate:
                bound = {var: (x, axis) for x in (*scheduled, stage) for var, axis in x.threads.items()}
                replay_under_predicate(target, stage, loops[stage], bound)
            else:
                for call in stage.calls:
                    call.replay(target, loops[stage])
        # A binding gives way to the other marks.
        marks = [(call, loops[stage]) for stage in scheduled for call in stage.marks.values()]
        for call, known in sorted(marks, key=lambda pair: pair[0].is_binding):
            call.replay(target, known)
        for stage in scheduled:
            if stage.op.reduce_axis and stage.store_predicate:
                with located(stage.store_predicate[1]):  # This is what puts the first values under it too.
                    target.initialize_at(stage.buffers[0])
            elif stage.op.reduce_axis:
                with suppress(ScheduleError):  # It is as right where it is, only slower.
                    target.initialize_at(stage.buffers[0])
        return target.kernel

    def _with_params(self, params: Sequence[Buffer | Var], name: str) -> Kernel:
        if twice := [param for n, param in enumerate(params) if param in params[:n]]:
            raise ShapeError(f"{twice[0].name} is among the arguments of {name} twice", span=here())
        kernel = self._engine.kernel
        root, computed = Scope.at(Place(kernel, (kernel.body,))), ir.written(kernel.body)
        inputs = [x for stage in self.stages if isinstance(stage.op, PlaceholderOp) for x in stage.buffers]
        local = [x for x in kernel.buffers if x not in params and x in computed and x not in inputs]
        caches = [x for x in root.buffers if x not in params]
        return Kernel(name, tuple(params), scoped([*local, *caches], root.statements))


def _place_of(stage: Stage, params: Sequence[Buffer | Var]) -> Attachment | None:
    """TVM lets a step on the way be both moved and among the arguments, and may then leave it unwritten."""
    if isinstance(stage.op, PlaceholderOp):
        return None
    if stage.attachment and not stage.is_output and any(x in params for x in stage.buffers):
        problem = f"{stage.op.name} is among the arguments, so all of it is computed first, at the root"
        warn(problem, stage.attachment.span)
        return None
    return stage.attachment


def AutoInlineInjective(sch: Schedule) -> None:
    for stage in sch.stages:
        if stage.op.is_simple and not (stage.is_output or stage.calls or stage.marks or stage.attachment):
            stage.compute_inline()


def create_schedule(ops: Any) -> Schedule:
    given = [op.op if isinstance(op, Tensor) else op for op in listed(ops)]
    if strays := [op for op in given if not isinstance(op, Operation)]:
        raise ScheduleError(
            f"a schedule is made from operations, such as `C.op`, not {strays[0]!r}", span=here()
        )
    return Schedule(given)
