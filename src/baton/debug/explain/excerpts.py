"""Code as highlighted HTML."""

from __future__ import annotations

import functools
import html
from collections.abc import Iterable

from pygments import lexers, token

_CLASSES = {
    token.Comment: "c",
    token.Keyword: "k",
    token.Name.Builtin: "f",
    token.Name.Function: "f",
    token.Name.Label: "l",
    token.Name.Variable: "v",
    token.Number: "n",
    token.String: "s",
}


class Highlighter:
    """A line at a time, since generated code repeats its lines, and a page shows only some of them."""

    def __init__(self, language: str) -> None:
        self._lexer = lexers.get_lexer_by_name(language, stripnl=False)
        self.line = functools.cache(self._line)

    def lines(self, lines: Iterable[str]) -> list[str]:
        return list(map(self.line, lines))

    def _line(self, text: str) -> str:
        parts = []
        for kind, value in self._lexer.get_tokens(text):
            style, escaped = _class_of(kind), html.escape(value.replace("\n", ""), quote=False)
            parts.append(f"<i class={style}>{escaped}</i>" if style and escaped else escaped)
        return "".join(parts)


@functools.cache
def _class_of(kind: object) -> str | None:
    return next((style for family, style in _CLASSES.items() if kind in family), None)
