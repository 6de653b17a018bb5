"""The pipeline, from top to bottom."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from baton.base.collector import deferring_full_collections
from baton.base.errors import VerifyError, blaming, internal_error
from baton.base.out_of_memory import reporting_lack_of_memory
from baton.compiler.assembly import Assembler
from baton.compiler.emitters import Emitter, Pass, emitter_for
from baton.compiler.interface import signature_of
from baton.compiler.lowering import lower
from baton.compiler.options import Options
from baton.compiler.results import own_results
from baton.graph import Function, Module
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
from baton.passes.simplify import simplify
from baton.passes.zero_divisors import warn_of_zero_divisors
from baton.runtime.program import Program


@reporting_lack_of_memory()
@deferring_full_collections()
def compile_module(module: Module, options: Options, entries: Sequence[str] = ("main",)) -> Program:
    """`module` is typed. The first of `entries` is the function that a `Model` runs."""
    emitter = emitter_for(options)
    assembler = Assembler(emitter, options)

    with blaming("lowering", module):
        writers = lower(module, entries)

    def compile_segment(function: Function) -> int:
        return assembler.add_segment(function, optimize(function, emitter, options))

    routines = [writer.finish(compile_segment, assembler.add_constant) for writer in writers]
    return assembler.finish(
        [signature_of(module[name], number) for number, name in enumerate(entries)], routines
    )


def optimize(function: Function, emitter: Emitter, options: Options) -> Function:
    """A straight-line function as fused groups. Dead code is what no result reaches, so it needs no pass."""
    schedule: list[tuple[int, Pass]] = [
        (0, expand_composites),
        (0, warn_of_zero_divisors),
        *((3, step) for step in emitter.before_folding),
        (2, fold_constants),
        (1, simplify),
        (1, eliminate_common_subexpressions),
        # Before packing, while a weight's channels are still on one axis.
        (2, fold_scales),
        (1, hoist_reshapes),
        (3, merge_projections),
        (1, emitter.pack),
        (3, propagate_layout),
        # Packing and layouts leave rearrangements of constants, and repeated conversions.
        (1, simplify),
        (1, eliminate_common_subexpressions),
        (2, fold_constants),
        (0, own_results),
        (0, partial(fuse, together=options.level > 0 and "fuse" not in options.disabled)),
        *((3, step) for step in emitter.after_fusion),
    ]
    for level, step in schedule:
        name = getattr(step, "func", step).__name__
        is_wanted = level <= options.level or name in options.required
        if level == 0 or (is_wanted and name not in options.disabled):
            function = _run(name, step, function, options)
    return function


def fuse(function: Function, together: bool) -> Function:
    """Even apart, each call becomes a group: that is what a kernel is made from."""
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
