"""Compile the graphs that `torch.compile` captures.

PyTorch's AOTAutograd first makes a graph functional. `aliasing` then parts it in two: the arithmetic, which
becomes a `CompiledGraph`, and the views and writes around it, which say only where the results live. Where
gradients are wanted, AOTAutograd gives a forward and a backward graph, and each is treated so.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols

from baton.base.collector import deferring_full_collections
from baton.base.errors import InputError, warn
from baton.frontends.torch import private
from baton.frontends.torch.aliasing import Arithmetic, Computed, results_of, separate_aliasing
from baton.frontends.torch.compiled_graph import CompiledGraph, Compiler
from baton.frontends.torch.decompositions import composite_overrides, decompositions
from baton.frontends.torch.gradients import (
    is_differentiable,
    refusing_gradients,
    refusing_tangents,
    restricting_writes,
    why_underivable,
)
from baton.frontends.torch.hazards import screen_hazards
from baton.frontends.torch.importer import span_of
from baton.frontends.torch.kept_strides import keeping_strides
from baton.frontends.torch.layouts import is_laid_out_as, owns_its_memory
from baton.frontends.torch.operation import name_of
from baton.frontends.torch.overlaps import (
    is_plain_tensor,
    restrided_inputs,
    unless_overlapping,
    with_overlap_check,
)
from baton.frontends.torch.partitions import compile_in_parts
from baton.frontends.torch.private import aot_autograd, min_cut_rematerialization_partition, tree_leaves
from baton.frontends.torch.refusals import keeping_calls_that_may_refuse
from baton.frontends.torch.reshaping_in_place import reshape_by_views
from baton.frontends.torch.saved_layouts import save_in_blocks
from baton.frontends.torch.training import differentiable_composites
from baton.frontends.torch.true_strides import as_eager_lays_it_out


@deferring_full_collections()
def compile_graph(
    module: fx.GraphModule,
    examples: Sequence[Any],
    compiler: Compiler,
    freeze: bool,
    block: int | None = None,
) -> Callable[..., Any]:
    """Return a function that does what `module` does. With `freeze`, weights are compiled in.

    `block` is how many channels the compiler keeps together in an image, if it has a blocked layout.
    """
    _require_known_devices(examples)
    context = private.tracing_context()
    # These fake tensors are PyTorch's prediction of what eager execution leaves behind.
    eager_inputs = [x.meta.get("example_value") for x in module.graph.find_nodes(op="placeholder")]
    eager_results = [x and x.meta.get("example_value") for x in results_of(module.graph)]
    everything = [*eager_inputs, *eager_results]
    fresh = [
        as_eager_lays_it_out(node) if owns_its_memory(x, everything) else None
        for node, x in zip(results_of(module.graph), eager_results, strict=True)
    ]
    written: set[int] = set()
    trains = not freeze and is_differentiable(eager_inputs, eager_results)
    if restrided := restrided_inputs(module, examples):
        _guard_storage_offsets(module)
    stand_ins = _stand_ins(examples, eager_inputs, context)
    layouts = {
        i: (x.shape, x.stride(), x.storage_offset()) for i, x in enumerate(stand_ins) if i in restrided
    }
    if trains and (reason := why_underivable(eager_inputs, eager_results, bool(restrided))):
        _undo_restriding(eager_inputs, layouts)
        return _left_to_pytorch(module, reason)
    reshape_by_views(module)

    def compile_forward(functional: fx.GraphModule, _: Sequence[Any]) -> Callable[..., Any]:
        facts = context.fw_metadata
        assert facts is not None
        facts.bw_donated_idxs = []  # Baton overwrites nothing that is saved, so `backward` may be repeated.
        if any(name_of(node.target).startswith("aten::as_strided") for node in functional.graph.nodes):
            _guard_storage_offsets(module)
        _specialize_convolutions(functional.graph)
        written.update(i for i, fact in enumerate(facts.input_info) if fact.mutates_data)
        weights = [i for i in facts.static_input_indices if freeze and i not in written]
        # A subclass of tensors has been taken apart by now, and then the results no longer pair up.
        known = [*[None] * facts.num_mutated_inp_runtime_indices, *fresh]
        is_paired = len(known) <= len(results_of(functional.graph)) and len(facts.output_info) == len(fresh)
        is_paired = is_paired and not facts.tokens
        return _compile_functional(functional, known if is_paired else (), weights, compiler)

    def partition(*args: Any, num_fwd_outputs: int, **keywords: Any) -> tuple[fx.GraphModule, fx.GraphModule]:
        # A contraction copies its operands anyway, and can apply an activation again as it does.
        with private.aot_config.patch(ban_recompute_materialized_backward=False):
            passes = min_cut_rematerialization_partition(*args, num_fwd_outputs=num_fwd_outputs, **keywords)
        if block:
            save_in_blocks(*passes, num_fwd_outputs, block)
        return passes

    lower = aot_autograd(
        fw_compiler=compile_forward,
        bw_compiler=lambda functional, _: _compile_functional(functional, (), (), compiler, is_backward=True),
        partition_fn=partition,
        decompositions=decompositions(),
        keep_inference_input_mutations=True,
    )
    with (
        differentiable_composites() if trains else private.overriding_composites(composite_overrides()),
        _allowing_scalar_outputs(context.fake_mode),
        keeping_calls_that_may_refuse(),
    ):
        run: Any = screen_hazards(module, stand_ins, context.fake_mode)
        if run is None:
            with keeping_strides(module.graph):
                run = lower(module, _like_in_autograd(stand_ins, examples, context) if trains else stand_ins)
    if trains:
        in_place = _left_to_pytorch(module, "it writes to an input that overlaps another")
        run = unless_overlapping(restricting_writes(run, eager_results), written, in_place)
    else:
        again = functools.partial(compile_graph, compiler=compiler, freeze=False)
        run = with_overlap_check(run, module, written, restrided, again)
        run = refusing_gradients(run, eager_inputs, eager_results)
    _undo_restriding(eager_inputs, layouts)
    return refusing_tangents(run, module.graph)


def _compile_functional(
    module: fx.GraphModule,
    fresh: Sequence[torch.Tensor | None],
    frozen: Sequence[int],
    compiler: Compiler,
    is_backward: bool = False,
) -> Callable[..., Any]:
    def compile_arithmetic(results: Sequence[Computed]) -> Arithmetic:
        # At the first call, since PyTorch wraps whatever a backend raises in an error of its own.
        compile_part = functools.partial(CompiledGraph, compiler=compiler)
        compiled = functools.cache(lambda: compile_in_parts(module, results, frozen, compile_part))
        return lambda args: compiled()(args)

    _widen_python_integers(module.graph)
    return separate_aliasing(module, fresh, compile_arithmetic, is_backward)


def _left_to_pytorch(module: fx.GraphModule, reason: str) -> Callable[..., Any]:
    @functools.cache
    def say_so() -> None:
        place = next((span_of(x) for x in module.graph.nodes if x.op.startswith("call_")), None)
        warn(f"PyTorch runs this graph, which Baton cannot differentiate: {reason}", place)

    def run(*args: Any) -> Any:
        say_so()
        return module.forward(*args)  # The module's own call would print each error's traceback.

    return run


def _like_in_autograd(stand_ins: Sequence[Any], examples: Sequence[Any], context: Any) -> list[Any]:
    """Have each stand-in require a gradient if its example does."""
    with context.fake_mode, context.fake_mode.shape_env.suppress_guards():
        pairs = zip(stand_ins, examples, strict=True)
        return [x.requires_grad_() if getattr(example, "requires_grad", False) else x for x, example in pairs]


def _require_known_devices(examples: Sequence[Any]) -> None:
    tensors = [x for x in examples if isinstance(x, torch.Tensor)]
    if elsewhere := {str(x.device) for x in tensors if not (x.is_cpu or x.is_cuda)}:
        raise InputError(
            f"the backend 'baton' takes tensors on the CPU or CUDA, not on {', '.join(sorted(elsewhere))}"
        )


def _stand_ins(examples: Sequence[Any], traced: Sequence[Any], context: Any) -> list[Any]:
    """Return fake examples that require no gradient and share no storage, so AOTAutograd handles neither.

    `traced` has the fakes with which the graph was captured, as they are after it has run.
    """
    stand_ins, seen = list(examples), set()
    for i, (example, x) in enumerate(zip(examples, traced, strict=True)):
        if not isinstance(example, torch.Tensor):
            continue
        is_plain = is_plain_tensor(example)
        # Asked again for the base of another tensor, PyTorch may invent symbols that it cannot guard. But a
        # 0-d tensor that is no view may be a Python float, which only PyTorch's own fake remembers.
        # One that is written to is none, and PyTorch would drop the write if it took it for one.
        is_written = not x.is_inference() and private.count_of_writes(x) > 0
        may_be_float = example.ndim == 0 and private.base_of(example) is None and not is_written
        is_reused = is_plain and not may_be_float and is_laid_out_as(x, example)
        if not is_reused:
            symbols = context.tensor_to_context.get(example)
            source = symbols and symbols.tensor_source
            x = context.fake_mode.from_tensor(example, symbolic_context=symbols, source=source, trace=False)
        with context.fake_mode, context.fake_mode.shape_env.suppress_guards(), torch.no_grad():
            if is_reused or (is_plain and example.untyped_storage() in seen):
                stand_ins[i] = _in_a_new_storage(x)
            else:
                stand_ins[i] = x.detach() if x.requires_grad else x
        seen.add(example.untyped_storage())
    return stand_ins


def _undo_restriding(traced: Sequence[Any], layouts: Mapping[int, tuple[Any, ...]]) -> None:
    """Give fake inputs the layouts that they had before the graph ran, which a call such as `t_` changes.

    PyTorch is about to write its guards, and takes from these fakes which axis each symbol stands for.
    """
    for position, layout in layouts.items():
        with (mode := traced[position].fake_mode), mode.shape_env.suppress_guards(), torch.no_grad():
            traced[position].as_strided_(*layout)


def _in_a_new_storage(x: Any) -> torch.Tensor:
    memory = torch.empty(x.untyped_storage().nbytes() // x.itemsize, dtype=x.dtype, device=x.device)
    twin = memory.as_strided(x.shape, x.stride(), x.storage_offset()).detach()
    private.set_conj(twin, x.is_conj())
    private.set_neg(twin, x.is_neg())
    return twin


def _specialize_convolutions(graph: fx.Graph) -> None:
    """Have PyTorch compile again for other strides, dilations or groups, which shape a kernel's loops."""
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.convolution.default):
        _x, _w, _bias, strides, _padding, *others = node.args
        for number in tree_leaves([strides, others]):
            if isinstance(number, fx.Node) and not has_free_unbacked_symbols(number.meta["val"]):
                int(number.meta["val"])  # Asking for its value adds a guard.


