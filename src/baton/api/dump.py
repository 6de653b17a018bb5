"""`baton.dump`."""

from __future__ import annotations

from baton.base.display import Displayed


def dump(thing: object) -> str:
    """The whole text of a module, a node, a kernel, a tensor, a schedule or a type, with any fault marked."""
    return thing.script() if isinstance(thing, Displayed) else str(thing)
