"""`baton.dump`."""

from __future__ import annotations

from typing import Any

from baton import graph
from baton.graph.printer import text_of


def dump(thing: Any) -> str:
    """The whole text of a module, a graph node, a kernel, a statement, a schedule or a type."""
    return text_of(thing) if isinstance(thing, graph.Node | graph.Module) else str(thing)
