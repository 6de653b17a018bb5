"""The CUDA back end, as tuning sees it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from baton.backends.cuda import packing, plans
from baton.backends.cuda.target import CudaTarget
from baton.backends.cuda.templates.contractions import matrices_of
from baton.backends.cuda.templates.tiles import Arithmetic
from baton.backends.groups import Group
from baton.backends.plans import key_of
from baton.base.errors import DeviceError
from baton.compiler.options import Observer, Options
from baton.graph import Call, Function, Module, Var, substitute
from baton.runtime.cuda.driver import device
from baton.runtime.program import Program
from baton.tuning.backend import Conditions, Planner
from baton.tuning.pipeline import compile_planned, with_blocked_images


def _gpu_name() -> str:
    try:
        return str(device().name)
    except DeviceError:
        return "no GPU"


@dataclass(frozen=True)
class CudaBackend:
    target: CudaTarget
    level: int
    precision: str | None
    is_for_host: bool

    @property
    def conditions(self) -> Conditions:
        return self._conditions_on(_gpu_name())

    def accepts(self, conditions: Conditions) -> bool:
        """Code for a named architecture is meant for another machine, so this one's GPU is not started."""
        return conditions == (self.conditions if self.is_for_host else self._conditions_on(conditions.name))

    def _conditions_on(self, gpu: str) -> Conditions:
        return Conditions(gpu, f"sm_{self.target.architecture}", 1, self.precision, self.level)

    def planned_calls(self, function: Function) -> list[Call]:
        """A product that is too thin for tiles would ignore its plan."""
        return [call for call in packing.planned_calls(function) if self._problem(call)]

    def key_of(self, call: Call) -> str:
        return key_of(call)

    def default_plan(self, call: Call) -> plans.Plan:
        problem = self._problem(call)
        assert problem
        return plans.default_plan(problem, self.target)

    def candidates(self, call: Call) -> Iterable[plans.Plan]:
        return plans.candidates(problem, self.target) if (problem := self._problem(call)) else ()

    def _problem(self, call: Call) -> plans.Problem | None:
        """As the template will see it."""
        packed = packing.packed(call, self.target, self.precision, None)
        product = packed if packed.head is packing.row_products else packed.operands[0]
        params = {x: Var("x", type=x.type) for x in product.operands}
        group = Group(Function(tuple(params.values()), substitute(product, params)))
        if not (m := matrices_of(group, group.anchors[0])):
            return None
        return m.problem(Arithmetic.of(m.dtype, m.fold.dtype, self.precision, self.target))

    def as_in_a_network(self, function: Function) -> Function:
        return with_blocked_images(function, lambda x: int(x.shape[1])) if self.level == 3 else function

    def compile(self, module: Module, planner: Planner, observer: Observer | None = None) -> Program:
        options = Options(self.target, self.level, precision=self.precision)
        return compile_planned(module, options, planner, observer)
