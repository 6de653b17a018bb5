"""Compile the graphs that `torch.compile` captures.

PyTorch's AOTAutograd first makes a graph functional. `aliasing` then parts it in two: the arithmetic, which
becomes a `CompiledGraph`, and the views and writes around it, which say only where the results live.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import TensorProperty, TensorPropertySource
from torch.export.exported_program import _override_composite_implicit_decomp

from baton.base.errors import InputError
from baton.frontends.torch.aliasing import Computed, results_of, separate_aliasing
from baton.frontends.torch.compiled_graph import CompiledGraph, Compiler
from baton.frontends.torch.decompositions import composite_overrides, decompositions
from baton.frontends.torch.gradients import refusing_gradients
from baton.frontends.torch.layouts import owns_its_memory
from baton.frontends.torch.operation import name_of
from baton.frontends.torch.overlaps import is_plain_tensor, with_overlap_check


def compile_graph(
    module: fx.GraphModule, examples: Sequence[Any], compiler: Compiler, freeze: bool
) -> Callable[..., Any]:
    """Return a function that does what `module` does. With `freeze`, weights are compiled in."""
    _require_known_devices(examples)
    context = torch._guards.TracingContext.get()
    # These fake tensors are PyTorch's prediction of what eager execution leaves behind.
    eager_inputs = [x.meta.get("example_value") for x in module.graph.find_nodes(op="placeholder")]
    eager_results = [x and x.meta.get("example_value") for x in results_of(module.graph)]
    everything = [*eager_inputs, *eager_results]
    fresh = [x if owns_its_memory(x, everything) else None for x in eager_results]
    written: set[int] = set()

    def compile_functional(functional: fx.GraphModule, _: Sequence[Any]) -> Callable[..., Any]:
        facts = context.fw_metadata
        assert facts is not None
        if any(name_of(node.target).startswith("aten::as_strided") for node in functional.graph.nodes):
            _guard_storage_offsets(module)
        written.update(i for i, fact in enumerate(facts.input_info) if fact.mutates_data)
        weights = [i for i in facts.static_input_indices if i not in written]

        def compile_arithmetic(results: Sequence[Computed]) -> CompiledGraph:
            return CompiledGraph(functional, results, weights if freeze else (), compiler)

        # A subclass of tensors has been taken apart by now, and then the results no longer pair up.
        known = [*[None] * facts.num_mutated_inp_runtime_indices, *fresh]
        is_paired = len(known) == len(results_of(functional.graph))
        return separate_aliasing(functional, known if is_paired else (), compile_arithmetic)

    lower = aot_autograd(
        fw_compiler=compile_functional, decompositions=decompositions(), keep_inference_input_mutations=True
    )
    with (
        _override_composite_implicit_decomp(composite_overrides()),
        _allowing_scalar_outputs(context.fake_mode),
    ):
        run = lower(module, _stand_ins(examples, context))
    run = with_overlap_check(
        run, module, written, functools.partial(compile_graph, compiler=compiler, freeze=False)
    )
    return refusing_gradients(run, eager_inputs, eager_results)


def _require_known_devices(examples: Sequence[Any]) -> None:
    tensors = [x for x in examples if isinstance(x, torch.Tensor)]
    if elsewhere := {str(x.device) for x in tensors if not (x.is_cpu or x.is_cuda)}:
        raise InputError(
            f"the backend 'baton' takes tensors on the CPU or CUDA, not on {', '.join(sorted(elsewhere))}"
        )


def _stand_ins(examples: Sequence[Any], context: Any) -> list[Any]:
    """Return examples that require no gradient and share no storage, so that AOTAutograd handles neither."""
    stand_ins, seen = list(examples), set()
    for i, x in enumerate(examples):
        if not isinstance(x, torch.Tensor):
            continue
        if is_plain_tensor(x) and (storage := x.untyped_storage()) in seen:
            # Nothing touches this memory, so it costs none.
            stand_ins[i] = (
                x.new_empty(storage.nbytes() // x.itemsize)
                .as_strided(x.shape, x.stride(), x.storage_offset())
                .detach()
            )
        elif x.requires_grad:
            stand_ins[i] = x.detach()
        seen.add(x.untyped_storage())
        if x in context.tensor_to_context:  # It says which extents are symbols.
            context.tensor_to_context[stand_ins[i]] = context.tensor_to_context[x]
    return stand_ins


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
        source, traced = getattr(node, "_dynamo_source", None), node.meta.get("example_value")
        if source and isinstance(traced, torch.Tensor) and traced.ndim:  # A 0-d one may be a Python float.
            int(traced.storage_offset())  # This turns a symbol into the number that it stands for.
            offset = TensorPropertySource(source, TensorProperty.STORAGE_OFFSET)
            install_guard(offset.make_guard(GuardBuilder.EQUALS_MATCH))
