"""Put a case to the test: compile and run it, or apply one of the user's passes to it."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from baton.base.errors import BatonError, UnsupportedError
from baton.base.out_of_memory import OutOfMemoryError
from baton.compiler.interface import signature_of
from baton.debug.case import Case, tensors_among
from baton.debug.guarded import run_guarded
from baton.debug.retracing import retraced
from baton.debug.rounding import Oracle, largest_error
from baton.graph import Module
from baton.runtime.model import Model, StatefulModel

SURE, QUICK = 8, 3
"""Pairs of disturbed runs: for a verdict, and for a step of a search."""

_SECONDS_TO_HANG = 20


@dataclass(frozen=True)
class Finding:
    fault: str | None = None
    output: int | None = None
    """The one that is wrong, if that is the fault."""
    error: Exception | None = None
    """What stopped the compiler or the pass, if that is the fault."""
    largest_error: float = 0.0
    is_close: bool = False
    """Whether the outputs are within the tolerance of a single operator."""

    def is_like(self, other: Finding) -> bool:
        """Whether it could be the same fault. A stray access may crash one program and not another."""
        return self.fault is not None and type(self.error) is type(other.error)


class Trial(Protocol):
    def __call__(self, case: Case, pairs: int = QUICK) -> Finding:
        """It raises a `BatonError` if the case is not one that can be run at all."""


@dataclass(frozen=True)
class Compiling:
    compile: Callable[..., Model]
    """`baton.compile`, with the user's options for defaults."""
    precision: str | None
    run_apart: Callable[[Model, Sequence[Any], float], list[Any]] = run_guarded
    """Runs a model on inputs, for at most so many seconds, where a crash harms nothing."""

    def __call__(self, case: Case, pairs: int = QUICK) -> Finding:
        start = time.perf_counter()
        oracle = Oracle(case, self.precision, pairs)
        patience = _SECONDS_TO_HANG + 100 * (time.perf_counter() - start)
        try:
            model = self.compile(case.module)
        except (UnsupportedError, OutOfMemoryError):
            raise
        except Exception as error:  # The reference has run it, so it is not the program that is wrong.
            return _stopped("compiling", error)
        try:
            actual = tensors_among(self.run_apart(model, [*case.inputs.values()], patience))
        except UnsupportedError:
            raise
        except BatonError as error:
            return Finding(error.message)
        if isinstance(model, StatefulModel):
            oracle.allow(_as_kept(model, oracle.expected))
        found = _compared(oracle, actual)
        if found.fault and pairs == SURE and case.is_dataflow and case.calls:
            with contextlib.suppress(BatonError):
                oracle.allow(retraced(case, self.run))
                return _compared(oracle, actual)
        return found

    def run(self, case: Case, **options: Any) -> list[Any]:
        model = self.compile(case.module, **options)
        return tensors_among(self.run_apart(model, [*case.inputs.values()], _SECONDS_TO_HANG))


@dataclass(frozen=True)
class Passing:
    """The reference alone runs the program, before the pass and after it."""

    apply: Callable[[Module], Module]

    def after(self, case: Case) -> Case:
        module = self.apply(case.module)
        names = [spec.name for spec in signature_of(module.main).inputs]
        if new := [name for name in names if name not in case.inputs]:
            raise BatonError(f"it adds the input {new[0]!r}, which has no value")
        return Case(module, {name: case.inputs[name] for name in names})

    def __call__(self, case: Case, pairs: int = QUICK) -> Finding:
        oracle = Oracle(case, None, pairs)
        try:
            changed = Oracle(self.after(case), None, pairs)
        except Exception as error:
            return _stopped("the pass", error)
        found = _compared(oracle, changed.expected)
        # A pass may choose narrower types, and then it is its own result that rounds more.
        return Finding() if found.fault and not changed.difference(oracle.expected) else found


def _as_kept(model: StatefulModel, outputs: Sequence[Any]) -> list[Any]:
    """Round each state to the dtype that a session keeps it in, which `precision` may have narrowed."""
    if any(spec.is_sequence or spec.is_optional for spec in model.outputs):
        return list(outputs)
    pairs = zip(model.inputs, model.inner.inputs, strict=False)
    kept = {model.state[spec.name]: inner.dtype for spec, inner in pairs if spec.name in model.state}
    named = zip(model.outputs, outputs, strict=True)
    return [x.astype(kept.get(spec.name, x.dtype)).astype(x.dtype) for spec, x in named]


def _compared(oracle: Oracle, actual: list[Any]) -> Finding:
    error = largest_error(actual, oracle.expected)
    if oracle.is_close(actual):
        return Finding(largest_error=error, is_close=True)
    if found := oracle.difference(actual):
        return Finding(found.text, found.output, largest_error=error)
    return Finding(largest_error=error)


def _stopped(what: str, error: Exception) -> Finding:
    message = error.message if isinstance(error, BatonError) else error
    return Finding(f"{what} raised {type(error).__name__}: {message}", error=error)
