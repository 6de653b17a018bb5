"""Run the graphs that `torch.compile` captures."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._export.utils import _special_op_to_preserve_cia
from torch.export.exported_program import _override_composite_implicit_decomp

from baton import graph
from baton.base.errors import InputError, UnsupportedError
from baton.frontends.torch.complex_values import as_reals
from baton.frontends.torch.decompositions import decompositions, kept_composites
from baton.frontends.torch.importer import Importer
from baton.frontends.torch.inputs import declare_inputs
from baton.frontends.torch.symbols import Symbolic
from baton.frontends.torch.tensors import shared_tensor
from baton.frontends.torch.weights import Snapshot
from baton.graph import Module
from baton.runtime.model import Model

Compiler = Callable[[Module], Model]

MOST_SNAPSHOTS = 4
"""One graph serves every instance of a module. After this many sets of weights, they become inputs."""


def compile_graph(module: fx.GraphModule, examples: Sequence[Any], compiler: Compiler) -> Callable[..., Any]:
    """PyTorch removes mutation and aliasing from the graph, and restores both around each call."""
    if elsewhere := {
        str(x.device) for x in examples if isinstance(x, torch.Tensor) and not (x.is_cpu or x.is_cuda)
    }:
        raise InputError(
            f"the backend 'baton' takes tensors on the CPU or CUDA, not on {', '.join(sorted(elsewhere))}"
        )
    context, examples = torch._guards.TracingContext.get(), list(examples)
    trainable = [i for i, x in enumerate(examples) if isinstance(x, torch.Tensor) and x.requires_grad]
    for i in trainable:
        original, examples[i] = examples[i], examples[i].detach()
        if original in context.tensor_to_context:  # It says which extents are symbols.
            context.tensor_to_context[examples[i]] = context.tensor_to_context[original]

    def compile_functional(functional: fx.GraphModule, _: Sequence[Any]) -> Callable[..., Any]:
        facts = context.fw_metadata
        assert facts is not None
        weights = [i for i in facts.static_input_indices if not facts.input_info[i].mutates_data]
        return _CompiledGraph(functional, weights, compiler)

    lower = aot_autograd(fw_compiler=compile_functional, decompositions=decompositions())
    with (
        _override_composite_implicit_decomp(dict.fromkeys(kept_composites(), _special_op_to_preserve_cia)),
        # Otherwise a call that takes a size from a tensor cannot be traced, and PyTorch runs it eagerly.
        mock.patch.object(context.fake_mode, "allow_scalar_outputs", True),
    ):
        run = lower(module, examples)
    outputs = [x.meta.get("example_value") if x else None for x in _results_of(module)]
    differentiable = [getattr(x, "requires_grad", False) for x in outputs]

    def run_without_gradients(*args: Any) -> Sequence[Any]:
        detached = list(args)
        for i in trainable:
            detached[i] = args[i].detach()
        results = run(*detached)
        return [
            _NoGradient.apply([y], args[trainable[0]]) if wanted else y  # type: ignore[no-untyped-call]
            for y, wanted in zip(results, differentiable, strict=True)
        ]

    return run_without_gradients if trainable and any(differentiable) else run


class _NoGradient(torch.autograd.Function):
    """A result requires a gradient where eager PyTorch's would, and refuses to give one."""

    @staticmethod
    def forward(_: Any, boxed: list[torch.Tensor], _trainable: torch.Tensor) -> torch.Tensor:
        return boxed[0].detach()

    @staticmethod
    def backward(_: Any, *_gradients: Any) -> Any:
        raise UnsupportedError(
            "the backend 'baton' is for inference, and gives no gradients",
            hint="train the module itself, or with another backend",
        )


class _CompiledGraph:
    """It compiles at its first call, and again for weights that it has not seen."""

    _boxed_call = True  # PyTorch's mark for a function that takes its arguments in a list.

    def __init__(self, module: fx.GraphModule, weights: Sequence[int], compiler: Compiler) -> None:
        self._module, self._compiler = module, compiler
        self._nodes = module.graph.find_nodes(op="placeholder")
        traced = [node.meta["val"] for node in self._nodes]
        extents: list[Any] = [n for x in traced if isinstance(x, torch.Tensor) for n in x.shape]
        sizes = {n.node.expr for n in extents if isinstance(n, torch.SymInt)}
        # A number that is an extent of a tensor is known from that tensor.
        self._passed = [
            i
            for i, (node, x) in enumerate(zip(self._nodes, traced, strict=True))
            if isinstance(x, torch.Tensor)
            or (
                isinstance(x, Symbolic)
                and node.users
                and x.node.expr not in sizes
                and not x.node.expr.is_number
            )
        ]
        self._weights = [i for i in weights if all(isinstance(n, int) for n in traced[i].shape)]
        self._inputs = [i for i in self._passed if i not in self._weights]
        self._results = [x.meta["val"] if isinstance(x, fx.Node) else x for x in _results_of(module)]
        self._orders = [_memory_order(x) for x in self._results]
        self._specialized: list[tuple[Snapshot, Model]] = []
        self._general: Model | None = None
        self._lock = threading.Lock()

    def __call__(self, args: list[Any]) -> list[Any]:
        with self._lock:
            model, passed = self._model_for([args[i] for i in self._weights])
        values = [as_reals(args[i]) for i in passed]
        if model.seed:
            values.append(torch.empty((), dtype=torch.int64).random_())
        arrays = iter(model.run_in_order(values))
        results: list[Any] = []
        for traced, order in zip(self._results, self._orders, strict=True):
            if isinstance(traced, torch.Tensor):
                result = shared_tensor(next(arrays)).to(traced.device)
                result = torch.view_as_complex(result) if traced.is_complex() else result
                # Code that follows may take views that only PyTorch's own layout allows.
                results.append(
                    torch.empty_permuted(result.shape, order, dtype=result.dtype, device=result.device).copy_(
                        result
                    )
                    if order
                    else result
                )
            else:
                results.append(None if traced is None else np.asarray(next(arrays)).item())
        return results

    def _model_for(self, weights: Sequence[torch.Tensor]) -> tuple[Model, list[int]]:
        """And the positions of the arguments that it takes."""
        if self._general is None:
            for snapshot, model in reversed(self._specialized):
                if snapshot.is_of(weights):
                    return model, self._inputs
            if len(self._specialized) < MOST_SNAPSHOTS:
                snapshot = Snapshot(weights)
                constants = dict(zip(self._weights, map(graph.constant, snapshot.arrays), strict=True))
                self._specialized.append((snapshot, self._compile(self._inputs, constants)))
                return self._specialized[-1][1], self._inputs
            self._general = self._compile(self._passed, {})
            self._specialized.clear()
        return self._general, self._passed

    def _compile(self, passed: Sequence[int], constants: dict[int, graph.Constant]) -> Model:
        params = list(
            declare_inputs({self._nodes[i].name: self._nodes[i].meta["val"] for i in passed}).values()
        )
        values = {**constants, **dict(zip(passed, params, strict=True))}
        args = [values.get(i) for i in range(len(self._nodes))]
        outputs = {f"output_{i}": i for i, x in enumerate(self._results) if x is not None}
        return self._compiler(Importer(self._module).module(params, args, outputs))


def _results_of(module: fx.GraphModule) -> Any:
    return module.graph.output_node().args[0]


def _memory_order(traced: Any) -> list[int] | None:
    """The axes from the outermost in, unless that is their own order."""
    if not isinstance(traced, torch.Tensor):
        return None
    order = list(traced.dim_order())
    return None if order == sorted(order) else order
