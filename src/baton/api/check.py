"""`baton.check`, which compares a compiled model with the reference and finds the step at fault."""

from __future__ import annotations

import contextlib
import functools
import os
import pickle
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from baton.api.compile import (
    check_options,
    checked_keywords,
    checked_module,
    checked_passes,
    checked_typical,
    compile,
    read_records,
    symbolic_extents,
)
from baton.api.inputs import all_inputs
from baton.api.quantizing import with_quantized_weights
from baton.backends.interface import backend_of, parse_target
from baton.base.errors import BatonWarning, InputError
from baton.base.files import as_path, replacing, require_writable
from baton.base.isolation import Failure, Isolated
from baton.base.out_of_memory import reporting_lack_of_memory
from baton.base.overwrites import protecting_inputs
from baton.base.quiet import ignoring_warnings
from baton.compiler.interface import signature_of
from baton.compiler.state import with_state
from baton.debug.case import Case
from baton.debug.check import check_case
from baton.debug.guarded import Crash
from baton.debug.report import Report
from baton.debug.reproducer import name_of, script_of
from baton.debug.trials import Compiling, Passing
from baton.graph import Module
from baton.runtime.made_up import made_up_inputs
from baton.runtime.model import Model, thread_count

_EXTENTS = (7, 1, 32, 224)
"""A symbolic extent with no typical size gets the first of these sizes that the program accepts."""


@reporting_lack_of_memory()
@protecting_inputs()
def check(
    model: Any,
    inputs: Any = None,
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    passes: Iterable[Callable[[Module], Module]] = (),
    seconds: float = 120,
    script: str | os.PathLike[str] | bool = True,
    **options: Any,
) -> Report:
    """Compare the compiled model with the reference. docs/debugging.md describes the report.

    `seconds` limits the shrinking. `script` is where to write one that reproduces a fault: True for a
    temporary file, False for nowhere. The other options are those of `compile`.
    """
    if not isinstance(script, bool):
        require_writable(as_path(script))
    settings, passes = _checked_settings(options), checked_passes(passes)
    target = str(settings["target"])
    threads = thread_count(settings["threads"])
    backend = None if target == "reference" else backend_of(parse_target(target, threads))
    if backend:
        backend.require_device()  # Or a missing or unsuitable GPU would look like a fault of the compiler's.
    # These two change what the model means, so they go into the graph that the reference runs too.
    weights, state = options.pop("weights", None), options.pop("state", None)
    compiling = Compiling(
        lambda x, **more: compile(x, **_options_for(x, options) | more), settings["precision"]
    )
    worker = Isolated()
    if backend and not backend.runs_on_host:
        compiling = replace(compiling, run_apart=functools.partial(_run_by, worker))
    trials = [
        (name_of(x), Passing(functools.partial(checked_module, shapes=None, passes=[x]))) for x in passes
    ]
    module = with_state(checked_module(model, shapes, (), target), state)
    case = _case_of(module, inputs, checked_typical(settings["typical"], module))

    def finished(module: Module) -> Module:
        return with_state(with_quantized_weights(module, weights), state)

    # The pieces of a model are compiled many times, and would repeat its warnings.
    with ignoring_warnings(BatonWarning), contextlib.closing(worker):
        report, guilty = check_case(case, trials, finished, compiling, backend, seconds)
    if report.reduced is None or script is False:
        return report
    options.pop("observer", None)
    text = script_of(
        Case(report.reduced, report.reduced_inputs),
        f"{report.blame}: {report.reduced_fault}",
        _options_for(report.reduced, options),
        [] if guilty is None else [passes[guilty]],
    )
    path = as_path(os.path.join(tempfile.mkdtemp(prefix="baton-"), "fault.py") if script is True else script)
    with replacing(path) as file:
        file.write(text.encode())
    return replace(report, reproducer=path)


def _options_for(piece: Module, options: Mapping[str, Any]) -> dict[str, Any]:
    """A piece of a model may lack some of the extents that `typical` names."""
    if not options.get("typical"):
        return dict(options)
    names = symbolic_extents(piece)
    return {**options, "typical": {name: int(n) for name, n in options["typical"].items() if name in names}}


def _run_by(worker: Isolated, model: Model, inputs: Sequence[Any], seconds: float) -> list[Any]:
    """Run a model in a fresh process.

    A GPU does not survive a fork, and after one kernel has crashed, every later one would seem to.
    """
    answer = worker.run(pickle.dumps(functools.partial(model.run_in_order, inputs), protocol=5), seconds)
    if isinstance(answer, Failure):
        raise Crash(answer.detail.partition("\n")[0])
    assert isinstance(answer, list)
    return answer


def _checked_settings(options: Mapping[str, Any]) -> dict[str, Any]:
    """Validate the options before any trial, in which a mistake would look like the compiler's."""
    settings = checked_keywords(options)
    check_options(settings["opt_level"], settings["precision"], settings["weights"])
    if settings["tuning"] is not None:
        read_records(as_path(settings["tuning"]))
    return settings


def _case_of(module: Module, inputs: Any, typical: Mapping[str, int]) -> Case:
    specs = signature_of(module.main).inputs
    if inputs is not None:
        return Case(module, all_inputs(module, inputs))
    if any(spec.is_sequence or spec.is_optional for spec in specs):
        raise InputError("only tensors can be made up, not sequences or optionals", hint="pass the inputs")
    if all(isinstance(n, int) for spec in specs for n in spec.shape):
        return Case(module, made_up_inputs(specs, {}))
    for extent in _EXTENTS:
        shapes = {
            spec.name: [n if isinstance(n, int) else typical.get(n, extent) for n in spec.shape]
            for spec in specs
        }
        try:
            (case := Case(module, made_up_inputs(specs, shapes))).outputs()
            return case
        except InputError as error:
            error.hint, refusal = (
                "made-up inputs do not suit this model; pass real ones, or their shapes",
                error,
            )
    raise refusal
