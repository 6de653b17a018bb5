"""Each kernel's share of the generated code, and any code as highlighted HTML."""

from __future__ import annotations

import functools
import html
import re
from collections.abc import Collection, Iterable

from pygments import lexers, token

_FUNCTION = re.compile(r'^"?([A-Za-z_][\w.]*)"?:[^\n]*\n(.*?)^\.Lfunc_end\d+:', re.MULTILINE | re.DOTALL)
_DIRECTIVE = re.compile(r"\s+\.")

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


def assembly_by_kernel(assembly: str, symbols: Collection[str]) -> dict[str, list[str]]:
    """A kernel is a few functions. Those that threads share come first, since its time goes there."""
    # `name.kernel` has tasks `name_kernel.task`, `name_kernel_1.task` and so on.
    by_task = {symbol.replace(".", "_"): symbol for symbol in symbols}
    found: dict[str, list[str]] = {symbol: [] for symbol in symbols}
    functions = _FUNCTION.findall(assembly)
    for name, body in sorted(functions, key=lambda f: (not f[0].endswith(".body"), ".task" not in f[0])):
        stem, is_task, _ = name.partition(".task")
        owner = by_task.get(re.sub(r"_\d+$", "", stem)) if is_task else name.removesuffix(".body")
        if owner in found:
            kept = [
                line.replace("\t", "  ", 1).expandtabs(16)
                for line in body.splitlines()
                if not _DIRECTIVE.match(line)
            ]
            found[owner] += [f"{name}:", *kept, ""]
    return found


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
