"""The pieces into which Dynamo cuts a graph under `DistributedDataParallel`, one for each bucket."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from torch import fx
from torch.fx.experimental.symbolic_shapes import PropagateUnbackedSymInts

from baton.frontends.torch import private
from baton.frontends.torch.hazards import running_on_fakes, twin_of


def compile_whole_or_piece(
    module: fx.GraphModule, examples: Sequence[Any], compile_graph: Callable[[], Callable[..., Any]]
) -> Callable[..., Any]:
    """Call `compile_graph`. If `module` is a piece, first describe it as if it had been captured alone.

    A piece comes with the traced values of the whole graph, whose histories and writes are not only its own.
    Dynamo also calls the compiled piece on fake tensors, to get the examples for the next.
    """
    context: Any = private.tracing_context()
    if not context.fakify_first_call:
        return compile_graph()
    context.fakify_first_call = False  # AOTAutograd would take the first real call for the fake one.
    with running_on_fakes(context.fake_mode):
        _Recorder(module).run(*map(_without_history, examples))
    run = compile_graph()
    return lambda *args: module.forward(*args) if private.active_fake_mode() else run(*args)


def _without_history(x: Any) -> Any:
    """Return a fake as Dynamo makes one for an input: if it was computed, its history is an `Error`."""
    twin = twin_of(x)
    if not getattr(x, "requires_grad", False):
        return twin
    twin.requires_grad_()
    return twin if x.is_leaf else private.DelayedError("it has no history", 1)(twin)


class _Recorder(PropagateUnbackedSymInts):
    def run_node(self, n: fx.Node) -> Any:
        n.meta["example_value"] = value = super().run_node(n)
        return value
