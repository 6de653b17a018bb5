"""What `tvm.build` gives: compiled kernels, by name."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from baton.tvm.runtime.module import Module
from baton.tvm.runtime.ndarray import NDArray


class KernelModule(Module):
    def __init__(self, kernels: Mapping[str, Any]) -> None:
        self.kernels, self.entry_name = kernels, next(iter(kernels))

    def functions(self) -> dict[str, Callable[..., Any]]:
        return {name: _on_arrays(kernel) for name, kernel in self.kernels.items()}


def _on_arrays(kernel: Any) -> Callable[..., None]:
    return lambda *args: kernel(*(x.data if isinstance(x, NDArray) else x for x in args))
