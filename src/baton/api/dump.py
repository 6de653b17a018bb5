"""`baton.dump`, which prints any piece of IR."""

from __future__ import annotations

from baton.base.display import Displayed
from baton.base.out_of_memory import reporting_lack_of_memory


@reporting_lack_of_memory()
def dump(thing: object) -> str:
    """Return the text of a module, node, kernel, tensor, schedule or type, with any fault marked."""
    return thing.script() if isinstance(thing, Displayed) else str(thing)
