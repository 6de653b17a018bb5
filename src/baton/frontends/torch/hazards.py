"""Find the uses of memory that a functional graph would get wrong.

Eager PyTorch refuses a write whose operands overlap, and a view beyond its storage, but a functional graph
would give them an answer. Other writes go through a view that AOTAutograd cannot undo. So the captured graph
is first run on fake tensors. Each question about their sizes becomes a guard, so another answer means
another trace.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor, fx
from torch.fx.experimental.symbolic_shapes import PropagateUnbackedSymInts, guard_or_false
from torch.utils.weak import WeakIdKeyDictionary

from baton.base.errors import BatonError, InputError, UnsupportedError
from baton.base.span import Span
from baton.frontends.torch import private
from baton.frontends.torch.importer import span_of
from baton.frontends.torch.layouts import shares_storage, traced_value
from baton.frontends.torch.private import (
    TorchDispatchMode,
    enable_python_dispatcher,
    is_non_overlapping_and_dense_or_false,
    tree_leaves,
)

# Eager PyTorch lets these write to an expanded tensor, but its functional graph then adds up the writes.
_ACCEPT_REPEATS = {"fill_", "zero_", "masked_fill_", "index_put_", "index_fill_", "tril_", "triu_"}
_EXPANSIONS = ("expand", "expand_as", "broadcast_to")
_MAY_REPEAT = ("expand", "broadcast", "meshgrid", "unfold", "as_strided")
# These read their value before they write anything.
_FILLS = {"fill_", "masked_fill_", "index_fill_"}
# These move elements, so they cannot even read the very tensor that they write to.
_NEED_SEPARATE_OPERANDS = {
    *("cat", "gather", "index", "index_add", "index_copy", "index_fill", "index_put", "index_reduce"),
    *("index_select", "masked_select", "put", "scatter", "scatter_add", "scatter_reduce", "take"),
}


def screen_hazards(
    module: fx.GraphModule, fakes: Sequence[Any], fake_mode: Any
) -> Callable[..., NoReturn] | None:
    """Mend what can be mended in `module`. If something cannot, return a function that raises the error."""
    if not any(map(_is_suspect, module.graph.nodes)):
        return None
    interpreter = _Interpreter(module)
    # An optimiser's graph holds its real parameters and state, which must not be written to.
    held = {
        node: fake_mode.from_tensor(x, static_shapes=True)
        for node in module.graph.find_nodes(op="get_attr")
        if isinstance(x := interpreter.fetch_attr(node.target), Tensor)
    }
    with running_on_fakes(fake_mode):
        inputs, known = [*map(twin_of, fakes)], {node: twin_of(x) for node, x in held.items()}
        with _Watcher(interpreter) as watcher:
            interpreter.run(*inputs, initial_env=known)
    if not watcher.found:
        for node in watcher.reshapes:
            _replace_with_view(module, node)
        return None
    kind, message, span = watcher.found[0]

    def refuse(*_: Any) -> NoReturn:
        error = kind(message)
        error.locate(span)
        raise error

    return refuse


@contextlib.contextmanager
def running_on_fakes(fake_mode: Any) -> Iterator[None]:
    """Within this, a captured graph can be run once more, and leaves no trace."""
    fake_mode.epoch += 1  # Sizes that depend on data get new symbols on each run.
    with (
        fake_mode,
        fake_mode.shape_env.ignore_fresh_unbacked_symbols(),
        enable_python_dispatcher(),
        torch.set_grad_enabled(torch.is_grad_enabled()),  # The graph may change it.
    ):
        yield


def twin_of(fake: Any) -> Any:
    """A call such as `t_` must not change the original. But a twin would forget a number's value."""
    is_number = not isinstance(fake, Tensor) or getattr(fake, "item_memo", None) is not None
    return fake if is_number else fake.detach()


def _replace_with_view(module: fx.GraphModule, expansion: fx.Node) -> None:
    """Replace an `expand` that repeats nothing. AOTAutograd would round a write through it."""
    users = list(expansion.users)
    with module.graph.inserting_before(expansion.next):
        shape = module.graph.call_method("size", (expansion,))
        view = module.graph.call_method("view", (expansion.args[0], shape))
    view.meta.update(expansion.meta)
    for user in users:
        user.replace_input_with(expansion, view)
    module.recompile()


