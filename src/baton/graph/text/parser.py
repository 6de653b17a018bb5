"""Text to graph IR. Nothing is type-checked here."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from lark import Lark, Token, UnexpectedToken
from lark.lexer import Lexer

from baton.base.errors import BatonError, FormatError, warn
from baton.graph.control import free_vars
from baton.graph.expr import Function, Node
from baton.graph.module import Module
from baton.graph.text.lexer import Source
from baton.graph.text.metadata import Metadata
from baton.graph.text.reader import Reader, Repair
from baton.graph.text.words import FIXED
from baton.graph.types import Type

VERSION = "0.0.5"
_READABLE_VERSIONS = ("0.0.1", "0.0.2", "0.0.3", "0.0.4", VERSION)

_reader: ContextVar[Reader] = ContextVar("reader")


class Parsed:
    """`module` has the definitions. A text without any is the one `expression`."""

    def __init__(
        self,
        text: str,
        name: str = "<text>",
        known: Module | None = None,
        tables: Mapping[str, Sequence[Any]] | None = None,
        repairs: Mapping[str, Repair] | None = None,
    ) -> None:
        source = Source(text, name)
        if source.version not in (None, *_READABLE_VERSIONS):
            raise FormatError(f"{name} is Relay text of version {source.version}, and this reads {VERSION}")
        metadata = Metadata(source.section, tables or {})
        self._reader = reader = Reader(source, metadata, known or Module(), repairs or {}, _noted_type)
        outer = _reader.set(reader)
        try:
            self.expression: Node | None = _parse(source, "program") if source.tokens else None
        finally:
            _reader.reset(outer)

    @property
    def module(self) -> Module:
        """An expression becomes `main`, and its free variables parameters."""
        reader = self._reader
        module = Module(reader.functions, reader.types)
        if self.expression is not None:
            e = self.expression
            module = module.with_function(
                "main", e if isinstance(e, Function) else Function((), e, span=e.span)
            )
        if "main" not in module.functions or not (reader.free or reader.missing):
            return module
        if reader.missing:
            names = [var.name for var in reader.missing.values()]
            listed = ", ".join(names if len(names) < 5 else [*names[:2], "...", names[-1]])
            problem = f"the text has no metadata, so its constants have become inputs of main: {listed}"
            warn(problem, next(iter(reader.missing.values())).span)
        used = set(free_vars(module.main))
        extra = [var for var in (*reader.free, *reader.missing.values()) if var in used]
        return module.with_function("main", replace(module.main, params=(*module.main.params, *extra)))


def _parse(source: Source, start: str) -> Any:
    parser = _grammar().parse_interactive("", start)
    token = source.tokens[0]
    try:
        for token in source.tokens:
            parser.feed_token(token)
        return parser.feed_eof(token)  # type: ignore[no-untyped-call]
    except UnexpectedToken as error:
        found = "the end of the text" if error.token.type == "$END" else repr(str(error.token))
        span = source.span(token.start_pos or 0, token.end_pos or 0)
        raise FormatError(f"expected {_described(error.expected)}, but found {found}", span=span) from None
    except BatonError as error:
        # A rule is reduced when the token after it arrives.
        before = source.tokens[max(next(i for i, t in enumerate(source.tokens) if t is token) - 1, 0)]
        if getattr(error.span, "file", None) != source.name:
            error.span = source.span(before.start_pos or 0, before.end_pos or 0)
        raise


def _noted_type(note: str) -> Type | None:
    """A comment that cannot be read is just a comment."""
    try:
        source = Source(note, "")
        return _parse(source, "type") if source.tokens else None
    except BatonError:
        return None


def _described(kinds: Iterable[str]) -> str:
    expected = set(kinds)
    if {"LOCAL", "NUMBER"} <= expected:
        return "an expression"
    if "_TENSOR" in expected:
        return "a type"
    spellings = {kind: repr(word) for word, kind in FIXED.items()}
    spellings |= {"LOCAL": "a variable", "$END": "the end of the text", "KEY": "an attribute"}
    operators = {"EQUALITY", "ORDER", "PLUS", "MINUS", "PRODUCT", "FIELD", "GRAPH"}
    return " or ".join(sorted(spellings.get(kind, f"a {kind.lower()}") for kind in expected - operators))


class _ToCurrentReader:
    """Lark binds its callbacks once, and each text has a reader of its own."""

    def __getattr__(self, rule: str) -> Callable[[list[Any]], Any]:
        build = getattr(Reader, rule)
        return lambda parts: build(_reader.get(), *parts)


class _NoLexer(Lexer):
    def __init__(self, _: object) -> None:
        pass

    def lex(self, *_: Any) -> Iterator[Token]:
        return iter(())


@functools.cache
def _grammar() -> Lark:
    return Lark.open_from_package(
        "baton.graph.text",
        "grammar.lark",
        parser="lalr",
        lexer=_NoLexer,
        start=["program", "type"],
        transformer=_ToCurrentReader(),
    )
