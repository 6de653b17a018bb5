"""A GPU kernel's CUDA source, and its schedule with the reason for each choice."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence

from baton.backends.cuda import plans
from baton.backends.cuda.kernels import TEMPLATES
from baton.backends.cuda.plans import Plan, Problem
from baton.backends.cuda.target import CudaTarget
from baton.backends.cuda.templates.contractions import matrices_of
from baton.backends.cuda.templates.multipliers import TensorCores
from baton.backends.cuda.templates.tiles import Arithmetic
from baton.backends.groups import Group
from baton.debug.explain.recorder import Recorder
from baton.debug.explain.schedules import GENERIC, Choice, Estimate, Schedule, nests, why_generic
from baton.loops import Kernel, LoopKind
from baton.runtime.program import Launch, Program
from baton.scalar import Extent

_FUNCTION = re.compile(r"^KERNEL\(\d+\) (\w+)\(.*?^}$", re.MULTILINE | re.DOTALL)
_ESTIMATES_SHOWN = 5

_TEMPLATES = {
    "contraction": "A block computes one tile of a matrix product, through a pipeline in shared memory.",
    "attention": "A block takes some rows of one head from the queries to the result, with their scores.",
}


class CudaView:
    title, lexer = "CUDA", "cuda"

    def __init__(
        self, recorder: Recorder, program: Program, target: CudaTarget, precision: str | None
    ) -> None:
        assert program.device
        self._target, self._precision = target, precision
        functions = {found[1]: found[0] for found in _FUNCTION.finditer(program.device.source)}
        self._launches = {
            symbol: step.launches
            for recorded, segment in zip(recorder.segments, program.segments, strict=True)
            for symbol, step in zip(recorded.plan.symbols, segment.steps, strict=True)
        }
        self.code: Mapping[str, Sequence[str]] = {
            symbol: "\n\n".join(functions[x.function] for x in launches).splitlines()
            for symbol, launches in self._launches.items()
        }

    def arithmetic(self, group: Group) -> Extent:
        return group.arithmetic

    def schedule(self, symbol: str, group: Group, kernel: Kernel) -> Schedule:
        template = TEMPLATES.get(group.contractions)
        name = template.__name__ if template and template(group, self._target, self._precision) else GENERIC
        choices = [Choice("Template", name, _TEMPLATES.get(name) or why_generic(group))]
        if name == "contraction":
            choices += self._product(group)
        return Schedule(name, [*choices, _launches(self._launches[symbol], kernel, name)])

    def _product(self, group: Group) -> Iterator[Choice]:
        (anchor,) = group.anchors
        matrices = matrices_of(group, anchor)
        assert matrices
        how = Arithmetic.of(matrices.dtype, matrices.fold.dtype, self._precision, self._target)
        if how.multiplier is TensorCores:
            why = f"The operands' type, or the precision asked for, allows it. Sums are in {how.total}."
            yield Choice("Arithmetic", f"tensor cores, in {how.operand}", why)
        else:
            why = "Tensor cores need sm_80 or later, and 16-bit floats or a precision that allows narrowing."
            yield Choice("Arithmetic", f"each thread's own, in {how.operand}", why)
        yield _tile(matrices.problem(how), anchor.attrs.get("plan"), self._target)


def _tile(problem: Problem, tuned: tuple[int, ...] | None, target: CudaTarget) -> Choice:
    costs = plans.estimates(problem, target)
    ranked = sorted(costs, key=costs.__getitem__)
    chosen = Plan(*tuned) if tuned else ranked[0]
    why = (
        "The tuning records chose it by measurement. The cost model's estimates were not used."
        if tuned
        else f"The cheapest of {len(costs)} plans, by the cycles that the cost model expects."
    )
    # The best plan of each shape of tile says more than the near ties among pipelines would.
    best = {(plan.rows, plan.columns): plan for plan in reversed(ranked)} | {
        (chosen.rows, chosen.columns): chosen
    }
    shown = [plan for plan in ranked if plan in best.values()]
    estimates = [Estimate(_name(plan), costs[plan], plan == chosen) for plan in shown[:_ESTIMATES_SHOWN]]
    return Choice(
        "Tile", f"{_name(chosen)}, {chosen.stages} stages of {chosen.depth} bytes a row", why, estimates
    )


def _name(plan: Plan) -> str:
    return f"{plan.rows}\N{MULTIPLICATION SIGN}{plan.columns}" + f", sum in {plan.splits}" * (plan.splits > 1)


def _launches(launches: Sequence[Launch], kernel: Kernel, template: str) -> Choice:
    blocks = [
        f"blocks of {x.threads} threads" + f" with {x.shared_bytes:,} shared bytes" * bool(x.shared_bytes)
        for x in launches
    ]
    if template != GENERIC:
        why = "A block's size follows from its tile."
    elif nests(kernel, LoopKind.THREADS):
        why = "A team of threads folds each long reduction together, so that their reads coalesce."
    elif nests(kernel, LoopKind.PARALLEL):
        why = "Each thread has an element, or a few neighbours."
    else:
        why = "It has no loop that threads could share."
    more = " A stage that needs all of the one before it is a launch of its own." * (len(launches) > 1)
    return Choice("Launches", ", then ".join(blocks) or "none", why + more)
