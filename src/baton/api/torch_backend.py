"""`torch.compile(model, backend="baton")`. PyTorch finds this through the package's entry point."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from baton.api.compile import checked_keywords, compile
from baton.backends.interface import backend_of, parse_target
from baton.base.errors import BatonError
from baton.runtime.pool import MOST_THREADS


def backend(
    module: Any, examples: Sequence[Any], *, options: Mapping[str, Any] | None = None, mode: str | None = None
) -> Callable[..., Any]:
    """Compile a graph that Dynamo captured.

    `options` are `freeze` and those of `baton.compile`. PyTorch's `mode` makes no difference.
    """
    import torch

    from baton.frontends.torch.data_parallel import compile_whole_or_piece
    from baton.frontends.torch.dynamo import compile_graph

    target = "cuda" if any(getattr(x, "is_cuda", False) for x in examples) else "cpu"
    # PyTorch compiles again when its number of threads changes.
    usual = {"target": target, "threads": min(torch.get_num_threads(), MOST_THREADS)}
    if any(_is_bfloat16(node) for node in module.graph.nodes):
        usual["precision"] = "autocast"  # PyTorch's own kernels use the same instructions.
    keywords = checked_keywords(usual | dict(options or {}), "shapes", "state", freeze=False)
    if not isinstance(freeze := keywords.pop("freeze"), bool):
        raise BatonError(f"the option 'freeze' must be True or False, not {freeze!r}")
    if keywords["weights"] and not freeze:
        raise BatonError(
            "only weights that are compiled in can be quantised", hint="add the option 'freeze': True"
        )
    compiler, target = functools.partial(compile, **keywords), str(keywords["target"])
    block = None if target == "reference" else backend_of(parse_target(target, 1)).usual_channel_block
    return compile_whole_or_piece(
        module, examples, lambda: compile_graph(module, examples, compiler, freeze, block)
    )


def _is_bfloat16(node: Any) -> bool:
    return str(getattr(node.meta.get("example_value"), "dtype", None)) == "torch.bfloat16"
