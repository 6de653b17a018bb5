"""Run a graph whose meaning depends on the storages of its inputs, and not only on their elements.

It may write to an input while another lies in the same memory, which is what a tensor and its view become
after a graph break. Or it may call `as_strided` on an input, and so reach memory around it. A functional
graph takes each input to have a storage to itself, and PyTorch does not trace again when one has not. So each
call is tested, and if need be the graph is compiled once more with the storage as an input, of which the
original inputs are then ordinary views.
"""

from __future__ import annotations

import copy
import types
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols

from baton.base.errors import UnsupportedError
from baton.frontends.torch import private
from baton.frontends.torch.layouts import fills_its_storage, is_laid_out_as, shares_storage

Graph = Callable[..., Sequence[Any]]

_Place = tuple[int, tuple[Any, ...]]
"""The number of a storage, and the shape, the strides and the offset of a view of it."""

_MOST_LAYOUTS = 64
"""How often one graph is compiled for other places in the storages. Sizes and offsets soon become symbols."""


def restrided_inputs(module: fx.GraphModule, examples: Sequence[Any]) -> dict[int, bool]:
    """Return the positions of the inputs whose storages a captured graph calls `as_strided` on.

    With each is whether its example fills its storage. A call such as `t_` counts too: AOTAutograd carries
    it out by `as_strided_`, with the strides and offset of the input's new value and not its own.
    """
    calls = [node for node in module.graph.nodes if node.op.startswith("call_")]
    restrided = [
        x.meta.get("example_value")
        for node in calls
        if "as_strided" in str(node.target)
        for x in node.all_input_nodes
    ]
    inputs = [node.meta.get("example_value") for node in module.graph.find_nodes(op="placeholder")]
    return {
        i: fills_its_storage(example)
        for i, (x, example) in enumerate(zip(inputs, examples, strict=True))
        if is_plain_tensor(example) and isinstance(x, torch.Tensor)
        if any(shares_storage(x, y) for y in restrided) or not is_laid_out_as(x, example)
    }


def with_overlap_check(
    run: Graph, module: fx.GraphModule, written: Collection[int], restrided: Mapping[int, bool], backend: Any
) -> Graph:
    """`run` is `module`, compiled for inputs that are apart and fill their storages.

    It writes to the inputs at the positions `written`, and calls `as_strided` on those at `restrided`.
    """
    if not (written or restrided):
        return run
    # PyTorch counts how often each code object is compiled, so each graph needs one of its own.
    on_storages, on_fixed_storages = (
        torch.compile(
            types.FunctionType(_on_storages.__code__.replace(), globals()),
            backend=backend,
            fullgraph=True,
            dynamic=dynamic,
        )
        for dynamic in (None, False)
    )
    # The module itself writes its code only when it is first called, which PyTorch cannot trace.
    captured = fx.GraphModule(module, _restriding_storages(copy.deepcopy(module.graph)))

    def run_in_any_memory(*args: Any) -> Sequence[Any]:
        # `as_strided` was checked against the examples' storages, so `run` needs those to be full too.
        parts = [(i, i) for i, was_full in restrided.items() if not (was_full and fills_its_storage(args[i]))]
        if not (clashing := _clashing(args, written) + parts):
            return run(*args)
        storages, places = _as_views(args, clashing)
        others = [None if i in places else _detached(x) for i, x in enumerate(args)]
        with private.dynamo_config.patch(recompile_limit=_MOST_LAYOUTS):
            try:
                results, views = on_storages(captured, others, storages, places)
            except private.BackendCompilerFailed:
                # PyTorch cannot trace every view with symbolic strides. Nothing has been written yet.
                results, views = on_fixed_storages(captured, others, storages, places)
        for i, view in zip(places, views, strict=True):
            if (view.shape, view.stride()) != (args[i].shape, args[i].stride()):  # As after `t_`.
                args[i].as_strided_(view.shape, view.stride(), view.storage_offset())
        return results  # type: ignore[no-any-return]

    return run_in_any_memory


def unless_overlapping(run: Graph, written: Collection[int], otherwise: Graph) -> Graph:
    """Call `otherwise` in place of `run` if an input at one of the positions `written` overlaps another."""
    return (lambda *args: (otherwise if _clashing(args, written) else run)(*args)) if written else run