def _is_suspect(node: fx.Node) -> bool:
    """Whether it is `as_strided`, or an operand that is written to may have repeats or share a storage."""
    values = [
        x.meta.get("example_value") for x in tree_leaves((node.args, node.kwargs)) if isinstance(x, fx.Node)
    ]
    tensors = [x for x in values if isinstance(x, Tensor)]
    written = [x for x in tensors if x.is_inference() or private.count_of_writes(x)]
    called = str(node.target)
    if "as_strided" in called or (written and any(word in called for word in _MAY_REPEAT)):
        return True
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
        self.reshapes: dict[fx.Node, None] = {}
        """The calls of `expand` that repeat nothing, and that a write goes through."""
        self._steps: Any = WeakIdKeyDictionary()
        """For each view, the `_Step`s on the way to it that may repeat elements."""

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not (isinstance(op, private.OpOverload) and op.namespace == "aten"):
            return op(*args, **kwargs)
        if torch.Tag.inplace_view not in op.tags:
            given = {
                **dict(zip([x.name for x in private.schema_of(op).arguments], args, strict=False)),
                **kwargs,
            }
            for kind, message in _faults(op, given):
                self.found.append((kind, message, span_of(self._interpreter.current)))
            for target in _targets(op, given):
                for step in self._steps.get(target, ()):
                    self._note_write_through(step)
        result = op(*args, **kwargs)
        if op.is_view:
            for view in tree_leaves(result):
                if shares_storage(view, args[0]):
                    step = _Step(self._interpreter.current, op.overloadpacket.__name__, args, view.detach())
                    earlier = self._steps.get(args[0], ())
                    self._steps[view] = (*earlier, step) if step.name.startswith(_MAY_REPEAT) else earlier
        return result

    def _note_write_through(self, step: _Step) -> None:
        called = getattr(step.node.target, "__name__", step.node.target)
        is_expansion = step.name in _EXPANSIONS and called in _EXPANSIONS and step.node.args
        if is_expansion and guard_or_false(step.view.numel() == step.args[0].numel()):
            self.reshapes[step.node] = None
        elif not (guard_or_false(step.view.numel() == 0) or _can_be_undone(step)):
            message = f"Baton cannot write through this {step.name}, which repeats or skips elements"
            self.found.append((UnsupportedError, message, span_of(step.node)))


class _Step(NamedTuple):
    """A call that made a view."""

    node: fx.Node
    name: str
    args: Sequence[Any]
    view: Tensor


def _can_be_undone(step: _Step) -> bool:
    """Whether AOTAutograd carries a write to the view back to the right elements, and to no others."""
    if step.name == "unfold":
        x, _, size, stride = step.args
        return guard_or_false(size == stride) and guard_or_false(step.view.numel() == x.numel())
    reach: Any = 1
    axes = zip(step.view.shape, step.view.stride(), strict=True)
    for size, stride in sorted(axes, key=lambda axis: traced_value(axis[1])):
        if not (guard_or_false(size == 1) or guard_or_false(stride >= reach)):
            return False
        reach += (size - 1) * stride
    return step.name == "as_strided"


def _targets(op: Any, given: Mapping[str, Any]) -> list[Tensor]:
    written = tree_leaves([given.get(x.name) for x in private.schema_of(op).arguments if x.is_write])
    return [x for x in written if isinstance(x, Tensor)]


def _faults(op: Any, given: Mapping[str, Any]) -> Iterator[tuple[type[BatonError], str]]:
    name = op.overloadpacket.__name__
    if name == "as_strided" and _leaves_the_storage(*given.values()):
        yield InputError, "as_strided reaches beyond the end of the storage"
    outputs = [x.name for x in private.schema_of(op).arguments if x.is_write]
    skipped = [*outputs, *["value"] * (name in _FILLS), *["values"] * _is_masked_fill(name, given)]
    read = tree_leaves([x for key, x in given.items() if key not in skipped])
    needs_separate = name.rstrip("_") in _NEED_SEPARATE_OPERANDS
    for target in _targets(op, given):
        if _has_repeats(target):
            kind = UnsupportedError if name in _ACCEPT_REPEATS else InputError
            yield kind, f"{name} writes to a tensor with more than one element in a single memory location"
        # Those that work on lists of tensors take one pair at a time.
        for x in () if name.startswith("_foreach") else read:
            if shares_storage(target, x) and _overlap(target, x, needs_separate):
                yield InputError, f"{name} writes to memory that it also reads as another tensor"


def _leaves_the_storage(x: Any, sizes: Any, strides: Any, offset: Any = None) -> bool:
    """Eager PyTorch refuses such a view even if it is never read, but a fake tensor's storage just grows."""
    last = x.storage_offset() if offset is None else offset
    last += sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))
    is_empty = any(guard_or_false(size == 0) for size in sizes)
    return not is_empty and guard_or_false((last + 1) * x.itemsize > x.untyped_storage().nbytes())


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
