"""Join kernels into a program's code, with an entry point on the host for each segment."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from baton.backends.artifacts import Artifact, Fault
from baton.backends.cpu.codegen.entry import KernelCall, write_entry
from baton.backends.cpu.codegen.module import ModuleText, whole_module
from baton.backends.interface import Backend
from baton.base.dtype import DType
from baton.base.errors import blaming
from baton.compiler.broadcast_extents import name_broadcast_extents
from baton.compiler.kernel_builder import KernelBuilder
from baton.loops import Kernel
from baton.runtime.program import DeviceCode, MachineCode


class Linker:
    """Gathers a program's kernels and entry points.

    Each kernel stays an object file of its own, and the runtime resolves the calls between them.
    """

    def __init__(self, backend: Backend[Any], builder: KernelBuilder, verify: bool = False) -> None:
        self._backend, self._host, self._builder, self._verify = backend, backend.host, builder, verify
        self._entries: list[Artifact] = []
        self._on_host: dict[str, Artifact] = {}
        self._on_device: dict[str, Artifact] = {}

    def add_kernels(self, artifacts: Iterable[Artifact], on_host: bool) -> None:
        (self._on_host if on_host else self._on_device).update({x.symbol: x for x in artifacts})

    def add_entry(
        self,
        name: str,
        prologue: Kernel,
        calls: Sequence[KernelCall],
        scalars: Mapping[int, tuple[int, DType]],
    ) -> Sequence[Fault]:
        """Write an entry point as `write_entry` describes it, and return the checks of its prologue."""
        with blaming(f"generating code for {prologue.name}", prologue):
            rendered = self._host.render(
                name_broadcast_extents(prologue)[0], f"{name}_prologue", self._verify
            )
        write_entry(module := ModuleText(self._host.target), name, rendered.symbol, calls, scalars)
        self._entries.append(Artifact(name, f"{rendered.source}\n\n{module}"))
        return rendered.faults

    def llvm_ir(self) -> str:
        """Return all the host's code as one module, for people to read."""
        return whole_module([x.source for x in (*self._on_host.values(), *self._entries)], self._host.target)

    def link(self) -> tuple[MachineCode, DeviceCode | None]:
        """Compile the entry points, and return the host's code and the device's, if there is any."""
        entries = [self._builder.add_rendered(self._host, entry) for entry in self._entries]
        self._builder.run()
        target, parts = self._host.target, [*(x.artifact for x in entries), *self._on_host.values()]
        code = MachineCode(
            target.triple,
            tuple(sorted(target.features)),
            tuple([x.code for x in parts]),
            tuple([callback for x in parts for callback in x.callbacks]),
        )
        return code, self._backend.device_code(list(self._on_device.values()))
