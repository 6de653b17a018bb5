"""A kernel as CUDA source."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from baton import scalar
from baton.backends import legalize
from baton.backends.artifacts import Artifact, Fault, Grid
from baton.backends.cuda.codegen import intrinsics, storage
from baton.backends.cuda.codegen.barriers import with_barriers
from baton.backends.cuda.codegen.failures import heeds_faults
from baton.backends.cuda.codegen.grids import Block, split_into_grids
from baton.backends.cuda.codegen.statements import function_text
from baton.backends.cuda.target import CudaTarget
from baton.backends.lowering import Instructions, flat, flattened, guarded, lower
from baton.base.rewrite import RuleSet
from baton.loops import Kernel, ir
from baton.loops.verify import verify_launches
from baton.scalar import Buffer, Expr, Var

_LEGALIZE = RuleSet[Expr, CudaTarget](legalize.RULES)
_HEADER = '#include "baton.cuh"'


def render_kernel(kernel: Kernel, symbol: str, target: CudaTarget, thorough: bool) -> Artifact:
    """Write a function for each of the kernel's launches."""
    return _Writer(target).write_kernel(kernel, symbol, thorough)


def whole_source(parts: Iterable[str]) -> str:
    """Join the sources of artifacts into one that NVRTC can compile."""
    return "\n\n".join([_HEADER, *parts]) + "\n"


class _Writer:
    def __init__(self, target: CudaTarget) -> None:
        self.target = target
        self.functions: list[str] = []

    def write_kernel(self, kernel: Kernel, symbol: str, thorough: bool) -> Artifact:
        verify_launches(kernel)
        heeds, kernel = heeds_faults(kernel), guarded(kernel, thorough)
        faults: list[Fault] = []
        blocks, scratch = split_into_grids(replace(kernel, body=intrinsics.without_meanings(kernel.body)))
        placed = []
        for block in blocks:
            block, registers = storage.with_registers(replace(block, heeds_faults=heeds))
            shared, _ = storage.shared_offsets(block.body, registers, self.target.tile_bytes)
            block, own = storage.with_scratch(block, {*registers, *shared}, kernel.scalars)
            placed.append((block, registers))
            scratch += own
        params: list[Buffer | Var] = [*kernel.buffers, *scratch, *kernel.scalars]
        grids = [
            self._write_function(f"{symbol}_launch{number}", params, block, registers, faults)
            for number, (block, registers) in enumerate(placed)
        ]
        return Artifact(
            symbol, "\n\n".join(self.functions), faults, list(map(storage.bytes_of, scratch)), grids
        )

    def _write_function(
        self, name: str, params: list[Buffer | Var], block: Block, registers: set[Buffer], faults: list[Fault]
    ) -> Grid:
        new = {old: flat(old) for old in (*params, *ir.allocated(block.body)) if isinstance(old, Buffer)}
        instructions = Instructions(lambda e: _LEGALIZE.rewrite(e, self.target))
        body = lower(flattened(block.body, new), block.facts, instructions)
        registers = {new[buffer] for buffer in registers}
        shared, shared_bytes = storage.shared_offsets(body, registers, self.target.tile_bytes)
        intrinsics.check_tiles(body, shared, self.target.tile_bytes)

        def overlap(a: Buffer, b: Buffer) -> bool:
            if a not in shared or b not in shared:
                return a is b and a not in registers
            first, second = sorted((a, b), key=shared.__getitem__)
            return shared[second] < shared[first] + int(storage.bytes_of(first))

        # Any earlier, lowering would copy the sum that is a block's number into every address.
        block = replace(block, body=body).taking_turns()
        block, used = replace(block, body=with_barriers(block.body, overlap)), set(ir.free(block.body))
        taken = {position: y for position, x in enumerate(params) if (y := new.get(x, x)) in used}  # type: ignore[arg-type]
        block = replace(block, starts_early=self.target.overlaps_launches)
        self.functions.append(function_text(name, list(taken.values()), block, shared, registers, faults))
        blocks = scalar.as_expr(block.count)
        return Grid(name, blocks, block.threads, shared_bytes, list(taken), block.starts_early)
