"""A Python function as a syntax tree, with the names that it can see."""

from __future__ import annotations

import ast
import builtins
import contextlib
import inspect
from collections import ChainMap
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from baton.base.errors import UnsupportedError
from baton.base.span import TextSpan, here


@dataclass(frozen=True)
class Dialect:
    """What differs between the spellings of the script."""

    names: Mapping[str, Any] = field(default_factory=dict)
    """What a function may use without importing it."""
    adopt: Callable[[Any], Any] = lambda value: value
    """Baton's own value for one of the dialect's."""
    starts_zeroed: bool = False
    """Whether tensors start as zeros, as they do in Python. Baton's own operators need not pay for that."""


class Source:
    def __init__(self, function: Callable[..., Any], dialect: Dialect) -> None:
        try:
            self._lines, self._first = inspect.getsourcelines(function)
        except (OSError, TypeError):
            problem = f"the source of {function!r} cannot be read, so it cannot be compiled"
            raise UnsupportedError(problem, span=here(), hint="define it in a file or a notebook") from None
        self.function, self.dialect = function, dialect
        # A nested function parses as it stands inside a block, which keeps its columns.
        self._is_nested = self._lines[0][:1].isspace()
        top = ast.parse("if True:\n" * self._is_nested + "".join(self._lines)).body[0]
        tree = top.body[0] if isinstance(top, ast.If) else top
        if not isinstance(tree, ast.FunctionDef):
            raise UnsupportedError("only a function written with `def` can be compiled", span=here())
        self.tree = tree

    @property
    def outer_names(self) -> Mapping[str, Any]:
        function, enclosed = self.function, {}
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # The enclosing function has not assigned it yet.
                enclosed[name] = cell.cell_contents
        return ChainMap(enclosed, dict(self.dialect.names), function.__globals__, vars(builtins))

    def span(self, node: ast.stmt | ast.expr | ast.arg) -> TextSpan:
        row = node.lineno - 1 - self._is_nested
        text = self._lines[row].encode()  # The tree's columns count bytes.
        end = node.end_col_offset if node.end_lineno == node.lineno else None
        start, stop = (len(text[:column].decode()) for column in (node.col_offset, end))
        file = self.function.__code__.co_filename
        return TextSpan(file, self._first + row, start, stop, self._lines[row], self.tree.name)
