"""The pipeline, from top to bottom."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from baton.backends.interface import Pass
from baton.backends.typical import expecting, typical_sizes
from baton.base.collector import deferring_full_collections
from baton.base.errors import VerifyError, blaming, internal_error
from baton.base.out_of_memory import reporting_lack_of_memory
from baton.compiler.assembly import Assembler, Optimized
from baton.compiler.donation import overwrite_inputs, update_in_place
from baton.compiler.interface import signature_of
from baton.compiler.options import Options
from baton.compiler.planning import Decisions, pack_contractions
from baton.compiler.results import own_results
from baton.compiler.routines import Dataflow, RoutineWriter
from baton.compiler.segmentation import split_into_segments
from baton.compiler.state import prepare_state
from baton.graph import Function, Module
from baton.graph.module import INITIAL_STATE, OVERWRITES
from baton.graph.verify import verify
from baton.passes import fuse as fusion
from baton.passes.attention import attention_groups
from baton.passes.common_subexpressions import eliminate_common_subexpressions
from baton.passes.expand import expand_composites
from baton.passes.fold_constants import fold_constants
from baton.passes.fold_scales import fold_scales
from baton.passes.hoist_reshapes import hoist_reshapes
from baton.passes.merge_projections import merge_projections
from baton.passes.propagate_layout import propagate_layout
from baton.passes.raise_attention import raise_attention
from baton.passes.read_packed_weights import lay_out_packed_weights, read_packed_weights
from baton.passes.recompute import recompute_centring
from baton.passes.simplify import simplify
from baton.passes.zero_divisors import warn_of_zero_divisors
from baton.runtime.program import Program


@reporting_lack_of_memory()
@deferring_full_collections()
def compile_module(module: Module, options: Options, entries: Sequence[str] = ("main",)) -> Program:
    """Compile a typed module. The first of `entries` is the function that a `Model` runs."""
    assembler = Assembler(options)
    with blaming("lowering", module):
        writers = split_into_segments(module, entries)
    options = replace(options, overwrites=_overwrites_of(module[entries[0]], writers))
    routines = [
        writer.finish(
            lambda segment: assembler.add_segment(optimize(segment, options)), assembler.add_constant
        )
        for writer in writers
    ]
    signatures = [signature_of(module[name], number) for number, name in enumerate(entries)]
    return assembler.finish(signatures, routines)


def _overwrites_of(main: Function, writers: Sequence[RoutineWriter]) -> dict[int, str]:
    """Return the overwrites that a function allows, if it is one segment with just the same results."""
    if not (pairs := main.attrs.get(OVERWRITES)):
        return {}
    segment, *rest = writers[0].code
    only_returns = all(isinstance(item, tuple) and item[0] in ("tuple", "return") for item in rest)
    is_whole = isinstance(segment, Dataflow) and len(segment.results) == len(signature_of(main).outputs)
    return dict(pairs) if is_whole and only_returns and len(writers) == 1 else {}


def compile_with_state(module: Module, state: Mapping[str, str], options: Options) -> Program:
    """Compile a module for sessions, in which each input in `state` takes an output of the call before."""
    with blaming("preparing the state", module):
        if options.level > 0 and "raise_attention" not in options.disabled:
            module = module.with_function("main", raise_attention(module.main, state))
        prepared = prepare_state(module, state, options.precision, rewrites=True)
    names = ["main", *[INITIAL_STATE] * (INITIAL_STATE in module.functions)]
    program = compile_module(prepared.module, replace(options, donated=prepared.donated), names)
    main, *others = program.entries
    return replace(program, entries=(replace(main, state=prepared.state), *others))


def optimize(segment: Function, options: Options) -> Optimized:
    """Turn a straight-line function into fused groups. No walk reaches dead code, so that needs no pass."""
    function = _run("expand_composites", expand_composites, segment, options)
    typical, decisions = typical_sizes(function, options.typical), Decisions()
    with expecting(typical):
        for level, step in _passes(options, decisions):
            name = getattr(step, "func", step).__name__
            is_wanted = level <= options.level or name in options.required
            if level == 0 or (is_wanted and name not in options.disabled):
                function = _run(name, step, function, options)
    return Optimized(segment, function, typical, decisions)


def _passes(options: Options, decisions: Decisions) -> list[tuple[int, Pass]]:
    """Return the passes that follow the expansion of composites, each with the level that it starts at."""
    backend = options.backend
    return [
        (0, warn_of_zero_divisors),
        (1, partial(read_packed_weights, activations="int8" if options.precision == "int8" else "float32")),
        *((3, step) for step in backend.passes_before_folding()),
        (2, fold_constants),
        (1, simplify),
        (1, eliminate_common_subexpressions),
        # Before packing, while a weight's channels are still on one axis.
        (2, fold_scales),
        (1, hoist_reshapes),
        (3, merge_projections),
        (1, partial(pack_contractions, backend=backend, planner=options.planner, made=decisions)),
        (2, partial(lay_out_packed_weights, width=backend.packed_panel_width)),
        (3, propagate_layout),
        # Packing and layouts leave rearrangements of constants, and repeated conversions.
        (1, simplify),
        (1, eliminate_common_subexpressions),
        (2, fold_constants),
        (2, recompute_centring),
        (0, own_results),
        (0, partial(fuse, together=options.level > 0 and "fuse" not in options.disabled)),
        *((3, step) for step in backend.passes_after_fusion()),
        (0, partial(update_in_place, donated=options.donated)),
        *[(1, partial(overwrite_inputs, overwrites=options.overwrites))] * bool(options.overwrites),
    ]


def fuse(function: Function, together: bool) -> Function:
    """Gather calls into the groups that kernels are made from. Unless `together`, each call is one."""
    return (
        fusion.fuse(function, claimed=attention_groups(function))
        if together
        else fusion.fuse(function, largest=1)
    )


def _run(name: str, step: Pass, function: Function, options: Options) -> Function:
    options.observer.before_pass(name, function)
    with blaming(f"the pass {name}", function):
        result = step(function)
    if options.verify:
        try:
            verify(result)
        except VerifyError as broken:
            raise internal_error(f"the pass {name}", str(broken), function) from None
    options.observer.after_pass(name, result)
    return result
