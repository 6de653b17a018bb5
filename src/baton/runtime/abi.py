"""How compiled code is called.

A segment is `int32_t entry(int64_t *call)`. The call block is a row of 64-bit words: the `Word` header,
the extents of each input and then each output, the address of each input, output and constant, and
words that the segment keeps for itself.

With `ARENA` zero the segment only checks the input extents, and fills in the output extents and
`ARENA_BYTES`. The caller then allocates those and calls again.
"""

from __future__ import annotations

import enum

VERSION = 1
ALIGNMENT = 64
"""The alignment of the arena and of each constant. Inputs and outputs need only that of their elements."""


class Word(enum.IntEnum):
    """The positions of the words in a call block's header."""

    VERSION = 0
    ARENA = enum.auto()
    ARENA_BYTES = enum.auto()
    LAUNCH = enum.auto()
    """`int32_t launch(void *pool, int64_t threads, task, void *closure, int64_t count)`, which covers
    [0, count) with calls of `int32_t task(void *closure, int64_t begin, int64_t end)`."""
    POOL = enum.auto()
    THREADS = enum.auto()
    FIRST_STEP = enum.auto()
    END_STEP = enum.auto()
    """The steps to run. A profiler runs them one at a time."""
    FAULT_STEP = enum.auto()
    """The step that failed, or -1 for the checks of the extents."""
    FAULT_SITE = enum.auto()
    """Which of that step's checks failed, counting from 1."""
    FAULT_VALUE = enum.auto()
    FAULT_LIMIT = enum.auto()


HEADER_WORDS = len(Word)


class Status(enum.IntEnum):
    """What an entry point returns."""

    OK = 0
    FAILED_CHECK = 1
    OUT_OF_MEMORY = 2
    WRONG_VERSION = 3
    CALLBACK_RAISED = 4
