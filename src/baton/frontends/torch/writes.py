"""Find the writes in place that eager PyTorch refuses, because of memory that their operands share.

A functional graph has no writes left, and would give such a one an answer. So the captured graph is first run
on fake tensors. Each question about their sizes becomes a guard, so another answer means another trace.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor, fx
from torch._dispatch.python import enable_python_dispatcher
from torch._prims_common import is_non_overlapping_and_dense_or_false
from torch.fx.experimental.symbolic_shapes import PropagateUnbackedSymInts, guard_or_false
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from baton.base.errors import BatonError, InputError, UnsupportedError
from baton.base.span import Span
from baton.frontends.torch.importer import span_of
from baton.frontends.torch.layouts import shares_storage

# Eager PyTorch lets these write to an expanded tensor, but its functional graph then adds up the writes.
_ACCEPT_REPEATS = {"fill_", "zero_", "masked_fill_", "index_put_", "index_fill_", "tril_", "triu_"}
# These read their value before they write anything.
_FILLS = {"fill_", "masked_fill_", "index_fill_"}
# These move elements, so they cannot even read the very tensor that they write to.
_NEED_SEPARATE_OPERANDS = {
    *("cat", "gather", "index", "index_add", "index_copy", "index_fill", "index_put", "index_reduce"),
    *("index_select", "masked_select", "put", "scatter", "scatter_add", "scatter_reduce", "take"),
}


def refusal_of_overlapping_write(
    module: fx.GraphModule, fakes: Sequence[Any], fake_mode: Any
) -> Callable[..., NoReturn] | None:
    """Return a function that raises the error, if `module` has such a write when it is called on `fakes`."""
    if not any(map(_is_suspect, module.graph.nodes)):
        return None
    interpreter = _Interpreter(module)
    fake_mode.epoch += 1  # Sizes that depend on data get new symbols on each run.
    with (
        fake_mode,
        fake_mode.shape_env.ignore_fresh_unbacked_symbols(),
        enable_python_dispatcher(),
        torch.set_grad_enabled(torch.is_grad_enabled()),  # The graph may change it.
    ):
        # A call such as `t_` must not change the shapes of the originals.
        inputs = [x.detach() if isinstance(x, Tensor) else x for x in fakes]
        with _Watcher(interpreter) as watcher:
            interpreter.run(*inputs)
    if not watcher.found:
        return None
    kind, message, span = watcher.found[0]

    def refuse(*_: Any) -> NoReturn:
        error = kind(message, hint="clone the tensor first")
        error.locate(span)
        raise error

    return refuse


def _is_suspect(node: fx.Node) -> bool:
    """Whether an operand is written to somewhere in the graph, and has repeats or shares its storage."""
    values = [
        x.meta.get("example_value") for x in tree_leaves((node.args, node.kwargs)) if isinstance(x, fx.Node)
    ]
    tensors = [x for x in values if isinstance(x, Tensor)]
    written = [x for x in tensors if x.is_inference() or x._version]
    return node.op != "output" and any(
        any(isinstance(stride, int) and stride == 0 for stride in x.stride())
        or sum(shares_storage(x, y) for y in tensors) > 1
        for x in written
    )


class _Interpreter(PropagateUnbackedSymInts):
    current: fx.Node

    def run_node(self, n: fx.Node) -> Any:
        self.current = n
        return super().run_node(n)


class _Watcher(TorchDispatchMode):
    """Sees each ATen call that the interpreter's nodes come to."""

    supports_higher_order_operators = True

    def __init__(self, interpreter: _Interpreter) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._interpreter = interpreter
        self.found: list[tuple[type[BatonError], str, Span]] = []

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if (
            isinstance(op, torch._ops.OpOverload)
            and op.namespace == "aten"
            and torch.Tag.inplace_view not in op.tags
        ):
            given = {**dict(zip([x.name for x in op._schema.arguments], args, strict=False)), **kwargs}
            for kind, message in _faults(op, given):
                self.found.append((kind, message, span_of(self._interpreter.current)))
        return op(*args, **kwargs)


def _faults(op: Any, given: Mapping[str, Any]) -> Iterator[tuple[type[BatonError], str]]:
    name = op.overloadpacket.__name__
    outputs = [x.name for x in op._schema.arguments if x.is_write]
    skipped = [*outputs, *["value"] * (name in _FILLS), *["values"] * _is_masked_fill(name, given)]
    read = tree_leaves([x for key, x in given.items() if key not in skipped])
    needs_separate = name.rstrip("_") in _NEED_SEPARATE_OPERANDS
    for target in tree_leaves([given.get(key) for key in outputs]):
        if not isinstance(target, Tensor):
            continue
        if _has_repeats(target):
            kind = UnsupportedError if name in _ACCEPT_REPEATS else InputError
            yield (
                kind,
                f"{name} writes to a tensor that has more than one element in a single memory location",
            )
        # Those that work on lists of tensors take one pair at a time.
        for x in () if name.startswith("_foreach") else read:
            if shares_storage(target, x) and _overlap(target, x, needs_separate):
                yield InputError, f"{name} writes to memory that it also reads as another tensor"


def _is_masked_fill(name: str, given: Mapping[str, Any]) -> bool:
    """Whether it is `x[mask] = value`, which PyTorch hands on to `masked_fill_`."""
    if name != "index_put_" or given.get("accumulate"):
        return False
    dtypes = [x.dtype for x in given["indices"] if x is not None]
    return dtypes == [torch.bool] and guard_or_false(given["values"].numel() == 1)


def _has_repeats(x: Tensor) -> bool:
    axes = zip(x.shape, x.stride(), strict=True)
    is_expanded = any(guard_or_false(stride == 0) and guard_or_false(size > 1) for size, stride in axes)
    return is_expanded and not guard_or_false(x.numel() == 0)


def _overlap(a: Tensor, b: Tensor, even_if_same: bool) -> bool:
    """Whether two views of one storage overlap. Like eager PyTorch, it looks only at those without gaps."""
    if a is b:
        return even_if_same
    if not all(map(is_non_overlapping_and_dense_or_false, (a, b))):
        return False
    a_start, b_start = (x.storage_offset() * x.itemsize for x in (a, b))
    a_end, b_end = a_start + a.numel() * a.itemsize, b_start + b.numel() * b.itemsize
    if not all(map(guard_or_false, (a_start < b_end, b_start < a_end, a_start < a_end, b_start < b_end))):
        return False
    pairs = [(a_start, b_start), (a_end, b_end), *zip(a.stride(), b.stride(), strict=False)]
    return even_if_same or a.ndim != b.ndim or not all(guard_or_false(m == n) for m, n in pairs)
