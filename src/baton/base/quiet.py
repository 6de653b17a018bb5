"""Silence a warning for one thread."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any


@contextmanager
def ignoring_warnings(category: type[Warning] = Warning, start: str = "") -> Iterator[None]:
    """Ignore this thread's warnings of a category whose messages begin with `start`.

    `warnings.catch_warnings` would silence the user's other threads too, and on leaving would undo the
    filters that they had set in the meantime.
    """
    filters: Any = warnings.filters
    entry = ("ignore", pattern := _OwnMessages(start), category, None, 0)
    filters.insert(0, entry)
    try:
        yield
    finally:
        pattern.thread = None  # Another thread's `catch_warnings` may have copied the entry.
        with suppress(ValueError):
            filters.remove(entry)


class _OwnMessages:
    """It takes the place of a filter's regular expression, of which Python uses only `match`."""

    def __init__(self, start: str) -> None:
        self.start = start
        self.thread: int | None = threading.get_ident()

    def match(self, message: str) -> bool:
        return threading.get_ident() == self.thread and message.startswith(self.start)
