"""Name the step that breaks a small program.

Leaving a step out proves little: the fault also goes when an innocent step no longer leads to the guilty one.
So each stage's result is evaluated, the graph after every pass and then every kernel, and the first that is
wrong is blamed. Only within a stage are rules left out one at a time.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from baton import loops, scalar
from baton.backends.groups import Group
from baton.backends.interface import Backend
from baton.base.dtype import Array
from baton.base.errors import BatonError, InternalError
from baton.base.span import Span
from baton.base.steps import CompilerPart, watching
from baton.compiler.options import Observer
from baton.debug.case import Case, tensors_among
from baton.debug.rounding import Oracle
from baton.debug.segments import Lowered
from baton.debug.trials import SURE, Compiling, Finding
from baton.graph import Apply, Attrs, Function, Operator, Tuple, Var, walk
from baton.graph.module import STATE
from baton.graph.reference import Value, apply_definition, apply_operator, type_of_value
from baton.graph.types import tensor_type, tensors_in
from baton.loops import Kernel, ir
from baton.loops.simplify import simplify
from baton.scalar.simplify import RULES

LOWERING, CODE_GENERATION, ASSEMBLY = (
    CompilerPart("stage", x) for x in ("lowering", "code generation", "assembly")
)

_MOST_EVALUATED = 100_000
"""Operations. The loop evaluator takes some seconds for so many."""

_SIMPLIFICATIONS = [CompilerPart("rule", rule.name) for rule in RULES]


@dataclass(frozen=True)
class Blame:
    step: CompilerPart
    within: str | None = None


class _Passes(Observer):
    """The graph after each pass, as far as the compiler gets."""

    def __init__(self, case: Case, trial: Compiling, without: Sequence[CompilerPart] = ()) -> None:
        self.results: list[tuple[str, Function, list[CompilerPart]]] = []
        self.unfinished: str | None = None
        with watching(without) as self.taken, contextlib.suppress(Exception):
            trial.compile(case.module, observer=self)

    def before_pass(self, name: str, function: Function) -> None:
        self.unfinished = name
        self.taken.clear()

    def after_pass(self, name: str, function: Function) -> None:
        self.results.append((name, function, list(self.taken)))
        self.unfinished = None

    def before_machine_code(self, llvm_ir: str) -> None:
        raise BatonError("only the passes are wanted")


def faulty_segment(case: Case, trial: Compiling) -> Case | None:
    """The first straight-line part that goes wrong by itself."""
    with contextlib.suppress(BatonError):
        return next((segment for segment in Lowered(case).cases if trial(segment).fault), None)
    return None


def blame(case: Case, trial: Compiling, finding: Finding, backend: Backend[Any] | None) -> Blame:
    if finding.error:
        return _for_error(case, trial, finding.error)
    try:
        lowered = Lowered(case)
    except Exception:
        return Blame(LOWERING)
    if Oracle(case, trial.precision, SURE).difference(lowered.outputs):
        return Blame(LOWERING)
    case = next((segment for segment in lowered.cases if trial(segment).fault), case)
    if STATE in case.module.main.attrs:  # No segment goes wrong without it.
        return Blame(CompilerPart("stage", "keeping state"))
    if not case.is_dataflow:
        return Blame(ASSEMBLY)
    passes = _Passes(case, trial)
    return _Search(trial, backend).among_passes(case, passes) or _Search(trial, backend).among_kernels(
        Case.of(passes.results[-1][1], [*case.inputs.values()])
    )


def _for_error(case: Case, trial: Compiling, error: Exception) -> Blame:
    passes, step = _Passes(case, trial), error.step if isinstance(error, InternalError) else None
    within = passes.unfinished and f"the pass {passes.unfinished}"
    if step and step.startswith("the rule "):
        return Blame(CompilerPart("rule", step.removeprefix("the rule ")), within)
    if passes.unfinished:
        rule = _last_needed(list(passes.taken), lambda x: _Passes(case, trial, [x]).unfinished is not None)
        return Blame(rule, within) if rule else Blame(CompilerPart("pass", passes.unfinished))
    if not passes.results:
        return Blame(LOWERING)
    if step and step.startswith("scheduling "):
        return Blame(CompilerPart("stage", "scheduling"), step.removeprefix("scheduling "))
    return Blame(CODE_GENERATION, step)


def _last_needed(
    steps: Sequence[CompilerPart], stays_wrong_without: Callable[[CompilerPart], bool]
) -> CompilerPart | None:
    """Earlier rules may be needed too, but only to prepare the ground."""
    return next((x for x in reversed(steps) if x.kind == "rule" and not stays_wrong_without(x)), None)


@dataclass(frozen=True)
class _Search:
    trial: Compiling
    backend: Backend[Any] | None

    @property
    def _templates(self) -> list[CompilerPart]:
        return (
            [CompilerPart("template", x.__name__) for x in self.backend.templates.values()]
            if self.backend
            else []
        )

    def among_passes(self, case: Case, passes: _Passes) -> Blame | None:
        oracle, inputs = Oracle(case, self.trial.precision, SURE), [*case.inputs.values()]

        def is_wrong(function: Function) -> bool:
            return _is_wrong(oracle, lambda: Case.of(function, inputs).outputs(self._apply))

        def stays_wrong_without(position: int, rule: CompilerPart) -> bool:
            results = _Passes(case, self.trial, [rule]).results
            return len(results) <= position or is_wrong(results[position][1])

        before = None
        for position, (name, function, rules) in enumerate(passes.results):
            if function is not before and is_wrong(function):
                if name == "expand_composites" and (op := _misdefined(case, self.trial)):
                    return Blame(op)
                rule = _last_needed(rules, functools.partial(stays_wrong_without, position))
                return Blame(rule, f"the pass {name}") if rule else Blame(CompilerPart("pass", name))
            before = function
        return None

    def among_kernels(self, fused: Case) -> Blame:
        steps = [n for n in walk(fused.module.main.body) if isinstance(n, Apply)]
        values = fused.values([x for step in steps for x in step.args], self._apply)
        for step in steps:
            assert isinstance(step.function, Function)
            if found := self._of_kernel(step.function, [values[x] for x in step.args], fused.extents):
                return found
        return Blame(CODE_GENERATION if len(steps) == 1 else ASSEMBLY)

    def _of_kernel(
        self, group: Function, inputs: list[Array], extents: dict[scalar.Var, int]
    ) -> Blame | None:
        case = _as_case(group, inputs, extents)
        oracle, within = (
            Oracle(case, self.trial.precision, SURE, self._apply),
            f"the kernel {Group(group).name}",
        )

        def fails_alone() -> bool:
            level = 3 if isinstance(group.body, Tuple) else 1  # Only then are several outputs one kernel.
            return _is_wrong(oracle, lambda: self.trial.run(case, opt_level=level))

        if self.backend is None or not self.backend.runs_on_host:
            return Blame(CODE_GENERATION, within) if fails_alone() else None
        with watching() as taken:
            kernel = self.backend.kernel_of(Group(group))
        template = next(step for step in taken if step.kind == "template")
        is_small = _work(case) <= _MOST_EVALUATED

        def is_wrong(stage: Callable[[], Kernel], *without: CompilerPart) -> bool:
            with watching(without):
                return _is_wrong(oracle, lambda: _evaluated(stage(), inputs, oracle.expected, extents))

        for stage, owner in _stages(group, kernel, template, self.backend) if is_small else ():
            with watching() as taken:
                stage()
            if is_wrong(stage):
                rule = _last_needed(list(taken), functools.partial(is_wrong, stage))
                return Blame(rule or _misdefined(case, self.trial) or owner, within)
        if not fails_alone():
            return None

        def fails_without(step: CompilerPart) -> bool:
            with watching([step]):
                return fails_alone()

        with watching() as taken:
            fails_alone()
        if rule := _last_needed([step for step in taken if step in _SIMPLIFICATIONS], fails_without):
            return Blame(rule, within)
        is_its_fault = not is_small and template in self._templates and not fails_without(template)
        return Blame(template if is_its_fault else CODE_GENERATION, within)

    def _apply(self, op: Operator, values: Sequence[Value], attrs: Attrs, span: Span | None) -> Value:
        """A packed contraction has no reference. A large one is compiled, as plainly as can be."""
        if (
            op.reference
            or op.is_composite
            or _work(alone := _alone(op, values, attrs)) <= _MOST_EVALUATED // 4
        ):
            return apply_operator(op, values, attrs, span)
        with watching([*self._templates, *_SIMPLIFICATIONS]):
            results = self.trial.run(alone, opt_level=0)
        return tuple(results) if len(results) > 1 else results[0]


def _stages(
    group: Function, kernel: Kernel, template: CompilerPart, backend: Backend[Any]
) -> Iterator[tuple[Callable[[], Kernel], CompilerPart]]:
    """The forms of a kernel that the loop evaluator can run, and what makes each."""
    yield lambda: backend.kernel_of(Group(group)), template
    yield lambda: simplify(kernel), CompilerPart("pass", "simplify_loops")
    yield (
        lambda: replace(kernel, body=ir.map_exprs(kernel.body, backend.legalized)),
        CODE_GENERATION,
    )


def _misdefined(case: Case, trial: Compiling) -> CompilerPart | None:
    """An operator whose definition and reference disagree on the operands that it has here."""
    found: list[CompilerPart] = []

    def compare(op: Operator, values: Sequence[Value], attrs: Attrs, span: Span | None) -> Value:
        if op.reference and all(isinstance(x, np.ndarray) for x in values):
            alone = _alone(op, values, attrs)
            if (op.is_composite or _work(alone) <= _MOST_EVALUATED) and _is_wrong(
                Oracle(alone, trial.precision, SURE),
                lambda: tensors_among(apply_definition(op, values, attrs)),
            ):
                found.append(CompilerPart("operator", op.name))
        return apply_operator(op, values, attrs, span)

    case.outputs(compare)
    return next(iter(found), None)


def _is_wrong(oracle: Oracle, outputs: Callable[[], Sequence[Array]]) -> bool:
    try:
        actual = outputs()
    except Exception:  # Broken IR can fail in any way.
        return True
    return oracle.difference(actual) is not None


def _alone(op: Operator, values: Sequence[Any], attrs: Attrs) -> Case:
    params = tuple([Var("x", type=type_of_value(x)) for x in values])
    return Case.of(Function(params, op.call(params, attrs, None)), [np.asarray(x, order="C") for x in values])


def _as_case(group: Function, inputs: list[Array], extents: dict[scalar.Var, int]) -> Case:
    """With one more input, which has the values of the symbols."""
    witness = Var("extents", type=tensor_type([0, *extents], "bool"))
    arrays = [*(np.asarray(x, order="C") for x in inputs), np.zeros([0, *extents.values()], bool)]
    return Case.of(Function((*group.params, witness), group.body), arrays)


def _work(case: Case) -> int:
    shapes = [t.shape for call in case.calls if call.type for t in tensors_in(call.type)]
    extents: dict[Any, int] = case.extents
    elements: int = sum([scalar.evaluate(scalar.volume(shape), extents) for shape in shapes])
    return int(elements + Group(case.module.main).operations)


def _evaluated(
    kernel: Kernel, inputs: list[Array], like: list[Array], extents: dict[scalar.Var, int]
) -> list[Array]:
    outputs = [np.full(x.shape, 77).astype(x.dtype) for x in like]
    symbols = [extents[x] for x in kernel.params if isinstance(x, scalar.Var)]
    with np.errstate(all="ignore"):
        loops.run(kernel, [*inputs, *outputs, *symbols], extents)
    return outputs
