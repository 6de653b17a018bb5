"""The back end for NVIDIA's GPUs, through CUDA C and NVRTC."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from baton.backends.artifacts import Artifact, as_device_code
from baton.backends.choices import Choice, counted
from baton.backends.cuda import costs, kernels, packing, plans
from baton.backends.cuda.codegen import nvrtc
from baton.backends.cuda.codegen.grids import lone_loop
from baton.backends.cuda.codegen.module import render_kernel, whole_source
from baton.backends.cuda.describing import describe_launches
from baton.backends.cuda.target import WARP, CudaTarget
from baton.backends.cuda.transposing import absorb_transposes
from baton.backends.groups import Group
from baton.backends.interface import Backend, Pass
from baton.backends.plans import Decision, Plan
from baton.base.errors import DeviceError, warn
from baton.graph import Call, Function, Node, Operator
from baton.loops import Kernel
from baton.passes.widen_late import widen_late
from baton.runtime.cuda.driver import device
from baton.runtime.cuda.loading import require_architecture
from baton.runtime.program import DeviceCode


class CudaBackend(Backend[CudaTarget]):
    """Compiles kernels for NVIDIA's GPUs."""

    keeps_float32 = False  # On a GPU, 16-bit values between the operators are what such a file is for.
    compiles_in_batches = True
    language = ("CUDA", "cuda")

    @staticmethod
    def parse(text: str, cores: int) -> CudaTarget:
        return CudaTarget.parse(text)

    def __str__(self) -> str:
        return f"CUDA sm_{self.target.architecture}, {counted(self.target.processors, 'multiprocessor')}"

    def passes_after_fusion(self) -> list[Pass]:
        return [widen_late]

    def planned_calls(self, function: Function) -> list[Call]:
        return packing.planned_calls(function)

    def estimates(self, call: Call) -> Mapping[Plan, float]:
        """Return the cost of each plan. A product that is too thin for tiles needs no plan."""
        if problem := packing.problem_of(call, self.target, self.precision):
            return costs.estimates(problem, self.target)
        return {None: 0}

    def packed(self, call: Call, plan: plans.Plan | None) -> Node:
        return packing.packed(call, self.target, self.precision, plan)

    def lay_out_unplanned(self, function: Function) -> Function:
        return absorb_transposes(function, self.target)

    @property
    def packed_panel_width(self) -> int:
        return WARP

    @property
    def templates(self) -> Mapping[tuple[Operator, ...], kernels.Template]:
        return kernels.TEMPLATES

    def kernel_of(self, group: Group) -> Kernel:
        return kernels.kernel_of(group, self.target, self.precision)

    def render(self, kernel: Kernel, symbol: str, thorough: bool) -> Artifact:
        return render_kernel(kernel, symbol, self.target, thorough)

    def review(self, kernel: Kernel) -> None:
        if loop := lone_loop(kernel):
            problem = f"the loop {loop.var.name} of {kernel.name} will run on one thread of the GPU"
            warn(f"{problem}; make it parallel, or bind it to blocks and threads", loop.span)

    def compile(self, sources: Sequence[str]) -> list[bytes]:
        return nvrtc.compile_all([whole_source([x]) for x in sources], self.target.architecture)

    def toolchain(self) -> str:
        return f"NVRTC {nvrtc.version()}"

    def device_code(self, artifacts: Sequence[Artifact]) -> DeviceCode:
        launched = [x for x in artifacts if x.grids]
        source = whole_source([x.source for x in launched])
        return as_device_code("cuda", launched, source, self.target.architecture)

    def require_device(self) -> None:
        require_architecture(self.target.architecture)

    def channel_block(self, image: Node) -> int:
        return int(image.shape[1])

    def machine_name(self) -> str:
        try:
            return str(device().name)
        except DeviceError:
            return "no GPU"

    @property
    def is_for_this_machine(self) -> bool:
        return not self.target.is_named

    @property
    def capabilities(self) -> tuple[str, int]:
        return f"sm_{self.target.architecture}", 1

    def describe_plan(self, decision: Decision, call: Call) -> Choice:
        return plans.describe_plan(decision)

    def describe_loops(self, kernel: Kernel, artifact: Artifact) -> Iterable[Choice]:
        return [describe_launches(kernel, artifact)]
