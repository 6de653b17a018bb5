"""Relay from text."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from baton.frontends.relay import text
from baton.graph.inference import infer_types
from baton.tvm.error import DiagnosticError, raised_as
from baton.tvm.ir.base import face_of, unwrapped
from baton.tvm.ir.module import IRModule


def parse(
    source: str,
    source_name: str = "from_string",
    init_module: IRModule | None = None,
    init_meta_table: Mapping[str, Sequence[Any]] | None = None,
) -> IRModule:
    tables = {kind: unwrapped(list(entries)) for kind, entries in (init_meta_table or {}).items()}
    with raised_as(DiagnosticError):
        return IRModule.over(
            infer_types(text.parse(source, source_name, unwrapped(init_module), tables).module)
        )


def fromtext(source: str, source_name: str = "from_string") -> IRModule:
    return parse(source, source_name)


def parse_expr(source: str) -> Any:
    with raised_as(DiagnosticError):
        expression = text.parse(source, "from_string").expression
    if expression is None:
        raise DiagnosticError("expected one expression", hint="read definitions with `parse`")
    return face_of(expression)
