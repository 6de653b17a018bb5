"""Make a tensor keep its strides when it is written to, as it does in eager PyTorch.

AOTAutograd replaces `x.masked_fill_(...)` with `x.masked_fill(...)`, whose result has strides of its own.
Later views of `x` would have the wrong ones, and `reshape` could copy where it should alias. Only `copy_`
keeps them, so the write is made to a clone, which is copied back. Neither step is left in the compiled code.
"""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, fx

from baton.frontends.torch.layouts import is_row_major
from baton.frontends.torch.operation import called_name, tags_of

_WRITING_OPERATORS = {
    getattr(operator, name)
    for name in (
        *("setitem", "iadd", "isub", "imul", "itruediv", "ifloordiv", "imod", "ipow"),
        *("iand", "ior", "ixor", "ilshift", "irshift"),
    )
}


@contextlib.contextmanager
def keeping_strides(graph: fx.Graph) -> Iterator[None]:
    """Within this, the writes of a captured graph go by way of `copy_`, if an operand is not row-major."""
    before = {node: (node.op, node.target) for node in graph.nodes if _may_change_strides(node)}
    for node, (op, target) in before.items():
        function: Any = getattr(Tensor, str(target)) if op == "call_method" else target
        node.op, node.target = "call_function", _by_way_of_a_clone(function)
    try:
        yield
    finally:
        for node, call in before.items():
            node.op, node.target = call


def _may_change_strides(node: fx.Node) -> bool:
    if node.op not in ("call_function", "call_method") or not _writes(node):
        return False
    written = node.kwargs.get("out") or next(iter(node.args), None)
    if not (isinstance(written, fx.Node) and isinstance(written.meta.get("example_value"), Tensor)):
        return False
    operands = [x.meta.get("example_value") for x in node.all_input_nodes]
    return not all(is_row_major(x) for x in operands if isinstance(x, Tensor))


def _writes(node: fx.Node) -> bool:
    """Whether it changes elements, and not only a shape, by other means than `copy_`."""
    if node.target in _WRITING_OPERATORS or node.kwargs.get("out") is not None:
        return True
    name = called_name(node)
    if not name.endswith("_") or name.startswith("_") or name == "copy_" or (tags := tags_of(name)) is None:
        return False
    return torch.Tag.inplace_view not in tags and name not in ("requires_grad_", "detach_")


def _by_way_of_a_clone(function: Callable[..., Any]) -> Callable[..., Any]:
    def write(*args: Any, **keywords: Any) -> Any:
        if (target := keywords.pop("out", None)) is not None:
            function(*args, **keywords, out=(clone := target.clone()))
        else:
            target = args[0]
            function(clone := target.clone(), *args[1:], **keywords)
        return target.copy_(clone)

    return write
