"""Tokens. A grammar alone cannot make them: comments nest and carry types, and some values are not text."""

from __future__ import annotations

import bisect
import re
from collections.abc import Iterator

from lark import Token

from baton.base.errors import FormatError
from baton.base.span import TextSpan
from baton.graph.text.words import FIXED, RAW_NAME

STRING = r'"(?:[^"\\\n]|\\.)*"'

_TOKEN = re.compile(
    "|".join(
        f"(?P<{kind}>{pattern})"
        for kind, pattern in {
            "blank": r"\s+|//[^\n]*",
            "comment": r"/\*",
            "section": r"#\[metadata\]|METADATA:",
            "version": r'#\[\s*version\s*=\s*"[^"\n]*"\s*\]|v0\.0\.\d+',
            "GRAPH": r"%\d+(?!\w)",
            "LOCAL": rf"%(?:{RAW_NAME}|\d\w+|{STRING})",
            "GLOBAL": rf"@(?:{RAW_NAME}|{STRING})",
            "META": r"meta\[[\w.]+\]\[\d+\]",
            "FIELD": r"\.\d+",
            "NUMBER": r"-?(?:\d+(?:\.\d*)?(?:e[-+]?\d+)?(?:[iuf]\d*)?|(?:inf|nan)f\d*\b)",
            "STRING": STRING,
            "EXTENT": r"`[^`\n]*`",
            "NAME": r"match\?|[^\W\d][\w/]*(?:\.[^\W\d][\w/]*)*",
            "mark": r"->|=>|[<>=!]=|[-+*/<>=(){}\[\],;:?']",
        }.items()
    )
)
_COMMENT_EDGE = re.compile(r"/\*|\*/")
_TYPE_NOTE = re.compile(r"/\*\s*ty=(.*?)(?:\s+span=.*)?\s*\*/", re.DOTALL)
_KEY_ENDING = re.compile(r"\s*=(?![=>])")
_OBJECT = re.compile(r"[A-Za-z_][\w.]*\(|[{']")
_OBJECT_PART = re.compile(r"""'[^'\n]*'|"[^"\n]*"|[(){}\[\]]""")
_DEVICE = re.compile(r"\{\s*virtual_device\s*=")


class Source:
    def __init__(self, text: str, name: str) -> None:
        self.text, self.name = text.removeprefix("\ufeff"), name
        self.version: str | None = None
        self.section = ""
        """What follows `#[metadata]`."""
        self.notes: dict[int, str] = {}
        """The type that a comment gives, by where the token before it ends."""
        self.tokens = list(self._tokens())
        code = self.text[: len(self.text) - len(self.section)]
        self._lines = code.split("\n")
        self._starts = [0, *(match.end() for match in re.finditer("\n", code))]

    def span(self, start: int, end: int) -> TextSpan:
        line = bisect.bisect_right(self._starts, start) - 1
        offset = self._starts[line]
        return TextSpan(self.name, line + 1, start - offset, end - offset, self._lines[line] or " ")

    def _error(self, problem: str, position: int) -> FormatError:
        column = position - self.text.rfind("\n", 0, position) - 1
        line = self.text[position - column : position + 200].partition("\n")[0]
        number = self.text.count("\n", 0, position) + 1
        return FormatError(problem, span=TextSpan(self.name, number, column, column + 1, line))

    def _tokens(self) -> Iterator[Token]:
        text, position, previous, previous_end = self.text, 0, "", 0
        depth: int | None = None  # Of brackets, inside an attribute's value.
        while position < len(text):
            start, match = position, _TOKEN.match(text, position)
            if match is None:
                raise self._error(f"unexpected character {text[start]!r}", start)
            kind, word, position = match.lastgroup or "", match.group(), match.end()
            if kind == "section":
                self.section = text[position:]
                return
            if kind == "version":
                self.version = re.sub(r"[^\d.]", "", word)
            elif kind == "comment":
                position = self._past_comment(start)
                if note := _TYPE_NOTE.fullmatch(text, start, position):
                    self.notes[previous_end] = note[1]
            elif previous == "LOCAL" and _DEVICE.match(text, start):
                position = self._past_object(start)
            elif kind != "blank":
                if kind == "NAME" and previous in ("_COMMA", "_OPEN") and _KEY_ENDING.match(text, position):
                    kind, depth = "KEY", 0
                elif depth is not None and _OBJECT.match(text, start):
                    kind, position = "OBJECT", self._past_object(start)
                elif word in FIXED:
                    kind = FIXED[word]
                    if depth is not None:
                        depth += (word in "([") - (word in ")]")
                        depth = None if depth < 0 or (depth == 0 and word == ",") else depth
                previous, previous_end = kind, position
                yield Token(kind, text[start:position], start, end_pos=position)

    def _past_comment(self, start: int) -> int:
        depth = 0
        for edge in _COMMENT_EDGE.finditer(self.text, start):
            depth += 1 if edge.group() == "/*" else -1
            if not depth:
                return edge.end()
        raise self._error("this comment never ends", start)

    def _past_object(self, start: int) -> int:
        depth = 0
        for part in _OBJECT_PART.finditer(self.text, start):
            depth += (part.group() in "([{") - (part.group() in ")]}")
            if not depth:
                return part.end()
        raise self._error("this value never ends", start)
