"""Instruments, which a `PassContext` tells of each pass."""

from __future__ import annotations

import time
from typing import Any, ClassVar, TypeVar

T = TypeVar("T")


class PassInstrument:
    """An instrument is any object with some of the methods of `PassTimingInstrument`, or `should_run`."""


def pass_instrument(pi_cls: T | None = None) -> Any:
    return pi_cls or pass_instrument


class PassTimingInstrument(PassInstrument):
    _lines: ClassVar[list[str]] = []
    _open: ClassVar[list[tuple[int, float]]] = []

    def enter_pass_ctx(self) -> None:
        del self._lines[:], self._open[:]

    def run_before_pass(self, mod: Any, info: Any) -> None:
        self._open.append((len(self._lines), time.perf_counter()))
        self._lines.append("\t" * (len(self._open) - 1) + info.name)

    def run_after_pass(self, mod: Any, info: Any) -> None:
        line, start = self._open.pop()
        self._lines[line] += f": {(time.perf_counter() - start) * 1e6:.0f}us"

    @classmethod
    def render(cls) -> str:
        return "".join(f"{line}\n" for line in cls._lines)
