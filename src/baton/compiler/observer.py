"""Watch a compilation. This imports none of the compiler, which a cached language model does without."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from baton.compiler.options import SegmentPlan
    from baton.graph import Function
    from baton.loops import Kernel


class Observer:
    """Subclass this to be told of each stage of a compilation, as a progress bar or a dump is."""

    @property
    def reads_kernels(self) -> bool:
        """Whether it has an `after_kernel`. If so, each kernel's loops are built, even if it is cached."""
        return type(self).after_kernel is not Observer.after_kernel

    @property
    def reads_llvm_ir(self) -> bool:
        """Whether it has a `before_machine_code`. If so, the kernels' sources are joined for it."""
        return type(self).before_machine_code is not Observer.before_machine_code

    def before_pass(self, name: str, function: Function) -> None:
        """Look at the segment that the pass `name` is about to be given."""

    def after_pass(self, name: str, function: Function) -> None:
        """Look at the segment that the pass `name` has returned."""

    def after_kernel(self, kernel: Kernel, done: int, total: int) -> None:
        """Look at the loops of step number `done`, of the `total` in its segment. Equal steps share them."""

    def before_compiling(self, done: int, total: int) -> None:
        """Note that `done` of the `total` kernels that are not in the cache have been started."""

    def after_segment(self, plan: SegmentPlan) -> None:
        """Look at a segment's steps, kernels and memory plan, once its kernels are built."""

    def before_machine_code(self, llvm_ir: str) -> None:
        """Look at all the host's LLVM IR as one module, before the program is linked."""
