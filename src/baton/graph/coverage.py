"""Which values does no pattern of a match fit?"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from baton.base.errors import ShapeError
from baton.graph.control import Destructure, Match, Pattern
from baton.graph.module import Module


def unmatched_cases(match: Match, module: Module) -> Iterator[Pattern]:
    return (case for (case,) in _unmatched([(pattern,) for pattern in match.patterns], 1, module))


def require_complete(match: Match, module: Module) -> None:
    for case in unmatched_cases(match, module):
        hint = "add a clause, or mark the match as incomplete (`match?`)"
        raise ShapeError(f"the match has no clause for {_show(case)}", span=match.span, hint=hint)


def _unmatched(
    rows: Sequence[Sequence[Pattern]], width: int, module: Module
) -> Iterator[tuple[Pattern, ...]]:
    """Rows of `width` patterns that fit values which none of `rows` does. It splits on the first column."""
    if not rows:
        yield (None,) * width
    if not rows or not width:
        return
    first = next((row[0] for row in rows if isinstance(row[0], Destructure)), None)
    if first is None:
        yield from ((None, *rest) for rest in _unmatched([row[1:] for row in rows], width - 1, module))
        return
    for constructor in (
        module.definition_of(first.constructor.owner).constructors if first.constructor else [None]
    ):
        count = len(constructor.fields if constructor else first.parts)
        fitting = [
            (*(head.parts if isinstance(head, Destructure) else [None] * count), *rest)
            for head, *rest in rows
            if not (isinstance(head, Destructure) and head.constructor and constructor)
            or head.constructor.name == constructor.name
        ]
        for case in _unmatched(fitting, count + width - 1, module):
            yield Destructure(constructor, case[:count]), *case[count:]


def _show(pattern: Pattern) -> str:
    if not isinstance(pattern, Destructure):
        return "_"
    name, parts = (
        pattern.constructor.name if pattern.constructor else "",
        ", ".join(map(_show, pattern.parts)),
    )
    return f"{name}({parts})" if parts or not name else name
