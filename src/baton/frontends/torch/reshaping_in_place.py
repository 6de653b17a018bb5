"""Turn a call such as `t_` on an intermediate tensor into a plain view.

It changes that one tensor's shape, and leaves its views as they were. But AOTAutograd makes each view again
from the changed tensor, and so gives it the wrong elements or the wrong gradient.
"""

from __future__ import annotations

import torch
from torch import Tensor, fx

from baton.frontends.torch.layouts import shares_storage
from baton.frontends.torch.operation import called_name

_RESHAPING = ("t_", "transpose_", "swapaxes_", "swapdims_", "squeeze_", "unsqueeze_", "as_strided_")
"""The others that change a tensor's shape, `resize_` and `set_`, have no gradient to get wrong."""


def reshape_by_views(module: fx.GraphModule) -> None:
    """Rewrite each such call on a tensor that shares its memory with another."""
    nodes = list(module.graph.nodes)
    for position, node in enumerate(nodes):
        if node.op not in ("call_method", "call_function") or (name := called_name(node)) not in _RESHAPING:
            continue
        traced, earlier = node.meta.get("example_value"), nodes[:position]
        # A call that returns its operand, as `float` may, is another name for the same tensor.
        names = [x for x in earlier if x.meta.get("example_value") is traced]
        sharers = [x for x in earlier if shares_storage(x.meta.get("example_value"), traced)]
        if not isinstance(traced, Tensor) or sharers == names or any(x.op == "placeholder" for x in names):
            continue
        view, later = name.removesuffix("_"), set(nodes[position + 1 :])
        node.target = view if node.op == "call_method" else getattr(torch, view)
        for old in names:
            old.replace_all_uses_with(node, delete_user_cb=later.__contains__)
        module.recompile()
