"""A stage of a `te.Schedule`. It checks its calls against its axes and records them.

They cannot apply at once, since `compute_at` may later decide the extents that a `split` divides.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from baton.base.errors import ScheduleError
from baton.base.span import Span, here, located
from baton.loops import schedule as engine
from baton.loops.binding import kind_of_tag
from baton.scalar import Buffer, Expr, Var
from baton.tvm.te.tensor import Operation
from baton.tvm.tir.expr import native_condition
from baton.tvm.tir.hints import require_only_hints
from baton.tvm.tir.marks import mark, refuse_tensorize
from baton.tvm.tir.reduction import IterVar


@dataclass(frozen=True)
class DeferredCall:
    """A recorded call of a primitive. It takes the loops of some axes and gives those of others."""

    run: Callable[..., Sequence[Var] | None]
    inputs: Sequence[IterVar]
    outputs: Sequence[IterVar]
    span: Span | None
    is_binding: bool = False

    def replay(self, target: engine.Schedule, loops: dict[Var, Var]) -> None:
        with located(self.span):
            if missing := [axis for axis in self.inputs if axis.variable not in loops]:
                raise ScheduleError(f"the axis {missing[0].var} has no loop to schedule", span=self.span)
            made = self.run(target, *(loops[axis.variable] for axis in self.inputs)) or ()
        loops.update(zip([axis.variable for axis in self.outputs], made, strict=True))


@dataclass(frozen=True)
class Attachment:
    """Where a stage is computed: at an axis of `parent`, or without one, inline."""

    parent: Stage | None
    axis: IterVar | None
    span: Span | None


class Stage:
    def __init__(self, op: Operation, buffers: Sequence[Buffer], loops: dict[Var, Var]) -> None:
        self.origin_op, self.buffers, self.scope, self.is_output = op, list(buffers), "", False
        self.attachment: Attachment | None = None
        self.store_predicate: tuple[Expr, Span | None] | None = None
        self.restart(op, loops)

    def restart(self, op: Operation, loops: dict[Var, Var]) -> None:
        """`loops` has the engine's loop for each axis of `op`."""
        self.op, self.loops = op, loops
        self.leaf_iter_vars = [*op.axis, *op.reduce_axis]
        self.all_iter_vars = list(self.leaf_iter_vars)
        self.calls: list[DeferredCall] = []
        self.marks: dict[Var, DeferredCall] = {}
        self.threads: dict[Var, IterVar] = {}
        """The axis that each thread's variable is bound to."""

    def __repr__(self) -> str:
        return f"stage({self.op.name}: {', '.join(str(axis.var) for axis in self.leaf_iter_vars)})"

    def split(
        self, parent: Any, factor: Any = None, nparts: Any = None, disable_predication: bool = False
    ) -> Any:
        (axis,), given = self._leaves("split", parent), [n for n in (factor, nparts) if n is not None]
        if len(given) != 1 or not hasattr(given[0], "__index__") or int(given[0]) < 1:
            raise ScheduleError(
                f"split: give one positive integer, factor or nparts, not {given}", span=here()
            )
        step, parts = (None if n is None else int(n) for n in (factor, nparts))
        halves = [IterVar(None, f"{axis.var}_{half}", axis.iter_type) for half in ("outer", "inner")]
        self._reshape(lambda s, loop: s.split(loop, step, parts=parts), [axis], halves)
        return tuple(halves)

    def tile(self, x_parent: Any, y_parent: Any, x_factor: Any, y_factor: Any) -> tuple[IterVar, ...]:
        (x_outer, x_inner), (y_outer, y_inner) = (
            self.split(x_parent, x_factor),
            self.split(y_parent, y_factor),
        )
        self.reorder(x_outer, y_outer, x_inner, y_inner)
        return x_outer, y_outer, x_inner, y_inner

    def fuse(self, *args: Any) -> IterVar:
        axes = sorted(self._leaves("fuse", *args), key=self._position)
        if len(axes) == 1:
            return axes[0]
        name = "_".join([*(str(axis.var) for axis in axes), "fused"])
        fused = IterVar(None, name, max((axis.iter_type for axis in axes), default=IterVar.DataPar))
        if not axes:
            self._reshape(lambda s: [s.add_unit_loop(self.buffers[0])], [], [fused])
        elif self._position(axes[-1]) - self._position(axes[0]) >= len(axes):
            raise ScheduleError(
                f"fuse: the axes are not adjacent in {self}", span=here(), hint="reorder them"
            )
        else:
            self._reshape(lambda s, *loops: [s.fuse(*loops)], axes, [fused])
        return fused

    def reorder(self, *args: Any) -> None:
        axes = self._leaves("reorder", *args)
        for position, axis in zip(sorted(map(self._position, axes)), axes, strict=True):
            self.leaf_iter_vars[position] = axis
        self.calls.append(DeferredCall(engine.Schedule.reorder, axes, (), here()))

    def parallel(self, var: Any) -> None:
        self._mark("parallel", var)

    def vectorize(self, var: Any) -> None:
        self._mark("vectorize", var)

    def unroll(self, var: Any) -> None:
        self._mark("unroll", var)

    def bind(self, ivar: Any, thread_ivar: Any) -> None:
        if not getattr(thread_ivar, "thread_tag", ""):
            raise ScheduleError(f"bind: {thread_ivar!r} was not made by `te.thread_axis`", span=here())
        self._mark(thread_ivar.thread_tag, ivar)
        (self.threads[thread_ivar.variable],) = self._leaves("bind", ivar)

    def compute_at(self, parent: Stage, scope: Any) -> None:
        if not isinstance(parent, Stage):
            raise ScheduleError(
                f"compute_at: the parent must be a stage, `s[T]`, not {parent!r}", span=here()
            )
        self.attachment = Attachment(parent, parent._leaves("compute_at", scope)[0], here())

    def compute_inline(self) -> None:
        self.attachment = Attachment(None, None, here())

    def compute_root(self) -> None:
        self.attachment = None

    def set_scope(self, scope: str) -> None:
        self.scope = scope

    def pragma(self, var: Any, pragma_type: str, pragma_value: Any = None) -> None:
        self._leaves("pragma", var)
        require_only_hints([pragma_type])

    def prefetch(self, tensor: Any, var: Any, offset: Any) -> None:
        self._leaves("prefetch", var)

    def set_store_predicate(self, predicate: Any) -> None:
        self.store_predicate = native_condition(predicate), here()

    def storage_align(self, axis: Any, factor: int, offset: int) -> None:
        """A hint about the layout of a temporary, which changes no result."""

    def env_threads(self, threads: Any) -> None:
        """A hint about which threads are launched, which changes no result."""

    def double_buffer(self) -> None:
        """A hint about the storage of a temporary, which changes no result."""

    rolling_buffer = double_buffer

    def tensorize(self, var: Any, tensor_intrin: Any) -> NoReturn:
        refuse_tensorize()

    def _mark(self, kind: str, var: Any) -> None:
        (axis,) = self._leaves(kind, var)
        if axis.iter_type == IterVar.CommReduce and kind in ("parallel", "vectorize"):
            problem = f"{kind}: {axis.var} is a reduction axis, so its iterations would race on one total"
            raise ScheduleError(problem, span=here(), hint="`rfactor` gives each iteration its own")
        self.marks[axis.variable] = DeferredCall(
            lambda s, loop: mark(s, loop, kind), [axis], (), here(), bool(kind_of_tag(kind))
        )

    def _reshape(self, run: Callable[..., Sequence[Var]], old: Sequence[IterVar], new: list[IterVar]) -> None:
        start = self._position(old[0]) if old else 0
        self.leaf_iter_vars[start : start + len(old)] = new
        self.all_iter_vars += new
        self.calls.append(DeferredCall(run, old, new, here()))
        for axis in old:
            self.marks.pop(axis.variable, None)

    def _position(self, axis: IterVar) -> int:
        return [leaf.variable for leaf in self.leaf_iter_vars].index(axis.variable)

    def _leaves(self, primitive: str, *axes: Any) -> list[IterVar]:
        leaves = {leaf.expr: leaf for leaf in self.leaf_iter_vars}
        for axis in axes:
            if (variable := getattr(axis, "expr", None)) not in leaves:
                was_one = any(old.expr is variable for old in self.all_iter_vars)
                problem = "has already been split or fused in" if was_one else "is not an axis of"
                raise ScheduleError(
                    f"{primitive}: {getattr(axis, 'var', axis)} {problem} {self}", span=here()
                )
        if len({axis.expr for axis in axes}) < len(axes):
            raise ScheduleError(f"{primitive}: an axis is named twice", span=here())
        return [leaves[axis.expr] for axis in axes]
