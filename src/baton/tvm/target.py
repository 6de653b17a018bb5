"""Targets."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextvars import ContextVar
from types import SimpleNamespace
from typing import Any

from baton.backends import interface
from baton.backends.cpu.target import CpuTarget
from baton.base.errors import UnsupportedError, did_you_mean
from baton.base.span import here
from baton.runtime import jit
from baton.tvm.error import TVMValueError
from baton.tvm.runtime.devices import CPU_HINT, GPU_KINDS, device, gpus_mean_cpu, suggesting_the_cpu
from baton.tvm.runtime.threads import num_threads

_MACHINE_FLAGS = ("mtriple", "target", "mcpu", "mattr", "arch")
_HINT_FLAGS = """
    cl-opt constants-byte-alignment device from_device jit keys l2_cache_size_bytes libs link-params
    max_num_threads max_shared_memory_per_block max_threads_per_block model num-cores opt-level
    registers_per_block tag target_device_type thread_warp_size vector-width workspace-byte-alignment
""".split()  # noqa: SIM905
"""These, and the permissions of `-fast-math`, can only affect speed."""
_USUAL = {"mfloat-abi": ["hard"], "mabi": ["lp64", "aapcs"], "runtime": ["cpp", "c++"], "executor": ["graph"]}
"""For the flags that could change the interface of the code, the values that Baton's has."""
_C_INTERFACE = ("system-lib", "unpacked-api", "interface-api")

_entered: ContextVar[tuple[Target, ...]] = ContextVar("targets", default=())


class Target:
    def __init__(self, target: Any, host: Any = None) -> None:
        if isinstance(target, Mapping):
            name, host = target.get("kind", ""), host or target.get("host")
            self.attrs = {key: value for key, value in target.items() if key not in ("kind", "host")}
        else:
            (name, *flags), host = str(target).split() or [""], host or getattr(target, "host", None)
            # A value follows an equals sign, or is the next word: `-num-cores 4`.
            pairs = re.findall(r"-*([^\s=]+)(?:=(\S*)|\s+([^-\s]\S*))?", " ".join(flags))
            self.attrs = {key: joined or following or True for key, joined, following in pairs}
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
    flags = [f"-model={model}"] * (model != "unknown") + [f"-arch={arch}"] * bool(arch)
    return Target(" ".join(["cuda", *flags, *([options] if isinstance(options, str) else options or ())]))


def _chosen(given: Any) -> Target:
    """Of several targets, one for each device, Baton compiles the whole program for the first."""
    if isinstance(given, Mapping) and "kind" not in given:
        given = list(given.values())
    return Target(given[0] if isinstance(given, list) else given or Target.current() or "llvm")


def source_form(given: Any) -> str:
    """Return the format that `get_source()` means for a module that is built for this target."""
    return "c" if _chosen(given).kind.name == "c" else "ll"


def native_target(given: Any, target_host: Any = None) -> interface.Target:
    """Return what Baton compiles for."""
    target = _chosen(given)
    host = Target(target_host) if target_host else target.host
    if "gpu" not in target.keys:
        # All the code for a CPU is the host's, so the host may be what names the machine.
        names_machine = not target.attrs.keys().isdisjoint(_MACHINE_FLAGS)
        found = _cpu(host if host and not names_machine else target, target)
        _require_host(host, found.triple)
        return found
    if gpus_mean_cpu():
        return CpuTarget.host(num_threads())
    if not device(target).is_cuda:
        problem = f"Baton compiles for CPUs and for CUDA, not for {target.kind.name}"
        raise UnsupportedError(problem, span=here(), hint=CPU_HINT)
    _require_known_flags(target)
    _require_host(host, jit.host_triple())
    with suggesting_the_cpu():
        return interface.parse_target(str(target), 1)


def _cpu(target: Target, *others: Target) -> CpuTarget:
    if not isinstance(found := interface.parse_target(str(target), num_threads()), CpuTarget):
        raise UnsupportedError(f"a host must be a CPU, not {target.kind.name}", span=here())
    for each in (target, *others):
        _require_known_flags(each)
    return found


def _require_host(host: Target | None, triple: str) -> None:
    if host is None or host.attrs.keys().isdisjoint(_MACHINE_FLAGS):
        return
    if (wanted := _cpu(host).triple).partition("-")[0] != triple.partition("-")[0]:
        problem = f"the host is to be {wanted}, but with this target Baton compiles its code for {triple}"
        raise UnsupportedError(problem, span=here(), hint="leave the host out")


def _require_known_flags(target: Target) -> None:
    for flag, value in target.attrs.items():
        is_as_usual = str(value).lower() in ("0", "false", *_USUAL.get(flag, ()))
        if (
            flag not in (*_MACHINE_FLAGS, *_HINT_FLAGS)
            and not flag.startswith("fast-math")
            and not is_as_usual
        ):
            hint = did_you_mean(flag, [*_MACHINE_FLAGS, *_HINT_FLAGS]) or "leave it out"
            raise UnsupportedError(f"Baton does not carry out the target's -{flag}", span=here(), hint=hint)


def require_plain_build(**options: Any) -> None:
    """Refuse the executors, runtimes and memory pools that would make another kind of library."""
    for role, given in options.items():
        settings = getattr(given, "options", None) or {}
        asked = [
            key for key, value in settings.items() if value and key in _C_INTERFACE and value != "packed"
        ]
        name = getattr(given, "name", given)
        if asked or (given and name not in ("graph", "aot", "vm", "cpp")):
            problem = f"Baton does not carry out {role}={name!r}{''.join(f' with {key}' for key in asked)}"
            hint = "leave it out; for a C library, use `baton compile --format c`"
            raise UnsupportedError(problem, span=here(), hint=hint)
