"""`baton.compile`, and the checks of the options that other public functions share with it."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

from baton.api.quantizing import with_quantized_weights
from baton.api.sources import module_of
from baton.backends.interface import backend_of, parse_target
from baton.base.errors import BatonError, did_you_mean
from baton.base.files import as_path
from baton.base.out_of_memory import reporting_lack_of_memory
from baton.base.overwrites import announce_input, protecting_inputs
from baton.compiler.interface import require_tensors
from baton.compiler.options import Observer, Options
from baton.compiler.pipeline import compile_module, compile_with_state
from baton.compiler.reference import reference_model
from baton.compiler.state import prepare_state, state_of
from baton.graph import Module
from baton.graph.inference import infer_types
from baton.graph.module import INITIAL_STATE
from baton.graph.types import symbols_in
from baton.runtime.model import Model, StatefulModel, model_of, thread_count
from baton.scalar import LARGEST_EXTENT
from baton.tuning import records
from baton.tuning.choices import planning_by
from baton.tuning.tunable import Tunable


@reporting_lack_of_memory()
def compile(
    model: Any,
    target: str = "cpu",
    *,
    opt_level: int = 3,
    shapes: Mapping[str, Sequence[int]] | None = None,
    typical: Mapping[str, int] | None = None,
    threads: int | None = None,
    precision: str | None = None,
    weights: str | None = None,
    state: Mapping[str, str] | None = None,
    tuning: str | os.PathLike[str] | None = None,
    passes: Iterable[Callable[[Module], Module]] = (),
    observer: Observer | None = None,
) -> Model:
    """Compile a path, an `onnx.ModelProto` or a graph module. docs/interface.md describes the options."""
    check_options(opt_level, precision, weights)
    if target == "reference":
        checked_typical(typical, module := checked_module(model, shapes, passes, state=state))
        return reference_with_state(with_quantized_weights(module, weights), state)
    with protecting_inputs() as sources, ExitStack() as stack:
        options = Options(parse_target(str(target), thread_count(threads)), opt_level, precision=precision)
        if tuning is not None:
            tunable = tunable_for(str(target), threads, opt_level, precision, measures=False)
            planner = stack.enter_context(planning_by(tunable, path := as_path(tuning), read_records(path)))
            options = replace(options, planner=planner)
        module = with_quantized_weights(
            checked_module(model, shapes, passes, target, defers=True, state=state), weights, threads
        )
        options = replace(options, typical=checked_typical(typical, module), observer=observer or Observer())
        if pairs := state_of(module, state):
            program = compile_with_state(module, pairs, options)
        else:
            program = compile_module(module, options)
    return model_of(program, threads, sources)


def reference_with_state(module: Module, state: Mapping[str, str] | None = None) -> Model:
    """Return the model for the reference target, with the state that is given or that the module declares."""
    if not (pairs := state_of(module, state)):
        return reference_model(module)
    prepared, first = prepare_state(module, pairs, None, rewrites=False), module.functions.get(INITIAL_STATE)
    values = reference_model(Module({"main": first})).run({}) if first else {}
    return StatefulModel(reference_model(prepared.module), prepared.state, lambda: values)


def read_records(path: Path) -> list[records.Record]:
    """Read tuning records, and protect their file from being overwritten by an output."""
    announce_input(path)
    return records.read(path)


def check_options(opt_level: int, precision: str | None, weights: str | None = None) -> None:
    if opt_level not in range(4):
        raise BatonError(f"opt_level must be 0, 1, 2 or 3, not {opt_level!r}")
    if precision not in (None, "autocast", "bf16", "fp16", "tf32", "int8"):
        choices = "None, 'autocast', 'bf16', 'fp16', 'tf32' or 'int8'"
        raise BatonError(f"precision must be {choices}, not {precision!r}")
    if weights not in (None, "int8", "int4"):
        raise BatonError(f"weights must be None, 'int8' or 'int4', not {weights!r}")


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
    defers: bool = False,
    state: Mapping[str, str] | None = None,
) -> Module:
    """Return the model as a graph, after the user's passes. Those may keep it, so it then defers nothing."""
    passes = checked_passes(passes)
    module = module_of(
        model, shapes, target, defers and not passes, state if isinstance(state, Mapping) else ()
    )
    # No function calls it, so a pass might take it for dead code.
    first_values = {name: f for name, f in module.functions.items() if name == INITIAL_STATE}
    for users_pass in passes:
        if code := getattr(users_pass, "__code__", None):
            announce_input(code.co_filename)
        module = users_pass(module)
        if not isinstance(module, Module):
            name = getattr(users_pass, "__name__", users_pass)
            raise BatonError(f"the pass {name} must return a module, not {module!r}")
        module = infer_types(module)
    require_tensors(module.main)
    return replace(module, functions={**module.functions, **first_values})


def symbolic_extents(module: Module) -> list[str]:
    return [x.name for x in symbols_in(*(x.type for x in module.main.params if x.type))]


def checked_typical(typical: Mapping[str, int] | None, module: Module) -> dict[str, int]:
    """Return `typical` as a dict, once each of its names is known to be a symbolic extent of an input."""
    if not isinstance(typical, Mapping | None):
        raise BatonError(f"typical must be a mapping such as {{'sequence': 128}}, not {typical!r}")
    names = symbolic_extents(module)
    for name, size in (typical or {}).items():
        if name not in names:
            hint = did_you_mean(str(name), names) or f"its symbolic extents are: {', '.join(names) or 'none'}"
            raise BatonError(f"typical names {name!r}, which is no symbolic extent of the model", hint=hint)
        if not (isinstance(size, Integral) and 0 < size < LARGEST_EXTENT):
            raise BatonError(f"the typical size of {name!r} must be a whole number, 1 or more, not {size!r}")
    return {name: int(size) for name, size in (typical or {}).items()}


def tunable_for(
    target: str,
    threads: int | None,
    opt_level: int,
    precision: str | None,
    measures: bool = True,
    typical: Mapping[str, int] | None = None,
) -> Tunable:
    """Return the back end and the machine's name that tuning records are matched against.

    Unless it `measures`, a target that names another machine does not start this one's GPU.
    """
    backend = backend_of(parse_target(target, thread_count(threads)), int(opt_level), precision)
    machine = backend.machine_name() if measures or backend.is_for_this_machine else target
    return Tunable(backend, machine, tuple((typical or {}).items()))
