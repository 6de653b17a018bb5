"""The CPU that code is generated for. Every choice of tile follows from these figures."""

from __future__ import annotations

import contextlib
import functools
import re
import shlex
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import llvmlite.binding as llvm

from baton.base.dtype import DType
from baton.base.errors import UnsupportedError, did_you_mean
from baton.runtime import jit

_V2 = "cx16 popcnt sse3 ssse3 sse4.1 sse4.2"
_V3 = f"{_V2} avx avx2 bmi bmi2 f16c fma lzcnt movbe"
_V4 = f"{_V3} avx512f avx512bw avx512cd avx512dq avx512vl"

# A named CPU is compiled as its list of features, so that the list is all that loading needs to check.
_X86_CPUS = {
    name: features
    for names, features in {
        "generic x86-64 core2": "",
        "x86-64-v2 nehalem corei7 westmere silvermont goldmont": _V2,
        "sandybridge corei7-avx": f"{_V2} avx",
        "ivybridge core-avx-i": f"{_V2} avx f16c",
        "x86-64-v3 haswell core-avx2 broadwell skylake znver1 znver2 znver3": _V3,
        "alderlake raptorlake meteorlake": f"{_V3} avxvnni",
        "x86-64-v4 skylake-avx512 skx cannonlake": _V4,
        "cascadelake icelake-client icelake-server tigerlake rocketlake": f"{_V4} avx512vnni",
        "cooperlake sapphirerapids emeraldrapids graniterapids znver4 znver5": f"{_V4} avx512vnni avx512bf16",
    }.items()
    for name in names.split()
}
_X86_FEATURES = frozenset(" ".join(_X86_CPUS.values()).split())
_ARM_FEATURES = frozenset(["neon", "dotprod"])
_FLAGS = ("mtriple", "target", "mcpu", "mattr")


@dataclass(frozen=True)
class CpuTarget:
    """A CPU's architecture, instruction sets, cores and cache size."""

    triple: str
    features: frozenset[str]
    cores: int = 2
    """How many threads the work is shaped for. The code runs on any number."""
    l2_bytes: int = 512 << 10
    has_spare_adders: bool = False
    """Whether vectors can be added, with an operand broadcast from memory, at no cost to multiplications."""

    kind = "cpu"

    @staticmethod
    def host(cores: int) -> CpuTarget:
        features = jit.host_features() & (_X86_FEATURES | _ARM_FEATURES)
        l2_bytes, name = _host_l2_bytes() or CpuTarget.l2_bytes, llvm.get_host_cpu_name()
        return CpuTarget(jit.host_triple(), features, cores, l2_bytes, _has_spare_adders(name, features))

    @staticmethod
    def parse(text: str, cores: int) -> CpuTarget:
        """Read a TVM target string: `llvm`, with any of `-mtriple=`, `-mcpu=` and `-mattr=`."""
        flags = _flags_of(text)
        triple, cpu = flags.get("mtriple") or flags.get("target") or jit.host_triple(), flags.get("mcpu")
        if cpu == "native" or (triple == jit.host_triple() and cpu is None and "mattr" not in flags):
            return CpuTarget.host(cores)
        architecture = llvm.get_triple_parts(triple).Arch
        if architecture not in ("x86_64", "aarch64"):
            raise UnsupportedError(
                f"cannot compile for {triple}", hint="the architectures are x86_64 and aarch64"
            )
        if architecture == "aarch64":
            features, known = set(), _ARM_FEATURES
        elif (cpu or "generic") in _X86_CPUS:
            features, known = set(_X86_CPUS[cpu or "generic"].split()), _X86_FEATURES
        else:
            raise UnsupportedError(
                f"there is no x86-64 CPU called {cpu!r}", hint=did_you_mean(cpu or "", _X86_CPUS)
            )
        for change in filter(None, flags.get("mattr", "").split(",")):
            name = change.lstrip("+-")
            if name in known:
                features = features - {name} if change.startswith("-") else features | {name}
            elif name not in jit.all_features() and (close := did_you_mean(name, known)):
                raise UnsupportedError(f"there is no CPU feature called {name!r}", hint=close)
        spare = _has_spare_adders(cpu, features)
        return CpuTarget(triple, frozenset(features), cores, has_spare_adders=spare)

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86")

    @property
    def vector_bytes(self) -> int:
        return 64 if "avx512f" in self.features else 32 if self.features & {"avx", "avx2"} else 16

    @property
    def registers(self) -> int:
        """How many vector registers there are."""
        return 32 if "avx512f" in self.features or not self.is_x86 else 16

    @property
    def converts_float16(self) -> bool:
        return "f16c" in self.features or not self.is_x86

    def dots(self, left: DType, right: DType) -> bool:
        """Return whether the CPU has a dot-product instruction, such as VNNI's, for these types."""
        has_bytes = bool(self.features & {"avx512vnni", "avxvnni"})
        return self.is_x86 and {
            ("uint8", "int8"): has_bytes and (self.vector_bytes < 64 or "avx512vnni" in self.features),
            ("int16", "int16"): {16: "", 32: "avx2", 64: "avx512bw"}[self.vector_bytes]
            in {"", *self.features},
            ("bfloat16", "bfloat16"): "avx512bf16" in self.features and self.vector_bytes == 64,
        }.get((left.name, right.name), False)

    def lanes(self, dtype: DType) -> int:
        """Return how many elements a vector holds.

        Types under 32 bits count as that, since they are mostly widened.
        """
        return self.vector_bytes // max(dtype.size, 4)


@functools.cache
def host_name() -> str:
    """Name this machine's CPU.

    A virtual machine may say no more than "AMD EPYC", so LLVM's name for the core goes with it.
    """
    found = None
    with contextlib.suppress(OSError):
        found = re.search(r"^model name\s*:\s*(.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    core = str(llvm.get_host_cpu_name())
    return f"{found[1].strip()} ({core})" if found else core


def _has_spare_adders(cpu: str | None, features: Collection[str]) -> bool:
    """Return whether Winograd's inner product pays on a CPU.

    No feature flag tells of execution units, so this is a list of where it has been measured.
    """
    return cpu == "znver4" and "avx512f" in features


def _flags_of(text: str) -> dict[str, str]:
    """Read a target's flags.

    Unknown ones are ignored, unless they look like slips, which would quietly choose another CPU.
    """
    try:
        words = shlex.split(text)[1:]
    except ValueError as error:
        raise UnsupportedError(f"cannot read the target {text!r}: {error}") from None
    flags = dict(word.lstrip("-").partition("=")[::2] for word in words)
    for name in flags:
        close = None if name in (*_FLAGS, "tag") else did_you_mean(name, _FLAGS)
        if close or name in _X86_CPUS:
            raise UnsupportedError(f"a target has no option {name!r}", hint=close or f"write -mcpu={name}")
    return flags


def _host_l2_bytes() -> int | None:
    size = Path("/sys/devices/system/cpu/cpu0/cache/index2/size")
    return int(size.read_text().strip().removesuffix("K")) << 10 if size.exists() else None