def _widen_python_integers(graph: fx.Graph) -> None:
    """Keep every digit of an integer that takes part in arithmetic on Python floats.

    PyTorch turns such arithmetic into that of 0-d tensors, and gives the integers the default dtype.
    """
    widened: set[fx.Node] = set()
    for node in graph.nodes:
        is_made = node.target is torch.ops.aten.scalar_tensor.default and not node.kwargs
        is_integer = is_made and any(isinstance(x.meta["val"], torch.SymInt) for x in node.all_input_nodes)
        if is_integer or not widened.isdisjoint(node.all_input_nodes):
            value = node.meta.get("val")
            if isinstance(value, torch.Tensor) and value.dtype == torch.get_default_dtype() != torch.float64:
                node.meta["val"] = value.double()
                widened.add(node)


@contextlib.contextmanager
def _allowing_scalar_outputs(fake_mode: Any) -> Iterator[None]:
    """Otherwise a call that takes a size from a tensor cannot be traced, and PyTorch runs it eagerly."""
    before, fake_mode.allow_scalar_outputs = fake_mode.allow_scalar_outputs, True
    try:
        yield
    finally:
        fake_mode.allow_scalar_outputs = before


def _guard_storage_offsets(module: fx.GraphModule) -> None:
    """Have PyTorch trace again for an input that starts elsewhere in its storage.

    `as_strided` counts from the start of the storage, so a graph with one holds only for the traced offsets.
    """
    for node in module.graph.find_nodes(op="placeholder"):
        traced = node.meta.get("example_value")
        is_tensor = isinstance(traced, torch.Tensor) and traced.ndim  # A 0-d one may be a Python float.
        if is_tensor and private.guard_storage_offset(node):
            int(traced.storage_offset())  # This turns a symbol into the number that it stands for.
