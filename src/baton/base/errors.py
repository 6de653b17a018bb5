"""Diagnostics. An error gives its cause, the user's line, the values involved and a next step."""

from __future__ import annotations

import difflib
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from baton.base.span import Span, TextSpan


class BatonError(RuntimeError):
    """The base of every error that Baton raises."""

    __module__ = "baton"

    def __init__(
        self, message: str, *, span: Span | None = None, notes: Iterable[str] = (), hint: str | None = None
    ) -> None:
        super().__init__(message)
        self.message = message
        self.span = span and span.resolve()
        self.notes = list(notes)
        self.hint = hint
        self.subject: str | None = None
        """The operator that the message is about."""

    def __str__(self) -> str:
        details = [*(self.span.excerpt() if self.span else ()), *self.notes]
        if self.hint:
            details.append(f"hint: {self.hint}")
        return "\n  ".join([f"{self.subject}: {self.message}" if self.subject else self.message, *details])

    def locate(self, span: Span | None) -> None:
        """Give the error a place, unless it has a more precise one already."""
        if self.span is None:
            self.span = span and span.resolve()


class ShapeError(BatonError):
    """A program's shapes, dtypes or attributes do not fit together."""

    __module__ = "baton"


class InputError(BatonError):
    """The values given to a model are not ones that it can run on."""

    __module__ = "baton"


class BoundsError(InputError, IndexError):
    """An index that was read from data is out of range. PyTorch's and NumPy's users catch `IndexError`."""

    __module__ = "baton"


class FormatError(BatonError):
    """A file is missing, damaged, or not what its name says."""

    __module__ = "baton"


class UnsupportedError(BatonError):
    """A valid program needs something that Baton does not have."""

    __module__ = "baton"


class ScheduleError(BatonError):
    """A schedule primitive would change the program's meaning, or does not apply."""

    __module__ = "baton"


class VerifyError(BatonError):
    """A piece of IR breaks one of the IR's rules."""

    __module__ = "baton"


class DeviceError(BatonError):
    """A GPU or its driver is missing, does not suit the model, or is out of memory."""

    __module__ = "baton"


class InternalError(BatonError):
    """One of Baton's own invariants broke."""

    __module__ = "baton"

    step: str | None = None
    """The pass, rule or stage that failed."""
    ir: object = None
    """The graph or the kernel that it was given."""

    def __reduce__(self) -> tuple[object, ...]:
        # IR refers to code objects, which cannot be pickled.
        return type(self), self.args, vars(self) | {"ir": None}


class BatonWarning(UserWarning):
    """The base of every warning that Baton gives."""

    __module__ = "baton"


def warn(message: str, span: Span | None) -> None:
    """Warn, with Python's own file and line set to the user's."""
    span = span and span.resolve()
    if isinstance(span, TextSpan):
        warnings.warn_explicit(message, BatonWarning, span.file, span.line)
    else:
        warnings.warn(f"{message} ({span})" if span else message, BatonWarning, stacklevel=2)


@contextmanager
def blaming(step: str, ir: object = None) -> Iterator[None]:
    """Report anything but a diagnostic that escapes from one of Baton's own steps as Baton's fault."""
    try:
        yield
    except InternalError as error:
        if error.ir is None and ir is not None:
            error.ir = ir
            error.notes += [f"in {step}"] * (error.step != step) + [_KEPT]
        raise
    except (BatonError, BatonWarning, MemoryError):
        raise
    except Exception as cause:
        raise internal_error(step, f"{type(cause).__name__}: {cause}", ir) from cause


_KEPT = "the error's `.ir` is what it was given, and `--dump-ir DIR` writes the IR of every pass before it"


def internal_error(step: str, problem: str, ir: object = None) -> InternalError:
    error = InternalError(
        f"{step} failed: {problem}",
        notes=[_KEPT] * (ir is not None),
        hint="the fault is Baton's, not the model's; `baton check` with the same model and options "
        "writes a small script that reproduces it; please report it",
    )
    error.step, error.ir = step, ir
    return error


def did_you_mean(name: str, known: Iterable[str]) -> str | None:
    close = difflib.get_close_matches(name, list(known), n=3)
    return f"did you mean {' or '.join(map(repr, close))}?" if close else None
