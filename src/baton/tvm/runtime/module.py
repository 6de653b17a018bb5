"""Built modules: what they offer by name, how they are timed, and how they are saved."""

from __future__ import annotations

import math
import os
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from baton.base.errors import InputError, did_you_mean
from baton.base.span import here


class BenchmarkResult:
    """In seconds."""

    def __init__(self, results: Sequence[float]) -> None:
        self.results = tuple(results)
        self.mean, self.median = statistics.fmean(results), statistics.median(results)
        self.min, self.max, self.std = min(results), max(results), statistics.pstdev(results)

    def __repr__(self) -> str:
        figures = [
            f"{name} {getattr(self, name) * 1e3:.4f}" for name in ("mean", "median", "max", "min", "std")
        ]
        return f"Execution time summary (ms): {', '.join(figures)}"


def timed(
    call: Callable[[], object], number: int, repeat: int, min_repeat_ms: float | None
) -> BenchmarkResult:
    """Each result is the mean of `number` calls, or of as many more as fill `min_repeat_ms`."""
    call()
    results: list[float] = []
    while len(results) < repeat:
        start = time.perf_counter()
        for _ in range(number):
            call()
        if (elapsed := time.perf_counter() - start) * 1e3 >= (min_repeat_ms or 0):
            results.append(elapsed / number)
        else:
            number = math.ceil(number * max(1.5, (min_repeat_ms or 0) / 1e3 / elapsed))
    return BenchmarkResult(results)


@dataclass(frozen=True)
class DeviceSource:
    """Where TVM keeps a module's code for the GPU."""

    source: str = field(repr=False)
    type_key = "cuda"

    def get_source(self, fmt: str = "") -> str:
        return self.source


class Module:
    entry_name = "default"
    type_key = "llvm"

    @property
    def imported_modules(self) -> list[DeviceSource]:
        return []

    def functions(self) -> dict[str, Callable[..., Any]]:
        raise NotImplementedError

    def export_library(self, file_name: str | os.PathLike[str], *_: object, **__: object) -> None:
        """In Baton's saved format, whatever the suffix. It needs no compiler or linker."""
        raise NotImplementedError

    def __getitem__(self, name: str) -> Callable[..., Any]:
        if name not in (known := self.functions()):
            hint = did_you_mean(name, known) or f"it has {', '.join(known)}"
            raise InputError(f"the module has no function {name!r}", span=here(), hint=hint)
        return known[name]

    def get_function(self, name: str, query_imports: bool = False) -> Callable[..., Any]:
        return self[name]

    def __call__(self, *args: Any) -> Any:
        return self[self.entry_name](*args)

    def time_evaluator(
        self,
        func_name: str,
        dev: object = None,
        number: int = 10,
        repeat: int = 1,
        min_repeat_ms: float = 0,
        **_: object,
    ) -> Callable[..., BenchmarkResult]:
        function = self[func_name]
        return lambda *args: timed(lambda: function(*args), number, repeat, min_repeat_ms)
