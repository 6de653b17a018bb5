"""The back end for CPUs, through LLVM."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from baton.backends.artifacts import Artifact
from baton.backends.choices import Choice, counted
from baton.backends.cpu import kernels, packing, plans, unplanned
from baton.backends.cpu.codegen import machine_code
from baton.backends.cpu.codegen.legalize import LEGALIZE
from baton.backends.cpu.codegen.module import ModuleText, whole_module
from baton.backends.cpu.codegen.prepare import prepare
from baton.backends.cpu.codegen.statements import write_kernel
from baton.backends.cpu.describing import assembly_listing, describe_loops, describe_plan
from baton.backends.cpu.dot_products import narrowed
from baton.backends.cpu.joining import join_depthwise, join_packing
from baton.backends.cpu.quantized import multiply_quantized
from baton.backends.cpu.several_outputs import join_shared_values
from baton.backends.cpu.target import CpuTarget, host_name
from baton.backends.cpu.templates.packed_panels import PANEL_VECTORS
from baton.backends.cpu.winograd import multiplications_of, winograd_conv
from baton.backends.groups import Group
from baton.backends.interface import Backend, Pass
from baton.backends.plans import Decision
from baton.base.dtype import float32, int16
from baton.graph import Call, Function, Node, Operator
from baton.loops import Kernel
from baton.scalar import Expr, Extent


class CpuBackend(Backend[CpuTarget]):
    """Compiles kernels for x86-64 and AArch64 CPUs."""

    runs_on_host = True
    language = ("Assembly", "gas")

    @staticmethod
    def parse(text: str, cores: int) -> CpuTarget:
        return CpuTarget.parse(text, cores)

    def __str__(self) -> str:
        target = self.target
        name = host_name() if self.is_for_this_machine else target.triple
        return f"{name}, {8 * target.vector_bytes}-bit vectors, {counted(target.cores, 'thread')}"

    @property
    def _is_exact(self) -> bool:
        """Whether only the multiplications that are written may be done, as is so below level 3."""
        return self.level < 3

    def passes_before_folding(self) -> list[Pass]:
        return [multiply_quantized] if self.target.dots(int16, int16) else []

    def passes_after_fusion(self) -> list[Pass]:
        return [
            partial(join, target=self.target) for join in (join_depthwise, join_packing, join_shared_values)
        ]

    def planned_calls(self, function: Function) -> list[Call]:
        return packing.planned_calls(function)

    def estimates(self, call: Call) -> Mapping[plans.Plan, float]:
        speed = narrowed(call, self.target, self.precision).dot
        return plans.estimates(call, self.target, self._is_exact, speed)

    def packed(self, call: Call, plan: plans.Plan) -> Node | None:
        return packing.packed(call, plan, self.target, self.precision)

    @property
    def packed_panel_width(self) -> int:
        return PANEL_VECTORS * self.target.lanes(float32)

    @property
    def usual_channel_block(self) -> int:
        return self.target.lanes(float32)

    def lay_out_unplanned(self, function: Function) -> Function:
        return unplanned.lay_out_unplanned(function, self.target, self._is_exact, self.precision)

    @property
    def templates(self) -> Mapping[tuple[Operator, ...], kernels.Template]:
        return kernels.TEMPLATES

    def kernel_of(self, group: Group) -> Kernel:
        return kernels.kernel_of(group, self.target, self.precision)

    def legalized(self, e: Expr) -> Expr:
        return LEGALIZE.rewrite(e, self.target)

    def render(self, kernel: Kernel, symbol: str, thorough: bool) -> Artifact:
        module = ModuleText(self.target)
        faults = write_kernel(module, prepare(kernel, self.target, thorough), symbol)
        return Artifact(symbol, str(module), faults, callbacks=module.callbacks)

    def compile(self, sources: Sequence[str]) -> list[bytes]:
        return [machine_code.object_code(whole_module([x], self.target), self.target) for x in sources]

    def toolchain(self) -> str:
        return machine_code.LLVM_VERSION

    @property
    def host(self) -> CpuBackend:
        return self

    def candidates(self, call: Call) -> Iterable[plans.Plan]:
        return plans.candidates(call, self.target, self._is_exact)

    def channel_block(self, image: Node) -> int | None:
        channels = int(image.shape[1])
        is_few = channels < self.target.lanes(image.dtype)
        return None if is_few else packing.channel_block(channels, image.dtype, self.target)

    def machine_name(self) -> str:
        return host_name()

    @property
    def is_for_this_machine(self) -> bool:
        return self.target == CpuTarget.host(self.target.cores)

    @property
    def capabilities(self) -> tuple[str, int]:
        return " ".join(sorted(self.target.features)), self.target.cores

    def describe_plan(self, decision: Decision, call: Call) -> Choice:
        choice = describe_plan(decision, call)
        if not self._is_exact:
            return choice
        limit = "Below level 3, only the multiplications that are written may be done: no Winograd."
        return replace(choice, why=f"{choice.why} {limit}")

    def describe_loops(self, kernel: Kernel, artifact: Artifact) -> Iterable[Choice]:
        return describe_loops(kernel, artifact, self.target)

    def listing(self, artifact: Artifact) -> list[str]:
        assembly = machine_code.assembly(whole_module([artifact.source], self.target), self.target)
        return assembly_listing(assembly, artifact.symbol)

    def arithmetic(self, group: Group) -> Extent:
        is_winograd = group.contractions == (winograd_conv,)
        return 2 * multiplications_of(group.anchors[0]) if is_winograd else group.arithmetic
