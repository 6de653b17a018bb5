"""`baton.explain`, which writes a page about a model's kernels, times, passes and memory."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from numbers import Real
from pathlib import Path
from typing import Any

from baton.api.compile import checked_keywords, checked_passes, compile
from baton.api.inputs import given_inputs
from baton.backends.interface import Backend, backend_of, parse_target
from baton.base.errors import BatonError, InputError, UnsupportedError, warn
from baton.base.files import as_path, replacing, require_writable
from baton.base.out_of_memory import reporting_lack_of_memory
from baton.base.overwrites import protecting_inputs
from baton.debug.explain.recorder import Recorder
from baton.debug.explain.rendering import page_of
from baton.debug.explain.report import report_of
from baton.debug.explain.schedules import TargetView
from baton.debug.explain.timing import Timing, measure
from baton.runtime.made_up import made_up_inputs
from baton.runtime.model import Model, NativeModel, native_of


@reporting_lack_of_memory()
@protecting_inputs()
def explain(
    model: Any,
    output: str | os.PathLike[str] = "report.html",
    *,
    inputs: Any = None,
    seconds: float = 2.0,
    **options: Any,
) -> Path:
    """Compile a model, time it for about `seconds`, and write the page that docs/explain.md describes.

    `inputs` are by name or by position, and made up if there are none. The other options are `compile`'s.
    """
    path, recorder = as_path(output), Recorder()
    _check_arguments(path, seconds, options)
    options["passes"] = recorder.between(checked_passes(options.get("passes", ())))
    whole = compile(model, **options, observer=recorder)
    compiled = native_of(whole)

    target = parse_target(str(options.get("target", "cpu")), compiled.threads)
    backend = backend_of(target, options.get("opt_level", 3), options.get("precision"))
    view = TargetView(recorder, backend)
    given = _inputs_of(whole, inputs, options.get("typical"))
    timing = _timing(compiled, given, backend, seconds, are_made_up=inputs is None)
    title = Path(model).name if isinstance(model, str | os.PathLike) else path.stem
    page = page_of(report_of(compiled, recorder, view, given, timing), title, _description(backend, options))
    with replacing(path) as file:
        file.write(page.encode(errors="replace"))
    return path


def _check_arguments(path: Path, seconds: float, options: Mapping[str, Any]) -> None:
    """Refuse bad arguments now, rather than after a long compilation."""
    checked_keywords(options, "observer")
    if not (isinstance(seconds, Real) and 0 <= seconds < math.inf):
        raise BatonError(f"seconds must be a number, 0 or more, not {seconds!r}")
    if options.get("target") == "reference":
        raise UnsupportedError("the reference target has no kernels to explain", hint="use the target 'cpu'")
    require_writable(path)


def _inputs_of(model: Model, inputs: Any, typical: Mapping[str, int] | None) -> dict[str, Any]:
    if inputs is not None:
        given = given_inputs(native_of(model).program.entries[0].as_written, inputs, model.state)
    elif _takes_tensors(model):
        given = made_up_inputs(model.inputs, {}, typical=typical)
    else:
        return {}
    return model.compiled_call(given)[1]


def _takes_tensors(model: Model) -> bool:
    return not any(spec.is_sequence or spec.is_optional for spec in model.inputs)


def _timing(
    model: NativeModel,
    inputs: Mapping[str, Any],
    backend: Backend[Any],
    seconds: float,
    are_made_up: bool,
) -> Timing:
    if not seconds:
        return Timing("No time was allowed for it.")
    try:
        _ = model.machine
    except BatonError as error:
        return Timing(f"The model cannot run on this machine: {error.message}.")
    if are_made_up and not _takes_tensors(model):
        return _for_want_of_inputs("Only tensors can be made up, not sequences or optionals")
    try:
        return measure(model, inputs, backend, seconds)
    except InputError as error:
        if not are_made_up:
            raise
        return _for_want_of_inputs(f"Made-up inputs do not suit the model: {error.message}")


def _for_want_of_inputs(reason: str) -> Timing:
    warn(f"the report has no times. {reason}. Give real inputs", None)
    return Timing(f"{reason}. Give real inputs.")


def _description(backend: Backend[Any], options: Mapping[str, Any]) -> str:
    parts = [
        str(backend),
        not backend.is_for_this_machine and options["target"],
        f"level {options.get('opt_level', 3)}",
        options.get("precision"),
        options.get("weights") and f"{options['weights']} weights",
        options.get("tuning") and f"tuned by {Path(options['tuning']).name}",
    ]
    return " \N{MIDDLE DOT} ".join(map(str, filter(None, parts)))
