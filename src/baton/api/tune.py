"""`baton.tune`, the autotuner."""

from __future__ import annotations

import contextlib
import functools
import numbers
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from baton.api.compile import check_options, checked_module, checked_typical, tunable_for
from baton.api.inputs import all_inputs
from baton.api.quantizing import with_quantized_weights
from baton.base.errors import BatonError, InputError, UnsupportedError, warn
from baton.base.files import as_path, is_stream, require_writable
from baton.base.out_of_memory import reporting_lack_of_memory
from baton.base.overwrites import protecting_inputs
from baton.compiler.interface import signature_of
from baton.compiler.state import with_state
from baton.graph import Module
from baton.runtime.made_up import made_up_inputs
from baton.tuning import records as record_files
from baton.tuning.cluster import ClusterRunner
from baton.tuning.runners import LocalRunner
from baton.tuning.session import Limits, Report, Session


@reporting_lack_of_memory()
@protecting_inputs()
def tune(
    model: Any,
    records: str | os.PathLike[str],
    target: str = "cpu",
    *,
    seconds: float = 300,
    trials: int | None = None,
    timeout: float = 30,
    inputs: Any = None,
    scheduler: str | None = None,
    progress: Callable[[Report], object] | None = None,
    opt_level: int = 3,
    shapes: Mapping[str, Sequence[int]] | None = None,
    typical: Mapping[str, int] | None = None,
    threads: int | None = None,
    precision: str | None = None,
    weights: str | None = None,
    state: Mapping[str, str] | None = None,
    passes: Iterable[Callable[[Module], Module]] = (),
) -> Report:
    """Measure plans for a model's kernels into the file `records`, for `compile(tuning=records)`.

    docs/tuning.md describes the options.
    """
    path, limits = as_path(records), _limits(seconds, trials, timeout)
    check_options(opt_level, precision, weights)
    if target == "reference":
        raise UnsupportedError("the reference target has no kernels to tune")
    open_tunable = functools.partial(tunable_for, str(target), threads, opt_level, precision)
    open_tunable()  # A target that cannot be tuned is refused before the model is read.
    require_writable(path)
    if is_stream(path):
        raise BatonError(f"cannot keep tuning records in {path}: it is not a file that can be read back")
    # State changes no kernel that has plans, so the model is measured as a plain function of it.
    module = with_state(with_quantized_weights(checked_module(model, shapes, passes, target), weights), state)
    sizes = checked_typical(typical, module)
    open_tunable = functools.partial(open_tunable, typical=sizes)
    history = record_files.read(path) if path.exists() else []
    specs = signature_of(module.main).inputs
    arrays = _examples(module, inputs, sizes)
    extents = {
        symbol: n
        for spec in specs
        for symbol, n in zip(spec.shape, getattr(arrays[spec.name], "shape", ()), strict=False)
        if isinstance(symbol, str)
    }
    record_files.append(path)  # A file that cannot be written is found out before the work.
    runner = ClusterRunner(scheduler, open_tunable) if scheduler else LocalRunner(open_tunable())
    with contextlib.closing(runner):
        return Session(module, runner, path, limits, progress or (lambda _: None)).run(
            history, arrays, extents
        )


def _limits(seconds: Any, trials: Any, timeout: Any) -> Limits:
    if not isinstance(seconds, numbers.Real) or not 0 <= float(seconds) <= 1e6:
        raise BatonError(f"seconds must be a number from 0 to a million, not {seconds!r}")
    if not isinstance(timeout, numbers.Real) or not 0 < float(timeout) <= 1e5:
        raise BatonError(f"timeout must be a positive number of seconds, up to 100000, not {timeout!r}")
    if trials is not None and (not isinstance(trials, numbers.Integral) or int(trials) < 0):
        raise BatonError(f"trials must be None or a whole number, not {trials!r}")
    return Limits(float(seconds), None if trials is None else int(trials), float(timeout))


def _examples(module: Module, inputs: Any, typical: Mapping[str, int]) -> dict[str, Any]:
    specs = signature_of(module.main).inputs
    if inputs is not None:
        pairs = zip(specs, all_inputs(module, inputs).values(), strict=True)
        return {s.name: list(x) if s.is_sequence and x is not None else x for s, x in pairs}
    for spec in specs:
        if spec.is_sequence:
            raise InputError(f"cannot make up a value for {spec}", hint="pass `inputs`")
    if symbols := {n: 1 for spec in specs for n in spec.shape if isinstance(n, str) and n not in typical}:
        warn(f"tuning with {', '.join(symbols)} as 1; give inputs of the usual size, or fix the shapes", None)
    return made_up_inputs(specs, {}, typical=typical)
