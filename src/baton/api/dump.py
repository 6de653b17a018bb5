"""`baton.dump`."""

from __future__ import annotations

from baton.base.display import Displayed
from baton.base.out_of_memory import reporting_lack_of_memory


@reporting_lack_of_memory()
def dump(thing: object) -> str:
    """The whole text of a module, a node, a kernel, a tensor, a schedule or a type, with any fault marked."""
    return thing.script() if isinstance(thing, Displayed) else str(thing)
