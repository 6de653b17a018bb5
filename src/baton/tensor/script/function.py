"""The decorator."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any

import numpy as np

from baton.base.errors import ShapeError
from baton.base.forks import cached_property
from baton.base.span import here
from baton.loops import ir
from baton.scalar import Buffer
from baton.tensor.compute import Procedure
from baton.tensor.script.bindings import traced
from baton.tensor.script.intrinsics import tracing
from baton.tensor.script.source import Dialect, Source
from baton.tensor.script.statements import Tracer
from baton.tensor.script.storage import initialised

_in_python = ContextVar("in_python", default=False)


class Script:
    """On NumPy arrays it runs as Python. On tensors it gives tensors, which its loops define."""

    def __init__(self, function: Callable[..., Any], dialect: Dialect) -> None:
        functools.update_wrapper(self, function)
        self._function, self._dialect = function, dialect

    @cached_property
    def source(self) -> Source:
        return Source(self._function, self._dialect)

    def __repr__(self) -> str:
        return f"<kernel script {self._function.__name__}>"

    def __call__(self, *args: Any, **named: Any) -> Any:
        try:
            bound = inspect.signature(self._function).bind(*args, **named)
        except TypeError as error:
            raise ShapeError(f"{self._function.__name__}: {error}", span=here()) from None
        bound.apply_defaults()
        if (trace := tracing.get()) is not None:
            return Tracer(self.source, trace).call(bound.arguments)
        given = list(leaves(list(bound.arguments.values())))
        if not _in_python.get() and not any(isinstance(x, np.ndarray) for x in given):
            return self._define_tensors(bound.arguments)
        if any(isinstance(x, Buffer) for x in given):
            raise ShapeError(
                f"{self._function.__name__} takes tensors or NumPy arrays, but not both", span=here()
            )
        return self.as_python(*args, **named)

    def as_python(self, *args: Any, **named: Any) -> Any:
        function = self._function
        names = {**function.__globals__, **self._dialect.names}
        copy = types.FunctionType(function.__code__, names, None, function.__defaults__, function.__closure__)
        copy.__kwdefaults__ = function.__kwdefaults__
        token = _in_python.set(True)
        try:
            with np.errstate(all="ignore"):
                return copy(*args, **named)
        finally:
            _in_python.reset(token)

    def _define_tensors(self, arguments: Mapping[str, Any]) -> Any:
        result, trace = traced(lambda trace: Tracer(self.source, trace).run(arguments))
        returned = list(dict.fromkeys(leaves(result)))
        if not all(any(x is y for y in trace.outputs) for x in returned):
            problem = (
                f"{self._function.__name__} must return the tensors that it made as outputs, not {result!r}"
            )
            raise ShapeError(problem, span=self.source.span(self.source.tree.body[-1]))
        unreturned = tuple([x for x in trace.outputs if x not in returned])
        body = trace.gpu.lowered(trace.builder.finish())
        axes = tuple([stmt.var for stmt in ir.walk(body) if isinstance(stmt, ir.For)])
        body = ir.Allocate(unreturned, body) if unreturned else body
        if self._dialect.starts_zeroed:
            body = initialised(body, returned, trace.variables)
        definition = Procedure(tuple(returned), body, axes)
        for tensor in returned:
            tensor.definition = definition
        return result


def script(function: Callable[..., Any]) -> Script:
    """Make a kernel script of a function. docs/kernels.md describes the language."""
    return Script(function, Dialect())


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple | list):
        for item in value:
            yield from leaves(item)
    else:
        yield value
