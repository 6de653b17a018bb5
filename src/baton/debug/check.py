"""Check a program from end to end; on a fault, shrink it and name the step."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from baton.backends.interface import Backend
from baton.base.accuracy import TOLERANCE
from baton.base.span import Span
from baton.base.steps import CompilerPart
from baton.debug.case import Case, tensors_among
from baton.debug.culprit import Blame, blame, faulty_segment
from baton.debug.reduce import faulty_piece, reductions
from baton.debug.report import Report
from baton.debug.trials import SURE, Compiling, Finding, Passing, Trial
from baton.graph import Attrs, Module, Operator
from baton.graph.reference import Value, apply_operator


def check_case(
    case: Case,
    passes: Sequence[tuple[str, Passing]],
    finished: Callable[[Module], Module],
    compiling: Compiling,
    backend: Backend[Any] | None,
    seconds: float,
) -> tuple[Report, int | None]:
    """The report, and the position of the user's pass that is at fault, if one is.

    What is compiled is the program after the passes, and then `finished`.
    """
    report = Report(operators=len(case.calls), first_non_finite=first_non_finite(case))
    for position, (name, passing) in enumerate(passes):
        shown, finding = _tried(case, passing)
        if finding.fault:
            small = _reduced(shown, passing, finding, seconds)
            return _of_fault(report, finding, *small, Blame(CompilerPart("pass", name))), position
        case = passing.after(case)
    case, finding = _tried(replace(case, module=finished(case.module)), compiling)
    if not finding.fault:
        return replace(report, largest_error=finding.largest_error, has_grown=not finding.is_close), None
    if not case.is_dataflow:
        case = faulty_segment(case, compiling) or case
    case, last, is_cut_short = _reduced(case, compiling, finding, seconds)
    return _of_fault(report, finding, case, last, is_cut_short, blame(case, compiling, last, backend)), None


def _tried(case: Case, trial: Trial) -> tuple[Case, Finding]:
    """A program that magnifies rounding would hide a small fault, so then its pieces are tried too."""
    finding = trial(case, SURE)
    is_doubtful = not (finding.fault or finding.is_close) and case.is_dataflow
    if is_doubtful and (piece := faulty_piece(case, trial, SURE)):
        return piece, trial(piece, SURE)
    return case, finding


def _reduced(case: Case, trial: Trial, finding: Finding, seconds: float) -> tuple[Case, Finding, bool]:
    """The search judges quickly, so its result is judged again. The last says whether its time ran out."""
    start = time.monotonic()
    cases = reductions(case, trial, finding, seconds) if case.is_dataflow and seconds else [case]
    is_cut_short = 0 < seconds <= time.monotonic() - start
    for smaller in reversed(cases[1:]):
        if (found := trial(smaller, SURE)).fault:
            return smaller, found, is_cut_short
    return case, finding, is_cut_short


def _of_fault(
    report: Report, finding: Finding, small: Case, last: Finding, is_cut_short: bool, found: Blame
) -> Report:
    return replace(
        report,
        fault=finding.fault,
        largest_error=finding.largest_error,
        culprit=found.step.name,
        kind=found.step.kind,
        blame=f"{found.step}, in {found.within}" if found.within else str(found.step),
        reduced=small.module,
        reduced_inputs=small.inputs,
        reduced_fault=last.fault,
        is_cut_short=is_cut_short,
    )


def first_non_finite(case: Case) -> str | None:
    """The first operator that makes a NaN from numbers, or an infinity from finite ones, on the reference."""
    found: list[str] = []

    def watch(op: Operator, values: Sequence[Value], attrs: Attrs, span: Span | None) -> Value:
        result = apply_operator(op, values, attrs, span)
        if not (found or op.on_containers) and (worst := _worst(result)) and worst > _worst(tuple(values)):
            made = "an infinity" if worst == _INFINITE else "a NaN"
            found.append(
                f"{op.short_name} is the first operator to make {made}" + (f", at {span}" if span else "")
            )
        return result

    case.outputs(watch)
    return next(iter(found), None)


_FINITE, _INFINITE, _NAN = range(3)


def _worst(value: Any) -> int:
    with np.errstate(invalid="ignore"):
        odd = [x for x in tensors_among(value) if x.dtype.name in TOLERANCE and not np.isfinite(x).all()]
        return _NAN if any(np.isnan(x).any() for x in odd) else _INFINITE if odd else _FINITE
