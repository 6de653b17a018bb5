"""Lay a conversation out as the text that a model was trained on.

A chat template is a Jinja program that comes with a model's files, so it runs in Jinja's sandbox. It is
offered the same names and tags as transformers offers it, since that is what its authors wrote it for.
"""

from __future__ import annotations

import functools
import json
import time
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from jinja2 import Template, TemplateSyntaxError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from baton.base.errors import FormatError, InputError


def render(template: str, messages: Sequence[Mapping[str, Any]], special_tokens: Mapping[str, str]) -> str:
    """Return the text of `messages`, followed by whatever opens the assistant's answer."""
    names = {"messages": messages, "add_generation_prompt": True, "tools": None, "documents": None}
    try:
        return _compiled(template).render({**special_tokens, **names})
    except InputError:
        raise
    except TemplateSyntaxError as error:
        raise FormatError(f"line {error.lineno} of the chat template is not valid: {error.message}") from None
    except Exception as error:  # A template is a program, and can raise whatever Python can.
        raise FormatError(f"the chat template failed: {type(error).__name__}: {error}") from None


@functools.lru_cache(maxsize=8)
def _compiled(template: str) -> Template:
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, loopcontrols]
    )
    environment.filters["tojson"] = _to_json
    return environment.from_string(template, {"raise_exception": _refuse, "strftime_now": time.strftime})


class _GenerationTag(Extension):
    """`{% generation %}` marks the assistant's words for training. Here it only gives its contents."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter escapes HTML and sorts the keys."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _refuse(message: str) -> NoReturn:
    raise InputError(f"the chat template refuses this conversation: {message}")
