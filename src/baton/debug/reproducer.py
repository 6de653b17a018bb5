"""A fault as a script that needs only Baton."""

from __future__ import annotations

import ast
import base64
import contextlib
import inspect
import io
import math
import os
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from baton.debug.case import Case
from baton.graph import Operator
from baton.graph.printer import text_of

_SCRIPT = '''\
"""Reproduces a fault that `baton check` found. It exits with 1 for as long as the fault is there."""

import base64
import io
import sys

import numpy as np

import baton
from baton.frontends.relay.text import parse


def _array(dtype, text):
    return np.load(io.BytesIO(base64.b64decode(text))).view(dtype)

{definitions}
{heading}
GRAPH = {graph}
WEIGHTS = {weights!r}

INPUTS = {{{inputs}
}}

report = baton.check(parse(GRAPH + WEIGHTS).module, INPUTS, seconds=0, script=False{options})
print(report)
sys.exit(not report.ok)
'''


def script_of(case: Case, heading: str, options: Mapping[str, Any], passes: Sequence[Any]) -> str:
    graph, mark, weights = text_of(case.module, metadata=True).partition("\n#[metadata]")
    copier = _Copier()
    for op in dict.fromkeys(call.op for call in case.calls):
        if not _is_batons(definition := inspect.unwrap(op.definition)):
            copier.define(definition.__name__, op)
    arguments = [f"{name}={_plain(value)!r}" for name, value in options.items()]
    for users_pass in passes:
        copier.define(
            name := name_of(users_pass) if name_of(users_pass).isidentifier() else "users_pass", users_pass
        )
        arguments.append(f"passes=[{name}]")
    return _SCRIPT.format(
        definitions="".join(f"\n{text}\n" for text in copier.parts),
        heading=textwrap.indent(heading, "# ", lambda _: True),
        graph='"""{}"""'.format(graph.replace("\\", "\\\\").replace('"""', '""\\"')),
        weights=mark + weights,
        inputs="".join(f"\n    {name!r}: {_literal(value)}," for name, value in case.inputs.items()),
        options="".join(f", {argument}" for argument in arguments),
    )


def name_of(users_pass: Any) -> str:
    """That of a function, of a partial one, or of one of TVM's passes."""
    named = getattr(users_pass, "func", users_pass)
    given = getattr(named, "__name__", None) or getattr(getattr(named, "info", None), "name", None)
    return str(given or type(named).__name__)


def _plain(value: Any) -> Any:
    return os.path.abspath(value) if isinstance(value, os.PathLike) else value


def _literal(value: Any) -> str:
    if not isinstance(value, np.ndarray):
        return "None" if value is None else f"[{', '.join(map(_literal, value))}]"
    np.save(file := io.BytesIO(), value)
    return f"_array({value.dtype.name!r}, {base64.b64encode(file.getvalue()).decode()!r})"


def _is_batons(thing: Any) -> bool:
    return str(getattr(thing, "__module__", "")).partition(".")[0] == "baton"


class _Copier:
    """The source of the user's functions, after that of the names that they use."""

    def __init__(self) -> None:
        self.parts: list[str] = []
        self._seen: set[str] = set()

    def define(self, name: str, value: Any) -> None:
        if name not in self._seen:
            self._seen.add(name)
            missing = f"{name} = ...  # It could not be copied: define it here."
            self.parts.append(self._source(name, value) or missing)

    def _source(self, name: str, value: Any) -> str | None:
        if inspect.ismodule(value):
            return f"import {value.__name__} as {name}"
        if isinstance(value, np.ndarray):
            return f"{name} = {_literal(value)}"
        if isinstance(value, np.number | np.bool_):
            return f"{name} = {_literal(np.asarray(value))}[()]"
        if isinstance(value, float) and not math.isfinite(value):
            return f"{name} = float('{value}')"
        with contextlib.suppress(ValueError, SyntaxError):
            ast.literal_eval(repr(value))
            return f"{name} = {value!r}"
        function = inspect.unwrap(value.definition) if isinstance(value, Operator) else value
        if isinstance(value, Operator) and _is_batons(function):
            return f"from baton.graph import OPERATORS\n{name} = OPERATORS[{value.name!r}]"
        if _is_batons(function) and (inspect.isclass(value) or inspect.isfunction(value)):
            return f"from {value.__module__} import {value.__name__} as {name}"
        if not inspect.isfunction(function) or not function.__name__.isidentifier():
            return None
        try:
            tree = ast.parse(source := textwrap.dedent(inspect.getsource(function)))
        except (OSError, SyntaxError):
            return None
        scope = {**function.__globals__, **inspect.getclosurevars(function).nonlocals}
        for used in dict.fromkeys(n.id for n in ast.walk(tree) if isinstance(n, ast.Name) and n.id in scope):
            self.define(used, scope[used])
        return f"\n{source}" + f"{name} = {function.__name__}\n" * (name != function.__name__)
