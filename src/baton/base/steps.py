"""Watch which rules and templates a compilation uses, and leave some out, to find the one at fault."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple


class CompilerPart(NamedTuple):
    kind: str
    name: str

    def __str__(self) -> str:
        return self.name if self.kind == "stage" else f"the {self.kind} {self.name}"


_watches: ContextVar[tuple[tuple[Collection[CompilerPart], dict[CompilerPart, None]], ...]] = ContextVar(
    "steps", default=()
)


@contextmanager
def watching(without: Collection[CompilerPart] = ()) -> Iterator[dict[CompilerPart, None]]:
    """Gives the steps that are taken within the block, in the order of their first use."""
    taken: dict[CompilerPart, None] = {}
    token = _watches.set((*_watches.get(), (without, taken)))
    try:
        yield taken
    finally:
        _watches.reset(token)


def is_watched() -> bool:
    """Whether someone needs every step to be really taken, so that none may come from a cache."""
    return bool(_watches.get())


def takes(kind: str, name: str) -> bool:
    """Whether to keep the work of a step that applies."""
    if watches := _watches.get():
        step = CompilerPart(kind, name)
        if any(step in without for without, _ in watches):
            return False
        for _, taken in watches:
            taken[step] = None
    return True
