"""The decorator."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any

import numpy as np

from baton.base.dtype import DType
from baton.base.errors import ShapeError
from baton.base.span import here
from baton.loops import Stmt, ir
from baton.scalar import Buffer
from baton.tensor.compute import Procedure
from baton.tensor.script.intrinsics import Trace, tracing
from baton.tensor.script.source import Source
from baton.tensor.script.statements import NeedsStorage, Tracer

_in_python = ContextVar("in_python", default=False)


class Script:
    """On NumPy arrays it runs as Python. On tensors it gives tensors, which its loops define."""

    def __init__(self, function: Callable[..., Any], provided: Mapping[str, Any] | None = None) -> None:
        functools.update_wrapper(self, function)
        self._function, self._provided = function, provided or {}

    @functools.cached_property
    def source(self) -> Source:
        return Source(self._function, self._provided)

    def __repr__(self) -> str:
        return f"<kernel script {self._function.__name__}>"

    def __call__(self, *args: Any, **named: Any) -> Any:
        try:
            bound = inspect.signature(self._function).bind(*args, **named)
        except TypeError as error:
            raise ShapeError(f"{self._function.__name__}: {error}", span=here()) from None
        bound.apply_defaults()
        if (trace := tracing.get()) is not None:
            return Tracer(self.source, trace).run(bound.arguments)
        given = list(_leaves(list(bound.arguments.values())))
        if not _in_python.get() and not any(isinstance(x, np.ndarray) for x in given):
            return self._define_tensors(bound.arguments)
        if any(isinstance(x, Buffer) for x in given):
            raise ShapeError(
                f"{self._function.__name__} takes tensors or NumPy arrays, but not both", span=here()
            )
        return self.as_python(*args, **named)

    def as_python(self, *args: Any, **named: Any) -> Any:
        function = self._function
        names = {**function.__globals__, **self._provided}
        copy = types.FunctionType(function.__code__, names, None, function.__defaults__, function.__closure__)
        copy.__kwdefaults__ = function.__kwdefaults__
        token = _in_python.set(True)
        try:
            with np.errstate(all="ignore"):
                return copy(*args, **named)
        finally:
            _in_python.reset(token)

    def traced(
        self, arguments: Mapping[str, Any], writable: frozenset[Buffer] = frozenset()
    ) -> tuple[Any, Stmt, Trace]:
        """The function's result, and its loops."""
        stored: dict[Hashable, DType] = {}
        while True:
            trace = Trace(stored, writable=set(writable))
            token = tracing.set(trace)
            try:
                return Tracer(self.source, trace).run(arguments), trace.builder.finish(), trace
            except NeedsStorage as need:
                stored[need.site] = need.dtype
            finally:
                tracing.reset(token)

    def _define_tensors(self, arguments: Mapping[str, Any]) -> Any:
        result, body, trace = self.traced(arguments)
        returned = list(dict.fromkeys(_leaves(result)))
        if not all(any(x is y for y in trace.outputs) for x in returned):
            problem = (
                f"{self._function.__name__} must return the tensors that it made as outputs, not {result!r}"
            )
            raise ShapeError(problem, span=self.source.span(self.source.tree.body[-1]))
        unreturned = tuple([x for x in trace.outputs if x not in returned])
        definition = Procedure(tuple(returned), ir.Allocate(unreturned, body) if unreturned else body)
        for tensor in returned:
            tensor.definition = definition
        return result


def script(function: Callable[..., Any]) -> Script:
    """Make a kernel script of a function. docs/kernels.md describes the language."""
    return Script(function)


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple | list):
        for item in value:
            yield from _leaves(item)
    else:
        yield value
