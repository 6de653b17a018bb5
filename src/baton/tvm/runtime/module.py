"""Built modules: what they offer by name, how they are timed, and how they are saved."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from baton.base.errors import InputError, UnsupportedError, did_you_mean
from baton.base.span import here
from baton.runtime.program import Program
from baton.tvm.runtime import exporting
from baton.tvm.runtime.registry import get_global_func

_CACHE_FLUSHES = ("cache_flush_cpu_non_first_arg", "l2_cache_flush_cuda")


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
    call: Callable[[], object],
    number: int,
    repeat: int,
    min_repeat_ms: float | None,
    cooldown_interval_ms: float = 0,
    repeats_to_cooldown: int = 1,
    prepare: Callable[[], object] = lambda: None,
) -> BenchmarkResult:
    """Each result is the mean of `number` calls, or of as many more as fill `min_repeat_ms`."""
    call()
    results: list[float] = []
    while len(results) < repeat:
        prepare()
        start = time.perf_counter()
        for _ in range(number):
            call()
        if (elapsed := time.perf_counter() - start) * 1e3 >= (min_repeat_ms or 0):
            results.append(elapsed / number)
            if cooldown_interval_ms and len(results) % repeats_to_cooldown == 0:
                time.sleep(cooldown_interval_ms / 1e3)
        else:
            number = math.ceil(number * max(1.5, (min_repeat_ms or 0) / 1e3 / elapsed))
    return BenchmarkResult(results)


@dataclass(frozen=True)
class DeviceSource:
    """Where TVM keeps a module's code for the GPU."""

    source: str = field(repr=False)
    type_key = "cuda"

    def get_source(self, fmt: str = "") -> str:
        if fmt not in ("", "cu", "cuda"):
            problem = f"Baton cannot give the GPU's code as {fmt!r}"
            raise UnsupportedError(problem, span=here(), hint="`get_source()` gives the CUDA C")
        return self.source


class Module:
    entry_name = "default"
    type_key = "llvm"

    def functions(self) -> dict[str, Callable[..., Any]]:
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
        limit_zero_time_iterations: int = 100,
        cooldown_interval_ms: float = 0,
        repeats_to_cooldown: int = 1,
        cache_flush_bytes: int = 0,
        f_preproc: str = "",
    ) -> Callable[..., BenchmarkResult]:
        """`f_preproc` names a function to call on the arguments before each repeat. No cache is flushed."""
        function, pacing = self[func_name], (min_repeat_ms, cooldown_interval_ms, repeats_to_cooldown)
        is_users = f_preproc and f_preproc not in _CACHE_FLUSHES
        prepare = get_global_func(f_preproc) if is_users else None
        return lambda *args: timed(
            lambda: function(*args), number, repeat, *pacing, lambda: prepare and prepare(*args)
        )


class BuiltModule(Module):
    """A compiled program. One that was loaded from a file has no `llvm_ir`."""

    def __init__(self, program: Program, llvm_ir: str = "", source_form: str = "ll") -> None:
        self.program, self._llvm_ir, self._source_form = program, llvm_ir, source_form

    @property
    def imported_modules(self) -> list[DeviceSource]:
        return [DeviceSource(code.source)] if (code := self.program.device) else []

    def get_source(self, fmt: str = "") -> str:
        return exporting.source_of(self.program, self._llvm_ir, fmt or self._source_form)

    def save(self, file_name: exporting.FilePath, fmt: str = "") -> None:
        exporting.save(self.program, self._llvm_ir, file_name, fmt)

    def export_library(
        self,
        file_name: exporting.FilePath,
        fcompile: Callable[..., Any] | None = None,
        addons: Sequence[str] | None = None,
        *,
        fpack_imports: object = None,
        workspace_dir: exporting.FilePath | None = None,
        **kwargs: Any,
    ) -> Any:
        if addons or fpack_imports:
            problem = f"a library holds only the program, and no {'addons' if addons else 'packed imports'}"
            hint = "link other code on its own, and load it with `ctypes.CDLL(path, ctypes.RTLD_GLOBAL)`"
            raise UnsupportedError(problem, span=here(), hint=hint)
        return exporting.export(self.program, file_name, fcompile, workspace_dir, **kwargs)
