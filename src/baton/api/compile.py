"""`baton.compile`."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from baton.api.sources import module_of
from baton.backends.cpu.target import CpuTarget
from baton.backends.cuda.target import CudaTarget
from baton.base.errors import BatonError, UnsupportedError, did_you_mean
from baton.base.files import as_path
from baton.base.out_of_memory import reporting_lack_of_memory
from baton.base.overwrites import announce_input, protecting_inputs
from baton.compiler.interface import require_tensors
from baton.compiler.options import Observer, Options
from baton.compiler.pipeline import compile_module
from baton.compiler.reference import reference_model
from baton.graph import Module
from baton.graph.inference import infer_types
from baton.runtime.model import Model, NativeModel, thread_count
from baton.tuning import records
from baton.tuning.backend import Backend
from baton.tuning.choices import compile_tuned
from baton.tuning.cpu import CpuBackend, host_name
from baton.tuning.cuda import CudaBackend


@reporting_lack_of_memory()
def compile(
    model: Any,
    target: str = "cpu",
    *,
    opt_level: int = 3,
    shapes: Mapping[str, Sequence[int]] | None = None,
    threads: int | None = None,
    precision: str | None = None,
    tuning: str | os.PathLike[str] | None = None,
    passes: Iterable[Callable[[Module], Module]] = (),
    observer: Observer | None = None,
) -> Model:
    """Compile a path, an `onnx.ModelProto` or a graph module. docs/interface.md describes the options."""
    check_options(opt_level, precision)
    if target == "reference":
        return reference_model(checked_module(model, shapes, passes))
    with protecting_inputs() as sources:
        if tuning is None:
            options = Options(
                target_of(str(target), thread_count(threads)),
                opt_level,
                precision=precision,
                observer=observer or Observer(),
            )
            program = compile_module(checked_module(model, shapes, passes, target), options)
        else:
            backend = backend_for(str(target), threads, opt_level, precision)
            found = read_records(path := as_path(tuning))
            program = compile_tuned(
                backend, checked_module(model, shapes, passes, target), path, found, observer
            )
    return NativeModel(program, threads, sources)


def read_records(path: Path) -> list[records.Record]:
    announce_input(path)
    return records.read(path)


def check_options(opt_level: int, precision: str | None) -> None:
    if opt_level not in range(4):
        raise BatonError(f"opt_level must be 0, 1, 2 or 3, not {opt_level!r}")
    if precision not in (None, "bf16", "fp16", "tf32"):
        raise BatonError(f"precision must be None, 'bf16', 'fp16' or 'tf32', not {precision!r}")


def checked_keywords(given: Mapping[str, Any], *besides: str, **further: Any) -> dict[str, Any]:
    """Return the keywords to hand on to `compile`, with its defaults filled in.

    The caller sets the ones `besides` itself, and takes the `further` ones, which come with their defaults.
    """
    parameters = inspect.signature(compile).parameters
    defaults = {name: x.default for name, x in parameters.items() if name not in ("model", *besides)}
    defaults |= further
    for name in given.keys() - defaults.keys():
        hint = did_you_mean(name, defaults) or f"the options are {', '.join(defaults)}"
        raise BatonError(f"there is no option {name!r}", hint=hint)
    return defaults | dict(given)


def checked_passes(passes: Iterable[Callable[[Module], Module]]) -> list[Callable[[Module], Module]]:
    passes = list(passes) if isinstance(passes, Iterable) else passes
    if not isinstance(passes, list) or not all(map(callable, passes)):
        raise BatonError(f"passes must be a list of functions from module to module, not {passes!r}")
    return passes


def checked_module(
    model: Any,
    shapes: Mapping[str, Sequence[int]] | None,
    passes: Iterable[Callable[[Module], Module]],
    target: str = "cpu",
) -> Module:
    """Return the model as a graph, after the user's passes."""
    passes, module = checked_passes(passes), module_of(model, shapes, target)
    for users_pass in passes:
        if code := getattr(users_pass, "__code__", None):
            announce_input(code.co_filename)
        module = users_pass(module)
        if not isinstance(module, Module):
            name = getattr(users_pass, "__name__", users_pass)
            raise BatonError(f"the pass {name} must return a module, not {module!r}")
        module = infer_types(module)
    require_tensors(module.main)
    return module


def backend_for(target: str, threads: int | None, opt_level: int, precision: str | None) -> Backend:
    if isinstance(found := target_of(target, thread_count(threads)), CudaTarget):
        return CudaBackend(found, int(opt_level), precision, is_for_host="sm_" not in target)
    return CpuBackend(found, int(opt_level), precision, host_name())


def target_of(text: str, cores: int) -> CpuTarget | CudaTarget:
    return CudaTarget.parse(text) if CudaTarget.is_named_by(text) else cpu_target(text, cores)


def cpu_target(text: str, cores: int) -> CpuTarget:
    kind = next(iter(text.split()), "")
    if kind in ("cpu", "llvm", "c"):
        return CpuTarget.parse(text, cores)
    hint = (
        did_you_mean("cuda" if kind == "gpu" else kind, ["cpu", "cuda", "llvm", "reference"])
        or "the targets are 'cpu', 'cuda', 'reference' and 'llvm ...'"
    )
    raise UnsupportedError(f"there is no target {text!r}", hint=hint)
