"""The graph executor."""

from __future__ import annotations

from typing import Any

from baton.base.span import here
from baton.tvm.error import TVMTypeError
from baton.tvm.runtime.library import GraphRunner, Library


class GraphModule:
    """Its methods are those of `GraphRunner`."""

    def __init__(self, module: GraphRunner) -> None:
        if not isinstance(module, GraphRunner):
            raise TVMTypeError(f"cannot run {module!r}", span=here(), hint='pass `lib["default"](device)`')
        self.module = module

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("module"), name)

    def __getitem__(self, name: str) -> Any:
        return self.module[name]


def create(graph_json_str: str, libmod: Library, device: Any = None, ctx: Any = None) -> GraphModule:
    """The library is the whole program, so the JSON is not read."""
    return GraphModule(libmod["default"](device or ctx))
