"""TVM's exceptions. `TVMError` is `BatonError`, so either name catches everything."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from baton.base.errors import BatonError, InternalError

__all__ = ["InternalError", "TVMError"]

TVMError = BatonError


class DiagnosticError(BatonError):
    """A program does not parse, or is not well typed."""


class OpError(BatonError):
    pass


class OpNotImplemented(OpError, NotImplementedError):
    pass


class OpAttributeUnImplemented(OpError, NotImplementedError):
    pass


class OpAttributeInvalid(OpError, AttributeError):
    pass


class OpAttributeRequired(OpError, AttributeError):
    pass


class TVMValueError(BatonError, ValueError):
    """Where TVM raises Python's own exception, Baton's is both."""


class TVMTypeError(BatonError, TypeError):
    pass


@contextmanager
def raised_as(kind: type[Exception], caught: type[BatonError] = BatonError) -> Iterator[None]:
    """Make Baton's errors in this block instances of `kind` too."""
    try:
        yield
    except caught as error:
        if not isinstance(error, kind | InternalError):
            error.__class__ = _both(kind, type(error))  # type: ignore[arg-type]
        raise


@functools.cache
def _both(kind: Any, own: Any) -> type[BatonError]:
    if issubclass(kind, own):
        return kind  # type: ignore[no-any-return]
    bases = (kind, own) if issubclass(kind, BatonError) else (own, kind)
    return type(kind.__name__, bases, {"__module__": __name__})
