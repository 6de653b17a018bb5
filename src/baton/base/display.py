"""One way to look at any piece of IR: as text, in a terminal and in a notebook."""

from __future__ import annotations

from typing import ClassVar

_LONGEST_SUMMARY = 200


class Displayed:
    """`repr` is one short line, for a debugger. `script` is the whole text; by default that is `str`."""

    __slots__ = ()

    language: ClassVar[str] = "python"
    """The lexer of Pygments that suits the text."""

    def script(self, **options: object) -> str:
        """The whole text. TVM's options of layout are accepted, and change nothing."""
        return str(self)

    def show(self, style: str | None = None, black_format: bool | None = None, **options: object) -> None:
        """Print the text, highlighted where there are colours. `style` is "light", "dark" or Pygments'."""
        from rich.console import Console
        from rich.syntax import Syntax

        theme = {"light": "ansi_light", "dark": "ansi_dark", "ansi": "ansi_dark"}.get(style or "ansi", style)
        text = self.script().rstrip("\n")
        highlighted = Syntax(text, self.language, theme=str(theme), background_color="default").highlight(
            text
        )
        highlighted.rstrip()
        Console().print(highlighted, soft_wrap=True)

    def _repr_html_(self) -> str:
        from pygments import formatters, highlight, lexers

        lexer = lexers.get_lexer_by_name(self.language)
        return str(
            highlight(self.script(), lexer, formatters.HtmlFormatter(noclasses=True, nobackground=True))
        )


def shortened(text: str) -> str:
    """The start of the first line."""
    line = text.partition("\n")[0]
    return text if line == text and len(text) <= _LONGEST_SUMMARY else line[:_LONGEST_SUMMARY] + " ..."