def _restriding_storages(graph: fx.Graph) -> fx.Graph:
    """Make `as_strided` of an input go to its storage, if a new first argument has one at its position.

    PyTorch cannot trace a write through `as_strided` of a view, which the input is about to become.
    """
    positions = {node: i for i, node in enumerate(graph.find_nodes(op="placeholder"))}
    with graph.inserting_before():
        storages = graph.placeholder("storages")
    for node in graph.nodes:
        if (
            node.target is torch.sym_sum
        ):  # PyTorch writes this call itself, but cannot trace it on plain ints.
            node.target = sum
        value: Any = node.meta.get("example_value")
        for operand in node.all_input_nodes:
            if operand in positions and shares_storage(value, operand.meta.get("example_value")):
                positions.setdefault(node, positions[operand])
        is_restriding = node in positions and node.target in ("as_strided", torch.as_strided) and node.args
        if is_restriding and not (value.is_complex() or has_free_unbacked_symbols(value)):
            node.op, node.target = "call_function", _as_strided
            # PyTorch cannot trace `storage_offset()`, so the offset becomes a constant, with a guard.
            node.args = (storages, positions[node], int(value.storage_offset()), *node.args)
    return graph


def _as_strided(
    storages: Mapping[int, Any],
    position: int,
    offset: int,
    x: Any,
    size: Any,
    stride: Any,
    *_: Any,
    **__: Any,
) -> Any:
    base = storages.get(position, x)
    return (base if base.dtype == x.dtype else x).as_strided(size, stride, offset)


def _on_storages(
    captured: Graph, others: Sequence[Any], storages: Sequence[torch.Tensor], places: Mapping[int, _Place]
) -> tuple[Sequence[Any], list[torch.Tensor]]:
    views = {i: storages[number].as_strided(*view) for i, (number, view) in places.items()}
    by_position = {i: storages[number] for i, (number, _) in places.items()}
    return captured(by_position, *[views.get(i, x) for i, x in enumerate(others)]), list(views.values())


def _clashing(args: Sequence[Any], written: Collection[int]) -> list[tuple[int, int]]:
    """Return the pairs of positions whose tensors may overlap, and of which at least one is written."""
    spans = sorted(
        (x.data_ptr(), _span(x), i) for i, x in enumerate(args) if is_plain_tensor(x) and x.numel()
    )
    pairs, unfinished = [], list[tuple[int, int]]()
    for start, length, i in spans:
        unfinished = [(end, j) for end, j in unfinished if end > start]
        pairs += [(j, i) for _, j in unfinished if i in written or j in written]
        unfinished.append((start + length, i))
    return pairs


def is_plain_tensor(x: Any) -> bool:
    """A subclass may be a wrapper, with no memory of its own."""
    return type(x) in (torch.Tensor, torch.nn.Parameter)


def _span(x: torch.Tensor) -> int:
    """Return the bytes from the start of the first element to the end of the last."""
    if x.is_contiguous():
        return x.nbytes
    return x.itemsize * (1 + sum((n - 1) * stride for n, stride in zip(x.shape, x.stride(), strict=True)))


def _as_views(
    args: Sequence[Any], clashing: Sequence[tuple[int, int]]
) -> tuple[list[torch.Tensor], dict[int, _Place]]:
    """Return each storage that has a clash as a vector, and where in those the arguments lie."""
    owners = {args[i].untyped_storage(): args[i] for i, _ in clashing}
    numbers = {storage: number for number, storage in enumerate(owners)}
    places: dict[int, _Place] = {}
    for i, x in enumerate(args):
        if is_plain_tensor(x) and (storage := x.untyped_storage()) in owners:
            if x.dtype != owners[storage].dtype or x.is_conj() or x.is_neg():
                raise _unrelated(x, owners[storage])
            places[i] = numbers[storage], (tuple(x.shape), x.stride(), x.storage_offset())
    for i, j in clashing:
        if args[i].untyped_storage() is not args[j].untyped_storage():
            raise _unrelated(args[i], args[j])
    vectors = [
        x.detach().as_strided([storage.nbytes() // x.itemsize], [1], 0).detach()
        for storage, x in owners.items()
    ]
    return vectors, places


def _unrelated(a: torch.Tensor, b: torch.Tensor) -> UnsupportedError:
    first, second = (f"{x.dtype}{list(x.shape)}" for x in (a, b))
    return UnsupportedError(
        f"the inputs {first} and {second} share memory that the compiled code writes to or calls "
        "as_strided on, but are not plain views of one tensor",
        hint="clone one of them, or make the view inside the compiled function",
    )


def _detached(x: Any) -> Any:
    return x.detach() if isinstance(x, torch.Tensor) else x
