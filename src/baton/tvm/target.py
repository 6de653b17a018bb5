"""Targets."""

from __future__ import annotations

from collections.abc import Mapping
from contextvars import ContextVar
from types import SimpleNamespace
from typing import Any

from baton.api.compile import cpu_target
from baton.backends.cpu.target import CpuTarget
from baton.backends.cuda.target import CudaTarget
from baton.base.errors import UnsupportedError
from baton.base.span import here
from baton.runtime.model import thread_count
from baton.tvm.error import TVMValueError
from baton.tvm.runtime.devices import CPU_HINT, GPU_KINDS, device, gpus_mean_cpu, suggesting_the_cpu

_entered: ContextVar[tuple[Target, ...]] = ContextVar("targets", default=())


class Target:
    def __init__(self, target: Any, host: Any = None) -> None:
        if isinstance(target, Mapping):
            name, host = target.get("kind", ""), host or target.get("host")
            self.attrs = {key: value for key, value in target.items() if key not in ("kind", "host")}
        else:
            (name, *flags), host = str(target).split() or [""], host or getattr(target, "host", None)
            self.attrs = {
                key: value or True for key, _, value in (f.lstrip("-").partition("=") for f in flags)
            }
        if name not in ("llvm", "c", "cpu", *GPU_KINDS):
            raise TVMValueError(f"there is no target {target!r}", span=here(), hint="use 'llvm' or 'cuda'")
        self.kind = SimpleNamespace(name=name)
        self.keys = [name, "gpu"] if name in GPU_KINDS else ["cpu"]
        self.host: Target | None = Target(host) if host else None

    def __repr__(self) -> str:
        def flag(key: str, value: Any) -> str:
            return (
                f"-{key}"
                if value is True
                else f"-{key}={','.join(value) if isinstance(value, list) else value}"
            )

        return " ".join([self.kind.name, *(flag(*item) for item in self.attrs.items())])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Target) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))

    def __enter__(self) -> Target:
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        _entered.set(_entered.get()[:-1])

    @staticmethod
    def current(allow_none: bool = True) -> Target | None:
        if not _entered.get() and not allow_none:
            raise TVMValueError("there is no current target", span=here(), hint="write `with Target(...):`")
        return _entered.get()[-1] if _entered.get() else None

    @property
    def mcpu(self) -> str:
        return str(self.attrs.get("mcpu", ""))

    @property
    def arch(self) -> str:
        return str(self.attrs.get("arch", ""))

    @property
    def max_num_threads(self) -> int:
        return int(self.attrs.get("max_num_threads", 1024))

    def with_host(self, host: Any = None) -> Target:
        return Target(self, host)

    def get_target_device_type(self) -> int:
        return device(self).device_type


create = Target


def cuda(model: str = "unknown", arch: str | None = None, options: Any = None) -> Target:
    return Target(f"cuda -arch={arch}" if arch else "cuda")


def native_target(given: Any) -> CpuTarget | CudaTarget:
    """What Baton compiles for. Of several targets, one for each device, it takes the first."""
    if isinstance(given, Mapping) and "kind" not in given:
        given = list(given.values())
    target = Target(given[0] if isinstance(given, list) else given or Target.current() or "llvm")
    if "gpu" not in target.keys or gpus_mean_cpu():
        return cpu_target("cpu" if "gpu" in target.keys else str(target), thread_count(None))
    if not device(target).is_cuda:
        problem = f"Baton compiles for CPUs and for CUDA, not for {target.kind.name}"
        raise UnsupportedError(problem, span=here(), hint=CPU_HINT)
    with suggesting_the_cpu():
        return CudaTarget.parse(str(target))
