"""Where a piece of IR came from: a Python line, a position in text, or a node of a model."""

from __future__ import annotations

import contextlib
import itertools
import linecache
import os
import sys
from contextvars import ContextVar
from dataclasses import dataclass
from types import CodeType

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
# Python's own code stands between a user's `with` and Baton, and between Baton and its dataclasses.
_NOT_THE_USERS = (_PACKAGE, contextlib.__file__, "<string>")


class Span:
    __slots__ = ()

    def excerpt(self) -> list[str]:
        """The lines that show this place in a diagnostic."""
        return [str(self)]

    def resolve(self) -> Span:
        """The same place as plain data, which can be pickled."""
        return self


@dataclass(frozen=True, slots=True)
class TextSpan(Span):
    """Columns [start, end) of a line. Lines count from 1, columns from 0."""

    file: str
    line: int
    start: int = 0
    end: int = 0
    text: str = ""
    function: str = ""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    def excerpt(self) -> list[str]:
        heading = f"{self}, in {self.function}" if self.function else str(self)
        text = (self.text or linecache.getline(self.file, self.line)).rstrip()
        if not text:
            return [heading]
        # Generated programs have very long lines; show the neighbourhood of the fault.
        first = max(len(text) - len(text.lstrip()), self.start - 80)
        lines = [heading, "  " + text[first : first + 200]]
        width = min(self.end, len(text), first + 200) - self.start
        if width > 0:
            lines.append("  " + " " * (self.start - first) + "^" * width)
        return lines


@dataclass(slots=True, eq=False)
class CallSite(Span):
    """An instruction of the user's Python. Every node records one, so columns are found on demand."""

    code: CodeType
    offset: int

    def __str__(self) -> str:
        return str(self.resolve())

    def excerpt(self) -> list[str]:
        return self.resolve().excerpt()

    def resolve(self) -> TextSpan:
        line, end_line, start, end = next(itertools.islice(self.code.co_positions(), self.offset // 2, None))
        end = end if line == end_line else sys.maxsize
        line = line or self.code.co_firstlineno
        return TextSpan(self.code.co_filename, line, start or 0, end or 0, function=self.code.co_name)


@dataclass(frozen=True, slots=True)
class NodeSpan(Span):
    """A named node of an imported model."""

    file: str
    node: str
    operator: str

    def __str__(self) -> str:
        return f"{self.file}, node {self.node!r} ({self.operator})"


_current: ContextVar[Span | None] = ContextVar("span", default=None)


class located:
    """Within this block, new nodes and errors belong to `span` rather than to the calling line."""

    __slots__ = ("_span", "_token")

    def __init__(self, span: Span | None) -> None:
        self._span = span

    def __enter__(self) -> None:
        self._token = _current.set(self._span or _current.get())

    def __exit__(self, *_: object) -> None:
        _current.reset(self._token)


def here() -> Span | None:
    """The enclosing `located` span, or else the innermost calling line outside Baton."""
    return _current.get() or calling_line()


def calling_line() -> CallSite | None:
    frame = sys._getframe(1)
    while frame.f_code.co_filename.startswith(_NOT_THE_USERS) and frame.f_back is not None:
        frame = frame.f_back
    return None if frame.f_code.co_filename.startswith(_PACKAGE) else CallSite(frame.f_code, frame.f_lasti)
